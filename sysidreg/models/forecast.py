"""Forecasts of a linear model y = G u + H e from the end of a record.

A forecast is the future in which the innovations e are zero. So the record is continued with any outputs, and the
response of H to the innovations of that continuation is taken off them. Only the one-step predictor has to run over
the record, and it stays bounded where the free run of an unstable plant does not.
"""

from functools import partial
from typing import Any, cast

import numpy as np

from ..checks import Array, warn, whole_number
from ..data.past import known_inputs
from ..data.record import iddata
from ..display import Table
from ..frozen import Tabulated
from ..lti.initial_state import fit_state
from ..plots.signals import plot_forecast
from ..threads import single_blas_thread
from .base import warn_of_overflow
from .dynamics import LinearDynamics
from .responses import band_around

# A predictor that remembers more samples has its state fitted to so many, which bounds the cost on a long record.
_LONGEST_PAST = 8192
# A printed forecast shows at most this many of its steps, and a plot this many measured samples for each step.
_PRINTED_STEPS, _PLOTTED_PAST = 10, 3


class Forecast(Tabulated):
    """The result of a linear model's `forecast`.

    Attributes
    ----------
    t : ndarray, (steps,)
        The times, which continue those of the record.
    mean, std : ndarray, (steps, ny)
        The expected outputs, and the standard deviation of the measured ones around them.
    data : iddata
        The record that the forecast continues.
    """

    t: Array
    mean: Array
    std: Array
    data: iddata

    def band(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper edge of the band that holds each future output with this probability."""
        return band_around(self.mean, self.std, confidence)

    def plot(self, ax: Any = None, *, confidence: float = 0.95, label: str = "forecast") -> Any:
        """Draw the end of the record and the forecast with its band on `ax`, (ny,) axes or new ones."""
        past = self.data[-_PLOTTED_PAST * max(len(self.t), _PRINTED_STEPS) :]
        curves = self.mean, *self.band(confidence)
        return plot_forecast((past.t, past.y), self.t, curves, self.data, confidence, label, ax)

    def _blocks(self) -> list[str | Table]:
        shown = np.unique(np.linspace(0, len(self.t) - 1, _PRINTED_STEPS).round().astype(int))
        rows = [[k + 1, f"{self.t[k]:.10g}", *map("{:.6g} ± {:.2g}".format, self.mean[k], self.std[k])] for k in shown]
        title = f"Forecast to step {len(self.t)} (± one standard deviation)"
        return [title, Table(["step", "time", *self.data.output_names], rows)]


@single_blas_thread()
def forecast(source: LinearDynamics, data: iddata, u: Any, steps: int | None) -> Forecast:
    """Forecast from the end of `data`, under the planned inputs `u` or over `steps` samples."""
    model = cast(LinearDynamics, source._for_data(data))
    if len(data.experiments) > 1:
        raise ValueError(f"A forecast continues one record, not {len(data.experiments)}. Pass data.experiments[i].")
    planned = _planned_inputs(source, u, steps)
    past, is_open = _telling_past(model, data)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, start_variance = _continued(model, past, planned, is_open)
        std = np.sqrt(
            _noise_variance(model, len(planned)) + start_variance + _model_variance(model, data, past, planned, is_open)
        )
    warn_of_overflow(mean + std, model.output_names)
    t = data.t0 + (len(data) + np.arange(len(planned))) * (data.Ts or 1.0)
    return Forecast._from_fields(t=t, mean=mean, std=std, data=data)


def _planned_inputs(model: LinearDynamics, u: Any, steps: int | None) -> Array:
    if isinstance(u, iddata):
        model._for_data(u)
        u = u.u if model.nu else len(u)
    if not model.nu:
        if (u is None) == (steps is None) or np.ndim(u):
            raise ValueError("The model has no inputs to plan. Give the number of steps: forecast(data, steps).")
        return np.zeros((whole_number(steps if u is None else u, "steps", 1), 0))
    if not np.ndim(u):
        raise ValueError(
            f"A forecast needs the planned inputs, of shape (steps, {model.nu}). To hold the last ones, pass "
            "np.tile(data.u[-1], (steps, 1))."
        )
    planned = model._as_inputs(u, "u")
    if steps is not None and whole_number(steps, "steps", 1) != len(planned):
        raise ValueError(f"u plans {len(planned)} steps, but steps is {steps}. Leave steps out.")
    return planned


def _telling_past(model: LinearDynamics, data: iddata) -> tuple[iddata, bool]:
    """Return the end of the record that the predictor remembers, and whether its start has to be fitted."""
    whole, (memory, fades) = data.with_history(), model._predictor_memory()
    count = max(int(min(memory, _LONGEST_PAST) if model._has_states else memory), 1)
    past = whole[-count:].forget()
    if fades and (len(past) >= memory or past.past is not None):
        return past, False
    if model._has_states:
        needed = -(-len(model._predictor().A) // model.ny)
    else:
        needed = int(max(memory - known_inputs(past), 0))
    if len(past) < needed:
        warn(
            f"The model remembers {needed} samples, and the record has {len(past)}, so the forecast rests on a guess "
            "of the earlier ones. Pass a longer record, or give iddata(..., past=level)."
        )
    return past, model._has_states


def _continued(model: LinearDynamics, past: iddata, planned: Array, is_open: bool) -> tuple[Array, Array]:
    """Return the expected outputs, and the variance that a fitted start leaves in them."""
    known, held = len(past), np.tile(past.y[-1], (len(planned), 1))
    record = past._replace(_y=np.vstack([past.y, held]), _u=np.vstack([past.u, planned]), _filled=None)
    innovations, noise = model._innovations(record), model._noise_realisation()
    variance = np.zeros_like(held)
    if is_open:
        predictor, sizes = model._predictor(), np.sqrt(model._noise_covariance().diagonal())
        state, factor = fit_state(predictor, innovations[:known], ~past.filled * model._output_weights(past))
        innovations = innovations - predictor.free_response(state, len(record))
        for column in factor.T if sizes.all() else ():
            variance += noise.response(predictor.free_response(column, len(record))[known:]) ** 2
    return held - noise.response(innovations[known:]), variance


def _noise_variance(model: LinearDynamics, steps: int) -> Array:
    """Return what the future innovations add to the variance, and what the past ones left in the estimated offset."""
    pulse, covariance = model._noise_realisation().markov(steps), model._noise_covariance()

    def variance(response: Array) -> Array:
        return np.einsum("ijk,jl,ilk->ki", response, covariance, response)

    # The offset errs as if the innovations had the mean that they happened to have in the estimation.
    share = 1 / model.report.get("samples", np.inf) if model.offset.any() else 0.0
    return variance(pulse).cumsum(axis=0) + share * variance(pulse.cumsum(axis=2))


def _model_variance(model: LinearDynamics, data: iddata, past: iddata, planned: Array, is_open: bool) -> Array:
    """Return what the uncertain parameters add to the variance, to first order.

    The offset was estimated with them and makes up for another gain, so they act on deviations from the
    record's means.
    """
    recent = data.with_history()[-_LONGEST_PAST:]
    level, steady = recent.u.mean(axis=0), recent.y.mean(axis=0)
    rest = None if past.past is None else past.past - level
    centred = past._replace(_y=past.y - steady, _u=past.u - level, past=rest)
    run = partial(_continued, past=centred, planned=planned - level, is_open=is_open)
    slopes = model._replace(offset=np.zeros(model.ny))._slopes(lambda moved: run(moved)[0])
    return np.sum(np.square(slopes), axis=0)
