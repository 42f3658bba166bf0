import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal

import sysidreg as sr

TAPS = 0.7 ** np.arange(30)


def misaligned(seed=0, N=600, early=3):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal(N + 100)
    return sr.iddata(signal.lfilter(TAPS, 1, u)[50 + early :][:N] + rng.normal(4, 0.05, N), u[50:][:N], 0.5)


@pytest.fixture(scope="module", params=[sr.firreg, sr.irpfir])
def model(request):
    return request.param(misaligned(), nk=-8)


def test_least_squares_equals_a_regression_on_later_inputs():
    data = misaligned()
    X = np.column_stack([linalg.toeplitz(data.u[:, 0], np.zeros(25)), np.ones(600)])[24:]
    expected = np.linalg.lstsq(X, data.y[19:-5, 0])[0]
    model = sr.firreg(data, 20, nk=-5, kernel="none")
    assert_allclose(np.append(model.taps, model.offset), expected, atol=1e-9)
    assert_allclose(model.sim(data).y[19:-5, 0], X @ expected)
    assert_array_equal(model.lags, np.arange(-5, 20))


def test_reveals_a_misaligned_channel(model):
    assert_allclose(model.taps[0, 0, :20], np.append(np.zeros(5), TAPS[:15]), atol=0.01)
    step = model.step()
    assert step.t[0] == -4.0 and step.t[np.argmax(step.mean > 0.5)] == -1.5
    assert_allclose(model.to_frd([1.0]).frdata.item(), np.exp(1.5j) / (1 - 0.7 * np.exp(-0.5j)), rtol=0.01)
    assert sr.stepplot(model).axes[0].get_xlim()[0] == -4.0
    assert model.bode().plot().axes


def test_a_causal_plant_leaves_the_negative_lags_empty():
    model = sr.firreg(misaligned(early=0), nk=-8)
    assert np.abs(model.taps[..., :8]).max() < 0.005


def test_validation_leaves_out_the_samples_that_need_later_inputs(model):
    test = misaligned(seed=1)[100:]
    result = sr.compare(test, model)
    assert result.skipped_at_end == (8,) and "last 8" in repr(result)
    assert result.rmse < 0.055
    assert sr.resid(test, model).errors.y.std() < 0.055


def test_saves_and_samples(model, tmp_path):
    model.save(tmp_path / "model")
    data = misaligned(seed=2)
    assert_array_equal(sr.load(tmp_path / "model").predict(data).y, model.predict(data).y)
    assert_allclose(model.sample(1, seed=0)[0].sim(data).y, model.sim(data).y, atol=0.1)


@pytest.mark.parametrize("name", ["to_ss", "to_tf", "reduce", "to_continuous", "feedback", "hsvd", "zeros"])
def test_causal_exports_are_refused(model, name):
    with pytest.raises(ValueError, match="negative lags"):
        getattr(model, name)()


def test_each_input_has_its_own_first_lag():
    first, second = misaligned(), misaligned(seed=1, early=-2)
    model = sr.firreg(sr.iddata(first.y + second.y, np.hstack([first.u, second.u])), nk=[-4, 2])
    assert_allclose(model.taps[0, :, :16], [np.append(0, TAPS[:15]), np.append([0] * 6, TAPS[:10])], atol=0.015)


def test_an_unstable_pole_shows_as_a_decay_towards_negative_lags():
    # y = u / (z - 1.25) under the controller u = r - 0.75 y.
    rng = np.random.default_rng(0)
    r, noise = rng.standard_normal(1500), rng.normal(0, 0.02, 1500)
    u = signal.lfilter([1, -1.25], [1, -0.5], r - 0.75 * noise)
    model = sr.firreg(sr.iddata((r - u) / 0.75, u), 5, nk=-40)
    assert_allclose(model.taps[0, 0, 40::-1], -(0.8 ** np.arange(1, 42)), atol=0.02)


def test_reveals_feedback():
    # y = u / (z - 0.7) + slow noise, under the controller u = r - 0.5 y.
    r, e = np.random.default_rng(0).standard_normal((2, 1500))
    u = signal.lfilter([1, -0.7], [1, -0.2], r - signal.lfilter([0.5], [1, -0.9], e))
    model = sr.firreg(sr.iddata(2 * (r - u), u), 25, nk=-10, kernel="TC")
    assert np.all(model.taps[..., 8:10] < -4 * model.taps_std[..., 8:10])
