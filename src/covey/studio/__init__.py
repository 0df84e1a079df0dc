"""The studio: Covey's graphical face, in a browser or a notebook."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from covey.errors import missing_extra

if TYPE_CHECKING:
    from panel.viewable import Viewable

    from covey.api.result import FilePath


def show(
    experiment: FilePath | None = None, *, data: FilePath | None = None, runs: FilePath = "runs"
) -> Viewable:
    """The studio as a notebook cell's output. It talks through the kernel, and opens no port.

    Args:
        experiment: The recipe or experiment file that the form starts with.
        data: The folder that it starts with.
        runs: The folder that holds the runs.
    """
    page = _page(experiment, data, runs)

    from covey.studio.notebook import embed

    return embed(page)


def serve(
    experiment: FilePath | None = None,
    *,
    data: FilePath | None = None,
    runs: FilePath = "runs",
    port: int = 0,
    browser: bool = True,
) -> None:
    """Serve the studio on this machine until Ctrl-C, and print its secret address.

    Args:
        port: 0 takes a free one. The arguments before it are those of `show`.
        browser: Whether to open the page.
    """
    page = _page(experiment, data, runs)

    from covey.studio import server

    server.serve(page, port, browser)


def _page(
    experiment: FilePath | None, data: FilePath | None, runs: FilePath
) -> Callable[[int], Viewable]:
    """Check the arguments now, and return what makes a page for a given upload limit."""
    if not (find_spec("panel") and find_spec("psutil")):
        raise missing_extra("The studio needs Panel", "studio")

    from covey.experiment.loading import load
    from covey.studio.page import build
    from covey.studio.runs import Shelf

    source = None if experiment is None else os.fspath(experiment)
    if source:
        load(source)
    return partial(build, Shelf(runs), source, None if data is None else os.fspath(data))
