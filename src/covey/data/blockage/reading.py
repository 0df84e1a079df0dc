"""From a folder of tables to blocks of labelled samples."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from covey.data.blockage import columns
from covey.data.blockage.frames import Camera, camera_of
from covey.data.blockage.ready import read_windows
from covey.data.blockage.sides import Block
from covey.data.blockage.timelines import frame_files, read_timelines
from covey.data.findings import Findings
from covey.data.samples import Samples
from covey.data.tables import sources
from covey.errors import CoveyError
from covey.experiment.blockage_settings import Blockage
from covey.experiment.schema import Experiment
from covey.folders import plain_path


def read_blocks(experiment: Experiment, fields: Sequence[str], findings: Findings) -> list[Block]:
    """Every chosen table's samples. `fields` come from the path or else from columns."""
    data, settings = experiment.data, experiment.blockage
    assert data.path and settings
    home = data.path.parent if data.path.is_file() else data.path
    blocks: list[Block] = []
    originals: dict[bytes, str] = {}
    with camera_of(experiment) as camera:
        needed = [settings.status, *columns.needed(settings)]
        for part in sources.parts(data, fields, needed, findings):
            folder = part.path.parent
            if settings.ready_windows:
                blocks += _ready(part, settings)
            else:
                blocks += _slid(part, settings, folder, camera, originals, findings)
            for path in frame_files(part.table, settings, folder) if camera else ():
                findings.ignored.pop(plain_path(Path(os.path.relpath(path, home)).as_posix()), None)
    if camera and camera.seconds:
        findings.notes.append(
            f"The detector took {1000 * np.median(camera.seconds):.0f} ms a frame, the median of "
            f"{len(camera.seconds):,}."
        )
    if not blocks:
        name, reason = next(iter(findings.skipped.items()))
        raise CoveyError(f"No table gives a sample. {name}: {reason}.")
    return blocks


def _ready(part: sources.Part, settings: Blockage) -> Iterator[Block]:
    """The blocks of a table whose rows are whole windows."""
    table, whole = part.table, bool(settings.sequence)
    y = columns.status(table, settings.status)
    x, marks = read_windows(table, settings)
    for values, rows in columns.groups(table, part.fields, settings):
        yield Block(table.name, values, Samples({"x": x[rows]}, y[rows]), marks[rows], None, whole)


def _slid(
    part: sources.Part,
    settings: Blockage,
    folder: Path,
    camera: Camera | None,
    originals: dict[bytes, str],
    findings: Findings,
) -> Iterator[Block]:
    """The blocks of a table whose rows are frames. `originals` names those met so far."""
    assert settings.horizon
    table, whole = part.table, bool(settings.sequence)
    status = columns.status(table, settings.status)
    groups = columns.groups(table, part.fields, settings)
    lines = read_timelines(table, [rows for _, rows in groups], settings, folder, camera)
    for (values, _), line in zip(groups, lines, strict=True):
        within = ", ".join(f"{key} {it}" for key, it in values.items() if table.has(key))
        name = f"{table.name} ({within})" if within else table.name
        ends, y = line.labelled(status, settings.window, settings.horizon)
        lost = ""
        if line.unreadable:
            path, reason = next(iter(line.unreadable.items()))
            lost = f"{len(line.unreadable)} frames left gaps, such as {path.name} ({reason})"
        if not len(ends):
            findings.skipped[name] = (
                f"it has no {settings.window + settings.horizon} frames in a row, which a window "
                f"and its horizon take{lost and f'; {lost}'}"
            )
            continue
        if lost:
            findings.damaged[name] = lost
        windows = line.windows(ends, settings.window)
        digest = windows.digest() + y.tobytes()
        if line.streams[0].any():  # empty streets look alike
            if digest in originals:
                findings.skipped[name] = f"it is a copy of {originals[digest]}"
                continue
            originals[digest] = name
        x = windows if settings.inputs == "pixels" else windows.whole(name)
        spans = ends[:, None] + [1 - settings.window, 1 + settings.horizon]
        yield Block(name, values, Samples(x, y), line.marks, spans, whole)
