"""Tests of a model's prediction errors: are they white, and independent of the inputs?"""

from typing import Any

import numpy as np
from scipy import signal, special

from ..checks import Array, held_warnings, whole_number
from ..data.record import iddata, merge, require_iddata
from ..display import format_table
from ..frozen import Frozen
from ..models.responses import standard_deviations
from ..models.scoring import prediction_memory, spared_at_end, spared_samples
from ..plots.validation import plot_residuals
from ..structure.lagged import LaggedFit, covariances, whitener_from_rest
from ..threads import single_blas_thread
from .compare import as_model


class Residuals(Frozen):
    """The result of `resid`.

    Attributes
    ----------
    errors : iddata
        The one-step prediction errors as outputs, with the data's inputs.
    lags : ndarray, (2 L + 1,)
        From -L to L. At a positive lag the error follows the input.
    autocorrelation : ndarray, (ny, L + 1)
        At lags 0 to L. White errors stay within plus and minus `autocorrelation_bound`.
    cross_correlation : ndarray, (ny, nu, 2 L + 1)
        Errors that are independent of the input stay within `cross_correlation_bound`, (ny, nu), even if coloured.
    p_white, p_independent : ndarray, (ny,) and (ny, nu)
        The chance of so much correlation, over all lags together, if the model is right.
    is_white, is_independent : ndarray of bool, (ny,) and (ny, nu)
        Whether those chances exceed 1 - `confidence`.
    """

    errors: iddata
    confidence: float
    lags: Array
    autocorrelation: Array
    autocorrelation_bound: float
    cross_correlation: Array
    cross_correlation_bound: Array
    p_white: Array
    p_independent: Array

    @property
    def is_white(self) -> Array:
        return self.p_white > 1 - self.confidence

    @property
    def is_independent(self) -> Array:
        return self.p_independent > 1 - self.confidence

    def plot(self, ax: Any = None) -> Any:
        """Draw the correlations with their bands on `ax`, (ny, 1 + nu) axes or new ones."""
        auto = self.autocorrelation, self.autocorrelation_bound
        cross = self.cross_correlation, self.cross_correlation_bound
        return plot_residuals(self.lags, auto, cross, self.errors, self.confidence, ax)

    def __repr__(self) -> str:
        header = ["errors of", "white", *(f"independent of {name}" for name in self.errors.input_names)]
        chances = np.column_stack([self.p_white, self.p_independent])
        rows = [
            [name, *(f"{'yes' if p > 1 - self.confidence else 'no'} (p = {p:.2g})" for p in row)]
            for name, row in zip(self.errors.output_names, chances, strict=True)
        ]
        if not self.is_independent.all():
            verdict = "The model misses part of an input's effect, or the record was taken under feedback."
        elif not self.is_white.all():
            verdict = "The response to the inputs passes. The noise has colour that the model does not describe."
        else:
            verdict = "The model passes both tests."
        return f"{format_table(header, rows)}\n{verdict}"


@single_blas_thread()
def resid(data: iddata, model: Any, lags: int = 25, *, confidence: float = 0.99) -> Residuals:
    """Correlate a model's one-step prediction errors with themselves and with the inputs.

    Correlation with earlier inputs means missed dynamics; with later inputs, feedback. Use data that the model
    was not estimated on. The start is handled as in `compare`, and the errors' mean is removed.

    Parameters
    ----------
    data : iddata
    model
        A model of this package or a python-control system.
    lags : int
        The largest lag.
    confidence : float
        Of the bands and the tests.

    Examples
    --------
    >>> from sysidreg.plants.banks import Plant
    >>> plant = Plant([0, 1], [1, -0.7])
    >>> result = resid(plant.record(1000, snr=20, noise_pole=0.8, seed=0), plant.to_tf())
    >>> result.is_white, result.is_independent
    (array([False]), array([[ True]]))
    """
    width, lags = standard_deviations(confidence), whole_number(lags, "lags", 1)
    errors = _prediction_errors(require_iddata(data), model)
    count, ny = len(errors), data.ny
    if max(map(len, errors.experiments)) < 3 * lags + 3:
        most = max(map(len, errors.experiments)) // 3 - 1
        raise ValueError(f"The record is too short for {lags} lags. Pass lags={most} or fewer, or a longer record.")
    signals = [np.hstack([part.y, part.u]).T for part in errors.experiments]
    signals = [rows - rows.mean(axis=1, keepdims=True) for rows in signals]
    reach = max(lags, min(count // 4, int(4 * count**0.5)))
    products = covariances(signals, reach)
    scale = np.sqrt(products[..., reach].diagonal()) + 1e-150
    correlation = products / scale[:, None] / scale[:, None, None]
    own = correlation.diagonal().T
    # Bartlett's formula. The flat-topped window keeps the noise of distant lags out of it.
    window = np.minimum(1, 2 - 2 * np.abs(np.arange(-reach, reach + 1)) / reach)
    variance = np.maximum((own[:ny] * window) @ own[ny:].T, 0.05) / count
    auto = own[:ny, reach : reach + lags + 1]
    ljung_box = count * (count + 2) * np.sum(auto[:, 1:] ** 2 / (count - np.arange(1, lags + 1)), axis=1)
    return Residuals._from_fields(
        errors=errors,
        confidence=confidence,
        lags=np.arange(-lags, lags + 1),
        autocorrelation=auto,
        autocorrelation_bound=width / count**0.5,
        cross_correlation=correlation[:ny, ny:, reach - lags : reach + lags + 1],
        cross_correlation_bound=width * np.sqrt(variance),
        p_white=special.chdtrc(lags, ljung_box),
        p_independent=np.array([_independence(signals, i, ny, lags) for i in range(ny)]),
    )


def _prediction_errors(data: iddata, system: Any) -> iddata:
    model, parts = as_model(system)._for_data(data), []
    for part in data.experiments:
        with np.errstate(over="ignore", invalid="ignore"), held_warnings():
            errors = part.y - model.predict(part).y
        if not np.all(np.abs(errors) < 1e100):
            raise ValueError("The model's prediction diverges, so it has no residuals to test. See model.poles().")
        first, stop = spared_samples(part, prediction_memory(model)), len(part) - spared_at_end(part, model)
        # An exact model leaves only rounding, in which any pattern is meaningless.
        errors[:, errors[first:].std(axis=0) <= 1e-11 * np.abs(part.y).max(axis=0)] = 0
        parts.append(part.forget()._replace(_y=errors, trend=None)[first:stop].forget())
    return merge(*parts)


def _independence(signals: list[Array], output: int, ny: int, lags: int) -> list[float]:
    """Test each input as a regressor of the error, after filtering both so that the error is white."""
    whitener = whitener_from_rest([rows[output] for rows in signals])
    filtered = [signal.lfilter(whitener, 1, rows)[:, len(whitener) - 1 :] for rows in signals if rows.shape[1] > 30]
    fits = (
        LaggedFit([[rows[output], rows[j]] for rows in filtered or signals], [range(lags + 1)])
        for j in range(ny, len(signals[0]))
    )
    return [fit.improvement(0).p_value for fit in fits]
