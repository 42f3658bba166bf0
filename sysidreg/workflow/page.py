"""The HTML report of an identification: one file without scripts or links to others."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..analysis import resid
from ..analysis.advice import Advice
from ..data.record import iddata
from ..display import format_value, html_table
from ..models.base import Model
from ..models.linear import LinearModel
from ..nonlinear.base import NonlinearModel
from ..plots.images import data_address


class Part(NamedTuple):
    """A paragraph, an image or folded details. The template escapes its texts."""

    kind: str
    content: str
    caption: str = ""


def page(title: str, summary: str, warnings: Iterable[str], sections: Mapping[str, Iterable[Any]]) -> str:
    """Fill the template page.html. The `sections` hold a Part, or a result as HTML; all else is plain text."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, keep_trailing_newline=True
    )
    return templates.get_template("page.html").render(
        title=title, summary=summary, warnings=warnings, sections=sections
    )


def responses_section(models: Mapping[str, Model], best: str, train: iddata) -> Iterator[Part | str]:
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


def residuals_section(test: iddata, model: Model) -> Iterator[Part | str]:
    lags = int(np.clip(max(map(len, test.experiments)) // 5 - 1, 1, 25))
    try:
        residuals = resid(test, model, lags)
    except ValueError as refusal:
        yield _paragraph(str(refusal))
    else:
        yield residuals._repr_html_()
        yield image(residuals.plot, "Correlations of the prediction errors")


def advice_section(advice: Advice) -> Iterator[Part | str]:
    findings = sorted(advice.findings, key=lambda finding: not finding.is_problem)
    rows = [[finding.topic, "check" if finding.is_problem else "fine", finding.text] for finding in findings]
    yield html_table(["topic", "state", "finding"], rows) if rows else _paragraph("The time ran out before the checks.")


def _paragraph(text: str) -> Part:
    return Part("paragraph", text)


def details(summary: str, value: Any) -> Part:
    return Part("details", str(value), summary)


def image(draw: Callable[[], Any], description: str) -> Part:
    return Part("image", data_address(draw), description)
