"""What predictions of blockage mean for handovers, and what they cost.

See Khan, "Federated Learning for Next Generation Intelligent Applications", 4.5.2 and 4.6.3.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from covey.statistics.energy import estimate


@dataclass(frozen=True)
class Failures:
    """Each sample is a decision: hand over if a blockage is predicted (equation 4.9).

    Attributes:
        missed: Blockages that came with no handover.
        needless: Handovers with no blockage to come.
    """

    decisions: int
    handovers: int
    missed: int
    needless: int

    @staticmethod
    def of(confusion: Sequence[Sequence[int]]) -> "Failures":
        """From counts by truth and then by prediction, with clear before blocked."""
        (stayed, needless), (missed, needed) = confusion
        return Failures(stayed + needless + missed + needed, needless + needed, missed, needless)

    @property
    def rate(self) -> float:
        """The share of decisions that were wrong (equation 4.16)."""
        return (self.missed + self.needless) / self.decisions


@dataclass(frozen=True)
class Latency:
    """In milliseconds, from a scene to the decision on it.

    Attributes:
        warning: How far ahead the horizon ends, if that is known.
    """

    capture: float
    transmission: float
    inference: float
    warning: float | None

    @property
    def total(self) -> float:
        """Equation 4.17."""
        return self.capture + self.transmission + self.inference

    @property
    def left(self) -> float | None:
        """The most time that a handover has. Below 0, the decision comes after the blockage."""
        return None if self.warning is None else self.warning - self.total


def latency(
    fps: float, inference_ms: float, horizon: int | None, sent_kb: float, link_mbps: float
) -> Latency:
    """The budget when `sent_kb` a frame go to wherever the model runs."""
    frame = 1000 / fps
    return Latency(frame, 8 * sent_kb / link_mbps, inference_ms, horizon and horizon * frame)


@dataclass(frozen=True)
class Energy:
    """An estimate, in the thesis's unit, from seconds of computing and kilobytes sent."""

    seconds: float
    kilobytes: float

    @property
    def computing(self) -> float:
        """The part for computing."""
        return estimate(self.seconds, 0)

    @property
    def sending(self) -> float:
        """The part for traffic."""
        return estimate(0, self.kilobytes)

    @property
    def total(self) -> float:
        """Equation 2.18."""
        return estimate(self.seconds, self.kilobytes)


def federated(rounds: int, clients: float, seconds: float, model_kb: float) -> Energy:
    """In each round, each client computes for `seconds` and uploads; one broadcast answers."""
    return Energy(rounds * clients * seconds, rounds * (clients + 1) * model_kb)
