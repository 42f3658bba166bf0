"""Finding the table in delimited text: the separator, the rows of data, and the names above them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ...checks import warn
from .columns import DECIMAL_PROOF, MISSING, SECONDS_PER_UNIT, folded, is_unit, name_and_unit, plain

_SPACES = r"\s+"
_COMMENT = re.compile(r"^[ \t]*(?:#(?![A-Z/0]+[!?]|N/A|NV\b)|%(?![,;\t])|//|```).*", re.MULTILINE)
_VALUE = re.compile(
    r"[-+]?(?:(?:\d+(?:[.,']\d+)*\.?|\d{1,3}(?: \d{3})+[.,]\d+|\.\d+)(?:e[-+]?\d+)?|inf)"
    r"|(?:(?:\d{1,4}[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]|[a-z]{3,9} \d\d?,? )\d{2,4}[T ,]*)?"
    r"(?:\d+:\d\d(?::\d\d)?(?:[:.,]\d+)?(?: ?[ap]m)?(?: ?(?:z|utc|[-+][\d:]+))?)?",
    re.IGNORECASE,
)
_QUOTED_LINES = re.compile(r'"(?<![^,;\t\n]")(?:[^"\n]|"")*+\n(?:[^"]|""){0,1000}+"(?![^,;\t\n])')
_SUMMARY = re.compile(r"(?i)(grand )?(totals?|sum|summe|mean|average|min|max):?")
# The layout is worked out from this many lines at the top, or else from ten times as many.
_SAMPLE_LINES = 200


class _Layout(NamedTuple):
    separator: str
    rows: list[list[str]]
    # The positions that hold a number or a date in most rows, and the count of those rows.
    columns: tuple[int, ...]
    votes: int


def parse_table(text: str, decimal: str | None, wanted: Collection[str], turned: bool = False) -> Any:
    """Return the table in `text` as a DataFrame, or None if there is none. Units join the names in brackets.

    Of several rows of names, the one with most of the `wanted` names is taken.
    """
    import pandas as pd

    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _QUOTED_LINES.sub(lambda cell: cell[0].replace("\n", " "), text)
    for count in (_SAMPLE_LINES, 10 * _SAMPLE_LINES):
        lines = [line for line, _ in zip(re.finditer(r".*[^\s,;|\"].*", text), range(count), strict=False)]
        content = [line for line in lines if not _COMMENT.match(line[0])]
        layout = _find_layout([line[0] for line in content])
        if layout is not None and _holds_further_down(layout, text):
            break
    if layout is None:
        return None
    first = _first_data_row(layout)
    above = [line[0] for line in lines if line.start() < content[first].start()]
    labels = _labels(above, layout, layout.rows[first:], wanted)
    if not (labels or turned) and len(layout.columns) > max(20, 2 * text.count("\n", content[first].start())):
        warn("The file has far more columns than rows, so each row was taken as a channel.")
        separator = None if layout.separator == _SPACES else layout.separator
        channels = [line[0].split(separator) for line in content[first:]]
        return parse_table("\n".join(map(";".join, zip_longest(*channels, fillvalue=""))), decimal, wanted, turned=True)
    if not labels and _numbers_the_columns(layout.rows[first], layout.rows[first + 1 :]):
        warn(f"The first row, {content[first][0]!r}, was taken as the numbers of the columns and not as a sample.")
        first += 1
    rows, start = layout.rows[first:], content[first].start()
    width = max(len(labels), Counter(map(_filled, rows)).most_common(1)[0][0])
    body = _data_lines(text[start:], layout, [line[0] for line in content[:first]])
    decimal = decimal or _decimal_mark(rows, layout, body)
    try:
        frame = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=layout.separator,
            names=range(max(width, *map(len, rows))),
            decimal="." if layout.separator == "," else decimal or ".",
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise ValueError(f"The rows do not line up: {cause}, counted from the first data row. Mend it.") from None
    frame = _tidied(frame, labels, width, layout)
    frame.attrs["decimal"] = decimal
    return frame


def _cells(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        line, separator = line.replace("\t", " ").strip(), " "
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])]


def _filled(row: list[str]) -> int:
    """Count the cells up to the last one that is not empty."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _is_value(cell: str) -> bool:
    return bool(cell and (_VALUE.fullmatch(cell) or _VALUE.fullmatch(plain(cell) or "?")))


def _values(row: list[str]) -> tuple[int, ...]:
    return tuple(index for index, cell in enumerate(row) if _is_value(cell))


def _words(row: list[str], columns: tuple[int, ...]) -> list[int]:
    """Return those of `columns` that hold neither a value nor the sign for a missing one."""
    return [i for i in columns if i < len(row) and not (_is_value(row[i]) or MISSING.fullmatch(row[i]))]


def _find_layout(lines: list[str]) -> _Layout | None:
    """Choose the separator under which most rows have their values in the same places."""
    layouts = []
    for separator in (";", "\t", "|", _SPACES, ","):
        if separator == _SPACES or any(separator in line for line in lines):
            rows = [_cells(line, separator) for line in lines]
            votes = Counter(filter(None, map(_values, rows)))
            if votes:
                columns = max(votes, key=lambda values: votes[values] * len(values))
                layouts.append(_Layout(separator, rows, columns, votes[columns]))

    def rank(layout: _Layout) -> tuple[bool, bool, int]:
        # Commas and spaces also occur inside values, so they come last, and the one that leaves less text wins.
        words = Counter(sum(map(bool, row)) - len(_values(row)) for row in layout.rows[-9:])
        text = 1 + words.most_common(1)[0][0] if layout.separator in (_SPACES, ",") else 0
        return 3 * layout.votes < max(other.votes for other in layouts), len(layout.columns) < 2, text

    return min(layouts, key=rank, default=None)


def _holds_further_down(layout: _Layout, text: str) -> bool:
    """Tell a table from a long list of settings above it, by the lines three quarters of the way down."""
    lines = text[3 * len(text) // 4 :][:20_000].split("\n")[1:10]
    return any(_values(_cells(line, layout.separator)) == layout.columns for line in lines)


def _first_data_row(layout: _Layout) -> int:
    """Go back from the first run of whole rows. A damaged row of data stays, so that it raises later."""
    whole = "".join("x" if set(layout.columns) <= set(_values(row)) else " " for row in layout.rows)
    first = row = whole.find("xxx") if "xxx" in whole else whole.find("x")
    while row and set(_values(layout.rows[row - 1])) & set(layout.columns):
        row -= 1
        if not _is_heading(layout.rows[row], layout.columns):
            first = row
    return first


def _is_heading(row: list[str], columns: tuple[int, ...]) -> bool:
    """Tell names with numbers among them ("Time,1,2") and settings ("Rate,100") from damaged data."""
    words, numbers = _words(row, columns), [row[i] for i in _values(row) if i in columns]
    if not words:
        return bool(row[0]) and 0 not in columns and not _is_value(row[0]) and len(numbers) < len(columns) / 2
    numbered = numbers in ([str(i + base) for i in range(len(numbers))] for base in (0, 1))
    named = words[0] == columns[0] and not re.search(r"(^|\s)[-+(]?\d", row[words[0]])
    return named and (numbered or len(words) >= len(numbers) or _filled(row) <= columns[-1])


def _numbers_the_columns(row: list[str], below: list[list[str]]) -> bool:
    """Recognise the header 0, 1, 2, ... of a table without names, above values of which none is a bare integer."""
    filled = [i for i, cell in enumerate(row) if cell]
    counts = len(filled) > 1 and [row[i] for i in filled] == [str(i) for i in range(len(filled))]
    return (
        counts and len(below) > 9 and not any(r[i].lstrip("-").isdigit() for r in below for i in filled if i < len(r))
    )


def _labels(lines: list[str], layout: _Layout, data: list[list[str]], wanted: Collection[str]) -> list[str]:
    """Return the names above the data, as "name [unit]" where a row of units follows them."""
    width = Counter(map(_filled, data)).most_common(1)[0][0]
    headings = []
    for line in lines:
        comment = bool(_COMMENT.match(line))
        row = _cells(line.lstrip("#%/ \t") if comment else line, layout.separator)
        if layout.separator == _SPACES and len(row) != width:
            # Names may be set apart by something else than single spaces, or have a unit after them.
            bare = line.lstrip("#%/ \t").rstrip()
            splits = re.split(r"\s*[,;\t]\s*|\s\s+", bare), re.findall(r"\S+(?:\s+[\[(][^\])]*[\])])?", bare)
            # A date and a time of day are two fields here, but often have one name.
            stamped = len(data[0]) > 2 and ":" in data[0][1] and ":" not in data[0][0]
            options = [*splits, *(["date", *cells] for cells in splits if stamped)]
            row = next((cells for cells in options if len(cells) == width), [])
        headings.append((row, comment))

    def rank(index: int) -> tuple[int, ...]:
        row, comment = headings[index]
        cells = list(filter(None, row))
        hits = len({folded(name) for cell in cells for name in (cell, name_and_unit(cell)[0])}.intersection(wanted))
        distinct, wordy = len(set(cells)) == len(cells), len(_values(row)) < len(cells) - 1
        return hits, not comment, not _are_units(row), distinct, wordy

    def spans(row: list[str]) -> bool:
        # Only the first column may lack a name: programs write their row index there.
        return len(row) > layout.columns[-1] and all(row[i] for i in layout.columns if i or len(layout.columns) == 1)

    candidates = [index for index, (row, _) in enumerate(headings) if spans(row)][-8:]
    if not candidates:
        above, whole = headings[-1][0] if headings else [], all(c.lstrip("-").isdigit() for c in data[-1] if c)
        if layout.separator == "," and whole and 1 < len(above) < width and not _values(above):
            raise ValueError(
                f"The header has {len(above)} names, but the rows have {width} fields: commas seem to be both "
                "separator and decimal mark. Save the file with semicolons or with decimal points."
            )
        if len(above) == width - 1 > 1 and all(above) and not _values(above):
            warn(f"The header has {len(above)} names for {width} columns, so the columns go by position.")
        return []
    best = max(reversed(candidates), key=rank)
    names = [re.sub(r"(?<![^;])'(?=\s*[-+=@])", "", name) for name in headings[best][0]]
    names = names[: _filled(names)]
    nearby = headings[best + 1 :] + [heading for heading in headings[best - 1 : best] if len(heading[0]) >= len(names)]
    units = next((row for row, _ in nearby if _are_units(row)), [])
    units = [re.sub(r"^[\[(](.*)[\])]$", r"\1", unit) for unit in units] + [""] * len(names)
    return [
        f"{name} [{unit}]" if unit.strip("-1") and unit != name_and_unit(name)[1] else name
        for name, unit in zip(names, units, strict=False)
    ]


def _are_units(row: list[str]) -> bool:
    cells = list(filter(None, row))
    timed = any(cell.strip("[]()").lower() in SECONDS_PER_UNIT for cell in cells if cell not in tuple("dDhHS"))
    return bool(cells) and (timed or cells[0] in SECONDS_PER_UNIT or 2 * sum(map(is_unit, cells)) > len(cells))


def _decimal_mark(rows: list[list[str]], layout: _Layout, body: str) -> str | None:
    """Return a comma if the rows prove it. Otherwise each column that has commas must speak for itself."""
    cells = [plain(row[i]) for row in rows for i in layout.columns if i < len(row)]
    comma, point = (any(map(DECIMAL_PROOF[mark].fullmatch, cells)) for mark in ",.")
    if not comma and layout.separator != "," and not any(re.fullmatch(r"[-+]?\d+\.\d+", cell) for cell in cells):
        comma = bool(re.search(r",(?<=\d,)(?:\d\d?|\d{4,}|(?<=\b0,)\d{3})(?![\d,.])", body))
    return "," if comma and not point else None


def _data_lines(body: str, layout: _Layout, headings: list[str]) -> str:
    """Remove comments, messages, repeats of the headings, and what follows the last row of data."""
    if any(mark in body for mark in "#%/`"):
        body = _COMMENT.sub("", body)
    for heading in headings[-8:]:
        if f"\n{heading}\n" in body:
            warn(f"The heading {heading.strip()!r} recurs among the data: the file may hold several runs.")
            body = body.replace(f"\n{heading}\n", "\n")
    end = len(body)
    dropped: list[str] = []
    while (start := body.rfind("\n", 0, end)) >= 0:
        row = _cells(body[start + 1 : end], layout.separator)
        values = set(_values(row)) & set(layout.columns)
        cut_off = len(row) <= layout.columns[-1] and not dropped
        if values and not (cut_off or _words(row, layout.columns[:1]) or _SUMMARY.fullmatch(row[0])):
            break
        dropped += [body[start + 1 : end]] if values else []
        end = start
    if dropped:
        warn(f"The file ends with {len(dropped)} line(s) that are no whole rows of data, left out: {dropped[-1]!r}.")
    body = body[:end]
    if layout.separator != _SPACES and len(layout.columns) > 1:
        body, count = re.subn(rf"\n[A-Za-z][^\n{layout.separator}]*(?=\n)", "", body)
        if count:
            warn(f"{count} line(s) of text among the rows of data were left out.")
    return body


def _tidied(frame: Any, labels: list[str], width: int, layout: _Layout) -> Any:
    """Refuse rows whose fields may have slipped, drop empty rows and margins, and name the columns."""
    present = frame.notna().to_numpy()
    used = present.any(axis=1)
    slipped = present[:, [i for i in range(width, frame.shape[1]) if frame[i].dtype.kind in "if"]].any(axis=1)
    if layout.separator == _SPACES:
        slipped |= used & ~present[:, layout.columns[-1]]
    # Without names, a column that starts late cannot be told from a surplus field unless it goes on.
    if slipped.any() and (labels or layout.separator == _SPACES or not slipped[-2:].all()):
        raise ValueError(
            f"Data row {np.argmax(slipped)} (from 0) does not have the {width} fields of the others, so its values "
            "may be in the wrong columns. Mend or delete that row."
        )
    labels = labels + [""] * (frame.shape[1] - len(labels))
    kept = [i for i, label in enumerate(labels) if label or present[:, i].any()]
    # Empty columns keep their positions, unless they are just doubled tabs between all fields.
    if layout.separator != "\t" or 1 in np.diff(kept):
        kept = list(range(kept[0], kept[-1] + 1))
    frame = frame.iloc[:, kept] if used.all() else frame.iloc[used, kept].reset_index(drop=True)
    return frame.set_axis([labels[i] or position for position, i in enumerate(kept)], axis=1)
