"""Regressions on a few signals at every common delay at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from ..checks import Array
from ..regression.noise import gram_factor

# The share of a regressor's energy that its products can resolve.
_RESOLUTION = 1e-9


class Rows(NamedTuple):
    """One experiment's `target` (N,), its `fixed` regressors (p, N), and those to delay, (k, earlier samples + N)."""

    target: Array
    fixed: Array
    delayed: Array


def delayed_products(experiments: Sequence[Rows], delays: range) -> Array:
    """Return the products of the delayed regressors and the target, (delays, k + 1, k + 1).

    What the fixed regressors and a constant for each experiment explain is taken out.
    """
    centred = [np.vstack([rows.fixed, rows.target]) for rows in experiments]
    centred = [signals - signals.mean(axis=1, keepdims=True) for signals in centred]
    factor = gram_factor(np.sum([signals @ signals.T for signals in centred], axis=0))
    orthonormalising, count = np.linalg.inv(factor), len(experiments[0].delayed)
    own, across = np.zeros((len(delays), count, count)), np.zeros((len(delays), count, len(factor)))
    energy = np.zeros(count)
    for rows, signals in zip(experiments, centred, strict=True):
        length, end = len(rows.target), rows.delayed.shape[1]
        regressors = rows.delayed[:, end - length - delays[-1] : end - delays[0]]
        basis = np.vstack([orthonormalising @ signals, np.full(length, length**-0.5)])
        correlations = _correlations(regressors, basis)
        means = correlations[..., -1]
        own += _sliding_gram(regressors, length) - means[:, :, None] * means[:, None]
        across += correlations[..., :-1]
        energy += np.einsum("ij,ij->i", regressors, regressors)
    products, explained = np.empty((len(delays), count + 1, count + 1)), across[..., :-1]
    products[:, :-1, :-1] = own - explained @ explained.transpose(0, 2, 1) + np.diag(_RESOLUTION * energy + 1e-200)
    products[:, :-1, -1] = products[:, -1, :-1] = across[..., -1] * factor[-1, -1]
    products[:, -1, -1] = factor[-1, -1] ** 2
    return products


def forward_selection(products: Array, leading: int, steps: int) -> tuple[Array, Array]:
    """Add the regressor that explains most, again and again, beginning with one of the `leading` ones.

    Return the target's squared error after each step, and the regressor that the step added, both (delays, steps).
    """
    every, count = np.arange(len(products)), products.shape[1] - 1
    left, pull = np.einsum("dii->di", products).copy(), products[:, -1].copy()
    floor = _RESOLUTION * left
    factor, chosen, errors = np.zeros((len(products), steps, count + 1)), [], []
    for step in range(steps):
        pivots = np.where(left > floor, left, math.inf)
        best = (pull**2 / pivots)[:, : count if step else leading].argmax(axis=1)
        row = products[every, best] - (factor[every, :step, best][:, None] @ factor[:, :step])[:, 0]
        factor[:, step] = row = row / np.sqrt(pivots[every, best])[:, None]
        left -= row**2
        pull -= row * row[:, -1:]
        chosen.append(best)
        errors.append(np.maximum(left[:, -1], floor[:, -1]))
    return np.transpose(errors), np.transpose(chosen)


def _correlations(regressors: Array, basis: Array) -> Array:
    """Return the product of each regressor with each row of `basis` at each delay, (delays, k, rows)."""
    size, last = fft.next_fast_len(regressors.shape[1], real=True), regressors.shape[1] - basis.shape[1]
    spectra = fft.rfft(basis, size).conj()
    return np.stack([fft.irfft(own * spectra, size)[:, last::-1].T for own in fft.rfft(regressors, size)], axis=1)


def _sliding_gram(regressors: Array, length: int) -> Array:
    """Return the Gram matrix at each delay. One more sample of delay adds a row at the start and drops the last."""
    last = regressors.shape[1] - length
    latest, added, dropped = regressors[:, last:], regressors[:, :last].T[::-1], regressors[:, length:].T[::-1]
    changes = added[:, :, None] * added[:, None] - dropped[:, :, None] * dropped[:, None]
    return np.concatenate([[latest @ latest.T], changes]).cumsum(axis=0)
