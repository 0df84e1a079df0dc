"""The pieces that the tabs are made of."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from threading import Lock, Thread
from typing import Any, TypeVar

import panel as pn

from covey.errors import CoveyError
from covey.studio.views import render

T = TypeVar("T")

_log = logging.getLogger("covey")
_one_at_a_time = Lock()
_SETTLE = 0.2  # seconds; Panel holds back a field's new value briefly, but not a click


@cache
def _css() -> list[str]:
    sheets = files("covey.runs.report") / "report.css", files("covey.studio") / "studio.css"
    return [sheet.read_text("utf-8") for sheet in sheets]


def look(**changes: Any) -> dict[str, Any]:
    """The arguments that give a widget or a layout the studio's style."""
    return {"stylesheets": _css()[1:], "sizing_mode": "stretch_width", "margin": 0} | changes


class _Html(pn.pane.HTML):
    """At each update Panel would link its own styles again, which in a notebook means its CDN."""

    priority = 0  # never chosen for other people's strings

    def _process_param_change(self, params: dict[str, Any]) -> dict[str, Any]:
        properties = super()._process_param_change(params)
        return properties | {"stylesheets": _css()} if "stylesheets" in properties else properties


def html(content: str = "", **changes: Any) -> pn.pane.HTML:
    """A pane for what `views` renders, which is the only way that text gets onto the page."""
    return _Html(content, disable_math=True, **look(**changes))


def column(*parts: Any, gap: int = 10, **changes: Any) -> pn.Column:
    """Parts, one above the other."""
    styles = {"gap": f"{gap}px", **changes.pop("styles", {})}
    return pn.Column(*parts, styles=styles, **look(**changes))


def row(*parts: Any, gap: int = 8, **changes: Any) -> pn.Row:
    """Parts, side by side."""
    return pn.Row(*parts, styles={"gap": f"{gap}px"}, **look(**changes))


def sheet(title: str, *parts: Any, step: int | None = None, **changes: Any) -> pn.Column:
    """A white box with a heading."""
    return column(html(render("heading", title, step)), *parts, css_classes=["sheet"], **changes)


def beside(narrow: pn.Column, wide: pn.Column, narrow_first: bool = True) -> pn.Row:
    """Two columns, which stack in a narrow window."""
    narrow.styles = {**narrow.styles, "flex": "1 1 330px", "min-width": "0"}
    wide.styles = {**wide.styles, "flex": "30 1 480px", "min-width": "0"}
    parts = (narrow, wide) if narrow_first else (wide, narrow)
    return pn.Row(*parts, styles={"gap": "16px", "flex-wrap": "wrap"}, **look())


def button(label: str, action: Callable[[], Awaitable[None]], **changes: Any) -> pn.widgets.Button:
    """A button that ignores clicks until its action is done."""
    widget = pn.widgets.Button(label=label, **look(**changes))

    async def click(_: object) -> None:
        if widget.disabled:
            return
        widget.disabled = True
        try:
            await asyncio.sleep(_SETTLE)
            await action()
        finally:
            widget.disabled = False

    widget.on_click(click)
    return widget


def small_button(
    label: str, action: Callable[[], Awaitable[None]], **changes: Any
) -> pn.widgets.Button:
    """A button at the end of a field's row."""
    return button(label, action, sizing_mode="fixed", width=84, height=32, align="end", **changes)


class Note:
    """A line beside a control: a hint, a sign of work, or an error."""

    def __init__(self, hint: str = "") -> None:
        self.view, self.hint, self.error = html(), hint, ""
        self.clear()

    def clear(self) -> None:
        """Go back to the hint."""
        self._show("hint", self.hint)

    def fail(self, message: str) -> None:
        """Show an error."""
        self._show("error", message)

    @contextmanager
    def working(self, text: str = "", fail: Callable[[str], None] | None = None) -> Iterator[None]:
        """Show `text` meanwhile. An exception ends up here, or goes to `fail`."""
        self._show("busy", text)
        try:
            yield
        except Exception as error:
            self.clear()
            (fail or self.fail)(explain(error))
        else:
            self.clear()

    def _show(self, kind: str, text: str) -> None:
        self.error = text if kind == "error" else ""
        self.view.param.update(object=render(kind, text), visible=bool(text))


def explain(error: Exception) -> str:
    """An exception for the page. One that Covey did not expect is logged whole."""
    if isinstance(error, CoveyError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    _log.error("The studio met an error.", exc_info=error)
    return f"{type(error).__name__}: {error}"


async def in_background(work: Callable[[], T]) -> T:
    """Keep the page alive during slow work. Unlike a pool's thread, this one lets Ctrl-C exit."""
    future: Future[T] = Future()

    def run() -> None:
        with _one_at_a_time:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
