"""The parts of a rational regression: terms that answer the inputs, and signals of the disturbance."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..priors.poles import TunedPoles, spaced_lags
from .statistics import ROUNDING
from .timeline import Timeline

# The limits of a variance, as the logarithm of its ratio to the noise's. Rounding leaves no more range.
LOG_RANGE = -math.log(ROUNDING)
# The slack's variance falls by at least so many time constants over its lags. Otherwise late coefficients mimic a
# nonlinearity wherever the input repeats.
LEAST_FADE = 10.0
# The coefficients of slack before a dead time, and in the response to the unknown past. More gain nothing.
FEW_LAGS = 6


class Term(NamedTuple):
    """Some inputs behind one denominator, with the hyperparameters to start from.

    Attributes
    ----------
    delays : dict
        For each of its inputs, the lag at which the numerator begins. It has a coefficient for each pole.
    rank : int
        About how many coefficients of slack follow the numerator, ever further apart.
    levels : dict
        The logarithm of each input's variance over the noise's. The key None stands for the unknown past.
    slack, rate : float
        The logarithms of the slack's size beside the numerator's, and of the rate at which all variances decay.
    """

    delays: dict[int, int]
    poles: Array
    rank: int
    levels: Mapping[int | None, float] = {}
    slack: float = -2.0
    rate: float = -2.0


class Nuisance(NamedTuple):
    """Signals of the disturbance, with coefficients of one variance. Its logarithm is `level`, or None for no prior.

    A hum has its frequency as its name. `charge` is what having it at all costs in -2 log evidence.
    """

    name: str | float
    signals: Array
    level: float | None
    charge: float = 0.0


class Group:
    """The columns and the hyperparameters of one term, from the place `column` and `coordinate` on.

    Attributes
    ----------
    drives : ndarray
        The signals that the denominator filters: the inputs, each delayed by its entry of `shifts`, and the pulses.
    which, lags : ndarray
        For each column, its signal and its lag.
    intercept, slopes, distance : ndarray
        A column's log deviation is ``intercept + variances @ slopes - exp(rate) * distance / 2``.
    limits : list
        The start and the bounds of each hyperparameter: the poles, the rate, the slack and the levels.
    """

    def __init__(self, timeline: Timeline, term: Term, nk: Sequence[int], coordinate: int, column: int) -> None:
        self.term, self.poles, pulses = term, TunedPoles(term.poles), len(timeline.pulses)
        order, few = self.poles.order, min(term.rank, FEW_LAGS)
        # Some lags before the dead time count as slack, so that the data can still correct it.
        early = [min(delay - nk[source], timeline.reach // 8) for source, delay in term.delays.items()]
        self.shifts = [delay - lead for delay, lead in zip(term.delays.values(), early, strict=True)]
        self.drives = np.concatenate([list(map(timeline.delayed, term.delays, self.shifts)), timeline.pulses])
        span = timeline.reach - max(early) + 1
        offsets = [np.append(-1 - spaced_lags(lead, few)[::-1], _lags(order, span, term.rank)) for lead in early]
        offsets += [_lags(order, span, few)] * pulses
        self.which, offset = np.repeat(range(len(offsets)), list(map(len, offsets))), np.concatenate(offsets)
        self.lags, self.distance = offset + np.array(early + [0] * pulses)[self.which], np.abs(offset)
        # A coefficient stands for all lags up to its inner neighbour.
        gaps = np.where(offset < 0, np.diff(offset, append=0), np.diff(offset, prepend=0))
        self.intercept = np.log(np.where(offset == 0, 1, gaps)) / 2
        owners = [*term.delays, *[None] * bool(pulses)]
        is_owned = np.minimum(self.which, len(early)) == np.arange(len(owners))[:, None]
        self.slopes = np.vstack([(offset < 0) | (offset >= order), is_owned / 2])

        self.limits = [(h.start, h.lower, h.upper) for h in self.poles.hyperparameters()]
        self.limits += [(term.rate, math.log(min(LEAST_FADE / span, 1.0)), 2.0), (term.slack, -LOG_RANGE / 2, 1.0)]
        self.limits += [(term.levels.get(owner, 0.0), -LOG_RANGE, LOG_RANGE) for owner in owners]
        self.pole_coordinates, self.rate = slice(coordinate, coordinate + order), coordinate + order
        self.slack, self.levels = self.rate + 1, {owner: self.rate + 2 + i for i, owner in enumerate(owners)}
        self.variances = slice(self.slack, coordinate + len(self.limits))
        self.columns = slice(column, column + len(offset))

    def tuned(self, x: Array) -> Term:
        """Return the term with the hyperparameters at the coordinates `x`."""
        levels = {owner: float(x[coordinate]) for owner, coordinate in self.levels.items()}
        poles = self.poles.roots(x[self.pole_coordinates])
        return self.term._replace(poles=poles, levels=levels, slack=float(x[self.slack]), rate=float(x[self.rate]))


def _lags(numerator: int, span: int, slack: int) -> Array:
    """Return the lags of a numerator, and about `slack` later ones below `span`, ever further apart."""
    return np.append(np.arange(min(numerator, span)), numerator + spaced_lags(max(span - numerator, 0), slack))
