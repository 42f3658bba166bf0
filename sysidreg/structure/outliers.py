"""Noticing glitches in an output. A flexible model would follow them, so they do not show in its error."""

import numpy as np
from scipy.ndimage import median_filter

from ..checks import Array, warn
from ..data.record import iddata

# A spike stands out from its neighbours so many times more than most samples do.
_FAR, _MOST = 6.0, 0.98
# Spikes matter from this share of a signal's variance.
_HARMFUL = 0.02


def describe_glitches(data: iddata) -> dict[str, str]:
    """Describe the rare spikes of each output that has some, unless an input has pulses that could cause them."""
    parts, found = data.experiments, {}
    starts = np.cumsum([0, *map(len, parts)])
    for i, name in enumerate(data.output_names):
        if len(spikes := _spikes([part.y[:, i] for part in parts])):
            number = np.searchsorted(starts, spikes[0], "right") - 1
            place = f"sample {spikes[0] - starts[number]}" + f" of experiment {number}" * (len(parts) > 1)
            found[name] = (
                f"The output {name!r} has {len(spikes)} spike(s), the largest at {place}. If they are faults, they "
                "distort the fit: set them to NaN, and fill them with sr.misdata."
            )
    return {} if found and any(len(_spikes([part.u[:, j] for part in parts])) for j in range(data.nu)) else found


def warn_of_glitches(data: iddata) -> None:
    for message in describe_glitches(data).values():
        warn(message)


def _spikes(signals: list[Array]) -> Array:
    """Return the positions of harmful spikes in the signals laid end to end, the largest first."""
    heights = np.concatenate([np.abs(z - median_filter(z, 5, mode="nearest")) for z in signals])
    spread = np.concatenate(signals).std()
    found = np.flatnonzero(heights > max(_FAR * np.quantile(heights, _MOST), 2 * spread))
    harmful = np.sum(heights[found] ** 2) > _HARMFUL * len(heights) * spread**2
    return found[np.argsort(-heights[found])] if harmful else found[:0]
