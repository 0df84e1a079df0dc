"""Split one client's windows, so that no frame is on two sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.data import splits
from covey.data.blockage.ready import NO_MARK, chains
from covey.data.samples import TEST, TRAIN, VALIDATION, ClientData, Samples, by_split, join
from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.randomness import generator


@dataclass
class Block:
    """The samples of one table that share all their fields.

    Attributes:
        marks: `[samples, any]`, or with `spans` one for each frame. Samples with a mark in common
            may share frames.
        spans: If the order is known, each sample's first frame and the one after its horizon.
        whole: Whether it is one recording, which must not be cut.
    """

    name: str
    fields: dict[str, str]
    samples: Samples
    marks: np.ndarray
    spans: np.ndarray | None
    whole: bool


def assign(client: str, blocks: Sequence[Block], experiment: Experiment) -> "Sided":
    """Choose the sides of one client's samples, from that client's files alone."""
    split = experiment.split
    if len(odd := {str(it.samples.layouts()[0]): it.name for it in blocks}) > 1:
        raise CoveyError(f"{' and '.join(odd.values())} differ in their number of power columns.")
    samples = join([block.samples for block in blocks])
    side = np.concatenate([_stated(block, experiment) for block in blocks])
    rows, marks = _marked(blocks)
    recording = _recordings(blocks, rows, marks)
    unit = np.arange(len(samples)) if split.kind == "random" else recording
    free = side == TRAIN
    if free.any() and VALIDATION not in side and not _in_order(blocks[0], experiment):
        _, first, member = np.unique(unit[free], return_index=True, return_inverse=True)
        labels = splits.commonest(samples.y[free], member).tolist()
        names = [f"{client}/{row}" for row in np.flatnonzero(free)[first]]
        testing = split.kind in ("recording", "random")
        side[free] = splits.draw(names, labels, experiment.seed, split, testing)[member]
    if experiment.blockage and (share := experiment.blockage.train_share) < 1:
        # By whole recordings, since a window adds little to those that it overlaps.
        turns = generator(experiment.seed, "train share", client).permutation(len(samples))
        training = np.flatnonzero(side == TRAIN)
        training = training[np.argsort(turns[recording[training]], kind="stable")]
        side[training[max(1, round(share * len(training))) :]] = splits.LEFT_OUT
    return Sided(replace(samples, recording=recording), side, rows, marks)


@dataclass(frozen=True)
class Sided:
    """A client's samples, each one's side, and their marks as pairs of a row and a mark."""

    samples: Samples
    side: np.ndarray
    rows: np.ndarray
    marks: np.ndarray

    def data(self) -> ClientData:
        """The samples by split."""
        return by_split(self.samples, self.side)


def leave_out_overlaps(clients: Sequence[Sided]) -> int:
    """Score no row that overlaps one that the model has seen, at any client. Count those rows."""
    count = 0
    for side in (VALIDATION, TEST):
        seen = [it.marks[np.isin(it.side[it.rows], range(side))] for it in clients]
        known = np.unique(np.concatenate(seen))
        for it in clients:
            rows = np.unique(it.rows[(it.side[it.rows] == side) & np.isin(it.marks, known)])
            it.side[rows] = splits.LEFT_OUT
            count += len(rows)
    return count


def _in_order(block: Block, experiment: Experiment) -> bool:
    """Whether time decides its validation data. A client may have just one long recording."""
    kind = experiment.split.kind
    unbroken = block.spans is not None and not block.whole
    return kind == "time" or (unbroken and kind in ("holdout", "given"))


def _stated(block: Block, experiment: Experiment) -> np.ndarray:
    """The sides that need no draw."""
    split, side = experiment.split, TRAIN
    if split.kind == "holdout":
        side = splits.held_out([block.fields], split)[0]
    elif split.kind == "given":
        side = splits.given(block.fields["split"], block.name)
    if side == TRAIN and block.spans is not None and _in_order(block, experiment):
        test = split.test if split.kind == "time" else 0.0
        return splits.by_time(block.spans, test, split.validation or 0.0)
    return np.full(len(block.samples), side)


def _marked(blocks: Sequence[Block]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a row and a mark. Within one sequence, its order already keeps the sides apart."""
    distinct, counts = np.unique(
        np.concatenate([np.unique(block.marks) for block in blocks]), return_counts=True
    )
    rows, marks, start = [], [], 0
    for block in blocks:
        own = block.marks
        if block.spans is not None:
            shared = (own != NO_MARK) & (counts[np.searchsorted(distinct, own)] > 1)
            length = np.ptp(block.spans[0]) * shared.any()
            own = (own * shared)[block.spans[:, :1] + np.arange(length)]
        rows.append(start + np.nonzero(own != NO_MARK)[0])
        marks.append(own[own != NO_MARK])
        start += len(own)
    return np.concatenate(rows), np.concatenate(marks)


def _recordings(blocks: Sequence[Block], rows: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """A number for each row, shared by those of one sequence, and by those that overlap."""
    places = np.repeat(np.arange(len(blocks)), [len(block.samples) for block in blocks])
    unbroken = np.array([block.whole or block.spans is not None for block in blocks])
    kept = np.flatnonzero(unbroken[places])
    codes = len(blocks) + np.unique(marks, return_inverse=True)[1]
    return chains(np.r_[rows, kept], np.r_[codes, places[kept]], len(places))
