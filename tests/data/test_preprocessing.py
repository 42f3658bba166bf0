import control as ct
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import sysidreg as sr
from sysidreg.data import misdata

PLANT = ct.tf([1], [1, 0.8, 1])


def response(u, Ts):
    b, a = (polynomial[0][0] for polynomial in ct.tfdata(ct.c2d(PLANT, Ts)))
    return signal.lfilter(np.r_[0, b], a, u)


@pytest.mark.parametrize(("up", "down"), [(1, 4), (2, 5), (3, 1), (3, 2)])
def test_resampling_keeps_a_slow_sine_and_its_offset(up, down):
    t = np.arange(1000.0)
    data = sr.iddata(1e4 + np.sin(0.1 * t), np.cos(0.1 * t), 1, intersample="foh").resample(up, down)
    inner = slice(len(data) // 5, -len(data) // 5)
    assert data.Ts == pytest.approx(down / up)
    assert_allclose(data.y[inner, 0] - 1e4, np.sin(0.1 * data.t[inner]), atol=2e-3)
    assert_allclose(data.u[inner, 0], np.cos(0.1 * data.t[inner]), atol=2e-3)


@pytest.mark.parametrize("share", [1.05, 1.5, 3.9])
def test_what_lies_above_the_new_nyquist_frequency_does_not_alias(share):
    fast = np.sin(share * np.pi / 4 * np.arange(2000))
    data = sr.iddata(fast, fast).resample(1, 4)[20:-20]
    assert np.abs(data.y).max() < 5e-3 and np.abs(data.u).max() < 5e-3


@pytest.mark.parametrize("Ts", [0.025, 0.2, 0.125, 0.25])
def test_resampled_data_obey_the_plant_sampled_at_the_new_rate(Ts):
    u = sr.idinput(3000, hold=3, seed=0)
    data = sr.iddata(response(u, 0.05), u, 0.05, past=0).resample(Ts=Ts)
    error = data.y[:, 0] - response(data.u[:, 0], Ts)
    assert error[len(data) // 4 : -20].std() < 0.005 * data.y.std()


def test_resampling_transforms_the_history():
    rng = np.random.default_rng(0)
    data = sr.iddata(rng.standard_normal(400), rng.standard_normal(400), 0.1)
    whole, part = data.resample(1, 4), data[200:].resample(1, 4)
    assert (part.history, part.t0) == (50, 20)
    assert_allclose(part.with_history().y, whole.y)
    assert_allclose(part.with_history().u, whole.u)
    assert data[203:].resample(1, 4).t0 == pytest.approx(20.3)


def test_a_periodic_record_is_resampled_without_edges():
    wave = np.sin(2 * np.pi * np.arange(200) / 100)
    data = sr.iddata(wave, wave, period=100).resample(1, 2)
    assert data.period == 50
    assert_allclose(data.y[:, 0], wave[::2], atol=1e-3)


def test_prefilter_agrees_with_scipy_in_each_form():
    u = np.r_[0, sr.idinput(200, seed=0)]
    data, (b, a) = sr.iddata(response(u, 0.1), u, 0.1), signal.butter(4, 5, fs=20 * np.pi)
    for form in [(0, 5), (b, a), ct.tf(b, a, 0.1), ct.ss(ct.tf(b, a, True))]:
        part = data[50:].prefilter(form)
        assert_allclose(part.u[:, 0], signal.lfilter(b, a, u)[50:], atol=1e-9)
        assert_allclose(part.y[:, 0], response(part.with_history().u[:, 0], 0.1)[50:], atol=1e-9)


def test_an_offset_causes_no_transient_in_the_prefilter():
    data = sr.iddata(np.full(50, 300.0), np.full(50, 7.0), past=7)
    assert_allclose(data.prefilter((0, 1)).y, 300)
    high = data.prefilter((0.1, np.inf))
    assert_allclose(np.r_[high.y[:, 0], high.u[:, 0], high.past], 0, atol=1e-9)


def test_averaging_periods_lowers_the_noise_and_skips_the_transient():
    u = sr.idinput(100, "multisine", periods=26, seed=0)
    y = response(u, 0.5)
    data = sr.iddata(y + np.random.default_rng(0).normal(0, 0.1, 2600), u, 0.5, period=100)
    mean = data.average_periods()
    assert_allclose(mean.u[:, 0], u[:100])
    assert np.std(mean.y[:, 0] - y[-100:]) == pytest.approx(0.1 / 5, rel=0.2)
    with pytest.warns(sr.IdentificationWarning, match="does not repeat"):
        data.average_periods(90)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.resample(2), "both factors"),
        (lambda data: data.resample(1, 5000), "two steps"),
        (lambda data: data.resample(Ts=1e6), "no simple ratio"),
        (lambda data: data.prefilter((40, 50)), "31.4159 rad/s"),
        (lambda data: data.prefilter(([1], [1, -2])), "stable"),
        (lambda data: data.prefilter(PLANT), "sample time"),
        (lambda data: data.prefilter("low"), "pass band"),
        (lambda data: data.average_periods(), "no period"),
        (lambda data: data.average_periods(15), "no whole period"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(sr.iddata(np.arange(20), np.arange(20), 0.1))


def test_misdata_beats_a_straight_line_and_keeps_what_was_measured():
    rng = np.random.default_rng(0)
    u = sr.idinput(600, hold=2, seed=0)
    y = 50 + response(u, 1.0) + rng.normal(0, 0.01, 600)
    lost = np.r_[False, rng.random(598) < 0.1, False]
    with pytest.warns(sr.IdentificationWarning, match=f"{lost.sum()} missing"):
        data = misdata(np.where(lost, np.nan, y), u, 1.0)
    assert_array_equal(data.y[~lost, 0], y[~lost])
    line = np.interp(data.t, data.t[~lost], y[~lost])
    assert np.std(data.y[:, 0] - y) < 0.2 * np.std(line - y)


def test_misdata_cuts_at_a_long_gap_and_forgets_the_past_there():
    y = np.sin(np.arange(100.0))
    y[40:60] = y[-1] = np.nan
    with pytest.warns(sr.IdentificationWarning, match="2 experiments"):
        first, second = misdata(y, np.arange(100), 0.5, past=0, t0=10).experiments
    assert (len(first), first.t0, first.past[0]) == (40, 10, 0)
    assert (len(second), second.t0, second.past) == (39, 40, None)
    with pytest.raises(ValueError, match="No stretch"):
        misdata(y * np.nan, y)
