"""The static gains of a linear model, as its printout shows them."""

import numpy as np

from ..checks import Array
from ..display import format_table, format_value
from .base import Model

# A standard error below this share of its gain comes from the rounding errors of an exact fit.
_EXACT_FIT = 1e-6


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


def _two_digits(error: float, gain: float) -> float:
    return 0.0 if error < _EXACT_FIT * abs(gain) else float(f"{error:.2g}")
