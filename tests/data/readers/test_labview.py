import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sysidreg as sr

U, Y = np.arange(40) // 5 % 2 * 1.125, np.arange(40) * 0.375


def head(x_columns):
    return (
        "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\nDecimal_Separator\t.\n"
        f"X_Columns\t{x_columns}\nTime\t10:00:00.5\n***End_of_Header***\t\n"
    )


def segment(rows, second=0, x0=0, steps="0.5\t0.5", gap="\t"):
    def both(tag, first, second=None):
        return f"{tag}\t{first}{gap}{second or first}\t\n"

    names = "X_Value\tdrive\\2C left" + gap.replace("\t\t", "\tX_Value\t") + "speed\tComment\n"
    return (
        "\t\nChannels\t2\n"
        + both("Date", "2024/03/04")
        + both("Time", f"10:00:{second:02}.123456789012345678")
        + both("Y_Unit_Label", "V", "m/s")
        + both("X0", x0)
        + both("Delta_X", *steps.split("\t"))
        + "***Start_Special***\nPacket_Notes\n1\t2\t3\n***End_Special***\n***End_of_Header***\t\t\n"
        + names
        + "".join("\t".join(map(str, row)) + "\n" for row in rows)
    )


BLANK = [("", u, y) for u, y in zip(U, Y, strict=True)]
TIMED = [(k / 2, *row[1:]) for k, row in enumerate(BLANK)]
FILES = {
    "no x column": head("No") + segment(BLANK),
    "one x column": head("One") + segment([(*TIMED[0], 'a "comment'), *TIMED[1:]]),
    "an x column each": head("Multi") + segment([(t, u, t, y) for t, u, y in TIMED], gap="\t\t"),
    "segments by their clock": head("No") + segment(BLANK[:20]) + segment(BLANK[20:], second=10),
    "segments by X0": head("No") + segment(BLANK[:20]) + segment(BLANK[20:], second=10, x0=10),
    "x from each segment's start": head("One")
    + segment(TIMED[:20])
    + segment([(t - 10, u, y) for t, u, y in TIMED[20:]], second=10),
    "decimal commas": (head("No") + segment(BLANK)).replace(".", ","),
    "unstated decimal commas": (head("No") + segment(BLANK)).replace(".", ",").replace("Decimal_Separator\t,\n", ""),
    "commas between fields": (head("One") + segment(TIMED)).replace("\t", ",").replace("Tab", "Comma"),
    "Windows line ends": (head("One") + segment(TIMED)).replace("\n", "\r\n"),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "rig.lvm").write_bytes(text.encode())
        return sr.iddata.read(path, inputs="drive, left", outputs="speed")

    return read


@pytest.mark.parametrize("layout", FILES)
def test_each_layout_gives_the_same_record(read, layout):
    data = read(FILES[layout])
    assert (data.Ts, data.input_units, data.output_units) == (0.5, ("V",), ("m/s",))
    assert_array_equal(np.c_[data.u, data.y], np.c_[U, Y])


def test_a_pause_between_segments_starts_an_experiment(read):
    with pytest.warns(sr.IdentificationWarning, match="2 experiments"):
        data = read(head("No") + segment(BLANK[:20]) + segment(BLANK[20:], second=50))
    assert [part.t0 for part in data.experiments] == [0, 50]


def test_channels_at_different_rates(read):
    rows = [("", U[5 * k] if k < 8 else "", y) for k, y in enumerate(Y)]
    with pytest.warns(sr.IdentificationWarning, match="different time stamps"):
        data = read(head("No") + segment(rows, steps="2.5\t0.5"))
    assert_allclose(np.c_[data.u, data.y], np.c_[U, Y])
