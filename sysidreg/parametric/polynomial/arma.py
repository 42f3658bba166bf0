"""The exact Gaussian likelihood of a stationary ARMA series, by Ansley's transformation.

The first na samples, followed by A(q) y, have a banded covariance. Its Cholesky factor whitens them, and with the
errors scaled by the geometric mean of its diagonal, the likelihood is a sum of squares like any other of the search.
Least squares with a fitted start would instead draw the roots of C to the unit circle.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

import numpy as np
from scipy import signal
from scipy.linalg import lapack

from ...checks import Array
from ...data.record import iddata
from ...regression.equation import Equation, Fitted
from ...regression.least_squares import is_within, monic, pulled_within
from ...regression.noise import autocovariance
from ..restrictions import Box
from ..search import Piece, Point, minimise
from .starts import Starts

# The roots stay within this radius, at which the stationary covariance can still be factorised.
_EDGE = 1 - 1e-6
# The step of the differences in each coefficient, far below the distance from that radius to 1.
_STEP = 1e-8
# A series that explodes has no stationary model. Least squares shows that by so much lower a -2 log likelihood.
_EXPLODES = 30.0


def is_arma(data: iddata, equation: Equation) -> bool:
    """Tell whether an equation describes a time series by its own past alone."""
    return (
        not (data.nu or equation.nd) and equation.size > 0 and all(t.signal == equation.output for t in equation.terms)
    )


def most_likely(
    data: iddata, equation: Equation, box: Box | None, starts: Starts, least_squares: Callable[[], Point]
) -> Fitted | None:
    """Maximise the likelihood from several starts.

    Return None if `least_squares` shows that the series explodes, or if the `box` holds no stationary model.
    """
    series, na = [part.y[:, equation.output] for part in data.experiments], equation.reach
    series = [y for y in series if len(y) > equation.size]
    centre = np.mean(np.concatenate(series)) * equation.offset if series else 0.0
    at = partial(_evaluate, [y - centre for y in series], na, equation.offset)
    # Optima multiply with the coefficients, so there is a start for each of the first three.
    first, plain = starts.from_long_arx().packed(), starts.from_arx().packed()
    chosen = [first, np.zeros_like(first), plain][: equation.size] if series else []
    # A start on the edge would have a nearly infinite variance, so its roots are first pulled inside.
    points = (at(_within(x, na, 1 - 1 / len(data))) for x in chosen)
    best = min((minimise(at, point) for point in points if point), key=attrgetter("loss"), default=None)
    is_unstable = not all(is_within(monic(-x[:na]), 1.0) for x in (first, plain))
    if best is None or (is_unstable and least_squares().gain_over(best) > _EXPLODES):
        return None
    if box is not None and (best := box.best(at, [best.x, np.zeros(equation.size)], best)) is None:
        return None
    spread, A = best.spread(box is None or box.free), monic(-best.x[:na])
    count, variance = spread.shape[1] + equation.offset * len(series), best.noise_variance(spread.shape[1])[0]
    scale = np.average([_whitened(best.x, na, y[None])[1] for y in series], weights=list(map(len, series))) ** 2
    constants, details = A.sum() * (centre + best.offsets), {"start": "stationary"}
    return Fitted(best.x, spread, constants, best.squared_error[0] / scale, variance / scale, count, details, False)


def _within(x: Array, na: int, radius: float) -> Array:
    return np.append(-pulled_within(monic(-x[:na]), radius)[1:], pulled_within(monic(x[na:]), radius)[1:])


def _evaluate(series: Sequence[Array], na: int, offset: bool, x: Array) -> Point | None:
    x = _within(x, na, _EDGE)
    pieces = [_piece(x, na, np.array([y, *[np.ones(len(y))] * offset])) for y in series]
    return Point(x, pieces, resolution=1e-6) if all(np.isfinite(piece.errors).all() for piece in pieces) else None


def _piece(x: Array, na: int, signals: Array) -> Piece:
    """Return the errors of the first of the `signals`, with any others as nuisance."""
    errors, *nuisance = _whitened(x, na, signals)[0]

    def jacobian(weights: Array, left: Array) -> list[Array]:
        centred = (signals[0] - weights @ signals[1:])[None]
        own, *moved = (_whitened(x + step, na, centred)[0][0] for step in _STEP * np.eye(len(x) + 1, len(x), -1))
        return [np.nan_to_num(own - other) / _STEP for other in moved]

    return Piece(0, float(signals[0] @ signals[0]), errors, nuisance, jacobian)


def _whitened(x: Array, na: int, signals: Array) -> tuple[Array, float]:
    """Return the scaled errors of signals in rows, and the scale; NaN where rounding leaves no covariance."""
    A, C, rows = monic(-x[:na]), monic(x[na:]), signals.shape[1]
    try:
        factor, failed = lapack.dpbtrf(_banded_covariance(A, C, rows), lower=True)
    except np.linalg.LinAlgError:
        failed = True
    if failed:
        return np.full_like(signals, np.nan), np.nan
    driven = np.array([np.append(z[:na], np.convolve(z, A, "valid")) for z in signals])
    scale = float(np.exp(np.log(factor[0]).mean()))
    return scale * lapack.dtbtrs(factor, driven.T, uplo="L")[0].T, scale


def _banded_covariance(A: Array, C: Array, rows: int) -> Array:
    """Return the covariance for innovations of unit variance, with the k-th lower diagonal in row k."""
    na, nc = len(A) - 1, len(C) - 1
    lags, moving = np.arange(max(na, nc + 1)), np.convolve(C, C[::-1])
    own = autocovariance(A, len(lags) + nc)[np.abs(lags[:, None] + np.arange(-nc, nc + 1))] @ moving
    pulse = signal.lfilter(C, A, np.eye(1, nc + 1)[0])
    mixed, later = np.zeros((2, len(lags), 1))
    mixed[: nc + 1, 0], later[: nc + 1, 0] = np.convolve(C, pulse[::-1])[nc:], moving[nc:]
    bands = np.repeat(later, rows, axis=1)
    bands[:, :na] = np.where(lags[:, None] + np.arange(na) < na, own[:, None], mixed)
    return bands
