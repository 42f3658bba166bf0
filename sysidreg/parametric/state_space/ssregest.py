"""State-space models from a regularized fit of high order."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from ...checks import Array, flag, one_of, warn, whole_number, whole_numbers
from ...data.record import iddata
from ...data.suitability import require_informative
from ...lti.realise import from_taps
from ...lti.reduction import Balanced
from ...lti.statespace import Realisation
from ...models.base import labels_of
from ...models.linear import idss
from ...models.unmeasured import ignoring_filled
from ...regression.equation import Equation, Segment, Term, layouts
from ...threads import single_blas_thread
from ..search import Point, better_start, minimise
from .base import StateSpaceEstimate, joined, matrix_fields
from .initial_estimate import pilot_system
from .modal import Modal

MOST_STATES, _MOST_CHOSEN_STATES = 60, 20
# The order search ends after so many orders in a row that are no better.
_PATIENCE = 3
# Orders are compared at optima that are only this precise, on the scale of -2 log likelihood.
_ROUGHLY = 1.0
# A mode is slow if the record holds fewer than this many of its time constants.
_SLOW_MODE = 10


class ssregest(StateSpaceEstimate):
    """Estimate a discrete state-space model: a regularized ARX model of high order, reduced and then refined.

    Parameters
    ----------
    data : iddata
    order : int, optional
        The number of states, beside those that hold a dead time. Left out, the data choose it, up to 20.
    nk : int or sequence of int, optional
        The delay of each input; 0 is direct feedthrough. Left out, it is 0 where the data show feedthrough and no
        feedback, and otherwise 1.
    focus : {"auto", "simulation", "prediction"}
        Minimise the error of the free run, or weight it by an autoregressive noise model, as a closed loop needs.
        "auto" does the second where the inputs depend on past outputs.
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
        given = None if nk is None else whole_numbers(nk, "nk", data.nu)
        orders = _orders(data, order, max(given or [1]))
        pilot = pilot_system(data, given, order or 0, offset)
        weighted = focus == "prediction" or (focus == "auto" and pilot.feedback and not pilot.unstable)
        fit = _Refinement(data, Modal(orders[-1], data.ny, pilot.nk, offset), weighted)
        if pilot.unstable and focus != "simulation":
            if weighted or not fit.explains_most(pilot.balanced, orders[-1]):
                self._take_unrefined(data, pilot.unstable, pilot.nk, orders, offset)
                return
            warn(
                "The best predictor of these data is unstable, yet a stable model reproduces them, so the estimate is "
                "stable. If the plant is not, pass focus='prediction'; if it is, focus='simulation'."
            )
        structure, point, scores = fit.best_of(pilot.balanced, orders)
        point, parts = fit.finished(structure, point)

        spread, system = point.spread(), _with_delays(structure.system(point.x), pilot.nk)
        moved = (_with_delays(structure.system(point.x + column), pilot.nk) for column in spread.T)
        plain = structure.evaluate([parts] * data.ny, point.x) if weighted else point
        self._take(data, system, [joined(other) - joined(system) for other in moved])
        self._assign(
            offset=_offsets(system, plain, parts) * offset,
            noise_polynomials=tuple(colour.copy() for colour in plain.colours),
            noise_variance=plain.innovation_variance(),
        )
        self._conclude(
            data,
            "ssregest",
            plain.squared_error,
            spread.shape[1] / data.ny + offset * len(parts),
            order=structure.order,
            nk=pilot.nk,
            hankel_singular_values=pilot.balanced.singular_values,
            **({"order_scores": scores - scores.min()} if order is None else {}),
            focus="prediction" if weighted else "simulation",
            start="at rest" if all(segment.at_rest for segment in parts) else "estimated",
        )

    def sample(self, count: int, seed: Any = None) -> list[Any]:
        """Draw `count` models whose responses scatter like the bands, with this offset and up to twice the states.

        Matrices that nearly cancel are too uncertain to be drawn themselves, so the change is taken to first order.
        """
        # To first order a slow pole would double and get a zero beside it, which can make any loop around it unstable.
        radius, system = 1 - _SLOW_MODE / self.report.get("samples", np.inf), self._realise()
        return [
            idss._like(moved, system.towards(moved._realise(), lambda pole: abs(pole) > radius))
            for moved in super().sample(count, seed)
        ]

    def _take(self, data: iddata, system: Realisation, slopes: list[Array]) -> None:
        """Set the matrices, whose uncertain entries are the parameters."""
        fields, n = matrix_fields(system, slopes), len(system.A)
        spots = zip(*np.unravel_index(fields["_places"], joined(system).shape), strict=True)
        names = (f"{'ABCD'[2 * (r >= n) + (c >= n)]}[{r - n * (r >= n)},{c - n * (c >= n)}]" for r, c in spots)
        values = joined(system).ravel()[fields["_places"]]
        self._assign(**labels_of(data), **fields, _names=tuple(names), _values=values, spread=fields["_matrix_spread"])

    def _take_unrefined(self, data: iddata, pilot: Balanced, nk: tuple[int, ...], orders: range, offset: bool) -> None:
        """An unstable model has no free run to fit, so the reduced pilot is the estimate."""
        lasting, values = pilot.orders[0], pilot.singular_values
        # The pilot is scaled to its noise, which hides states of a lower Hankel singular value.
        visible = lasting + int(np.sum(values > 10 / math.sqrt(len(data))))
        order = orders[0] if len(orders) == 1 else max(min(visible, orders[-1]), lasting)
        system = _with_delays(_of_order(pilot, order), nk)
        self._take(data, system, [])
        y, u = (np.concatenate([getattr(part, name) for part in data.experiments]).mean(axis=0) for name in "yu")
        level = y - system.at(np.ones(1))[..., 0].real @ u
        self._assign(offset=level * offset, noise_variance=pilot.weights[0] ** -2.0)
        count = order * (data.nu + data.ny) / data.ny
        entries = {"order": order, "nk": nk, "hankel_singular_values": values, "focus": "unrefined"}
        self._conclude(data, "ssregest", self.noise_variance, count, **entries)


class _Refinement:
    """Turns reduced models into minima of the output error."""

    def __init__(self, data: iddata, structure: Modal, weighted: bool) -> None:
        """`structure` has the highest order that will be asked for."""
        self.structure, self.weighted, (order, ny, nk, offset) = structure, weighted, structure
        terms = tuple(Term(ny + j, range(delay, max(delay, 1) + 2), order * (j == 0)) for j, delay in enumerate(nk))
        self.parts, self.rivals, self.at_rest = layouts(data, Equation(0, terms, 0, 0, offset))

    def explains_most(self, balanced: Balanced, order: int) -> bool:
        """Tell whether the free run of a pilot leaves less than a tenth of each output's variance."""
        point = self._unrefined(balanced, order)
        return bool(np.all(point.squared_error < 0.1 * point.power))

    def _unrefined(self, balanced: Balanced, order: int) -> Point:
        structure = self.structure._replace(order=order)
        return structure.evaluate([self.parts] * structure.ny, structure.packed(_of_order(balanced, order)))

    def best_of(self, balanced: Balanced, orders: range) -> tuple[Modal, Point, Array]:
        """Return the best order's structure and optimum, and the score of each order tried."""
        parts, scores, close = self.parts, [], False
        reachable = self._unrefined(balanced, orders[-1]).squared_error if len(orders) > 1 else 0.0
        for order in orders:
            structure = self.structure._replace(order=order)
            point = self._search(structure, parts, structure.packed(_of_order(balanced, order)))
            if len(orders) == 1:
                return structure, point, np.zeros(1)
            scores.append(_score(point))
            if scores[-1] <= min(scores):
                best = structure, point
            # A plant with several resonances gains nothing from the first few states.
            close = close or float(np.mean(np.log(point.squared_error / (reachable + 1e-18 * point.power)))) < 0.2
            if close and len(scores) - np.argmin(scores) > _PATIENCE:
                break
        return *best, np.array(scores)

    def finished(self, structure: Modal, point: Point) -> tuple[Point, list[Segment]]:
        """Return the optimum from the kind of start that the data prefer, and the segments that it holds for."""
        if self.rivals and not self.weighted:
            rival = better_start(point, self.at_rest, partial(structure.evaluate, [self.rivals] * structure.ny))
            if rival is not None:
                return rival, self.rivals
        return point, self.parts

    def _search(self, structure: Modal, parts: list[Segment], x: Array) -> Point:
        plain = partial(structure.evaluate, [parts] * structure.ny)
        point = plain(x)
        if not self.weighted:
            return minimise(plain, point, stall=_ROUGHLY)
        for _ in range(3):
            whitened = [[_whitened(segment, colour) for segment in parts] for colour in plain(point.x).colours]
            evaluate = partial(structure.evaluate, whitened)
            point = minimise(evaluate, evaluate(point.x), stall=_ROUGHLY)
        return point


def _orders(data: iddata, order: int | None, delay: int) -> range:
    rows = max(map(len, data.experiments)) - delay - 2
    supported = min(rows // 3, data.ny * (len(data) - len(data.experiments) * delay) // (2 * (data.nu + 2 * data.ny)))
    if order is not None and whole_number(order, "order", 1) > MOST_STATES:
        raise ValueError(f"order = {order} passes the limit of {MOST_STATES}. nk takes a dead time at no cost.")
    if supported < (order or 1) or rows < 12:
        raise ValueError(f"Too few samples: with this delay the data support {max(supported, 0)} states at most.")
    return range(int(order), int(order) + 1) if order else range(1, min(supported, _MOST_CHOSEN_STATES) + 1)


def _of_order(balanced: Balanced, order: int) -> Realisation:
    """Truncate, and add idle states where the pilot has too few."""
    system = balanced.truncated(order)
    missing, (ny, nu) = order - len(system.A), system.D.shape
    idle = np.diag(np.linspace(0.1, 0.6, missing)), np.ones((missing, nu)) / balanced.weights[1]
    return system.plus(Realisation(*idle, np.zeros((ny, missing)), np.zeros((ny, nu))))


def _score(point: Point) -> float:
    """Return BIC with Takeuchi's count of the parameters, which grows with the colour of the errors."""
    jacobian, spread = point.linearised[0], point.spread()
    count = max(float(np.sum((jacobian @ spread) ** 2)), spread.shape[1], 1)
    independent = point.freedom.sum() * max(spread.shape[1], 1) / count
    # Below this level the precision of the search decides, not the order.
    floor = 1e-18 * point.power
    return (
        point.freedom.mean() * float(np.log(point.squared_error + floor).sum()) + max(math.log(independent), 2) * count
    )


def _whitened(segment: Segment, polynomial: Array) -> Segment:
    signals = np.array([np.convolve(row, polynomial)[: len(row)] for row in segment.signals])
    spoiled = 0 if segment.at_rest else min(len(polynomial) - 1, segment.rows // 4)
    return segment._replace(signals=signals[:, spoiled:])


def _with_delays(system: Realisation, nk: tuple[int, ...]) -> Realisation:
    if max(nk) <= 1:
        return system
    lines = [from_taps(np.eye(max(delay, 1))[None, None, -1]) for delay in nk]
    return system.after(Realisation(*(linalg.block_diag(*matrices) for matrices in zip(*lines, strict=True))))


def _offsets(system: Realisation, point: Point, parts: list[Segment]) -> Array:
    ny, centre = len(system.D), np.mean([segment.centre for segment in parts], axis=0)
    levels = np.reshape([weights[-1:].sum() for weights in point.coefficients], (ny, -1)).mean(axis=1)
    return levels + centre[:ny] - system.at(np.ones(1))[..., 0].real @ centre[ny:]
