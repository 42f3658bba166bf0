"""The networks, the optimiser and the mini-batches, each against a formula or torch's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special

import sysidreg as sr
from sysidreg.deep.batches import Batches, JoinedRecord, Scaling
from sysidreg.deep.plan import Plan

torch = pytest.importorskip("torch")

from sysidreg.deep.networks import ResidualNetwork, ThesisNetwork  # noqa: E402
from sysidreg.deep.soap import Soap  # noqa: E402
from sysidreg.deep.training import ThesisTraining  # noqa: E402


def tc_kernel(n):
    return 0.93 ** np.maximum.outer(np.arange(n), np.arange(n))


def randomised(kind, n=6, units=2, neurons=4):
    torch.manual_seed(0)
    network = kind(1, 1, np.linalg.cholesky(tc_kernel(n)), units, neurons).double()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, 0.1, 0.5)
    return network


def array(tensor):
    return tensor.detach().numpy()


def filtered(taps, signals):
    return np.array([sum(signal.lfilter(b, 1, x) for b, x in zip(row, signals, strict=True)) for row in array(taps)])


def ramps(*lengths, **options):
    """Experiments in which each output equals its input, and no value occurs twice."""
    parts = [1000.0 * number + np.arange(length) for number, length in enumerate(lengths, start=1)]
    return sr.merge(*(sr.iddata(part, part, **options) for part in parts))


UNSCALED = Scaling(np.zeros(1), np.ones(1), np.zeros(1), np.ones(1))


@pytest.mark.parametrize(("units", "neurons", "order"), [(4, 40, 50), (1, 3, 7), (3, 5, 2)])
def test_parameter_count_of_equation_5_15(units, neurons, order):
    network = ThesisNetwork(1, 1, np.eye(order + 1), units, neurons)
    filters = (units - 1) * neurons**2 * (order + 1) + neurons * (order + 1)
    assert (
        sum(p.numel() for p in network.parameters()) == filters + units * (2 * neurons**2 + 2 * neurons) + neurons + 1
    )


def test_penalty_of_equation_5_16():
    network = randomised(ThesisNetwork)
    taps = np.concatenate([array(layer).reshape(-1, 6) for layer in network.taps()])
    others = sum(array(p.square().sum()) for name, p in network.named_parameters() if not name.startswith("filters"))
    assert_allclose(array(network.penalty()), np.sum(taps @ np.linalg.inv(tc_kernel(6)) * taps) + others, rtol=1e-5)


def test_thesis_network_of_equations_5_11_to_5_14():
    network, u = randomised(ThesisNetwork), np.random.default_rng(0).standard_normal((1, 60))
    h = u
    for taps, dense in zip(network.taps(), network.dense, strict=True):
        h = np.maximum(filtered(taps, h), 0)
        for layer in dense[::2]:
            h = np.maximum(array(layer.weight)[..., 0] @ h + array(layer.bias)[:, None], 0)
    y = array(network.readout.weight)[..., 0] @ h + array(network.readout.bias)
    assert y.std() > 0.01
    assert_allclose(array(network(torch.tensor(u)[None]))[0], y[:, network.memory :])


def test_thesis_start_and_rate():
    network = ThesisNetwork(1, 1, np.eye(6), 1, 50)
    assert_allclose(array(network.dense[0][0].weight).max(), np.sqrt(3 / 50), rtol=0.01)
    plan = Plan(1, 50, 1, 100, window=20, batch=1, holdout=0.1, learning_rate=1e-3, regularization=0.0)
    run = ThesisTraining(network, JoinedRecord(ramps(95), UNSCALED, [0], 5, 0), plan, 0, 0, torch.device("cpu"))
    for step, epoch in [(1, 0), (5, 0), (6, 1), (51, 10)]:
        run.state["step"] = step
        assert_allclose(run._rate(0.5), 1e-3 / np.sqrt(1 + 0.15 * epoch))


def test_residual_network_against_direct_filtering():
    network, u = randomised(ResidualNetwork), np.random.default_rng(0).standard_normal((1, 61))

    def dense(matrix, x):
        return array(matrix) @ np.vstack([x, np.ones(x.shape[1])])

    def silu(x):
        return x * special.expit(x)

    first, *units = network.taps()
    x = filtered(first, u)
    for i, taps in enumerate(units):
        mixed = array(network.project[i]) @ silu(dense(network.hidden[i], silu(dense(network.expand[i], x))))
        x = x + [signal.lfilter(b, 1, channel) for b, channel in zip(array(taps)[:, 0], mixed, strict=True)]
    valid = slice(network.memory, None)
    assert_allclose(array(network(torch.tensor(u)[None]))[0, :, valid], dense(network.readout[0], x)[:, valid])


@pytest.mark.parametrize("length", [16, 17])
def test_gradients_against_finite_differences(length):
    network = randomised(ResidualNetwork, n=3)
    u = torch.randn(2, 1, length, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda u, filters: torch.func.functional_call(network, {"filters": filters}, u), (u, network.filters)
    )


def test_soap_without_rotations_is_adam():
    gradients = np.random.default_rng(0).standard_normal((30, 2, 3, 4))
    stack, expected, mean, variance = torch.ones(2, 3, 4, dtype=torch.float64), 1.0, 0.0, 0.0
    optimiser = Soap([stack], (0.9, 0.999), longest_side=0)
    for step, g in enumerate(gradients, start=1):
        optimiser.step([torch.tensor(g)], 0.01)
        mean, variance = 0.9 * mean + 0.1 * g, 0.999 * variance + 0.001 * g**2
        expected = expected - 0.01 * mean / (1 - 0.9**step) / np.sqrt(variance / (1 - 0.999**step))
    assert_allclose(stack, expected, rtol=1e-7)


def test_rotations_solve_a_badly_conditioned_regression():
    torch.manual_seed(0)
    x = torch.linalg.qr(torch.randn(8, 8)).Q * torch.logspace(0, -2, 8)
    truth, errors = torch.randn(1, 4, 8), []
    for longest_side in (8, 0):
        weights = torch.zeros(1, 4, 8)
        optimiser = Soap([weights], (0.95, 0.99), longest_side)
        for step in range(300):
            optimiser.step([(weights - truth) @ x @ x.T], 0.1 * (1 - step / 300))
        errors.append(float((weights - truth).norm()))
    assert errors[0] < errors[1] / 10


def test_an_epoch_covers_the_training_samples_and_no_held_out_one():
    data = ramps(300, 168, past=0)
    record = JoinedRecord(data, UNSCALED, [2], lead=16, settling=8)
    training, held_out = record.split(0.2, fold=0)
    batches = Batches(record, training, window=50, batch=2, seed=[0])
    windows = [batches[step] for step in range(5)]
    seen, held = np.concatenate([w.y[w.weights > 0] for w in windows]), held_out.y[held_out.weights > 0]
    assert_array_equal(np.sort(np.append(seen, held)), np.concatenate([part.y[:, 0] for part in data.experiments]))
    assert_allclose(len(held), 0.2 * len(data), rtol=0.1)
    for u, y, weights in windows:
        # Each output meets the input of two samples earlier, or the given past.
        assert_array_equal(u[..., 16:][weights > 0], np.where(y % 1000 < 2, 0, y - 2)[weights > 0])
    assert not np.intersect1d(record.held_out_rows(0.2, 0), record.held_out_rows(0.2, 1)).size


def test_the_start_is_left_out_unless_the_past_is_known():
    unknown, periodic = (JoinedRecord(ramps(100, period=period), UNSCALED, [0], 10, 8) for period in (None, 100))
    assert (unknown.usable.sum(), periodic.usable.sum()) == (92, 100)
    assert_array_equal(periodic.u[0, :10], periodic.u[0, -10:])
