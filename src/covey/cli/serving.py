"""A served run on the terminal."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table

from covey.cli.display import Live, console
from covey.runs import wording

_TROUBLE = ("refused", "offline", "invited")


class LiveDevices(Live):
    """The progress bar, under a table of the devices."""

    def __init__(self) -> None:
        super().__init__()
        self._devices: list[dict[str, Any]] = []
        self._bar.update(self._task, description="Waiting for devices")
        self._bar.get_renderables = self._renderables  # type: ignore[method-assign]

    def show(self, devices: list[dict[str, Any]]) -> None:
        """Take the devices' latest states."""
        self._devices = devices

    def _renderables(self) -> Iterable[RenderableType]:
        devices, room = self._devices, max(3, console.height - 8)
        counts = Counter(device["state"] for device in devices)
        table = Table("Device", "State", "Round", "Sent", "Received", box=box.SIMPLE_HEAD)
        if len(devices) > room:
            table.caption = ", ".join(f"{count} {state}" for state, count in counts.items())
            devices = sorted(devices, key=lambda device: device["state"] not in _TROUBLE)[:room]
        for it in devices:
            sizes = wording.size(it["bytes_up"]), wording.size(it["bytes_down"])
            style = "yellow" if it["state"] in _TROUBLE else None
            table.add_row(it["name"], it["state"], str(it["round"] or ""), *sizes, style=style)
        return table, self._bar.make_tasks_table(self._bar.tasks)
