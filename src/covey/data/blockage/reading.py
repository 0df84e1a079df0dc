"""From a folder of tables to blocks of labelled samples, and from one table to unlabelled ones."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from covey.data.blockage import columns
from covey.data.blockage.frames import Camera
from covey.data.blockage.ready import read_windows
from covey.data.blockage.sides import Block
from covey.data.blockage.timelines import frame_files, read_timeline
from covey.data.images.decoding import is_image
from covey.data.patterns import is_stray
from covey.data.samples import Findings, Inputs, Samples
from covey.data.tables import sources
from covey.data.tables.files import Table, from_frame, read_tables
from covey.errors import CoveyError, UnreadableError
from covey.experiment.blockage_settings import Blockage
from covey.experiment.schema import Experiment
from covey.statistics.holdings import natural, refuse_near_twins


def read_blocks(experiment: Experiment, fields: Sequence[str], findings: Findings) -> list[Block]:
    """Every chosen table's samples. `fields` come from the path or else from columns."""
    data, settings = experiment.data, _settings(experiment)
    assert data.path
    home = data.path.parent if data.path.is_file() else data.path
    camera, blocks = _camera(experiment), []
    originals: dict[bytes, str] = {}
    needed = [settings.status, *_needed(settings)]
    for part in sources.parts(data, fields, needed, findings):
        table, folder = part.table, (home / part.table.name).parent
        status = columns.status(table, settings.status)
        ready = read_windows(table, settings) if settings.ready_windows else None
        for values, rows in _groups(table, part.fields, settings):
            if ready:
                samples = Samples({"x": ready[0][rows]}, status[rows])
                whole = bool(settings.sequence)
                blocks.append(Block(table.name, values, samples, ready[1][rows], None, whole))
                continue
            name = table.name
            if settings.sequence:
                name += f" (sequence {values[settings.sequence]})"
            line = read_timeline(table, rows, settings, folder, camera)
            if line.unreadable:
                path, reason = next(iter(line.unreadable.items()))
                findings.damaged[name] = (
                    f"{len(line.unreadable)} frames left gaps, such as {path.name} ({reason})"
                )
            assert settings.horizon
            ends, y = line.labelled(status[rows], settings.window, settings.horizon)
            if not len(ends):
                findings.skipped[name] = (
                    f"it has no {settings.window + settings.horizon} frames in a row, which a "
                    "window and its horizon take"
                )
                continue
            windows = line.windows(ends, settings.window)
            key = windows.digest() + y.tobytes()
            if line.streams[0].any() and (original := originals.setdefault(key, name)) != name:
                findings.skipped[name] = f"it is a copy of {original}"
                continue
            x = windows if settings.inputs == "pixels" else windows.whole(name)
            spans = ends[:, None] + [1 - settings.window, 1 + settings.horizon]
            marks = np.empty((len(y), 0), np.uint64)
            blocks.append(Block(name, values, Samples(x, y), marks, spans, bool(settings.sequence)))
        if camera:
            for path in frame_files(table, settings, folder):
                findings.ignored.pop(Path(os.path.relpath(path, home)).as_posix(), None)
    if camera and camera.cache:
        camera.cache.trim()
    if camera and camera.seconds:
        findings.notes.append(
            f"The detector took {1000 * np.median(camera.seconds):.0f} ms a frame, the median of "
            f"{len(camera.seconds):,}."
        )
    if not blocks:
        name, reason = next(iter(findings.skipped.items()))
        raise CoveyError(f"No table gives a sample. {name}: {reason}.")
    return blocks


def read_rows(experiment: Experiment, path: Path) -> Inputs:
    """A sample for each row of a table, or for each image of a folder, in their own order."""
    settings = _settings(experiment)
    if path.is_dir() and settings.frame:
        tables, folder = [_listed(experiment, path)], path
        settings = settings.model_copy(update={"time": None, "sequence": None})
    else:
        tables = read_tables(path, str(path), experiment.data, _needed(settings))
        folder = path.parent
    if settings.ready_windows:
        return {"x": np.concatenate([read_windows(it, settings)[0] for it in tables])}
    camera, found = _camera(experiment), []
    for table in tables:
        fields = [*(experiment.data.client or ()), *(experiment.split.holdout or ())]
        present = sources.field_values(table, [it for it in fields if table.has(it)], {})
        parts, places = [], []
        for _, rows in _groups(table, present, settings):
            line = read_timeline(table, rows, settings, folder, camera)
            for file, reason in line.unreadable.items():
                raise UnreadableError(f"its frame {file.name} cannot be read, as {reason}")
            parts.append(line.windows(np.arange(len(rows)), settings.window))
            places.append(rows[line.rows])
        windows = parts[0].join(parts[1:]).select(np.argsort(np.concatenate(places)))
        found.append(windows.whole(table.name)["x"])
    if camera and camera.cache:
        camera.cache.trim()
    return {"x": found[0] if len(found) == 1 else np.concatenate(found)}


def _settings(experiment: Experiment) -> Blockage:
    assert experiment.blockage
    return experiment.blockage


def _camera(experiment: Experiment) -> Camera | None:
    if experiment.data.format != "frames":
        return None
    return Camera(_settings(experiment), experiment.detector, experiment.data.cache)


def _needed(settings: Blockage) -> list[str]:
    """The columns whose exact names are known, by which the header is found."""
    names = settings.boxes, settings.frame, settings.beam, settings.power, settings.time
    return [it for it in names if it and "*" not in it]


def _groups(
    table: Table, fields: Mapping[str, np.ndarray], settings: Blockage
) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """Each combination of the fields and the sequence, with its rows."""
    if settings.sequence:
        fields = {**fields, **sources.field_values(table, [settings.sequence], {})}
        refuse_near_twins(dict.fromkeys(fields[settings.sequence]), settings.sequence)
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, *values in zip(range(len(table)), *fields.values(), strict=True):
        groups.setdefault(tuple(values), []).append(row)
    for key, rows in groups.items():
        yield dict(zip(fields, key, strict=True)), np.array(rows)


def _listed(experiment: Experiment, folder: Path) -> Table:
    """A folder's images as a table, in the natural order of their names."""
    settings = _settings(experiment)
    if settings.beam or settings.power:
        raise UnreadableError("this model also takes beams or power, so give it the table")
    names = [it.name for it in folder.iterdir() if not is_stray(it.name) and is_image(it)]
    if not names:
        raise UnreadableError("it holds no images")
    frame = pd.DataFrame({settings.frame: sorted(names, key=natural)})
    return from_frame(frame, str(folder), experiment.data)
