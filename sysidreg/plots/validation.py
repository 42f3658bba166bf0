"""Plots of residual tests, order searches and the spread of margins."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from .style import COLOURS, MEASURED, axes_grid, legend, literal


class Stems(NamedTuple):
    """The correlations that one test sums, the half-width of their band, and whether the test failed."""

    lags: Array
    values: Array
    bound: Array
    failed: bool


def plot_residuals(
    panels: Sequence[Sequence[tuple[str, Sequence[Stems]]]], names: Sequence[str], confidence: float, ax: Any
) -> Any:
    """Draw a row of titled panels for each output: the autocorrelation, then one panel for each input."""
    figure, axes = axes_grid(ax, len(panels), len(panels[0]))
    for (i, column), ax in np.ndenumerate(axes):
        title, tests = panels[i][column]
        for lags, values, bound, failed in tests:
            # The colour is that of the whole test. Of many lags, a few leave their band by chance.
            colour = COLOURS[1] if failed else COLOURS[0]
            if np.isfinite(bound).all():
                edges, height = np.append(lags - 0.5, lags[-1] + 0.5), np.append(bound, bound[-1])
                ax.fill_between(edges, -height, height, step="post", color=MEASURED, alpha=0.2, linewidth=0)
                ax.vlines(lags, 0, values, colors=colour, linewidth=1)
                ax.scatter(lags, values, color=colour, s=10, zorder=3)
        ax.set_xlim(tests[0].lags[0] - 1, tests[-1].lags[-1] + 1)
        ax.set_title(literal(title), fontsize="medium")
        ax.set_ylabel("Partial correlation" if column else literal(f"Errors of {names[i]}\nAutocorrelation"))
        axes[-1, column].set_xlabel(f"Lag [samples], with a {100 * confidence:g} % band for each")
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
