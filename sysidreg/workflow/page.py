"""The HTML report of an identification: one file without scripts or links to others."""

from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from ..analysis import resid
from ..display import format_value, html_table, html_text
from ..models.linear import LinearModel
from ..nonlinear.base import NonlinearModel
from ..plots.images import data_address

if TYPE_CHECKING:
    from .result import Identification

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


def page(result: "Identification", title: str, reading: str = "", warnings: Iterable[str] = ()) -> str:
    """Return the report. `reading` is the code that gave the data, and `warnings` are those that it issued."""
    setup = reading or "# data is the iddata that was passed to sr.identify."
    sections = {
        "Comparison": [result._repr_html_(), _image(result.plot, "Measured and simulated outputs")],
        "Model": [result.best._repr_html_(), _details("What the estimator chose", result.best.report)],
        "Responses": _responses(result),
        "Residuals": _residuals(result),
        "Data": [result.data._repr_html_(), _image(result.data.plot, "The measured signals")],
        "Advice": _advice(result),
        "Python": [html_text(f"import sysidreg as sr\n\n{setup}\n{result.code()}")],
    }
    links = " ".join(f'<a href="#{name.lower()}">{name}</a>' for name in sections)
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
        f"<h1>{escape(title)}</h1>\n<nav>{links}</nav>",
        _paragraph(_summary(result)),
        *(f'<p class="warning">{escape(message)}</p>' for message in (*warnings, *result.warnings)),
        *(f'<section id="{k.lower()}">\n<h2>{k}</h2>\n{"".join(parts)}\n</section>' for k, parts in sections.items()),
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)


def _summary(result: "Identification") -> str:
    pairs = zip(result.fit[result.names.index(result.best_name)], result.test.output_names, strict=True)
    fits = ", ".join(f"{fit:.1f} % on {name}" for fit, name in pairs if np.isfinite(fit))
    samples = "its estimation samples" if result.test is result.train else "samples that it never saw"
    text = f"The best model is {result.best_name}."
    if fits:
        text += f" Simulating {samples}, it has a fit of {fits}; 100 % is exact, and 0 % no better than the mean."
    if result.best_name != result.names[0]:
        text += f" It is simpler than {result.names[0]}, and these data cannot tell the two apart."
    return text


def _responses(result: "Identification") -> Iterator[str]:
    model = result.best
    if isinstance(model, NonlinearModel):
        level = np.concatenate([part.u for part in result.train.experiments]).mean(axis=0)
        local = model.linearize(level)
        yield _paragraph(
            f"The best model is nonlinear. This is its response around the mean input, {format_value(level)}."
        )
        yield _image(local.step().plot, "Step response around the mean input")
    name, linear = next(
        ((n, result[n]) for n in (result.best_name, *result.names) if isinstance(result[n], LinearModel)), ("", None)
    )
    if isinstance(linear, LinearModel):
        which = "the best model" if linear is model else f"the best linear model, {name}"
        yield _paragraph(f"The responses of {which}, with 95 % bands. Static gain: {format_value(linear.dcgain())}.")
        yield _image(lambda: linear.step().plot(), "Step response")
        yield _image(lambda: linear.bode().plot(), "Bode plot")


def _residuals(result: "Identification") -> Iterator[str]:
    lags = int(np.clip(max(map(len, result.test.experiments)) // 5 - 1, 1, 25))
    try:
        residuals = resid(result.test, result.best, lags)
    except ValueError as refusal:
        yield _paragraph(str(refusal))
    else:
        yield residuals._repr_html_()
        yield _image(residuals.plot, "Correlations of the prediction errors")


def _advice(result: "Identification") -> Iterator[str]:
    findings = sorted(result.advice.findings, key=lambda finding: not finding.is_problem)
    rows = [[finding.topic, "check" if finding.is_problem else "fine", finding.text] for finding in findings]
    yield html_table(["topic", "state", "finding"], rows) if rows else _paragraph("The time ran out before the checks.")


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _details(summary: str, value: Any) -> str:
    return f"<details><summary>{summary}</summary>{html_text(str(value))}</details>"


def _image(draw: Callable[[], Any], description: str) -> str:
    return f'<img alt="{description}" src="{data_address(draw)}">'
