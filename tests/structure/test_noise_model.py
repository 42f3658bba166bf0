"""The noise model against dense covariances and known disturbances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal

from sysidreg.structure.noise_model import Errors, NoiseModel, fit_noise

WHITE, STEPS = np.random.default_rng(0).standard_normal((2, 1500))


def test_whitening_and_cost_equal_those_of_the_dense_covariance():
    noise = NoiseModel(np.array([1, -1.2, 0.5]))
    pulse = signal.lfilter([1], noise.autoregression, np.eye(1, 400)[0])
    covariance = linalg.toeplitz(np.correlate(pulse, pulse, "full")[399:429])
    signals = np.array([WHITE[:30], STEPS[:30]])
    assert_allclose(noise.whitened(signals).T, np.linalg.solve(np.linalg.cholesky(covariance), signals.T), atol=1e-8)
    assert noise.cost([30]) == pytest.approx(np.linalg.slogdet(covariance)[1] + 2 * np.log(30))


@pytest.mark.parametrize(
    ("disturbance", "wanders", "columns"),
    [
        (0, False, []),
        (np.linspace(0, 2, 1500), False, ["trend"]),
        (0.15 * STEPS.cumsum(), True, []),
        (np.sin(0.8 * np.arange(1500)), False, ["hum"]),
    ],
)
def test_each_part_is_chosen_only_where_it_is_there(disturbance, wanders, columns):
    noise = fit_noise([Errors(WHITE + disturbance + 5, [np.ones(1500)], [])]).noise
    assert (noise.memory < 1, noise.column_names, len(noise.autoregression) <= 2) == (wanders, columns, True)
    assert noise.hum is None or noise.hum == pytest.approx(0.8, abs=1e-3)
