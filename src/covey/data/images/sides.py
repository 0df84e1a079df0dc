"""Choose each image's side, with a patient's images and an image's copies kept together."""

from dataclasses import dataclass

import numpy as np

from covey.data import splits
from covey.data.findings import Findings
from covey.data.images import copies
from covey.data.images.catalogue import LABEL, SPLIT
from covey.data.images.store import Decodes
from covey.data.samples import TEST, TRAIN, VALIDATION
from covey.errors import CoveyError, EmptySplitError
from covey.experiment.image_settings import Images
from covey.experiment.schema import Experiment
from covey.experiment.split_settings import Split

ENOUGH_TO_VALIDATE = 100

_SIDES = {TRAIN: "training", VALIDATION: "validation", TEST: "test"}


@dataclass(frozen=True)
class Kinship:
    """What ties images to each other. Each array has a number for each image."""

    ids: list[str]
    """Each image's patient, or ""."""
    patients: np.ndarray
    copies: np.ndarray

    @staticmethod
    def of(images: Decodes, ids: list[str], settings: Images) -> "Kinship":
        """Number the patients, an unknown one afresh each time, and find the copies."""
        numbers: dict[str | int, int] = {}
        patients = [numbers.setdefault(it or row, len(numbers)) for row, it in enumerate(ids)]
        same = np.arange(len(ids)) if settings.copies == "keep" else images.digests
        if settings.copies == "similar":
            labels = np.array([source.fields[LABEL] for source in images.sources])
            same = copies.similar(images.thumbnails, images.digests, labels)
        return Kinship(ids, np.array(patients), same)


def resolve_kind(experiment: Experiment, images: Decodes) -> Experiment:
    """Keep the split that came with the data, unless the settings ask for another."""
    split, came = experiment.split, bool((_given(images) != TRAIN).any())
    if split.kind == "given" and not came and not isinstance(split, splits.SiteSplit):
        raise CoveyError("split.kind 'given' needs a test or val folder, or a split column.")
    if split.kind is None and came and not split.folds and split.test != Split().test:
        raise CoveyError(
            "split.test has no effect, as the data has a test set. To pool the images and split "
            "them anew, set split.kind to 'recording'."
        )
    return experiment.fill("split", kind="given" if came and not split.folds else "recording")


def assign(
    experiment: Experiment, images: Decodes, kin: Kinship, owners: np.ndarray, findings: Findings
) -> np.ndarray:
    """Each image's side. One that would flatter the score is left out, and noted."""
    split, side = experiment.split, np.full(len(owners), TRAIN)
    if split.kind == "holdout":
        fields = [source.fields for source in images.sources]
        splits.check_holdout(fields, split)
        side = splits.held_out(fields, split)
    elif split.kind == "given" and TEST not in (side := _given(images)) and VALIDATION in side:
        side[side == VALIDATION] = TEST
        findings.notes.append("The data has no test set, so its validation set serves as one.")
    if split.kind != "none" and TRAIN in side:
        _draw(experiment, images, kin, owners, side, findings)
    tested = TEST in side
    _leave_out_copies(images, kin, side, findings)
    _check_patients(split, images, kin, side, findings)
    if isinstance(split, splits.SiteSplit):  # one site may lack a side that others have
        return side
    if tested and TEST not in side:
        raise EmptySplitError(
            "Every test image repeats a training image, or is of a training patient. If each site "
            "numbers its own patients, set images.patients to 'by-site'."
        )
    wanted = split.kind == "recording" and split.test
    if any(kin.ids) and wanted and not (tested and TRAIN in side):
        raise EmptySplitError(
            f"The images are of {len(set(kin.patients.tolist()))} patients, too few to split by "
            "patient. If the ids are not real ones, set images.patients to 'none'."
        )
    return side


def _given(images: Decodes) -> np.ndarray:
    examples = {source.fields.get(SPLIT) or "train": source.name for source in images.sources}
    sides = {spelling: splits.given(spelling, name) for spelling, name in examples.items()}
    return np.array([sides[source.fields.get(SPLIT) or "train"] for source in images.sources])


def _draw(
    experiment: Experiment,
    images: Decodes,
    kin: Kinship,
    owners: np.ndarray,
    side: np.ndarray,
    findings: Findings,
) -> None:
    """Each client draws for its own groups. One that clients share goes by the first of them."""
    split, free = experiment.split, np.flatnonzero(side == TRAIN)
    # The end of a path is the same on a device, which holds only its own folder.
    tails = np.array(["/".join(source.name.split("/")[-2:]) for source in images.sources])
    names = np.array([it or tail for it, tail in zip(kin.ids, tails.tolist(), strict=True)])
    if split.kind == "random":
        groups, names = np.arange(len(side)), tails
    elif split.stratified is False:  # no image may move another, as a chain of copies would
        groups = np.unique(names, return_inverse=True)[1]
    else:
        groups = copies.together(kin.patients, kin.copies)
    free = free[np.lexsort((tails[free], names[free]))]
    _, first, unit = np.unique(groups[free], return_index=True, return_inverse=True)
    heads, drawn, few = free[first], np.full(len(first), TRAIN), 0
    strata = splits.commonest(np.array([images.sources[row].fields[LABEL] for row in free]), unit)
    for owner in np.unique(owners[heads]):
        came, training = (int((side[owners == owner] == it).sum()) for it in (VALIDATION, TRAIN))
        if came and _enough(came, training, split):
            continue
        few += came
        own = np.flatnonzero(owners[heads] == owner)
        labels = strata[own].tolist()
        testing = split.kind in ("recording", "random")
        drawn[own] = splits.draw(
            names[heads[own]].tolist(), labels, experiment.seed, split, testing
        )
    side[free] = drawn[unit]
    if few and (added := int((side[free] == VALIDATION).sum())):
        findings.notes.append(
            f"The {few:,} validation images that came with the data are too few to steer by, so "
            f"{added:,} training images joined them."
        )


def _enough(came: int, training: int, split: Split) -> bool:
    half = came >= (split.validation or 0) * training / 2
    return came >= ENOUGH_TO_VALIDATE or (half and split.stratified is not False)


def _leave_out_copies(images: Decodes, kin: Kinship, side: np.ndarray, findings: Findings) -> None:
    """An image that the model has met, under any name or at any client, is no test of it."""
    before, digests, groups = side.copy(), images.digests.tolist(), kin.copies.tolist()
    for scored in (TEST, VALIDATION):
        met = np.flatnonzero((before >= TRAIN) & (before < scored))[::-1].tolist()
        exact, near = ({keys[row]: row for row in met} for keys in (digests, groups))
        for row in np.flatnonzero(before == scored).tolist():
            if groups[row] in near:
                original = exact.get(digests[row], near[groups[row]])
                how = "an exact" if digests[row] in exact else "a re-saved or resized"
                side[row] = splits.LEFT_OUT
                pair = f"{images.sources[row].name} (as {images.sources[original].name})"
                seen = "training or validation" if scored == TEST else "training"
                findings.left_out[pair] = f"a {_SIDES[scored]} image, {how} copy of a {seen} image"


def _check_patients(
    split: Split, images: Decodes, kin: Kinship, side: np.ndarray, findings: Findings
) -> None:
    """Covey's own holdout drops a patient who is on both sides. A given split is only described."""
    met = kin.patients[(side == TRAIN) | (side == VALIDATION)]
    both = np.flatnonzero((side == TEST) & np.isin(kin.patients, met))
    if split.kind == "holdout":
        side[both] = splits.LEFT_OUT
        why = "a test image, of a patient who also has training images"
        findings.left_out |= {images.sources[row].name: why for row in both}
    elif len(both):
        findings.notes.append(
            f"{len(both):,} test images have the patient id of a training image. If the ids mean "
            "the same people, the scores flatter the model; split.kind = 'recording' splits by "
            "patient."
        )
