"""Plots of nonlinear models."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..checks import Array
from .style import COLOURS, MEASURED, axes_grid, legend, literal, next_colour, time_label, with_unit

if TYPE_CHECKING:
    from ..models.linear import LinearModel
    from ..nonlinear.base import NonlinearModel
    from ..nonlinear.nlhw.model import nlhw

_MOST_DOTS = 5000
_MOST_LABELS = 21
_MARKERS, _LINES = "o^s", ("-", "--", ":")


def plot_partition(points: Array, names: Sequence[str], regions: Array, size: int, ax: Any) -> Any:
    """Draw `points`, (1 or 2, samples), by region. A single variable is drawn against the region's number."""
    figure, ((ax,),) = axes_grid(ax, 1, 1)
    stride = len(regions) // _MOST_DOTS + 1
    x, y = np.vstack([points, regions + 1])[:2, ::stride]
    for region in range(size):
        inside, (look, colour) = regions[::stride] == region, divmod(region, len(COLOURS))
        ax.plot(x[inside], y[inside], _MARKERS[look % 3], color=COLOURS[colour], markersize=2.5, label=region + 1)
    ax.set(xlabel=literal(names[0]), ylabel=literal([*names, "Local model"][1]))
    _number_legend(ax, size)
    return figure


def plot_local_models(models: Sequence["LinearModel"], ax: Any) -> Any:
    first = models[0]
    figure, axes = axes_grid(ax, first.nu, 1)
    points = min(len(model.impulse().t) for model in models)
    for number, model in enumerate(models):
        response, (look, colour) = model.impulse(points), divmod(number, len(COLOURS))
        for ax, taps in zip(axes[:, 0], response.mean[0], strict=True):
            ax.plot(response.t, taps, _LINES[look % 3], color=COLOURS[colour], linewidth=1.2, label=number + 1)
    for ax, name in zip(axes[:, 0], first.input_names, strict=True):
        ax.set_ylabel(literal(f"{with_unit(first.output_names[0], first.output_units[0])}\nafter an impulse in {name}"))
    axes[-1, 0].set_xlabel(time_label(first.Ts))
    _number_legend(axes[0, 0], len(models))
    return figure


def plot_static(model: "NonlinearModel", limits: Array, ax: Any) -> Any:
    """Sweep each input over `limits`, (2, nu), with the others at a low, a middle and a high level."""
    figure, axes = axes_grid(ax, model.ny, model.nu)
    shares = (0.2, 0.5, 0.8) if model.nu > 1 else (0.5,)
    for j, (name, unit) in enumerate(zip(model.input_names, model.input_units, strict=True)):
        for share in shares:
            u = np.tile(limits[0] + share * np.ptp(limits, axis=0), (61, 1))
            u[:, j] = np.linspace(limits[0, j], limits[1, j], len(u))
            for ax, y in zip(axes[:, j], model.static(u).T, strict=True):
                ax.plot(u[:, j], y, color=next_colour(ax), label=f"other inputs at {share:.0%} of their range")
        axes[-1, j].set_xlabel(literal(with_unit(name, unit)))
    for ax, name, unit in zip(axes[:, 0], model.output_names, model.output_units, strict=True):
        ax.set_ylabel(literal(f"Steady {with_unit(name, unit)}"))
    if model.nu > 1:
        legend(axes[0, 0])
    return figure


def plot_blocks(model: "nlhw", output: int, limits: Array, inner: Sequence[float], ax: Any) -> Any:
    """Draw the maps over the inputs' `limits`, (2, nu), and over the range `inner` of the core's output."""
    figure, ((before,), (core,), (after,)) = axes_grid(ax, 3, 1, sharex=False)
    response, labels = model.linear.impulse(), list(map(with_unit, model.input_names, model.input_units))
    for j, label in enumerate(labels):
        u, colour = np.linspace(limits[0, j], limits[1, j], 200), next_colour(core)
        before.plot(u, model.input_map(u, j, output), color=colour, label=label)
        core.plot(response.t, response.mean[output, j], color=colour)
    v = np.linspace(inner[0], inner[1], 200)
    after.plot(v, model.output_map(v, output), color=COLOURS[0])
    before.set(xlabel=literal(", ".join(labels)), ylabel="Mapped input")
    core.set(xlabel=time_label(model.Ts), ylabel="Impulse response")
    name = with_unit(model.output_names[output], model.output_units[output])
    after.set(xlabel="Output of the FIR core", ylabel=literal(name))
    if model.nu > 1:
        legend(before)
    return figure


def plot_growth(histories: Mapping[str, Mapping[str, Array]], chosen: Sequence[int], ax: Any) -> Any:
    figure, axes = axes_grid(ax, 2, len(histories))
    for (top, bottom), (name, history), size in zip(axes.T, histories.items(), chosen, strict=True):
        sizes = np.arange(1, len(history["nmse"]) + 1)
        for key, label in (("nmse", "training"), ("validation_nmse", "validation")):
            if key in history:
                top.semilogy(sizes, history[key], ".-", color=next_colour(top), label=label)
        bottom.plot(sizes, history["aicc"], ".-", color=COLOURS[0])
        for ax in (top, bottom):
            ax.axvline(size, color=MEASURED, linestyle="--", label="in use")
            ax.locator_params("x", integer=True)
        top.yaxis.set_major_formatter("{x:g}")
        top.yaxis.set_minor_formatter(_sparse_label if np.divide(*top.get_ylim()) > 0.01 else "")
        top.set_ylabel(literal(f"NMSE of {name}"))
        bottom.set(xlabel="Local models", ylabel="AICc")
        legend(top)
    return figure


def _sparse_label(value: float, position: Any) -> str:
    """Label two ticks in each decade, since matplotlib's own choice overlaps on low axes."""
    return f"{value:g}" if f"{value:e}"[0] in "25" else ""


def _number_legend(ax: Any, size: int) -> None:
    if size <= _MOST_LABELS:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": math.ceil(size / len(COLOURS))}
        ax.legend(title="Local model", fontsize="small", markerscale=2, columnspacing=0.8, frameon=False, **place)
