"""What each input excites."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from ..checks import Array, warn
from ..data.past import excerpt, past_of, with_past
from ..data.record import iddata
from .lagged import EXACT, LAGS, SAMPLES, LaggedFit

# The share of an input's power that may lie outside its band, and outside its lines if it has just a few.
_OUTSIDE_THE_BAND, _OUTSIDE_THE_LINES = 1e-2, 1e-3
# A Hann window spreads each of two sines over about six bins.
_BINS_OF_TWO_SINES = 12
# An error, or a standard error, of this share of a response is worth a warning: twice as much would spoil a design.
NOTABLE_ERROR = 0.125


class Excitation(NamedTuple):
    """One input's excitation.

    Attributes
    ----------
    band : (float, float)
        The frequencies that hold 99 % of its power, as fractions of the Nyquist frequency.
    is_tonal : bool
        Whether it is one or two sines.
    moves : int
        How often it changes, a step at the first sample included.
    """

    band: tuple[float, float]
    is_tonal: bool
    moves: int


def find_excitation(data: iddata) -> list[Excitation]:
    """Describe each input by its spectrum over the liveliest part of the record."""
    parts = excerpt(data, SAMPLES).experiments
    size = fft.next_fast_len(max(map(len, parts)), real=True)
    power = np.sum([_periodogram(part.u.T, size) for part in parts], axis=0)
    moves = np.sum([np.count_nonzero(np.diff(p.u, axis=0, prepend=past_of(p, 1).u), axis=0) for p in parts], axis=0)
    found = []
    for own, count in zip(power, moves.tolist(), strict=True):
        shares = np.array([_OUTSIDE_THE_BAND / 2, 1 - _OUTSIDE_THE_BAND / 2])
        low, high = (2 / size * np.searchsorted(own.cumsum(), shares * own.sum())).tolist()
        rest = np.sort(own)[:-_BINS_OF_TWO_SINES]
        # A step has its power in the lowest bins, and a short record has too few bins to tell.
        is_tonal = rest.sum() < _OUTSIDE_THE_LINES * own.sum() and own.argmax() > 1 and len(rest) > 2 * LAGS
        found.append(Excitation((low, high), bool(is_tonal), count))
    return found


def excitation_order(data: iddata, input: int) -> int | None:
    """Return how many parameters one input can determine, or None if that is no practical limit."""
    signals = [part.u[:, input] for part in excerpt(data, SAMPLES).experiments]
    lags = min(2 * LAGS, max(map(len, signals)) // 4)
    order = LaggedFit([[u, u] for u in signals], [range(lags)]).rank(EXACT)
    return order if order < lags else None


def warn_of_few_frequencies(data: iddata) -> None:
    """Warn of an input that is one or two sines, with no known start, which cannot determine a whole response."""
    if any(part.history or part.past is not None for part in data.experiments):
        return
    for name, excitation in zip(data.input_names, find_excitation(data), strict=True):
        if excitation.is_tonal:
            warn(
                f"The input {name!r} holds only one or two frequencies, so the response at all others comes from the "
                "prior. Excite the plant more broadly (see idinput)."
            )


def _periodogram(u: Array, size: int) -> Array:
    window = np.hanning(u.shape[1] + 2)[1:-1]
    return np.abs(fft.rfft((u - (u @ window)[:, None] / window.sum()) * window, size)) ** 2


def warn_of_open_gains(data: iddata, gains: Array, errors: Array, share: float = NOTABLE_ERROR) -> None:
    """Warn of a static gain whose standard error passes a `share` of the output's largest response."""
    parts = excerpt(data, SAMPLES // 4).experiments
    moves = np.concatenate([with_past(part, min(part.history, len(part)) + 1)[1] for part in parts]).std(axis=0)
    for i, name in enumerate(data.output_names):
        size = max(*np.abs(gains[i]) * moves, *(part.y[:, i].std() for part in parts))
        if errors[i, j := np.argmax(errors[i] * moves)] * moves[j] > share * size > 0:
            warn(
                f"The record does not settle the static gain from {data.input_names[j]!r} to {name!r}: it is "
                f"{gains[i, j]:.3g} with a standard error of {errors[i, j]:.2g}. Hold the input for longer, or "
                "record for longer."
            )
