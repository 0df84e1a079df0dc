"""Image files for tests, and a short way to load them."""

from pathlib import Path

import numpy as np
import pydicom
from PIL import Image

from covey.data.loading import load_clients
from covey.experiment.loading import load
from covey.randomness import generator


def picture(name, side=48):
    """A smooth random scene that depends only on the name."""
    coarse = generator(0, str(name)).integers(0, 256, (6, 6), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def save(path, pixels=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pixels = picture(path) if pixels is None else pixels
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(path, **options)
    return Path(path)


def tree(*folders, each=10, root="data"):
    for folder in folders:
        for number in range(each):
            save(f"{root}/{folder}/scan{number}.png")
    return root


def save_dicom(path, stored, kind="MONOCHROME2", bits=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(stored, kind, bits or 8 * stored.itemsize)
    file.update(tags)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return Path(path)


def settings(path="data", **more):
    """An experiment's table. A key such as `split__kind` is `split.kind`."""
    table = {
        "data": {"format": "images", "path": str(path)},
        "images": {"size": 16, "colour": "grey"},
    }
    for key, value in more.items():
        section, _, name = key.rpartition("__")
        (table.setdefault(section, {}) if section else table)[name] = value
    return load(table).table()


def loaded(path="data", **more):
    return load_clients(load(settings(path, **more)), {}, 2)


def sizes(found):
    """The number of images in each split, over all clients."""
    totals = {}
    for data in found.clients.values():
        for split, samples in data.items():
            totals[split] = totals.get(split, 0) + len(samples)
    return totals


def classes(found):
    return sorted({y for data in found.clients.values() for it in data.values() for y in it.y})


def pixels(samples):
    return samples.inputs(np.arange(len(samples)))["x"]


def places(found):
    """The clients and splits that hold each image, by its pixels."""
    held = {}
    for name, data in found.clients.items():
        for split, samples in data.items():
            for image in pixels(samples):
                held.setdefault(image.tobytes(), set()).add((name, split))
    return held
