"""Set runs side by side."""

import panel as pn

from covey.runs.report.comparison import comparison
from covey.studio import views
from covey.studio.parts import Note, beside, button, column, html, look, sheet
from covey.studio.runs import Shelf
from covey.studio.transfers import Saver

_FEW = views.render(
    "empty", "Choose two or more runs", "You will see their scores, curves and differing settings."
)


class CompareTab:
    """The page of `covey report RUN RUN...`, for the ticked runs."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._note, self._saver = shelf, Note(), Saver()
        self._choices = pn.widgets.CheckBoxGroup(**look(css_classes=["choices"]))
        self._choices.param.watch(self._draw, "value")
        self._page, self._frame = "", html(_FEW)
        self._save = button("Download the comparison", self._download, visible=False)
        runs = sheet("Runs", self._choices, self._note.view, self._save)
        self.view = beside(column(runs, self._saver), column(self._frame))

    def refresh(self, again: bool = False) -> None:
        """List the runs, and with `again` read those that are ticked anew."""
        names = [name for name in self._shelf.names() if self._shelf[name].folder.started]
        if names != self._choices.options:
            ticked = [name for name in self._choices.value if name in names]
            self._choices.param.update(options=names, value=ticked)
        if again:
            self._draw()

    def _draw(self, *_: object) -> None:
        folders = [self._shelf[name].folder for name in self._choices.value]
        self._page = ""
        with self._note.working():
            self._page = str(comparison(folders)) if len(folders) > 1 else ""
        self._frame.object = (
            views.render("framed", self._page, "Comparison") if self._page else _FEW
        )
        self._save.visible = bool(self._page)

    async def _download(self) -> None:
        self._saver.send("comparison.html", self._page.encode())
