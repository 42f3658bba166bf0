import control as ct
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import sysidreg as sr
from sysidreg.plants.banks import Plant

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
