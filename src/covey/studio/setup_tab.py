"""Choose a recipe and data, look at it, and start training."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import panel as pn

from covey.api.previewing import preview
from covey.experiment.data_settings import DataSettings
from covey.experiment.loading import recipes
from covey.studio import views
from covey.studio.draft import BOTH, CENTRAL, FEDERATED, Draft
from covey.studio.folders import FolderList
from covey.studio.form import MAIN, Form
from covey.studio.parts import Note, beside, button, column, html, in_background, look, row, sheet
from covey.studio.runs import Run, Shelf, State
from covey.studio.settings import as_text, unquoted
from covey.studio.transfers import Saver

_OWN = "My own experiment file"
_MODES = {
    FEDERATED: "Each client keeps its data, and shares only model updates.",
    CENTRAL: "All the data is pooled, as if it could be moved to one place.",
    BOTH: "Federated, then pooled and each client alone, on one test set. About 3 times as long.",
}
_SITES = {
    False: "If the data names its sites, those are the clients, until you change the above.",
    True: "Any sites that the data names are pooled, and dealt out anew.",
}
_UNSEEN = views.render(
    "empty",
    "Look at your data first",
    "Choose a recipe and a folder, then press Preview to see samples and who holds what.",
)


class SetupTab:
    """The form, with the preview beside it."""

    def __init__(
        self, shelf: Shelf, source: str | None, data: str | None, started: Callable[[Run], None]
    ) -> None:
        self._shelf, self._started, self._saver = shelf, started, Saver()
        source = source or recipes()[0]
        own = source not in recipes()
        self._recipe = pn.widgets.Select(
            label="Recipe", options=[*recipes(), _OWN], value=_OWN if own else source, **look()
        )
        self._file = pn.widgets.TextInput(
            label="Experiment file", value=source if own else "", visible=own, **look()
        )
        self._mode = pn.widgets.RadioButtonGroup(options=list(_MODES), **look())
        self._about, self._how, self._private = Note(), Note(), Note()
        self._sites, self._reading, self._starting = Note(), Note(), Note()
        self._preview = html(_UNSEEN)
        self._previewed: object = None
        self._refused: Run | None = None
        form = self._form = Form(Draft(source), self._changed)
        path = form["data.path"]
        folders = FolderList(lambda: path.control.value, partial(setattr, path.control, "value"))
        path.view[:] = [row(path.control, folders.button), path.note.view]
        choices = column(
            sheet(
                "Data",
                column(self._recipe, self._file, self._about.view, gap=2, css_classes=["field"]),
                *(path.view, folders.list, folders.note.view),
                *(form[key].view for key in MAIN if key.startswith("partition.")),
                self._sites.view,
                button("Preview", self._look),
                self._reading.view,
                step=1,
            ),
            sheet(
                "Training",
                column(self._mode, self._how.view, gap=4),
                *(form[key].view for key in ("strategy.name", "rounds")),
                *(form[key].view for key in MAIN if key.startswith("privacy.")),
                self._private.view,
                form.others,
                button("Train", self._train, color="primary"),
                self._starting.view,
                button("Download the experiment file", self._download),
                step=2,
            ),
            self._saver,
            gap=16,
        )
        self.view = beside(choices, column(self._preview))
        self._choose()
        if data:
            path.control.value = data
        for control in (self._recipe, self._file):
            control.param.watch(self._choose, "value")
        self._mode.param.watch(self._switch, "value")

    def _choose(self, *_: object) -> None:
        own = self._file.visible = self._recipe.value == _OWN
        source = unquoted(self._file.value) if own else self._recipe.value
        self._about.hint = "Type its path, and press Enter."
        with self._about.working():
            if source:
                draft = Draft(source)
                if not draft.value("data.path"):
                    draft.set("data.path", self._form.draft.changes.get("data.path"))
                self._about.hint = draft.about
                self._form.start_from(draft)
                self._mode.value = draft.mode

    def _switch(self, _: object) -> None:
        self._form.draft.mode = self._mode.value
        self._form.check()

    def _changed(self) -> None:
        draft = self._form.draft
        self._how.hint = _MODES[draft.mode]
        public = ", ".join(f"{k} is {as_text(it)}" for k, it in draft.public().items())
        self._private.hint = public and f"So that nothing is fitted on private data, {public}."
        images = draft.value("data.format") == "images" and draft.applies("partition.clients")
        pooled = draft.overrides().get("data.client", draft.value("data.client")) == []
        self._sites.hint = _SITES[pooled] if images else ""
        for note in (self._how, self._private, self._sites):
            note.clear()
        for note in (self._reading, self._starting):
            if note.error:
                note.clear()
        if self._previewed != self._data_settings():
            self._preview.object = _UNSEEN

    def _data_settings(self) -> Any:
        """All that a preview depends on."""
        draft, tables = self._form.draft, {"seed", *DataSettings.model_fields}
        changes = {key: it for key, it in draft.changes.items() if key.split(".")[0] in tables}
        return draft.source, draft.mode == CENTRAL, changes

    def _ready(self, note: Note, needs_data: bool = True) -> bool:
        """Whether the form is sound. If not, `note` points to the field that is not."""
        form = self._form
        if self._recipe.value == _OWN and (self._about.error or not unquoted(self._file.value)):
            self._about.fail(self._about.error or "Type the path of an experiment file.")
            note.fail(_see("Experiment file"))
            return False
        if form.check() and needs_data:
            path = form.draft.experiment().data.path
            if not (path and _exists(path)):
                missing = f"There is nothing at {path}." if path else "Choose where the data is."
                form["data.path"].mark(missing)
        if label := form.fault():
            note.fail(_see(label))
        return not label

    def _blame(self, note: Note, suspects: list[str], message: str) -> None:
        label = self._form.blame(message, *suspects)
        note.fail(_see(label) if label else message)

    async def _look(self) -> None:
        if self._ready(self._reading):
            await self._read(self._reading)

    async def _read(self, note: Note) -> None:
        draft, wanted = self._form.draft, self._data_settings()
        source, changes = draft.source, draft.overrides()
        with note.working("Reading the data…", partial(self._blame, note, ["data.path"])):
            page = await in_background(lambda: views.preview(preview(source, set=changes)))
            if wanted == self._data_settings():
                self._preview.object, self._previewed = page, wanted

    async def _train(self) -> None:
        note = self._starting
        if not self._ready(note):
            return
        draft, run = self._form.draft, None
        if self._refused:
            self._refused.forget()
            self._refused = None
        with note.working("Reading the data, and starting… You may close this page."):
            run = self._shelf.start(draft.name, draft.text())
            while run.state() == State.PREPARING:
                await asyncio.sleep(0.25)
        if run and not run.folder.started and (error := run.job.error()):
            self._refused = run  # it stays under Runs for now, as this page may have been closed
            # A fault in the data shows when it is read. Any other is the training's.
            if self._previewed != self._data_settings():
                await self._read(note)
            if not note.error:
                self._blame(note, [], error)
        elif run:
            self._started(run)

    async def _download(self) -> None:
        if self._ready(self._starting, needs_data=False):
            draft = self._form.draft
            self._saver.send(f"{draft.name}.toml", draft.text().encode())


def _see(label: str) -> str:
    return f"See “{label}”."


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False
