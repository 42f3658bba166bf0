"""The start of any model's free run, from the first measured outputs.

What a model remembers is its past input, so that is estimated. The n taps of a FIR model could match n outputs
exactly, noise and all. So the past has a prior: it is as large and as smooth as the record's input, times a scale. That
scale and the level of the noise are integrated out, so exact outputs set the start exactly, and noisy ones barely.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..checks import Array
from ..data.record import iddata

# The latest so many inputs are free one by one. Earlier ones move in blocks, each that much longer than the last.
_SINGLE_SAMPLES, _BLOCK_GROWTH = 48, 1.1
# A longer warm-up is read at its first so many samples and as many spread over it, which bounds the memory.
_DENSE_SAMPLES = 2048
# The variances of the past, relative to the input's. A nonlinear model is not to be led far from what it has seen.
_LINEAR_SCALES, _NONLINEAR_SCALES = np.geomspace(1e-6, 1e8, 48), np.geomspace(1e-6, 16, 24)
# The noise variances that are tried, from what rounding leaves of the errors to a few times their mean square.
_NOISE_LEVELS, _ROUNDING, _MOST_NOISE = 80, 1e-24, 4.0
# Neighbouring inputs correlate by at most this much, so that the past of a step test can still have moved.
_MOST_CORRELATION = 0.99
# A nonlinear model is linearised so many times, by differences of this share of each input's size.
_PASSES, _STEP = 4, 1e-3
# The shares of a step that are tried, until one lowers the errors.
_STEP_SHARES = (1.0, 0.5, 0.25, 0.125)


class Memory(NamedTuple):
    """How a model's past input reaches its outputs.

    Attributes
    ----------
    length : int
        How many earlier inputs matter.
    integrators : ndarray, (ny,)
        The integrators before each output, whose start is left entirely to the outputs.
    step_response : callable, optional
        Of a linear model: takes a count, and returns (ny, nu, count) from lag 0 on.
    """

    length: int
    integrators: Array
    step_response: Callable[[int], Array] | None = None


def warmed_run(
    free_run: Callable[[Array, Array], Array], memory: Memory, record: iddata, count: int, weights: Array, noise: float
) -> Array:
    """Return the free run (N, ny) over one experiment, from the past that its first `count` outputs call for.

    `weights` (ny,) scale the outputs, and `noise` is the least variance that the scaled outputs' noise can have.
    """
    edges = _block_edges(max(memory.length, 1))
    # Outputs beyond the memory tell only the level of the noise, and as many again are enough for that.
    count = count if memory.integrators.any() else min(count, 2 * (edges[-1] + _SINGLE_SAMPLES))
    t = np.union1d(np.arange(min(count, _DENSE_SAMPLES)), np.linspace(0, count - 1, _DENSE_SAMPLES).astype(int))
    before, measured = record.inputs_before(edges[-1] + 1), ~record.filled[t]

    def run(moves: Array, samples: int) -> Array:
        change = np.repeat(moves.reshape(record.nu, -1).T, np.diff(edges), axis=0)[::-1]
        return free_run(np.vstack([before[:1], before[1:] + change, record.u[:samples]]), before[0])[len(before) :]

    def errors(y: Array) -> Array:
        return ((record.y[t] - y[t]) * weights)[measured]

    moves = np.zeros(record.nu * (len(edges) - 1))
    y = run(moves, len(record))
    if not (measured.any() and np.isfinite(y[:count]).all()):
        return y
    if memory.step_response is None:
        moves = _searched(lambda own: errors(run(own, count)), moves, record.u, edges, noise)
        return run(moves, len(record))

    step = memory.step_response(count + edges[-1])
    blocks = np.diff(step[:, :, t[:, None] + edges], axis=3).transpose(2, 0, 1, 3).reshape(len(t), record.ny, -1)
    slopes, ramps = (blocks * weights[:, None])[measured], _ramps(memory.integrators, len(record), count)
    free = (ramps[t] * weights[:, None])[measured]
    basis = linalg.orth(free) if free.size else free
    slopes, left = (values - basis @ (basis.T @ values) for values in (slopes, errors(y)))
    prior = _prior_factor(record.u, edges, slopes, left)
    y = run(
        prior @ _posterior_mean(slopes @ prior, left, len(left) - basis.shape[1], noise, _LINEAR_SCALES), len(record)
    )
    return y + ramps @ np.linalg.lstsq(free, errors(y))[0] if free.size else y


def _block_edges(length: int) -> Array:
    """Return the ages in samples at which the blocks of the past begin and end."""
    edges = list(range(min(length, _SINGLE_SAMPLES) + 1))
    width = 1.0
    while edges[-1] < length:
        width *= _BLOCK_GROWTH
        edges.append(min(edges[-1] + round(width), length))
    return np.array(edges)


def _ramps(integrators: Array, samples: int, count: int) -> Array:
    """Return what another state of each integrator adds to the outputs, (samples, ny, integrators)."""
    powers = [np.vander(np.arange(samples) / count, terms) for terms in integrators]
    owners = np.repeat(np.eye(len(integrators)), integrators, axis=1)
    return np.hstack(powers)[:, None] * owners


def _prior_factor(u: Array, edges: Array, slopes: Array, errors: Array) -> Array:
    """Return a factor of the blocks' covariance: another level, and the means of a first-order autoregression."""
    centres, widths, factors = (edges[1:] + edges[:-1]) / 2, np.diff(edges), []
    for values, own in zip(u.T, np.hsplit(slopes, u.shape[1]), strict=True):
        if np.ptp(values):
            size = values.std()
            correlation = np.clip(1 - np.mean(np.diff(values) ** 2) / (2 * size**2), 0, _MOST_CORRELATION)
        else:
            # A constant input has no size of its own, so it takes the one that would explain the errors.
            size, correlation = np.linalg.norm(errors) / (np.linalg.norm(own) or np.inf), _MOST_CORRELATION
        shares = np.sqrt(np.minimum((1 + correlation) / (1 - correlation) / widths, 1))
        covariance = 1 + np.outer(shares, shares) * correlation ** np.abs(centres[:, None] - centres)
        factors.append(size * np.linalg.cholesky(covariance))
    return linalg.block_diag(*factors)


def _posterior_mean(regressors: Array, errors: Array, freedom: int, noise: float, scales: Array) -> Array:
    """Return the mean of x in errors = regressors x + e, over the variances of x and e, uniform in their logarithms."""
    power = errors @ errors / max(freedom, 1)
    if not (freedom > 0 and power > 0):
        return np.zeros(regressors.shape[1])
    left, gains, right = np.linalg.svd(regressors, full_matrices=False)
    left, gains, right = left[:, :freedom], gains[:freedom], right[:freedom]
    shares = errors @ left
    rest = np.sum((errors - left @ shares) ** 2)
    levels = np.geomspace(max(noise, _ROUNDING * power), max(noise, _MOST_NOISE * power), _NOISE_LEVELS)
    variances = scales[:, None, None] * gains**2 + levels[:, None]
    loss = np.sum(np.log(variances) + shares**2 / variances, axis=2)
    loss += (freedom - len(gains)) * np.log(levels) + rest / levels
    chances = np.exp((loss.min() - loss) / 2)
    shrunk = np.tensordot(chances / chances.sum(), scales[:, None, None] * gains / variances, 2)
    return (shrunk * shares) @ right


def _searched(errors: Callable[[Array], Array], moves: Array, u: Array, edges: Array, noise: float) -> Array:
    """Return the moves of a nonlinear model's past, by Gauss-Newton steps under the prior."""
    sizes = np.where(np.ptp(u, axis=0) > 0, u.std(axis=0), np.where(u[0], np.abs(u[0]), 1.0))
    steps, left, prior = np.diag(_STEP * np.repeat(sizes, len(edges) - 1)), errors(moves), None
    for _ in range(_PASSES):
        slopes = np.column_stack([(left - errors(moves + step)) / step.sum() for step in steps])
        if not np.isfinite(slopes).all():
            break
        prior = _prior_factor(u, edges, slopes, left) if prior is None else prior
        goal = prior @ _posterior_mean(slopes @ prior, left + slopes @ moves, len(left), noise, _NONLINEAR_SCALES)
        trials = (moves + share * (goal - moves) for share in _STEP_SHARES)
        better = (trial for trial in trials if np.linalg.norm(errors(trial)) < np.linalg.norm(left))
        if (found := next(better, None)) is None:
            break
        moves, left = found, errors(found)
    return moves
