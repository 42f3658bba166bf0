"""Where to split a region. The search runs on a few features and rows, so that only its best ideas are fitted."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...checks import Array
from ...regression.newton import minimise
from .partition import sigmoid

# The slope of a sigmoid, per standard deviation of the region's samples across the split. Soft splits average
# out noise; where samples are plentiful, sharper ones follow the plant more closely.
_SOFT, _SHARP = 4.0, 6.0
_MOST_ROWS = 4000
_FULL_FITS = 3
# In standard deviations from the region's mean.
_THRESHOLDS = (-0.7, 0.0, 0.7)
_FARTHEST = 1.2
# What a parameter of a plane may gain by chance, in -2 log likelihood.
_CHANCE = 3.0


class Split(NamedTuple):
    """A plane in the unit cube, and how many of its parameters were fitted."""

    normal: Array
    threshold: float
    parameters: int


class Region:
    """What a split could explain of the network's errors (outputs, samples) within one region.

    Each side may correct the region's model by a linear function of the features.
    """

    def __init__(self, z: Array, features: Array, errors: Array, weights: Array) -> None:
        kept = np.flatnonzero(weights > 0.02)
        self.stride = len(kept) // _MOST_ROWS + 1
        self.steepness, kept = _SHARP if self.stride > 1 else _SOFT, kept[:: self.stride]
        self.z, self.weights, self.errors = z[:, kept], weights[kept], errors[:, kept]
        basis = np.vstack([np.ones(len(kept)), self._whitening(features[:, kept]) @ self._centred(features[:, kept])])
        self.basis = basis * self.weights
        self.mean = self.z @ self.weights / self.weights.sum()
        self.deviation = np.sqrt(self._centred(self.z) ** 2 @ self.weights / self.weights.sum())
        self.moving = np.flatnonzero(self.deviation > 1e-6)

    def halvings(self, lower: Array, upper: Array, screened: bool) -> list[Split]:
        """Return the cuts through the middle of the box: all of them, or the most promising."""
        middle, axes = (lower + upper) / 2, np.eye(len(lower))
        splits = [Split(axes[d], middle[d], 0) for d in self.moving]
        if not screened or not splits:
            return splits

        # Two neighbouring Gaussians meet like a sigmoid of this slope.
        gains = self._gains((18 * (self.z - middle[:, None]) / (upper - lower)[:, None])[self.moving])
        return [splits[i] for i in np.argsort(-gains)[:_FULL_FITS]]

    @cached_property
    def promise(self) -> float:
        """By how much the best sigmoid across one variable lowers the squared error."""
        return self._straight[2] * self.stride if len(self.moving) else 0.0

    def planes(self) -> list[Split]:
        """Return the best sigmoid across one variable, and the oblique one that a search reaches from it.

        The first saves parameters, which no longer matters where samples are plentiful.
        """
        if not len(self.moving):
            return []
        (axis, threshold, _), whitening = self._straight, self._whitening(self._standard)
        white = whitening @ self._standard
        trial = partial(_PlaneTrial, self, white)
        first = trial(np.append(white @ (self._standard[axis] * self.weights) / self.weights.sum(), threshold))
        limit = np.append(np.full(len(white), np.inf), _FARTHEST)
        best = minimise(trial, first, -limit, limit, tolerance=1.0, longest_step=0.5, iterations=10)
        straight = self._plane(np.eye(len(self.moving))[axis], threshold, 1)
        oblique = self._plane(best.x[:-1] / np.linalg.norm(best.x[:-1]) @ whitening, best.x[-1], len(white))
        if first.loss - best.loss <= _CHANCE * (len(white) - 1):
            return [straight]
        return [oblique] if self.stride > 1 else [straight, oblique]

    @cached_property
    def _standard(self) -> Array:
        return self._centred(self.z)[self.moving] / self.deviation[self.moving, None]

    @cached_property
    def _straight(self) -> tuple[int, float, float]:
        """The moving variable, the threshold and the gain of the best sigmoid across one variable."""
        arguments = self.steepness * (self._standard[:, None] - np.array(_THRESHOLDS)[:, None])
        gains = self._gains(arguments.reshape(-1, arguments.shape[-1]))
        axis, position = divmod(int(gains.argmax()), len(_THRESHOLDS))
        return axis, _THRESHOLDS[position], float(gains.max())

    def _gains(self, arguments: Array) -> Array:
        """Return how much more of the errors each sigmoid explains than a correction without a split does."""
        size, sides = len(self.basis), sigmoid(arguments)
        pairs = (self.basis[:, None] * self.basis).reshape(size * size, -1)
        ridge = 1e-6 * (self.basis[0] @ self.basis[0]) * np.eye(size)
        inverse = np.linalg.inv(self.basis @ self.basis.T + ridge)
        left = self.errors - self.errors @ self.basis.T @ inverse @ self.basis
        crossed, squared = ((weights @ pairs.T).reshape(-1, size, size) for weights in (sides, sides**2))
        pulls = np.stack([sides @ (self.basis * error).T for error in left], axis=2)
        return np.sum(pulls * np.linalg.solve(squared - crossed @ inverse @ crossed + ridge, pulls), axis=(1, 2))

    def _plane(self, direction: Array, threshold: float, parameters: int) -> Split:
        normal = np.zeros(len(self.z))
        normal[self.moving] = self.steepness * direction / self.deviation[self.moving]
        return Split(normal, normal @ self.mean + self.steepness * threshold, parameters)

    def _centred(self, signals: Array) -> Array:
        return signals - (signals @ self.weights / self.weights.sum())[:, None]

    def _whitening(self, signals: Array) -> Array:
        """Return the matrix that makes centred signals uncorrelated, without their nearly empty directions."""
        centred = self._centred(signals)
        covariance = (centred * self.weights) @ centred.T / self.weights.sum()
        scale = np.sqrt(covariance.diagonal()) + 1e-150
        values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
        kept = values > 1e-4
        return (vectors[:, kept] / np.sqrt(values[kept])).T / scale


class _PlaneTrial:
    """The error left by a sigmoid across the direction ``x[:-1]`` of the whitened variables, at ``x[-1]``."""

    def __init__(self, region: Region, white: Array, x: Array) -> None:
        self.region, self.x, length = region, x, np.linalg.norm(x[:-1])
        across = x[:-1] / length @ white
        self.side = sigmoid(region.steepness * (across - x[-1]))
        turning = (white - np.outer(x[:-1] / length, across)) / length
        self.motions = region.steepness * np.vstack([turning, -np.ones(len(across))])
        self.design = np.vstack([region.basis, region.basis * self.side])
        self.gram = self.design @ self.design.T
        self.gram.flat[:: len(self.gram) + 1] += 1e-6 * self.gram[0, 0]
        self.coefficients = np.linalg.solve(self.gram, self.design @ region.errors.T).T
        self.left = region.errors - self.coefficients @ self.design
        self.variance = np.mean(self.left**2) + 1e-300
        self.loss = self.left.size * math.log(self.variance)

    def derivatives(self) -> tuple[Array, Array]:
        basis = self.region.basis
        jumps = self.coefficients[:, len(basis) :] @ basis * self.side * (1 - self.side)
        gradient = -self.motions @ np.sum(jumps * self.left, axis=0)
        curvature = np.zeros((len(gradient),) * 2)
        for jump in jumps:
            jacobian = self.motions * jump
            absorbed = self.design @ jacobian.T
            curvature += jacobian @ jacobian.T - absorbed.T @ np.linalg.solve(self.gram, absorbed)
        return 2 * gradient / self.variance, 2 * curvature / self.variance
