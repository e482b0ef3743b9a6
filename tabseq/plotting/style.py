"""The look of every chart, and its conversion to an SVG for an `img` element, where no script can run."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.figure import Figure

BLUE = "#2a6f97"
RED = "#bc4749"
GREY = "#8d99a3"
STYLE = {
    "svg.fonttype": "none",  # the browser renders the text, in any writing system
    "svg.hashsalt": "tabseq",
    "text.parse_math": False,  # a column name may contain dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "date.converter": "concise",
}


@contextmanager
def use_chart_style() -> Iterator[None]:
    """For a block that draws or renders a figure."""
    with matplotlib.style.context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def render_data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    with use_chart_style():
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
