"""The whole page, the same in a browser and in a notebook."""

import panel as pn

from covey.studio import views
from covey.studio.compare_tab import CompareTab
from covey.studio.parts import column, html, look
from covey.studio.run_tab import RunTab
from covey.studio.runs import Run, Shelf
from covey.studio.setup_tab import SetupTab

_RUNS, _COMPARE = 1, 2
_PERIOD = 1000  # milliseconds


def build(shelf: Shelf, source: str | None, data: str | None, limit: int) -> pn.Column:
    """A new page. All that outlasts it is on the shelf. `limit` is the largest upload."""
    runs, compare = RunTab(shelf, limit), CompareTab(shelf)

    def started(run: Run) -> None:
        runs.open(run)
        tabs.active = _RUNS

    def refresh(turned: object = None) -> None:
        for number, tab in enumerate(tabs):
            tab.visible = number == tabs.active  # or the longest tab would set the page's height
        if tabs.active == _RUNS:
            runs.refresh()
        elif tabs.active == _COMPARE:
            compare.refresh(again=turned is not None)

    setup = SetupTab(shelf, source, data, started)
    tabs = pn.Tabs(("Set up", setup.view), ("Runs", runs.view), ("Compare", compare.view), **look())
    tabs.param.watch(refresh, "active")
    refresh()
    pn.state.add_periodic_callback(refresh, _PERIOD)
    margin = "max(20px, calc(50% - 640px))"
    return column(
        html(views.render("masthead", shelf.path)),
        tabs,
        gap=6,
        css_classes=["studio"],
        styles={"padding": f"18px {margin} 28px"},
    )
