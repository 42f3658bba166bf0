"""Given, fitted and warmed-up starts, against python-control's runs from a known state."""

import control as ct
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import sysidreg as sr
from sysidreg.fir.model import FIR
from sysidreg.models import warm_up

SLOW = ct.ss([[0.998, 0], [0, 0.9]], [[0.002], [0.1]], [[1, 0.3]], 0, 1.0)
STATE = np.array([3.0, -2.0])


def record(system=SLOW, state=STATE, count=300, noise=0.0, seed=0, u=None):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal(count) if u is None else u
    y = ct.forced_response(system, np.arange(count), u, state, squeeze=False).outputs.T
    return sr.iddata(y + noise * rng.standard_normal(y.shape), u, 1.0, intersample="zoh" if system.dt else "foh")


@pytest.mark.parametrize(
    "system",
    [
        SLOW,
        ct.ss([[-0.05, 1], [-0.3, -0.1]], [[0], [1]], [[1, 0], [0, 1e6]], 0),
        ct.ss([[1, 0.1], [0, 0.8]], [[0], [1]], [[1, 0]], 0, 1.0),
        ct.ss([[1.03, 0.1], [0, 0.8]], [[0], [1]], [[1, 0]], 0.5, 1.0),
    ],
    ids=["slow", "continuous", "integrating", "unstable"],
)
def test_exact_outputs_give_the_exact_start(system):
    data, model = record(system), sr.idss(system)
    size = np.abs(data.y).max(axis=0)
    assert_allclose(model.findstates(data), STATE, rtol=1e-6)
    for run in (model.sim(data, x0=STATE), model.sim(data, warmup=20)):
        assert_allclose(run.y / size, data.y / size, atol=1e-6)
    assert np.all(sr.compare(data, system, start="fit").fit > 99.999)


def test_states_of_several_experiments_and_plain_inputs():
    data, model = sr.merge(record(), record(state=-STATE, count=100)), sr.idss(SLOW, offset=0)
    states = model.findstates(data)
    assert_allclose(states, [STATE, -STATE])
    assert_allclose(model.sim(data, x0=states).experiments[1].y, data.experiments[1].y)
    assert_allclose(sr.idss(SLOW, offset=7).sim(record().u[:, 0], x0=STATE[:, None]), record().y[:, 0] + 7)
    assert sr.compare(data, model, warmup=30).skipped == (30, 30)


def test_a_ring_down_and_filled_outputs():
    data, model = record(u=np.zeros(300)), sr.idss(SLOW)
    assert_allclose(model.sim(data, warmup=20).y, data.y, atol=1e-6)
    filled = np.arange(300) % 7 == 3
    spoilt = sr.iddata(data.y[:, 0] + 5 * filled, data.u, 1.0, filled=filled)
    assert_allclose(model.findstates(spoilt), STATE)
    assert_allclose(model.sim(spoilt, warmup=20).y, data.y, atol=1e-6)


def test_a_long_fir_model_does_not_fit_the_noise():
    taps, misses = 0.03 * 0.97 ** np.arange(200), []
    for seed in range(10):
        u, noise = np.random.default_rng(seed).standard_normal((2, 500))
        clean = signal.lfilter(taps, 1, u + 2 * (np.arange(500) < 200))[200:]
        data, model = sr.iddata(clean + 0.1 * noise[200:], u[200:]), FIR.from_coefficients(taps)
        misses.append([model.sim(data, warmup=count).y[:, 0] - clean for count in (0, 50)])
    guessed, warmed = np.sqrt(np.mean(np.square(misses), axis=0))
    assert warmed[:50].mean() < 0.03
    assert warmed[50:100].mean() < 0.1 * guessed[50:100].mean()


def test_a_long_warm_up_reads_samples_from_all_of_it():
    system = ct.ss(0.9999, 1e-4, 1, 0, 1.0)
    clean, noisy = (record(system, 1.0, 12_000, noise) for noise in (0, 1))
    assert_allclose(sr.idss(system).sim(noisy, warmup=12_000).y, clean.y, atol=0.06)


def test_a_warm_up_does_not_depend_on_units():
    data = record(noise=0.05)
    scaled = sr.idss(SLOW * 1e-12).sim(sr.iddata(1e-6 * data.y, 1e6 * data.u, 1.0), warmup=40)
    assert_allclose(1e6 * scaled.y, sr.idss(SLOW).sim(data, warmup=40).y, atol=1e-6)


def test_an_integrating_fir_model_and_one_with_negative_lags():
    u = np.random.default_rng(1).standard_normal(150)
    ahead = FIR.from_coefficients([0.3, 1, 0.5, 0.2])._replace(lead=1)
    for model in (FIR.from_coefficients([0, 0.5, 0.3, 0.1], integrators=2), ahead):
        data = sr.iddata(model.sim(u), u)[50:].forget()
        assert_allclose(model.sim(data, warmup=12).y, data.y, atol=1e-6)


def test_a_nonlinear_system_warms_up():
    system = ct.nlsys(lambda t, x, u, _: 0.9 * x + 0.3 * np.tanh(u), None, inputs=1, outputs=1, states=1, dt=1.0)
    u = np.random.default_rng(2).standard_normal(40)
    data = sr.iddata(ct.input_output_response(system, np.arange(40), u, 1.0).outputs, u, 1.0)
    assert sr.compare(data, system, warmup=10).fit > 99.9 > 80 > sr.compare(data, system, warmup=0).fit


def test_predictions_start_from_the_outputs_too():
    model = sr.idpoly.from_coefficients(A=[1, -0.999], B=[0, 0.1], C=[1, -0.99], Ts=1)
    data = record(ct.ss(0.999, 0.1, 1, 0, 1.0), 5.0, noise=0.1)
    for start in ({"start": "fit"}, {"warmup": 60}):
        assert_allclose(sr.compare(data, model, k=3, **start).rmse, 0.1, rtol=0.12)
    fir = FIR.from_coefficients(0.1 * 0.9 ** np.arange(150))._replace(noise_polynomials=(np.array([1, -0.5]),))
    data = sr.iddata(fir.sim(data.u), data.u)[150:].forget()
    assert sr.compare(data, fir, k=1, warmup=10).fit > 99.99


def test_a_time_series_runs_on_from_its_warm_up():
    model = sr.idpoly.from_coefficients(A=[1, -0.5], offset=1)
    assert_allclose(model.sim(sr.iddata([3, 9, 100, 100]), warmup=2).y[:, 0], [3, 9, 5, 3])


def test_a_right_model_of_a_slow_plant_gets_a_hint_and_no_blame():
    data = record(noise=0.02)
    text = str(sr.compare(data, SLOW))
    assert "warmup=n" in text
    assert "offset" not in text
    warmed = sr.compare(data, SLOW, warmup=100)
    assert warmed.fit > 85
    assert str(warmed).endswith("Free run on 200 samples, after a warm-up on the first 100 outputs.")
    quick = ct.ss(0.8, 1, 1, 0, 1.0)
    lifted = sr.iddata(record(quick, 0.0).y + 30, data.u, 1.0)
    assert "offset" in str(sr.compare(lifted, quick))
    # Another start would help neither a wrong gain, nor notably a run that is close already.
    wrong, close = record(5 * SLOW, [0, 0]), sr.iddata(sr.idss(SLOW).sim(data.u) + 1e-4, data.u, 1.0)
    assert not any("warmup" in str(sr.compare(own, SLOW)) for own in (wrong, close))


def test_the_blocks_of_the_past_cover_it_with_few_unknowns():
    for length, most in ((1, 1), (48, 48), (100_000, 150)):
        edges = warm_up._block_edges(length)
        assert (edges[0], edges[-1]) == (0, length)
        assert np.all(np.diff(edges) > 0)
        assert len(edges) - 1 <= most


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, data: model.sim(data, x0=[1, 2, 3]), "has 2 states"),
        (lambda model, data: model.sim(data.u, x0=1), "has 2 states"),
        (lambda model, data: model.sim(data, x0=[1, np.nan]), "finite"),
        (lambda model, data: model.sim(data, x0=STATE, past=0), "only one"),
        (lambda model, data: model.sim(data, warmup=301), "longer than the record"),
        (lambda model, data: model.sim(data, warmup=-1), "at least 0"),
        (lambda model, data: model.sim(data.u, warmup=3), "measured outputs"),
        (lambda model, data: FIR.from_coefficients([1, 1]).sim(data, x0=[0]), "no state"),
        (lambda model, data: sr.compare(data, model, warmup=300), "no sample to score"),
        (lambda model, data: sr.compare(data, model, warmup=5, start="fit"), "only one"),
        (lambda model, data: sr.compare(data, model, start="zero"), "Unknown start"),
    ],
)
def test_bad_starts_are_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(sr.idss(SLOW), record())
