"""What a report may say and show of a set of images."""

import base64
import io
from dataclasses import replace

import numpy as np
from PIL import Image

from covey.data.findings import Findings
from covey.data.samples import TEST, TRAIN, Samples
from covey.errors import listing
from covey.experiment.schema import Experiment
from covey.randomness import generator

_EXAMPLE_SIDE, _MOST_CLASSES = 128, 20


def patients_note(ids: list[str], origins: list[str]) -> str:
    """How far patients are known, and so how far a split can keep them apart."""
    if not origins:
        return (
            "No patient ids are known. If the images are of people, one person's may be on both "
            "sides of the split, which would flatter the scores."
        )
    note = f"{len(set(ids) - {''}):,} patients are known from {' and '.join(origins)}."
    if unknown := ids.count(""):
        note += f" {unknown:,} images have no id, so each counts as a patient of its own."
    return note


def untrained(y: np.ndarray, side: np.ndarray) -> list[str]:
    """A note on any class that is tested but never taught, as one under two names would be."""
    if not len(names := np.setdiff1d(y[side == TEST], y[side == TRAIN])):
        return []
    return [
        f"These classes have test images but no training images: {listing(names.tolist(), 5)}. "
        "If one is another class under a second name, data.classes can merge them."
    ]


def describe_split(experiment: Experiment) -> str | None:
    """How the test set was chosen, where the general wording does not fit."""
    split = experiment.split
    share = f"fold {split.fold} of {split.folds}" if split.folds else f"about {split.test:.0%}"
    if split.kind == "random":
        return (
            f"The test set is {share} of the images, drawn at random. One patient's images may "
            "fall on both sides, so the scores are optimistic."
        )
    if split.kind != "recording":
        return None
    kept = experiment.images and experiment.images.copies == "keep"
    whole = "known patient's images" + ", and any image's copies," * (not kept)
    return (
        f"The test set is {share} of the data, with any {whole} on one side. The same clients "
        "trained, so this does not show how the model does at a new site."
    )


def examples(samples: Samples, each: int, seed: int) -> dict[str, list[str]]:
    """A few images of each class, as PNG files in base 64."""
    shown = {}
    for label in np.unique(samples.y)[:_MOST_CLASSES].tolist():
        rows = generator(seed, "examples", label).permutation(np.flatnonzero(samples.y == label))
        shown[label] = [_png(pixels) for pixels in samples.inputs(rows[:each])["x"]]
    return shown


def _png(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    image.thumbnail((_EXAMPLE_SIDE, _EXAMPLE_SIDE))
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def without_names(findings: Findings) -> Findings:
    """The same counts and reasons. A file's name, or a field of it, may identify a patient."""

    def numbered(files: dict[str, str]) -> dict[str, str]:
        # What follows a colon may quote the name.
        return {f"file {n}": why.partition(":")[0] for n, why in enumerate(files.values(), 1)}

    return replace(
        findings,
        skipped=numbered(findings.skipped),
        ignored=numbered(findings.ignored),
        left_out=numbered(findings.left_out),
        fields={},
        named=False,
    )
