"""Watch a run, stop it and resume it."""

import panel as pn

from covey.runs.folder import DEVICES
from covey.studio import views
from covey.studio.model_panel import ModelPanel
from covey.studio.parts import Note, beside, column, explain, html, look, row, small_button
from covey.studio.runs import Run, Shelf, State

_NONE = views.render("empty", "No runs yet", "Set one up and press Train. It will appear here.")


class RunTab:
    """One run at a time, as its folder has it."""

    def __init__(self, shelf: Shelf, limit: int) -> None:
        self._shelf, self._model, self._note = shelf, ModelPanel(limit), Note()
        self._seen: object = None
        self._choice = pn.widgets.Select(label="Run", **look(max_width=420))
        self._stop = small_button("Stop", self._stop_run, visible=False)
        self._resume = small_button("Resume", self._resume_run, color="primary", visible=False)
        self._remove = small_button("Remove", self._remove_run, visible=False)
        self._progress, self._devices, self._report = html(), html(), html()
        self._nothing = html(_NONE)
        self._body = column(
            row(self._choice, self._stop, self._resume, self._remove),
            self._note.view,
            beside(
                self._model.view,
                column(self._model.rows, self._devices, self._progress, gap=16),
                False,
            ),
            self._report,
            gap=14,
        )
        self.view = column(self._nothing, self._body)
        if names := shelf.names():
            newest = max(names, key=lambda name: max(_stamps(shelf[name], DEVICES)))
            self._choice.param.update(options=names, value=newest)
        self._choice.param.watch(self.refresh, "value")
        self.refresh()

    def open(self, run: Run) -> None:
        """Turn to this run."""
        self._choice.param.update(options=self._shelf.names(), value=run.name)

    def refresh(self, *_: object) -> None:
        """Read the folder, and draw again what has changed."""
        names = self._shelf.names()
        if names != self._choice.options:
            self._choice.options = names
        self._nothing.visible, self._body.visible = not names, bool(names)
        if self._choice.value not in names:
            return
        run = self._shelf[self._choice.value]
        try:
            self._draw(run)
        except Exception as error:  # a damaged run must not take the others with it
            self._progress.object = views.render("error", explain(error))
            self._report.object = ""
            self._model.view.visible = self._model.rows.visible = False

    def _draw(self, run: Run) -> None:
        state = run.state()
        self._stop.visible = state in (State.PREPARING, State.TRAINING) and run.job.alive
        self._resume.visible = state in (State.STOPPED, State.FAILED) and run.resumable
        self._remove.visible = run.removable
        self._devices.visible = run.served
        if run.served:
            self._devices.object = views.devices(run, state)
        if (now := (run.name, state, _stamps(run))) == self._seen:
            return
        self._seen = now
        self._progress.object = views.progress(run, state)
        self._model.show(run)
        self._model.view.visible = run.folder.started
        report = run.path / "report.html"
        page = run.ended and report.exists() and report.read_text("utf-8")
        self._report.object = views.render("framed", page, "Report") if page else ""

    async def _stop_run(self) -> None:
        with self._note.working():
            self._shelf[self._choice.value].job.stop()

    async def _resume_run(self) -> None:
        with self._note.working():
            self._shelf[self._choice.value].resume()
        self.refresh()

    async def _remove_run(self) -> None:
        self._shelf[self._choice.value].forget()
        self.refresh()


def _stamps(run: Run, *others: str) -> list[float]:
    """When each thing that the tab draws last changed."""
    names = ("run.json", "rounds.jsonl", "summary.json", "report.html", *others)
    files = [*(run.path / name for name in names), views.central(run).path / "rounds.jsonl"]
    return [file.stat().st_mtime if file.exists() else 0 for file in [*files, run.job.home]]
