"""What a printed model shows of its coefficients."""

import control as ct
import numpy as np
import pytest

import sysidreg as sr
from sysidreg.fir.model import FIR
from sysidreg.models.printing import with_error
from sysidreg.plants.banks import Plant

RECORD = Plant([0, 0.2], [1, -0.8]).record(1000, snr=20, seed=0)
DATA = sr.iddata(RECORD.y, RECORD.u, 0.5)


@pytest.mark.parametrize(
    "estimate",
    [
        lambda: sr.armax(DATA, 1, 1, 1),
        lambda: sr.armax(DATA[:, :, []], 1, 0, 0),
        lambda: sr.ssregest(DATA, 1),
        lambda: sr.ssest(DATA, 1),
        lambda: sr.procest(DATA, "P1"),
        lambda: sr.greyest(DATA, sr.idgrey(lambda gain, lag: ct.tf(gain, [lag, 1]), {"gain": 2, "lag": 1})),
    ],
)
def test_every_parameter_shows_with_its_standard_error(estimate):
    model = estimate()
    for name, value in model.parameters.items():
        assert f"{abs(value):.4g} ± {model.parameters_std[name]:.2g}" in str(model)


def test_a_polynomial_keeps_its_signs_outside_the_errors():
    model = sr.idpoly.from_coefficients(A=[1, -0.5, 0.25], B=[0, -2])._replace(spread=np.diag([0.012, 0, 0.3]))
    assert "A(q) = 1 - (0.5 ± 0.012) q^-1 + 0.25 q^-2\n  B(q) = -(2 ± 0.3) q^-1\n" in str(model)


def test_small_matrices_show_in_full():
    lines = str(sr.idss.from_coefficients([[0.5, -0.125], [0, 0.25]], [[1], [2]], [[1, 0]], 0)).splitlines()
    assert lines[1:7] == ["  A = 0.5  -0.125", "      0    0.25", "  B = 1", "      2", "  C = 1  0", "  D = 0"]
    for states, is_shown in ((6, True), (7, False)):
        assert ("A =" in str(sr.idss(ct.tf(1, np.eye(1, states + 1)[0], True)))) == is_shown


def test_few_taps_show_in_a_table():
    model = FIR.from_coefficients([0, 0.5])._replace(spread=np.array([[[[0.01], [0.02]]]]))
    assert str(model).splitlines()[1:4] == ["  lag  u1 -> y1", "  0    0 ± 0.01", "  1    0.5 ± 0.02"]
    for shape, is_shown in (((1, 1, 12), True), ((1, 1, 13), False), ((7, 1, 2), False)):
        assert ("lag" in str(FIR.from_coefficients(np.ones(shape)))) == is_shown


def test_rounding_is_no_standard_error_and_a_time_series_shows_its_variance():
    assert [with_error(2.0, error) for error in (1e-9, 1e-5)] == ["2", "2 ± 1e-05"]
    assert str(sr.idpoly.from_coefficients([1, -0.5], noise_variance=3)).endswith("variance of e = 3")
