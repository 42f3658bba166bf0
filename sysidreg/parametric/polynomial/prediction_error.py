"""The one-step errors of a polynomial equation with their analytic Jacobian."""

from collections.abc import Sequence

import numpy as np

from ...checks import Array
from ...regression.equation import Equation, Filters, Segment
from ...regression.least_squares import ONE, filtered, lagged, pulled_within, pulse
from ..search import Noise, Piece, Point


def evaluate(equation: Equation, parts: Sequence[Segment], x: Array, radius: float = 1.0, noise: Noise = ()) -> Point:
    """Return the errors at `x`, after moving the roots of C into the unit circle and those of F within `radius`."""
    numerators, denominators, C, D = equation.unpacked(x)
    edge = 1 - 1e-3 / max(segment.rows for segment in parts)
    denominators = [pulled_within(F, min(radius, edge)) for F in denominators]
    filters = Filters(numerators, denominators, pulled_within(C, edge), D)
    return Point(filters.packed(), [_piece(equation, filters, segment) for segment in parts], noise=noise)


def _piece(equation: Equation, filters: Filters, segment: Segment) -> Piece:
    """Return e = D / C (y - sum of B / F u), with the free responses of its filters and the offset as nuisance.

    The derivatives in one polynomial are lags of a single filtered signal. That is exact from rest, and otherwise
    errs by free responses, which the nuisance takes up.
    """
    (numerators, denominators, C, D), terms, free = filters, equation.terms, not segment.at_rest
    y, unit = segment.present(equation.output), pulse(segment.rows)
    responses = [
        filtered(ONE, F, segment.driven(t, B)) for t, B, F in zip(terms, numerators, denominators, strict=True)
    ]
    both = [np.convolve(C, F) for F in denominators]
    noise = y - sum(responses)
    nuisance, step = [], np.ones(segment.rows)
    if free:
        for term, denominator in zip(terms, both, strict=True):
            nuisance += lagged(filtered(D, denominator, unit), range(term.poles)) if term.poles else []
        nuisance += lagged(filtered(ONE, C, unit), range(max(equation.nc, equation.nd)))
        nuisance += [step] * equation.offset
    elif equation.offset:
        # The output's level at rest is the only unknown.
        step = filtered(own_polynomial(equation, filters), ONE, step)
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
            by_denominator += lagged(filtered(ONE, C, values), range(1, count + 1)) if count else []
        return by_numerator + by_denominator

    return Piece(0, float(y @ y), filtered(D, C, noise), nuisance, jacobian, has_moves=segment.has_moves)


def own_polynomial(equation: Equation, filters: Filters) -> Array:
    """Return the A(q) that acts on the equation's own output."""
    own = (b for term, b in zip(equation.terms, filters.numerators, strict=True) if term.signal == equation.output)
    return np.append(1.0, -next(own, np.zeros(0)))
