"""State-space models from a regularized fit of high order."""

import math
from typing import Any

import numpy as np

from ...checks import Array, flag, one_of, whole_numbers
from ...data.record import iddata
from ...data.suitability import require_informative
from ...lti.reduction import Balanced
from ...lti.statespace import Realisation
from ...models.unmeasured import ignoring_filled
from ...regression.equation import Segment
from ...structure.feedback import find_feedback
from ...threads import single_blas_thread
from ..base import noise_fields
from ..plausibility import warn_if_drift_dominates
from ..search import Point
from .black_box import BlackBox, candidate_orders
from .initial_estimate import initial_estimate, input_delays, of_order
from .modal import Modal
from .refinement import Refinement


class ssregest(BlackBox):
    """Estimate a discrete state-space model: a regularized ARX model of high order, reduced and then refined.

    Parameters
    ----------
    data : iddata
    order : int, optional
        The number of states, beside those that hold a dead time. Left out, the data choose it, up to 20.
    nk : int or sequence of int, optional
        The delay of each input; 0 is direct feedthrough. Left out, the data choose it, up to 1,000 samples.
    focus : {"auto", "simulation", "prediction"}
        Minimise the plain error of the free run, or weight it by a model of coloured noise, drift and hum, as a
        closed loop needs. "auto" does the second unless it costs the free run much.
    offset : bool
        Estimate a constant on each output together with the dynamics.

    Examples
    --------
    >>> import sysidreg as sr
    >>> from sysidreg.plants.banks import Plant
    >>> model = sr.ssregest(Plant([0, 1, 0.5], [1, -1.5, 0.7]).record(1000, snr=30, seed=0))
    >>> model
    ssregest: u1 -> y1, 2 states, Ts unspecified
    >>> np.poly(model.A).round(2)
    array([ 1. , -1.5,  0.7])
    """

    @single_blas_thread()
    @ignoring_filled
    def __init__(
        self, data: iddata, order: int | None = None, *, nk: Any = None, focus: str = "auto", offset: bool = True
    ) -> None:
        require_informative(data, 20)
        focus, offset = one_of(focus, "focus", ("auto", "simulation", "prediction")), flag(offset, "offset")
        nk = input_delays(data, offset) if nk is None else whole_numbers(nk, "nk", data.nu)
        orders = candidate_orders(data, order, max(nk))
        balanced, unstable = initial_estimate(data, nk, order or 0, offset)
        search = Refinement(data, Modal(orders[-1], data.ny, nk, offset), orders, balanced)
        best = search.best(focus)
        if unstable and (focus == "prediction" or (focus == "auto" and _needs_instability(data, best.point, unstable))):
            self._take_unrefined(data, unstable, nk, orders, offset)
            return
        structure, point, parts, _ = best
        warn_if_drift_dominates(data, point, data.output_names)

        spread, scores = point.spread(), np.array(list(search.scores.values()))
        self._take(data, [structure.system(point.x + column) for column in (0, *spread.T)], nk)
        self._assign(
            offset=_offsets(structure.system(point.x), point, parts) * offset,
            **noise_fields([point], [spread.shape[1]], data.Ts),
        )
        self._conclude(
            data,
            "ssregest",
            spread.shape[1] / data.ny + offset * len(parts),
            order=structure.order,
            nk=nk,
            hankel_singular_values=balanced.singular_values,
            **({"order_scores": scores - scores.min()} if len(scores) else {}),
            focus="prediction" if any(noise.weights for noise in point.noise) else "simulation",
            start="at rest" if all(segment.at_rest for segment in parts) else "estimated",
        )

    def _take_unrefined(self, data: iddata, arx: Balanced, nk: tuple[int, ...], orders: range, offset: bool) -> None:
        """An unstable model has no free run to fit, so the reduced long ARX model is the estimate."""
        lasting, values = arx.orders[0], arx.singular_values
        # That model is scaled to its noise, which hides states of a lower Hankel singular value.
        visible = lasting + int(np.sum(values > 10 / math.sqrt(len(data))))
        order = orders[0] if len(orders) == 1 else max(min(visible, orders[-1]), lasting)
        self._take(data, [of_order(arx, order)], nk)
        y, u = (np.concatenate([getattr(part, name) for part in data.experiments]).mean(axis=0) for name in "yu")
        level = y - np.reshape(self.dcgain(), (data.ny, data.nu)) @ u
        self._assign(offset=level * offset, noise_variance=arx.weights[0] ** -2.0)
        entries = {"order": order, "nk": nk, "hankel_singular_values": values, "focus": "unrefined"}
        self._conclude(data, "ssregest", order * (data.nu + data.ny) / data.ny, **entries)


def _needs_instability(data: iddata, stable: Point, arx: Balanced) -> bool:
    """Tell whether a stable model fails on a record whose long ARX model is unstable.

    That model can be unstable by chance. A plant that is shows it in a loop, or by predicting far better.
    """
    errors = np.reshape([np.mean(own**2) for own in stable.disturbances], (data.ny, -1)).mean(axis=1)
    predicts_worse = np.all(stable.variance > 2 * arx.weights[0] ** -2.0)
    return bool(np.any(errors > stable.power / 4) and (predicts_worse or find_feedback(data).any()))


def _offsets(system: Realisation, point: Point, parts: list[Segment]) -> Array:
    ny, centre = len(system.D), np.mean([segment.centre for segment in parts], axis=0)
    return point.offsets.reshape(ny, -1).mean(axis=1) + centre[:ny] - system.at(np.ones(1))[..., 0].real @ centre[ny:]
