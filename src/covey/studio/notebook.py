"""Put the page in a notebook cell, with nothing from a CDN."""

from collections.abc import Callable
from typing import Any

import panel as pn
from bokeh.models import ImportedStyleSheet
from bokeh.models.ui.ui_element import UIElement
from panel.io.notebook import replace_inline_css

from covey.studio.transfers import NOTEBOOK_UPLOAD


def embed(page: Callable[[int], pn.viewable.Viewable]) -> pn.viewable.Viewable:
    """Load Panel's scripts into the notebook, and make a page."""
    pn.extension(inline=True, browser_info=False)
    return _SelfContained(page(NOTEBOOK_UPLOAD), sizing_mode="stretch_width", margin=0)


class _SelfContained(pn.Column):
    """`inline=True` covers the scripts, but Panel then links each widget's theme to its CDN."""

    def _preprocess(self, root: Any, *arguments: Any, **named: Any) -> None:
        super()._preprocess(root, *arguments, **named)
        inlined: dict[str, Any] = {}
        for model in root.select({"type": UIElement}):
            links = [it for it in model.stylesheets if isinstance(it, ImportedStyleSheet)]
            inlined |= {it.url: replace_inline_css(it) for it in links if it.url not in inlined}
            if links:
                model.stylesheets = [
                    inlined[it.url] if it in links else it for it in model.stylesheets
                ]
