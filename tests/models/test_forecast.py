"""Predictors and forecasts against python-control's Kalman filter, dense formulas and known plants."""

import control as ct
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal

import sysidreg as sr
from sysidreg.fir.model import FIR
from sysidreg.lti.initial_state import fit_state, telling_samples
from sysidreg.lti.statespace import Realisation

A, B, C = np.array([[1.02, 0.2], [0.0, 0.7]]), np.array([[0.0], [1.0]]), np.array([[1.0, 0.0], [0.5, 1.0]])
Q, R = np.diag([0.02, 0.1]), np.array([[0.1, 0.05], [0.05, 0.2]])
K, P, _ = ct.dlqe(A, np.eye(2), C, Q, R)


class Innovations(sr.idss):
    """An unstable plant with a Kalman gain and correlated innovations."""

    def _kalman_gain(self):
        return K

    def _noise_covariance(self):
        return C @ P @ C.T + R


def armax_record(rng, count, level=0.0):
    u, e = rng.standard_normal((2, count + 100))
    y = signal.lfilter([0, 0.5], [1, -0.8], u) + signal.lfilter([1, 0.4], [1, -0.8], 0.3 * e)
    return sr.iddata(y[100:] + 5, u[100:] + level, 0.5)


def test_a_kalman_gain_gives_the_kalman_filters_predictions_and_covariances():
    rng, model = np.random.default_rng(0), Innovations(ct.ss(A, B, C, 0, 1.0), offset=[3, -1])
    data, planned = sr.iddata(rng.standard_normal((3000, 2)), rng.standard_normal(3000), 1.0), rng.standard_normal(6)
    x, predicted = np.zeros(2), []
    for u, y in zip(data.u, data.y - model.offset, strict=True):
        predicted.append(C @ x)
        x = A @ x + B @ u + K @ (y - C @ x)
    assert_allclose(model.predict(data).y[200:] - model.offset, predicted[200:], atol=1e-9)
    assert_allclose(model.to_predictor().A, A - K @ C)
    assert_allclose(model.noise_model()(2.0), np.eye(2) + C @ np.linalg.solve(2 * np.eye(2) - A, K))
    forecast, covariance = model.forecast(data, planned), P
    for u, mean, std in zip(planned, forecast.mean, forecast.std, strict=True):
        assert_allclose(mean, C @ x + model.offset, atol=1e-7)
        assert_allclose(std**2, (C @ covariance @ C.T + R).diagonal())
        x, covariance = A @ x + B[:, 0] * u, A @ covariance @ A.T + Q


@pytest.mark.parametrize("estimate", [lambda data: sr.armax(data, 1, 1, 1), lambda data: sr.firreg(data, 25)])
def test_the_band_covers_and_does_not_depend_on_the_inputs_level(estimate):
    rng = np.random.default_rng(1)
    model, inside = estimate(armax_record(rng, 1500)), []
    for _ in range(60):
        data = armax_record(rng, 70)
        lower, upper = model.forecast(data[:60], data.u[60:]).band()
        inside.append((lower < data.y[60:]) & (data.y[60:] < upper))
    assert 0.91 < np.mean(inside) < 0.99
    records = (armax_record(np.random.default_rng(2), 1000, level) for level in (0, 1e4))
    assert_allclose(*(estimate(data).forecast(data, data.u[:10]).std for data in records), rtol=1e-3)


def test_a_fir_forecast_has_the_variance_of_the_dense_formula():
    rng = np.random.default_rng(3)
    spread, u, planned = 0.1 * rng.standard_normal((4, 3)), np.array([1.0, -1, 0]), rng.standard_normal(5)
    model = FIR.from_coefficients([1, 2, 3, 4])._replace(spread=spread[None, None], noise_variance=np.array([0.3]))
    forecast = model.forecast(sr.iddata(np.zeros(3), u), planned)
    X = linalg.toeplitz(planned, [planned[0], *u[::-1]])
    assert_allclose(forecast.mean[:, 0], X @ [1, 2, 3, 4])
    assert_allclose(forecast.std[:, 0] ** 2, 0.3 + np.sum((X @ spread) ** 2, axis=1))


@pytest.mark.parametrize("pole", [0.999, 1.0, 1.05])
def test_the_start_of_a_plant_that_never_settles_comes_from_the_outputs(pole):
    u, system = np.random.default_rng(4).standard_normal(60), ct.ss(pole, 0.1, 1, 0, True)
    y = ct.forced_response(system, inputs=u, initial_state=7).outputs
    assert_allclose(sr.idss(system).forecast(sr.iddata(y[:50], u[:50]), u[50:]).mean[:, 0], y[50:])


def test_a_fitted_level_adds_the_variance_of_a_mean():
    model = sr.idpoly.from_coefficients(B=[0, 1], F=[1, -1], noise_variance=2.0)
    forecast = model.forecast(sr.iddata([1, 2, 3, 6], np.zeros(4)), [0, 0])
    assert_allclose(forecast.mean, 3)
    assert_allclose(forecast.std**2, 2 + 2 / 4)


def test_an_integrating_plant_under_a_random_walk():
    """Its predictor holds two integrators that cancel in the output."""
    model = sr.procest.from_coefficients("P1DI", {"Kp": 0.13, "Tp1": 1.3, "Td": 0.3}, drift=-3.9, offset=50)
    noise = {"noise_numerators": (np.array([1, -0.8]),), "noise_polynomials": (np.array([1.0, -1]),), "_noise_Ts": 0.5}
    model, rng = model._replace(**noise, noise_variance=np.ones(1)), np.random.default_rng(8)
    data = sr.iddata(50 + rng.standard_normal(300), 30 + rng.standard_normal(300), 0.5)
    forecast = model.forecast(data[:295], data.u[295:])
    assert_allclose(forecast.mean[-1], model.predict(data, 5).y[-1])
    assert_allclose(forecast.std[:, 0] ** 2, 1 + 0.2**2 * np.arange(5))


def test_a_given_past_needs_no_fit():
    model = sr.idss(ct.tf(1, [1, -0.9], True))
    assert_allclose(model.forecast(sr.iddata([5, 5], [1, 1], past=0), [1]).mean, [[1.9]])


def test_a_long_record_is_read_only_at_its_end():
    data, model = sr.iddata(np.arange(50_000) > 30_000, np.zeros(50_000)), sr.idss(ct.tf(1, [1, -1], True))
    assert_allclose(model.forecast(data, [0]).mean, 1)


@pytest.mark.parametrize(
    "model",
    [
        FIR.from_coefficients([0, 0.5, 0.2], integrators=1)._replace(noise_polynomials=(np.array([1, -0.5]),)),
        sr.idpoly.from_coefficients(A=[1, -1.1], B=[0, 0, 1], C=[1, 0.3], D=[1, -0.4]),
    ],
    ids=["integrating", "unstable"],
)
def test_the_predictor_is_stable_where_the_noise_shares_the_poles(model):
    y, u = np.random.default_rng(5).standard_normal((2, 80))
    predictor = model.to_predictor()
    assert np.abs(predictor.poles()).max() < 0.5
    assert_allclose(
        ct.forced_response(predictor, inputs=[u, y]).outputs[0, 40:], model.predict(sr.iddata(y, u)).y[40:, 0]
    )


def test_continuous_models_and_those_without_noise():
    model = sr.idss(ct.tf(2, [5, 1]))
    assert model.noise_model().dcgain() == 1
    assert_allclose(model.to_predictor(0.5).poles(), np.exp(-0.1))
    with pytest.raises(ValueError, match="needs a sample time"):
        model.to_predictor()
    with pytest.raises(ValueError, match="is discrete"):
        FIR.from_coefficients([1], 0.1).to_predictor(0.5)
    with pytest.warns(sr.IdentificationWarning, match="predictor is unstable"):
        sr.idss(ct.tf(1, [1, -1.01], True)).to_predictor()


def test_bad_plans_are_refused():
    model, data = FIR.from_coefficients(np.ones((2, 5))), sr.iddata(np.zeros(9), np.ones((9, 2)))
    for plan, message in [(5, "planned inputs"), (np.ones((2, 6)), "transposed"), ([[1, np.nan]], "NaN")]:
        with pytest.raises(ValueError, match=message):
            model.forecast(data, plan)
    with pytest.raises(ValueError, match="plans 9 steps"):
        model.forecast(data, data, steps=3)
    with pytest.raises(ValueError, match="one record"):
        model.forecast(sr.merge(data, data), data.u)
    with pytest.warns(sr.IdentificationWarning, match="remembers 4 samples"):
        model.forecast(data[:2], data.u)


def test_a_forecast_continues_the_time_and_draws_its_band():
    data = armax_record(np.random.default_rng(6), 1000)
    forecast = sr.armax(data, 1, 1, 1).forecast(data[50:], np.ones(40))
    assert_allclose(forecast.t, 500 + 0.5 * np.arange(40))
    assert len(repr(forecast).splitlines()) == 12
    (ax,) = forecast.plot().axes
    assert_allclose(ax.lines[1].get_ydata()[1:], forecast.mean[:, 0])
    assert (len(ax.lines[0].get_xdata()), len(ax.collections)) == (120, 1)


def test_a_state_is_fitted_as_by_the_dense_formula_and_its_unseen_part_stays_zero():
    rng, system = (
        np.random.default_rng(7),
        Realisation(np.diag([1, 0.999, 0.999]), np.zeros((3, 0)), np.ones((1, 3)), np.zeros((1, 0))),
    )
    signals = rng.standard_normal((5000, 1))
    dense = np.array([1, 0.999, 0.999]) ** np.arange(5000)[:, None]
    assert_allclose(fit_state(system, signals, np.ones(1))[0], np.linalg.lstsq(dense, signals[:, 0], 1e-9)[0])
    assert [telling_samples(np.array([pole])) for pole in (0.0, 1.0, 11.0)] == [1, np.inf, 7]
