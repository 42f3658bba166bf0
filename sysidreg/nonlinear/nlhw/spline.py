"""Smooth static maps."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from ...checks import Array
from ...priors import Filter, Prior, Unpenalised

# The coefficients of a spline that is a straight line.
LINE = 2


class Spline:
    """A cubic spline with evenly spaced knots from `lower` to `upper`, which goes on straight beyond them."""

    def __init__(self, lower: float, upper: float, coefficients: Array) -> None:
        self.lower, self.upper, self.coefficients = float(lower), float(upper), coefficients
        degree = min(3, len(coefficients) - 1)
        knots = np.arange(-degree, len(coefficients) + 1) / (len(coefficients) - degree)
        self._curve = BSpline(knots, coefficients, degree)

    @classmethod
    def through(cls, function: Callable[[Array], Array], x: Array, size: int) -> "Spline":
        """Return the spline of `size` coefficients that is closest to `function` over the range of `x`."""
        lower, upper = x.min(), x.max() if np.ptp(x) else x.min() + 1.0
        grid = np.linspace(lower, upper, 4 * size)
        return cls(lower, upper, np.linalg.lstsq(cls(lower, upper, np.eye(size))(grid), function(grid))[0])

    def __call__(self, x: Any) -> Array:
        position = self._position(x)
        inside = position.clip(0.0, 1.0)
        values, beyond = self._curve(inside), position != inside
        if beyond.any():
            values[beyond] += (self._curve(inside[beyond], 1).T * (position - inside)[beyond]).T
        return values

    def slope(self, x: Any) -> Array:
        return self._curve(self._position(x).clip(0.0, 1.0), 1) / (self.upper - self.lower)

    def basis(self, x: Array) -> Array:
        """Return the derivative of the values in the coefficients, (len(x), size)."""
        return self.with_coefficients(np.eye(len(self.coefficients)))(x)

    def with_coefficients(self, coefficients: Array) -> "Spline":
        return Spline(self.lower, self.upper, coefficients)

    def _position(self, x: Any) -> Array:
        return np.asarray((np.asarray(x, float) - self.lower) / (self.upper - self.lower))


@cache
def smoothness(size: int) -> Prior:
    """Return the prior on a spline's coefficients: it penalises curvature, and leaves straight lines free."""
    return Unpenalised() if size == LINE else Filter(np.diff(np.eye(size), 2, axis=0))
