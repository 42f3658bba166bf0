"""The HTML report of an identification: one file without scripts or links to others."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from html import escape
from typing import Any

import numpy as np

from ..analysis import resid
from ..analysis.advice import Advice
from ..data.record import iddata
from ..display import format_value, html_table, html_text
from ..models.base import Model
from ..models.linear import LinearModel
from ..nonlinear.base import NonlinearModel
from ..plots.images import data_address

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin-bottom: .3rem }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #ccc }
nav a { margin-right: 1rem; color: #0072b2; white-space: nowrap }
section { overflow-x: auto }
table { border-collapse: collapse; margin: .8rem 0; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .9rem .25rem .4rem; border-bottom: 1px solid #e2e2e2 }
th { border-color: #888 }
pre { font-size: .85rem }
#python pre, details pre { background: #f4f4f4; padding: .8rem }
img { display: block; max-width: 100%; margin: .8rem 0 }
.warning { border-left: 4px solid #d55e00; background: #fdf1e8; padding: .4rem .8rem }
"""


def page(title: str, summary: str, warnings: Iterable[str], sections: Mapping[str, Iterable[str]]) -> str:
    """Return the whole file. The `sections` hold pieces of HTML under their headings; all else is plain text."""
    links = " ".join(f'<a href="#{name.lower()}">{name}</a>' for name in sections)
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
        f"<h1>{escape(title)}</h1>\n<nav>{links}</nav>",
        _paragraph(summary),
        *(f'<p class="warning">{escape(message)}</p>' for message in warnings),
        *(f'<section id="{k.lower()}">\n<h2>{k}</h2>\n{"".join(parts)}\n</section>' for k, parts in sections.items()),
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)


def responses_section(models: Mapping[str, Model], best: str, train: iddata) -> Iterator[str]:
    """Show the responses of the best of the `models`, which are ranked, and of the best linear one."""
    model = models[best]
    if isinstance(model, NonlinearModel):
        level = np.concatenate([part.u for part in train.experiments]).mean(axis=0)
        local = model.linearize(level)
        yield _paragraph(
            f"The best model is nonlinear. This is its response around the mean input, {format_value(level)}."
        )
        yield image(local.step().plot, "Step response around the mean input")
    name, linear = next(((n, models[n]) for n in (best, *models) if isinstance(models[n], LinearModel)), ("", None))
    if isinstance(linear, LinearModel):
        which = "the best model" if linear is model else f"the best linear model, {name}"
        yield _paragraph(f"The responses of {which}, with 95 % bands. Static gain: {format_value(linear.dcgain())}.")
        yield image(lambda: linear.step().plot(), "Step response")
        yield image(lambda: linear.bode().plot(), "Bode plot")


def residuals_section(test: iddata, model: Model) -> Iterator[str]:
    lags = int(np.clip(max(map(len, test.experiments)) // 5 - 1, 1, 25))
    try:
        residuals = resid(test, model, lags)
    except ValueError as refusal:
        yield _paragraph(str(refusal))
    else:
        yield residuals._repr_html_()
        yield image(residuals.plot, "Correlations of the prediction errors")


def advice_section(advice: Advice) -> Iterator[str]:
    findings = sorted(advice.findings, key=lambda finding: not finding.is_problem)
    rows = [[finding.topic, "check" if finding.is_problem else "fine", finding.text] for finding in findings]
    yield html_table(["topic", "state", "finding"], rows) if rows else _paragraph("The time ran out before the checks.")


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def details(summary: str, value: Any) -> str:
    return f"<details><summary>{summary}</summary>{html_text(str(value))}</details>"


def image(draw: Callable[[], Any], description: str) -> str:
    return f'<img alt="{description}" src="{data_address(draw)}">'
