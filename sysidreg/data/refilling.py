"""Estimates of a record's filled outputs that owe nothing to the values which they were filled with."""

import numpy as np
from scipy import linalg, signal

from ..checks import Array
from ..threads import single_blas_thread
from .base import AnyRecord

# The response that carries the inputs into a gap has at most this many taps in all, and this many rows for each.
_MOST_TAPS, _ROWS_PER_TAP = 300, 3
# More rows than this would cost time, and leave the estimate's error well below the noise all the same.
_MOST_ROWS = 5000
# This share of the regressors' power keeps the taps finite where an input has too few frequencies.
_RIDGE = 1e-9


def refilled(data: AnyRecord) -> AnyRecord:
    """Estimate the outputs that are marked as filled from the measured ones and the inputs alone.

    A straight line through a gap moves before the plant does, which hides a dead time. So the response to the inputs
    is fitted to the measured rows, and only the rest is estimated from its neighbours.
    """

    def part_refilled(part: AnyRecord) -> AnyRecord:
        if part._filled is None:
            return part
        y = np.array(part._y)
        # An output that was never measured in this experiment has nothing to be estimated from.
        for i in np.flatnonzero(part._filled.any(axis=0) & ~part._filled.all(axis=0)):
            known, unknown = np.flatnonzero(~part._filled[:, i]), np.flatnonzero(part._filled[:, i])
            response = _response(y[:, i], part._u, known)
            y[unknown, i] = response[unknown] + carried((y[:, i] - response)[known], known, unknown)
        return part._replace(_y=y)

    if not data.has_filled:
        return data
    with single_blas_thread():
        return data._map(part_refilled)


def carried(errors: Array, known: Array, unknown: Array) -> Array:
    """Return what the `errors` of the `known` rows let one expect in the `unknown` ones."""
    # A slow disturbance goes on through a gap. This is its weight for a first-order autoregression.
    centred = errors - errors.mean()
    memory = max(1 - np.sum(np.diff(centred) ** 2) / (2 * centred @ centred + 1e-300), 0)
    return errors.mean() + 2 * memory / (1 + memory**2) * np.interp(unknown, known, centred)


def measured_share(data: AnyRecord) -> Array:
    """Return the share of each output's samples that were measured."""
    if not data.has_filled:
        return np.ones(data.ny)
    share = 1 - np.vstack([part.filled for part in data.experiments]).mean(axis=0)
    if not share.all():
        raise ValueError(f"The output {data.output_names[np.argmin(share)]!r} has only filled samples.")
    return share


def _response(y: Array, u: Array, rows: Array) -> Array:
    """Simulate the FIR model that fits these rows of `y`. BIC chooses its last lag, and then its first."""
    rows, nu = rows[:: len(rows) // _MOST_ROWS + 1], u.shape[1]
    if not nu or not (n := min(_MOST_TAPS, len(rows) // _ROWS_PER_TAP) // nu):
        return np.zeros(len(y))
    u = (u - u[0]) / np.where(np.ptp(u, axis=0), np.ptp(u, axis=0), 1)
    X, target = u[np.maximum(rows[:, None] - np.arange(n), 0)].reshape(len(rows), -1), y[rows] - y[rows].mean()
    X -= X.mean(axis=0)
    gram, cross = X.T @ X, X.T @ target
    gram += _RIDGE * (gram.diagonal().max() or 1) * np.eye(len(gram))

    def leading(columns: Array) -> Array:
        root = linalg.cholesky(gram[np.ix_(columns, columns)], lower=True)
        explained = np.cumsum(np.append(0, linalg.solve_triangular(root, cross[columns], lower=True) ** 2))[::nu]
        errors = np.maximum(1 - explained / (target @ target or 1), _RIDGE)
        bic = len(rows) * np.log(errors) + np.log(len(rows)) * nu * np.arange(len(errors))
        return columns[: nu * np.argmin(bic)]

    taps = np.zeros(n * nu)
    if len(chosen := leading(np.arange(n * nu))) and len(chosen := leading(chosen[::-1])):
        taps[chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)], cross[chosen])
    return signal.oaconvolve(u, taps.reshape(n, nu), axes=0)[: len(y)].sum(axis=1)
