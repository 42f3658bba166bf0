"""Small regressions on lagged signals, and the F-test between two of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from ..checks import Array
from ..regression.noise import fit_autoregression
from ..regression.statistics import lagged_products

# What the products of signals of unit size can resolve.
RIDGE = 1e-11
_WHITENER_LEAD = 20


class Improvement(NamedTuple):
    """What added regressors bring: the chance of as much from noise, and the share of the error that they remove."""

    p_value: float
    share: float
    share_of_target: float


class LaggedFit:
    """Least squares of a signal on lagged signals, with a constant for each experiment.

    Each experiment is a sequence of signals, the target first. `lags` has a range for each of the others.
    """

    def __init__(self, experiments: Sequence[Sequence[Array]], lags: Sequence[range]) -> None:
        self.reach, self.edges = max(span[-1] for span in lags), np.cumsum([1, *map(len, lags)])
        self.products, self.freedom = np.zeros((self.edges[-1],) * 2), 0
        # A lag that is constant on the rows leaves only rounding, which must not be scaled up to a regressor.
        self.rounding = np.zeros(self.edges[-1])
        for signals in experiments:
            if len(signals[0]) > self.reach + 1:
                centred = [*(z - z.mean() for z in signals), np.ones(len(signals[0]))]
                products = lagged_products(centred, [range(1), *lags, range(1)], self.reach)
                self.products += products[:-1, :-1] - np.outer(products[-1, :-1], products[-1, :-1]) / products[-1, -1]
                self.rounding += 1e-3 * np.repeat([z @ z for z in centred[:-1]], np.diff([0, *self.edges]))
                self.freedom += len(signals[0]) - self.reach - 1

    def solve(self, signals: int) -> tuple[list[Array], float, int]:
        """Return the coefficients of the first `signals` regressors, the squared error and the rank."""
        columns, scale, values, vectors = self._directions(signals, RIDGE)
        theta = vectors @ (self.products[0, columns] / scale @ vectors / values) / scale
        error = max(self.products[0, 0] - self.products[0, columns] @ theta, 100 * RIDGE * self.products[0, 0])
        return np.split(theta, self.edges[1:signals] - 1), error, len(values)

    def rank(self, tolerance: float) -> int:
        """Return how many directions of the regressors have more than `tolerance` of the strongest one's power."""
        return len(self._directions(len(self.edges) - 1, tolerance)[2])

    def _directions(self, signals: int, tolerance: float) -> tuple[slice, Array, Array, Array]:
        columns = slice(1, self.edges[signals])
        scale = np.sqrt(np.maximum(self.products.diagonal()[columns], self.rounding[columns])) + 1e-150
        values, vectors = np.linalg.eigh(self.products[columns, columns] / scale / scale[:, None])
        kept = values > tolerance * values.max(initial=1.0)
        return columns, scale, values[kept], vectors[:, kept]

    def improvement(self, base: int, full: int | None = None) -> Improvement:
        """Test whether the regressors after the first `base`, up to `full` or all, explain more than chance would."""
        _, before, low = self.solve(base)
        _, after, high = self.solve(len(self.edges) - 1 if full is None else full)
        added, left = high - low, self.freedom - high
        if added <= 0 or left <= 0 or after >= before:
            return Improvement(1.0, 0.0, 0.0)
        p_value = special.fdtrc(added, left, (before - after) / added / (after / left))
        share = 1 - (after / left) / (before / (left + added))
        return Improvement(float(p_value), share, share * before / self.products[0, 0])


def partial_out(products: Array, kept: list[int], removed: list[int]) -> Array:
    """Return the products of the `kept` columns after regressing out the `removed` ones."""
    across = products[removed][:, kept]
    return products[kept][:, kept] - across.T @ np.linalg.solve(regular(products[removed][:, removed]), across)


def regular(gram: Array, scale: float | None = None) -> Array:
    """Add a small diagonal against collinear regressors; a larger one to what is left of products of size `scale`."""
    size = np.abs(np.diagonal(gram, axis1=-2, axis2=-1)) if scale is None else np.full(gram.shape[:-1], 1e3 * scale)
    return gram + RIDGE * (size[..., None] + 1e-3) * np.eye(gram.shape[-1])


def whitener_from_rest(errors: Sequence[Array]) -> Array:
    """Return the polynomial that whitens errors, which are taken to be zero before their first sample."""
    return fit_autoregression([np.pad(error, (_WHITENER_LEAD, 0)) for error in errors])


def covariances(experiments: Sequence[Array], lags: int) -> Array:
    """Return R[a, b, lags + k] = mean of z_a(t + k) z_b(t), for signals in rows whose means are removed."""
    sums = np.zeros((len(experiments[0]),) * 2 + (2 * lags + 1,))
    for signals in experiments:
        size = fft.next_fast_len(max(signals.shape[1], lags + 1) + lags, real=True)
        spectra = fft.rfft(signals, size)
        for a, b in zip(*np.triu_indices(len(signals)), strict=True):
            sums[a, b] += fft.irfft(spectra[a] * spectra[b].conj(), size)[np.arange(-lags, lags + 1)]
            sums[b, a] = sums[a, b, ::-1]
    return sums / sum(signals.shape[1] for signals in experiments)
