"""Small models of a record's slow behaviour: some taps and a few real poles, with autoregressive noise."""

import math
from itertools import combinations
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from ..checks import Array
from ..regression.least_squares import lagged, monic, regress
from .lagged import EXACT, LAGS

# Integrators and slow poles together.
_POLES = 3


class _Fit(NamedTuple):
    bic: float
    whitener: Array


def slow_model_scores(y: Array, u: Array, most: int) -> list[float]:
    """Return the BIC of the best model with no integrator, and with each number up to `most`.

    The output (N,) and the inputs (N, nu) are of unit size.
    """
    models = [_SlowModel(y, u, integrators) for integrators in range(most + 1)]
    first = [model.fitted(np.array([1.0, -0.9])) for model in models]
    # A search may be stuck with a poor noise model, so each tries the winner's too.
    whitener = min(first, key=attrgetter("bic")).whitener
    return [min(fit.bic, model.fitted(whitener).bic) for fit, model in zip(first, models, strict=True)]


class _SlowModel:
    """The columns of the models with so many integrators. A mode is a pole's response to each input and its state."""

    def __init__(self, y: Array, u: Array, integrators: int) -> None:
        self.y, self.integrators, count = y, integrators, len(y)
        # Anything slower than the record passes for an integrator.
        poles = np.exp(-(2.0 ** np.arange(math.log2(count / 2))) / count)
        drive = np.vstack([u.T, np.eye(1, count)])
        self.modes = np.array([lfilter([1], [1, -pole], drive) for pole in poles])
        # Each lag comes with a free first sample, which stands for the unknown past.
        taps = [column for z in u.T for column in lagged(z - z[0], range(LAGS))]
        columns, summed = [np.ones(count), *taps, *np.eye(LAGS, count)], np.vstack([u.T, np.ones(count)])
        for _ in range(integrators):
            columns += list(summed := summed.cumsum(axis=1))
        self.fixed = np.array(columns)

    def fitted(self, whitener: Array) -> _Fit:
        """Improve the poles and the noise model in turn."""
        for _ in range(2):
            bic, chosen = self._best_modes(whitener)
            columns = np.vstack([self.fixed, *self.modes[list(chosen)]])
            for _ in range(2):
                *whitened, target = lfilter(whitener, [1.0, 0.0], np.vstack([columns, self.y]))
                errors, *earlier = lagged(self.y - regress(whitened, target) @ columns, range(LAGS + 1))
                whitener = monic(-regress(earlier, errors))
        return _Fit(bic, whitener)

    def _best_modes(self, whitener: Array) -> tuple[float, tuple[int, ...]]:
        """Try every choice of poles, each of which counts as a parameter beside its columns."""
        poles, width, count = self.modes.shape
        fixed, both = (lfilter(whitener, [1.0, 0.0], z).T for z in (self.fixed, np.vstack([*self.modes, self.y])))
        basis = np.linalg.qr(fixed).Q
        compressed, best = np.asarray(np.linalg.qr(both - basis @ (basis.T @ both), mode="r")), []
        for size in range(_POLES - self.integrators + 1):
            choices = list(combinations(range(poles), size))
            columns = np.arange(poles * width).reshape(poles, width)[np.array(choices, dtype=int)]
            picked = np.column_stack([columns.reshape(len(choices), -1), np.full(len(choices), -1)])
            squares = np.asarray(np.linalg.qr(compressed.T[picked].transpose(0, 2, 1), mode="r"))[:, -1, -1] ** 2
            # The floor keeps the grid of poles from deciding between models that are as good as exact.
            parameters, index = size * (width + 1) + self.integrators * width, int(squares.argmin())
            best.append((count * math.log(squares[index] + EXACT) + math.log(count) * parameters, choices[index]))
        return min(best)
