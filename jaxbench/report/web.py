"""A page as one HTML file, with its plots inside it."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from importlib import resources

import jinja2
import matplotlib

from jaxbench.report import text
from jaxbench.report.axes import Plot
from jaxbench.report.page import Page


def _image(plot: Plot) -> str:
    """The plot as a data address. In an <img>, an SVG can run no script."""
    buffer = io.BytesIO()
    # The browser draws the text, so glyphs that matplotlib's own font lacks do no harm.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        plot.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def render(page: Page, plots: Callable[[], Sequence[Plot]]) -> str:
    """The HTML of any kind of report."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    source = resources.files("jaxbench.report").joinpath("report.html.jinja").read_text("utf-8")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False}):
        return environment.from_string(source).render(
            page=page, plots=plots(), image=_image, label=text.label
        )
