import control as ct
import numpy as np
import pytest
from contracts import two_by_two
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import sysidreg as sr

TAPS = 0.6 ** np.arange(6)
KERNEL = sr.priors.TC(decay=0.5, strength=2.0)


def record(seed, N=120, level=3.0):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal(N)
    noise = 0.1 * rng.standard_t(1.5, N) * np.linspace(0.2, 2, N)
    return sr.iddata(np.convolve(u, TAPS)[:N] + level + noise, u, past=0)


def by_definition(data, region):
    """Return |S_i|^2 - |S_0|^2 as a function of taps and offset, with an inverted kernel and explicit rows."""
    X = np.column_stack([linalg.toeplitz(data.u[:, 0], np.zeros(6)), np.ones(len(data))])
    penalty = linalg.block_diag(2.0 * np.linalg.inv(0.5 ** np.maximum.outer(range(6), range(6))), 0.0)
    metric = np.linalg.inv(X.T @ X + penalty)
    negated = region._regions[0][1].negated
    signs = np.repeat(1 - 2 * np.vstack([0 * negated[0], negated]), len(data) // negated.shape[1], axis=1)

    def excess(theta):
        sums = signs * (data.y[:, 0] - X @ theta) @ X - penalty @ theta
        sizes = np.sum(sums @ metric * sums, axis=1)
        return sizes[1:] - sizes[0]

    return excess


def test_membership_and_bounds_agree_with_the_definition():
    data = record(0)
    region = sr.sps(data, 6, kernel=KERNEL, blocks=40)
    excess, centre = by_definition(data, region), np.append(region.model.taps, region.model.offset)
    trials = centre + np.random.default_rng(1).normal(0, 0.25, (300, 7)) * np.mean(region.upper - region.lower) / 2
    inside = np.array([np.sum(excess(theta) >= 0) >= 5 for theta in trials])
    assert 30 < inside.sum() < 270
    assert [region.contains(theta[:6], theta[6]) for theta in trials] == list(inside)
    members = trials[inside, :6]
    assert np.all((region.lower <= members) & (members <= region.upper))
    assert np.all((region.step_lower <= members.cumsum(axis=1)) & (members.cumsum(axis=1) <= region.step_upper))

    def any_offset(taps):
        below, at, above = (excess(np.append(taps, level)) for level in (2, 3, 4))
        return np.sum(at - (above - below) ** 2 / (8 * (above + below - 2 * at)) >= 0) >= 5

    assert [region.contains(theta[:6]) for theta in trials] == [any_offset(theta[:6]) for theta in trials]


def test_a_bound_is_the_fifth_largest_end_of_the_ellipsoids():
    data = record(2)
    region = sr.sps(data, 6, kernel=KERNEL, blocks=40, confidence=0.5)
    excess, start = by_definition(data, region), np.append(region.model.taps, region.model.offset)
    limits = [{"type": "ineq", "fun": lambda theta, i=i: excess(theta)[i]} for i in range(9)]
    ends = [optimize.minimize(lambda theta: -theta[2], start, constraints=limit, tol=1e-10).x[2] for limit in limits]
    assert_allclose(region.upper[0, 0, 2], sorted(ends)[-5], rtol=1e-4)


def test_coverage_under_noise_without_a_variance():
    runs = 150
    hits = sum(
        sr.sps(record(s), 6, kernel=KERNEL, confidence=0.5, blocks=16, seed=s).contains(TAPS, 3.0) for s in range(runs)
    )
    assert stats.binomtest(hits, runs, 0.5).pvalue > 0.01


def test_the_kernel_does_not_see_the_noise_of_the_region():
    data = record(3, 400)
    louder = sr.iddata(data.y + (data.t >= 100)[:, None] * record(4, 400).y, data.u, past=0)
    first, second = (sr.sps(own, 6) for own in (data, louder))
    assert first.samples == 300
    assert_allclose(first._regions[0][1].covariance, second._regions[0][1].covariance)
    assert sr.sps(data, 6, tuning=record(5)).samples == sr.sps(data, 6, kernel="none").samples == 400


def test_several_channels_and_experiments_with_their_own_offsets():
    other = two_by_two(300, seed=1)
    labels = {name: getattr(other, name) for name in ("input_names", "output_names", "output_units")}
    region = sr.sps(sr.merge(two_by_two(600), sr.iddata(other.y + 50, other.u, 0.1, **labels)), 25, nk=[1, 0])
    plant = ct.tf([[[0.5], [0.25]], [[-0.12], [0.3]]], [[[1, -0.6]] * 2, [[1, -0.7]] * 2], 0.1)
    assert region.contains(plant).all() and region.contains(region.model).all()
    assert not region.contains(1.05 * plant).any()
    assert region.upper.shape == (2, 2, 25) and not region.upper[:, 0, 0].any()
    assert np.max(region.upper - region.lower) < 0.05
    assert "valve" in repr(region) and len(region.plot(kind="step").axes) == 4


def test_units_only_scale_the_bounds_and_the_length_is_found():
    data = record(6, 600).forget()
    plain = sr.sps(sr.iddata(data.y, data.u))
    scaled = sr.sps(sr.iddata(1e-6 * (data.y + 1e4), 1e3 * (data.u + 1e4)))
    assert plain.contains(TAPS)
    assert_allclose(1e9 * scaled.upper, plain.upper, atol=1e-3)


def test_an_input_that_cannot_bound_the_taps_draws_a_warning():
    u = 1.0 * (np.arange(200) > 100)
    with pytest.warns(sr.IdentificationWarning, match="unbounded"):
        sr.sps(sr.iddata(np.convolve(u, TAPS)[:200] + record(0, 200).y[:, 0] / 100, u), 6, kernel=KERNEL)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"confidence": 95}, "confidence"), ({"tuning": 0}, "tuning"), ({"nk": -1}, "nk"), ({"n": 900}, "memory")],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        sr.sps(record(0), **{"n": 6} | options)
