"""Offsets between experiments, as after a sensor was zeroed anew.

A nonlinear model would bend to follow them. It cannot simply be given an offset for each experiment, since the steps
between operating points are what shows its static curve. So only those are removed that no plausible curve explains.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..checks import Array, warn
from ..data.past import excerpt, guessed_samples, with_past
from ..data.record import iddata, merge
from ..regression.noise import redundancy
from ..threads import single_blas_thread
from .initial_estimate import linear_start
from .samples import filtered

_START_SAMPLES = 30_000
# Between two operating points a curve may differ from the linear model by this multiple of its steepest slope.
_BEND = 2.0
# An offset counts from so many standard errors on.
_DEVIATIONS = 4.0


class _Level(NamedTuple):
    """An experiment's mean output beside the linear response, its variance, and the inputs' means and sizes."""

    output: float
    variance: float
    inputs: Array


def levelled(data: iddata, nk: Sequence[int]) -> iddata:
    """Return the record with the evident offsets of its experiments replaced by their mean."""
    if len(parts := data.experiments) == 1:
        return data
    centred = merge(*(part._replace(**_less_means(part)) for part in parts))
    with single_blas_thread():
        taps = [linear_start(excerpt(centred, _START_SAMPLES), i, None, nk).taps for i in range(data.ny)]
    offsets = np.column_stack([_offsets(data, i, own) for i, own in enumerate(taps)])
    offsets -= np.average(offsets, axis=0, weights=list(map(len, parts)))
    pairs = zip(parts, offsets, strict=True)
    return merge(*(part._replace(_y=part._y - offset) for part, offset in pairs)) if offsets.any() else data


def _less_means(part: iddata) -> dict[str, Array | None]:
    y, u = part.y.mean(axis=0), part.u.mean(axis=0)
    return {"_y": part._y - y, "_u": part._u - u, "past": None if part.past is None else part.past - u}


def _offsets(data: iddata, output: int, taps: Array) -> Array:
    """Compare each experiment with the most similar one before it, and add up the jumps that are evident."""
    parts, sizes = data.experiments, np.max([part.u.std(axis=0) for part in data.experiments], axis=0)
    if not sizes.all():
        # An input that moves only between the experiments may cause any jump.
        return np.zeros(len(parts))
    levels = [_level(part, output, taps) for part in parts]
    slopes = np.maximum(np.abs(taps.sum(axis=1)), max(part.y[:, output].std() for part in parts) / sizes)
    inputs, offsets, is_guess = np.array([level.inputs for level in levels]), np.zeros(len(parts)), False
    for k in range(1, len(parts)):
        distances = np.abs(inputs[:k] - inputs[k]).sum(axis=1)
        near = int(np.argmin(distances @ slopes))
        jump, chance = levels[k].output - levels[near].output, np.sqrt(levels[k].variance + levels[near].variance)
        is_evident = abs(jump) > _BEND * distances[near] @ slopes + _DEVIATIONS * chance
        offsets[k] = offsets[near] + jump * is_evident
        is_guess |= bool(is_evident and np.any(distances[near] > _BEND * sizes))
    if is_guess:
        warn(
            f"The level of {data.output_names[output]!r} jumps between the experiments far more than its slopes "
            "within them explain, so the jumps are taken for offsets and removed. If they are the plant's, record the "
            "way from one operating point to the next."
        )
    return offsets


def _level(part: iddata, output: int, taps: Array) -> _Level:
    lead, skipped = taps.shape[1], guessed_samples(part, taps.shape[1])
    response = filtered(taps[None], with_past(part, lead)[1].T)[0, lead + skipped :]
    errors = part.y[skipped:, output] - response
    variance = errors.var() * redundancy(errors, errors) / len(errors)
    return _Level(errors.mean(), variance, np.array([part.u.mean(axis=0), part.u.std(axis=0)]))
