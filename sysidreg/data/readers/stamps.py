"""Finding the time column of a table, and turning its numbers or dates into seconds."""

import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from ...checks import Array, one_of
from .columns import SECONDS_PER_UNIT, column_numbers, name_and_unit

_TIME_WORDS = {"time", "timestamp", "datetime", "elapsed", "zeit", "zeitstempel", "tempo", "temps", "tiempo", "tout"}
_DATE_WORDS = {"date", "datum"}
_CLOCK = re.compile(r".*\d:\d\d.*|\d+[-/. ]\w+[-/. ]\d+")
_DURATION = re.compile(r"[\d.]+ ?(ms|s|sec|min|hr|days?)( [\d:.]+)?")
_DATE = re.compile(r"\d+([-/. ])\w+\1\d+( 00:00:00)?")
_STAMP = (
    r"^(?P<before>.*?)(?P<h>\d+):(?P<m>\d\d)(?::(?P<s>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r"(?:\s?(?P<half>[AaPp][Mm]))?(?P<after>.*)"
)
_DAY = 86400.0


def time_column(frame: Any, taken: Collection[int]) -> int | None:
    """Return the column that its name, its unit or its dates mark as the time, if its values keep moving on."""
    ranks = {}
    for index in set(range(frame.shape[1])).difference(taken):
        column, label = frame.iloc[:, index], str(frame.columns[index])
        name, unit = _name_and_time_unit(label)
        words, first = _words(name), str(column.iloc[0]).strip()
        dated = column.dtype.kind in "mM" or (column.dtype.kind == "O" and bool(_CLOCK.fullmatch(first)))
        timed = unit.casefold() in SECONDS_PER_UNIT
        # A capital T is more often a temperature.
        named = (
            bool(_TIME_WORDS & set(words))
            or name == "t"
            or (name == "T" and index == 0 and not unit and _is_even(column))
        )
        if (named or dated or timed or _DATE_WORDS & set(words)) and _moves_on(column):
            ranks[index] = (not (named or (dated and ":" in first)), len(words) > 1, not timed, index)
    return min(ranks, key=ranks.__getitem__, default=None)


def seconds(frame: Any, index: int, unit: str | None = None, date_format: str | None = None) -> Array:
    """Return a time column in seconds. Dates count from the earliest one, and missing stamps are NaN."""
    import pandas as pd

    column, label = frame.iloc[:, index], str(frame.columns[index])
    if (known := column.dropna()).empty:
        raise ValueError(f"The time column {label!r} is empty. Pass time=False and Ts= to do without it.")
    if column.dtype.kind in "mM":
        return _elapsed(column)
    first = str(known.iloc[0]).strip() if column.dtype.kind == "O" else ""
    if _DURATION.fullmatch(first):
        return _elapsed(pd.to_timedelta(column, errors="coerce"))
    if date_format or _CLOCK.fullmatch(first):
        return _from_dates(_with_date(frame, index, first, date_format), label, date_format)
    values = column_numbers(frame, index)
    if unit is not None:
        return values * SECONDS_PER_UNIT[one_of(unit, "time_unit", SECONDS_PER_UNIT)]
    unit = _name_and_time_unit(label)[1].casefold()
    if unit and unit not in SECONDS_PER_UNIT:
        raise ValueError(f"The time column {label!r} has the unknown unit {unit!r}. Give time_unit=, such as 'ms'.")
    if unit:
        return values * SECONDS_PER_UNIT[unit]
    return values * _unstated_unit(values, label) if (dates := _compact_dates(values, label)) is None else dates


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _name_and_time_unit(label: str) -> tuple[str, str]:
    """Split a label, also one such as "time_ms", "t/s", "Zeit in s" or "millis"."""
    name, unit = name_and_unit(label)
    *before, last = _words(name) or [""]
    if not unit and last in SECONDS_PER_UNIT:
        if _TIME_WORDS & set(before) or before in (["t"], ["t", "in"]):
            return "time", last
        if not before and len(last) > 1 and last != "min":
            return name, last
    return name, unit


def _moves_on(column: Any) -> bool:
    if column.dtype.kind not in "iuf":
        return bool(column.iloc[:: len(column) // 50 + 1].nunique() > 1)
    steps = np.sign(np.diff(column.dropna().to_numpy(dtype=float)))
    return bool(2 * abs(steps.sum()) > np.count_nonzero(steps))


def _is_even(column: Any) -> bool:
    return bool(column.dtype.kind in "iuf" and column.diff().quantile(0.9) < 1.5 * column.diff().quantile(0.1))


def _compact_dates(values: Array, label: str) -> Array | None:
    """Read numbers such as 20240304103000, and in a column called "date" also 20240304."""
    import pandas as pd

    for form, scale in (("%Y%m%d%H%M%S", 1e10), ("%Y%m%d", 1e4)):
        if np.all(np.abs(values / scale - 2045) < 55) and (scale > 1e4 or _DATE_WORDS & {*_words(label)}):
            t = _parsed(pd.Series(values.astype(int)).astype(str), form)
            return None if np.isnan(t).any() else t
    return None


def _unstated_unit(values: Array, label: str) -> float:
    """Take bare numbers as seconds, unless their size shows that they count from an epoch in another unit."""
    start = np.nanmin(values)
    for unit in (1e-3, 1e-6, 1e-9):
        if 1e9 < start * unit < 4e9:
            return unit
    # Spreadsheets count days from 1900 and MATLAB from the year 0: look for a step that is round only in seconds.
    if (3e4 < start < 6e4 or 7.2e5 < start < 7.5e5) and (step := abs(np.nanmedian(np.diff(values)))):
        as_days, as_seconds = (abs(float(f"{value:.1e}") / value - 1) < 1e-3 for value in (step * _DAY, step))
        if (as_days and not as_seconds) or label.casefold() in {"datetime", *_DATE_WORDS}:
            raise ValueError(
                f"The time column {label!r} starts at {start:.10g}, which may be a date counted in days. Pass "
                "time_unit='days' if it is, and otherwise time_unit='s'."
            )
    return 1.0


def _elapsed(stamps: Any) -> Array:
    durations = stamps - stamps.min() if stamps.dtype.kind == "M" else stamps
    return (durations / np.timedelta64(1, "s")).to_numpy(dtype=float, na_value=np.nan)


def _with_date(frame: Any, index: int, first: str, date_format: str | None) -> Any:
    """Put the date from a neighbouring column before a time of day, so that a pause of a day is not missed."""
    clock = frame.iloc[:, index].astype("string").str.strip()
    if re.match(r"\d+:", first) and "%d" in (date_format or "%d"):
        for _, dates in frame.iloc[:, max(index - 1, 0) : index + 2].items():
            if _DATE.fullmatch(str(dates.iloc[0]).strip()):
                return dates.ffill().astype("string").str.strip().str.removesuffix(" 00:00:00") + " " + clock
    return clock


def _parsed(text: Any, form: str, dayfirst: bool = False) -> Array:
    import pandas as pd

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return _elapsed(pd.to_datetime(text, format=form, dayfirst=dayfirst, utc=True, errors="coerce"))


def _free_form(text: Any, first: str) -> list[Array]:
    """Read stamps with the day first and with the month first. Parsing is slow, so each date is parsed only once."""
    import pandas as pd

    parts = text.str.extract(_STAMP)
    parts["fraction"] = "0." + parts["fraction"]
    hours, minutes, whole, fraction = (parts[name].astype(float).to_numpy() for name in ("h", "m", "s", "fraction"))
    half = parts["half"].str.lower()
    hours = np.where(half.isna(), hours, hours % 12 + 12 * half.isin(["pm"]))
    # Spreadsheets show 12:34.5 for minutes and seconds.
    clock = np.where(np.isnan(whole) & ~np.isnan(fraction), 60 * hours + minutes, 3600 * hours + 60 * minutes)
    clock = np.nan_to_num(clock) + np.nan_to_num(whole) + np.nan_to_num(fraction)
    codes, dates = pd.factorize((parts["before"] + "00:00" + parts["after"]).fillna(text))
    orders = (True,) if re.match(r"\d\d?\.", first) else (False,) if re.match(r"\d{4}|\d+:", first) else (True, False)
    readings = [np.r_[_parsed(pd.Series(dates), "mixed", dayfirst), np.nan][codes] + clock for dayfirst in orders]
    return readings if re.match(r"\d+:", first) else [t - np.fmin.reduce(t) for t in readings]


def _from_dates(text: Any, label: str, date_format: str | None) -> Array:
    stamped = text.notna().to_numpy()
    first = text.iloc[np.argmax(stamped)]
    remedy = "Give date_format=, such as '%d/%m/%Y %H:%M:%S', or time=False and Ts=."

    def failures(t: Array) -> Array:
        return np.isnan(t) & stamped

    if date_format:
        readings = [_parsed(text, date_format)]
    elif re.fullmatch(r"\d+:\d\d", first):
        raise ValueError(f"The time {first!r} in {label!r} is ambiguous. Give date_format='%H:%M' or '%M:%S'.")
    elif re.match(r"\d{4}-", first) and not failures(t := _parsed(text, "ISO8601")).any():
        readings = [t]
    else:
        readings = _free_form(text, first)

    # Of the readings day-month and month-day, the wrong one leaps by a month at midnight.
    t = min(readings, key=lambda t: np.abs(np.diff(t[~np.isnan(t)])).sum())
    for row in np.flatnonzero(failures(t))[:1]:
        raise ValueError(f"The time column {label!r} holds {text.iloc[row]!r} at sample {row}. {remedy}")
    known = ~np.isnan(t)
    orderly = [other for other in readings if not np.isin([-1, 1], np.sign(np.diff(other[known]))).all()]
    if (
        len(orderly) > 1
        and not np.allclose(orderly[0][known], orderly[1][known])
        and np.abs(np.diff(t[known])).max() >= _DAY
    ):
        raise ValueError(f"In the dates of {label!r}, such as {first!r}, day and month cannot be told apart. {remedy}")
    if re.match(r"\d+:", first):
        # A clock without a date starts anew at midnight, and one without hours at the full hour.
        cycle = 3600 if (date_format or "").startswith("%M") or re.fullmatch(r"\d+:\d\d[.,]\d+", first) else _DAY
        t = t.copy()
        t[known] += cycle * np.cumsum(np.diff(t[known], prepend=t[known][0]) < -0.9 * cycle)
    return t
