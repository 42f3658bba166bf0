"""The default estimator notices integrators, and leaves slow stable plants alone."""

import numpy as np
import pytest
from scipy import io, signal

import sysidreg as sr
from sysidreg.structure.integrators import find_integration


def record(poles, noise, seed=0, N=300, walk=0.0):
    rng = np.random.default_rng(seed)
    u = rng.choice([-1.0, 1.0], 2 * N).repeat(3)
    y = signal.lfilter([0, 1], np.poly(poles), u)[-N:]
    disturbance = noise * rng.standard_normal(N) + walk * rng.standard_normal(N).cumsum() / np.sqrt(N)
    return sr.iddata(y + y.std() * disturbance + 20, u[-N:] + 5)


@pytest.mark.parametrize(("poles", "noise"), [([1], 0.05), ([1, 0.95], 0.01), ([1, 0.5], 0), ([1, 1, 0.6], 1e-4)])
def test_counts_the_poles_at_one(poles, noise):
    assert find_integration(record(poles, noise), 0) == (poles.count(1), True)


@pytest.mark.parametrize(
    "poles", [[0.985], [0.975, 0.94], 0.99 * np.exp([0.05j, -0.05j])], ids=["one", "two", "ringing"]
)
@pytest.mark.parametrize(("noise", "walk"), [(0, 0), (0.2, 0), (0.02, 0.5)])
def test_slow_stable_plants_raise_no_alarm(poles, noise, walk):
    assert not find_integration(record(poles, noise, walk=walk), 0).integrators


def test_an_integrator_on_one_output_is_named():
    level, flow = record([1], 0.02), record([0.5], 0.02)
    data = sr.iddata(np.column_stack([flow.y, level.y]), level.u, output_names=["flow", "level"])
    with pytest.warns(sr.IdentificationWarning) as caught:
        assert sr.firreg(data, kernel="TC").integrators == 0
    assert any("'level' may integrate" in str(w.message) and "alone" in str(w.message) for w in caught)
    assert not any("'flow'" in str(w.message) for w in caught)


def test_ball_and_beam_draws_a_warning(public_data):
    data = sr.iddata.read(public_data / "daisy_ball_beam" / "ballbeam.dat", inputs=0, outputs=1)
    with pytest.warns(sr.IdentificationWarning, match="may integrate|does not settle") as caught:
        sr.firreg(data[:600], kernel="TC")
    assert "integrators=2" in str(caught[0].message)


def test_emps_integrates_once(public_data):
    file = io.loadmat(public_data / "emps" / "DATA_EMPS.mat")
    assert find_integration(sr.iddata(file["qm"], file["vir"]), 0) == (1, True)


@pytest.mark.parametrize("poles", [[0.95, 0.7], [0.98]])
def test_a_stable_plant_without_noise_has_none(poles):
    assert find_integration(record(poles, 0), 0).integrators == 0
