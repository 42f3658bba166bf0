"""Numbers and tables as text for a terminal, and as HTML for Jupyter and reports."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from html import escape
from typing import Any

import numpy as np

# While `text_as_html` runs: the text of each table that was laid out, with its HTML.
_tables: ContextVar[dict[str, str] | None] = ContextVar("tables", default=None)
_CELL = 'style="text-align: left; vertical-align: top"'


def format_value(value: Any) -> str:
    """Write a number or a sequence of numbers to four digits."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, complex):
        return f"{value:.4g}" if value.imag else f"{value.real:.4g}"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list | tuple):
        shown = [format_value(entry) for entry in value[:12]] + ["..."] * (len(value) > 12)
        return shown[0] if len(shown) == 1 else f"[{', '.join(shown)}]"
    return str(value)


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Lay out rows under a header, in aligned columns."""
    cells = [list(header), *([format_value(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    text = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    if (tables := _tables.get()) is not None:
        tables[text] = html_table(header, rows)
    return text


def html_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Return the table of `format_table` as HTML. Every cell stays text."""

    def line(tag: str, row: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag} {_CELL}>{escape(format_value(value))}</{tag}>" for value in row) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    # The classes keep Jupyter's MathJax from reading "$" in a name as the start of a formula.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line("th", header)}</thead><tbody>{body}</tbody></table>'
    )


def html_text(text: str) -> str:
    """Return text as HTML that keeps its lines and indentation."""
    text = text.strip("\n")
    return f'<pre style="white-space: pre-wrap">{escape(text)}</pre>' if text else ""


def text_as_html(value: Any) -> str:
    """Return ``str(value)`` as HTML, in which whatever `format_table` laid out is a real table.

    So a result describes itself once, for the terminal and the notebook.
    """
    return tables_as_html(lambda: str(value))


def tables_as_html(write: Callable[[], str]) -> str:
    """Do the same for the text that `write` returns."""
    tables: dict[str, str] = {}
    token = _tables.set(tables)
    try:
        rest = write()
    finally:
        _tables.reset(token)
    parts = []
    for text, table in tables.items():
        if text in rest:
            before, _, rest = rest.partition(text)
            parts += [html_text(before), table]
    return "".join([*parts, html_text(rest)])
