"""What is kept of one output's estimate, once its statistics can go."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..regression.disturbance import Fit
from ..regression.estimate import Estimate


class OutputResult(NamedTuple):
    """Taps (nu, n), a factor of their covariance (nu, n, deviations), and the entries of the report.

    `figures` are the offset, the fit, the effective number of parameters and the noise variance.
    """

    taps: Array
    spread: Array
    polynomial: Array
    figures: tuple[float, float, float, float]
    prior: str
    details: dict[str, Any]

    @classmethod
    def of(cls, pilot: Fit, estimate: Estimate, prior: str, details: dict[str, Any]) -> "OutputResult":
        design, posterior = pilot.design, estimate.posterior
        taps = np.zeros((len(design.lags), pilot.n))
        spread = np.zeros((*taps.shape, posterior.spread.shape[1]))
        for j, (span, columns) in enumerate(zip(design.lags, design.taps, strict=True)):
            taps[j, span.start :], spread[j, span.start :] = posterior.mean[columns], posterior.spread[columns]
        offsets = design.offsets(posterior.mean) if design.offset else np.zeros(1)
        details = (
            details
            | _disturbance_entries(pilot, estimate)
            | ({"experiment_offsets": offsets} if len(offsets) > 1 else {})
        )
        error = estimate.plain.squared_error(posterior.mean) / estimate.plain.count
        fit = 100 * (1 - math.sqrt(error / (design.y_variance or math.inf)))
        figures = float(offsets.mean()), fit, posterior.effective_parameters, posterior.noise_variance
        return cls(taps, spread, estimate.polynomial, figures, prior, details)


def _disturbance_entries(pilot: Fit, estimate: Estimate) -> dict[str, str]:
    guessed, order = pilot.design.guessed_count, len(estimate.polynomial) - 1
    treatment = "dropped" if pilot.disturbance.transient is None else "fitted with a transient"
    use = f"weights {estimate.whitened:.0%} of the fit" if pilot.is_whitened else "sets the bands only"
    return {
        "noise": f"autoregressive of order {order}, {use}" if order else "white",
        "past": f"unknown, {guessed} rows {treatment}" if guessed else "known",
    }
