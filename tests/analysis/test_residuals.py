import control as ct
import numpy as np
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy import signal, stats

import sysidreg as sr
from sysidreg.plants.banks import Plant
from sysidreg.plots.style import COLOURS

PLANT = Plant([0, 0.3], [1, -0.7])


def test_correlations_are_the_plain_sums():
    rng = np.random.default_rng(0)
    u, noise = rng.standard_normal((2, 200))
    result = sr.resid(sr.iddata(PLANT.respond(u) + noise, u, past=0), PLANT.to_tf(), 5)
    e, u = ((z - z.mean()) / z.std() for z in (noise, u))
    assert_allclose(result.autocorrelation[0], np.correlate(e, e, "full")[199:205] / 200)
    assert_allclose(result.cross_correlation[0, 0], np.correlate(e, u, "full")[194:205] / 200)


@pytest.mark.parametrize("noise_pole", [0, 0.9])
def test_the_true_plant_is_rejected_as_often_as_the_confidence_says(noise_pole):
    records = (PLANT.record(500, 10, excitation="lowpass", noise_pole=noise_pole, seed=seed) for seed in range(300))
    results = [sr.resid(data, PLANT.to_tf(), confidence=0.9) for data in records]
    assert 0.07 < np.mean([np.abs(r.cross_correlation) > r.cross_correlation_bound for r in results]) < 0.13
    assert 0.07 < np.mean([np.abs(r.partial_correlation) > r.partial_correlation_bound for r in results]) < 0.13
    assert 0.8 < np.mean([r.p_open_loop > 0.1 for r in results]) < 0.98
    assert 0.8 < np.mean([r.is_independent for r in results]) < 0.98
    assert np.mean([r.is_white for r in results]) == (0 if noise_pole else pytest.approx(0.9, abs=0.08))


def test_missed_dynamics_are_traced_to_their_input_and_lag():
    rng = np.random.default_rng(1)
    u = rng.standard_normal((900, 2))
    y = PLANT.respond(u[:, 0]) + signal.lfilter([0, 0, 0, 0.05], 1, u[:, 1]) + 0.1 * rng.standard_normal(900)
    data = sr.merge(*(part.forget() for part in sr.iddata(y + 7, u, input_names=["a", "$b"]).split()))
    result = sr.resid(data, ct.ss(0.7, [1, 0], 0.3, [0, 0], True))
    assert result.is_independent.tolist() == [[True, False]]
    assert result.lags[np.argmax(result.cross_correlation[0, 1])] == 3
    assert "misses" in repr(result)
    figure = result.plot()
    figure.canvas.draw()
    assert len(figure.axes) == 3


def test_a_noise_model_whitens_the_errors():
    train, test = PLANT.record(2000, 10, noise_pole=0.8, seed=0).split()
    model = sr.firreg(train, 30, kernel="TC")
    assert sr.resid(test, model).is_white and not sr.resid(test, model.to_ss()).is_white


def test_an_exact_model_passes():
    result = sr.resid(PLANT.record(300, np.inf, seed=0)[150:], PLANT.to_tf())
    assert result.is_white.all() and result.is_independent.all()


def test_says_why_there_is_no_test():
    with pytest.raises(ValueError, match="too short"):
        sr.resid(PLANT.record(40, 10, seed=0), PLANT.to_tf())
    with pytest.raises(ValueError, match="diverges"):
        sr.resid(PLANT.record(2000, 10, seed=0), ct.tf(1, [1, -2], True))


def test_the_plot_draws_what_the_f_test_sums():
    rng = np.random.default_rng(0)
    u, e = signal.lfilter([1], [1, -0.9], rng.standard_normal(300)), rng.standard_normal(300)
    result = sr.resid(sr.iddata(e, u, past=0), ct.tf(0, 1, True), 4)
    Q, R = np.linalg.qr(np.column_stack([np.ones(296), *(u[4 - lag : 300 - lag] for lag in range(5))]))
    expected = (Q.T @ e[4:] * np.sign(R.diagonal()))[1:] / np.linalg.norm(e[4:] - e[4:].mean())
    assert_allclose(result.plot().axes[1].collections[-1].get_offsets(), np.column_stack([range(5), expected]))
    explained = expected @ expected
    assert_allclose(result.p_independent, stats.f.sf(explained / 5 / ((1 - explained) / 290), 5, 290))


def test_a_failure_shows_in_the_plot_even_where_slow_noise_hides_it_in_the_plain_correlation():
    data = PLANT.record(600, 5, excitation="lowpass", noise_pole=0.99, seed=0)
    result = sr.resid(data, Plant([0, 0.32], [1, -0.68]).to_tf())
    assert result.p_independent < 1e-4
    assert np.all(np.abs(result.cross_correlation) < result.cross_correlation_bound)
    assert np.any(np.abs(result.partial_correlation) > 1.5 * result.partial_correlation_bound)


@pytest.mark.parametrize("seed", range(4))
def test_titles_and_colours_follow_the_printed_answers(seed):
    result = sr.resid(PLANT.record(400, 10, seed=seed), PLANT.to_tf(), confidence=0.5)
    for ax, passed in zip(result.plot().axes, (result.is_white, result.is_independent), strict=True):
        answer = ax.get_title().splitlines()[0].split(": ")[1]
        assert answer in repr(result) and answer.startswith("yes" if passed else "no")
        assert to_hex(ax.collections[-1].get_facecolor()[0]).upper() == COLOURS[0 if passed else 1]


@pytest.mark.parametrize("level", [0.0, 0.1, 1e9 / 3])
def test_a_constant_input_is_not_testable(level):
    rng = np.random.default_rng(0)
    u = np.column_stack([rng.standard_normal(400), np.full(400, level)])
    data = sr.iddata(PLANT.respond(u[:, 0]) + 0.1 * rng.standard_normal(400), u)
    result = sr.resid(data, ct.ss(0.7, [1, 0], 0.3, [0, 0], True))
    assert np.isnan(result.p_independent).tolist() == [[False, True]]
    assert "u2 is not testable" in repr(result) and "passes" not in repr(result)
    assert result.plot().axes[2].get_title().endswith("not testable")


def test_feedback_is_named_and_does_not_fail_the_right_model():
    r, e = np.random.default_rng(0).standard_normal((2, 1000))
    loop = [1, -0.7, 0.15]  # The controller u = r - 0.5 y acts one sample late.
    y = signal.lfilter([0, 0.3], loop, r) + signal.lfilter([1], loop, e)
    data = sr.iddata(y, r - signal.lfilter([0, 0.5], 1, y))
    result = sr.resid(data, sr.idpoly.from_coefficients([1, -0.7], [0, 0.3]))
    assert result.is_white and result.is_independent
    assert "later values of u1" in repr(result) and "feedback" in result.plot().axes[1].get_title()
    assert result.lags[np.argmin(result.partial_correlation)] == -1
