"""Scheduling variables. Each is a FIR filter of the inputs and outputs; a plain lag is the simplest one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...checks import Array, whole_number
from ...data.record import iddata

# By name, filters of shape (nu + ny, any length).
Variables = dict[str, Array]

_MOST_LAG = 10_000
# The lags of the linear model's output, in its correlation times. A long record can tell more of them apart.
_ECHOES, _MORE_ECHOES = (1, 2), (1, 2, 3, 4, 5, 6, 7, 8)
_PLENTY = 10_000
_FORMS = "'auto', a list of channel names, or a dict of lags by name such as {'u1': [1, 2], 'y1': 1}"


def lag_name(channel: str, lag: int) -> str:
    return f"{channel}(k-{lag})" if lag else f"{channel}(k)"


def given_variables(scheduling: Any, data: iddata, nk: Sequence[int]) -> Variables | None:
    """Return the variables that a user asked for, or None for "auto"."""
    names = data.input_names + data.output_names
    if isinstance(scheduling, str):
        if scheduling.casefold() == "auto":
            return None
        scheduling = [scheduling]
    if isinstance(scheduling, list | tuple) and all(isinstance(name, str) for name in scheduling):
        scheduling = dict.fromkeys(scheduling)
    if not isinstance(scheduling, Mapping):
        raise TypeError(f"scheduling must be {_FORMS}, not {scheduling!r}.")
    groups = {"u": range(data.nu), "y": range(data.nu, len(names))} | {name: [names.index(name)] for name in names}
    variables = {}
    for name, lags in scheduling.items():
        if name not in groups:
            raise ValueError(f"There is no channel {name!r} to schedule on. The channels are {', '.join(names)}.")
        for channel in groups[name]:
            is_output = channel >= data.nu
            default = 1 if is_output else nk[channel]
            for entry in np.ravel(default if lags is None else lags).tolist():
                lag = whole_number(entry, f"The lag of {name!r}", int(is_output))
                if lag >= min(len(data), _MOST_LAG):
                    raise ValueError(f"The lag {lag} of {name!r} is too long: the limit is the record, or {_MOST_LAG}.")
                variables[lag_name(names[channel], lag)] = _on_channel(np.ones(1), channel, len(names), lag)
    if not variables:
        raise ValueError(f"scheduling names no variable. Give {_FORMS}.")
    return variables


def candidates(data: iddata, taps: Array, nk: Sequence[int], outputs: Sequence[int]) -> Variables:
    """Return filters of the inputs that a nonlinearity is likely to depend on, from linear `taps` (ny, nu, n)."""
    channels, n = data.nu + data.ny, taps.shape[2]
    variables = {}
    for i in outputs:
        response = np.pad(taps[i], ((0, data.ny), (0, 0)))
        name, step = f"linear {data.output_names[i]}", _correlation_time(taps[i])
        variables[name] = response
        variables[f"slope of {name}"] = np.diff(response, prepend=0)
        for lag in step * np.array(_ECHOES if len(data) < _PLENTY else _MORE_ECHOES):
            variables[lag_name(name, lag)] = np.pad(response, ((0, 0), (lag, 0)))[:, :n]
    for j, name in enumerate(data.input_names):
        size = np.abs(taps[list(outputs), j])
        size = np.sum(size / (size.max(axis=1, keepdims=True) + 1e-300), axis=0)
        onset = max(int(np.argmax(size > 0.2 * size.max())), nk[j])
        for lag in (nk[j], onset):
            variables[lag_name(name, lag)] = _on_channel(np.ones(1), j, channels, lag)
        mean_lag = max(np.average(np.arange(n), weights=size**2 + 1e-300) - onset, 2.0)
        for time_constant in (mean_lag / 2, 2 * mean_lag):
            pulse = np.exp(-np.arange(n - onset) / time_constant)
            label = f"{name} smoothed over {time_constant:.3g}"
            variables[label] = _on_channel(pulse / pulse.sum(), j, channels, onset)
    return variables


def stacked(variables: Variables, n: int) -> Array:
    """Return the filters as one array, (variables, nu + ny, n)."""
    return np.array([np.pad(f, ((0, 0), (0, n - f.shape[1]))) for f in variables.values()])


def _on_channel(pulse: Array, channel: int, channels: int, lag: int) -> Array:
    return np.pad(pulse[None], ((channel, channels - channel - 1), (lag, 0)))


def _correlation_time(taps: Array) -> int:
    """Return the shortest lag at which the response to some input has lost half of its correlation."""
    correlations = [np.correlate(row, row, "full")[len(row) - 1 :] for row in taps]
    return max(min(int(np.argmax(c < c[0] / 2)) for c in correlations), 1)
