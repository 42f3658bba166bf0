"""Opening text files, workbooks and MATLAB files as tables."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from ...checks import one_of, warn
from ..signals import positions
from . import matlab
from .columns import find_columns, folded, listing
from .text import parse_table

# Text takes about five times its size in memory while it is read.
_LARGEST_TEXT = 2_000_000_000


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Any = (),
    sheet: str | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Any:
    """Return the table in a file as a pandas DataFrame, to look at it or to join it with another.

    Parameters
    ----------
    path : str or path
        Delimited text, a workbook (.xlsx) or a MATLAB file (.mat).
    columns : sequence, optional
        Of several tables, take the first in which each of these selections is found.
    sheet : str or int, optional
        The sheet of a workbook, or the variable that holds an iddata object.
    decimal : {".", ","}, optional
        The decimal mark, for a file that leaves it open.
    encoding : str, optional
        For text that is not in UTF-8, UTF-16 or Windows-1252.
    """
    file = Path(path).expanduser()
    decimal = None if decimal is None else one_of(decimal, "decimal", (".", ","))
    names = (name for selection in columns for name in np.ravel(np.array(selection, dtype=object)))
    wanted = {folded(name) for name in names if isinstance(name, str)} or {"u", "y"}
    with file.open("rb") as stream:
        signature = stream.read(10)
    if signature.startswith(b"PK\x03\x04"):
        tables = _sheets(file, sheet, decimal, wanted)
    elif signature.startswith((b"MATLAB 5.0", b"MATLAB 7.3")) or file.suffix.lower() == ".mat":
        tables = matlab.read_tables(file)
        tables = tables if sheet is None else {name: tables[name] for name in _chosen(sheet, list(tables))}
    elif signature.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{path} is an old or encrypted workbook. Save it as .xlsx without a password, or as CSV.")
    else:
        tables = {file.name: parse_table(_decoded(file, encoding), decimal, wanted)}
    tables = {name: table for name, table in tables.items() if table is not None}
    if not tables:
        raise ValueError(f"{path} holds no table of numbers. Delimited text, .xlsx and .mat files can be read.")
    suitable = [name for name, table in tables.items() if len(tables) == 1 or _has_columns(table, columns)]
    if not suitable:
        asked = ", ".join(repr(selection) for selection in columns if selection is not None)
        found = "; ".join(f"{name} with {listing(table)}" for name, table in tables.items())
        raise ValueError(f"No one table in {file.name} has all of the columns {asked}. Its tables are {found}.")
    if rivals := [name for name in suitable[1:] if not name.endswith(" samples")]:
        warn(f"Read {suitable[0]!r} from {file.name}, which also has {rivals}. Choose with sheet=.")
    return tables[suitable[0]]


def _decoded(file: Path, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    if file.stat().st_size > _LARGEST_TEXT:
        raise ValueError(f"{file} is over 2 GB. Convert it to .npy, and pass np.load(path, mmap_mode='r') to iddata.")
    # A table has too few letters to guess a code page from: of these, the first that decodes it is taken.
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252", "latin_1"]
    readings = from_bytes(file.read_bytes(), cp_isolation=encodings, threshold=np.inf, preemptive_behaviour=False)
    if not readings:
        raise ValueError(f"{file} is not text in the encoding {encoding!r}. Leave encoding= out, or give another.")
    return str(min(readings, key=lambda text: [name not in text.could_be_from_charset for name in encodings]))


def _sheets(file: Path, sheet: str | int | None, decimal: str | None, wanted: set[str]) -> dict[str, Any]:
    """Read each sheet like delimited text, since it has the same titles, units and numbers stored as text."""
    import pandas as pd

    try:
        with pd.ExcelFile(file, engine="openpyxl") as workbook:
            names = workbook.sheet_names if sheet is None else _chosen(sheet, workbook.sheet_names)
            sheets = pd.read_excel(workbook, names, header=None, dtype=object, keep_default_na=False)
    except (zipfile.BadZipFile, zlib.error, ParseError, EOFError, KeyError, NotImplementedError, OSError) as error:
        raise ValueError(f"{file} is not an .xlsx workbook, or it is damaged ({error}).") from error
    texts = {name: cells.to_csv(sep=";", header=False, index=False) for name, cells in sheets.items()}
    return {name: parse_table(text, decimal, wanted) for name, text in texts.items()}


def _chosen(sheet: str | int, names: list[str]) -> list[str]:
    return [names[index] for index in positions(sheet, names, "sheet")]


def _has_columns(table: Any, selections: Any) -> bool:
    try:
        return all(find_columns(table, selection) for selection in selections if selection is not None)
    except ValueError:
        return False
