"""The test for nonlinearity: what squares and cubes of the signals add to a long ARX model."""

from typing import NamedTuple

import numpy as np
from scipy import signal

from ..checks import Array
from ..data.past import excerpt, longest_span
from ..data.record import iddata
from ..lti.filters import stabilised
from ..structure.excitation import find_excitation
from ..structure.lagged import EXACT, LAGS, SAMPLES, LaggedFit


class Nonlinearity(NamedTuple):
    """The share of the linear model's error that the powers evidently remove, and whether that model is exact."""

    share: float
    is_exact: bool


def find_nonlinearity(data: iddata, delays: list[int], fed_back: Array) -> Nonlinearity:
    """Test the one output of `data`, with powers of the inputs and of the linear model's free run."""
    data = excerpt(data, 4 * SAMPLES)
    order = int(np.clip(max(map(len, data.experiments)) // (15 * (1 + data.nu)), 2, 2 * LAGS))
    # At lag 0, an input that is `fed_back` would explain the output by the controller's law.
    spans = [range(first, first + order + 1) for first in np.maximum(np.subtract(delays, order // 2), fed_back)]
    lags = [range(1, order + 1), *spans]
    records = [np.vstack([part.y.T, part.u.T]) for part in data.experiments]
    centre, scale = (reduce(np.hstack(records), axis=1)[:, None] for reduce in (np.mean, np.std))
    records = [(rows - centre) / (scale + 1e-300) for rows in records]
    arx = LaggedFit([[rows[0], *rows] for rows in records], lags)
    (feedback, *numerators), error, _ = arx.solve(len(lags))
    stable, with_powers = stabilised(np.append(1.0, -feedback), 1 - 1 / longest_span(data)), []
    drives = [np.pad(b, (span.start, 0)) for b, span in zip(numerators, spans, strict=True)]
    for y, *inputs in records:
        linear = np.sum([signal.lfilter(b, stable, u - u[0]) for b, u in zip(drives, inputs, strict=True)], axis=0)
        linear += np.mean(y - linear)
        with_powers.append([y, y, *inputs, linear, *(z**power for z in (*inputs, linear) for power in (2, 3))])
    recent = [range(order + 1)]
    test = LaggedFit(with_powers, lags + recent + [span for span in spans + recent for _ in (2, 3)])
    gain = test.improvement(len(lags) + 1)
    # Over a single step, powers of the response can stand for any function of time.
    can_tell = sum(excitation.moves for excitation in find_excitation(data)) > 1
    return Nonlinearity(gain.share * (gain.is_evident and can_tell), bool(error < EXACT * arx.products[0, 0]))
