"""The regression on filtered inputs, against dense Gaussian formulas and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal
from systems import stable_system

from sysidreg.lti.realise import from_control
from sysidreg.regression.design import Experiment
from sysidreg.regression.linearised import Linearised
from sysidreg.regression.modal import ModalRegression, Modes
from sysidreg.regression.noise import WHITE
from sysidreg.regression.rational import RationalRegression, memory_charge
from sysidreg.regression.terms import Nuisance, Term
from sysidreg.regression.timeline import Timeline, Whitener

COLOURED = np.array([1, -1.1, 0.4])
TERMS = [Term({0: 2, 1: 0}, np.array([0.6 + 0.5j, 0.6 - 0.5j, 0.8]), 5), Term({1: 4}, np.array([0.3]), 3)]


def experiment(rows, known, seed):
    rng = np.random.default_rng(seed)
    u, before = rng.standard_normal((rows, 2)), np.vstack([np.full((25, 2), 0.3 * seed), rng.standard_normal((5, 2))])
    y = signal.lfilter([0, 0, 1], [1, -0.7], u @ [1, 0.5]) + 0.3 * rng.standard_normal(rows) + 2
    return Experiment(y, u, before, known)


def solved(experiments, polynomial=WHITE):
    timeline = Timeline(experiments, 16, offset=True)
    offset = Nuisance("offset", timeline.placed([np.ones((1, len(own.y))) for own in experiments]), 1.0)
    regression = RationalRegression(Whitener(timeline, polynomial), TERMS, [offset], [0, 0])
    return regression(regression.start)


def correlation_matrix(polynomial, size):
    pulse = signal.lfilter([1], polynomial, signal.unit_impulse(600))
    return linalg.toeplitz(np.correlate(pulse, pulse, "full")[599 : 599 + size]) / (pulse @ pulse)


@pytest.mark.parametrize("polynomial", [WHITE, COLOURED], ids=["white", "coloured"])
def test_the_estimate_and_its_evidence_equal_the_gaussian_formulas_on_the_taps(polynomial):
    experiments = [experiment(70, 30, seed=1), experiment(50, 30, seed=2)]
    solution = solved(experiments, polynomial)
    timeline, factor = solution.regression.timeline, np.zeros((2, 300, solution.regression.size))
    for source, columns, basis in solution.basis(300):
        factor[source][:, columns] = basis.T * solution.std[columns]
    rows = []
    for own in experiments:
        u = np.vstack([own.before[:1].repeat(300, axis=0), own.before, own.u]) - timeline.u_centre
        rows.append(np.hstack([linalg.toeplitz(z[330:], z[330:30:-1]) for z in u.T]))
    X, L = np.vstack(rows), factor.reshape(600, -1)
    y = np.concatenate([own.y for own in experiments]) - timeline.y_centre
    covariance = X @ L @ L.T @ X.T + np.e + linalg.block_diag(*(correlation_matrix(polynomial, n) for n in (70, 50)))
    assert_allclose(solution.taps(300).ravel(), L @ L.T @ X.T @ np.linalg.solve(covariance, y), atol=1e-8)
    memory = sum(group.poles.memory(solution.x[group.pole_coordinates])[0] for group in solution.regression.groups)
    expected = 120 * np.log(y @ np.linalg.solve(covariance, y) / 120) + np.linalg.slogdet(covariance)[1]
    assert solution.loss - memory_charge(timeline, memory)[0] == pytest.approx(expected)


@pytest.mark.parametrize(("polynomial", "tolerance"), [(WHITE, 1e-3), (COLOURED, 1.0)], ids=["white", "coloured"])
def test_the_gradient_matches_finite_differences(polynomial, tolerance):
    """Under coloured noise, the determinant's part leaves out two rows. Each is worth less than one."""
    solution = solved([experiment(200, 0, seed=0)], polynomial)
    pairs = [
        [solution.regression(solution.x + s * step).loss for s in (1, -1)] for step in 1e-5 * np.eye(len(solution.x))
    ]
    assert_allclose(solution.derivatives()[0], -np.diff(pairs)[:, 0] / 2e-5, atol=tolerance)


def test_the_memory_is_about_the_time_constant():
    for poles in ([0.99], [0.99 * np.exp(1j), 0.99 * np.exp(-1j)]):
        timeline = Timeline([experiment(70, 0, seed=0)], 16, offset=False)
        regression = RationalRegression(Whitener(timeline, WHITE), [Term({0: 0}, np.array(poles), 0)], [], [0, 0])
        assert regression.groups[0].poles.memory(regression.start[: len(poles)])[0] == pytest.approx(100, rel=0.05)


def test_a_refit_without_a_block_is_the_solution_on_the_other_rows():
    whole = experiment(300, 30, seed=0)
    solution = solved([whole])
    linearised = Linearised(solution, 60)
    columns = np.vstack([solution.columns[:-1], solution.moves.output]) * linearised.scale[:, None]
    target = solution.columns[-1]

    def taps(rows):
        own = columns[:, rows]
        return linearised.effects @ np.linalg.solve(own @ own.T + np.eye(len(own)), own @ target[rows])

    # The refit is a step from the optimum, which the start of a search is not yet in its poles.
    residual = target - np.linalg.solve(columns @ columns.T + np.eye(len(columns)), columns @ target) @ columns
    solution.innovations = residual
    first, refit = linearised.refits([np.arange(100, 160)])
    assert_allclose(refit - first, taps(np.r_[0:100, 160:300]) - taps(np.arange(300)), atol=1e-7)


def test_modes_give_the_response_of_their_system_and_the_gradient_of_their_loss():
    system = from_control(stable_system(5, 2, 2, seed=0))
    solutions = [solved([experiment(150, 0, seed=seed)], COLOURED) for seed in (0, 1)]
    regression, modes = ModalRegression(solutions, [0, 0], np.ones(2), np.ones(2)), Modes.of(system)
    solution, free = regression.at(modes, modes.packed()), np.ones(len(modes.packed()), bool)
    taps = [posterior.mean.reshape(2, 40) for posterior in solution.posteriors(40, free)]
    assert_allclose(taps, system.markov(40), atol=1e-7)
    pairs = [[regression.at(modes, solution.x + s * step).loss for s in (1, -1)] for step in 1e-6 * np.eye(len(free))]
    assert_allclose(solution.derivatives()[0], -np.diff(pairs)[:, 0] / 2e-6, rtol=1e-4, atol=1e-3)
