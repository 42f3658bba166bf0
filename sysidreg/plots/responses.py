"""Plots of impulse, step and frequency responses with their bands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..checks import Array
from .style import COLOURS, MEASURED, axes_grid, legend, literal, next_colour, time_label, with_unit

if TYPE_CHECKING:
    from ..models.responses import FrequencyResponse, HankelValues, TimeResponse


def plot_time_response(response: "TimeResponse", ax: Any, confidence: float, label: str | None) -> Any:
    model, (lower, upper) = response.source, response.band(confidence)
    figure, axes = axes_grid(ax, model.ny, model.nu)
    for (i, j), ax in np.ndenumerate(axes):
        _line_with_band(ax, response.t, response.mean[i, j], lower[i, j], upper[i, j], label)
        unit = model.output_units[i] and "/".join(filter(None, [model.output_units[i], model.input_units[j]]))
        unit += "/s" if unit and response.kind == "Impulse" and model.Ts else ""
        ax.set_ylabel(literal(with_unit(model.output_names[i], unit)))
    _finish(axes, response, f"{response.kind} response", confidence, time_label(model.Ts))
    return figure


def plot_frequency_response(response: "FrequencyResponse", ax: Any, confidence: float, label: str | None) -> Any:
    model = response.source
    figure, axes = axes_grid(ax, 2 * model.ny, model.nu)
    # A band that reaches zero would have no lower edge in decibels.
    floor = np.maximum(response.magnitude / 30, 1e-300)
    gains = [20 * np.log10(np.maximum(m, floor)) for m in (response.magnitude, *response.band(confidence))]
    phases = [np.degrees(phase) for phase in (response.phase, *response.phase_band(confidence))]
    shown = np.argsort(response.omega)[np.sum(response.omega <= 0) :]
    omega, marked = response.omega[shown], getattr(response, "method", None) == "etfe"
    for (row, j), ax in np.ndenumerate(axes):
        i, is_phase = divmod(row, 2)
        mean, lower, upper = (curve[i, j][shown] for curve in (phases if is_phase else gains))
        turns = 360 * _turns_to_match(ax, omega, mean) if is_phase else 0
        _line_with_band(ax, omega, mean + turns, lower + turns, upper + turns, label, marked)
        ax.set_xscale("log")
        ax.set_ylabel(literal(f"{model.output_names[i]}: " + ("phase [deg]" if is_phase else "gain [dB]")))
    unit = "rad/sample" if model.Ts is None else "rad/s"
    _finish(axes, response, "Frequency response", confidence, f"Frequency [{unit}]")
    return figure


def plot_overlay(
    responses: Sequence[Any],
    names: Sequence[str],
    labelled: int,
    confidence: float,
    ax: Any,
    unstable: Sequence[bool] = (),
    duration: float | None = None,
) -> Any:
    """Draw responses of one kind together, on axes named after the one at `labelled`."""
    source, timed = responses[labelled].source, duration is not None
    figure, axes = axes_grid(ax, source.ny * (1 if timed else 2), source.nu)
    for response, name in zip(responses, names, strict=True):
        response._replace(source=source).plot(axes, confidence=confidence, label=name)
    bounded = [r.band(confidence) for r, grows in zip(responses, unstable, strict=False) if not grows]
    for index, single in np.ndenumerate(axes) if timed else ():
        single.set_xlim(min(response.t[0] for response in responses), duration)
        # A diverging response would flatten the others.
        if bounded and any(unstable):
            edges = np.concatenate([edge[index] for band in bounded for edge in band])
            room = np.ptp(edges) / 2 or 1.0
            single.set_ylim(edges.min() - room, edges.max() + room)
    return figure


def plot_hankel_values(hankel: "HankelValues", ax: Any) -> Any:
    figure, ((ax,),) = axes_grid(ax, 1, 1)
    values = hankel.values[: max(20, 2 * hankel.order)]
    states = hankel.lasting + 1 + np.arange(len(values))
    kept = states <= hankel.order
    ax.plot(states[kept], values[kept], "o", color=COLOURS[0], label=f"kept: order {hankel.order}")
    ax.plot(states[~kept], values[~kept], "o", color=MEASURED, fillstyle="none", label="within the tolerance")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="State", ylabel="Hankel singular value", yscale="log")
    legend(ax)
    return figure


def _turns_to_match(ax: Any, omega: Array, phase: Array) -> int:
    """Return the whole turns that bring a phase curve to the first one on `ax`."""
    if not ax.lines or not len(omega):
        return 0
    theirs, start = ax.lines[0], max(omega[0], ax.lines[0].get_xdata()[0])
    return int(np.nan_to_num(np.round((np.interp(start, *theirs.get_data()) - np.interp(start, omega, phase)) / 360)))


def _line_with_band(
    ax: Any, x: Array, mean: Array, lower: Array, upper: Array, label: str | None, marked: bool = False
) -> None:
    colour, mean = next_colour(ax), np.where(np.abs(mean) < 1e100, mean, np.nan)
    if marked:
        ax.plot(x, mean, ".", color=colour, markersize=3, label=label, zorder=1)
        return
    if np.any(upper > lower):
        ax.fill_between(x, lower, upper, color=colour, alpha=0.25, linewidth=0)
    ax.plot(x, mean, color=colour, linewidth=1.3, label=label)


def _finish(axes: Array, response: Any, title: str, confidence: float, x_label: str) -> None:
    for j, name in enumerate(response.source.input_names):
        band = f", {100 * confidence:g} % band" if axes[0, j].collections else ""
        axes[0, j].set_title(literal(f"{title} from {name}{band}"), fontsize="medium")
        axes[-1, j].set_xlabel(x_label)
    legend(axes[0, 0])
