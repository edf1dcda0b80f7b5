"""Render a self-contained HTML page, from a template that extends `page.html`."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
from jinja2 import Environment, PackageLoader, StrictUndefined

from bayes_nb.escaping import escape_text


def render_page(template_name: str, create_figures: Callable[[], dict[str, Any]], **context: Any) -> str:
    """Return the page. Its template gets `context`, and the data URLs of the figures as `figures`."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: escape_text(value) if type(value) is str else value,
    )
    environment.filters |= {"count": "{:,.0f}".format}
    plt.switch_backend("svg")
    with warnings.catch_warnings():  # Matplotlib's fonts only measure the text, and the browser's draw it
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figures = {name: _encode_figure(figure) for name, figure in create_figures().items()}
    return environment.get_template(template_name).render(context, figures=figures)


def _encode_figure(figure: Any) -> str:
    """Return the data URL of an SVG that keeps text as text, so that the browser chooses the fonts."""
    buffer = io.BytesIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    plt.close(figure)
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
