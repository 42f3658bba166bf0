"""The signals in a MATLAB file, as tables."""

import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...checks import Array
from .columns import SECONDS_PER_UNIT, stated_sample_time

# Stands for an object in MATLAB's undocumented format, such as a table or a timeseries.
_OPAQUE = object()
# No record has more channels; a larger matrix is an image or a map.
_MOST_CHANNELS = 1000


class _Signal(NamedTuple):
    path: tuple[str, ...]
    name: str
    unit: str
    values: Array


def read_tables(path: Path) -> dict[str, Any]:
    """Return a DataFrame for each iddata object, and one for each length of the other signals, largest first."""
    variables = _load(path)
    records = {name: value for name, value in {path.name: variables, **variables}.items() if _is_iddata(value)}
    tables = {name: _iddata_table(fields, name) for name, fields in records.items()}
    by_length: dict[int, list[_Signal]] = {}
    if path.name not in records:
        for signal in _signals({name: value for name, value in variables.items() if name not in records}, ()):
            by_length.setdefault(len(signal.values), []).append(signal)
    structs = [variables, *(value for value in variables.values() if isinstance(value, dict))]
    constants = {name: _number(value) for fields in reversed(structs) for name, value in fields.items()}
    for length in sorted(by_length, reverse=True):
        tables[f"{length} samples"] = table = _table(by_length[length])
        table.attrs["Ts"] = stated_sample_time(constants)
    if any(value is _OPAQUE for value in variables.values()) and not tables:
        raise ValueError(
            f"{path} holds objects that only MATLAB can open, such as a table, a timeseries or a Simulink Dataset. "
            "Save their arrays instead, log as 'Structure With Time', or use writetable."
        )
    return tables


def _load(path: Path) -> dict[str, Any]:
    """Return the variables, with structs as dicts and with cells and struct arrays as lists."""
    import h5py
    from scipy.io import matlab

    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                return {name: _from_hdf5(node) for name, node in file.items() if not name.startswith("#")}
        variables = matlab.loadmat(path, appendmat=False, squeeze_me=True, struct_as_record=False)
    except (matlab.MatReadError, zlib.error, OSError, ValueError, TypeError, IndexError, KeyError) as error:
        raise ValueError(f"{path} is not a MATLAB file, or it is damaged ({error}).") from error

    def convert(value: Any) -> Any:
        if isinstance(value, matlab.MatlabOpaque):
            return _OPAQUE
        if isinstance(value, matlab.mat_struct):
            return {name: convert(getattr(value, name)) for name in value._fieldnames}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            return [convert(entry) for entry in value.ravel(order="F")]
        return value

    return {name: convert(value) for name, value in variables.items() if not name.startswith("__")}


def _from_hdf5(node: Any) -> Any:
    """Convert a node of a version 7.3 file."""
    if hasattr(node, "items"):
        fields = {name: _from_hdf5(child) for name, child in node.items()}
        # A struct array keeps each field as a list of references, which has no class of its own.
        if fields and all("MATLAB_class" not in child.attrs for child in node.values()):
            lists = all(isinstance(field, list) for field in fields.values())
            return (
                [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)] if lists else fields
            )
        return fields
    if node.attrs.get("MATLAB_object_decode") == 3:
        return _OPAQUE
    if node.attrs.get("MATLAB_empty"):
        return []
    values = np.asarray(node[()])
    if values.dtype.kind == "O":
        return [_from_hdf5(node.file[reference]) for reference in values.flat]
    if node.attrs.get("MATLAB_class") == b"char":
        return "".join(map(chr, values.T.flat))
    return values.T.squeeze()


def _signals(value: Any, path: tuple[str, ...], name: str = "", unit: str = "") -> Iterator[_Signal]:
    """Find the numeric vectors and matrices. Each is named after its label, or else its variable or field."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc" and value.size > 1 and value.ndim < 3:
        if value.ndim == 1 or min(value.shape) <= _MOST_CHANNELS:
            yield _Signal(path, name or path[-1], unit, _samples_in_rows(value))
    elif isinstance(value, list):
        for number, entry in enumerate(value, start=1):
            yield from _signals(entry, (*path[:-1], f"{path[-1]}({number})") if len(value) > 1 else path, name)
    elif isinstance(value, dict) and path and (key := next((k for k in ("values", "Data") if k in value), None)):
        # One signal of a Simulink structure or of a dSPACE export, where X is the time.
        label = _text(value.get("label")) or _text(value.get("Name")) or ("time" if path[-1] == "X" else name)
        for field, entry in value.items():
            if field == key:
                yield from _signals(entry, path, label, _text(value.get("Unit")))
            elif field != "dimensions":
                yield from _signals(entry, (*path, field))
    elif isinstance(value, dict):
        for field in sorted(value, key=lambda field: not (field == "time" and "signals" in value)):
            alone = field == "signals" and path and isinstance(value[field], dict)
            yield from _signals(value[field], (*path, field), path[-1] if alone else "")


def _table(signals: list[_Signal]) -> Any:
    """Put signals of one length side by side. A matrix becomes the columns name(1), name(2), ..."""
    import pandas as pd

    # Every Simulink structure brings its own copy of the time.
    times = [signal for signal in signals if signal.name == "time"]
    copies = {signal.path for signal in times[1:] if np.array_equal(signal.values, times[0].values)}
    signals = [signal for signal in signals if signal.path not in copies]
    count = Counter(signal.name for signal in signals)
    columns: dict[str, Array] = {}
    aliases: dict[str, list[str]] = {}
    for path, name, unit, values in signals:
        name = name if count[name] == 1 else ".".join(path)
        names = [f"{name}({i + 1})" for i in range(values.shape[1])] if values.shape[1] > 1 else [name]
        labels = [_label(each, unit) for each in names]
        columns |= dict(zip(labels, values.T, strict=True))
        for alias in {name, ".".join(path)} | ({path[0]} if path[-1] != "time" else set()):
            aliases.setdefault(alias, []).extend(labels)
    table = pd.DataFrame(columns)
    table.attrs["aliases"] = aliases
    return table


def _is_iddata(value: Any) -> bool:
    """Recognise an iddata object by its properties, and likewise the variables that `to_mat` writes."""
    return isinstance(value, dict) and any(
        value.keys() >= names for names in ({"OutputData", "InputData"}, {"y", "u", "OutputName", "InputName"})
    )


def _iddata_table(fields: dict[str, Any], variable: str) -> Any:
    """Return the experiments one below the other, with the roles of the columns and the settings as attrs."""
    import pandas as pd

    def each(name: str, other: str = "") -> list[Any]:
        value = fields.get(name, fields.get(other, []))
        return value if isinstance(value, list) else [value]

    def entry(name: str, index: int) -> Any:
        return each(name)[index] if index < len(each(name)) else None

    ys, us = each("OutputData", "y"), each("InputData", "u")
    if _text(fields.get("Domain")).casefold() == "frequency" or not (ys and us and np.size(ys[0]) and np.size(us[0])):
        raise ValueError(f"The iddata {variable!r} is not a record of both inputs and outputs in the time domain.")
    unit = SECONDS_PER_UNIT.get(_text(fields.get("TimeUnit")).casefold() or "s")
    if unit is None:
        raise ValueError(f"The iddata {variable!r} has the unknown TimeUnit {fields['TimeUnit']!r}. Use seconds.")
    roles = {}
    for role, letter, first in (("Output", "y", ys[0]), ("Input", "u", us[0])):
        roles[f"{role.lower()}s"] = [
            _label(_text(entry(f"{role}Name", i)) or f"{letter}{i + 1}", _text(entry(f"{role}Unit", i)))
            for i in range(_samples_in_rows(first).shape[1])
        ]
    parts = []
    for number, (y, u) in enumerate(zip(ys, us, strict=True)):
        signals = np.hstack([_samples_in_rows(y), _samples_in_rows(u)])
        part = pd.DataFrame(signals, columns=roles["outputs"] + roles["inputs"])
        Ts, start = _number(entry("Ts", number)), _number(entry("Tstart", number))
        stamps = entry("SamplingInstants", number)
        if np.size(stamps) == len(part):
            part["time [s]"] = unit * np.ravel(stamps)
        elif Ts and Ts > 0:
            # MATLAB starts a record at Ts unless Tstart says otherwise.
            part["time [s]"] = unit * ((Ts if start is None else start) + Ts * np.arange(len(part)))
        parts.append(part.assign(experiment=number))
    table = pd.concat(parts, ignore_index=True)
    ny, periods = len(roles["outputs"]), {float(p) for value in each("Period") for p in np.ravel(value)}
    options = {"intersample": "foh" if _text(fields.get("InterSample")) in ("foh", "bl") else "zoh"}
    table.attrs = {"outputs": list(range(ny)), "inputs": list(range(ny, ny + len(roles["inputs"]))), "options": options}
    if len(periods) == 1 and 2 <= min(periods) < np.inf:
        table.attrs["options"]["period"] = round(min(periods))
    if np.size(fields.get("Past", [])):
        table.attrs["past"] = dict(zip(map(str, roles["inputs"]), np.ravel(fields["Past"]).tolist(), strict=True))
    return table


def _samples_in_rows(values: Array) -> Array:
    matrix = np.atleast_2d(values)
    return matrix.T if matrix.shape[0] < matrix.shape[1] else matrix


def _label(name: str, unit: str) -> str:
    return f"{name} [{unit}]" if unit else name


def _text(value: Any) -> str:
    """Return a string, or the first one in nested cells."""
    while isinstance(value, list) and value:
        value = value[0]
    return " ".join(value.split()) if isinstance(value, str) else ""


def _number(value: Any) -> float | None:
    is_number = (
        isinstance(value, int | float | np.ndarray) and np.size(value) == 1 and np.ravel(value).dtype.kind in "iuf"
    )
    return float(np.ravel(value)[0]) if is_number else None
