"""A local model network with its growth history, and its simulation. All signals here are centred."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...checks import Array
from ...data.signals import chunks
from ...models.fields import FieldCheck
from .partition import Partition

_PIECE = 1024
# Blends of local ARX models can diverge. They stop here, far above any signal and below overflow.
_RUNAWAY = 1e100
# The search for a rest under feedback runs so many rounds of so many samples, at most.
_REST_ROUNDS, _REST_SAMPLES = 100, 25


class Network(NamedTuple):
    """Local models for some outputs, on one partition. Channels are the inputs and then the outputs.

    Attributes
    ----------
    outputs : ndarray
        The positions of the outputs that it gives.
    variables : tuple of str
    filters : ndarray, (variables, channels, n)
        The scheduling variables as FIR filters of the channels.
    lower, upper : ndarray, (variables,)
        Their range in training, which maps to the unit cube. Beyond it they are held at the edge.
    oblique, parents, normals, thresholds
        The `Partition` at the largest size.
    taps : ndarray, (models, outputs, channels, n)
    offsets : ndarray, (models, outputs)
        Every local model that any size uses.
    members : ndarray, (sizes, sizes)
        Row M - 1 starts with the M local models of size M.
    size : int
        The size in use.
    """

    outputs: Array
    variables: tuple[str, ...]
    filters: Array
    lower: Array
    upper: Array
    oblique: bool
    parents: Array
    normals: Array
    thresholds: Array
    taps: Array
    offsets: Array
    members: Array
    size: int

    @property
    def partition(self) -> Partition:
        return Partition(self.oblique, self.parents, self.normals, self.thresholds).first(self.size)

    @property
    def active(self) -> Array:
        return self.members[self.size - 1, : self.size]

    @property
    def importance(self) -> Array:
        """How much each variable takes part in the splits. Early splits count most."""
        sizes = np.abs(self.partition.normals)
        return 1 / np.arange(1, self.size) @ (sizes / sizes.sum(axis=1, keepdims=True))

    @property
    def main_variables(self) -> list[str]:
        """The variables that matter to the splits, the most important first."""
        shares = self.importance
        return [self.variables[i] for i in np.argsort(-shares) if shares[i] > 0.1 * shares.max()]

    def check(self, check: FieldCheck, nu: int, ny: int) -> None:
        """Check the fields of a network from a file."""
        check.entries("variables", self.variables, "variables", str)
        check.places("outputs", self.outputs, "outputs", ny)
        check.arrays(filters=f"variables {nu + ny} n", taps=f"models outputs {nu + ny} n", offsets="models outputs")
        check.arrays(lower="variables", upper="variables", normals="splits variables", thresholds="splits")
        check.places("parents", self.parents, "splits", len(self.thresholds))
        check.places("members", self.members, "sizes sizes", len(self.taps))
        check.count("size", self.size, min(len(self.members), len(self.parents) + 1), least=1)


class Evaluator:
    """Computes networks in two steps: all that is linear in the signals as one matrix product, then the blend."""

    def __init__(self, networks: Sequence[Network], nu: int) -> None:
        self.networks, self.nu = networks, nu
        self.validities = [network.partition.validity() for network in networks]
        rows, constants = [], []
        for network in networks:
            span = network.upper - network.lower
            local = network.taps[network.active]
            rows += [network.filters / span[:, None, None], local.reshape(-1, *local.shape[2:])]
            constants += [-network.lower / span, network.offsets[network.active].ravel()]
        edges = np.cumsum([0, *map(len, rows)])
        self.scheduling = [slice(a, b) for a, b in zip(edges[:-1:2], edges[1::2], strict=True)]
        self.local = [slice(a, b) for a, b in zip(edges[1::2], edges[2::2], strict=True)]
        filters, self.constants = np.concatenate(rows), np.concatenate(constants)[:, None]
        self.filters = filters
        self.n, self.ny = filters.shape[2], filters.shape[1] - nu
        self.direct = np.count_nonzero(filters[:, :nu, 0], axis=0) > 0
        self.output_reach = int(np.flatnonzero(filters[:, nu:].any(axis=(0, 1))).max(initial=0))
        # Both act on windows that run from the oldest sample to the newest, with channels innermost. They are
        # copies, since NumPy before 2.3 multiplies reversed views without BLAS.
        self.on_inputs, self.on_outputs = (
            taps.transpose(0, 2, 1).copy().reshape(len(filters), -1)
            for taps in (filters[:, :nu, ::-1], filters[:, nu:, self.output_reach : 0 : -1])
        )

    def driven(self, u: Array, rows: slice) -> Array:
        """Return the inputs' part of the linear step in `rows`. `u` is led by n - 1 earlier samples."""
        flat = u[rows.start : rows.stop + self.n - 1].ravel()
        windows = sliding_window_view(flat, self.n * self.nu)[:: self.nu]
        return self.on_inputs @ np.ascontiguousarray(windows).T + self.constants

    def weights(self, linear: Array) -> list[Array]:
        """Return each network's validities, (size, samples)."""
        pairs = zip(self.validities, self.scheduling, strict=True)
        return [validity(linear[own].clip(0.0, 1.0)) for validity, own in pairs]

    def blend(self, linear: Array, y: Array) -> None:
        """Write the networks' outputs into their columns of `y`, (samples, ny)."""
        for network, weights, own in zip(self.networks, self.weights(linear), self.local, strict=True):
            local = linear[own].reshape(network.size, -1, len(y))
            y[:, network.outputs] = np.einsum("mk,mik->ki", weights, local)

    def blended(self, linear: Array) -> Array:
        y = np.zeros((linear.shape[1], self.ny))
        self.blend(linear, y)
        return y

    def rest(self, level: Array) -> Array:
        """Return the last `output_reach` outputs after a long time at the inputs `level`."""
        y = np.zeros((self.output_reach + _REST_SAMPLES, self.ny))
        for _ in range(_REST_ROUNDS if self.output_reach else 0):
            y[: self.output_reach] = y[_REST_SAMPLES:]
            self.simulate(np.tile(level, (self.n - 1 + _REST_SAMPLES, 1)), y)
            if np.all(np.ptp(y, axis=0) <= 1e-13 * np.abs(y).max(axis=0)):
                break
        return y[_REST_SAMPLES:]

    def operating_points(self, u: Array, y: Array) -> Array:
        """Return the first network's scheduling variables along measured signals, led as for `simulate`."""
        reach, own, pieces = self.output_reach, self.scheduling[0], []
        for rows in chunks(0, len(y) - reach, _PIECE):
            earlier = sliding_window_view(y[rows.start : rows.stop + reach].ravel(), reach * self.ny)[:: self.ny]
            pieces.append(self.driven(u, rows)[own] + self.on_outputs[own] @ earlier[:-1].T)
        return np.hstack(pieces)

    def simulate(self, u: Array, y: Array) -> Array:
        """Fill in `y`, which is led by `output_reach` earlier samples, and return the rest of it."""
        reach = self.output_reach
        for rows in chunks(0, len(y) - reach, _PIECE):
            driven = self.driven(u, rows)
            if not reach:
                self.blend(driven, y[rows])
                continue
            for k, column in enumerate(driven.T, start=rows.start):
                present = y[k + reach : k + reach + 1]
                self.blend((column + self.on_outputs @ y[k : k + reach].ravel())[:, None], present)
                present.clip(-_RUNAWAY, _RUNAWAY, out=present)
        return y[reach:]

    def predict(self, u: Array, y: Array, k: int) -> Array:
        """Return k-step predictions from measured outputs `y`, which are led by `output_reach` samples."""
        reach = self.output_reach
        # The predictions over the last `reach` horizons, the shortest first.
        stages = [y] * reach
        for _ in range(k):
            ahead = y.copy()
            for rows in chunks(0, len(y) - reach, _PIECE):
                earlier = np.hstack([stage[rows.start + i : rows.stop + i] for i, stage in enumerate(stages)])
                self.blend(self.driven(u, rows) + self.on_outputs @ earlier.T, ahead[reach:][rows])
            stages = [*stages[1:], ahead.clip(-_RUNAWAY, _RUNAWAY)]
        return stages[-1][reach:]
