"""Information criteria, VC bounds, cross-validation and the order search."""

import math

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sysidreg as sr
from sysidreg.checks import warn
from sysidreg.plants.banks import Plant
from sysidreg.regression.selection import information_criterion, vc_bound

SHORT = Plant([1, 1, -1, 0.5], [1])


def least_squares(data, n):
    return sr.firreg(data, n, kernel="none", noise="white")


def test_information_criteria_are_the_likelihood_plus_their_penalty():
    errors = np.random.default_rng(0).standard_normal(40)
    mse = np.mean(errors**2)
    deviance = -2 * stats.norm.logpdf(errors, scale=mse**0.5).sum()
    for kind, penalty in {"aic": 9, "aicc": 9 + 2 * 4.5 * 5.5 / 34.5, "bic": 4.5 * math.log(40)}.items():
        assert information_criterion(mse, 40, 4.5, kind) == pytest.approx(deviance + penalty)
    assert information_criterion(mse, 40, 39) == math.inf


def test_vc_bounds_follow_the_thesis():
    share = 60 / 5000
    chi = share - share * math.log(share) + math.log(5000) / 10_000
    assert vc_bound(2.0, 5000, 59) == pytest.approx(2 / (1 - chi**0.5))
    assert 2 < vc_bound(2.0, 5000, 59, "cherkassky") < vc_bound(2.0, 5000, 59, "vapnik") < math.inf
    assert vc_bound(2.0, 60, 59) == vc_bound(2.0, 10, 500) == vc_bound(2.0, 200, 59, "vapnik") == math.inf
    with pytest.raises(ValueError, match="delta"):
        vc_bound(1.0, 100, 3, delta=99)


def test_crossvalidation_equals_least_squares_on_the_other_blocks():
    rng = np.random.default_rng(0)
    u = rng.standard_normal(120)
    y = SHORT.respond(u) + 0.3 * rng.standard_normal(120)
    X = np.column_stack([np.ones(120), *(np.pad(u, (lag, 0))[:120] for lag in range(4))])
    expected = []
    for held in np.arange(120) // 30 == np.arange(4)[:, None]:
        expected.append(np.mean((y[held] - X[held] @ np.linalg.lstsq(X[~held], y[~held])[0]) ** 2) ** 0.5)
    result = sr.crossvalidate(sr.iddata(y, u, past=0), lambda part: least_squares(part, 4), 4)
    assert_allclose(result.fold_rmse[:, 0], expected, rtol=1e-5)
    assert_allclose(result.fit, 100 * (1 - np.mean(np.square(expected)) ** 0.5 / y.std()), rtol=1e-5)


@pytest.mark.parametrize("criterion", ["bic", "cv", "practical", "vapnik"])
def test_finds_the_length_of_a_short_response(criterion):
    search = sr.select_order(SHORT.record(400, 15, seed=0), least_squares, n=[2, 3, 4, 12, 30], criterion=criterion)
    assert search.orders.n == search.model.n == search.best("aicc").n == 4
    assert np.all(np.diff(search.scores[criterion]) >= 0)
    assert f"5 candidates by {criterion}" in repr(search)
    assert search.plot().axes[0].get_xlabel() == "Parameters"


@pytest.mark.parametrize(
    "estimator, noise, grid, orders",
    [
        (sr.arx, [1], {"na": [1, 2, 3], "nb": [1, 2, 3], "nk": [1, 2, 3]}, (2, 2, 2)),
        (sr.oe, [1, -1.5, 0.7], {"nb": [1, 2, 3], "nf": [1, 2, 3], "nk": 2}, (2, 2)),
        (sr.armax, [1, 0.7], {"na": [1, 2, 3], "nb": 2, "nc": [0, 1, 2], "nk": 2}, (2, 1)),
    ],
)
def test_finds_the_orders_of_polynomial_models(estimator, noise, grid, orders):
    u, e = np.random.default_rng(0).standard_normal((2, 700))
    y = Plant([0, 0, 1, 0.5], [1, -1.5, 0.7]).respond(u) + Plant(noise, [1, -1.5, 0.7]).respond(0.3 * e)
    assert tuple(sr.select_order(sr.iddata(y[200:] + 50, u[200:]), estimator, **grid).orders.values()) == orders


def test_results_do_not_depend_on_the_workers():
    def search(**options):
        return sr.select_order(SHORT.record(200, 5, seed=1), least_squares, n=range(2, 7), criterion="cv", **options)

    alone = search()
    with joblib.parallel_config(backend="threading", n_jobs=3):
        assert search().scores == alone.scores
    assert search(n_jobs=2).scores == alone.scores


def test_only_the_winners_warnings_and_the_refusals_reach_the_user():
    def estimator(data, n):
        warn(f"caution about {n}")
        return least_squares(data, n)

    with pytest.warns(sr.IdentificationWarning) as caught:
        sr.select_order(SHORT.record(200, 20, seed=0), estimator, n=[0, 2, 4])
    refusal, caution = (str(warning.message) for warning in caught)
    assert refusal.startswith("1 candidates were left out") and caution == "caution about 4"


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda data: sr.select_order(data, sr.firreg, n=4), ValueError, "candidates"),
        (lambda data: sr.select_order(data, sr.firreg, n=range(10**6)), ValueError, "candidates"),
        (lambda data: sr.select_order(data, sr.firreg, n=[4], criterion="fpe"), ValueError, "Unknown criterion"),
        (lambda data: sr.select_order(data, sr.firreg, n=[4], kernel="tx"), ValueError, "tx"),
        (lambda data: sr.crossvalidate(data, least_squares(data, 4)), TypeError, "return a model"),
        (lambda data: sr.crossvalidate(data, sr.firreg, 80), ValueError, "too short"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(SHORT.record(100, 20, seed=0))
