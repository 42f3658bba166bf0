"""What can be told from the data alone: advice and delayest."""

import numpy as np
import pytest
from scipy import signal

import sysidreg as sr
from sysidreg.plants.banks import Plant

PLANT = Plant([0, 0.3], [1, -0.7])
U, NOISE = np.random.default_rng(0).standard_normal((2, 800))


def delayed(delay, poles=(0.8, 0.5)):
    return Plant(np.append(np.zeros(delay), 1.0), np.poly(poles))


@pytest.mark.parametrize("delay, excitation, noise_pole", [(0, "prbs", 0), (1, "lowpass", 0.8), (40, "lowpass", 0.8)])
def test_delay_under_coloured_signals_and_other_units(delay, excitation, noise_pole):
    data = delayed(delay).record(800, 15, excitation=excitation, noise_pole=noise_pole, seed=delay)
    assert sr.delayest(sr.iddata(1e-9 * (data.y + 1e4), 1e6 * (data.u + 1e4))) == delay


def test_delays_of_several_channels_and_experiments():
    def record(seed):
        u, noise = np.random.default_rng(seed).standard_normal((2, 2, 400))
        y = [delayed(a).respond(u[0]) + delayed(b).respond(u[1]) for a, b in ((2, 9), (5, 1))]
        return sr.iddata((y + 0.2 * noise).T, u.T)

    assert sr.delayest(sr.merge(record(0), record(1)), 20).tolist() == [[2, 9], [5, 1]]


def test_delay_of_a_step_test_and_of_one_late_step_in_a_long_record():
    assert sr.delayest(sr.iddata(delayed(12).respond(np.ones(200)) + 0.02 * NOISE[:200], np.ones(200), past=0)) == 12
    u = np.arange(130_000.0) > 90_000
    noise = np.random.default_rng(0).normal(0, 0.02, len(u))
    assert sr.delayest(sr.iddata(delayed(12).respond(u) + noise, u.astype(float)), 30) == 12


@pytest.mark.parametrize("poles", [(0.994,), (0.994, 0.96)])
def test_a_slow_lag_is_not_taken_for_dead_time(poles):
    y = delayed(11, poles).respond(np.ones(800))
    assert abs(sr.delayest(sr.iddata(y / y[-1] + 0.004 * NOISE, np.ones(800), past=0)) - 11) <= 3


@pytest.mark.parametrize("u", [np.arange(300) > 50, np.sin(np.arange(300) / 30), np.arange(300)])
def test_advice_survives_a_poor_input_without_noise(u):
    assert "excitation" in sr.advice(sr.iddata(delayed(8, (1, 1)).respond(1.0 * u), 1.0 * u)).problems


def test_limits_of_the_delay_search():
    data = delayed(9).record(300, 30, seed=0)
    with pytest.warns(sr.IdentificationWarning, match="Raise max_delay"):
        sr.delayest(data, 9)
    with pytest.raises(ValueError, match="too long"):
        sr.delayest(data, 300)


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
        ("feedback", *closed_loop()),
        ("nonlinearity", PLANT.respond(np.clip(U, -1, 1)) + 0.05 * NOISE, U),
    ],
    ids=["one sine", "constant", "collinear", "ramp", "integrator", "closed loop", "saturation"],
)
def test_each_fault_is_found_alone(topic, y, u):
    assert sr.advice(sr.iddata(y, u)).problems == (topic,)
