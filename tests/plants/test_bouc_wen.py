import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, io

from sysidreg.plants import bouc_wen


def official(folder, name):
    return (io.loadmat(folder / "bouc_wen" / f"{key}val_{name}.mat")[f"{key}val_{name}"].ravel() for key in "uy")


def test_reproduces_the_official_multisine(public_data):
    u, y = official(public_data, "multisine")
    assert np.std(bouc_wen.simulate(u, periodic=True) - y) < 1e-8
    lines = [np.flatnonzero(np.abs(np.fft.rfft(force)) > 1) for force in (u, bouc_wen.multisine(seed=0))]
    assert_allclose(*lines)


def test_reproduces_the_start_of_the_official_sweep(public_data):
    u, y = (signal[:5000] for signal in official(public_data, "sinesweep"))
    assert np.sqrt(np.mean((bouc_wen.simulate(u) - y) ** 2)) < 3e-7


def test_agrees_with_an_adaptive_solver():
    def force(t):
        return 120 * np.sin(2 * np.pi * 20 * t) * np.sin(2 * np.pi * t) ** 2

    def slope(t, state):
        y, v, z = state
        return v, (force(t) - 10 * v - 5e4 * y - z) / 2, 5e4 * v - 1e3 * (0.8 * abs(v) * z - 1.1 * v * abs(z))

    t = np.arange(300) / 750
    expected = integrate.solve_ivp(slope, t[[0, -1]], [0, 0, 0], t_eval=t, rtol=1e-8, atol=1e-12).y[0]
    assert_allclose(bouc_wen.simulate(force(t)), expected, atol=2e-3 * expected.std())


def test_many_signals_together_equal_each_alone():
    u = np.column_stack([bouc_wen.multisine(64, seed=seed) for seed in range(40)])
    assert_allclose(bouc_wen.simulate(u)[:, 7], bouc_wen.simulate(u[:, 7]), atol=1e-15)


def test_a_record_is_periodic_and_as_noisy_as_asked():
    data = bouc_wen.record(2, 1024, seed=0).experiments[1]
    assert (data.period, data.Ts, data.u.std()) == (1024, 1 / 750, pytest.approx(50))
    last_period = bouc_wen.simulate(np.tile(data.u, (4, 1)))[2048:3072]
    assert np.std(data.y - last_period) == pytest.approx(8e-6, rel=0.1)


@pytest.mark.parametrize("options", [{"rms": 0}, {"noise": -1e-6}, {"noise": np.nan}])
def test_a_record_refuses_impossible_sizes(options):
    with pytest.raises(ValueError, match="rms must be"):
        bouc_wen.record(1, 64, **options)
