"""A damped Newton search in a box, for losses that come with a Gauss-Newton curvature.

SciPy's bounded minimisers cannot use such a curvature, and need several times as many evaluations.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from ..checks import Array
from ..deadline import check_deadline


class Point(Protocol):
    """A loss evaluated at `x`. Its derivatives are only asked for where the search moves to."""

    x: Array
    loss: float

    def derivatives(self) -> tuple[Array, Array]:
        """Return the gradient and a positive semidefinite curvature."""


P = TypeVar("P", bound=Point)


def minimise(
    evaluate: Callable[[Array], P | None],
    point: P,
    lower: Array,
    upper: Array,
    *,
    tolerance: float = 0.01,
    longest_step: float = 3.0,
    iterations: int = 60,
    to_beat: float = np.inf,
) -> P:
    """Descend from `point` until a step promises less than `tolerance`.

    `evaluate` returns None where the loss does not exist. Along a coordinate without curvature, a step is
    `longest_step` long. The search also ends where the steps left, at the present pace, would not reach `to_beat`.
    """
    damping, previous = 0.0, None
    for left in range(iterations if np.any(lower < upper) else 0, 0, -1):
        x, (gradient, curvature) = point.x, point.derivatives()
        if previous is not None:
            curvature = _secant_corrected(curvature, x - previous[0], gradient - previous[1])
        moving = np.flatnonzero(np.where(gradient > 0, x > lower, x < upper) & (gradient != 0))
        slope, bend = gradient[moving], curvature[moving][:, moving]
        floor = np.abs(slope) / longest_step
        while True:
            check_deadline()
            extra = np.diag(np.hypot(bend.diagonal(), floor) * (1 + damping + 1e-12) - bend.diagonal())
            step = -np.linalg.solve(bend + extra, slope)
            promise = -0.5 * slope @ step
            if not promise > max(tolerance, (point.loss - to_beat) / left) / (1 + damping) or damping > 1e8:
                return point
            trial_x = x.copy()
            trial_x[moving] += step * min(1.0, longest_step / np.abs(step).max())
            trial = evaluate(np.clip(trial_x, lower, upper))
            if trial is not None and trial.loss < point.loss:
                break
            damping = max(5 * damping, 0.2)
        damping = damping / 5 if point.loss - trial.loss > 0.3 * promise else max(2 * damping, 0.02)
        point, previous = trial, (x, gradient)
    return point


def _secant_corrected(curvature: Array, step: Array, change: Array) -> Array:
    """Apply one BFGS update, so that the curvature matches what the last step saw."""
    expected = curvature @ step
    modelled, seen = step @ expected, step @ change
    if not (modelled > 0 and 0.1 * modelled < seen < 10 * modelled):
        return curvature
    return curvature - np.outer(expected, expected / modelled) + np.outer(change, change / seen)
