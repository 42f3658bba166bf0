"""Least squares on columns that are given as separate arrays, so that lagged signals are never copied whole."""

from collections.abc import Sequence

import numpy as np
from scipy import signal
from scipy.linalg import lapack

from ..checks import Array
from ..data.signals import chunks
from ..lti.filters import stabilised

ONE = np.ones(1)
_ROWS = 4096
# Normal equations serve while every column has this share of its energy to itself.
_LEAST_PIVOT = 1e-8
# Relative to each column's norm. It keeps the factor of dependent columns invertible.
_RIDGE = 1e-12
_PASSES = 4
STABLE_RADIUS = 0.9999


def triangle(columns: Sequence[Array] | Array) -> Array:
    """Return an upper triangle R with R'R = Z'Z: by Cholesky where that is accurate, and otherwise by QR."""
    size, parts = len(columns), list(chunks(0, len(columns[0]), _ROWS))

    def block(rows: slice) -> Array:
        return np.array(columns if len(parts) == 1 else [column[rows] for column in columns])

    gram = np.zeros((size, size))
    for piece in map(block, parts):
        gram += piece @ piece.T
    if (factor := accurate_triangle(gram)) is not None:
        return factor
    factor = np.diag(_RIDGE * np.sqrt(gram.diagonal()) + 1e-150)
    for piece in map(block, parts):
        factor = lapack.dtpqrt(0, min(size, 8), factor, piece.T, overwrite_a=True, overwrite_b=True)[0]
    return factor


def accurate_triangle(gram: Array) -> Array | None:
    """Return the `triangle` from the products Z'Z, or None where they have lost too many digits."""
    factor, failed = lapack.dpotrf(gram)
    return factor if not failed and (factor.diagonal() ** 2 > _LEAST_PIVOT * gram.diagonal()).all() else None


def back_substitute(factor: Array, count: int) -> Array:
    """Return the coefficients of the later columns of a `triangle`, regressed on the first `count`."""
    if not count:
        return factor[:0]
    return lapack.dtrtrs(factor[:count, :count], factor[:count, count:])[0]


def regress(columns: Sequence[Array], target: Array) -> Array:
    """Return the least-squares coefficients of `target` on `columns`."""
    return back_substitute(triangle([*columns, target]), len(columns))[:, 0] if columns else np.zeros(0)


def lagged(values: Array, lags: range, lead: int = 0) -> list[Array]:
    """Return views of `values` at each lag. The first `lead` samples only serve as history; zeros precede them."""
    if not lags:
        return []
    if lags[-1] > lead:
        values, lead = np.concatenate([np.zeros(lags[-1] - lead), values]), lags[-1]
    return [values[lead - lag : len(values) - lag] for lag in lags]


def filtered(numerator: Array, denominator: Array, values: Array) -> Array:
    """Filter from rest by a monic denominator. SciPy takes a slow path where that is 1."""
    if len(denominator) > 1:
        return signal.lfilter(numerator, denominator, values)
    return np.convolve(values, numerator)[: len(values)]


def pulse(count: int) -> Array:
    """Return a unit pulse on a tiny floor, which keeps a decaying response clear of slow subnormal numbers."""
    values = np.full(count, 1e-60)
    values[0] = 1.0
    return values


def monic(coefficients: Array) -> Array:
    return np.concatenate([(1.0,), coefficients])


def is_within(polynomial: Array, radius: float) -> bool:
    """Tell whether a monic polynomial has all roots within `radius`. Schur's test is far quicker than finding them."""
    tail = [value / radius**power for power, value in enumerate(polynomial[1:].tolist(), start=1)]
    while tail:
        last = tail.pop()
        if not abs(last) < 1:
            return False
        tail = [(a - last * b) / (1 - last * last) for a, b in zip(tail, reversed(tail), strict=True)]
    return True


def pulled_within(polynomial: Array, radius: float) -> Array:
    return polynomial if is_within(polynomial, radius) else stabilised(polynomial, radius)


def steiglitz_mcbride(y: Array, u: Array, lags: range, poles: int, denominator: Array = ONE) -> tuple[Array, Array]:
    """Fit y = B / F u from rest, by least squares on signals that the last pass's F has filtered."""
    for _ in range(_PASSES if poles else 1):
        target, *past = lagged(filtered(ONE, denominator, y), range(poles + 1))
        x = regress([*past, *lagged(filtered(ONE, denominator, u), lags)], target)
        denominator = pulled_within(monic(-x[:poles]), STABLE_RADIUS)
    return regress(lagged(filtered(ONE, denominator, u), lags), y), denominator
