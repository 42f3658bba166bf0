"""Comparison of models on one record, in a free run or some steps ahead."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import control as ct
import numpy as np

from ..checks import Array, warn, whole_number
from ..data.record import iddata, require_iddata
from ..display import Table
from ..frozen import Tabulated
from ..models.base import Model
from ..models.linear import as_linear
from ..models.scoring import fit_kind, score
from ..plots.signals import plot_comparison
from .iosystem import IOSystem


class Comparison(Tabulated):
    """The result of `compare`.

    Attributes
    ----------
    fit : ndarray, (models, ny)
        ``100 (1 - |y - yhat| / |y - mean y|)``; -inf where a simulation diverged.
    fit_kind : str
        "free run", "one step ahead", "2 steps ahead" and so on.
    rmse : ndarray, (models, ny)
    names : tuple of str
    simulations : tuple of iddata
    skipped : tuple of int
        For each experiment, how many of its first samples were not scored.
    skipped_at_end : tuple of int
        The same for its last samples, on which a model with negative lags lacks later inputs.
    start : str
        How the start was handled.
    """

    data: iddata
    fit: Array
    fit_kind: str
    rmse: Array
    names: tuple[str, ...]
    simulations: tuple[iddata, ...]
    skipped: tuple[int, ...]
    skipped_at_end: tuple[int, ...]
    start: str
    _hints: tuple[str, ...]

    def plot(self, ax: Any = None) -> Any:
        """Draw the measured and simulated outputs on `ax`, (ny, experiments) axes or new ones."""
        parts = zip(self.data.experiments, *(run.experiments for run in self.simulations), strict=True)
        experiments = [(part.t, part.y, [run.y for run in runs]) for part, *runs in parts]
        return plot_comparison(experiments, self.skipped, self.names, self.fit, self.fit_kind, self.data, ax)

    def _blocks(self) -> list[str | Table]:
        header = ["model", *(f"fit {name} [%]" for name in self.data.output_names)]
        rows = [
            [name, *(f"{fit:.2f}" if fit > -1e4 else "diverged" for fit in fits)]
            for name, fits in zip(self.names, self.fit, strict=True)
        ]
        end = sum(self.skipped_at_end)
        scored = f"{self.fit_kind.capitalize()} on {len(self.data) - sum(self.skipped) - end} samples, {self.start}."
        scored += f" The last {end} are left out, since negative lags need later inputs." if end else ""
        return [Table(header, rows), scored, *self._hints]


def compare(data: iddata, *models: Any, k: int | float | None = None, names: Sequence[str] | None = None) -> Comparison:
    """Score the free run of each model, or its predictions, on the same samples of `data`.

    No state is fitted to the scored samples. A slice is simulated from its history. Where the past is unknown the
    models start steady, and the samples that this guess affects are left out, up to a third of the record. A model's
    integrators start from the outputs that were measured before the first scored sample.

    Parameters
    ----------
    data : iddata
    *models
        Models of this package, or python-control systems, which have no offset. A nonlinear one starts from its
        zero state.
    k : int, optional
        Score the predictions `k` steps ahead, as `predict` gives them. They flatter a model on a slow plant, since
        the last measured output is already close to the next. Infinite, the models run freely. That is the default,
        but for a time series, which is predicted one step ahead.
    names : sequence of str, optional
        Labels for the table and the plot.

    Examples
    --------
    >>> data = iddata([0, 1, 1.5, 0.75, 0.375], [1, 1, 0, 0, 0], past=0)
    >>> compare(data, ct.tf(1, [1, -0.5], True), ct.tf(1, [1, -0.4], True), names=["right", "wrong"])
    model  fit y1 [%]
    right  100.00
    wrong  77.20
    Free run on 5 samples, from the given past.
    """
    require_iddata(data)
    labels, wrapped = checked_names(models, names), [as_model(model) for model in models]
    k = (math.inf if data.nu else 1) if k is None else k
    steps = math.inf if k == math.inf else whole_number(k, "k", 1)
    scores = score(data, wrapped, steps)
    hints = ["Integrators start from the outputs measured before the scored samples."] * scores.started
    hints += [
        f"{label} misses mainly the mean, and has no offset. Detrend the data, or pass idss(system, offset=...)."
        for label, model, errors in zip(labels, wrapped, scores.errors, strict=True)
        if not model.offset.any() and _misses_the_mean(scores.y, errors)
    ]
    if filled := len(data) - sum(scores.skipped) - sum(scores.skipped_at_end) - len(scores.y):
        hints.append(f"{filled} of these samples were filled in, and are not scored.")
    for name in np.array(data.output_names)[np.ptp(scores.y, axis=0) == 0]:
        warn(f"The output {str(name)!r} is constant on the scored samples, so it has no fit. Read .rmse instead.")
    return Comparison._from_fields(
        data=data,
        fit=scores.fit,
        fit_kind=fit_kind(steps),
        rmse=scores.rmse,
        names=labels,
        simulations=scores.runs,
        skipped=scores.skipped,
        skipped_at_end=scores.skipped_at_end,
        _hints=tuple(hints),
        start=_describe_start(data, scores.skipped),
    )


def as_model(system: Any) -> Model:
    """Return one of our models as it is, and a python-control system wrapped."""
    if isinstance(system, ct.NonlinearIOSystem) and not isinstance(system, ct.StateSpace):
        return IOSystem(system)
    return system if isinstance(system, Model) else as_linear(system)


def checked_names(models: Sequence[Any], names: Sequence[str] | None) -> tuple[str, ...]:
    if not models:
        raise TypeError("Give at least one model, each as an argument of its own.")
    if names is not None and (isinstance(names, str) or len(names) != len(models)):
        raise ValueError(f"names must be a list with one entry for each of the {len(models)} models.")
    return tuple(model_names(models) if names is None else map(str, names))


def _kind(model: Any) -> str:
    if isinstance(model, ct.InputOutputSystem):
        # A system that nobody named is called sys[7] or the like.
        return type(model).__name__ if model.name.startswith("sys[") else model.name
    return getattr(model, "method", type(model).__name__)


def model_names(models: Sequence[Any]) -> list[str]:
    """Name models by their kind and python-control systems by their name, numbering those that repeat."""
    kinds = [_kind(model) for model in models]
    counts = Counter(kinds)
    return [kind if counts[kind] == 1 else f"{kind} {kinds[: i + 1].count(kind)}" for i, kind in enumerate(kinds)]


def _misses_the_mean(y: Array, errors: Array) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.any(np.abs(errors.mean(axis=0)) > errors.std(axis=0) + 0.1 * y.std(axis=0)))


def _start_of(record: iddata) -> str:
    if record.history:
        return "from the record's history"
    if not record.nu:
        return "from the first outputs"
    if record.past is not None:
        return "from the given past"
    return "from a periodic input" if record.period else "from a steady input"


def _describe_start(data: iddata, skipped: tuple[int, ...]) -> str:
    starts = map(_start_of, data.experiments)
    left_out = f"; the first {sum(skipped)} are left out since the past is unknown" if any(skipped) else ""
    return " or ".join(dict.fromkeys(starts)) + left_out
