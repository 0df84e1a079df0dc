"""From one table, or one folder of images, to the samples to decide on."""

from pathlib import Path

import numpy as np
import pandas as pd

from covey.data.blockage import columns
from covey.data.blockage.frames import Camera, camera_of
from covey.data.blockage.ready import read_windows
from covey.data.blockage.timelines import read_timelines
from covey.data.images.decoding import is_image
from covey.data.samples import Inputs
from covey.data.tables import sources
from covey.data.tables.files import read_tables
from covey.data.tables.table import Table, from_frame
from covey.errors import UnreadableError
from covey.experiment.blockage_settings import Blockage
from covey.experiment.data_settings import Data
from covey.experiment.schema import Experiment
from covey.folders import walk
from covey.text import natural


def read_unlabelled(experiment: Experiment, path: Path) -> Inputs:
    """A sample for each row of a table, or for each image of a folder, in their own order."""
    data, settings = experiment.data, experiment.blockage
    assert settings
    if path.is_dir() and settings.frame:
        tables, folder = [_listed(path, settings, data)], path
        settings = settings.model_copy(update={"time": None, "sequence": None})
    elif path.is_file() and is_image(path):
        wanted = "a table of frames, or their folder" if settings.frame else "a table of boxes"
        raise UnreadableError(f"it is one image, and this model takes {wanted}")
    else:
        tables, folder = read_tables(path, str(path), data, columns.needed(settings)), path.parent
    if settings.ready_windows:
        found = [read_windows(it, settings)[0] for it in tables]
    else:
        fields = [*(data.client or ()), *(experiment.split.holdout or ())]
        with camera_of(experiment) as camera:
            found = [_slid(it, fields, settings, folder, camera) for it in tables]
    return {"x": found[0] if len(found) == 1 else np.concatenate(found)}


def _slid(
    table: Table, fields: list[str], settings: Blockage, folder: Path, camera: Camera | None
) -> np.ndarray:
    """The window that ends at each row."""
    present = sources.field_values(table, [it for it in fields if table.has(it)], {})
    sequences = [rows for _, rows in columns.groups(table, present, settings)]
    parts, places = [], []
    for line in read_timelines(table, sequences, settings, folder, camera):
        for file, reason in line.unreadable.items():
            raise UnreadableError(f"its frame {file.name} cannot be read, as {reason}")
        parts.append(line.windows(np.arange(len(line.rows)), settings.window))
        places.append(line.rows)
    windows = parts[0].join(parts[1:]).select(np.argsort(np.concatenate(places)))
    return windows.whole(table.name)["x"]


def _listed(folder: Path, settings: Blockage, data: Data) -> Table:
    """A folder's images as a table, in the natural order of their names."""
    if settings.beam or settings.power:
        raise UnreadableError("this model also takes beams or power, so give it the table")
    names = [it.name for it in walk(folder, deep=False, order=natural) if is_image(it.path)]
    if not names:
        raise UnreadableError("it holds no images")
    return from_frame(pd.DataFrame({settings.frame: names}), str(folder), data)
