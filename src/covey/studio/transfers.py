"""Files to and from the browser. Panel's own widgets can neither refuse a size nor show a fault."""

import re
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any, ClassVar
from unicodedata import normalize

import param
from panel.reactive import ReactiveHTML

from covey.errors import CoveyError
from covey.folders import is_stray
from covey.runs import wording

BROWSER_UPLOAD = 50_000_000
NOTEBOOK_UPLOAD = 7_000_000  # in base64 this just fits Jupyter's messages of 10 MiB
LARGEST_DOWNLOAD = 200_000_000
_MOST_FILES = 50


class Upload(ReactiveHTML):
    """A place to drop files. The browser sends only their names if they are past the limit."""

    limit = param.Integer(BROWSER_UPLOAD)
    dropped = param.Dict({})  # Panel would take a bare list for one of child components

    _template = """<label id="zone" class="upload">Choose files, or drop them here
        <input id="input" type="file" multiple onchange="${script('send')}"></input></label>"""
    _scripts: ClassVar[dict[str, Any]] = {
        "send": """
            const chosen = [...input.files]
            const fits = chosen.reduce((sum, file) => sum + file.size, 0) <= data.limit
            const read = (file) => new Promise((done) => {
                const reader = new FileReader(), {name, size} = file
                const text = () => reader.result?.split("base64,")[1] ?? ""
                reader.onloadend = () => done({name, size, content: text(), at: Date.now()})
                reader.readAsDataURL(fits ? file : new Blob())
            })
            Promise.all(chosen.map(read)).then((files) => {
                data.dropped = {files}
                input.value = ""
            })
        """
    }


def store(files: list[dict[str, Any]], limit: int, folder: Path) -> list[Path]:
    """Write an `Upload`'s files into a folder. They keep their names, by which a reader may go."""
    if len(files) > _MOST_FILES:
        raise CoveyError(f"Choose at most {_MOST_FILES} files at once, or use covey predict.")
    files = [file for file in files if not is_stray(file["name"])] or files
    contents = [b64decode(file["content"]) for file in files]
    if (size := max(sum(file["size"] for file in files), sum(map(len, contents)))) > limit:
        raise CoveyError(
            f"That is {wording.size(size)}, past the limit of {wording.size(limit)} for an "
            "upload. Give a path instead."
        )
    names = [
        re.sub(r"[^\w .,()[\]+-]", "_", normalize("NFC", file["name"]))[-60:].strip(". ")
        for file in files
    ]
    if len({name.casefold() for name in names if name}) < len(names):
        raise CoveyError("Give each file a name of its own, in letters and digits.")
    for name, content in zip(names, contents, strict=True):
        (folder / name).write_bytes(content)
    return [folder / name for name in names]


class Saver(ReactiveHTML):
    """Has the browser save a file. It shows nothing."""

    file = param.Dict({})
    visible = param.Boolean(False)

    _template = """<a id="link" hidden></a>"""
    _scripts: ClassVar[dict[str, Any]] = {
        "file": """
            const {name, content} = data.file
            if (!name) return
            data.file = {}
            const text = atob(content), bytes = new Uint8Array(text.length)
            for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i)
            URL.revokeObjectURL(link.href)
            link.href = URL.createObjectURL(new Blob([bytes]))
            link.download = name
            link.click()
        """
    }

    def send(self, name: str, content: bytes | Path) -> None:
        """Send some bytes, or a file."""
        if isinstance(content, Path):
            if content.stat().st_size > LARGEST_DOWNLOAD:
                most = wording.size(LARGEST_DOWNLOAD)
                raise CoveyError(f"A download is limited to {most}. Copy {content} instead.")
            content = content.read_bytes()
        self.file = {"name": name, "content": b64encode(content).decode()}
