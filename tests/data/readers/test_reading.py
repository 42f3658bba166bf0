import csv
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io

import sysidreg as sr
from sysidreg.data import read_table
from sysidreg.data.readers import parquet

T = np.arange(30) * 0.25
U = np.repeat([0.0, 50, 12.5], 10)
Y = np.round(1000 * np.sin(T) - 3.125, 3)
HEADER = "time,heater,temp\n"
ROWS = "".join(f"{t},{u:g},{y}\n" for t, u, y in zip(T, U, Y, strict=True))
CLEAN = HEADER + ROWS
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = ROWS.splitlines(keepends=True)
STAMPS = pd.date_range("2024-03-04 10:00", periods=30, freq="250ms")


def stamped(form, separator=",", end=""):
    rows = zip(STAMPS.strftime(form), U, Y, strict=True)
    return HEADER.replace(",", separator) + "".join(separator.join(map(str, row)) + end + "\n" for row in rows)


def inserted(line, at=12):
    return HEADER + "".join([*LINES[:at], line, *LINES[at:]])


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (path := tmp_path / "rig.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return sr.iddata.read(path, **({"inputs": "heater", "outputs": "temp"} | options))

    return read


def assert_clean(data):
    assert data.Ts == 0.25
    assert_array_equal(data.u[:, 0], U)
    assert_array_equal(data.y[:, 0], Y)


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "decimal commas and padding": GERMAN.replace(";", " ; "),
    "decimal commas in quotes": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "end-of-file mark": CLEAN + "\x1a",
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "a code page with other letters": ("Нагреватель Ѓ\n" + CLEAN).encode("cp1251"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "title": "Rig 2, run 3, 2024-03-04\n\n" + CLEAN,
    "settings": "Rate,4\nChannels,2\nRange,-10,10\nStart,10:00:00\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "comments": "# rig\n% run 1\n" + inserted("# valve opened, 3, 4\n"),
    "names in a comment": "# " + CLEAN.replace(",", " "),
    "group names": "Clock,Rig,Rig\n" + CLEAN,
    "rule under the names": HEADER + "----,------,----\n" + ROWS,
    "units row": HEADER + "s,%,degC\n" + ROWS,
    "units twice": "time (s),heater (%),temp (K)\ns,%,K\n" + ROWS,
    "wide brackets": "time,heater,temp \N{FULLWIDTH LEFT PARENTHESIS}K\N{FULLWIDTH RIGHT PARENTHESIS}\n" + ROWS,
    "odd units row": HEADER + "s,counts,furlong\n" + ROWS,
    "unknown units only": HEADER + "tick,PWM,counts\n" + ROWS,
    "descriptions": HEADER + "Elapsed time,Heater power,Water temperature\ns,W,K\n" + ROWS,
    "durations": HEADER + "".join(line.replace(",", " sec,", 1) for line in LINES),
    "line break in a name": 'time,heater,"temp\n[K]"\n' + ROWS,
    "line break in a note": "time,heater,temp,note\n" + ROWS.replace("\n", ',"on\nhold"\n', 1),
    "notes": "time,heater,temp,note\n" + ROWS.replace("\n", ",valve; pump 2 is on\n"),
    "empty rows": inserted("\n,,\n  \n") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows only": HEADER + ROWS.replace("\n", ",\n"),
    "row index": "," + HEADER + "".join(f"{i},{line}" for i, line in enumerate(LINES)),
    "empty row above the last": inserted("\n", 29),
    "NUL bytes between rows": inserted("\0" * 40) + "\0" * 9,
    "NUL bytes as padding": CLEAN.replace(",", "\0\0,").replace("\n", "\0\n"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "a space before the zone": stamped("%Y-%m-%d %H:%M:%S.%f +0200"),
    "a named zone": stamped("%d.%m.%Y %H:%M:%S.%f CET"),
    "a zone from GMT": stamped("%m/%d/%Y %I:%M:%S.%f %p GMT+0100"),
    "month names beside words": stamped("%d %b %Y %H:%M:%S.%f", end=",run,on").replace("temp", "temp,a,b"),
    "footer": CLEAN + "End of log\n",
    "letter case": " TIME , Heater ,Temp\n" + ROWS,
    "dates": stamped("%Y-%m-%d %H:%M:%S.%f", end=","),
    "dates and spaces": stamped("%Y-%m-%d %H:%M:%S.%f", " "),
    "times of day and semicolons": stamped("%H:%M:%S,%f", ";"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_clean_record(read, spelling):
    assert_clean(read(SPELLINGS[spelling]))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("above", ["", "Run 3\n", "# 1 2 3\n"])
def test_no_header(read, separator, above):
    assert_clean(read(above + ROWS.replace(",", separator), time=0, inputs=1, outputs=-1))


def test_an_empty_column_keeps_its_position_but_doubled_tabs_are_one_separator(read):
    for separator in ",\t":
        rows = "".join(line.replace(",", ",,", 1) for line in LINES).replace(",", separator)
        assert_clean(read(rows, time=0, inputs=2, outputs=3))
    assert_clean(read(ROWS.replace(",", "\t\t"), time=0, inputs=1, outputs=2))


def test_spaces_and_underscores_in_names_do_not_matter(read):
    assert_clean(read("time,Heater Power,waterTemp\n" + ROWS, inputs="heater_power", outputs="water temp"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_names_and_units_survive_each_encoding(read, encoding):
    data = read(("Zeit;Wärme;Temp\n[s];[%];[°C]\n" + ROWS.replace(",", ";")).encode(encoding), inputs="WÄRME")
    assert (data.input_names, data.input_units, data.output_units) == (("Wärme",), ("%",), ("°C",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "7.5,12", "no whole rows"),
        (CLEAN + "Total,625,99\n", "Total"),
        (CLEAN + f"\n{T.sum()},{U.sum()},{Y.sum()}\n", "no whole rows"),
        (CLEAN + f",,\n,{U.mean()},{Y.mean()}\n,{U.max()},{Y.max()}\n", "2 line"),
        (CLEAN + f"{T.sum()},{U.sum()},{Y.sum()}\n", "sums"),
        (inserted("2.9,5" + "\0" * 40 + "0,12.5\n"), "torn"),
        (inserted(HEADER), "recurs"),
        (inserted("Heater 1 on\n"), "of text"),
        (
            "".join(f"{name},{','.join(map(str, x))}\n" for name, x in [("time", T), ("heater", U), ("temp", Y)]),
            "channel",
        ),
        ("time,time,heater,temp\n" + "".join(f"{t},{2 * t},{u},{y}\n" for t, u, y in np.c_[T, U, Y]), "several time"),
    ],
)
def test_what_was_done_to_read_a_file_is_reported(read, content, message):
    with pytest.warns(sr.IdentificationWarning, match=message):
        assert_clean(read(content))


@pytest.mark.parametrize("setting", ["Setting {0}: {0}", "Gain {0},{0}", "{0}"])
def test_a_long_list_of_settings_is_not_the_table(read, setting):
    settings = "".join(setting.format(i) + "\n" for i in range(300))
    assert_array_equal(read(settings + HEADER + ROWS * 40, time=False).y[:, 0], np.tile(Y, 40))


def test_too_few_names_are_not_matched_to_columns(read):
    with pytest.warns(sr.IdentificationWarning, match="2 names for 3 columns"):
        assert_clean(read("heater,temp\n" + ROWS, time=0, inputs=1, outputs=2))


@pytest.mark.parametrize("header", ["u,y,time\nPWM,counts,ms\n", "V,m,ms\nu,y,time\n", "u,y,time\n# [V],[m],[ms]\n"])
def test_the_unit_of_time_is_found_in_a_row_of_units(read, header):
    rows = "".join(f"{u},{y},{1000 * t}\n" for t, u, y in np.c_[T, U, Y])
    assert_clean(read(header + rows, inputs=None, outputs=None))


def test_long_channels_in_rows(read):
    with pytest.warns(sr.IdentificationWarning, match="each row"):
        data = read("\n".join(" ".join(map(str, np.tile(x, 1000))) for x in (U, Y)), inputs=0, outputs=1)
    assert_array_equal(data.y[:, 0], np.tile(Y, 1000))


@pytest.mark.parametrize("index", [False, True])
def test_numbered_columns_are_not_a_sample(read, index):
    text = pd.DataFrame(np.c_[T, U, Y]).to_csv(index=index)
    with pytest.warns(sr.IdentificationWarning, match="numbers of the columns"):
        assert_clean(read(text, time=-3, inputs=-2, outputs=-1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("temp", "T1"), "no column 'temp'. The columns are 0: 'time', 1: 'heater', 2: 'T1'"),
        (CLEAN.replace("time", "Temp").replace("temp", "TEMP"), "Several columns"),
        (inserted("2.9,50,ovl\n"), "'temp' holds 'ovl' at sample 12"),
        (inserted("0,0,ovl\n", 0), "'temp' holds 'ovl' at sample 0"),
        (inserted("2.9,50,#N/A\n"), "'temp' is NaN .* sample 12.*missing='fill'"),
        (inserted("2.9,50,1,5\n"), "row 12"),
        (inserted("2.9,50\n").replace(",", " "), "row 12"),
        (HEADER + "".join(f"{i},5,1,5,20,{i}\n" for i in range(9)), "both separator and decimal mark"),
        ("heater;temp\n" + "1;1,234\n2;2,345\n" * 5, "decimal=','"),
        (HEADER, "no table"),
        ("", "no table"),
        (np.random.default_rng(0).bytes(5000), "no table|no column"),
        (b"PK\x03\x04 cut off", "damaged"),
        (b"TDSm....", "as .lvm or as CSV"),
        (b"MATLAB 5.0 cut off", "damaged"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as .xlsx"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_decimal_settles_an_ambiguous_comma(read, decimal, value):
    assert read("heater;temp\n" + "1;1,234\n2;2,345\n" * 5, decimal=decimal).y[0, 0] == value


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_dot_that_may_separate_thousands(read, separator):
    rows = "".join(f"{k};{k % 3};{500 + k}\n" for k in range(300)) + "300;0;1.000\n301;1;1.005\n"
    text = ("time;heater;temp\n" + rows).replace(";", separator)
    with pytest.raises(ValueError, match=r"dot in 1.000 \(column 'temp'\).*decimal=','"):
        read(text)
    assert [read(text, decimal=mark).y[-1, 0] for mark in ",."] == [1005, 1.005]
    assert read(text + "302;0,5;1.010\n".replace(";", separator)).y[-1, 0] == 1010
    assert read(text + "302;0.5;1.010\n".replace(";", separator)).y[-1, 0] == 1.01


def test_three_decimals_throughout_a_semicolon_file_draw_a_warning(read):
    with pytest.warns(sr.IdentificationWarning, match="taken as a decimal mark"):
        assert read("heater;temp\n" + "1;1.234\n2;2.340\n" * 5).y[0, 0] == 1.234


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-32", "cp1251", "koi8-r", "shift_jis", "utf-16-be"])
def test_any_encoding_that_python_knows(read, encoding):
    assert_clean(read(CLEAN.replace("heater", "нагрев").encode(encoding), inputs="нагрев", encoding=encoding))


@pytest.mark.parametrize("encoding", ["ascii", "klingon"])
def test_a_wrong_encoding_is_named(read, encoding):
    with pytest.raises(ValueError, match=f"encoding='{encoding}'"):
        read("°\n" + CLEAN, encoding=encoding)


def test_rare_letters_in_utf_8_are_not_taken_for_a_code_page(read):
    assert read(CLEAN.replace("temp", "temp [kΩ]").replace("heater", "heater [°C]")).output_units == ("kΩ",)


@pytest.mark.parametrize(
    ("header", "t0"),
    [
        ("X,heater,temp,Start,Increment,\nSequence,Volt,Volt,-6.0e+00,2.5e-01\n", -6),
        ("X,heater,temp,t0 = -6.0e+00, tInc = 2.5e-01\n", -6),
        ("Sample Interval,250,ms\nX,heater,temp\n", 0),
        ("# Sample rate: 4Hz\nX,heater,temp\n", 0),
    ],
)
def test_an_instrument_states_its_sample_time(read, header, t0):
    data = read(header + "".join(f"{k},{u},{y},\n" for k, (u, y) in enumerate(zip(U, Y, strict=True))))
    assert_clean(data)
    assert data.t0 == t0


def test_parquet(tmp_path, monkeypatch):
    frame = pd.DataFrame({"heater": U, "temp": Y, "a": T, "b": T}, index=STAMPS.rename("logged"))
    frame.to_parquet(path := tmp_path / "rig.parquet")
    monkeypatch.setattr(parquet, "MOST_VALUES", 3 * len(T))
    assert_clean(sr.iddata.read(path, inputs="heater", outputs="temp"))
    with pytest.raises(ValueError, match="over 90 values"):
        read_table(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="damaged"):
        read_table(path)


def test_a_decimal_comma_proven_late_in_one_column_serves_the_others(read):
    assert read("heater;temp\n" + "0;21,234\n" * 500 + "0,5;21,345\n").y[0, 0] == 21.234


def test_a_sample_time_in_the_first_row_only(read):
    rows = [f"{u},{y}," for u, y in zip(U, Y, strict=True)]
    assert_clean(read(f"heater,temp,fs\n{rows[0]}4\n" + "\n".join(rows[1:])))
    assert read("heater,temp,Ts\n" + "25\n".join([*rows, ""])).Ts is None


def test_a_workbook(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "rig.xlsx") as book:
        pd.DataFrame([["Notes", ""], ["Run", 3]]).to_excel(book, sheet_name="cover", header=False, index=False)
        table = pd.DataFrame({"Stamp": STAMPS, "Heater\n[%]": U, "Temp": Y.astype(str)})
        table.to_excel(book, sheet_name="run 1", startrow=3, startcol=2, index=False)
        pd.DataFrame({"t": T, "a": U, "b": Y}).to_excel(book, sheet_name="run 2", index=False)
    assert_clean(sr.iddata.read(path, inputs="heater", outputs="temp"))
    assert_clean(sr.iddata.read(path, inputs=1, outputs=2, sheet="Run 2"))
    with pytest.warns(sr.IdentificationWarning, match="sheet="):
        sr.iddata.read(path, inputs=1, outputs=2)
    (broken := tmp_path / "broken.xlsx").write_bytes(path.read_bytes()[:100] + bytes(2000) + path.read_bytes()[2100:])
    with pytest.raises(ValueError, match="damaged"):
        read_table(broken)
    with pytest.raises(ValueError, match=r"run 2 with 0: 't', 1: 'a', 2: 'b'"):
        sr.iddata.read(path, inputs="a", outputs="temp")


def scope(*signals):
    fields = [(name, object) for name in ("values", "dimensions", "label")]
    return {"time": T[:, None], "signals": np.array([(x[:, None], 1, name) for name, x in signals], fields)}


@pytest.mark.parametrize(
    ("variables", "columns"),
    [
        ({"t": T, "u": U, "y": Y[:, None], "gain": 3, "A": np.eye(4), "note": "run 1"}, {}),
        ({"u": U, "y": Y, "Ts": 0.25}, {}),
        ({"u": U, "y": Y, "Fs": np.uint8(4)}, {}),
        ({"ans": np.array([T, U, Y])}, {"time": 0, "inputs": 1, "outputs": 2}),
        ({"log": np.c_[T, U, Y]}, {"time": "log(1)", "inputs": "log(2)", "outputs": "log(3)"}),
        ({"run": {"time": T, "volts": U, "speed": Y}}, {"inputs": "run.volts", "outputs": "speed"}),
        ({"run": {"u": U, "y": Y, "Ts": 0.25}}, {}),
        ({"ScopeData": scope(("", U), ("speed", Y))}, {"inputs": 1, "outputs": "speed"}),
        ({"volts": scope(("", U)), "speed": scope(("", Y))}, {"inputs": "volts", "outputs": "speed"}),
        ({"z": {"OutputData": Y, "InputData": U, "Ts": 250.0, "TimeUnit": "milliseconds"}}, {}),
    ],
)
@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_files(tmp_path, variables, columns, compressed):
    io.savemat(tmp_path / "rig.mat", variables, do_compression=compressed)
    assert_clean(sr.iddata.read(tmp_path / "rig.mat", **columns))


def test_a_matlab_matrix_gives_several_channels_in_either_orientation(tmp_path):
    io.savemat(tmp_path / "rig.mat", {"in": np.array([U, T]), "out": np.c_[Y, -Y]})
    data = sr.iddata.read(tmp_path / "rig.mat", inputs="in", outputs="OUT")
    assert_array_equal(np.c_[data.u, data.y], np.c_[U, T, Y, -Y])


def test_matlab_version_7_3(tmp_path):
    with h5py.File(path := tmp_path / "rig.mat", "w", userblock_size=512) as file:

        def put(name, values, kind="double"):
            file[name] = np.atleast_2d(values)
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name].ref

        put("scope/time", T)
        values = [put(f"#refs#/{name}", x) for name, x in (("a", U), ("b", Y))]
        labels = [put(f"#refs#/{name}", np.uint16([[ord(c)] for c in name]), "char") for name in ("heater", "temp")]
        for field, references in (("values", values), ("label", labels)):
            file.create_dataset(f"scope/signals/{field}", data=np.array([references]).T, dtype=h5py.ref_dtype)
    assert_clean(sr.iddata.read(path, inputs="heater", outputs="temp"))


@pytest.fixture
def record():
    rng = np.random.default_rng(0)
    names = {"input_names": ["=1+1", "a,b"], "input_units": ["V", ""], "output_names": "@x", "output_units": "°C"}
    return sr.iddata(rng.standard_normal(40), rng.standard_normal((40, 2)), 0.1, t0=3, past=[1, 2], **names)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("kind", ["frame", "csv", "mat"])
def test_exports_read_back(tmp_path, record, kind, several):
    data, path = sr.merge(record, record[25:]) if several else record, tmp_path / f"rig.{kind}"
    if kind == "frame":
        back = sr.iddata.from_frame(data.to_frame(), inputs=data.input_names, outputs="@x")
    elif kind == "csv":
        data.to_csv(path)
        back = sr.iddata.read(path, inputs=data.input_names, outputs="@x")
    else:
        data.to_mat(path)
        back = sr.iddata.read(path)
        assert several or list(back.past) == [1, 2]
    for field in ("Ts", "input_names", "input_units", "output_names", "output_units"):
        assert getattr(back, field) == getattr(data, field)
    for ours, theirs in zip(back.experiments, data.experiments, strict=True):
        assert_allclose(np.c_[ours.t, ours.u, ours.y], np.c_[theirs.t, theirs.u, theirs.y], rtol=1e-13)


def test_names_that_start_like_a_formula_stay_text(tmp_path):
    sr.iddata(np.c_[Y, Y, Y], np.c_[U, U], output_names=["=A1", "+x", "\t-y"], input_names=["@z", "a;=b"]).to_csv(
        path := tmp_path / "rig.csv"
    )
    assert next(csv.reader(path.read_text().splitlines())) == ["sample", "'@z", "a;'=b", "'=A1", "'+x", "'-y"]
    assert list(read_table(path).columns) == ["sample", "@z", "a;=b", "=A1", "+x", "-y"]


def test_a_failed_export_leaves_the_old_file(tmp_path, record, monkeypatch):
    def fail(frame, file, **options):
        file.write(b"half")
        raise OSError("disk full")

    (path := tmp_path / "rig.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    with pytest.raises(OSError, match="disk full"):
        record.to_csv(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.filterwarnings("ignore::sysidreg.IdentificationWarning")
@pytest.mark.parametrize(
    ("file", "inputs", "outputs", "time", "samples", "Ts"),
    [
        ("cascaded_tanks/dataBenchmark.csv", "uEst", "yEst", None, 1024, 4),
        ("cascaded_tanks/dataBenchmark.mat", "uEst", "yEst", None, 1024, 4),
        ("daisy_heating_system/heating_system.dat", 1, 2, 0, 801, 2),
        ("emps/DATA_EMPS.mat", "vir", "qm", None, 24841, 0.001),
        ("log_labview/multi_time_column.lvm", "Voltage", "Acceleration", None, 3, 1.953125e-5),
        ("log_labview/short.lvm", "Excitation (Trigger)", "Response (Trigger)", None, 10, 3.90625e-5),
        ("log_oscilloscope/AmpInputVoltage.CSV", 4, 4, 3, 2500, 4e-4),
        ("log_oscilloscope/LmRmTestShort.csv", 1, "channel 1", None, 3848, 1.5625e-3),
        ("log_oscilloscope/PRINT_11(J_test).CSV", "1", "2", None, 2000, 0.005),
        ("log_physics_lab/Cassy.txt", "Spannung U_B1", "weg s_A1", None, 6609, 0.1),
        ("log_physics_lab/Hysterese.csv", "Channel A", "Channel B", None, 7817, 2.56e-6),
        ("log_quarter_drone/sinal2_degraus_malha_fechada.csv", "Controle_u", "Saida_y", None, 10000, 0.01),
        ("log_skab_pump/valve1_0.csv", "Current", "Pressure", None, 1200, 1),
        ("mat_iddata/MotoShield_iddata.mat", None, None, None, 4801, 0.02),
        ("mat_plain_arrays/dc_step_5_15_00.mat", "Motorspannung", "Position", None, 1221, 0.01),
        ("mat_simulink_struct/idf_cart_left.mat", 1, ["PendPos", "CartPos"], None, 643, 0.01),
        ("mat_v73_ball_beam/aquisicao_02_mpc_modelo_NARX.mat", "In1", "In2", None, 56748, 0.001),
        ("tclab/apm_mimo_steps.txt", "Heater 1", "Temperature 1", None, 599, 1),
        ("tclab/data_step_test.csv", 1, 2, 0, 571, 1),
        ("tclab/tclab_step_test.csv", "Q1", "T1", None, 901, 1),
        ("wiener_hammerstein/WienerHammerBenchmark.csv", 0, 1, None, 188000, 1 / 51200),
    ],
)
def test_real_exports(public_data, file, inputs, outputs, time, samples, Ts):
    data = sr.iddata.read(public_data / file, inputs=inputs, outputs=outputs, time=time)
    assert (len(data.y), data.Ts) == (samples, pytest.approx(Ts, rel=0.005))


def test_parquet_without_the_extra_names_it(tmp_path, monkeypatch):
    pd.DataFrame({"u": U, "y": Y}).to_parquet(path := tmp_path / "rig.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"sysidreg\[parquet\]"):
        sr.iddata.read(path)


@pytest.mark.parametrize(
    "form", ["%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%SZ", "%Y-%m-%d %H:%M:%S +0100 CET", "%m/%d/%Y %I:%M:%S %p"]
)
def test_stamps_as_programs_print_them(read, form):
    stamps = pd.date_range("2024-03-14 23:00", periods=30, freq="h").strftime(form)
    data = read(pd.DataFrame({"time": stamps, "heater": U, "temp": Y}).to_csv(index=False))
    assert (data.Ts, len(data)) == (3600, 30)


def test_numbers_as_a_spreadsheet_shows_them(read):
    rows = "".join(f"{t};{u}%;{y:_.3f} mV\n" for t, u, y in zip(T, U, Y, strict=True))
    text = "time;heater;temp\n" + rows.replace("_", "\N{RIGHT SINGLE QUOTATION MARK}")
    assert_clean(read(text))
    with pytest.raises(ValueError, match="244"):
        read(text.replace(f"{Y[1]} mV", "0.244 V"))


@pytest.mark.parametrize(("rate", "mark"), [("1.000", ","), ("1,000", "."), ("1000,000", ","), ("1000.000", ".")])
def test_the_table_s_decimal_mark_settles_a_stated_rate(read, rate, mark):
    table = pd.DataFrame({"heater": U, "temp": Y}).to_csv(index=False, sep="\t", decimal=mark)
    assert read(f"Sample rate: {rate} Hz\n{table}").Ts == 0.001


def test_a_last_line_that_ends_within_a_number(read):
    text = HEADER + "".join(f"{t},{u},{y:.3f}\n" for t, u, y in zip(T, U, Y, strict=True))
    assert_clean(read(text.rstrip()))
    with pytest.warns(sr.IdentificationWarning, match="no whole rows"):
        assert_clean(read(text + "7.5,12.5,9"))


def test_means_under_a_table_without_a_time(read):
    u = np.tile([0.0, 50, 12.5], 10)
    text = pd.DataFrame({"heater": u, "temp": Y}).to_csv(index=False)
    with pytest.warns(sr.IdentificationWarning, match="2 line"):
        assert_array_equal(read(f"{text}\n{u.mean()},{Y.mean()}\n{u.std()},{Y.std()}\n").y[:, 0], Y)


@pytest.mark.parametrize("date", ["", "2024/3/5 ", "5.3.2024 "])
def test_a_clock_without_leading_zeros(read, date):
    stamps = [f"{date}{s // 3600}:{s // 60 % 60}:{s % 60}" for s in 36000 + np.arange(-15, 15)]
    data = read(pd.DataFrame({"time": stamps, "heater": U, "temp": Y}).to_csv(index=False))
    assert (data.Ts, len(data)) == (1, 30)


@pytest.mark.parametrize("clock", ["10:77:02", "77:00:02"])
def test_an_impossible_time_of_day_is_named(read, clock):
    with pytest.raises(ValueError, match=clock):
        read(stamped("%d.%m.%Y %H:%M:%S.%f").replace("10:00:02", clock, 1))
