"""Forecasts and predictions on records with a drift, a level of their own, filled outputs or an unknown start."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysidreg as sr


def binary(rng, count, hold):
    return np.repeat(rng.choice([-1.0, 1.0], count // hold), hold)


@pytest.mark.parametrize(
    "estimate",
    [
        lambda data: sr.arx(data, 1, 1, fixed={"a1": -1}),
        lambda data: sr.armax(data, 1, 1, 1, fixed={"a1": -1}),
        lambda data: sr.ssest(data, 1, fixed={"A[0,0]": 1}),
    ],
    ids=["arx", "armax", "ssest"],
)
def test_a_fixed_integrator_keeps_its_drift(estimate, tmp_path):
    rng = np.random.default_rng(0)
    u = binary(rng, 1000, 10)
    data = sr.iddata(50 + lfilter([0, 0.1], [1, -1], u) + 0.05 * rng.standard_normal(1000), u + 40, 2.0)
    estimate(data).save(tmp_path / "model")
    model = sr.load(tmp_path / "model")
    forecast = model.forecast(data[:950], data.u[950:])
    assert np.abs(forecast.mean - data.y[950:]).max() < 0.3
    assert forecast.std[0, 0] < 0.08
    assert abs(model.offset[0] - 50) < 0.2
    assert model.report.fit[0] > 97
    assert sr.compare(data, model).fit[0, 0] > 85


@pytest.mark.parametrize(
    "estimate",
    [sr.ssest, sr.firreg, lambda d: sr.bj(d, 1, 1, 1, 1), lambda d: sr.oe(d, 1, 1), lambda d: sr.procest(d, "P1")],
    ids=["ssest", "firreg", "bj", "oe", "procest"],
)
def test_each_experiment_is_forecast_and_scored_at_its_own_level(estimate):
    rng, parts = np.random.default_rng(0), []
    for level in 20, 23, 26:
        u = binary(rng, 600, 5)
        parts.append(sr.iddata(level + lfilter([0, 0.2], [1, -0.8], u) + 0.05 * rng.standard_normal(600), u, 1.0))
    model = estimate(sr.merge(*parts))
    assert model.report.fit[0] > 90
    for part in parts:
        forecast = model.forecast(part[:590], part.u[590:])
        assert np.abs(forecast.mean - part.y[590:]).max() < 0.2
        assert_allclose(forecast.std, 0.05, rtol=0.15)


def test_each_series_returns_to_its_own_mean():
    noise = lfilter([1], [1, -0.5], np.random.default_rng(0).standard_normal((2, 500)))
    parts = [sr.iddata(row + mean) for row, mean in zip(noise, (0, 50), strict=True)]
    model = sr.ar(sr.merge(*parts), 1)
    assert_allclose([model.forecast(part, 30).mean[-1, 0] for part in parts], [0, 50], atol=0.3)


@pytest.mark.parametrize(
    "estimate",
    [sr.ssest, sr.firreg, lambda d: sr.bj(d, 1, 0, 1, 1), lambda d: sr.arx(d, 2, 2), lambda d: sr.armax(d, 2, 2, 1)],
    ids=["ssest", "firreg", "bj", "arx", "armax"],
)
def test_filled_outputs_do_not_drive_the_predictor(estimate):
    rng = np.random.default_rng(0)
    u = binary(rng, 600, 5)
    y = 3 + lfilter([0, 0.2], [1, -0.8], u) + lfilter([1], [1, -0.9], 0.05 * rng.standard_normal(600))
    model, filled = estimate(sr.iddata(y[:500], u[:500])), np.isin(np.arange(600), np.r_[300:320, 330, 575:595])
    data, honest = (sr.iddata(np.where(filled, value, y), u, filled=filled) for value in (50, y))
    over, before = model.forecast(data[:595], u[595:]), model.forecast(data[:575], u[575:])
    assert_allclose(over.mean, before.mean[20:], atol=1e-6)
    assert_allclose(over.std, before.std[20:], rtol=0.05)
    assert_allclose(model.predict(data).y[575:595], before.mean[:20], atol=1e-6)
    for options in {"k": 1}, {"k": 5}, {"k": 1, "warmup": 50}:
        assert_allclose(sr.compare(data, model, **options).fit, sr.compare(honest, model, **options).fit, atol=1e-4)


@pytest.mark.parametrize("estimate", [sr.ssest, lambda data: sr.bj(data, 1, 1, 1, 1)], ids=["ssest", "bj"])
def test_the_band_after_a_step_test_is_that_of_the_noise(estimate):
    u = 30.0 * (np.arange(300) >= 20)
    data = sr.iddata(lfilter([0, 0.02], [1, -0.97], u) + 0.1 * np.random.default_rng(0).standard_normal(300), u, 5.0)
    assert_allclose(estimate(data).forecast(data, [30.0]).std, 0.1, rtol=0.1)


def test_the_band_of_an_integrating_process_ignores_the_zero_of_the_input():
    rng = np.random.default_rng(0)
    u = binary(rng, 600, 5)
    data = sr.iddata(50 + lfilter([0, 0, 0, 0.01], [1, -1.9, 0.9], u) + 0.02 * rng.standard_normal(600), u + 400, 2.0)
    assert_allclose(sr.procest(data, "P1ID").forecast(data[:400], data.u[400:401]).std, 0.02, rtol=0.1)


def test_a_slow_predictor_starts_from_earlier_outputs():
    rng = np.random.default_rng(0)
    u = binary(rng, 1020, 20)[:1000]
    data = sr.iddata((lfilter([0, 0.02], [1, -0.98], u) + 0.02 * rng.standard_normal(1000))[200:], u[200:], 1.0)
    model, short = sr.ssest(data), data[500:650].forget()
    assert sr.bj(data, 1, 1, 1, 1).report.fit[0] > 95
    assert sr.resid(data, model).is_white[0]
    assert sr.compare(short, model, k=1).fit[0, 0] > 85
    # No prediction may depend on its own output or a later one.
    changed = sr.iddata(short.y + (np.arange(150) >= 80)[:, None], short.u, 1.0)
    one, other = (sr.compare(record, model, k=1).simulations[0].y[:81] for record in (short, changed))
    assert_allclose(one, other, atol=1e-9)


def test_one_planned_sample_of_several_inputs_is_asked_for_as_a_row():
    model = sr.idss.from_coefficients(0.5, [[1, 1]], 1, [[0, 0]])
    with pytest.raises(ValueError, match=r"pass one row: \[u\]"):
        model.forecast(sr.iddata(np.ones(50), np.ones((50, 2))), [1, 0])
