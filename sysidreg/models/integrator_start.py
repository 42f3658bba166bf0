"""Starting a model's integrators from the outputs that were measured before the scored samples."""

import numpy as np

from ..checks import Array
from ..data.record import iddata, merge
from .base import Model

# A start is fitted to at most this many samples, and its window is chosen by this many trial starts.
_LONGEST_WINDOW, _TRIALS = 4096, 32
_LEAST_SAMPLES = 8


def can_start(record: iddata, skipped: int) -> bool:
    """Tell whether enough outputs precede the scored samples."""
    return record.history + skipped >= _LEAST_SAMPLES


def started_run(model: Model, data: iddata, integrators: Array, skipped: tuple[int, ...]) -> iddata:
    """Simulate freely, with the integrators of each output set by the samples before the first scored one."""
    runs = []
    for part, first in zip(data.experiments, skipped, strict=True):
        whole, known = part.with_history(), part.history + first
        y = np.array(model.sim(whole).y)
        for i in np.flatnonzero(integrators) if can_start(part, first) else ():
            # Another state of k integrators adds a polynomial of k coefficients to the output.
            errors = whole.y[:known, i] - y[:known, i]
            window = _best_window(errors, integrators[i], len(y) - known)
            y[:, i] += _extended(errors[-window:], integrators[i], np.arange(len(y)) - known)
        runs.append(model._with_outputs(part, y[part.history :]))
    return merge(*runs)


def _extended(values: Array, terms: int, steps: Array) -> Array:
    """Fit a polynomial to each column, and evaluate it at `steps`, which count from the row after the last."""
    fitted = np.vander(np.arange(-len(values), 0) / len(values), terms)
    return np.vander(steps / len(values), terms) @ np.linalg.lstsq(fitted, values)[0]


def _best_window(errors: Array, terms: int, ahead: int) -> int:
    """Return the window that extrapolates best within `errors`: long under sensor noise, short under drift."""
    count = len(errors)
    ahead, longest = min(ahead, count // 4), max(min(count // 2, _LONGEST_WINDOW), terms)
    origins = np.linspace(longest, max(count - ahead, longest), _TRIALS).astype(int)
    steps = np.linspace(0, ahead - 1, 16).astype(int)
    later = errors.take(origins + steps[:, None], mode="clip")

    def miss(window: int) -> float:
        earlier = errors[origins + np.arange(-window, 0)[:, None]]
        return float(np.sum((later - _extended(earlier, terms, steps)) ** 2))

    return min(np.unique(np.geomspace(terms, longest, 10).round().astype(int)).tolist(), key=miss)
