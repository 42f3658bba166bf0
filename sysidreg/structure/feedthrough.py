"""Whether a nonlinear model keeps lag 0. With it, python-control refuses a static feedback loop as algebraic."""

import math
from typing import Any

import numpy as np
from scipy import stats

from ..checks import Array, whole_numbers
from ..data.record import iddata
from ..regression.statistics import lagged_products
from ..threads import single_blas_thread

_MOST_LAGS = 20
_MOST_ROWS = 50_000
_POWERS = (1, 2, 3)
_FALSE_ALARMS = 1e-5
# On a long record any flaw of the test's own model is significant, so lag 0 must also explain this share.
_LEAST_SHARE = 0.02


def first_lags(data: iddata, nk: Any = None) -> tuple[int, ...]:
    """Return the first lag of each input: `nk` where given, else 0 if the data support it, and otherwise 1.

    Each output is regressed on its own past and on powers of the past inputs. An input keeps lag 0 if its
    present value and powers explain a significant part of what is left, for any output.
    """
    if nk is not None:
        return whole_numbers(nk, "nk", data.nu)
    with single_blas_thread():
        direct = np.any([_acts_at_once(data, output) for output in range(data.ny)], axis=0)
    return tuple(0 if acts else 1 for acts in direct)


def _acts_at_once(data: iddata, output: int) -> Array:
    longest = max(map(len, data.experiments))
    reach = max(min(_MOST_LAGS, len(data) // (40 * data.nu), longest // 4), 1)
    share = max(_MOST_ROWS // len(data.experiments), 10 * reach)
    parts = [np.column_stack([p.u[:share], p.y[:share, output]]) for p in data.experiments if len(p) > reach]
    if not parts:
        return np.ones(data.nu, bool)
    stacked = np.concatenate(parts)
    centre, scale = stacked.mean(axis=0), np.where(np.ptp(stacked, axis=0) > 0, stacked.std(axis=0), 1.0)
    lags = [range(reach + 1)] * (len(_POWERS) * data.nu) + [range(1), range(reach + 1)]

    def signals(part: Array) -> list[Array]:
        *inputs, y = ((part - centre) / scale).T
        return [u**power for u in inputs for power in _POWERS] + [np.ones(len(y)), y]

    products = np.sum([lagged_products(signals(part), lags, reach) for part in parts], axis=0)
    # The powers of a binary input are collinear.
    products += 1e-9 * len(stacked) * np.eye(len(products))
    target = len(products) - reach - 1

    def squared_error(left_out: Array) -> float:
        order = [*np.setdiff1d(np.arange(len(products)), [*left_out, target]), target]
        return np.linalg.cholesky(products[np.ix_(order, order)])[-1, -1] ** 2

    present = (reach + 1) * np.arange(len(_POWERS) * data.nu).reshape(data.nu, -1)
    gains = np.log([squared_error(columns) for columns in present]) - math.log(squared_error(np.zeros(0, int)))
    spare_rows = max(len(stacked) - reach * len(parts) - len(products), 1)
    return gains > max(stats.chi2.isf(_FALSE_ALARMS, len(_POWERS)) / spare_rows, _LEAST_SHARE)
