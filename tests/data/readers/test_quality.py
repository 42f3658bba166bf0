import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import sysidreg as sr

K = np.arange(300)
U = sr.idinput(300, levels=(0, 50), hold=7, seed=0)
Y = 20 + signal.lfilter([0, 0.1], [1, -0.9], U)
MORE_CODES = [-99, -99.9, -7999, -8888, 3276.7, -327.68, 6553.5, 999]
BAD = (K >= 100) & (K < 104)


def read(columns, **options):
    return sr.iddata.from_frame(pd.DataFrame({"time": K, "u": U} | columns), **options)


def assert_missing(columns, message, **options):
    with pytest.raises(ValueError, match=f"{message}.* 4 row.*sample 100.*missing='fill'"):
        read(columns, **options)
    with pytest.warns(sr.IdentificationWarning, match=message):
        data = read(columns, missing="fill", **options)
    assert_array_equal(data.filled[:, 0], BAD)
    assert_allclose(data.y[:, 0], Y, atol=0.05)


@pytest.mark.parametrize("code", [-9999, -999.9, -999.25, 99999, -32768, 65535, -127, 9.9e37, -3.4e38, *MORE_CODES])
def test_a_sentinel_is_a_missing_value(code):
    assert_missing({"y": np.where(BAD, code, Y)}, "code for no value")
    assert read({"y": np.where(BAD, code, Y)}, missing_values=False).y[100, 0] == code


def test_a_code_for_each_end_of_the_range():
    with pytest.raises(ValueError, match=r"holds -9999.*sample 9.*holds 9999.*sample 99"):
        read({"y": np.select([K == 9, K == 99], [-9999, 9999], Y)})


@pytest.mark.parametrize("values", [999 * U / 50, np.where(BAD, 9999, 100 * Y), np.where(BAD, -999, 30 * Y - 900)])
def test_nines_among_or_near_the_other_values_are_measurements(values):
    assert_array_equal(read({"y": values}).y[:, 0], values)


@pytest.mark.parametrize("value", [-1, 850.1, "E4"])
def test_missing_values_names_others(value):
    assert_missing({"y": pd.Series(Y, dtype=object).mask(BAD, value)}, f"holds '?{value}", missing_values=[value, 7])


def test_a_historian_s_words_for_no_value():
    assert_missing({"y": np.where(BAD, "I/O Timeout", Y.astype(str))}, "I/O Timeout")


@pytest.mark.parametrize(
    ("label", "good", "bad"),
    [
        ("Quality", "G", "B"),
        ("y quality", "Good", "Comm Failure"),
        ("y.Quality", 192, 24),
        ("StatusCode", 0, 0x80000000),
        ("Quality", True, False),
        ("Status", "Running", "Bad"),
        ("y_flag", None, "uncertain"),
        ("Status", "OK", "Sensor error"),
        ("StatusCode", "0x00000000", "0x80000000"),
        ("OPCQuality", "0xC0", "0x18"),
        ("IsGood", True, False),
        ("y valid", 1, 0),
        ("Questionable", False, True),
    ],
)
def test_quality_columns(label, good, bad):
    assert_missing({"y": np.where(BAD, 30, Y), label: np.where(BAD, bad, good)}, "marked as bad")


def test_each_channel_has_its_own_quality():
    bad = np.where(BAD, "Bad", "Good")
    assert_array_equal(read({"y": Y, "z": Y, "z Quality": bad}).y[:, 0], Y)
    assert_array_equal(read({"Quality": "Good", "y": Y, "Quality.1": "Good", "z": Y, "Quality.2": bad}).y[:, 0], Y)


@pytest.mark.parametrize(
    "other", [{"Status": np.where(BAD, "Off", "On")}, {"Status": 1 * BAD}, {"Quality": Y / 100}, {"Good": K}]
)
def test_other_columns_of_such_names_are_not_qualities(other):
    assert_array_equal(read({"y": Y} | other).y[:, 0], Y)


def test_codes_that_do_not_say_which_is_good_are_reported():
    with pytest.warns(sr.IdentificationWarning, match="codes 0, 1 in 'Quality'"):
        read({"y": Y, "Quality": 1 * BAD})


def test_only_an_input_may_be_at_full_scale_near_its_other_values():
    values = np.where(BAD, 9999, 50 * Y)
    assert_array_equal(read({"u": values, "y": Y}).u[:, 0], values)
    assert read({"u": np.where(BAD, -99, U), "y": Y}).u.min() == -99
    with pytest.raises(ValueError, match="holds 9999"):
        read({"y": values})


@pytest.mark.parametrize("word", ["-1.#IND", "1.#QNAN0", "<null>", "?", "+OVER", "BURNOUT"])
def test_further_signs_for_no_value(word):
    with pytest.warns(sr.IdentificationWarning):
        assert_array_equal(read({"y": np.where(BAD, word, Y.astype(str))}, missing="fill").filled[:, 0], BAD)
