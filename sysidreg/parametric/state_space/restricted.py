"""The search of `ssest` from a user's model, and within limits on the entries of its matrices."""

from typing import Any

import numpy as np

from ...data.record import iddata
from ...lti.innovations import with_gain
from ...lti.statespace import Realisation
from ..restrictions import NO_START, Restrictions
from .base import dead_samples, joined, unjoined, without_delays
from .innovations import Innovations, Signals
from .innovations_fit import Fit
from .kalman import KalmanEstimate
from .paths import Paths

# The search is repeated under the covariance of its errors, which settles within so many rounds.
_ROUNDS = 3


def start_of(model: Any, data: iddata, order: int | None, nk: Any) -> tuple[Realisation, Paths]:
    """Return the innovations form of a model to start from, without its dead time, and its paths."""
    if not isinstance(model, KalmanEstimate) or "nk" not in (model := model._discrete or model).report:
        raise TypeError("start must be an estimate of ssest or n4sid, or a dict of entries such as {'A[0,0]': 0.9}.")
    model._for_data(data)
    n, paths = model.report.order, Paths.reported(model.report)
    if order not in (None, n) or (nk is not None and Paths.given(nk, data) != paths):
        raise ValueError(f"start has order = {n} and nk = {paths.nk}. Leave order and nk out, or give the same.")
    return with_gain(without_delays(model._realise(), dead_samples(paths.nk), paths.inputs), model.K[:n]), paths


def entry_names(system: Realisation, nk: tuple[int, ...]) -> dict[str, int]:
    """Return the flat place in the joined matrices of each entry that can be estimated."""
    n, nu, whole = len(system.A), len(nk), joined(system)
    A, inputs, C, D = unjoined(np.arange(whole.size).reshape(whole.shape), n)
    blocks = {"A": A, "B": inputs[:, :nu], "C": C, "D": D[:, :nu], "K": inputs[:, nu:]}
    entries = ((letter, index, place) for letter, block in blocks.items() for index, place in np.ndenumerate(block))
    return {f"{letter}[{i},{j}]": place for letter, (i, j), place in entries if letter != "D" or nk[j] == 0}


def restricted_fit(signals: Signals, first: Fit, restrictions: Restrictions) -> Fit:
    """Search all entries that are not fixed, in the basis of the `first` fit.

    The changes of basis that the fixed entries leave open do not show in the errors, so no step goes along them.
    """
    places = entry_names(first.system, signals.nk)
    restrictions.require_among(list(places))
    if (box := restrictions.box(list(places))) is None:
        return first.refined()
    flat, whole = np.array([*places.values()]), joined(first.system)
    box = box.scaled(joined(signals.scaled(unjoined(np.ones_like(whole), len(first.system.A)))).ravel()[flat])
    whole.flat[flat] = box.starts([whole.flat[flat]])[0]
    flat, box = flat[box.free], type(box)(box.lower[box.free], box.upper[box.free], np.full(box.free.sum(), np.nan))
    system, covariance = unjoined(whole, len(first.system.A)), first.covariance
    for _ in range(_ROUNDS):
        structure = Innovations(signals, system, covariance, flat)
        if np.any(np.delete(joined(structure.start) != whole, flat)):
            raise ValueError(NO_START)
        point = box.minimum(structure.evaluate, [structure.x])
        system, covariance = structure.system(point.x), structure.error_covariance(point)
    return Fit(structure, point, covariance)
