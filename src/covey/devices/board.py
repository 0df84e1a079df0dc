"""Keep `devices.json` and the terminal up to date while a run is served."""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import time
from typing import Any

from covey.errors import CoveyError
from covey.files import MALFORMED, write_atomically
from covey.fleets.network.desk import Desk
from covey.runs.folder import DEVICES, RunFolder

log = logging.getLogger("covey")

OnDevices = Callable[[list[dict[str, Any]]], object]

_NEWS = {
    "invited": "is invited",
    "offline": "is offline",
    "revoked": "is revoked",
    "done": "has the final model",
}


@contextmanager
def showing(desk: Desk, folder: RunFolder, on_devices: OnDevices | None) -> Iterator[None]:
    """Twice a second, and once more at the end."""
    ended, told = threading.Event(), dict[str, str]()

    def show() -> None:
        devices = desk.shown()
        for device in devices:
            news = _NEWS.get(device["state"], "has joined")
            if device["state"] == "refused":
                news = f"cannot take part: {device['note'].rstrip('.')}"
            if news != told.get(device["name"], "is invited"):
                log.warning("%s %s.", device["name"], news)
            told[device["name"]] = news
        stored = devices
        if desk.terms.settings.get("privacy", {}).get("noise") == "server":  # the draw is a secret
            blank = {"round": None, "bytes_up": 0, "bytes_down": 0}
            stored = [
                it | blank | ({"state": "waiting"} if it["state"] == "training" else {})
                for it in devices
            ]
        text = json.dumps({"updated": time(), "devices": stored})
        write_atomically(folder.path / DEVICES, text, durable=False)
        if on_devices:
            on_devices(devices)

    def until_ended() -> None:
        while not ended.wait(0.5):
            with suppress(OSError, CoveyError):  # the rounds themselves will meet it, and say so
                show()

    show()
    thread = threading.Thread(target=until_ended, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
    show()


def done(folder: RunFolder) -> list[str]:
    """The devices that were last seen to have the final model."""
    with suppress(OSError, *MALFORMED):
        devices = json.loads((folder.path / DEVICES).read_bytes())["devices"]
        return [device["name"] for device in devices if device["state"] == "done"]
    return []
