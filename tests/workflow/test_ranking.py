import numpy as np
import pytest
from scipy.signal import lfilter

import sysidreg as sr
from sysidreg.checks import held_warnings
from sysidreg.plants.banks import Plant
from sysidreg.workflow.candidates import Candidate
from sysidreg.workflow.ranking import adequate, ranked

PLANT = Plant([0, 0, 0, 0.4], [1, -0.8])


def comparison_with(y, errors):
    """Compare gains that each pick one input, which holds a made-up run."""
    data = sr.iddata(y, np.transpose(y - np.array(errors)), past=0)
    return sr.compare(data, *(sr.firreg.from_coefficients(row[:, None]) for row in np.eye(len(errors))))


def test_ties_ignore_units_and_never_hold_for_a_diverging_model():
    record = PLANT.record(600, snr=20, seed=1)
    systems = [Plant([0, 0, 0, gain], [1, -pole]) for gain, pole in ((0.3, 0.8), (0.4, 9), (0.4, 0.8), (0.4004, 0.8))]
    for scale in (1e-9, 1e9):
        scaled = sr.iddata(scale * record.y, record.u)[100:]
        order, equal, _ = ranked(sr.compare(scaled, *(scale * plant.to_tf() for plant in systems)))
        assert order.tolist()[2:] == [0, 1]
        assert equal == 2


def test_no_model_is_as_good_once_a_better_one_is_not():
    y, e = np.random.default_rng(0).standard_normal((2, 1000))
    # The second loses 2 % in every block. The third loses more, but in one block only, which could be chance.
    errors = 0.1 * np.array([e, 1.02 * e, np.where(np.arange(1000) < 100, 1.35, 1) * e])
    order, equal, _ = ranked(comparison_with(y, errors))
    assert (order.tolist(), equal) == ([0, 1, 2], 1)
    assert ranked(comparison_with(y, errors[[0, 2]]))[1] == 2


@pytest.mark.parametrize("noise_pole", [0, 0.9, 1])
def test_parameters_that_only_follow_the_noise_are_not_bought_and_needed_ones_are(noise_pole):
    t, bought = np.linspace(0, np.pi, 600), []
    cosines = np.linalg.qr(np.cos(np.outer(t, range(7))))[0]
    for seed in range(30):
        rng = np.random.default_rng(seed)
        noise = lfilter([1], [1, -noise_pole], rng.standard_normal(600))
        errors = np.array([noise - noise.mean(), noise - cosines @ (cosines.T @ noise)])[..., None]
        bought.append(not adequate(errors, 100 * t[:, None], np.array([1, 7]))[0])
        errors[0, 300:] += 30
        assert adequate(errors, 100 * t[:, None], np.array([1, 7])).tolist() == [False, True]
    assert sum(bought) <= 1


@pytest.mark.parametrize(("size", "ratio", "equal"), [(0.005, 1.4, 2), (0.05, 1.4, 1), (0.001, 2.5, 1)])
def test_a_sliver_of_training_fit_is_small_in_points_and_as_a_ratio(size, ratio, equal):
    y, e = np.random.default_rng(0).standard_normal((2, 1000))
    assert ranked(comparison_with(y, [size * e, ratio * size * e]), np.array([9, 4]))[1] == equal


def test_a_smooth_misfit_many_times_the_error_is_never_as_good():
    y, e = np.random.default_rng(0).standard_normal((2, 1000))
    errors = [0.01 * e, 0.01 * e + np.linspace(-0.1, 0.1, 1000)]
    assert ranked(comparison_with(y, errors), np.array([50, 2]))[1] == 1


def test_coloured_noise_does_not_raise_the_order_of_an_output_error_model():
    search = Candidate("oe", sr.oe, 0, {"nk": 3}, ("nb", "nf"))
    with held_warnings():
        orders = [search.estimate(PLANT.record(500, 10, noise_pole=0.9, seed=k))[0].arguments["nf"] for k in range(6)]
    assert orders == [1] * 6


@pytest.mark.parametrize(("pole", "expected"), [(0.995, [1]), (0, [])])
def test_under_drift_the_whitened_errors_tell_the_right_model_from_a_lucky_one(pole, expected):
    y, e, misfit = np.random.default_rng(0).standard_normal((3, 1000))
    noise = lfilter([0.01], [1, -pole], e)
    lucky = noise - 0.5 * np.polyval(np.polyfit(range(1000), noise, 9), range(1000)) + 0.004 * misfit
    ranking = ranked(comparison_with(y, [lucky, noise]))
    assert ranking.order[0] == (0 if pole else 1)
    assert ranking.despite_drift.tolist() == expected


def test_only_a_known_drift_can_explain_an_error_many_times_the_least():
    y, e, misfit = np.random.default_rng(0).standard_normal((3, 1000))
    comparison = comparison_with(y, [0.01 * e + 0.004 * misfit, 0.01 * e + np.linspace(0, 0.2, 1000)])
    assert ranked(comparison).despite_drift.tolist() == []
    assert ranked(comparison, drifts=True).despite_drift.tolist() == [1]
