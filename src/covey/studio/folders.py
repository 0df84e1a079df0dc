"""Choosing a folder by clicking. A browser's own dialog would hide the path and upload the data."""

import os
from collections.abc import Callable
from pathlib import Path

import panel as pn

from covey.data.tables.endings import TABLES
from covey.folders import is_stray
from covey.studio.parts import Note, look, small_button
from covey.text import natural

_MOST = 500
_FILES = (".npz", *TABLES)


class FolderList:
    """A button, and the list that it opens. Each click on the list chooses that entry."""

    def __init__(self, current: Callable[[], str], choose: Callable[[str], None]) -> None:
        self._current, self._choose = current, choose
        self.button = small_button("Browse", self._toggle)
        self.list = pn.widgets.Select(size=8, visible=False, **look())
        self.note = Note()
        self.list.param.watch(self._clicked, "value")

    async def _toggle(self) -> None:
        self.list.visible = not self.list.visible
        self.button.label = "Done" if self.list.visible else "Browse"
        if self.list.visible:
            path = Path(os.path.expanduser(self._current())).absolute()  # noqa: PTH111
            self._show(next(it for it in (path, *path.parents) if os.path.isdir(it)))  # noqa: PTH112

    def _clicked(self, _: object) -> None:
        if path := self.list.value:
            self._choose(path)
            if Path(path).is_dir():
                self._show(Path(path))

    def _show(self, folder: Path) -> None:
        # The first entry is the selected one, so that a click on any other is a change.
        options = {f"In {folder.name or folder}:": "", "↑ Up one folder": str(folder.parent)}
        with self.note.working(), os.scandir(folder) as found:
            entries = [it for it in found if it.name.isprintable() and not is_stray(it.name)]
            names = [f"{it.name}/" for it in entries if it.is_dir()]
            files = [it.name for it in entries if it.name.lower().endswith(_FILES)]
            for name in [*sorted(names, key=natural), *sorted(files, key=natural)][:_MOST]:
                options[name] = str(folder / name)
        self.list.param.update(options=options, value="")
