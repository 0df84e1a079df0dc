"""What to do with a trained model: try it on a file, and download it."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import panel as pn

import covey
from covey.errors import CoveyError
from covey.inference.prediction import Prediction
from covey.runs import wording
from covey.studio import views
from covey.studio.parts import (
    Note,
    button,
    column,
    html,
    in_background,
    look,
    row,
    sheet,
    small_button,
)
from covey.studio.runs import Run
from covey.studio.settings import unquoted
from covey.studio.transfers import Saver, Upload, store


class ModelPanel:
    """Two boxes for whichever run is shown, and `rows`, for answers that need a wide table."""

    def __init__(self, limit: int) -> None:
        self._limit, self._saver = limit, Saver()
        self._run: Run | None = None
        self._upload = Upload(limit=limit, **look())
        self._upload.param.watch(self._try_upload, "dropped")
        self._client = pn.widgets.Select(label="Whose model", visible=False, **look())
        self._client.param.watch(lambda _: self._clear(), "value")  # the answers were another's
        self._windows = pn.widgets.CheckBoxGroup(
            options=["An answer for each window"], **look(css_classes=["choices"])
        )
        self._path = pn.widgets.TextInput(label="Or the path of a file", **look())
        self._trying = Note(f"Raw files like those it was trained on, up to {wording.size(limit)}.")
        self._by_path, self._saving, self._answer, self._csv = Note(), Note(), html(), ""
        save_csv = button("Download these predictions", self._download_csv)
        self._table = html()
        self.rows = sheet("Predictions", self._table, save_csv, visible=False)
        self._try = sheet(
            "Try the model",
            self._client,
            self._windows,
            column(self._upload, self._trying.view, gap=4, css_classes=["field"]),
            column(
                row(self._path, small_button("Try", self._try_path)),
                self._by_path.view,
                gap=2,
                css_classes=["field"],
            ),
            self._answer,
        )
        self._final = column(
            button("Model weights", partial(self._download, "model.safetensors")),
            button("Model for devices (ONNX)", self._download_bundle),
            button("Report", partial(self._download, "report.html")),
        )
        experiment = button("Experiment file", partial(self._download, "experiment.toml"))
        downloads = sheet("Download", self._final, experiment, self._saving.view, self._saver)
        self.view = column(self._try, downloads, gap=16)

    def show(self, run: Run) -> None:
        """Offer what this run has so far."""
        if not self._run or self._run.name != run.name:
            self._clear()
        self._run = run
        self._try.visible = self._final.visible = run.ended
        self._windows.visible = run.ended and run.folder.experiment().signal is not None
        models = run.models()
        clients, chosen = list(models.values()), self._client.value
        chosen = chosen if chosen in clients else clients[0]
        self._client.param.update(options=models, value=chosen, visible=any(clients))

    @property
    def _shown(self) -> Run:
        assert self._run
        return self._run

    @property
    def _whose(self) -> str | None:
        return self._client.value or None

    async def _try_upload(self, _: object) -> None:
        if files := self._upload.dropped.get("files"):
            self._upload.dropped = {}
            with TemporaryDirectory() as folder:
                await self._predict(self._trying, partial(store, files, self._limit, Path(folder)))

    async def _try_path(self) -> None:
        def typed() -> list[Path]:
            if not (text := unquoted(self._path.value)):
                raise CoveyError("Type the path of a file.")
            return [Path(text).expanduser().absolute()]

        await self._predict(self._by_path, typed)

    async def _predict(self, note: Note, locate: Callable[[], list[Path]]) -> None:
        run, client = self._shown, self._whose
        windows = self._windows.visible and bool(self._windows.value)
        self._clear()
        with note.working("Asking the model…"):
            found, faults = await in_background(
                lambda: _predictions(run, locate(), windows, client)
            )
            if found and (run.name, client) == (self._shown.name, self._whose):
                table = views.predictions(found)
                lone, self._csv = len(found) == 1 and found[0].time is None, table.csv()
                pane, box = (self._answer, self._answer) if lone else (self._table, self.rows)
                pane.object, box.visible = views.render("predictions", found, table, lone), True
            if faults:
                raise CoveyError("\n".join(faults))

    def _clear(self) -> None:
        self._answer.visible = self.rows.visible = False
        for note in (self._trying, self._by_path, self._saving):
            note.clear()

    async def _download_csv(self) -> None:
        self._saver.send(f"{self._shown.name}-predictions.csv", self._csv.encode())

    async def _download(self, name: str) -> None:
        run = self._shown
        with self._saving.working():
            path = run.path / name
            if name == "experiment.toml" and run.job.experiment.exists():
                path = run.job.experiment  # as it was set up, which also fits other data
            elif name == "report.html" and not path.exists():  # stopped in its last moment
                await in_background(partial(covey.report, run.path))
            self._saver.send(f"{run.name}{path.suffix}", path)

    async def _download_bundle(self) -> None:
        run = self._shown
        client = self._whose
        with self._saving.working("Converting the model…"), TemporaryDirectory() as folder:
            bundle = await in_background(partial(_bundle, run, Path(folder) / "bundle", client))
            self._saver.send(f"{run.name}{f'-{client}' if client else ''}.zip", bundle)


def _predictions(
    run: Run, paths: list[Path], windows: bool, client: str | None
) -> tuple[list[Prediction], list[str]]:
    """The answers, and why some files have none. Neither names a folder, which may be ours."""
    found, faults = [], []
    for path in paths:
        try:
            own = covey.predict(run.path, path, windows=windows, client=client)
            found += [replace(it, file=path.name) for it in own]
        except CoveyError as error:
            faults.append(str(error).replace(str(path), path.name))
    return found, list(dict.fromkeys(faults))


def _bundle(run: Run, out: Path, client: str | None) -> Path:
    covey.export(run.path, out, client=client)
    return Path(shutil.make_archive(str(out), "zip", out))
