"""Warnings about what a record cannot tell of a FIR model."""

import numpy as np

from ..checks import warn
from ..regression.solver import Solution
from ..regression.statistics import ROUNDING
from .estimate import Estimate
from .output import Output

# The share of a response's energy that may lie past its last tap.
TOLERATED_TRUNCATION = 0.02


def warn_of_feedback(output: str, inputs: list[str]) -> None:
    warn(
        f"Feedback was found: the noise of {output!r} returns in the input {', '.join(map(repr, inputs))}. A FIR "
        "model of closed-loop data is consistent only for a stable plant, without a tap at lag 0 (nk=1) and with a "
        "right noise model. Check it against bj or armax, or estimate from the loop's reference signal."
    )


def warn_of_length(output: Output, n: int) -> None:
    """Warn where the black box's response goes on past n taps, or past what the record shows of it."""
    settings = output.settings
    seen = min(n, settings.n or settings.longest)
    if not output.was_searched or output.black_box.share_beyond(seen) <= TOLERATED_TRUNCATION:
        return
    if settings.n:
        warn(f"The response of {output.name!r} goes on past the {n - settings.lead} taps. Raise n, or leave it out.")
    else:
        warn(
            f"The response of {output.name!r} has not died out within {seen - settings.lead} samples, so the model may "
            "be cut short and its static gain far off. If the plant integrates, pass integrators=1; otherwise use a "
            "longer record, or data.resample."
        )


def warn_if_insignificant(output: Output, estimate: Estimate, explained: float) -> None:
    """Warn where the fitted response, of the energy `explained`, is no more than its parameters find in noise."""
    posterior = estimate.posterior
    moves = any(np.ptp(part.y) > 0 for part in output.record.experiments)
    if explained < (6 + posterior.effective_parameters) * posterior.noise_variance and moves:
        warn(
            f"No response of {output.name!r} stands out from its noise, so the model means little. Check the channels, "
            "or excite the plant harder or for longer."
        )


def warn_if_undetermined(output: Output, solution: Solution) -> None:
    """Warn where an unpenalised direction is known to rounding only."""
    free = solution.penalised == 0
    if np.sum(free) > 1:
        inflation = solution.inverse_diagonal[free] * np.sum(solution.cholesky[free] ** 2, axis=1)
        if 100 * ROUNDING * inflation.max() > 1:
            warn(
                f"The input excites too few frequencies to determine the unpenalised taps of {output.name!r}. Use a "
                "kernel, fewer taps or a richer input."
            )
