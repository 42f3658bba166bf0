"""The one-step errors of a polynomial equation with their analytic Jacobian, and the fit that minimises them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...checks import Array
from ...data.record import iddata
from ...regression.equation import Equation, Filters, Fitted, Segment, constant, layouts
from ...regression.least_squares import filtered, is_within, lagged, pulled_within, pulse
from ..search import Piece, Point, better_start, minimise
from .starts import Starts

_ONE = np.ones(1)
# On the scale of -2 log likelihood.
_EVIDENCE_FOR_A_SLOW_POLE = 10.0


def fit_equation(data: iddata, equation: Equation, start: str) -> Fitted:
    """Search from the first start, and from the others while the errors hold something left to explain."""
    parts, rivals, at_rest = layouts(data, equation)
    at, starts = partial(evaluate, equation, parts), Starts(data, equation, parts)
    if start == "arx":
        point = minimise(at, at(starts.from_arx().packed()))
    else:
        point = minimise(at, at(starts.from_long_arx().packed()))
        for other in starts.others():
            if len(point.colours[0]) == 1 and starts.is_matched(point):
                break
            point = min(point, minimise(at, at(other().packed())), key=lambda candidate: candidate.loss)
    has_state = equation.nc or equation.nd or any(term.poles for term in equation.terms)
    if rivals and has_state and (rival := better_start(point, at_rest, partial(evaluate, equation, rivals))):
        point, parts = rival, rivals
    if start != "arx":
        point = _without_idle_modes(equation, parts, point)
    spread = point.spread()
    count, variance = spread.shape[1] + equation.offset * len(parts), point.noise_variance(spread.shape[1])[0]
    details = {"start": "at rest" if all(s.at_rest for s in parts) else "estimated"}
    return Fitted(point.x, spread, _constants(equation, parts, point), point.squared_error[0], variance, count, details)


def _without_idle_modes(equation: Equation, parts: Sequence[Segment], point: Point) -> Point:
    """Speed up poles that outlast a tenth of the record, unless the data insist on them.

    A surplus pole can settle next to the unit circle, where it hardly changes the errors and ruins the static gain.
    """
    radius, filters = max(1 - 10 / max(s.rows for s in parts), 0.98), equation.unpacked(point.x)
    if all(is_within(F, radius) for F in filters.denominators):
        return point
    at = partial(evaluate, equation, parts, radius=radius)
    quick, first = at(point.x), sum(map(len, filters.numerators))
    slack = np.full(len(point.x), np.inf)
    slack[first : len(slack) - equation.nc - equation.nd] = 0
    quick = minimise(at, minimise(at, quick, (quick.x - slack, quick.x + slack)))
    return quick if quick.loss < point.loss + _EVIDENCE_FOR_A_SLOW_POLE else point


def evaluate(equation: Equation, parts: Sequence[Segment], x: Array, radius: float = 1.0) -> Point:
    """Return the errors at `x`, after moving the roots of C into the unit circle and those of F within `radius`."""
    numerators, denominators, C, D = equation.unpacked(x)
    edge = 1 - 1e-3 / max(segment.rows for segment in parts)
    denominators = [pulled_within(F, min(radius, edge)) for F in denominators]
    filters = Filters(numerators, denominators, pulled_within(C, edge), D)
    return Point(filters.packed(), [_piece(equation, filters, segment) for segment in parts])


def _piece(equation: Equation, filters: Filters, segment: Segment) -> Piece:
    """Return e = D / C (y - sum of B / F u), with the free responses of its filters and the offset as nuisance.

    The derivatives in one polynomial are lags of a single filtered signal. That is exact from rest, and otherwise
    errs by free responses, which the nuisance takes up.
    """
    (numerators, denominators, C, D), terms, free = filters, equation.terms, not segment.at_rest
    y, unit = segment.present(equation.output), pulse(segment.rows)
    responses = [
        filtered(_ONE, F, segment.driven(t, B)) for t, B, F in zip(terms, numerators, denominators, strict=True)
    ]
    both = [np.convolve(C, F) for F in denominators]
    noise = y - sum(responses)
    nuisance, step = [], np.ones(segment.rows)
    if free:
        for term, denominator in zip(terms, both, strict=True):
            nuisance += lagged(filtered(D, denominator, unit), range(term.poles)) if term.poles else []
        nuisance += lagged(filtered(_ONE, C, unit), range(max(equation.nc, equation.nd)))
        nuisance += [step] * equation.offset
    elif equation.offset:
        # The output's level at rest is the only unknown.
        step = filtered(_own_polynomial(equation, filters), _ONE, step)
        nuisance.append(filtered(D, C, step))

    def jacobian(weights: Array, errors: Array) -> list[Array]:
        level = weights[-1] if equation.offset and not free else 0.0
        by_numerator, by_denominator, left, used = [], [], noise - level * step, 0
        for term, F, denominator, response in zip(terms, denominators, both, responses, strict=True):
            values = segment.signals[term.signal]
            if level and term.signal == equation.output:
                values = values - level * (np.arange(len(values)) >= segment.lead)
            by_numerator += lagged(filtered(D, denominator, values), term.lags, segment.lead)
            if term.poles:
                if free:
                    transient = filtered(weights[used : (used := used + term.poles)], F, unit)
                    response, left = response + transient, left - transient
                by_denominator += lagged(filtered(-D, denominator, response), range(1, term.poles + 1))
        for count, values in ((equation.nc, errors), (equation.nd, -left)):
            by_denominator += lagged(filtered(_ONE, C, values), range(1, count + 1)) if count else []
        return by_numerator + by_denominator

    return Piece(0, float(y @ y), filtered(D, C, noise), nuisance, jacobian)


def _own_polynomial(equation: Equation, filters: Filters) -> Array:
    """Return the A(q) that acts on the equation's own output."""
    own = (b for term, b in zip(equation.terms, filters.numerators, strict=True) if term.signal == equation.output)
    return np.append(1.0, -next(own, np.zeros(0)))


def _constants(equation: Equation, parts: Sequence[Segment], point: Point) -> Array:
    if not equation.offset:
        return np.zeros(len(parts))
    if equation.nd:
        # Noise that drifts hides the level from the one-step errors, so it is taken from the free run.
        point = evaluate(equation._replace(nc=0, nd=0), parts, point.x[: -equation.nc - equation.nd])
        equation = equation._replace(nc=0, nd=0)
    filters = equation.unpacked(point.x)
    gains = [(_own_polynomial(equation, filters) if s.at_rest else filters.C).sum() for s in parts]
    triples = zip(parts, gains, point.coefficients, strict=True)
    return np.array([constant(equation, filters, segment, gain * weights[-1]) for segment, gain, weights in triples])
