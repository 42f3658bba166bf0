"""Finding the clock behind imperfect time stamps, and the place of each row on its grid."""

import numpy as np
from scipy import fft, ndimage

from ..checks import Array
from .grid import (
    CLOCK_TOLERANCE,
    FURTHEST_SWAP,
    LONGEST_GAP,
    LONGEST_STEP,
    Grid,
    Run,
    direction,
    fastest_step,
    gaps,
    probe,
    rests,
    shortest_decimal,
    usual_step,
)
from .interpolation import interpolate_rows

# Steps that differ by less than this share are even, and need no closer look.
_EVEN = 1e-3
# Jitter below this share of the sample time passes without a word.
_SLIGHT_JITTER = 0.03
# A clock is coarse if more than this share of the rows repeat a stamp. Accidental repeats are rarer.
_MANY_REPEATS = 0.2
# A sustained step below this share of the usual one is a second rate: jitter does not last.
_FASTER = 0.6
# Where each step is this close to a whole number of samples, the steps alone place the rows.
_CLEAR_STEP = 0.25
# A last digit below this share of the step cannot be mistaken for a dropped row.
_SMALL_DIGIT = 0.6
# A larger one needs both sizes of step in this share of the rows, and this many times, to tell it from dropped rows.
_OFTEN, _ALTERNATIONS = 0.2, 5
# A clock's rate is within this share of the usual step, and its wander is averaged over one of these counts of rows.
_LARGEST_DRIFT = 0.05
_AVERAGES = (3, 15, 61, 241)
# A stamp within this share of a step from its slot is on time, and no neighbour pushes it away.
_ON_TIME = 0.1
# Over `_SLIP_ROWS` rows, a clock slips by less than `_SLIP` steps plus `_SLIP_PER_SCATTER` times its scatter from row
# to row, which is below `_SCATTER` steps. Beyond that the slots are arbitrary.
_SLIP_ROWS, _SLIP, _SLIP_PER_SCATTER, _SCATTER = 20, 0.8, 12, 0.3
# With a clock, most new stamps take the next slot, few share one, and few start a new piece.
_MOST, _FEW = 0.55, 0.1
# These quantiles of the slip and of the jitter pass over the odd stall.
_USUAL_SLIP, _USUAL_JITTER = 0.95, 0.9
# A coarse clock shows each of its ticks, so a step of more ticks than this is a gap.
_MISSED_TICK = 1.5
# Rounded steps take two values, to within this share of the last digit.
_SAME_STEP = 0.01
# Stamps that were kept in single precision are off by this share.
_SINGLE_PRECISION = 1e-7


def regrid(t: Array, y: Array, u: Array, Ts: float | None, held: bool) -> Grid:
    """Find the sample time of the stamps `t`, and the place of each row on that grid.

    Rows keep their values wherever the stamps follow a clock. Only where they follow none are the signals
    interpolated, at `Ts` if it is given; `held` inputs then keep their levels.
    """
    steps = np.diff(t)
    if not steps.any():
        raise ValueError("The time stamps are all the same. Pass time=False and Ts= to do without them.")
    if (spread := np.ptp(steps)) <= _EVEN * steps[0]:
        doubt = spread + np.spacing(max(abs(t[0]), abs(t[-1])))
        return Grid(_rounded((t[-1] - t[0]) / len(steps), doubt / len(steps)), [Run(float(t[0]), y, u)], [])

    notes = []
    if direction(t) < 0:
        t, y, u, steps = t[::-1], y[::-1], u[::-1], -steps[::-1]
        notes.append("The rows ran from new to old and were reversed.")
    usual, signals, repeated = usual_step(steps), np.vstack([*y.T, *u.T]), np.flatnonzero(steps == 0)
    copies = repeated[(signals[:, repeated] == signals[:, repeated + 1]).all(axis=0)] + 1
    # A logger may write each step as two rows: then inputs change at each repeated stamp, and only there.
    doubled = len(repeated) > 0 and np.array_equal(steps == 0, np.diff(u, axis=0).any(axis=1))
    # A clock that ticks more slowly than the logger samples gives many new rows the same stamp.
    coarse = not doubled and len(repeated) > max(_MANY_REPEATS * len(steps), len(copies))
    long, restarts = steps > (_MISSED_TICK if coarse else LONGEST_STEP) * usual, steps < -FURTHEST_SWAP * usual
    pieces = np.split(np.arange(len(t)), 1 + np.flatnonzero(long | restarts))
    if (swaps := np.count_nonzero((steps < 0) & ~restarts)) > 0:
        pieces = [rows[np.argsort(t[rows], kind="stable")] for rows in pieces]
        notes.append(f"{swaps} row(s) were out of order and were sorted.")
    times = [t[rows] for rows in pieces]

    def interpolated() -> Grid:
        grid = interpolate_rows(t, y, u, Ts, held)
        return grid._replace(notes=notes + grid.notes)

    pauses = gaps(steps, usual)
    slows_down = np.any(long & ~pauses) or rests(steps, pauses, y, u).any()
    if not coarse and (slows_down or (np.any(steps < _FASTER * usual) and fastest_step(steps) < _FASTER * usual)):
        return interpolated()
    if coarse or (len(pieces) == 1 and not doubled and _is_rounded(times[0])):
        slots = [np.arange(len(rows)) for rows in pieces]
        step = _coarse_step(times, usual) if coarse else _round_step(times, slots)
        if coarse or np.ptp(steps) > step / 2:
            notes.append("The time stamps are too coarse to show each step, so the rows were taken as evenly spaced.")
    else:
        if len(copies):
            is_copy = np.bincount(copies, minlength=len(t)) > 0
            pieces = [rows[~is_copy[rows]] for rows in pieces]
            times = [t[rows] for rows in pieces]
        slots = [_slots(stamps / usual) for stamps in times]
        spans, advance = (np.concatenate(list(map(np.diff, series))) for series in (times, slots))
        if not _follows_clock(times, slots, spans / usual, advance, usual):
            return interpolated()
        step = _round_step(times, slots)
        notes += _describe(spans / step, advance, len(copies))

    runs = []
    for rows, slot in zip(pieces, slots, strict=True):
        # Of rows with the same stamp the last one counts: loggers write the level before a step first.
        last = np.append(slot[1:] > slot[:-1], True)
        places, kept = (slot, rows) if last.all() else (slot[last], rows[last])
        placed = np.full((len(signals), slot[-1] + 1), np.nan)
        for channel, values in zip(placed, signals, strict=True):
            channel[places] = values[kept]
        outputs, inputs = np.hsplit(placed.T, [y.shape[1]])
        # At the start, no earlier sample keeps that level.
        past = u[rows[0]] if np.any(np.abs(u[rows[0]] - inputs[0]) > 0) else None
        runs.append(Run(float(t[rows[0]]), outputs, inputs, past=past))
    return Grid(step, runs, notes)


def _coarse_step(times: list[Array], tick: float) -> float:
    # The first and last ticks of a run may hold only a part of their rows.
    ticks = [np.flatnonzero(np.diff(stamps)) + 1 for stamps in times]
    pairs = [(stamps[rows], rows) for stamps, rows in zip(times, ticks, strict=True) if len(rows) > 1]
    if pairs:
        step = _round_step(*map(list, zip(*pairs, strict=True)))
        if all(np.ptp(stamps - step * rows) <= 2 * tick for stamps, rows in pairs):
            return step
    raise ValueError("Many rows share a time stamp, and they show no steady rate. Pass time=False and Ts=.")


def _is_rounded(t: Array) -> bool:
    """Recognise a steady clock that was written with too few digits: its steps alternate between two values."""
    steps = np.diff(t)
    digit = np.ptp(steps)
    short, long = steps < steps.min() + _SAME_STEP * digit, steps > steps.max() - _SAME_STEP * digit
    # Where a digit is as large as a step, only frequent alternation tells rounding from dropped rows.
    plausible = digit < _SMALL_DIGIT * steps.min() or min(short.sum(), long.sum()) > max(
        _OFTEN * len(steps), _ALTERNATIONS
    )
    return bool((short | long).all() and plausible and np.ptp(t - steps.mean() * np.arange(len(t))) < 2 * digit)


def _slots(phase: Array) -> Array:
    """Number the samples, for stamps in units of the step."""
    advance = np.rint(steps := np.diff(phase))
    if np.all(np.abs(steps - advance) < _CLEAR_STEP) and advance.all():
        return np.append(0, np.cumsum(advance.astype(int)))
    position = phase - phase[0] - _wander(phase - phase[0])
    slots = np.maximum.accumulate(np.rint(position).astype(int))
    # A stamp that is early or late takes its neighbour's slot and leaves its own empty. Move such rows back.
    for row in np.flatnonzero(np.diff(slots) == 0).tolist():
        ways = [(row, -1), (row + 1, 1)]
        for start, way in ways if position[row] + position[row + 1] <= 2 * slots[row] else ways[::-1]:
            if slots[row] == slots[row + 1]:
                slots[_movable(slots, position, start, way)] += way
    return slots - slots[0]


def _wander(phase: Array) -> Array:
    """Follow the clock around which the stamps jitter: their mean fraction of a step, as it changes with time."""
    turns, count = np.exp(2j * np.pi * phase), np.arange(len(phase))
    rates = fft.fftfreq(fft.next_fast_len(2 * len(phase)))
    drift = count * rates[np.argmax(np.abs(fft.fft(turns, len(rates))) * (np.abs(rates) < _LARGEST_DRIFT))]
    turns *= np.exp(-2j * np.pi * drift)
    # Much jitter needs a long average and a wandering clock a short one: take the one that best predicts each stamp.
    sums = (size * ndimage.uniform_filter1d(turns, size, mode="constant") for size in _AVERAGES)
    best = max(sums, key=lambda total: np.cos(np.angle((total - turns) * turns.conj())).sum())
    return drift + np.unwrap(np.angle(best)) / (2 * np.pi)


def _movable(slots: Array, position: Array, start: int, way: int) -> list[int]:
    """Return the rows that have to move one slot this way to free `start`, if none of the others is on time."""
    rows = [start]
    while 0 <= (beyond := rows[-1] + way) < len(slots) and len(rows) <= LONGEST_GAP:
        if way * (slots[beyond] - slots[rows[-1]]) > 1:
            return rows
        if abs(position[beyond] - slots[beyond]) < _ON_TIME:
            break
        rows.append(beyond)
    return []


def _follows_clock(times: list[Array], slots: list[Array], spans: Array, advance: Array, step: float) -> bool:
    """Tell whether most rows lie one slot apart, at a rate that stays the same throughout.

    From each row to the next, the stamps move on by `spans` and the slots by `advance`, both in steps.
    """
    errors = [stamps / step - slot for stamps, slot in zip(times, slots, strict=True)]
    slip = np.concatenate([e[_SLIP_ROWS:] - e[:-_SLIP_ROWS] if len(e) > _SLIP_ROWS else [0.0] for e in errors])
    scatter, new = np.median(np.abs(probe(spans - advance))), probe(advance[spans > 0])
    steady = np.quantile(np.abs(probe(slip)), _USUAL_SLIP) < _SLIP + _SLIP_PER_SCATTER * scatter and scatter < _SCATTER
    whole = len(times) <= 2 + _FEW * np.count_nonzero(spans)
    return bool(steady and whole and np.mean(new == 1) > _MOST and np.mean(new == 0) < _FEW)


def _round_step(times: list[Array], slots: list[Array]) -> float:
    """Return the shortest decimal that the stamps cannot tell from their mean step."""
    span = sum(slot[-1] - slot[0] for slot in slots)
    step = float(sum(stamps[-1] - stamps[0] for stamps in times) / span)
    jitter = sum(
        np.quantile(np.abs(probe(np.diff(stamps - step * slot))), _USUAL_JITTER)
        + np.spacing(np.abs(stamps[[0, -1]]).max())
        for stamps, slot in zip(times, slots, strict=True)
        if len(stamps) > 1
    )
    return _rounded(step, jitter / span)


def _rounded(step: float, doubt: float) -> float:
    return shortest_decimal(step, min(2 * doubt, CLOCK_TOLERANCE * step) + _SINGLE_PRECISION * step)


def _describe(spans: Array, advance: Array, copies: int) -> list[str]:
    notes = []
    if (jitter := np.abs(spans - advance).max()) > _SLIGHT_JITTER:
        notes.append(f"The time steps jitter by up to {100 * jitter:.0f} %; each row went unchanged to its grid point.")
    if repeats := copies + np.count_nonzero(advance == 0):
        notes.append(f"{repeats} time stamp(s) were repeated, and the last row of each was kept.")
    return notes
