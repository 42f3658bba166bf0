"""The test for feedback: in open loop, an output's noise says nothing about later inputs."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ..checks import Array
from ..regression.noise import gram_factor
from ..regression.statistics import lagged_rows

MOST_SAMPLES = 4096
_INPUT_LAGS, _NOISE_LAGS = 10, 4
_SIGNIFICANCE = 1e-5
# Long records make even a slight nonlinearity significant, so the noise must explain this share of an input's news.
_LEAST_SHARE = 0.005


def starts_against_itself(taps: Array, first_std: float) -> bool:
    """Tell whether the tap at lag 0 is significant, and opposes both the next taps and the rest of the response."""
    return bool(abs(taps[0]) > 4 * first_std and taps[0] * taps[1:4].sum() < 0 and taps[0] * taps[1:].sum() < 0)


def inputs_fed_back(experiments: Sequence[tuple[Array, Array]]) -> list[int]:
    """Return the inputs that earlier innovations help to predict, from pairs of innovations (N,) and inputs (N, nu)."""
    nu = experiments[0][1].shape[1]
    lags = [range(1), *[range(1, _INPUT_LAGS + 1)] * nu, range(1, _NOISE_LAGS + 1), *[range(1)] * nu]
    products, count = np.zeros((sum(map(len, lags)),) * 2), 0
    for noise, inputs in experiments:
        if len(noise) > _INPUT_LAGS:
            u = (inputs[:MOST_SAMPLES] - inputs[:MOST_SAMPLES].mean(axis=0)).T
            rows = lagged_rows([np.ones(u.shape[1]), *u, noise[:MOST_SAMPLES], *u], lags, _INPUT_LAGS)
            products, count = products + rows.T @ rows, count + len(rows)
    freedom = count - len(products)
    if freedom < 20:
        return []
    squares = gram_factor(products)[-nu:] ** 2
    explained = squares[:, -nu - _NOISE_LAGS : -nu].sum(axis=1)
    # An input that its own past predicts to rounding, such as a sum of sines, has no news to explain.
    left = squares[:, -nu:].sum(axis=1) + 1e-7 * products.diagonal()[-nu:]
    chance = special.fdtrc(_NOISE_LAGS, freedom, explained / left * freedom / _NOISE_LAGS)
    return np.flatnonzero((chance < _SIGNIFICANCE) & (explained > _LEAST_SHARE * left)).tolist()
