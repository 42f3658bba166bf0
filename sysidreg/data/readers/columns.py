"""The columns of a table: their names and units, finding them, and the numbers in them."""

import contextlib
import re
import unicodedata
from typing import Any

import numpy as np

from ...checks import Array
from ..signals import positions

SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "sek", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "\N{GREEK SMALL LETTER MU}s", "usec", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nsec", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
UNIT = re.compile(
    r"[\[(].*[\])]|[-%1]|°\w?|(?i:deg\w*|volts?|amps?|amperes?|rpm|psi|pct|percent|units?)"
    r"|[nuµμmckMG]?(?:s|m|g|l|L|V|A|W|N|Nm|J|K|C|Pa|bar|Hz|rad|Ohm|Ω)[23²³]?(?:/\w+(?:\^\d)?)?"
)
MISSING = re.compile(r"(?i)|-+|[-+]?nan|n/?a|null|none|#[\w/]+[!?]|#n/a|#nv")
_SWITCHES = {"true": "1", "on": "1", "false": "0", "off": "0"}
# Numbers in which this mark can only be the decimal one. 1,234 and 1.234 are left open.
DECIMAL_PROOF = {
    mark: re.compile(rf"[-+]?(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)(?:\d+(?:[{other} ']\d{{3}})*)?[{mark}]\d+(?:[eE].+)?")
    for mark, other in (".,", ",.")
}


def name_and_unit(label: str) -> tuple[str, str]:
    """Split a label such as "flow [l/s]", "flow (l/s)" or "flow / l/s"."""
    label = label.strip().replace("\N{FULLWIDTH LEFT PARENTHESIS}", "(").replace("\N{FULLWIDTH RIGHT PARENTHESIS}", ")")
    if match := re.fullmatch(r"(.+?)\s*\[([^\[]*)\]", label):
        if not match[2].isdigit():
            return match[1], match[2].strip()
    elif match := re.fullmatch(r"(.+?)(\s*)\(([^(]*)\)", label):
        if not match[3].isdigit() and (match[2] or is_unit(match[3])):
            return match[1], match[3].strip()
    elif (match := re.fullmatch(r"(.+?)\s+/\s+(.+)", label)) and is_unit(match[2]):
        return match[1], match[2]
    return label, ""


def is_unit(text: str) -> bool:
    return text.casefold() in SECONDS_PER_UNIT or bool(UNIT.fullmatch(text))


def stated_sample_time(constants: dict[str, float | None]) -> float | None:
    """Return the sample time that a lone number called Ts, dt or fs states."""
    for label, number in constants.items():
        name, unit = (part.casefold() for part in name_and_unit(label))
        if number is not None and 0 < number < np.inf:
            if name in ("ts", "dt") and (unit or "s") in SECONDS_PER_UNIT:
                return number * SECONDS_PER_UNIT[unit or "s"]
            if name == "fs" and unit in ("", "hz"):
                return 1 / number
    return None


def listing(frame: Any) -> str:
    return ", ".join(f"{index}: {str(label)!r}" for index, label in enumerate(frame.columns))


def find_columns(frame: Any, selection: Any) -> list[int]:
    """Resolve positions and names. A column answers to its label, with or without the unit, and to its aliases."""
    labels = [str(label) for label in frame.columns]
    if isinstance(selection, slice):
        return positions(selection, labels, "column")
    entries: list[Any] = []
    aliases = frame.attrs.get("aliases", {})
    for entry in [selection] if np.ndim(selection) == 0 else selection:
        if not isinstance(entry, str) or entry in labels:
            entries.append(entry)
        elif entry in aliases:
            entries += aliases[entry]
        else:
            names = [name_and_unit(label)[0] for label in labels]
            found = [i for i, name in enumerate(names) if name == entry] or [
                i for i, pair in enumerate(zip(labels, names, strict=True)) if folded(entry) in map(folded, pair)
            ]
            if len(found) > 1:
                raise ValueError(f"Several columns are called {entry!r}. Select one by its position: {found}.")
            entries += found or next((group for a, group in aliases.items() if folded(a) == folded(entry)), [entry])
    return positions(entries, labels, "column")


def column_numbers(frame: Any, index: int) -> Array:
    """Return a column as floats, with NaN for missing values. Numbers that are stored as text are converted."""
    import pandas as pd

    column, label = frame.iloc[:, index], str(frame.columns[index])
    if column.dtype.kind in "cmM":
        raise ValueError(f"The column {label!r} holds {column.dtype}, not real numbers.")
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if frame.attrs.get("decimal") != ",":
        # A column that is text only because of a few cells such as "NaN" needs no closer look.
        with contextlib.suppress(TypeError, ValueError):
            return column.to_numpy(dtype=float, na_value=np.nan)
    codes, cells = pd.factorize(column)
    texts = [plain(str(cell)) for cell in cells]
    mark = _decimal_mark(texts, label, frame.attrs.get("decimal"))
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{'.' if mark == ',' else ','} ']\d{{3}})+(?=[{mark}]|$)")
    values = np.full(len(texts) + 1, np.nan)
    for code, text in enumerate(texts):
        if whole := grouped.match(text):
            text = re.sub(r"[., ']", "", whole[0]) + text[whole.end() :]
        try:
            values[code] = float(_SWITCHES.get(text.casefold(), text).replace(mark, "."))
        except ValueError:
            if MISSING.fullmatch(text):
                continue
            raise ValueError(
                f"The column {label!r} holds {cells[code]!r} at sample {np.argmax(codes == code)}, not a number. "
                "Correct the cell, or empty it and pass missing='fill'."
            ) from None
    return values[codes]


def plain(cell: str) -> str:
    """Respell typographic digits, spaces and minus signs, a trailing minus, and Fortran's exponent."""
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").strip()
    if "D" not in cell and not cell.endswith("-"):
        return cell
    return re.sub(r"(?<=\d)D(?=[-+]\d+$)", "E", re.sub(r"^([\d.,]+)-$", r"-\1", cell))


def _decimal_mark(texts: list[str], label: str, usual: str | None) -> str:
    """Take the mark that the column proves, or else the one of the file."""
    proven = [mark for mark, proof in DECIMAL_PROOF.items() if any(mark in t and proof.fullmatch(t) for t in texts)]
    if len(proven) == 1:
        return proven[0]
    doubtful = next((text for text in texts if "," in text and re.fullmatch(r"[-+]?\d+,\d+", text)), None)
    if doubtful and not usual and not proven:
        raise ValueError(
            f"The comma in {doubtful} (column {label!r}) may be a decimal mark or separate thousands. Pass "
            "decimal=',' for the first, and decimal='.' for the second."
        )
    return usual or "."


def folded(name: str) -> str:
    """Reduce a name to what stays the same however it is typed."""
    return re.sub(r'[\s_"]', "", unicodedata.normalize("NFKC", name).casefold())
