"""Numbers and tables as text for a terminal, and as HTML for Jupyter and reports."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

_CELL = 'style="text-align: left; vertical-align: top"'


class Table(NamedTuple):
    """Rows under a header, before they are laid out as text or as HTML."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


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
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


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


def as_text(blocks: Iterable[str | Table]) -> str:
    return "\n".join(block if isinstance(block, str) else format_table(*block) for block in blocks)


def as_html(blocks: Iterable[str | Table]) -> str:
    """Return lines of text and tables as HTML. Lines that follow each other stay together."""
    parts, lines = [], list[str]()
    for block in blocks:
        if isinstance(block, str):
            lines.append(block)
        else:
            parts += [html_text("\n".join(lines)), html_table(*block)]
            lines = []
    return "".join([*parts, html_text("\n".join(lines))])
