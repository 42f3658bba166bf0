import control as ct
import numpy as np
import pytest
from numpy.testing import assert_allclose
from systems import stable_system

from sysidreg.lti.continuous import pade
from sysidreg.lti.realise import from_control
from sysidreg.lti.statespace import Realisation


@pytest.mark.parametrize("radius", [0, 0.8, 1])
def test_a_small_change_is_followed_to_first_order_whichever_poles_move(radius):
    system, rng = from_control(stable_system(5, 2, 3, 0)), np.random.default_rng(1)
    changed = Realisation(*(matrix + 1e-6 * rng.standard_normal(matrix.shape) for matrix in system))
    followed, points = system.towards(changed, lambda pole: abs(pole) > radius), np.exp(1j * np.linspace(0, 3, 20))
    expected = ct.ss(*changed, True)(points)
    assert np.abs(followed.at(points) - expected).max() < 1e-3 * np.abs(system.at(points) - expected).max()
    assert len(followed.A) == 5 + np.sum(np.abs(np.linalg.eigvals(system.A)) <= radius)


@pytest.mark.parametrize("all_pass", [True, False])
def test_pade_approximations_are_those_of_python_control(all_pass):
    s = 1j * np.array([0.1, 2, 30])
    expected = ct.tf(*ct.pade(1.5, 6, 6 if all_pass else 5))(s)
    assert_allclose(pade(1.5, 6, all_pass).at(s)[0, 0], expected, rtol=1e-9)
