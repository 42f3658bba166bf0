"""Whether an input acts on an output within the same sample."""

from typing import Any

import numpy as np

from ..checks import Array, whole_numbers
from ..data.past import excerpt
from ..data.record import iddata
from ..regression.statistics import lagged_products
from ..threads import single_blas_thread
from .lagged import LAGS, RIDGE, SAMPLES, last_columns_matter

# Squares and cubes let the test see through a static nonlinearity at the input.
_POWERS = (1, 2, 3)


def first_lags(data: iddata, nk: Any = None) -> tuple[int, ...]:
    """Return the first lag of each input: `nk` where given, else 0 if it acts on any output at once, or else 1."""
    if nk is not None:
        return whole_numbers(nk, "nk", data.nu)
    return tuple(0 if direct.any() else 1 for direct in find_feedthrough(data).T)


@single_blas_thread()
def find_feedthrough(data: iddata) -> Array:
    """Tell for each output and input whether the present input explains what the past of both does not, (ny, nu).

    A controller that answers within the sample has the same effect, so see `find_feedback` too.
    """
    data, powers = excerpt(data, SAMPLES // 4), len(_POWERS)
    longest = max(map(len, data.experiments))
    reach = max(min(2 * LAGS, len(data) // (10 * (powers * data.nu + 1)), longest // 4), 1)
    parts = [np.hstack([part.u, part.y]) for part in data.experiments if len(part) > reach]
    if not parts:
        return np.ones((data.ny, data.nu), bool)
    stacked = np.concatenate(parts)
    centre, scale = stacked.mean(axis=0), np.where(np.ptp(stacked, axis=0) > 0, stacked.std(axis=0), 1.0)
    lags = [range(reach + 1)] * (powers * data.nu + data.ny) + [range(1)]

    def signals(part: Array) -> list[Array]:
        inputs, outputs = np.split(((part - centre) / scale).T, [data.nu])
        return [*(u**power for u in inputs for power in _POWERS), *outputs, np.ones(len(part))]

    products = np.sum([lagged_products(signals(part), lags, reach) for part in parts], axis=0)
    # The powers of a binary input are collinear.
    products += 100 * RIDGE * len(stacked) * np.eye(len(products))
    places = np.arange(len(products) - 1).reshape(-1, reach + 1)
    inputs, found = places[: powers * data.nu], np.zeros((data.ny, data.nu), bool)
    for i, j in np.ndindex(found.shape):
        (target, *past), present = places[powers * data.nu + i], inputs[powers * j : powers * (j + 1), 0]
        order = [-1, *past, *np.setdiff1d(inputs, present), *present, target]
        found[i, j] = last_columns_matter(products[np.ix_(order, order)], powers, len(stacked) - reach * len(parts))
    return found
