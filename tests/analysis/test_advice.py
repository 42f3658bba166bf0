"""What can be told from the data alone."""

import numpy as np
import pytest
from scipy import signal

import sysidreg as sr
from sysidreg.plants.banks import Plant

PLANT = Plant([0, 0.3], [1, -0.7])
U, NOISE = np.random.default_rng(0).standard_normal((2, 800))


def delayed(delay, poles=(0.8, 0.5)):
    return Plant(np.append(np.zeros(delay), 1.0), np.poly(poles))


@pytest.mark.parametrize("u", [np.arange(300) > 50, np.sin(np.arange(300) / 30), np.arange(300)])
def test_advice_survives_a_poor_input_without_noise(u):
    assert "excitation" in sr.advice(sr.iddata(delayed(8, (1, 1)).respond(1.0 * u), 1.0 * u)).problems


@pytest.mark.parametrize("seed", range(4))
def test_a_good_record_has_no_problems(seed):
    data = PLANT.record(600, 15, excitation=("prbs", "lowpass")[seed % 2], noise_pole=0.25 * seed, seed=seed)
    advice = sr.advice(sr.iddata(data.y + 50, data.u, 0.1))
    assert advice.problems == ()
    assert "y1 (50" in repr(advice) or "y1 (49.9" in repr(advice)
    assert "nk = 1" in repr(advice)


def closed_loop():
    y = signal.lfilter([1], [1, -0.25], signal.lfilter([0, 0.3], 1, U) + 0.3 * NOISE)
    return y, U - 1.5 * y


@pytest.mark.parametrize(
    "topic, y, u",
    [
        ("excitation", PLANT.respond(np.sin(np.arange(800))) + 0.05 * NOISE, np.sin(np.arange(800))),
        ("excitation", NOISE, np.ones(800)),
        ("excitation", PLANT.respond(U) + 0.05 * NOISE, np.column_stack([U, U + 0.1 * NOISE[::-1]])),
        ("drift", PLANT.respond(U) + 0.05 * NOISE + np.linspace(0, 1, 800), U),
        ("drift", PLANT.respond(U).cumsum() + 0.05 * NOISE, U),
        ("hum", PLANT.respond(U) + 0.05 * NOISE + 0.1 * np.sin(0.7 * np.arange(800)), U),
        ("outliers", PLANT.respond(U) + 0.05 * NOISE + 9 * (np.arange(800) == 300), U),
        ("feedback", *closed_loop()),
        ("nonlinearity", PLANT.respond(np.clip(U, -1, 1)) + 0.05 * NOISE, U),
    ],
    ids=["one sine", "constant", "collinear", "ramp", "integrator", "hum", "spike", "closed loop", "saturation"],
)
def test_each_fault_is_found_alone(topic, y, u):
    assert sr.advice(sr.iddata(y, u)).problems == (topic,)


def test_the_frequency_of_hum_is_given_in_hertz():
    y = PLANT.respond(U) + 0.05 * NOISE + 0.1 * np.sin(2 * np.pi * 50 * np.arange(800) / 1000)
    assert "a sinusoid at 50" in repr(sr.advice(sr.iddata(y, U, 0.001))).replace("49.9", "50.")


def test_a_drift_that_only_a_whole_long_record_shows():
    u, noise = np.random.default_rng(1).standard_normal((2, 200_000))
    assert sr.advice(sr.iddata(PLANT.respond(u) + 0.1 * noise + np.linspace(0, 0.5, len(u)), u)).problems == ("drift",)
