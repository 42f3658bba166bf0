"""Filling short gaps in a record, and cutting it at long ones."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from ..checks import Array
from ..threads import single_blas_thread
from .base import AnyRecord
from .grid import LONGEST_GAP, Run

# A stretch between two gaps is kept if it has this many samples.
_SHORTEST_RUN = 10
# The order of the ARX model that fills gaps. It covers a few modes and a short dead time.
_ORDER = 8
# With too few whole rows, the model and the missing values are fitted in turn this often.
_PASSES = 6
# An input with at most this many values switches between levels.
_FEW_LEVELS = 10
# An input that changes in more than the first share of its samples may switch twice in a gap, and one that changes in
# more than the second has no levels at all.
_LIVELY, _CONTINUOUS = 0.4, 0.7
# Adding less than a half before rounding down moves a doubtful step later, where the outputs do not tell its place.
_LATE = 0.35
# The model that fills the gaps is fitted to at most this many rows.
_FIT_ROWS = 5000
# Directions of its regressors that are this much weaker than the strongest are rounding errors.
_NEGLIGIBLE = 1e-8
# Its noise is at least this share of an output's deviation, so that exact data get finite weights.
_LEAST_NOISE = 1e-4


def mend(runs: list[Run], step: float, held: bool) -> tuple[list[Run], list[str]]:
    """Return runs without NaN, and sentences that say what was done."""
    pieces = []
    for run in runs:
        if _is_whole(run):
            pieces.append(run)
            continue
        known = np.isfinite(_by_columns(run))
        gap = ndimage.binary_opening(~known, np.ones((LONGEST_GAP + 1, 1))).any(axis=1)
        for (rows,) in ndimage.find_objects(ndimage.label(~gap)[0]):
            if len(whole := rows.start + np.flatnonzero(known[rows].all(axis=1))):
                pieces.append(run.cut(slice(whole[0], whole[-1] + 1), step))
    if len(pieces) > 1:
        shortest = min(_SHORTEST_RUN, max(len(piece.y) for piece in pieces))
        pieces = [piece for piece in pieces if len(piece.y) >= shortest]
    total, left = (sum(len(run.y) for run in group) for group in (runs, pieces))
    if left < 2 or (left < _SHORTEST_RUN and 2 * left < total):
        raise ValueError(
            f"No stretch of the record is free of gaps longer than {LONGEST_GAP} samples. Leave out the channel "
            "that has them, or keep only the rows in which it was measured. If the time stamps are at fault, pass "
            "time=False and Ts=."
        )

    notes, mended, estimated = [], [], 0
    for run in pieces:
        if not _is_whole(run):
            signals, ny = _by_columns(run), run.y.shape[1]
            estimated += int(np.sum(~np.isfinite(signals).all(axis=1)))
            filled = ~np.isfinite(run.y) | (False if run.filled is None else run.filled)
            with single_blas_thread():
                y, u = np.hsplit(_filled(signals, ny, held), [ny])
            run = run._replace(y=y, u=u, filled=filled)
        mended.append(run)
    if estimated:
        notes.append(f"{estimated} missing or dropped sample(s) were estimated from the samples around them.")
    if count := sum(np.count_nonzero(run.filled) for run in mended if run.filled is not None):
        notes.append(f"{count} output value(s) are marked in .filled, and do not count as measured.")
    if len(pieces) > 1:
        starts = ", ".join(f"{piece.t0:.10g}" for piece in pieces[:5]) + (", ..." if len(pieces) > 5 else "")
        notes.append(f"Gaps or jumps in time cut the record into {len(pieces)} experiments, from t = {starts}.")
    if left < total:
        notes.append(f"{total - left} sample(s) at the ends, in long gaps or stranded between them were left out.")
    return mended, notes


def refilled(data: AnyRecord) -> AnyRecord:
    """Estimate the outputs that are marked as filled from the others alone, whatever values they had."""

    def part_refilled(part: AnyRecord) -> AnyRecord:
        if part._filled is None:
            return part
        # An output that was never measured in this experiment has nothing to be estimated from.
        y = np.where(part._filled & ~part._filled.all(axis=0), np.nan, part._y)
        with single_blas_thread():
            signals = _filled(_by_columns(Run(0.0, y, part._u)), part.ny, held=False)
        return part._replace(_y=np.ascontiguousarray(signals[:, : part.ny]))

    return data._map(part_refilled) if data.has_filled else data


def _by_columns(run: Run) -> Array:
    """Join the signals with each channel in one piece of memory, where NumPy reduces it many times faster."""
    return np.vstack([*run.y.T, *run.u.T]).T


def _is_whole(run: Run) -> bool:
    return bool(np.isfinite(run.y).all() and np.isfinite(run.u).all())


def _filled(signals: Array, ny: int, held: bool) -> Array:
    """Estimate the missing values. Held inputs that move in steps take only levels that they had."""
    rows, unknown = np.arange(len(signals)), ~np.isfinite(signals)
    line = np.array([np.interp(rows, rows[~gap], x[~gap]) for x, gap in zip(signals.T, unknown.T, strict=True)]).T
    estimate = _estimated(line, unknown, ny)
    for i in range(ny, signals.shape[1] if held else ny):
        if unknown[:, i].any() and (steps := _on_levels(estimate[:, i], ~unknown[:, i])) is not None:
            estimate[:, i], unknown[:, i] = steps, False
    # The straight lines span just the measured range, and nothing shows that the plant ever left it.
    return np.clip(_estimated(estimate, unknown, ny), line.min(axis=0), line.max(axis=0))


def _on_levels(estimate: Array, known: Array) -> Array | None:
    """Round the estimate of an input that moves in steps, or return None for any other."""
    rows, levels = np.arange(len(known)), np.unique(estimate[known])
    changing = np.count_nonzero(np.diff(estimate[known])) / known.sum()
    if changing > _LIVELY and len(levels) <= min(_FEW_LEVELS, known.sum() / 4):
        return np.where(known, estimate, levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, estimate)])
    if changing > _CONTINUOUS:
        return None
    # Levels last long, so a gap holds at most one step.
    last = np.maximum.accumulate(np.where(known, rows, 0))
    following = np.minimum.accumulate(np.where(known, rows, len(rows))[::-1])[::-1]
    before, after = estimate[last], estimate[following]
    share = np.clip((estimate - before) / np.where(after != before, after - before, np.inf), 0, 1)
    return np.where(following - rows <= np.bincount(last, share)[last] + _LATE, after, before)


def _estimated(start: Array, unknown: Array, ny: int) -> Array:
    """Fit an ARX model for each output and the unknown values in turn, to minimise the same prediction errors."""
    nu, scale = start.shape[1] - ny, start.std(axis=0)
    order = min(_ORDER, int(np.sum(~unknown.any(axis=1))) // (10 * (1 + nu)))
    row, channel = np.nonzero(unknown & (np.ptp(start, axis=0) > 0))
    if not (order and len(row)):
        return start
    z, lags = (start - start.mean(axis=0)) / np.where(scale, scale, 1), np.arange(order + 1)
    first = z[row, channel]
    # The pull towards the start decides what the models leave open. It is as wide as a usual change of the channel.
    changes = np.diff(z, axis=0)
    pull = np.count_nonzero(changes, axis=0)[channel] / np.sum(changes**2, axis=0)[channel]

    # An unknown value enters the prediction errors of its own row and of the next ones.
    reach = row[:, None] + lags
    valid = (reach >= order) & (reach < len(z))
    touched, equation = np.unique(reach[valid], return_inverse=True)
    column, lag = np.nonzero(valid)
    fitted = np.setdiff1d(np.arange(order, len(z)), touched, assume_unique=True)
    enough = len(fitted) >= 5 * (order + 1) * (1 + nu)
    fitted = fitted if enough else np.arange(order, len(z))
    fitted = fitted[:: len(fitted) // _FIT_ROWS + 1]
    for _ in range(1 if enough else _PASSES):
        normal, gradient = sparse.diags_array(pull), pull * (z[row, channel] - first)
        for output in np.flatnonzero(np.ptp(start[:, :ny], axis=0)).tolist():
            weights, errors, trust = _prediction_errors(
                z[fitted[:, None] - lags], z[touched[:, None] - lags], output, ny
            )
            slopes = trust[equation] * weights[lag, channel[column]]
            A = sparse.csc_array((slopes, (equation, column)), (len(touched), len(row)))
            normal, gradient = normal + A.T @ A, gradient + A.T @ (trust * errors)
        z[row, channel] -= spsolve(normal.tocsc(), gradient)
    estimate = start.copy(order="K")
    estimate[row, channel] += scale[channel] * (z[row, channel] - first)
    return estimate


def _prediction_errors(fitted: Array, touched: Array, output: int, ny: int) -> tuple[Array, Array, Array]:
    """Fit an ARX model to windows (rows, lags, channels), and apply it to those that touch a gap.

    Returns the weights (lags, channels) that turn a window into its prediction error, the errors of the `touched`
    windows, and the inverse of their standard deviations. These include the uncertainty of the model, so that it
    has no say where the signals do what they never did elsewhere, as at the only step of a record.
    """
    used = np.zeros(fitted.shape[1:], dtype=bool)
    used[1:, output] = used[:, ny:] = True
    X, at_gaps = (np.column_stack([windows[:, used], np.ones(len(windows))]) for windows in (fitted, touched))
    left, singular, right = np.linalg.svd(X, full_matrices=False)
    root = right.T / np.maximum(singular, _NEGLIGIBLE * singular[0])
    theta = root @ ((singular > _NEGLIGIBLE * singular[0]) * (left.T @ fitted[:, 0, output]))
    weights = np.zeros(used.shape)
    weights[0, output], weights[used] = 1, -theta[:-1]
    deviation = np.std(fitted[:, 0, output] - X @ theta) * np.sqrt(1 + np.sum((at_gaps @ root) ** 2, axis=1))
    return weights, touched[:, 0, output] - at_gaps @ theta, 1 / (deviation + _LEAST_NOISE)
