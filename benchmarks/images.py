"""Reading images: how well copies are found, and the time and memory of a load.

python benchmarks/images.py copies DIR/chest_xray_pneumonia
python benchmarks/images.py load DIR/cifar10/test --size 32 --colour rgb
"""

import argparse
import io
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from covey.data.findings import Findings
from covey.data.images import copies, finding
from covey.data.images.decoding import fit
from covey.data.loading import load_clients
from covey.experiment.loading import load
from covey.experiment.schema import Experiment

CHANGES = {
    "JPEG at quality 75": (1, 75),
    "JPEG at quality 50": (1, 50),
    "Twice the size": (2, None),
    "Three quarters of the size": (0.75, None),
    "Half the size": (0.5, None),
}


def changed(path: Path, factor: float, quality: int | None) -> Image.Image:
    """A copy of an image, resized and saved again."""
    image = Image.open(path).convert("RGB")
    image = image.resize((round(factor * image.width), round(factor * image.height)))
    image.save(file := io.BytesIO(), "JPEG" if quality else "PNG", quality=quality)
    return Image.open(file)


def find_copies(experiment: Experiment, planted: int = 200) -> None:
    """Count the matches among a set's own images, then plant copies and count those found."""
    assert experiment.images
    catalogue = finding.find(experiment.data, Findings())
    images = list(catalogue.read(catalogue.sources, experiment.images, 1))
    thumbnails = np.stack([image.thumbnail for image in images])
    labels = np.array([source.fields["label"] for source in catalogue.sources])

    def groups(thumbnails: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return copies.similar(
            thumbnails, np.array([hash(it.tobytes()) for it in thumbnails]), labels
        )

    distinct = len({it.tobytes() for it in thumbnails})
    print(
        f"{distinct:,} distinct images, {distinct - len(set(groups(thumbnails, labels)))} matched"
    )
    rows = np.random.default_rng(0).choice(len(labels), planted, replace=False)
    for title, change in CHANGES.items():
        new = [changed(catalogue.sources[row].path, *change) for row in rows]
        extra = [fit(image, experiment.images).thumbnail for image in new]
        found = groups(np.concatenate([thumbnails, extra]), np.append(labels, labels[rows]))
        print(f"{title}: {np.mean(found[rows] == found[len(labels) :]):.1%} found")


def time_loads(experiment: Experiment) -> None:
    """Load with an empty cache and again, and read every training image in batches."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["COVEY_CACHE"] = cache
        for title in ("First load", "From the cache"):
            wall, cpu = time.perf_counter(), time.process_time()
            clients = load_clients(experiment, {}, os.cpu_count() or 1).clients
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{title}: {wall:.1f} s, {cpu:.1f} s CPU")
        cpu, count = time.process_time(), 0
        for samples in (data["train"] for data in clients.values()):
            order = np.random.default_rng(0).permutation(len(samples))
            for rows in np.array_split(order, len(order) // 32 + 1):
                count += len(samples.inputs(rows)["x"])
        print(f"An epoch's reads, {count:,} images: {time.process_time() - cpu:.2f} s CPU")
        stored = sum(path.stat().st_size for path in Path(cache).rglob("*.bin"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"Decoded: {stored / 1e6:,.0f} MB. Peak memory, without torch: {peak / 1e6:,.0f} MB")


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["copies", "load"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--colour", default="grey")
    options = parser.parse_args()
    data = {"format": "images", "path": options.data}
    experiment = load({"data": data, "images": {"size": options.size, "colour": options.colour}})
    (find_copies if options.what == "copies" else time_loads)(experiment)


if __name__ == "__main__":
    main()
