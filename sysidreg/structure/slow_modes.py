"""Small models of a record's slow behaviour: some taps and a few poles, with autoregressive noise."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from ..checks import Array
from ..regression.statistics import lagged_rows

_FIRST_POLES, _NOISE_ORDER, _ROUNDS = 3, 6, 3
# A rate counts the time constants in the record. Anything slower than the first passes for an integrator.
_RATES = 1.45 ** np.arange(15)
_DAMPINGS = (0.05, 0.2, 0.5)


class Candidate(NamedTuple):
    """A model's BIC, the share of the output's variance that its free run misses, and its noise polynomial."""

    score: float
    missed: float
    whitener: Array


class SlowModes:
    """The columns of all models. A mode is the response of one pole to each input, and to its initial state."""

    def __init__(self, y: Array, u: Array, lags: int) -> None:
        self.y, (count, self.nu) = y, u.shape
        real = np.exp(-_RATES / count)
        ringing = [np.exp((1j - damping) * rate / count) for damping in _DAMPINGS for rate in _RATES[2:]]
        drive = np.column_stack([u, np.arange(count) == 0])
        responses = [lfilter([1], [1, -pole], drive, axis=0) for pole in (*real, *ringing)]
        summed = np.column_stack([u, np.ones(count)]).cumsum(axis=0)
        pairs = [part for response in responses[len(real) :] for part in (response.real, response.imag)]
        self.modes = np.stack([summed, summed.cumsum(axis=0), *responses[: len(real)], *pairs], axis=1)
        self.real = range(2, 2 + len(real))
        self.pairs = [(first, first + 1) for first in range(self.real.stop, self.modes.shape[1], 2)]
        # Each lag comes with a free first sample, which stands for the unknown past.
        taps = np.stack([*(toeplitz(z, np.full(lags, z[0])) for z in u.T), np.eye(count, lags)], axis=2)
        self.taps = _joined(np.ones(count), taps)

    def candidates(self, most: int) -> list[Candidate]:
        """Return the best model with no integrator, and with each number up to `most`."""
        first = [self._best(count, np.array([1.0, -0.9])) for count in range(most + 1)]
        # A search may be stuck with a poor noise model, so each tries the winner's too.
        whitener = min(first, key=lambda own: own.score).whitener
        return [min(own, self._best(count, whitener), key=lambda c: c.score) for count, own in enumerate(first)]

    def _best(self, integrators: int, whitener: Array) -> Candidate:
        """Improve the number of taps, the poles and the noise model in turn."""
        fixed, free = tuple(range(integrators)), _FIRST_POLES - integrators
        groups = [[fixed + own for own in combinations(self.real, size)] for size in range(free + 1)]
        if free >= 2:
            groups[2] += [fixed + pair for pair in self.pairs]
        chosen = (*fixed, *self.real[3::3][:free])
        for _ in range(_ROUNDS):
            y, taps, modes = (lfilter(whitener, 1, z, axis=0) for z in (self.y, self.taps, self.modes))
            size = self._tap_columns(y, taps, modes[:, chosen])
            chosen = self._best_modes(y, taps[:, :size], modes, groups)
            columns = _joined(self.modes[:, chosen], self.taps[:, :size])
            theta, whitener = _with_noise_model(columns, self.y, whitener)
        # A pole's place is a parameter too.
        squares = np.sum(lfilter(whitener, 1, self.y - columns @ theta) ** 2)
        score = self._score(squares, len(theta) + len(chosen) - integrators)
        # Initial states can mimic a drift, so the free run goes without them.
        forced = np.arange(self.nu + 1) < self.nu
        error = self.y - columns @ (theta * np.insert(np.resize(forced, len(theta) - 1), len(chosen) * len(forced), 0))
        trend = np.vander(np.linspace(-1, 1, len(error)), integrators + 1)
        missed, whole = (np.var(z - trend @ _coefficients(trend, z)) for z in (error, self.y))
        return Candidate(score, missed / (whole + 1e-300), whitener)

    def _score(self, squares: Any, parameters: Any) -> Any:
        # The floor keeps the grid of poles from deciding between models that are as good as exact.
        return len(self.y) * np.log(squares + 1e-8) + math.log(len(self.y)) * parameters

    def _tap_columns(self, y: Array, taps: Array, modes: Array) -> int:
        last = _triangle(_joined(modes, taps, y))[modes[0].size :, -1]
        sizes = np.arange(1 + _NOISE_ORDER * (self.nu + 1), taps.shape[1] + 1, self.nu + 1)
        return int(sizes[np.argmin(self._score(np.cumsum(last[::-1] ** 2)[::-1][sizes], sizes))])

    def _best_modes(self, y: Array, taps: Array, modes: Array, groups: Sequence[list[Any]]) -> tuple[int, ...]:
        both, basis = _joined(modes, y), np.linalg.qr(taps)[0]
        both -= basis @ (basis.T @ both)
        scores: dict[tuple[int, ...], float] = {}

        def enter(group: list[Any]) -> None:
            columns = np.arange(modes[0].size).reshape(modes.shape[1:])[np.array(group, dtype=int)]
            picked = np.column_stack([columns.reshape(len(group), -1), np.full(len(group), -1)])
            squares = _triangle(both.T[picked].transpose(0, 2, 1))[:, -1, -1] ** 2
            scores.update(zip(group, self._score(squares, len(group[0]) * (self.nu + 2)), strict=True))

        for group in groups:
            enter(group)
        # With little noise, a plant of high order needs one pole more than can be tried in all combinations.
        best = min(scores, key=scores.__getitem__)
        enter([(*best, pole) for pole in self.real if pole not in best])
        return min(scores, key=scores.__getitem__)


def _with_noise_model(columns: Array, y: Array, whitener: Array) -> tuple[Array, Array]:
    """Fit the columns and the noise in turn. Return the coefficients and the noise polynomial."""
    for _ in range(4):
        theta = _coefficients(lfilter(whitener, 1, columns, axis=0), lfilter(whitener, 1, y))
        error = y - columns @ theta
        rows = lagged_rows([np.pad(error, (_NOISE_ORDER, 0))], [range(_NOISE_ORDER + 1)], _NOISE_ORDER)
        whitener = np.append(1.0, -_coefficients(rows[:, 1:], rows[:, 0]))
    return theta, whitener


def _triangle(columns: Array) -> Array:
    """Return R of a QR factorisation. Its last column holds what each regressor explains of the last one."""
    return np.asarray(np.linalg.qr(columns, mode="r"))


def _joined(*parts: Array) -> Array:
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _coefficients(columns: Array, target: Array) -> Array:
    norms = np.linalg.norm(columns, axis=0) + 1e-150
    return np.linalg.lstsq(columns / norms, target)[0] / norms
