import pickle

import numpy as np
import pytest
from contracts import LinearModelContract, two_by_two
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage, signal

import sysidreg as sr

TAPS = 0.7 ** np.arange(20)
KERNEL = sr.priors.TC(decay=0.6, strength=0.5)


def respond(u, taps=TAPS, noise=0.1, seed=0):
    return signal.lfilter(taps, 1, u) + np.random.default_rng(seed).normal(2, noise, len(u))


def white(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


class TestContract(LinearModelContract):
    def estimate(self, data):
        names = {name: getattr(data, name) for name in ("input_names", "output_names", "output_units")}
        online = sr.recursive_fir(30, data.Ts, nu=data.nu, ny=data.ny, **names)
        for part in data.experiments:
            # This estimator takes arrays, so its caller leaves out what was filled.
            for (rows,) in ndimage.find_objects(ndimage.label(~part.filled.any(axis=1))[0]):
                online.restart()
                online.update(part.y[rows], part.u[rows])
        return online.model()

    def test_refuses_a_constant_input_and_plain_arrays(self):
        with pytest.warns(sr.IdentificationWarning, match="constant"):
            model = self.estimate(sr.iddata(two_by_two(200).y, np.ones((200, 2)), 0.1))
        assert not model.taps.any()


@pytest.mark.parametrize("offset", [True, False])
@pytest.mark.parametrize("past", [None, 0.0])
def test_equals_the_batch_estimate(offset, past):
    u = white(700)
    y = respond(u) - 2 * (not offset)
    online = sr.recursive_fir(20, offset=offset, past=past)
    for first in range(0, 700, 70):
        online.update(y[first : first + 70], u[first : first + 70])
        online.model()
    data = sr.iddata(y, u, past=past)[19 * (past is None) :]
    model, batch = online.model(retune=True), sr.firreg(data, 20, kernel="TC", noise="white", offset=offset)
    assert_allclose(model.taps, batch.taps, atol=1e-4)
    assert_allclose(model.taps_std, batch.taps_std, rtol=0.05)
    assert_allclose(model.offset, batch.offset, atol=1e-5)


def test_forgetting_weights_the_samples_and_not_the_prior():
    u = white(1003) + 100
    y, X = respond(u), np.column_stack([linalg.toeplitz(u, np.zeros(20)), np.ones(1003)])
    online = sr.recursive_fir(20, kernel=KERNEL, forgetting=0.99)
    online.update(y, u)
    weighted = X[19:].T * 0.99 ** np.arange(984)[::-1]
    penalty = linalg.block_diag(0.5 * np.linalg.inv(0.6 ** np.maximum.outer(range(20), range(20))), 0.0)
    theta = np.linalg.solve(weighted @ X[19:] + penalty, weighted @ y[19:])
    assert_allclose(np.append(online.model().taps, online.model().offset), theta, atol=1e-6)


def test_block_sizes_questions_and_pickling_change_nothing():
    u = np.append(white(300), np.zeros(200))
    y = respond(u)
    whole, single = (sr.recursive_fir(20, kernel=KERNEL, forgetting=0.99) for _ in range(2))
    whole.update(y, u)
    for k in range(500):
        single.update(y[k], u[k])
        if k % 37 == 0 and single.ready:
            single.model()
            single = pickle.loads(pickle.dumps(single))
    assert_array_equal(single.model().taps, whole.model().taps)


def test_tracks_a_plant_that_appears_and_changes():
    online, u = sr.recursive_fir(20, forgetting=0.99), white(3000)
    for part, taps in enumerate([0 * TAPS, TAPS, -2 * TAPS**2]):
        rows = slice(1000 * part, 1000 * (part + 1))
        online.update(respond(u, taps)[rows], u[rows])
        assert_allclose(online.model().taps[0, 0], taps, atol=0.04)


@pytest.mark.parametrize("jitter", [0.0, 1e-3])
def test_a_rest_keeps_the_taps_and_follows_the_offset(jitter):
    u = np.append(white(1000), 5 + jitter * white(30_000))
    online = sr.recursive_fir(20, forgetting=0.995)
    online.update(respond(u) + (np.arange(len(u)) > 10_000), u)
    model = online.model()
    assert_allclose(model.taps[0, 0], TAPS, atol=0.03)
    assert model.taps_std.max() < 0.03
    assert_allclose(model.offset + 5 * model.dcgain(), 3 + 5 * TAPS.sum(), atol=0.03)


def test_one_input_is_tracked_while_the_other_rests():
    u = white(8000, 2)
    u[1000:, 0] = 1.0
    second = np.where(np.arange(8000) < 4000, 1, -1) * signal.lfilter(TAPS, 1, u[:, 1])
    online = sr.recursive_fir(20, nu=2, forgetting=0.995)
    online.update(respond(u[:, 0]) + second, u)
    assert_allclose(online.model().taps[0], [TAPS, -TAPS], atol=0.04)


def test_no_regressor_spans_a_gap():
    online = sr.recursive_fir(20, kernel="none")
    for u in (white(100), white(101) + 3):
        online.restart(past=0)
        online.update(respond(u, noise=0), u)
    assert_allclose(online.model().taps[0, 0], TAPS, atol=1e-8)


def test_bad_samples_are_refused_whole():
    online = sr.recursive_fir(5, nu=2)
    for y, u, message in [
        ([1, np.nan], np.eye(2), "Sample 1"),
        (1, [1, 2, 3], "nu = 2"),
        ([1, 2], [1, 2], "2 samples"),
    ]:
        with pytest.raises(ValueError, match=message):
            online.update(y, u)
    assert online.samples == 0 and not online.ready
    with pytest.raises(ValueError, match="forgetting"):
        sr.recursive_fir(5, forgetting=0.01)
