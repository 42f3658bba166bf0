import numpy as np
import pytest
from scipy import signal

from sysidreg.structure.drift import wander_signals, warm_up_signals
from sysidreg.structure.hum import find_hum, hum_signals


def unexplained(signals, values):
    return np.std(values - signals.T @ np.linalg.lstsq(signals.T, values)[0]) / np.std(values)


@pytest.mark.parametrize("frequency", [0.09, 1.0, 3.0])
def test_a_line_is_found_under_slow_noise_and_its_signals_remove_it(frequency):
    noise = signal.lfilter([0.02], [1, -0.95], np.random.default_rng(0).standard_normal(1000))
    hum = 0.3 * np.sin(frequency * np.arange(1000) + 1)
    found = find_hum([noise + hum])
    assert found == pytest.approx(frequency, abs=3e-4)
    assert unexplained(hum_signals(found, 1000), hum) < 0.01


def test_coloured_noise_seldom_shows_a_line():
    noises = signal.lfilter([1], [1, -0.9], np.random.default_rng(1).standard_normal((200, 800)))
    assert sum(find_hum([noise]) is not None for noise in noises) <= 4


def test_a_warm_up_is_removed_with_a_time_constant_that_is_a_fifth_off():
    assert unexplained(warm_up_signals(900, 120), np.exp(-np.arange(900) / 144)) < 0.003


def test_the_wander_has_the_covariance_of_a_random_walk():
    centring = np.eye(200) - 1 / 200
    walk = centring @ np.minimum.outer(np.arange(200), np.arange(200)) @ centring
    signals = wander_signals(200, 12)
    assert np.abs(signals.T @ signals * 400 / np.pi**2 - walk).max() < 0.06 * walk.max()
