"""From subspace estimates to a minimum of the one-step errors, and the choice of the order."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...checks import Array, flag
from ...data.past import seems_rested
from ...data.record import iddata
from ...lti.innovations import predictor_of
from ...lti.statespace import Realisation
from ..plausibility import rest_suffices
from ..search import Point, minimise
from .black_box import candidate_orders, further_initial_states
from .innovations import Innovations, Signals, noisy_directions
from .subspace import Subspace

# A search is repeated under the new covariance of the errors, until that gains less than so much in -2 log likelihood.
_ROUNDS, _SETTLED = 6, 2.0
# The walk through the orders ends after so many in a row that are no better.
_PATIENCE = 2
# The gain in -2 log likelihood at which a step is the last. It is a small share of one standard error.
_STALL = 0.5


class Estimate(NamedTuple):
    """An innovations model in the units of the data, without its dead time, and copies moved by one deviation each."""

    system: Realisation
    moved: Sequence[Realisation]
    covariance: Array
    offset: Array


class Fit(NamedTuple):
    """An innovations model of scaled signals, with its errors and their covariance."""

    structure: Innovations
    point: Point
    covariance: Array

    @classmethod
    def at(cls, signals: Signals, system: Realisation, covariance: Array, places: Array | None = None) -> "Fit":
        """Run a model as it is. `covariance` is a guess at that of its errors."""
        structure = Innovations(signals, system, covariance, places)
        point = structure.evaluate(structure.x)
        assert point is not None, "A structure starts from a stable predictor."
        return cls(structure, point, structure.error_covariance(point))

    @property
    def system(self) -> Realisation:
        return self.structure.system(self.point.x)

    @property
    def loss(self) -> float:
        return self.structure.signals.rows * float(np.linalg.slogdet(self.covariance)[1])

    @property
    def bic(self) -> float:
        signals = self.structure.signals
        count = len(self.point.x) + further_initial_states(signals.parts, len(self.structure.start.A))
        return self.loss + math.log(signals.rows) * count

    @property
    def offset(self) -> Array:
        """The mean of the experiments' offsets, in the units of the data."""
        signals = self.structure.signals
        if not signals.offset:
            return np.zeros(signals.ny)
        ny, scale = signals.ny, signals.scale
        by_input, by_output = np.hsplit(predictor_of(self.system).at(np.ones(1))[..., 0].real, [len(scale) - ny])
        # An offset leaves this multiple of itself in the errors.
        passed, offsets = np.eye(ny) - by_output, []
        for part, weights in zip(signals.parts, self.point.coefficients, strict=True):
            constant = passed @ weights[-ny:] if part.at_rest else weights[-ny:]
            centred = np.linalg.lstsq(passed, constant - by_input @ (part.centre / scale)[ny:], rcond=0)[0]
            offsets.append(part.centre[:ny] + scale[:ny] * centred)
        return np.mean(offsets, axis=0)

    @property
    def physical_covariance(self) -> Array:
        """The covariance of the errors in the units of the data, allowing for the parameters fitted to them."""
        signals = self.structure.signals
        scale, freedom = signals.scale[: signals.ny], max(self.point.freedom.sum() - len(self.point.x), 1)
        return self.covariance * np.outer(scale, scale) * signals.rows * signals.ny / freedom

    def estimate(self, share: float = 1.0) -> Estimate:
        """Return the model with its uncertainty, if these errors are that `share` of the record behind it."""
        # The search pools the variance of all outputs, to which a constant or repeated one adds nothing.
        share *= len(self.covariance) / max(noisy_directions(self.covariance), 1)
        structure, steps = self.structure, (0, *math.sqrt(share) * self.point.spread().T)
        system, *moved = (structure.signals.physical(structure.system(self.point.x + step)) for step in steps)
        return Estimate(system, moved, self.physical_covariance, self.offset)

    def refined(self, places: Array | None = None) -> "Fit":
        """Descend to the nearest optimum, in these `places` or else in the whole model."""
        fit = self
        for _ in range(_ROUNDS):
            point = minimise(fit.structure.evaluate, fit.point, stall=_STALL)
            covariance, before = fit.structure.error_covariance(point), fit.loss
            fit = Fit.at(fit.structure.signals, fit.structure.system(point.x), covariance, places)
            if before - fit.loss < _SETTLED:
                break
        return fit


def laid_out(record: iddata, order: int | None, nk: tuple[int, ...], offset: bool) -> tuple[Signals, range]:
    """Return the signals behind their dead times, and the orders to try."""
    orders = candidate_orders(record, order, max(nk, default=0))
    return Signals.of(record, nk, flag(offset, "offset"), orders[-1]), orders


def subspace_fit(signals: Signals, subspace: Subspace, orders: range) -> tuple[Fit, dict[int, float]]:
    """Return the subspace estimate with the best BIC, and the BIC of each order that was tried."""
    orders = _within(orders, subspace)
    return _walk(lambda order: Fit.at(signals, *subspace.estimate(order)), orders, _guess(signals, subspace, orders))


def best_fit(signals: Signals, subspace: Subspace, orders: range) -> tuple[Fit, dict[int, float]]:
    """Return the optimum with the best BIC, and the BIC of each order that was tried."""
    orders = _within(orders, subspace)
    first = len(subspace_fit(signals, subspace, orders)[0].system.A) if len(orders) > 1 else orders[0]
    return _walk(lambda order: Fit.at(signals, *subspace.estimate(order)).refined(), orders, first)


def best_start(record: iddata, signals: Signals, orders: range) -> tuple[Fit, dict[int, float], Subspace]:
    """Return the `best_fit`, from a fitted start where that is far better than the rest assumed for step tests."""

    def fitted(own: Signals) -> tuple[Fit, dict[int, float], Subspace]:
        subspace = Subspace(own, orders[0])
        return *best_fit(own, subspace, orders), subspace

    rested = fitted(signals)
    if not all(map(seems_rested, record.experiments)):
        return rested
    free = Signals.of(record, signals.nk, signals.offset, orders[-1], signals.scale, may_rest=False)
    if len(free.parts) < len(signals.parts) or all(part.at_rest for part in free.parts):
        return rested
    rival = fitted(free)
    return rested if rest_suffices(rested[0].point, rival[0].point, step_test=True) else rival


def _within(orders: range, subspace: Subspace) -> range:
    return orders[: max(subspace.highest - orders[0] + 1, 1)]


def _guess(signals: Signals, subspace: Subspace, orders: range) -> int:
    """Return the order at which the next state would gain less than BIC charges for it (Bauer's criterion)."""
    left = np.append(subspace.singular_values, 0.0)[orders]
    cost = math.log(signals.rows) * (len(signals.scale) + signals.ny) * np.array(orders)
    return orders[int(np.argmin(signals.rows * left**2 + cost))]


def _walk(fit_of: Callable[[int], Fit], orders: range, first: int) -> tuple[Fit, dict[int, float]]:
    """Try the orders around the best one so far, until none within reach is better."""
    fit_of, best, scores = cache(fit_of), first, {}
    while untried := [n for n in orders if abs(n - best) <= _PATIENCE and n not in scores]:
        order = min(untried, key=lambda n: abs(n - best))
        scores[order] = fit_of(order).bic
        best = min(scores, key=scores.__getitem__)
    return fit_of(best), dict(sorted(scores.items()))
