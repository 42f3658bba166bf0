"""Filled outputs: the record keeps their marks, and estimates and scores pass over them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal

import sysidreg as sr

N = 600
U = np.random.default_rng(0).standard_normal(N)
Y = signal.lfilter([0, 0.5], [1, -0.6], U) + np.random.default_rng(1).normal(0, 0.1, N)
FILLED = np.random.default_rng(2).random(N) < 0.3
TRUE = sr.idpoly.from_coefficients(B=[0, 0.5], F=[1, -0.6], Ts=1)


def record(value=99.0):
    return sr.iddata(np.where(FILLED, value, Y), U, 1, past=0, filled=FILLED)


def test_the_estimate_is_least_squares_on_the_measured_rows():
    X = np.column_stack([linalg.toeplitz(U, np.zeros(15)), np.ones(N)])[~FILLED]
    theta, (squares,), *_ = np.linalg.lstsq(X, Y[~FILLED])
    variance = squares / (len(X) - 16)
    std = np.sqrt(variance * np.diag(np.linalg.inv(X.T @ X)))[:-1]
    model, other = (sr.firreg(record(value), 15, kernel=None, noise="white") for value in (99, -7))
    assert_array_equal(model.taps, other.taps)
    assert_allclose(model.taps[0, 0], theta[:-1], atol=0.3 * std.min())
    assert_allclose(model.taps_std[0, 0], std, rtol=0.1)
    assert_allclose(model.noise_variance, variance, rtol=0.05)
    assert model.report.samples == len(X)
    assert_allclose(model.report.fit, sr.compare(record(), model).fit[0])


def test_scores_pass_over_filled_outputs():
    errors = (Y - TRUE.sim(U, past="zero"))[~FILLED]
    comparison = sr.compare(record(), TRUE)
    assert_allclose(comparison.fit, 100 * (1 - np.sqrt(np.mean(errors**2)) / Y[~FILLED].std()))
    assert f"{FILLED.sum()} of these samples were filled" in str(comparison)
    assert sr.crossvalidate(record(), lambda part: sr.oe(part, 1, 1)).rmse == pytest.approx(0.1, rel=0.1)
    assert repr(sr.resid(record(), TRUE)) == repr(sr.resid(record(-7), TRUE))
    assert not TRUE.sim(record()).has_filled


def test_nothing_but_filled_outputs_is_refused():
    data = sr.iddata(Y, U, 1, filled=np.ones(N, bool))
    for call in (lambda: sr.oe(data, 1, 1), lambda: sr.compare(data, TRUE)):
        with pytest.raises(ValueError, match="filled"):
            call()


@pytest.mark.parametrize("seed", range(4))
def test_rows_dropped_at_the_only_step_invent_no_response(seed):
    rng, k = np.random.default_rng(seed), np.arange(600)
    level = 3.0 * (k >= 200)
    u, y = level + (k < 200) * rng.normal(0, 1e-4, 600), signal.lfilter([0, 1e-4], [1, -0.99], level)
    frame = pd.DataFrame({"t": k, "u": u, "y": y + rng.normal(0, 1e-4, 600)}).drop([199, 200, 201])
    with pytest.warns(sr.IdentificationWarning, match="3 output value"):
        data = sr.iddata.from_frame(frame)
    assert_allclose(data.y[199:202, 0], y[199:202], atol=8e-4)
    # The step's place within the gap is unknown, and one sample of the response is 3e-4.
    assert_allclose(sr.procest(data).sim(data).y[:, 0], y, atol=4e-4)


def test_the_marks_follow_the_samples(tmp_path):
    data = record(0)
    assert_array_equal(data[100:300].forget()[50:].detrend().filled[:, 0], FILLED[150:300])
    assert f"{FILLED.sum()} filled" in repr(data)
    for export in (data.to_csv, data.to_mat):
        export(path := tmp_path / f"rig.{export.__name__[-3:]}")
        assert_array_equal(sr.iddata.read(path).filled, data.filled)
    gap = sr.iddata(Y, U, filled=(np.arange(N) >= 95) & (np.arange(N) < 125))
    assert_array_equal(np.flatnonzero(gap.resample(1, 10).filled), [10, 11, 12])
    assert_array_equal(np.flatnonzero(gap.resample(2, 1).filled), np.arange(190, 250))
    averaged = sr.iddata([1, 99, 3, 4.0], [0, 1, 0, 1], filled=np.arange(4) == 1).average_periods(2, skip=0)
    assert_array_equal(averaged.y[:, 0], [2, 4])


def delayed(lost, delay):
    """Return a record whose lost outputs lie on straight lines, which move before the plant does."""
    k, u = np.arange(1500), sr.idinput(1500, hold=3, seed=0)
    y = signal.lfilter([0] * delay + [0.3], [1, -0.7], u) + np.random.default_rng(3).normal(0, 0.05, 1500)
    return sr.iddata(np.interp(k, k[~lost(k)], y[~lost(k)]), u, 1, filled=lost(k))


LOSSES = [lambda k: np.random.default_rng(4).random(len(k)) < 0.3, lambda k: k % 30 > 21, lambda k: k % 5 > 0]


@pytest.mark.parametrize("lost", LOSSES)
@pytest.mark.parametrize("delay", [1, 15])
def test_delay_advice_and_spectrum_come_from_the_measured_outputs(lost, delay):
    data, omega = delayed(lost, delay), np.linspace(0.05, 1.5, 30)
    assert abs(sr.delayest(data) - delay) <= (data.filled.mean() > 0.5)
    assert sr.advice(data).problems == ()
    estimate = sr.spa(data, omega=omega)
    true = signal.freqz([0] * delay + [0.3], [1, -0.7], omega)[1]
    assert np.mean(np.abs(estimate.mean[0, 0] / true - 1)) < 0.1
    assert np.mean(np.abs(estimate.mean[0, 0] - true) < 2 * estimate.std[0, 0]) > 0.8


@pytest.mark.parametrize("method", [sr.spa, sr.etfe])
def test_spectra_ignore_filled_values_and_keep_the_level_of_the_noise(method):
    estimate = method(record())
    assert_array_equal(estimate.mean, method(record(-7)).mean)
    assert_allclose(estimate.noise_spectrum.mean(), method(sr.iddata(Y, U, 1)).noise_spectrum.mean(), rtol=0.3)


def test_sign_perturbed_sums_leave_out_filled_rows():
    X = np.column_stack([linalg.toeplitz(U, np.zeros(15)), np.ones(N)])[~FILLED]
    region = sr.sps(record(), 15, kernel=None)
    assert region.samples == len(X)
    assert_allclose(region.model.taps[0, 0], np.linalg.lstsq(X, Y[~FILLED])[0][:-1], atol=1e-6)
    assert region.contains(TRUE)
    assert_array_equal(sr.sps(record(), 15).upper, sr.sps(record(-7), 15).upper)


def test_a_log_may_rest_in_one_stretch_between_its_gaps():
    data = sr.merge(sr.iddata(Y, U, 1), sr.iddata(np.zeros(30), np.zeros(30), 1))
    assert_allclose(sr.oe(data, 1, 1).dcgain(), 1.25, rtol=0.05)
