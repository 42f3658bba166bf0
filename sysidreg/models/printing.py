"""The coefficients, matrices and static gains of a linear model, as its printout shows them."""

from collections.abc import Mapping

import numpy as np

from ..checks import Array
from ..display import format_table, format_value
from .base import Model

# A standard error below this share of its value comes from the rounding errors of an exact fit.
_EXACT_FIT = 1e-6
# A row of so many entries with their errors fits a line of 120 characters.
_MOST_COLUMNS = 6
# So many rows still leave the rest of a printout on the screen.
_MOST_ROWS = 12


def with_error(value: float, error: float) -> str:
    """Write a coefficient with its standard error, or alone if it is exact."""
    error = _two_digits(float(error), float(value))
    return format_value(value + 0.0) + f" ± {format_value(error)}" * (error != 0)


def written_parameters(values: Mapping[str, float], errors: Mapping[str, float]) -> list[str]:
    """Write each named parameter with its standard error."""
    return [f"  {name} = {with_error(value, errors[name])}" for name, value in values.items()]


def written_matrices(matrices: Mapping[str, Array], errors: Mapping[str, Array]) -> list[str]:
    """Write matrices in full, with the `errors` that there are, unless one of them is too large for that."""
    shapes = [matrix.shape for matrix in matrices.values()]
    if any(rows > _MOST_ROWS or columns > _MOST_COLUMNS for rows, columns in shapes):
        return []
    lines = []
    for name, matrix in matrices.items():
        if matrix.size:
            pairs = zip(matrix, errors.get(name, np.zeros_like(matrix)), strict=True)
            first, *others = (list(map(with_error, *pair)) for pair in pairs)
            head, *rest = format_table(first, others).splitlines()
            lines += [f"  {name} = {head}", *(" " * (len(name) + 5) + line for line in rest)]
    return lines


def written_taps(model: Model, lags: Array, taps: Array, errors: Array) -> list[str]:
    """Write taps (ny, nu, n) in a row for each lag, unless there are too many."""
    if len(lags) > _MOST_ROWS or model.ny * model.nu > _MOST_COLUMNS:
        return []
    header = ["lag", *(f"{u} -> {y}" for y in model.output_names for u in model.input_names)]
    rows = [[lag, *map(with_error, taps[..., k].flat, errors[..., k].flat)] for k, lag in enumerate(lags)]
    return ["  " + line for line in format_table(header, rows).splitlines()]


def written_gains(model: Model, powers: Array, factors: Array, errors: Array | None) -> str:
    """Write each channel's asymptote K / s^n at low frequency, from n, K and any standard errors, each (ny, nu)."""
    rows = []
    for (i, j), power in np.ndenumerate(powers):
        text = format_value(factors[i, j])
        if errors is not None:
            text += f" ± {format_value(_two_digits(float(errors[i, j]), float(factors[i, j])))}"
        if model.output_units[i] and model.input_units[j]:
            text += f" {model.output_units[i]} per {model.input_units[j]}"
        if power:
            time = ("sample" if model.Ts is None else "s") + (f"^{power}" if power > 1 else "")
            text = f"infinite; it integrates {text} per {time}"
        rows.append([model.input_names[j], model.output_names[i], text])
    note = "" if errors is None else " (± one standard error)"
    if len(rows) == 1:
        return f"  static gain: {rows[0][-1]}{note}"
    return format_table(["from", "to", f"static gain{note}"], rows)


def _two_digits(error: float, value: float) -> float:
    return 0.0 if error < _EXACT_FIT * abs(value) else float(f"{error:.2g}")
