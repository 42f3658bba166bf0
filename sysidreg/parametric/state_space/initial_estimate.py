"""The regularized model of high order behind `ssregest`, and what it tells of feedthrough and feedback."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ...checks import Array
from ...data.record import iddata
from ...lti.reduction import Balanced, balance
from ...regression.arx import residuals
from ...regression.equation import segments
from ...regression.least_squares import lagged, triangle
from ...structure.long_arx import LongArx, fit_long_arx
from ..polynomial.idpoly import observer_form

_LAGS = 80
_TESTED_SAMPLES, _TESTED_LAGS = 5000, 10
_SIGNIFICANCE = 1e-4
# Long records make anything significant, so feedback must also explain this share of an input's news.
_LEAST_SHARE = 0.02


class PilotSystem(NamedTuple):
    """The pilots of all outputs as one balanced system, less the dead time in `nk`.

    `balanced` is stable. Where the ARX pilots are not, they are `unstable`, and FIR pilots stand in for them.
    """

    balanced: Balanced
    nk: tuple[int, ...]
    feedback: bool
    unstable: Balanced | None


def pilot_system(data: iddata, nk: tuple[int, ...] | None, order: int, offset: bool) -> PilotSystem:
    """Fit pilots with at least the lags that `order` states need. Without `nk`, choose between 0 and 1."""

    def fitted(delays: Sequence[int], recursive: bool = True) -> list[LongArx]:
        lags = dict.fromkeys(range(data.ny * recursive), 1) | dict(enumerate(delays, start=data.ny))
        least = math.ceil(2 * order / data.ny) if recursive else _LAGS
        return [fit_long_arx(data, i, lags, least, offset, _LAGS) for i in range(data.ny)]

    delays = nk or tuple(int(not direct) for direct in _feedthrough(data))
    pilots = fitted(delays)
    feedback = _has_feedback(data, pilots)
    if feedback and nk is None and 0 in delays:
        # What looked like feedthrough is more likely the controller.
        pilots = fitted(delays := (1,) * data.nu)
    balanced, unstable = _balanced(data, pilots, delays)
    if unstable:
        return PilotSystem(_balanced(data, fitted(delays, recursive=False), delays)[0], delays, feedback, balanced)
    return PilotSystem(balanced, delays, feedback, None)


def _balanced(data: iddata, pilots: list[LongArx], delays: tuple[int, ...]) -> tuple[Balanced, bool]:
    """Balance the pilots, weighted by the noise and the size of the inputs, and tell whether they are unstable."""
    length = max(len(term.lags) for term in pilots[0].equation.terms) + 1
    skipped = [0] * data.ny + [max(delay - 1, 0) for delay in delays]
    rows = [[pilot.polynomial(signal)[first:] for signal, first in enumerate(skipped)] for pilot in pilots]
    table = np.array([[np.pad(entry, (0, length - len(entry))) for entry in row] for row in rows])
    outputs = np.array([pilot.noise_variance for pilot in pilots]) ** -0.5
    records = data.with_history().experiments
    inputs = np.concatenate([np.vstack([part.inputs_before(1), part.u]) for part in records]).std(axis=0)
    recursion = table[:, : data.ny] * np.outer(outputs, 1 / outputs)[..., None]
    A = np.eye(data.ny)[..., None] * np.eye(1, length) - recursion
    system = observer_form(A, table[:, data.ny :] * np.outer(outputs, inputs)[..., None])
    radius, longest = np.abs(np.linalg.eigvals(system.A)).max(initial=0.5), max(map(len, data.experiments))
    unstable = bool(radius > 1 + max(0.005, 10 / longest))
    if not unstable:
        # A drift or an integrator can leave a pole just outside.
        system = system._replace(A=system.A * min(1, 0.9999 / radius))
    return balance(system)._replace(weights=(outputs, inputs)), unstable


def _feedthrough(data: iddata) -> list[bool]:
    """Tell for each input whether it shows in an output of the same sample, beyond what the past explains."""
    records = [np.vstack([part.u[:_TESTED_SAMPLES].T, part.y[:_TESTED_SAMPLES].T]) for part in data.experiments]
    factor, count, freedom = _news(records, data.nu + data.ny)
    now, found = factor[count:, count:], []
    for j in range(data.nu):
        others = [now[:, k] for k in range(data.nu) if k != j]
        tails = (triangle([*others, now[:, j], now[:, i]])[-2:, -1] ** 2 for i in range(data.nu, len(now)))
        found.append(any(_is_significant(gain, left, 1, freedom) for gain, left in tails))
    return found


def _has_feedback(data: iddata, pilots: list[LongArx]) -> bool:
    """Tell whether the pilots' past errors foretell an input, which in open loop they cannot."""
    equation = pilots[0].equation
    records = []
    for segment in segments(data[: _TESTED_SAMPLES + equation.reach], equation):
        errors = [residuals(pilot.equation, pilot.filters, segment) for pilot in pilots]
        records.append(np.vstack([segment.signals[data.ny :, segment.lead :], errors]))
    factor, count, freedom = _news(records, data.nu)
    first = count * data.nu // (data.nu + data.ny)
    for squares in factor[:, count:].T ** 2:
        gain, left = squares[first:count].sum(), squares[count:].sum()
        share = 1 - left / (left + gain + 1e-300) * (freedom + count - first) / freedom
        if _is_significant(gain, left, count - first, freedom) and share > _LEAST_SHARE and left > 1e-6 * squares.sum():
            return True
    return False


def _news(records: list[Array], present: int) -> tuple[Array, int, int]:
    """Factor the past of all signals, then the `present` first ones; also return the past's size and the freedom."""
    longest, signals = max(rows.shape[1] for rows in records), len(records[0])
    reach = int(np.clip(longest // (15 * signals), 1, _TESTED_LAGS))
    usable = [rows - rows.mean(axis=1, keepdims=True) for rows in records if rows.shape[1] > reach]
    factors = []
    for rows in usable:
        past = [column for row in rows for column in lagged(row, range(1, reach + 1), reach)]
        factors.append(triangle([np.ones(len(past[0])), *past, *rows[:present, reach:]])[1:, 1:])
    freedom = sum(rows.shape[1] - reach - 1 for rows in usable) - reach * signals - present
    return triangle(list(np.concatenate(factors).T)), reach * signals, max(freedom, 1)


def _is_significant(gain: float, left: float, count: int, freedom: int) -> bool:
    return bool(special.fdtrc(count, freedom, gain / count / (left / freedom + 1e-300)) < _SIGNIFICANCE)
