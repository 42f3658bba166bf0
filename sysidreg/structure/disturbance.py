"""The drift and the hum that an output holds beside any smooth response to the inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..data.past import excerpt, guessed_samples, past_of
from ..data.record import iddata, merge
from ..lti.filters import block_means
from ..regression.least_squares import back_substitute, regress
from .drift import trend_signals, wander_signals
from .hum import hum_signals
from .lagged import LAGS, SAMPLES, input_shapes
from .noise_model import Errors, NoiseModel, fit_noise, regressed


class Disturbance(NamedTuple):
    """The shares of an output's variance in drift and in hum, and the hum's frequency in radians per sample."""

    drift: float
    hum: float
    frequency: float | None


def find_disturbance(data: iddata, output: int, nk: Sequence[int]) -> Disturbance:
    """Fit the noise model of the parametric estimators, beside a flexible response from the delays `nk` on."""
    data = data[:, output]
    found = _disturbance(excerpt(data, SAMPLES // 2), nk)
    # The drift of a long record shows only over all of it.
    if (block := math.ceil(max(map(len, data.experiments)) / (SAMPLES // 2))) > 1:
        parts = [part for part in data.experiments if len(part) > 4 * LAGS * block]
        coarse = merge(*(iddata(block_means(part.y, block), block_means(part.u, block)) for part in parts))
        return found._replace(drift=_disturbance(excerpt(coarse, SAMPLES // 2), [d // block for d in nk]).drift)
    return found


def _disturbance(data: iddata, nk: Sequence[int]) -> Disturbance:
    longest, experiments = max(map(len, data.experiments)), []
    for part in (part for part in data.experiments if len(part) > 4 * LAGS):
        past = past_of(part, min(part.history, longest))
        count = len(part) - guessed_samples(part, max(nk) + longest // 8)
        shapes = input_shapes(np.concatenate([past.u, part.u]) - past.level, nk, longest, min(LAGS, count // 40))
        experiments.append(Errors(part.y[-count:, 0], [np.ones(count)], list(shapes[:, -count:])))
    if not experiments:
        return Disturbance(0.0, 0.0, None)
    noise = fit_noise(experiments).noise
    total = sum(len(part.values) * part.values.var() for part in experiments) + 1e-300
    # Under few moves the slow response is vague, and what it leaves is no drift if an unweighted fit can take it.
    energies = [_energies_beside(experiments, weighting, noise) for weighting in (noise, noise.as_white())]
    drift, hum = np.min(energies, axis=0) / total
    return Disturbance(float(drift), float(hum), noise.hum)


def _energies_beside(experiments: Sequence[Errors], weighting: NoiseModel, noise: NoiseModel) -> Array:
    """Fit the response under the `weighting`, and return the `_energies` of what it leaves."""
    factor = regressed(experiments, weighting).factor
    weights = back_substitute(factor, len(factor) - 1)[:, 0]
    left = [part.values - weights @ np.array(part.shared) for part in experiments]
    return np.sum([_energies(own - own.mean(), noise) for own in left], axis=0)


def _energies(errors: Array, noise: NoiseModel) -> list[float]:
    """Return the energy of the errors' slowest movements if the noise drifts, and that of its hum."""
    count = len(errors)
    slow = [*trend_signals(count), *wander_signals(count, 4)] * noise.drifts
    tones = [] if noise.hum is None else list(hum_signals(noise.hum, count))
    return [float(np.sum((regress(own, errors) @ np.array(own)) ** 2)) if own else 0.0 for own in (slow, tones)]
