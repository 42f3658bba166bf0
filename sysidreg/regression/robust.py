"""Losses that outliers cannot dominate, and their exact minimisation under a prior."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..checks import Array
from .solver import Solution

LOSSES = ("squared", "huber", "l1", "vapnik")
# In units of the noise's scale. Huber's keeps 95 % efficiency under Gaussian noise, and Vapnik's its highest.
_HUBER_THRESHOLD, _VAPNIK_WIDTH, _OUTLIER = 1.345, 0.612, 3.5


class Loss(NamedTuple):
    """The loss of a residual r: zero within `width`, then ``curvature * r^2 / 2``, until its slope reaches `slope`."""

    width: float
    curvature: float
    slope: float


class Residuals:
    """The residuals of a fit with `parameters` degrees of freedom, measured from their robust centre and scale."""

    def __init__(self, values: Array, parameters: float) -> None:
        self.centre = float(np.median(values))
        sizes = np.abs(values - self.centre)
        # The second median leaves out gross outliers, which inflate the first.
        spread = np.median(sizes[sizes <= 6 * np.median(sizes)]) or sizes.mean() or 1e-150
        self.scale = float(1.4826 * spread / math.sqrt(max(1 - parameters / len(values), 0.1)))
        self.inside = float(np.mean(sizes <= _HUBER_THRESHOLD * self.scale))

    def tamed(self, values: Array) -> Array:
        """Return residuals on which least squares takes a Newton step towards Huber's estimate."""
        limit = _HUBER_THRESHOLD * self.scale
        return self.centre + np.clip(values - self.centre, -limit, limit) / self.inside

    def outliers(self, values: Array) -> Array:
        return np.flatnonzero(np.abs(values - self.centre) > _OUTLIER * self.scale)

    def loss(self, name: str) -> Loss:
        """Return a loss with the mean curvature of r^2 / 2, so that a prior keeps the strength it was tuned to."""
        if name == "huber":
            return Loss(0.0, 1 / self.inside, _HUBER_THRESHOLD * self.scale / self.inside)
        width = _VAPNIK_WIDTH * (name == "vapnik")
        return Loss(width * self.scale, math.inf, self.scale * math.sqrt(math.pi / 2) * math.exp(width**2 / 2))


def minimise_loss(
    solution: Solution, loss: Loss, rows: Callable[[], Iterable[Array]], extra: Array
) -> tuple[Array, float]:
    """Minimise the loss on `rows` plus half the penalty of `solution`, by a primal-dual interior-point method.

    Each iteration passes over the rows of [X y] twice. `extra` holds the products of further rows, which keep the
    squared loss. Returns the coefficients, and the variance of the loss's slope, which plays the noise's part.
    """
    L = solution.to_coefficients(np.eye(len(solution.v)))
    v, theta, signs, slope = solution.v, solution.theta, np.array([[1.0], [-1.0]]), loss.slope

    def residual(coefficients: Array) -> Array:
        return np.concatenate([piece @ np.append(-coefficients, 1.0) for piece in rows()])

    # Each side of the loss is the maximum over 0 <= w <= slope of w (+-r - width) - w^2 / (2 curvature).
    r = residual(theta)
    w = room = np.full((2, len(r)), slope / 2)
    excess = signs * r - loss.width - w / loss.curvature
    below, above = np.maximum(-excess, 0) + slope, np.maximum(excess, 0) + slope
    for _ in range(100):
        gap = float(np.mean(below * w + above * room)) / 2
        if gap < 1e-9 * slope**2:
            break
        aim = 0.1 * gap
        stiffness = 1 / loss.curvature + below / w + above / room
        drift = (signs * r - loss.width - w / loss.curvature + aim / w - aim / room) / stiffness
        gram, pull = _weighted_products(rows(), np.sum(1 / stiffness, axis=0), np.sum(signs * (w + drift), axis=0))
        pull += extra[:-1] @ np.append(-theta, 1.0)
        hessian = L.T @ (gram + extra[:-1, :-1]) @ L + np.diag(solution.penalised)
        hessian.flat[:: len(v) + 1] *= 1 + 1e-12
        d_v = linalg.cho_solve(linalg.cho_factor(hessian), L.T @ pull - solution.penalised * v)
        d_r = residual(theta + L @ d_v) - r
        d_w = drift + signs * d_r / stiffness
        d_below, d_above = (aim - below * d_w) / w - below, (aim + above * d_w) / room - above
        steepest = max(np.max(-d / z) for z, d in ((w, d_w), (room, -d_w), (below, d_below), (above, d_above)))
        step = 0.99 / max(steepest, 0.99)
        v, theta, r, w = v + step * d_v, theta + step * L @ d_v, r + step * d_r, w + step * d_w
        room, below, above = room - step * d_w, below + step * d_below, above + step * d_above
    return theta, float(np.sum((w[0] - w[1]) ** 2) / max(len(r) - solution.effective_parameters, 1.0)) + 1e-300


def _weighted_products(rows: Iterable[Array], weights: Array, values: Array) -> tuple[Array, Array]:
    """Return X' diag(weights) X and X' values."""
    gram, pull, first = np.zeros(()), np.zeros(()), 0
    for piece in rows:
        own, X = slice(first, first := first + len(piece)), piece[:, :-1]
        scaled = X * np.sqrt(weights[own, None])
        gram, pull = gram + scaled.T @ scaled, pull + values[own] @ X
    return gram, pull
