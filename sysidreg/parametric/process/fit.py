"""The fit of the channels from all inputs to one output of a process model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ...checks import Array, warn
from ...data.record import iddata
from ...structure.noise_model import WHITE
from ..free_run import FreeRunFit, Outcome, run_of
from ..plausibility import earns_its_lasting_mode, warn_if_drift_dominates
from ..search import Noise
from .start import starts
from .structure import Channel, Kind, SampledRow

# Which of a channel's six numbers are searched as logarithms: the time constants and the damping.
LOGARITHMIC = np.array([False, False, True, True, True, False])
# No coordinate is given a larger standard deviation than this.
_VAGUE = 2.0


class Row(NamedTuple):
    """Each channel's numbers (nu, 6), their spread (nu 6, deviations), and how many the data determine."""

    numbers: Array
    spread: Array
    rank: int
    outcome: Outcome
    offset: float
    drift: float


class _Coordinates:
    """Maps the free numbers of the channels to coordinates in which a step of one is a large change."""

    def __init__(self, channels: Sequence[Channel], kinds: Sequence[Kind], Ts: float) -> None:
        self.kinds, self.first = kinds, np.array([channel[:6] for channel in channels])
        self.free = np.array([np.isin(np.arange(6), kind.free) for kind in kinds])
        self.logarithmic = np.broadcast_to(LOGARITHMIC, self.free.shape)[self.free]
        gain, lead, pair, _, lag, _ = self.first.T
        span = pair + lag + Ts
        size = np.abs(gain) + np.abs(lead) / span + 1e-150
        self.units = np.column_stack([size, size * span, *np.outer([Ts, 1, Ts], np.ones(len(kinds))), span])[self.free]

    def of(self, channels: Sequence[Any]) -> Array:
        x = np.array([channel[:6] for channel in channels], dtype=float)[self.free] / self.units
        return np.where(self.logarithmic, np.log(np.where(self.logarithmic, x, 1)), x)

    def channels(self, x: Array) -> list[Channel]:
        numbers = self.first.copy()
        numbers[self.free] = self.units * np.where(self.logarithmic, np.exp(x * self.logarithmic), x)
        return [Channel._make([*row, kind.integrates]) for row, kind in zip(numbers.tolist(), self.kinds, strict=True)]

    def spread(self, moves: Array) -> Array:
        """Turn deviations of the coordinates into those of all numbers, or of their logarithms."""
        spread = np.zeros((self.free.size, moves.shape[1]))
        spread[self.free.ravel()] = np.where(self.logarithmic, 1, self.units)[:, None] * moves
        return spread


def fit_row(data: iddata, kinds: Sequence[Kind], Ts: float, offset: bool) -> Row:
    runs = list(map(run_of, data.experiments))
    candidates, duration = starts(runs, kinds, Ts, WHITE), Ts * max(len(run.u) for run in runs)
    coordinates, rising = _Coordinates(candidates[0], kinds, Ts), np.array([kind.integrates for kind in kinds])
    lower = [[-np.inf, -np.inf, Ts / 50, 1e-4 if kind.underdamped else 1, Ts / 100, 0] for kind in kinds]
    upper = [[np.inf, np.inf, 100 * duration, 1e3, 100 * duration, duration]] * len(kinds)
    ends = np.cumsum([len(kind.free) for kind in kinds])

    def fitted(longest: float) -> tuple[FreeRunFit, Outcome]:
        """Fit with time constants up to `longest`."""

        def system(x: Array) -> SampledRow | None:
            channels = coordinates.channels(x)
            return SampledRow(channels, Ts, data.intersample) if _slowest(channels) <= longest else None

        fit = FreeRunFit(
            data,
            system,
            (coordinates.of(lower), coordinates.of(upper)),
            offset,
            integrators=int(rising.any()),
            guessed=math.ceil(1.2 * max(c.delay for c in candidates[0]) / Ts) + 1 + 2 * any(k.delays for k in kinds),
            held=[end - 1 for end, k in zip(ends, kinds, strict=True) if k.hides_fraction(data.intersample)],
        )

        def starts_under(noise: Noise) -> Iterable[Array]:
            return map(coordinates.of, starts(runs, kinds, Ts, noise[0], longest))

        first = map(coordinates.of, candidates) if longest == math.inf else starts_under((WHITE,))
        point = min(filter(None, map(fit.search, first)), key=attrgetter("loss"))
        others = map(fit.search, map(coordinates.of, _look_alikes(coordinates.channels(point.x), kinds, Ts)))
        return fit, fit.conclude(min([point, *filter(None, others)], key=attrgetter("loss")), starts_under)

    fit, outcome = fitted(math.inf)
    if _slowest(coordinates.channels(outcome.point.x)) > duration:
        _, settling = fitted(duration)
        outcome = outcome if earns_its_lasting_mode(outcome.point, settling.point) else settling
    warn_if_drift_dominates(data, outcome.point, data.output_names)
    offset_and_drift = outcome.offset[0], 0.0
    channels = coordinates.channels(outcome.point.x)
    if fit.drifts:
        # The fit counted the inputs from their first levels.
        steady = np.mean([run.level for run in runs], axis=0) * [channel.gain for channel in channels]
        offset_and_drift = outcome.offset[0] - steady @ ~rising, outcome.drift[0, 0] / Ts - steady @ rising
    if (slowest := _slowest(channels)) > 3 * duration:
        warn(
            f"A time constant of {data.output_names[0]!r}, {slowest:.3g} s, is far longer than the record, so the gain "
            "is a guess. Record for longer, or use fewer poles or an integrator, as in 'P0ID'."
        )
    directions, sizes, _ = np.linalg.svd(outcome.point.spread(), full_matrices=False)
    determined = coordinates.spread(directions * sizes / np.hypot(1, sizes / _VAGUE))
    # What a zero and a dead time can trade between them lies within one sample.
    left_open = coordinates.spread(outcome.point.open_directions())
    left_open /= np.maximum(2 * np.abs(left_open[5::6]).max(axis=0) / Ts, 1)
    numbers, spread = np.array([channel[:6] for channel in channels]), np.hstack([determined, left_open])
    return Row(numbers, spread, len(sizes), outcome, *offset_and_drift)


def _slowest(channels: Sequence[Channel]) -> float:
    return max(channel.slowest for channel in channels)


def _look_alikes(channels: list[Channel], kinds: Sequence[Kind], Ts: float) -> Iterator[list[Channel]]:
    """Yield starts in the optima next door, where a zero stands in for part of the dead time or the reverse."""
    for j, (channel, kind) in enumerate(zip(channels, kinds, strict=True)):
        if not (kind.has_zero and kind.delays and channel.gain):
            continue
        zero, span = channel.lead / channel.gain, channel.pair + channel.lag
        for shift in {Ts * round(length / Ts) for length in (2 * zero, Ts, -Ts, min(channel.delay, span / 2))} - {0}:
            moved = channel._replace(lead=channel.gain * (zero - shift), delay=max(channel.delay - shift, 0))
            yield [*channels[:j], moved, *channels[j + 1 :]]
