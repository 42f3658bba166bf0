import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sysidreg as sr

KINDS = ["prbs", "aprbs", "rbs", "rgs", "multisine", "sweep"]


@pytest.mark.parametrize("kind", KINDS)
def test_shape_levels_and_seed(kind):
    u = sr.idinput(500, kind, levels=(2, 6), channels=2, periods=2, seed=1)
    assert u.shape == (1000, 2)
    assert_array_equal(u[:500], u[500:])
    assert_array_equal(u, sr.idinput(500, kind, levels=(2, 6), channels=2, periods=2, seed=1))
    assert abs(np.corrcoef(u.T)[0, 1]) < 0.2
    if kind == "rgs":
        assert_allclose([u.mean(), u.std()], [4, 2], rtol=0.1)
    else:
        assert 2 <= u.min() < 2.5 and 5.5 < u.max() <= 6
    assert np.array_equal(sr.idinput(99, kind, seed=1), sr.idinput(99, kind, seed=2)) == (kind == "sweep")


def test_a_whole_prbs_has_the_autocorrelation_of_a_maximum_length_sequence():
    u = sr.idinput(127, seed=0)
    assert [u @ np.roll(u, lag) for lag in range(127)] == [127] + [-1] * 126


@pytest.mark.parametrize("kind", KINDS[:4])
def test_hold(kind):
    changes = 1 + np.flatnonzero(np.diff(sr.idinput(403, kind, hold=5, seed=0)))
    assert len(changes) > 25 and not np.any(changes % 5)


def test_aprbs_covers_its_range_evenly():
    levels = np.unique(sr.idinput(300, "aprbs", levels=(0, 1), seed=0))
    assert_allclose(levels, np.linspace(0, 1, len(levels)), atol=1e-12)


def test_a_multisine_is_flat_in_its_band_and_empty_outside():
    spectrum = np.abs(np.fft.rfft(sr.idinput(200, "multisine", band=(0.1, 0.4), seed=0)))
    assert_allclose(spectrum / spectrum.max(), np.isin(np.arange(101), range(10, 41)), atol=1e-12)


@pytest.mark.parametrize("kind", ["rbs", "rgs", "sweep"])
def test_most_power_lies_in_the_band(kind):
    power = np.abs(np.fft.rfft(sr.idinput(2000, kind, band=(0.1, 0.3), seed=0))) ** 2
    assert power[100:301].sum() > 0.65 * power.sum()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "noise"}, "Choose from"),
        ({"N": 10.5}, "whole number"),
        ({"N": 10**12}, "up to 200,000,000"),
        ({"levels": (1, 0)}, "low < high"),
        ({"band": (0, 0.5)}, "does not apply"),
        ({"kind": "rgs", "band": (0, 5)}, "Nyquist"),
        ({"kind": "multisine", "band": (0.001, 0.002)}, "Widen"),
        ({"hold": 100}, "fewer samples"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sr.idinput(**({"N": 100} | arguments))
