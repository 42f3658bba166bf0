"""Plots of residual tests, order searches and the spread of margins."""

from typing import Any

import numpy as np

from ..checks import Array
from .style import COLOURS, MEASURED, Labels, axes_grid, legend, literal


def plot_residuals(
    lags: Array, auto: tuple[Array, float], cross: tuple[Array, Array], labels: Labels, confidence: float, ax: Any
) -> Any:
    """Draw the correlations `auto`, (ny, lags from 0), and `cross`, (ny, nu, lags), each paired with its bound."""
    figure, axes = axes_grid(ax, len(labels.output_names), 1 + len(labels.input_names))
    for (i, column), ax in np.ndenumerate(axes):
        if column == 0:
            shown, values, bound, title = lags[lags > 0], auto[0][i, 1:], auto[1], "Autocorrelation"
            ax.set_ylabel(literal(f"Errors of {labels.output_names[i]}"))
        else:
            shown, values, bound = lags, cross[0][i, column - 1], cross[1][i, column - 1]
            title = f"Correlation with {labels.input_names[column - 1]}"
        colours = np.where(np.abs(values) > bound, COLOURS[1], COLOURS[0])
        ax.axhspan(-bound, bound, color=MEASURED, alpha=0.2, linewidth=0)
        ax.vlines(shown, 0, values, colors=colours, linewidth=1)
        ax.scatter(shown, values, c=colours, s=10, zorder=3)
        if i == 0:
            ax.set_title(literal(f"{title}, {100 * confidence:g} % band"), fontsize="medium")
        if i == len(axes) - 1:
            ax.set_xlabel("Lag [samples]")
    return figure


def plot_order_search(parameters: Array, scores: Array, name: str, relative: bool, best: str, ax: Any) -> Any:
    """Draw `scores` that are sorted from the best on; if `relative`, only their distance from it means something."""
    figure, ((ax,),) = axes_grid(ax, 1, 1)
    shown = scores - scores[0] if relative else scores
    ax.plot(parameters[1:], shown[1:], "o", color=MEASURED, fillstyle="none", label="other candidates")
    ax.plot(parameters[:1], shown[:1], "o", color=COLOURS[0], label=f"best: {best}")
    ax.set(xlabel="Parameters", ylabel=f"{name} above the best" if relative else f"Mean squared error ({name})")
    ax.set_yscale("symlog" if relative else "log")
    if relative:
        ax.set_ylim(bottom=-0.5)
    legend(ax, above=True)
    return figure


def plot_margin_spread(gains: Array, phases: Array, gain: float, phase: float, ax: Any) -> Any:
    figure, (axes,) = axes_grid(ax, 1, 2)
    panels = {"Gain margin [dB]": (20 * np.log10(gains), 20 * np.log10(gain)), "Phase margin [deg]": (phases, phase)}
    for ax, (label, (values, nominal)) in zip(axes, panels.items(), strict=True):
        finite = np.isfinite(values)
        ax.hist(values[finite], bins=20, color=COLOURS[0], alpha=0.6)
        if np.isfinite(nominal):
            ax.axvline(nominal, color=COLOURS[1], label="estimate")
        ax.set_xlabel(label if finite.all() else f"{label}, infinite in {np.sum(~finite)} samples")
        ax.set_ylabel("Posterior samples")
        legend(ax)
    return figure
