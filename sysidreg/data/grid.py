"""Signals on a regular grid, and what the steps between time stamps say about that grid."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..checks import Array

# A gap of more samples than this is not filled: it starts a new experiment.
LONGEST_GAP = 10
# The longest step between two rows that is no gap, in samples. The half allows for jitter.
LONGEST_STEP = LONGEST_GAP + 1.5
# Rows that merely changed places move time back by fewer steps than this. A clock that restarts moves it further.
FURTHEST_SWAP = 3.5
# Sample times that differ by less than this share are the same to a logger's clock.
CLOCK_TOLERANCE = 0.02
# A rate is the logger's own if it lasts this many steps. After a stall, fewer rows than that arrive in a burst.
_SUSTAINED = 2 * LONGEST_GAP
# Long steps that agree within this share come from one slow rate.
_SAME_PACE = 0.1


class Run(NamedTuple):
    """An unbroken stretch of the record. Rows that were dropped are NaN."""

    t0: float
    y: Array
    u: Array
    # True, in the shape of `y`, where an output was computed and not measured.
    filled: Array | None = None
    # The inputs before a step that was logged at the very start.
    past: Array | None = None

    def cut(self, rows: slice, step: float) -> "Run":
        filled = None if self.filled is None else self.filled[rows]
        return Run(self.t0 + rows.start * step, self.y[rows], self.u[rows], filled, None if rows.start else self.past)


class Grid(NamedTuple):
    step: float
    runs: list[Run]
    # What had to be done, as sentences for the user.
    notes: list[str]


def usual_step(steps: Array) -> float:
    """Return the mean of the steps that span one sample. The median alone is biased by rounded stamps."""
    forward = steps[steps > 0]
    usual = np.quantile(forward, 0.5, method="lower")
    for _ in range(3):
        usual = forward[np.abs(forward - usual) < 0.7 * usual].mean()
    return float(usual)


def fastest_step(steps: Array) -> float:
    """Return the shortest step that the logger kept up for a while."""
    return float(ndimage.maximum_filter1d(steps[steps > 0], _SUSTAINED).min())


def gaps(steps: Array, usual: float) -> Array:
    """Tell which steps are gaps. A long step among other long ones is a logger that has slowed down."""
    long = steps > LONGEST_STEP * usual
    if not long.any():
        return long
    padded = np.pad(steps, 2)
    before, previous, following, after = padded[:-4], padded[1:-3], padded[3:-1], padded[4:]
    pace = np.max([np.minimum(*pair) for pair in [(before, previous), (previous, following), (following, after)]], 0)
    slow = long & (pace > LONGEST_STEP * usual) & (steps <= LONGEST_STEP * pace)
    if slow.any():
        # A short rest has too few rows to show its rate, but it has that of the longer ones.
        slow |= steps <= (1 + _SAME_PACE) * np.median(steps[slow])
    return long & ~slow


def shortest_decimal(value: float, doubt: float) -> float:
    """Round a step, or else its rate (1/60 s), to as few digits as `doubt` allows."""
    options = (o for digits in range(17) for o in (float(f"{value:.{digits}e}"), 1 / float(f"{1 / value:.{digits}e}")))
    decimal = next(o for digits in range(17) if abs((o := float(f"{value:.{digits}e}")) - value) <= doubt)
    return decimal if decimal == float(f"{value:.3e}") else next(o for o in options if abs(o - value) <= doubt)
