"""Files to and from the browser. Panel's own widgets can neither refuse a size nor show a fault."""

import re
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any, ClassVar

import param
from panel.reactive import ReactiveHTML

from covey.errors import CoveyError
from covey.runs import wording

BROWSER_UPLOAD = 50_000_000
NOTEBOOK_UPLOAD = 7_000_000  # in base64 this just fits Jupyter's messages of 10 MiB
LARGEST_DOWNLOAD = 200_000_000


class Upload(ReactiveHTML):
    """A place to drop a file. The browser does not send one that is past the limit."""

    limit = param.Integer(BROWSER_UPLOAD)
    file = param.Dict({})

    _template = """<label id="zone" class="upload">Choose a file, or drop it here
        <input id="input" type="file" onchange="${script('send')}"></input></label>"""
    _scripts: ClassVar[dict[str, Any]] = {
        "send": """
            const chosen = input.files[0], reader = new FileReader()
            if (!chosen) return
            const send = (content) => {
                data.file = {name: chosen.name, size: chosen.size, content, at: Date.now()}
                input.value = ""
            }
            reader.onload = () => send(reader.result.split("base64,")[1] ?? "")
            if (chosen.size > data.limit) send(""); else reader.readAsDataURL(chosen)
        """
    }


def store(file: dict[str, Any], limit: int, folder: Path) -> Path:
    """Write an `Upload`'s file into a folder. It keeps its name, by which a reader may go."""
    content = b64decode(file["content"])
    if (size := max(file["size"], len(content))) > limit:
        raise CoveyError(
            f"{file['name']} has {wording.size(size)}, past the limit of {wording.size(limit)} "
            "for an upload. Give its path instead."
        )
    path = folder / (re.sub(r"[^\w .,()+-]", "_", file["name"])[-60:].strip(". ") or "file")
    path.write_bytes(content)
    return path


class Saver(ReactiveHTML):
    """Has the browser save a file. It shows nothing."""

    file = param.Dict({})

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

    def save(self, name: str, content: bytes | Path) -> None:
        """Send some bytes, or a file."""
        if isinstance(content, Path):
            if content.stat().st_size > LARGEST_DOWNLOAD:
                most = wording.size(LARGEST_DOWNLOAD)
                raise CoveyError(f"A download is limited to {most}. Copy {content} instead.")
            content = content.read_bytes()
        self.file = {"name": name, "content": b64encode(content).decode()}
