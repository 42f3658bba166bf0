"""The initial state of a discrete system whose free response comes closest to given signals."""

import math

import numpy as np
from scipy import linalg

from ..checks import Array
from .statespace import Realisation, settling_samples

# Once an unstable mode has grown by this factor, its rounding errors would hide the other modes.
_MOST_GROWTH = 1e6
# A direction of the state that shows less than this share of the best one is not determined.
_UNSEEN = 1e-9
# The rows of the observability matrix that are held at a time.
_ROWS = 2048


def telling_samples(poles: Array) -> float:
    """Return how many samples tell something of the initial state: infinitely many where it neither fades nor grows."""
    if (settled := settling_samples(poles)) is not None:
        return settled
    growth = math.log(np.abs(poles).max())
    return len(poles) + math.ceil(math.log(_MOST_GROWTH) / growth) if growth > 0 else math.inf


def fit_state(system: Realisation, signals: Array, weights: Array) -> tuple[Array, Array]:
    """Fit the free response to `signals`, (N, ny), by least squares, with `weights` that broadcast to that shape.

    Return the state, and a factor of its covariance where the weights are the inverse standard deviations.
    What the signals leave open stays at zero.
    """
    n, weights = len(system.A), np.broadcast_to(weights, signals.shape)
    if not n:
        return np.zeros(0), np.zeros((0, 0))
    observed, triangle = system._observed(min(len(signals), _ROWS)), np.zeros((0, n + 1))
    leap = np.linalg.matrix_power(system.A, _ROWS) if len(signals) > _ROWS else np.eye(n)
    for first in range(0, len(signals), _ROWS):
        rows = slice(first, first + _ROWS)
        block = np.dstack([observed[: len(signals[rows])], signals[rows]]) * weights[rows, :, None]
        triangle = linalg.qr(np.vstack([triangle, block.reshape(-1, n + 1)]), mode="r")[0][: n + 1]
        observed = observed @ leap
    sizes = np.linalg.norm(triangle[:, :n], axis=0)
    sizes[sizes == 0] = 1
    left, gains, right = np.linalg.svd(triangle[:, :n] / sizes, full_matrices=False)
    seen = gains > _UNSEEN * gains[0]
    factor = right[seen].T / gains[seen] / sizes[:, None]
    return factor @ (triangle[:, n] @ left[:, seen]), factor
