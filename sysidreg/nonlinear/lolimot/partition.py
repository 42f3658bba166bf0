"""The validity functions of a local model network, as a sequence of splits of the unit cube."""

from typing import NamedTuple

import numpy as np

from ...checks import Array

# The standard deviation of a Gaussian, as a share of its box's width (2.37).
K_SIGMA = 1 / 3


def sigmoid(x: Array) -> Array:
    """Return 1 / (1 + exp(-x)). NumPy vectorises tanh, which makes this several times faster than `expit`."""
    return 0.5 + 0.5 * np.tanh(0.5 * x)


class Partition(NamedTuple):
    """Split s cuts the region `parents[s]` in two.

    The side where ``normal @ z < threshold`` keeps the region's number, and the other becomes region s + 1.

    Attributes
    ----------
    oblique : bool
        If true, a sigmoid of ``normal @ z - threshold`` divides the parent's validity (HILOMOT). If not, normals
        are unit vectors, and each box carries a Gaussian (LOLIMOT).
    """

    oblique: bool
    parents: Array
    normals: Array
    thresholds: Array

    @classmethod
    def whole(cls, oblique: bool, dimensions: int) -> "Partition":
        return cls(oblique, np.zeros(0, int), np.zeros((0, dimensions)), np.zeros(0))

    @property
    def size(self) -> int:
        return len(self.parents) + 1

    def split(self, parent: int, normal: Array, threshold: float) -> "Partition":
        normals = np.vstack([self.normals, normal])
        return Partition(self.oblique, np.append(self.parents, parent), normals, np.append(self.thresholds, threshold))

    def first(self, size: int) -> "Partition":
        """Return the partition as it was with `size` regions."""
        return Partition(self.oblique, self.parents[: size - 1], self.normals[: size - 1], self.thresholds[: size - 1])

    def boxes(self) -> tuple[Array, Array]:
        """Return the lower and upper corners (regions, dimensions) of an axis-aligned partition."""
        lower = np.zeros((self.size, self.normals.shape[1]))
        upper = lower + 1
        for new, (parent, normal, threshold) in enumerate(zip(*self[1:], strict=True), start=1):
            lower[new], upper[new] = lower[parent], upper[parent]
            lower[new, normal.argmax()] = upper[parent, normal.argmax()] = threshold
        return lower, upper

    def validity(self) -> "Sigmoids | Gaussians":
        """Return the function from points (dimensions, count) to validities (regions, count)."""
        return Sigmoids(self) if self.oblique else Gaussians(*self.boxes())


class Sigmoids:
    """Products of sigmoids down a tree. They sum to one by construction."""

    def __init__(self, partition: Partition) -> None:
        self.parents, self.normals, self.thresholds = partition.parents.tolist(), *partition[2:]

    def __call__(self, z: Array) -> Array:
        validity = np.ones((len(self.parents) + 1, z.shape[1]))
        validity[1:] = sigmoid(self.normals @ z - self.thresholds[:, None])
        for new, parent in enumerate(self.parents, start=1):
            validity[new] *= validity[parent]
            validity[parent] -= validity[new]
        return validity


class Gaussians:
    """Normalised Gaussians on boxes (2.35). Each point of the cube lies in a box, so their sum never vanishes."""

    def __init__(self, lower: Array, upper: Array) -> None:
        centres, precision = (lower + upper) / 2, (K_SIGMA * (upper - lower)) ** -2
        self.squares, self.slopes = -precision / 2, precision * centres
        self.constants = np.sum(self.squares * centres**2, axis=1, keepdims=True)

    def memberships(self, z: Array) -> Array:
        return np.exp(self.squares @ z**2 + self.slopes @ z + self.constants)

    def __call__(self, z: Array) -> Array:
        memberships = self.memberships(z)
        return memberships / memberships.sum(axis=0)
