"""The static gain and its standard error, computed and printed."""

import control as ct
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sysidreg as sr
from sysidreg.plants.banks import Plant

PLANT = Plant([0, 0.4], [1, -0.8])


def test_the_standard_error_follows_from_the_covariance():
    data = PLANT.record(400, 10, seed=0)
    fir, oe = sr.firreg(data, 40, kernel="TC"), sr.oe(data, 1, 1)
    assert fir.dcgain_std() == pytest.approx(fir.covariance.sum() ** 0.5)
    b, f = oe.parameters.values()
    slopes = np.array([1 / (1 + f), -b / (1 + f) ** 2])
    assert oe.dcgain_std() == pytest.approx((slopes @ oe.covariance @ slopes) ** 0.5)
    for model in (fir, oe):
        assert f"static gain: {model.dcgain():.4g} ± {model.dcgain_std():.2g} " in str(model)


def test_a_model_without_uncertainty_shows_its_gain_alone():
    model = sr.idss(ct.tf(3, [2, 1]), input_units="V", output_units="K")
    assert str(model).endswith("static gain: 3 K per V") and model.dcgain_std() == 0


def test_an_exact_fit_shows_no_rounding_error():
    assert "static gain: 2 ± 0 " in str(sr.arx(PLANT.record(200, np.inf, seed=0), 1, 1))


@pytest.mark.parametrize("Ts", [0, 0.1])
@pytest.mark.parametrize(("denominator", "rate"), [([1, 1, 0], "-2 per s"), ([1, 1, 0, 0], "-2 per s^2")])
def test_integrators_show_their_rate_in_any_basis(denominator, rate, Ts):
    system = ct.ss(ct.tf(-2, denominator))
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal(system.A.shape))[0]
    model = sr.idss(ct.similarity_transform(ct.c2d(system, Ts) if Ts else system, basis))
    assert str(model).endswith(f"infinite; it integrates {rate}")
    assert model.dcgain() == -np.inf and np.isnan(model.dcgain_std())


def test_only_the_channels_that_integrate_are_infinite():
    model = sr.idss(ct.tf([[[1], [3], [5]]], [[[1, 0], [1, 1], [1e6, 1]]]))
    assert_allclose(model.dcgain(), [[np.inf, 3, 5]], rtol=1e-5)


def test_the_rate_of_an_integrating_estimate_has_its_standard_error():
    u = sr.idinput(400, "rgs", seed=0)
    y = PLANT.respond(u).cumsum() + np.random.default_rng(1).normal(0, 0.1, 400)
    model = sr.firreg(sr.iddata(y, u, 0.5), 40, kernel="TC", integrators=1)
    assert f"{model.taps.sum() / 0.5:.4g} ± {model.covariance.sum() ** 0.5 / 0.5:.2g} per s" in str(model)
