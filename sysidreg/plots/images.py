"""Figures as images that a web page holds within itself."""

import base64
import io
import threading
import warnings
from collections.abc import Callable
from typing import Any

# The settings below are global. Two threads that restore them out of turn would leave them changed.
_drawing = threading.Lock()


def data_address(draw: Callable[[], Any]) -> str:
    """Draw a figure without showing it, close it, and return it as a ``data:`` address of an SVG image."""
    import matplotlib.pyplot as plt

    image = io.BytesIO()
    # Text stays text, so the browser's fonts draw the scripts that matplotlib's lack.
    with _drawing, plt.ioff(), plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        figure.set_figwidth(max(figure.get_figwidth(), 9))
        try:
            figure.savefig(image, format="svg", metadata={"Date": None})
        finally:
            plt.close(figure)
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
