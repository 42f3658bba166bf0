"""The record of a plant's inputs and outputs."""

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import plots
from ..checks import Array, one_of, sample_time, whole_number
from ..display import html_table, html_text
from ..frozen import Frozen
from . import export, filtering, sources
from .grid import Grid, Run
from .readers.files import read_table
from .signals import (
    as_matrix,
    channel_levels,
    channel_names,
    channel_units,
    positions,
    require_finite,
    same_sample_time,
)
from .trend import detrend, retrend


class iddata(Frozen):
    """Measured outputs and inputs, with samples in rows.

    Parameters
    ----------
    y, u : array_like
        Outputs (N, ny) and inputs (N, nu). (N,) and (1, N) mean one channel. pandas objects bring their names.
    Ts : float, optional
        Sample time in seconds. Left out, time counts in samples.
    input_names, output_names, input_units, output_units : str or sequence of str, optional
    t0 : float
        Time of the first sample.
    intersample : {"zoh", "foh"}
        Whether the input is held or ramps between samples.
    period : int, optional
        Samples in one period of a periodic input. The input before the record is then taken to repeat it.
    past : float or array_like, optional
        The level at which the input rested before the record. Left out, the past is unknown.

    Examples
    --------
    >>> data = iddata([0, 1, 3, 2, 4], [1, 2, 0, 2, 1], Ts=0.5, output_names="speed", output_units="m/s")
    >>> train, test = data.split(0.6)
    >>> test
    iddata: 2 samples, Ts = 0.5 s, from t = 1.5, 3 samples of history
      outputs: speed [m/s]
      inputs: u1
    """

    Ts: float | None
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    input_units: tuple[str, ...]
    output_units: tuple[str, ...]
    t0: float
    intersample: str
    period: int | None
    past: Array | None
    # What `detrend` removed: a Trend, one for each experiment of merged data, or None.
    trend: Any
    # The signals begin with the history: the record proper starts at row `_start`.
    _y: Array
    _u: Array
    _start: int
    _parts: tuple["iddata", ...]

    def __init__(
        self,
        y: Any,
        u: Any,
        Ts: float | None = None,
        *,
        input_names: Any = None,
        output_names: Any = None,
        input_units: Any = None,
        output_units: Any = None,
        t0: float = 0.0,
        intersample: str = "zoh",
        period: int | None = None,
        past: Any = None,
    ) -> None:
        outputs, inputs = as_matrix(y, "y"), as_matrix(u, "u")
        _require_matching_rows(outputs, inputs)
        sources.require_same_index(y, u)
        ny, nu = outputs.shape[1], inputs.shape[1]
        output_names = sources.pandas_names(y, ny) if output_names is None else output_names
        input_names = sources.pandas_names(u, nu) if input_names is None else input_names
        self._assign(
            Ts=sample_time(Ts),
            input_names=channel_names(input_names, nu, "input_names", "u"),
            output_names=channel_names(output_names, ny, "output_names", "y"),
            input_units=channel_units(input_units, nu, "input_units"),
            output_units=channel_units(output_units, ny, "output_units"),
            t0=float(channel_levels(t0, 1, "t0")[0]),
            intersample=one_of(intersample, "intersample", ("zoh", "foh")),
            period=None if period is None else whole_number(period, "period", 2),
            past=None if past is None else channel_levels(past, nu, "past"),
            trend=None,
            _y=outputs,
            _u=inputs,
            _start=0,
            _parts=(),
        )
        require_finite(outputs, "output", self.output_names)
        require_finite(inputs, "input", self.input_names)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        inputs: Any = None,
        outputs: Any = None,
        time: Any = None,
        Ts: float | None = None,
        **options: Any,
    ) -> "iddata":
        """Take columns of a pandas DataFrame.

        Jitter, repeated stamps and dropped rows are put on a regular grid with a warning. A long gap, or a change
        in a column "experiment", starts a new experiment.

        Parameters
        ----------
        inputs, outputs : str, int or sequence of them
            Names, or positions from 0. Left out, the columns called u, u1, ... and y, y1, ...
        time : str, int or False, optional
            The column of numbers or dates that gives the sample time. Left out, it is a column or index whose
            name, unit or dates mark it as the time. False takes the rows as evenly spaced.
        Ts : float, optional
            The sample time in seconds.
        time_unit, date_format : str, optional
            The unit of the time column, such as "ms", or the `strptime` format of its dates.
        missing : {"raise", "fill"}
            Whether missing values are an error, or are treated as by `misdata`.
        **options
            The keywords of `iddata`.

        Examples
        --------
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"time [ms]": [0, 20, 40], "valve [%]": [0, 5, 5], "flow": [1.0, 1.1, 1.8]})
        >>> iddata.from_frame(frame, inputs="valve", outputs="flow")
        iddata: 3 samples, Ts = 0.02 s
          outputs: flow
          inputs: valve [%]
        """
        experiments = sources.frame_arguments(frame, inputs, outputs, time, Ts, **options)
        return merge(*(cls(**arguments) for arguments in experiments))

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        *,
        inputs: Any = None,
        outputs: Any = None,
        time: Any = None,
        Ts: float | None = None,
        **options: Any,
    ) -> "iddata":
        """Read delimited text, an .xlsx workbook or a MATLAB file.

        The arguments are those of `from_frame`, and `sheet`, `decimal` and `encoding` as in `read_table`.
        A MATLAB iddata object brings its own inputs and outputs.
        """
        layout = {name: options.pop(name) for name in ("sheet", "decimal", "encoding") if name in options}
        frame = read_table(path, columns=(inputs, outputs, None if time is False else time), **layout)
        return cls.from_frame(frame, inputs=inputs, outputs=outputs, time=time, Ts=Ts, **options)

    @classmethod
    def from_response(cls, response: Any, **options: Any) -> "iddata":
        """Take the signals of a python-control time response. Several traces become several experiments.

        python-control lets the input of a continuous system ramp between samples: pass ``intersample="foh"``.
        """
        return merge(*(cls(**(arguments | options)) for arguments in sources.response_arguments(response)))

    @property
    def y(self) -> Array:
        """The outputs, (N, ny), read-only."""
        return self._single("y")._y[self._start :]

    @property
    def u(self) -> Array:
        """The inputs, (N, nu), read-only."""
        return self._single("u")._u[self._start :]

    @property
    def t(self) -> Array:
        """The time of each sample, (N,)."""
        return self._single("t").t0 + np.arange(len(self)) * (self.Ts or 1.0)

    @property
    def ny(self) -> int:
        return len(self.output_names)

    @property
    def nu(self) -> int:
        return len(self.input_names)

    @property
    def experiments(self) -> tuple["iddata", ...]:
        """The merged records, or this record alone."""
        return self._parts or (self,)

    @property
    def history(self) -> int:
        """The number of remembered samples before the first one."""
        return self._single("history")._start

    def __len__(self) -> int:
        return sum(len(part._u) - part._start for part in self.experiments)

    def with_history(self) -> "iddata":
        """Return the record from its earliest remembered sample on."""
        return self._map(lambda part: part._replace(_start=0, t0=part.t0 - part._start * (part.Ts or 1.0)))

    def inputs_before(self, count: int) -> Array:
        """Return the `count` inputs before the first sample.

        They come from the history. Earlier ones are `past`, or else a guess: the periodic continuation where
        `period` is set, and otherwise the earliest input, held.
        """
        rows = np.arange(self.history - count, self._start)
        if self.period and self.past is None and self.period <= len(self._u):
            return self._u[np.where(rows < 0, rows % self.period, rows)]
        inputs = self._u[np.maximum(rows, 0)]
        if self.past is not None:
            inputs[rows < 0] = self.past
        return inputs

    def __getitem__(self, key: Any) -> "iddata":
        """Slice as ``data[a:b]`` or ``data[a:b, outputs, inputs]``. The result remembers what came before."""
        key = key if isinstance(key, tuple) else (key,)
        if len(key) > 3 or not isinstance(key[0], slice):
            raise TypeError("Slice iddata as data[a:b] or data[a:b, outputs, inputs]; see also .experiments.")
        if key[0].step not in (None, 1):
            raise ValueError("A strided slice would alias the signals. Use data.resample(1, step), which filters them.")
        if not all(end is None or isinstance(end, int | np.integer) for end in (key[0].start, key[0].stop)):
            raise TypeError("Slices count samples, not seconds. Use whole numbers, such as round(seconds / data.Ts).")
        return self._map(lambda part: part._rows(key[0])._channels(*key[1:]))

    def split(self, fraction: float = 0.5) -> tuple["iddata", "iddata"]:
        """Cut each experiment after `fraction` of its samples. The second part remembers the first."""
        if not 0 < fraction < 1:
            raise ValueError(f"fraction must lie between 0 and 1, not {fraction}. Slice to cut at a sample.")

        def cut(part: iddata) -> int:
            return math.floor(round(fraction * len(part), 6))

        return self._map(lambda part: part[: cut(part)]), self._map(lambda part: part[cut(part) :])

    def forget(self) -> "iddata":
        """Drop the history, as after cutting off a faulty start. The past is then unknown."""
        return self._map(lambda p: p._replace(_y=p.y, _u=p.u, _start=0, past=None) if p._start else p)

    detrend = detrend
    retrend = retrend
    resample = filtering.resample
    prefilter = filtering.prefilter
    average_periods = filtering.average_periods
    to_frame = export.to_frame
    to_csv = export.to_csv
    to_mat = export.to_mat

    def plot(self) -> Any:
        """Draw the outputs above the inputs, and return the matplotlib figure."""
        return plots.signals.plot_record(self)

    def __repr__(self) -> str:
        facts = [f"{len(self)} samples", "Ts unspecified" if self.Ts is None else f"Ts = {self.Ts:g} s"]
        if self._parts:
            facts[0] += f" in {len(self._parts)} experiments"
        else:
            facts += [f"from t = {self.t0:g}"] if self.t0 else []
            facts += [f"{self._start} samples of history"] if self._start else []
            facts += [] if self.past is None else [f"past input {', '.join(f'{v:g}' for v in self.past)}"]
        outputs = ", ".join(map(plots.style.with_unit, self.output_names, self.output_units))
        inputs = ", ".join(map(plots.style.with_unit, self.input_names, self.input_units))
        return f"iddata: {', '.join(facts)}\n  outputs: {outputs}\n  inputs: {inputs}"

    def _repr_html_(self) -> str:
        rows = []
        for role, signal in (("output", "y"), ("input", "u")):
            parts = [getattr(part, signal) for part in self.experiments]
            low, high = np.min([z.min(axis=0) for z in parts], axis=0), np.max([z.max(axis=0) for z in parts], axis=0)
            labels = getattr(self, f"{role}_names"), getattr(self, f"{role}_units")
            rows += [[role, *row] for row in zip(*labels, low, high, strict=True)]
        return html_text(repr(self).partition("\n")[0]) + html_table(["role", "name", "unit", "min", "max"], rows)

    def _single(self, attribute: str) -> "iddata":
        if self._parts:
            raise ValueError(f"These data hold {len(self._parts)} experiments. Use data.experiments[i].{attribute}.")
        return self

    def _map(self, transform: Callable[["iddata"], "iddata"]) -> "iddata":
        return merge(*map(transform, self.experiments))

    def _rows(self, rows: slice) -> "iddata":
        first, stop, _ = rows.indices(len(self))
        if first >= stop:
            raise ValueError(f"The slice [{rows.start}:{rows.stop}] of {len(self)} samples is empty.")
        end, t0 = self._start + stop, self.t0 + first * (self.Ts or 1.0)
        return self._replace(_y=self._y[:end], _u=self._u[:end], _start=self._start + first, t0=t0)

    def _channels(self, outputs: Any = slice(None), inputs: Any = slice(None)) -> "iddata":
        ys, us = positions(outputs, self.output_names, "output"), positions(inputs, self.input_names, "input")
        return self._replace(
            _y=_columns(self._y, ys),
            _u=_columns(self._u, us),
            output_names=tuple(self.output_names[i] for i in ys),
            output_units=tuple(self.output_units[i] for i in ys),
            input_names=tuple(self.input_names[i] for i in us),
            input_units=tuple(self.input_units[i] for i in us),
            past=None if self.past is None else self.past[us],
            trend=self.trend and self.trend.select(ys + [self.ny + i for i in us]),
        )


def merge(*records: iddata) -> iddata:
    """Join records of one plant as several experiments. No regressor will span two of them."""
    if not records or not all(isinstance(record, iddata) for record in records):
        raise TypeError("merge takes iddata objects: sr.merge(a, b) or sr.merge(*records).")
    first, *others = parts = tuple(part for record in records for part in record.experiments)
    for number, other in enumerate(others, start=1):
        for field in ("Ts", "input_names", "output_names", "input_units", "output_units", "intersample"):
            ours, theirs = getattr(first, field), getattr(other, field)
            if not (same_sample_time(ours, theirs) if field == "Ts" else ours == theirs):
                raise ValueError(
                    f"Experiment {number} has {field} = {theirs}, but experiment 0 has {ours}. Merged records "
                    "must share their sample time and channels."
                )
    trends = tuple(part.trend for part in parts)
    return first._replace(_parts=parts, past=None, trend=trends if all(trends) else None) if others else first


def misdata(y: Any, u: Any, Ts: float | None = None, **options: Any) -> iddata:
    """Build a record from signals in which NaN marks missing samples, and warn of what was done.

    Gaps of up to ten samples are estimated with an ARX model of the record, and steps in the input stay sharp.
    Longer gaps start a new experiment. The arguments are those of `iddata`.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore"):
    ...     data = misdata([1, 2, np.nan, 4], [0, np.nan, 5, 5])
    >>> data.y.ravel(), data.u.ravel()
    (array([1., 2., 3., 4.]), array([0., 0., 5., 5.]))
    """
    outputs, inputs = as_matrix(y, "y"), as_matrix(u, "u")
    _require_matching_rows(outputs, inputs)
    sources.require_same_index(y, u)
    names = {"output_names": sources.pandas_names(y, outputs.shape[1])}
    names |= {"input_names": sources.pandas_names(u, inputs.shape[1])}
    grid = Grid(sample_time(Ts) or 0.0, [Run(0.0, outputs, inputs)], [])
    return merge(*(iddata(**arguments) for arguments in sources.grid_arguments(grid, names | options)))


def require_iddata(data: Any) -> iddata:
    if not isinstance(data, iddata):
        raise TypeError(f"data must be an iddata, not {type(data).__name__}. Build one with sr.iddata(y, u, Ts).")
    return data


def _columns(matrix: Array, columns: list[int]) -> Array:
    """Select columns. Adjacent ones stay a view, so that a memory map is not loaded."""
    adjacent = columns == list(range(columns[0], columns[-1] + 1))
    return matrix[:, columns[0] : columns[-1] + 1] if adjacent else matrix[:, columns]


def _require_matching_rows(y: Array, u: Array) -> None:
    for name, matrix in (("y", y), ("u", u)):
        rows, columns = matrix.shape
        if columns > rows:
            raise ValueError(
                f"{name} has {rows} samples of {columns} channels, so it looks transposed. Samples go in "
                f"rows: pass {name}.T."
            )
    if len(y) != len(u):
        raise ValueError(f"y has {len(y)} samples and u has {len(u)}. Cut them to the same length.")
