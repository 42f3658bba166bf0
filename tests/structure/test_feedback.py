"""The tests for feedback and for feedthrough."""

import numpy as np
import pytest
from scipy import signal

import sysidreg as sr
from sysidreg.structure.feedback import find_feedback
from sysidreg.structure.feedthrough import find_feedthrough

B, A = np.array([0, 0, 0, 0.02, 0.02]), np.array([1, -1.6, 0.64, 0, 0])
WHITE, NOISE = np.random.default_rng(0).standard_normal((2, 1200))
OPEN_LOOP = {
    "periodic binary": sr.idinput(60, "prbs", periods=20, seed=0),
    "held levels": WHITE[:48].repeat(25),
    "periodic multisine": sr.idinput(100, "multisine", periods=12, seed=0),
    "sweep": sr.idinput(1200, "sweep", band=(0, 0.4)),
    "low pass": signal.lfilter(*signal.butter(4, 0.2), WHITE),
    "ramps": np.interp(np.arange(1200), 20 * np.arange(61), WHITE[:61]),
}


@pytest.mark.parametrize("kind", OPEN_LOOP)
@pytest.mark.parametrize("curvature", [0, 0.5])
def test_an_open_loop_shows_no_feedback(kind, curvature):
    y = signal.lfilter(B, A, u := OPEN_LOOP[kind])
    assert not find_feedback(sr.iddata(y + curvature * y**2 + 1e-3 * NOISE, u)).any()


@pytest.mark.parametrize("noise_pole", [0, 0.9])
def test_a_pi_loop_is_found_and_does_not_pass_for_feedthrough(noise_pole):
    noise, top = signal.lfilter([0.01], [1, -noise_pole], NOISE), [0.55, -0.5]
    loop = np.convolve(A, [1, -1]) + np.convolve(B, top)
    u = signal.lfilter(np.convolve(A, top), loop, WHITE[:12].repeat(100) - noise)
    data = sr.iddata(np.column_stack([signal.lfilter(B, A, u) + noise, WHITE[::-1]]), u)
    assert find_feedback(data).tolist() == [[True], [False]]
    assert sr.delayest(data[:, 0]) == pytest.approx(3, abs=1)


def test_feedthrough_is_found_for_each_pair_and_through_a_square():
    u = np.column_stack([WHITE, WHITE[::-1]])
    lagging = signal.lfilter(B, A, u.sum(axis=1)) + 0.05 * NOISE
    data = sr.iddata(np.column_stack([lagging + 0.1 * u[:, 1], lagging, lagging + 0.1 * u[:, 0] ** 2]), u)
    assert find_feedthrough(data).tolist() == [[False, True], [False, False], [True, False]]
    assert not find_feedback(data).any()


@pytest.mark.parametrize("samples", [600, 10_000])
def test_a_proportional_loop_is_found_in_a_record_of_any_length(samples):
    reference, e = np.random.default_rng(1).standard_normal((2, samples))
    noise = signal.lfilter([1], [1, -0.9], e)
    u = signal.lfilter(A, A + 0.5 * B, reference - 0.5 * noise)
    assert find_feedback(sr.iddata(signal.lfilter(B, A, u) + noise, u)).all()
