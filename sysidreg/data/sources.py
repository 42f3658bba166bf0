"""The arguments of `iddata`, taken from tables and python-control responses."""

import re
from collections.abc import Iterator
from typing import Any

import control as ct
import numpy as np

from ..checks import Array, one_of, sample_time, warn
from .grid import Grid, Run, regrid
from .missing import mend
from .readers import stamps
from .readers.columns import column_numbers, find_columns, listing, name_and_unit, stated_sample_time
from .signals import require_finite

_ROLE_NAMES = {"inputs": r"(?i)(u|inputs?)[_(]?\d*\)?", "outputs": r"(?i)(y|outputs?)[_(]?\d*\)?"}


def pandas_names(signal: Any, count: int) -> list[str] | None:
    """Return the text labels of a Series or DataFrame that has `count` of them."""
    names = list(getattr(signal, "columns", [getattr(signal, "name", None)]))
    return names if len(names) == count and all(isinstance(name, str) for name in names) else None


def require_same_index(y: Any, u: Any) -> None:
    """Refuse pandas signals whose rows are the same labels in another order."""
    indexed = hasattr(y, "iloc") and hasattr(u, "iloc")
    if indexed and not y.index.equals(u.index) and y.index.sort_values().equals(u.index.sort_values()):
        raise ValueError("y and u list their index in different orders. Sort both by time first.")


def frame_arguments(
    frame: Any,
    inputs: Any,
    outputs: Any,
    time: Any,
    Ts: float | None,
    *,
    time_unit: str | None = None,
    date_format: str | None = None,
    missing: str = "raise",
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """Pick signals, names, units and timing from a DataFrame, for each of its experiments."""
    if not hasattr(frame, "columns"):
        raise TypeError(f"frame must be a pandas DataFrame, not {type(frame).__name__}.")
    if len(frame) < 2:
        raise ValueError(f"The table has {len(frame)} row(s), too few for a record. Samples go in rows.")
    Ts, fill = sample_time(Ts), one_of(missing, "missing", ("raise", "fill")) == "fill"
    ys, us = _role(frame, outputs, "outputs"), _role(frame, inputs, "inputs")
    for column in set(ys) & set(us):
        warn(f"The column {str(frame.columns[column])!r} is both an input and an output.")
    y, u = (np.column_stack([column_numbers(frame, i) for i in columns]) for columns in (ys, us))
    t = _time(frame, time, Ts, ys + us, time_unit, date_format)
    for role, values, columns in (("output", y, ys), ("input", u, us)):
        labels = [str(frame.columns[i]) for i in columns]
        if not fill:
            require_finite(values, role, labels, "Pass missing='fill' to fill short gaps and cut at long ones.")
        options = _channel_labels(frame, columns, role) | options
    if "past" in frame.attrs:
        options = {"past": [frame.attrs["past"].get(frame.columns[i], np.nan) for i in us]} | options
    options = frame.attrs.get("options", {}) | options

    for rows in _experiments(frame, ys + us):
        if t is None:
            grid = Grid(Ts or _stated_step(frame) or 0.0, [Run(0.0, y[rows], u[rows])], [])
        else:
            grid = _on_grid(t[rows], y[rows], u[rows], Ts, fill, time is None, is_held(options))
        yield from grid_arguments(grid, options)


def grid_arguments(grid: Grid, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Mend the runs of a grid, whose step is 0 if unknown, and tell the user all that was done."""
    runs, notes = mend(grid.runs, grid.step or 1.0, is_held(options))
    if grid.notes or notes:
        opening = [f"The record is on a regular grid with Ts = {grid.step:.6g} s."] if grid.step else []
        warn(" ".join(opening + grid.notes + notes))
    first = grid.runs[0].t0
    for run in runs:
        # What the user says of the start holds for the first row, not after a gap.
        start = {"t0": options["t0"] + run.t0 - first if "t0" in options else run.t0}
        start |= {} if run is runs[0] and run.t0 == first else {"past": None}
        yield options | start | {"y": run.y, "u": run.u, "Ts": grid.step or None}


def is_held(options: dict[str, Any]) -> bool:
    return one_of(options.get("intersample", "zoh"), "intersample", ("zoh", "foh")) == "zoh"


def response_arguments(response: Any) -> Iterator[dict[str, Any]]:
    """Pick signals, names and timing from each trace of a python-control time response."""
    if not isinstance(response, ct.TimeResponseData):
        raise TypeError(f"Expected a python-control TimeResponseData, not {type(response).__name__}.")
    if response.u is None or response.ninputs == 0 or not np.any(response.u):
        raise ValueError("The response has no input. Use ct.forced_response or ct.step_response.")
    t = np.asarray(response.t, dtype=float)
    y, u = (np.reshape(signal, (len(signal), -1, len(t))) for signal in (response.y, response.u))
    # A response from the zero state has had no input before; from any other, the past is unknown.
    from_rest = response.x is not None and not np.any(response.x[..., 0])
    options = {"input_names": response.input_labels, "output_names": response.output_labels}
    for trace in range(y.shape[1]):
        require_finite(y[:, trace].T, "output", response.output_labels)
        grid = regrid(t, y[:, trace].T, u[:, trace].T, None, held=True)
        yield from grid_arguments(grid, options | {"past": 0.0 if from_rest else None})


def _role(frame: Any, selection: Any, role: str) -> list[int]:
    """Find the inputs or outputs. Left out, they are those that the file names as such."""
    if selection is None:
        names = [name_and_unit(str(label))[0] for label in frame.columns]
        selection = frame.attrs.get(role) or [
            i for i, name in enumerate(names) if re.fullmatch(_ROLE_NAMES[role], name)
        ]
        if not selection:
            raise ValueError(f"Say which columns are the inputs= and the outputs=. The columns are {listing(frame)}.")
    return find_columns(frame, selection)


def _channel_labels(frame: Any, columns: list[int], role: str) -> dict[str, Any]:
    labels = [frame.columns[i] for i in columns]
    if not all(isinstance(label, str) and label.strip() for label in labels):
        return {}
    names, units = zip(*map(name_and_unit, labels), strict=True)
    if len(set(names)) < len(names):
        names = tuple(f"{name} {column}" for name, column in zip(names, columns, strict=True))
    return {f"{role}_names": names, f"{role}_units": units}


def _time(frame: Any, time: Any, Ts: float | None, taken: list[int], *how: str | None) -> Array | None:
    """Return the seconds of the column `time`, or of a column or index that is plainly the time."""
    if time is False:
        return None
    if time is not None and (time != frame.index.name or time in frame.columns):
        column, *others = find_columns(frame, time)
        if others:
            raise ValueError("time= takes one column. Give the time of day: a date beside it is read with it.")
        return stamps.seconds(frame, column, *how)
    for table, used in ((frame, taken), (frame.index.to_frame(index=False), [])):
        if (found := 0 if time is not None and table is not frame else stamps.time_column(table, used)) is not None:
            twins = table.loc[:, table.columns == table.columns[found]]
            if not all(column.equals(table.iloc[:, found]) for _, column in twins.items()):
                warn("The table has several time columns that differ. The first was used: choose with time=.")
            try:
                return stamps.seconds(table, found, *how)
            except ValueError:
                # A column that nobody asked for must not stand in the way of a given sample time.
                if Ts is None:
                    raise
    return None


def _stated_step(frame: Any) -> float | None:
    """Return the sample time that a MATLAB file states, or a column that is filled in its first row only."""
    lone = [i for i in np.flatnonzero(frame.iloc[1].isna()) if frame.iloc[1:, i].isna().all()]
    numbers = {str(frame.columns[i]): frame.iloc[0, i] for i in lone if frame.dtypes.iloc[i].kind == "f"}
    return frame.attrs.get("Ts") or stated_sample_time(numbers)


def _on_grid(t: Array, y: Array, u: Array, Ts: float | None, fill: bool, guessed: bool, held: bool) -> Grid:
    stamped = np.isfinite(t)
    if not stamped.all():
        if not fill or stamped.sum() < 2:
            raise ValueError(
                f"The time stamp of sample {np.argmin(stamped)} is missing. Pass missing='fill' to treat such rows "
                "as dropped, or time=False and Ts= to do without the stamps."
            )
        t, y, u = t[stamped], y[stamped], u[stamped]
    step, runs, notes = regrid(t, y, u, Ts, held)
    if not stamped.all():
        notes.append(f"{np.count_nonzero(~stamped)} row(s) without a time stamp were left out.")
    if Ts is not None and abs(Ts / step - 1) > 0.02:
        conflict = f"Ts = {Ts:g} s contradicts the time stamps, which are {step:.6g} s apart"
        if not guessed:
            raise ValueError(f"{conflict}. Leave Ts out, and use time_unit= or data.resample(Ts={Ts:g}).")
        notes.append(f"{conflict}; pass time=False if they are wrong, or resample the record if they are right.")
        runs = [run._replace(t0=run.t0 * Ts / step) for run in runs]
    return Grid(Ts or step, runs, notes)


def _experiments(frame: Any, taken: list[int]) -> list[slice]:
    """Cut the rows wherever a column called "experiment" changes."""
    edges = [0, len(frame)]
    for index, label in enumerate(frame.columns):
        if str(label).casefold() == "experiment" and index not in taken:
            numbers = frame.iloc[:, index].ffill().factorize()[0]
            edges[1:-1] = 1 + np.flatnonzero(np.diff(numbers))
    return list(map(slice, edges, edges[1:]))
