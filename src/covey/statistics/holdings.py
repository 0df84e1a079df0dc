"""What a client says that it holds, and the learning problem that all holdings add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from covey import limits
from covey.errors import CoveyError
from covey.statistics.discriminants import Projection
from covey.statistics.floors import Floors
from covey.statistics.moments import Scaler
from covey.text import natural, refuse_near_twins

SPLITS = ("train", "validation", "test")

Label = int | str


@dataclass(frozen=True)
class Layout:
    """The shape of one sample's array, and the kind of its values: float, int, bool or text."""

    shape: list[int]
    kind: str

    def __str__(self) -> str:
        return f"{self.kind} of shape {tuple(self.shape)}"


@dataclass(frozen=True, slots=True)
class Holding:
    """One client's data, in counts. Each mapping of counts is by split."""

    inputs: dict[str, Layout]
    target: Layout
    samples: dict[str, int]
    recordings: dict[str, int]
    labels: list[Label]
    label_counts: dict[str, list[int]]
    digest: str


@dataclass(frozen=True)
class Problem:
    """What every client must agree on to feed one model and read its output.

    Attributes:
        classes: The label of each model output, or `None` for regression.
        keep_integers: Whether the model takes integer inputs as they are, such as tokens.
        probabilities: Whether the model ends in a sigmoid or a softmax, and not in logits.
        positive: The class that precision and recall are about.
        thresholds: Where that class is detected by its probability, the thresholds to count at.
        projection: Discriminant analysis of the input `x`, which comes before the scaling.
        floors: The least motion that each class shows, if windows are described by their motion.
        ranked: Whether to count probabilities by class, for ROC curves.
    """

    inputs: dict[str, Layout]
    target: Layout
    classes: list[Label] | None
    keep_integers: bool = False
    probabilities: bool = False
    positive: int = 1
    class_weights: list[float] | None = None
    input_scalers: dict[str, Scaler] = field(default_factory=dict)
    target_scaler: Scaler | None = None
    thresholds: list[float] | None = None
    projection: Projection | None = None
    floors: Floors | None = None
    ranked: bool = False

    @property
    def model_inputs(self) -> dict[str, Layout]:
        """The inputs as the model gets them."""
        if not (projection := self.projection):
            return self.inputs
        values = self.inputs["x"].shape[0] - projection.inputs + projection.outputs
        return {"x": Layout([values, 1], "float")}

    def project(self, inputs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Samples after any discriminant analysis."""
        return {"x": self.projection.apply(inputs["x"])} if self.projection else inputs

    def indices(self, labels: np.ndarray) -> np.ndarray:
        """Each label's place among the classes."""
        assert self.classes is not None
        order = np.argsort(self.classes)
        return order[np.searchsorted(self.classes, labels, sorter=order)]


def agree(holdings: Mapping[str, Holding]) -> Problem:
    """Check that the clients hold the same kind of data, and list the classes of them all."""
    first_name, first = next(iter(holdings.items()))
    for name, holding in holdings.items():
        if (holding.inputs, holding.target) != (first.inputs, first.target):
            raise CoveyError(
                f"Client {name!r} has {_layouts(holding)}, but client {first_name!r} has "
                f"{_layouts(first)}. Give every client's samples the same shape and type."
            )
    if first.target.kind == "float":
        return Problem(first.inputs, first.target, None)
    classes = sorted({label for held in holdings.values() for label in held.labels}, key=natural)
    if len(classes) > limits.CLASSES:
        raise CoveyError(
            f"y has {len(classes)} different labels, past the limit of {limits.CLASSES} classes. "
            "For regression, store y as floats."
        )
    refuse_near_twins(map(str, classes), "label")
    return Problem(first.inputs, first.target, classes)


def class_counts(holdings: Iterable[Holding], classes: list[Label], split: str) -> list[int]:
    """How many samples of each class the clients hold in one split."""
    counts = dict.fromkeys(classes, 0)
    for holding in holdings:
        for label, count in zip(holding.labels, holding.label_counts.get(split, ()), strict=False):
            counts[label] += count
    return list(counts.values())


def _layouts(holding: Holding) -> str:
    return ", ".join(
        f"{key} as {it}" for key, it in (holding.inputs | {"y": holding.target}).items()
    )
