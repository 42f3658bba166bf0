"""The dead time between inputs and outputs."""

import math
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, signal

from ..analysis.compare import spared_samples
from ..checks import Array, warn, whole_number
from ..data.record import iddata
from ..data.suitability import require_informative
from ..deadline import check_deadline
from ..lti.filters import stabilised
from ..regression.statistics import lagged_products
from ..threads import single_blas_thread
from .lagged import RIDGE, partial_out, regular, whitener_from_rest

_ORDERS = (1, 2, 3, 4, 6)
_HIGHEST_RESTART = 3
_PASSES = 5
_MOST_DEFAULT_DELAY = 300
_MOST_LAGS = 5000
_MOST_SAMPLES = 50_000


class _Signals(NamedTuple):
    """One experiment's output and inputs in rows, of which the first `reach` samples only serve as history."""

    rows: Array
    reach: int
    at_rest: bool


class _Fit(NamedTuple):
    score: float
    delays: list[int]
    poles: Array


def delayest(data: iddata, max_delay: int | None = None) -> Any:
    """Estimate the delay nk from each input to each output, in samples.

    Low-order models with coloured noise are fitted at every delay, and BIC picks among them. As in MATLAB, a
    sampled plant without dead time has nk = 1. Of a long experiment, the 50,000 samples with the most
    movement in the inputs are used.

    Parameters
    ----------
    data : iddata
    max_delay : int, optional
        The longest delay to try. By default a quarter of the record, and at most 300 samples.

    Returns
    -------
    int or ndarray
        An int for one input and one output, else (ny, nu).

    Examples
    --------
    >>> import sysidreg as sr
    >>> u = sr.idinput(500, "prbs", seed=0)
    >>> y = signal.lfilter([0, 0, 0, 0, 0.2], [1, -0.8], u) + np.random.default_rng(0).normal(0, 0.1, 500)
    >>> delayest(sr.iddata(y, u))
    4
    """
    require_informative(data, 20)
    limit = default_limit(data) if max_delay is None else whole_number(max_delay, "max_delay", 1)
    most = min(_longest(data) - 10, _MOST_LAGS // data.nu)
    if limit > most:
        raise ValueError(f"max_delay = {limit} is too long. It counts samples, and these data allow {most}.")
    delays = np.array([delays_of(data[:, i], limit) for i in range(data.ny)])
    for name in np.array(data.output_names)[delays.max(axis=1) == limit]:
        warn(f"The delay of {str(name)!r} is the longest that was tried, {limit}. Raise max_delay.")
    return int(delays[0, 0]) if delays.size == 1 else delays


def default_limit(data: iddata) -> int:
    return min(_longest(data) // 4, _MOST_DEFAULT_DELAY, _MOST_LAGS // data.nu)


@single_blas_thread()
def delays_of(data: iddata, limit: int) -> list[int]:
    """Return the delay from each input to the one output."""
    orders = [order for order in _ORDERS if order == 1 or 10 * order * (data.nu + 1) <= len(data)]
    experiments = _prepared(data, limit + orders[-1])
    fits: list[_Fit] = []
    for order in orders:
        starts = [np.ones(1)]
        if fits and order <= _HIGHEST_RESTART and (apparent := min(fits[-1].delays)) > 2:
            # A lag passes for dead time in a model of lower order, and the iterations do not leave that optimum.
            starts += [np.convolve(fits[-1].poles, [1, -math.exp(-1 / (share * apparent))]) for share in (0.3, 1)]
        fits.append(min((_search(experiments, order, limit, poles) for poles in starts), key=attrgetter("score")))
    return min(fits, key=attrgetter("score")).delays


def _longest(data: iddata) -> int:
    return max(len(part) + part.history for part in data.experiments)


def _prepared(data: iddata, reach: int) -> list[_Signals]:
    experiments, rested = [], []
    for part in data.experiments:
        part = _busiest(part[spared_samples(part, reach) :], _MOST_SAMPLES)
        y = part.with_history().y[-len(part) - reach :]
        y = np.pad(y, ((len(part) + reach - len(y), 0), (0, 0)), "edge")
        rows = np.hstack([y, np.concatenate([part.inputs_before(reach), part.u])]).T
        experiments.append(rows - rows[:, :1])
        rested.append(part.past is not None and part.history <= reach)
    scale = np.max([np.abs(rows).max(axis=1) for rows in experiments], axis=0)
    scale = np.where(scale > 0, scale, 1)[:, None]
    return [_Signals(rows / scale, reach, at_rest) for rows, at_rest in zip(experiments, rested, strict=True)]


def _busiest(record: iddata, length: int) -> iddata:
    """Return the stretch of a long record in which all inputs move the most, with the answer to their last move."""
    if len(record) <= length:
        return record
    moved = np.abs(np.diff(record.u, axis=0, prepend=record.inputs_before(1))).cumsum(axis=0)
    half = length // 2
    shares = (moved[half:] - moved[:-half]) / (moved[-1] + 1e-300)
    first = min(int(np.argmax(np.sqrt(shares).sum(axis=1))), len(record) - length)
    return record[max(first - half // 10, 0) :][:length]


def _search(experiments: list[_Signals], order: int, limit: int, poles: Array) -> _Fit:
    """Return the model A y = B u of one order with the lowest BIC, by Steiglitz-McBride iterations from `poles`."""
    nu, width = len(experiments[0].rows) - 1, limit + order + 1
    count = sum(rows.shape[1] - reach for rows, reach, _ in experiments)
    starts = order + 1 + width * np.arange(nu)
    windows, whitener, best = [range(0)] * nu, np.ones(1), _Fit(math.inf, [0] * nu, poles)
    for _ in range(_PASSES):
        check_deadline()
        products = np.sum([_filtered_products(signals, whitener, poles, order, width) for signals in experiments], 0)
        for j in [*range(nu), *range(nu - 1)]:
            others = [starts[k] + lag for k in range(nu) if k != j for lag in windows[k]]
            own = [0, *range(starts[j], starts[j] + width)]
            windows[j] = _best_window(partial_out(products, own, [*range(1, order + 1), *others]), order + 1, count)
        columns = [*range(1, order + 1), *(starts[j] + lag for j in range(nu) for lag in windows[j])]
        theta = np.zeros(len(products))
        theta[columns] = np.linalg.solve(regular(products[np.ix_(columns, columns)]), products[columns, 0])
        poles = stabilised(np.append(1.0, -theta[1 : order + 1]), 1 - 1 / count)
        errors = [_output_error(signals, theta, poles) for signals in experiments]
        whitener = whitener_from_rest(errors)
        variance = np.mean(np.concatenate([signal.lfilter(whitener, 1, error) for error in errors]) ** 2)
        score = count * math.log(variance + RIDGE) + math.log(count) * (len(columns) + len(whitener))
        settled = abs(score - best.score) < 0.1
        best = min(best, _Fit(score, [window.start for window in windows], poles), key=attrgetter("score"))
        if settled:
            break
    return best


def _filtered_products(signals: _Signals, whitener: Array, poles: Array, order: int, width: int) -> Array:
    """Return the products of the filtered, lagged signals, less what an offset and the filter's start explain."""
    rows, reach, at_rest = signals
    # From rest there is no free response, and fitting one would swallow the answer to a step.
    start = signal.lfilter([1.0], poles, signal.unit_impulse(rows.shape[1], reach)) * (not at_rest)
    filtered = [*signal.lfilter(whitener, poles, rows), start, np.ones(rows.shape[1])]
    lags = [range(order + 1), *[range(width)] * (len(rows) - 1), range(min(order + len(whitener), reach)), range(1)]
    products, wanted = lagged_products(filtered, lags, reach), sum(map(len, lags[:-2]))
    return partial_out(products, list(range(wanted)), list(range(wanted, len(products))))


def _best_window(products: Array, longest: int, count: int) -> range:
    """Return the run of an input's lags with the lowest BIC. Row 0 of `products` is the output."""
    first = np.arange(len(products) - longest)
    columns = 1 + first[:, None] + np.arange(longest)
    values = regular(products[columns[..., None], columns[:, None]], products.diagonal()[1:].max())
    # Where the nuisance explains a lag, as it does a sine's or a ramp's, what is left is rounding of either sign.
    values -= 2 * np.minimum(np.linalg.eigvalsh(values)[:, :1, None], 0) * np.eye(longest)
    explained = np.linalg.solve(np.linalg.cholesky(values), products[columns, :1])[..., 0] ** 2
    errors = np.maximum(products[0, 0] - explained.cumsum(axis=1), count * RIDGE)
    # Among equals, as under a periodic input, the shorter delay wins.
    scores = count * np.log(errors) + math.log(count) * np.arange(longest) + 2 * np.log1p(first / 10)[:, None]
    delay, extra = np.unravel_index(np.argmin(scores), scores.shape)
    return range(delay, delay + extra + 1)


def _output_error(signals: _Signals, theta: Array, poles: Array) -> Array:
    """Return (A y - B u) / poles, less an offset and a free response."""
    (y, *inputs), reach, at_rest = signals
    order = len(poles) - 1
    error = np.convolve(y, np.append(1.0, -theta[1 : order + 1]))[reach : len(y)]
    for u, numerator in zip(inputs, theta[order + 1 :].reshape(len(inputs), -1), strict=True):
        lags = np.flatnonzero(numerator)
        error -= sum(numerator[lag] * u[reach - lag : len(u) - lag] for lag in lags)
    drives = np.vstack([error, np.ones(len(error)), np.eye(0 if at_rest else order, len(error))])
    error, *nuisance = signal.lfilter([1.0], poles, drives)
    return error - linalg.lstsq(np.transpose(nuisance), error, lapack_driver="gelsy")[0] @ nuisance
