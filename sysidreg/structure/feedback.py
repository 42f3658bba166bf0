"""The test for feedback: in open loop, the newest outputs say nothing of an input that its own past does not."""

import numpy as np

from ..checks import Array
from ..data.past import excerpt
from ..data.record import iddata
from ..regression.least_squares import regress
from ..regression.noise import gram_factor
from ..regression.statistics import lagged_rows
from ..threads import single_blas_thread
from .lagged import LEAST_SHARE, SAMPLES, last_columns_matter, past_lags

# A prediction error of so many times the median one is a step of the set point, and no noise.
_FAR = 6.0


@single_blas_thread()
def find_feedback(data: iddata) -> Array:
    """Tell for each output and input whether the output is fed back to the input, (ny, nu)."""
    found, data = np.zeros((data.ny, data.nu), bool), excerpt(data, SAMPLES // 4)
    lags = past_lags(len(data), data.nu + 1)
    parts = [part for part in data.experiments if len(part) > 2 * lags]
    if not parts:
        return found
    spans = [range(lags + 1)] * (data.nu + data.ny)
    table = np.vstack([lagged_rows([*part.u.T, *part.y.T], spans, lags) for part in parts])
    inputs, outputs = np.split(table.reshape(len(table), -1, lags + 1), [data.nu], axis=1)
    for j in range(data.nu):
        rows = _fresh_moves(inputs[:, j])
        if len(rows) <= 2 * lags or _is_smooth(inputs[rows, j]):
            continue
        earlier, moves = inputs[rows, :, 1:].reshape(len(rows), -1), inputs[rows, j, 0] - inputs[rows, j, 1]
        for i in range(data.ny):
            found[i, j] = _is_foretold(np.column_stack([earlier, outputs[rows, i, ::-1], moves]), (lags + 1) // 2)
    return found


def _is_foretold(columns: Array, newest: int) -> bool:
    """Tell whether the `newest` past outputs help to predict an input's moves.

    The columns end with the outputs, the present one last, and the moves. Older outputs are not tested, since they
    also carry the slow memory of the inputs.
    """
    with_constant = np.column_stack([np.ones(len(columns)), _centred(columns)])
    usual = np.ones(len(columns), bool)
    for _ in range(3):
        *regressors, moves = with_constant[usual].T
        errors = np.abs(with_constant[:, -1] - with_constant[:, :-1] @ regress(regressors, moves))
        usual = errors <= _FAR * np.median(errors) + 1e-7 * errors.max()
    kept = _centred(columns[usual])
    # The present output counts where its law holds except at a few steps. Feedthrough would hold at those too.
    if np.sum(errors[usual] ** 2) < LEAST_SHARE * np.sum(errors**2):
        return last_columns_matter(kept.T @ kept, newest + 1, len(kept))
    kept = np.delete(kept, -2, axis=1)
    return last_columns_matter(kept.T @ kept, newest, len(kept))


def _is_smooth(lags: Array) -> bool:
    """Tell whether an input's own past predicts its moves over short stretches, as it does those of a sweep."""
    columns, left = np.column_stack([lags[:, 1:], lags[:, 0] - lags[:, 1]]), []
    for stretch in map(_centred, np.array_split(columns, max(len(lags) // (6 * lags.shape[1]), 1))):
        products = stretch.T @ stretch
        left.append(gram_factor(products)[-1, -1] ** 2 / (products[-1, -1] + 1e-300))
    return bool(np.median(left) < LEAST_SHARE)


def _centred(columns: Array) -> Array:
    return columns - columns.mean(axis=0)


def _fresh_moves(lags: Array) -> Array:
    """Return the rows on which an input moves, and does not repeat an earlier stretch of itself.

    The output tells how long an input has been held and where in its period it is, and neither is feedback.
    """
    moves = np.flatnonzero(lags[:, 0] != lags[:, 1])
    centred = lags[moves] - lags[0, 0]
    fingerprints = centred @ np.sqrt(np.arange(2.0, lags.shape[1] + 2))
    order = np.argsort(fingerprints, kind="stable")
    is_new = np.diff(fingerprints[order], prepend=-np.inf) > 1e-9 * np.abs(centred).max(initial=0)
    return np.sort(moves[order[is_new]])
