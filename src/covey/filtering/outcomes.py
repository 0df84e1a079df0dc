"""What a replay gives, and the measures of it. Each measure is worked out when first asked for."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from covey.filtering.detector import WARM_UP, Alarm, Detector
from covey.filtering.settings import MOST_STREAMS
from covey.filtering.tolerance import eigenvalue_error
from covey.filtering.traffic import Traffic

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Setup:
    """A replay's settings."""

    channels: tuple[str, ...]
    delta: tuple[float, ...] | None
    tolerance: float | None
    deviations: bool
    predictors: tuple[str, ...]
    heartbeat: int
    delay: int
    window: int
    share: float
    seed: int


class Review(NamedTuple):
    """A window of rows, its δ, and the fog's bound on its eigenvalue error."""

    start: int
    end: int
    delta: float
    bound: float | None


@dataclass(frozen=True, repr=False)
class Replay:
    """The result of a replay. The dictionaries of arrays are by device."""

    setup: Setup
    streams: dict[str, np.ndarray]
    reconstructed: dict[str, np.ndarray]
    """The readings as the fog knows them."""
    sent: dict[str, np.ndarray]
    """Which readings were sent."""
    units: dict[str, np.ndarray]
    """What δ is a multiple of in each channel: its standard deviation, or 1."""
    traffic: dict[str, Traffic]
    control_bytes: int
    """The fog's orders, and the models that were sent either way."""
    uses: dict[str, int]
    """How many plans each predictor drew up."""
    reviews: list[Review]
    """Empty unless δ came from a tolerance."""

    def __repr__(self) -> str:
        return f"Replay(samples={self.samples}, messages={self.messages}, bytes={self.bytes})"

    @cached_property
    def total(self) -> Traffic:
        """All that the devices sent, but for models."""
        return sum(self.traffic.values(), Traffic())

    @property
    def samples(self) -> int:
        return self.total.samples

    @property
    def messages(self) -> int:
        return self.total.messages

    @property
    def bytes(self) -> int:
        """Both ways, with models, heartbeats and MQTT's headers."""
        return self.total.bytes + self.control_bytes

    @cached_property
    def errors(self) -> dict[str, Any]:
        """The largest and the RMS error, in δ's units; and how many readings lie outside δ."""
        setup, outside, parts = self.setup, 0, []
        moving = np.repeat([it.delta for it in self.reviews], [b - a for a, b, *_ in self.reviews])
        for name, units in self.units.items():
            truth, known = self._rows(self.streams, name), self._rows(self.reconstructed, name)
            delta = np.array(setup.delta) if setup.delta else moving[: len(truth), None]
            distance, missing = np.abs(truth - known), np.isnan(truth)
            with np.errstate(over="ignore"):
                outside += int(((distance > delta * units) | (missing != np.isnan(known))).sum())
            parts.append((distance / units)[~missing])
        sizes = np.concatenate(parts)
        largest = float(sizes.max(initial=0))
        rms = largest * float(np.sqrt(np.mean((sizes / largest) ** 2))) if largest else 0.0
        return {"outside_delta": outside, "max_error": largest, "rms_error": rms}

    @cached_property
    def columns(self) -> list[tuple[str, str]]:
        """The device and the channel of each column of the matrix."""
        devices = list(self.streams)[: MOST_STREAMS // len(self.setup.channels)]
        return [(device, channel) for device in devices for channel in self.setup.channels]

    @cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """The true matrix and the fog's, for as long as a tenth of the devices have readings."""
        devices = list(dict.fromkeys(device for device, _ in self.columns))
        rows = sorted(len(self.streams[it]) for it in devices)[-1 - len(devices) // 10]
        found = np.full((2, rows, len(devices), len(self.setup.channels)), np.nan)
        for matrix, source in zip(found, (self.streams, self.reconstructed), strict=True):
            for at, name in enumerate(devices):
                own = self._rows(source, name)[:rows]
                matrix[: len(own), at] = own / self.units[name]
        return found[0].reshape(rows, -1), found[1].reshape(rows, -1)

    @cached_property
    def eigenvalue_error(self) -> float:
        """The RMS error of the whole matrix's eigenvalues, over their RMS."""
        return eigenvalue_error(*self.matrices)

    @cached_property
    def window_errors(self) -> list[float]:
        """The same for each reviewed window alone."""
        truth, known = self.matrices
        spans = [slice(it.start, it.end) for it in self.reviews if it.start < len(truth)]
        return [eigenvalue_error(truth[it], known[it]) for it in spans]

    @cached_property
    def alerts(self) -> list[Alarm]:
        """What the detector raises on the fog's matrix."""
        return list(Detector().feed(self.matrices[1]))

    @cached_property
    def agreement(self) -> dict[str, Any]:
        """How those alerts compare with the same detector's on the full data."""
        ours = {it.row for it in self.alerts}
        full = {it.row for it in Detector().feed(self.matrices[0])}
        rows = max(len(self.matrices[0]) - WARM_UP, 0)
        return {
            "rows": rows,
            "reconstructed": len(ours),
            "full": len(full),
            "both": len(ours & full),
            "agreement": 1 - len(ours ^ full) / rows if rows else None,
            "f1": 2 * len(ours & full) / (len(ours) + len(full)) if ours or full else None,
        }

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        found = {
            "format_version": FORMAT_VERSION,
            **asdict(self.total),
            "bytes": self.bytes,
            "devices": len(self.streams),
            **self.errors,
            "eigenvalue_error": self.eigenvalue_error,
            "alerts": self.agreement,
            "predictors": self.uses,
            "settings": asdict(self.setup),
        }
        if (tolerance := self.setup.tolerance) is not None:
            deltas = [it.delta for it in self.reviews]
            found["tolerance"] = {
                "met": self.eigenvalue_error <= tolerance,
                "median_delta": float(np.median(deltas)),
                "largest_delta": max(deltas),
                "windows": len(self.window_errors),
                "windows_over": sum(it > tolerance for it in self.window_errors),
                "worst_window": max(self.window_errors),
            }
        return found

    @staticmethod
    def _rows(source: dict[str, np.ndarray], name: str) -> np.ndarray:
        return source[name].reshape(len(source[name]), -1)
