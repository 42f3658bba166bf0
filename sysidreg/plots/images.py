"""Figures as images that a web page holds within itself."""

import base64
import io
from collections.abc import Callable
from typing import Any

from ..checks import ignoring


def data_address(draw: Callable[[], Any]) -> str:
    """Draw a figure without showing it, close it, and return it as a ``data:`` address of an SVG image."""
    import matplotlib.pyplot as plt

    image = io.BytesIO()
    # Text stays text, so the browser's fonts draw the scripts that matplotlib's lack.
    with ignoring("Glyph .* missing from"), plt.ioff(), plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure = draw()
        figure.set_figwidth(max(figure.get_figwidth(), 9))
        try:
            figure.savefig(image, format="svg", metadata={"Date": None})
        finally:
            plt.close(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
