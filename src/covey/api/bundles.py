"""Export a model, and follow a sensor with it. Only exporting needs torch."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from covey.api.result import Bundle, FilePath, Result, predictor_of
from covey.files import check_new
from covey.inference.live.alarms import Alarms, replay
from covey.inference.live.events import Event
from covey.inference.live.sources import Source, open_source
from covey.inference.live.watcher import Rules, Watcher
from covey.startup import sparing_imports

if TYPE_CHECKING:
    from covey.models.building import ModelSource

__all__ = ["Alarms", "Bundle", "Event", "alarms", "export", "watch"]


@sparing_imports()
def export(
    run: FilePath | Result,
    out: FilePath,
    *,
    int8: bool = False,
    model: ModelSource | None = None,
    client: str | None = None,
) -> Bundle:
    """Write a run's model to a new folder, with all that predicting needs.

    Args:
        int8: Store the weights in 8 bits, for a quarter of the size.
        model: The module or factory, if the run was given one from Python.
        client: Whose model, if each has its own.
    """
    from covey.inference.exporting import write_bundle

    folder = Path(out).expanduser().absolute()
    check_new(folder)
    write_bundle(predictor_of(run, model, client), folder, int8)
    return Bundle(folder)


def watch(
    bundle: FilePath | Bundle | Result,
    source: Source,
    *,
    events: str | Sequence[str] | None = None,
    votes: int | None = None,
    silence: float | None = None,
    windows: bool = False,
    follow: bool = True,
    from_end: bool = False,
    baud: int | None = None,
    any_antennas: bool = False,
    set: Mapping[str, Any] | None = None,
) -> Iterator[Event]:
    """Follow a sensor, and give each event as it happens.

    Args:
        source: A growing file, `-` for standard input, a serial port, or an iterable of bytes.
        events: The classes that raise events. By default the one that the run detects, or all.
        votes: How many windows in a row are averaged.
        silence: The seconds without a reading that raise `no-signal`.
        windows: Give each window's prediction too.
        follow: Wait at the end of a file for more.
        from_end: Leave out what a file already holds.
        any_antennas: Take readings of another shape than those in training.
        set: How the text is written, if not as in training, such as `data.encoding`.
    """
    rules = Rules(_names(events), votes, silence, windows, any_antennas)
    watcher, parts = (
        Watcher(predictor_of(bundle, overrides=set), rules),
        open_source(source, follow, from_end, baud),
    )
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "-"

    def following() -> Iterator[Event]:
        with closing(parts):
            yield from watcher.follow(parts, "The input" if name == "-" else name)

    return following()


def alarms(
    bundle: FilePath | Bundle | Result,
    data: FilePath,
    *,
    pattern: str | None = None,
    labels: FilePath | None = None,
    only: Mapping[str, str | Sequence[str]] | None = None,
    events: str | Sequence[str] | None = None,
    votes: int | None = None,
    any_antennas: bool = False,
    set: Mapping[str, Any] | None = None,
) -> dict[str, Alarms]:
    """Replay a folder of labelled recordings through `watch`, and count its events by label.

    Args:
        pattern: As `data.pattern`, and by default the one of training.
        labels: A table of labelled intervals, as `data.labels`.
        only: The values of some of the pattern's fields, such as the person who was held out.
    """
    return replay(
        predictor_of(bundle, overrides=set),
        Rules(_names(events), votes, any_antennas=any_antennas),
        Path(data).expanduser(),
        pattern,
        Path(labels).expanduser() if labels else None,
        {key: _names(values) for key, values in (only or {}).items()},
    )


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given or ()]
