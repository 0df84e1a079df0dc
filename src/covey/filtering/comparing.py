"""The same readings at other δ and under other schemes, for the report."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from covey.filtering import baselines
from covey.filtering.outcomes import Replay
from covey.filtering.plans import BARE
from covey.filtering.replaying import in_units, run, spread
from covey.filtering.tolerance import Spectrum
from covey.filtering.traffic import Traffic

OURS = "Federated filtering"
EVERYTHING, HOLD, COMBINED, ARIMA = "Send everything", "Hold", "Combined LMS", "ARIMA"
FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)

_MOST_STREAMS = 50
_MOST_READINGS = 400_000
_STRETCHES = 16
_LARGEST_DELTA = 1e200  # so that its multiples stay finite, and can be plotted


class Comparison:
    """Works on a sample of a long replay, so that its time has a limit."""

    def __init__(self, result: Replay) -> None:
        channels = len(result.setup.channels)
        names = list(result.streams)[: _MOST_STREAMS // channels]
        fits = sum(result.streams[it].size for it in names) <= _MOST_READINGS
        rows = _MOST_READINGS if fits else _MOST_READINGS // (channels * len(names))
        self.streams = {it: _sample(result.streams[it].reshape(-1, channels), rows) for it in names}
        self.whole = sum(it.size for it in self.streams.values()) == result.samples
        self._units = {name: result.units[name] for name in names}
        self._setup = result.setup
        self.delta = np.minimum(_reference(result), _LARGEST_DELTA)
        """Each channel's δ at a factor of 1."""
        self._models = {
            name: [baselines.fit_arima(it) for it in values.T]
            for name, values in self.streams.items()
        }

    def ours(self, factor: float, **changes: Any) -> Replay:
        """A replay of the sample at a multiple of δ."""
        delta = tuple((factor * self.delta).tolist())
        setup = replace(self._setup, delta=delta, tolerance=None, **changes)
        return run(self.streams, setup, self._units)

    def schemes(self, factor: float, ours: Replay) -> dict[str, list[Traffic]]:
        """Each scheme's traffic, by device. All have the same headers and heartbeats."""
        hold = self.ours(factor, predictors=("hold",), share=0, delay=0)
        model = Traffic(bytes=baselines.ARIMA_MODEL_BYTES * len(self.delta))
        arima = self._each(
            factor,
            lambda values, delta, name, at: baselines.arima(values, delta, self._models[name][at]),
        )
        found = {
            OURS: list(ours.traffic.values()),
            HOLD: list(hold.traffic.values()),
            COMBINED: self._each(
                factor, lambda values, delta, *_: baselines.combined_lms(values, delta)
            ),
            ARIMA: [it + model for it in arima],
            EVERYTHING: self._each(factor, lambda values, *_: np.full(len(values), BARE, np.uint8)),
        }
        found[OURS][0] += Traffic(bytes=ours.control_bytes)
        return found

    def figures(self) -> dict[str, Any]:
        """All that the report plots, as plain values."""
        sweep, efficiency = [], {}
        for factor in FACTORS:
            ours = self.ours(factor)
            schemes = self.schemes(factor, ours)
            sweep.append(
                {
                    "factor": factor,
                    "schemes": {key: asdict(sum(it, Traffic())) for key, it in schemes.items()},
                    "eigenvalue_error": ours.eigenvalue_error,
                    "bound": _bound(ours),
                }
            )
            if factor == 1:
                efficiency = {key: energy_efficiency(it) for key, it in schemes.items()}
        saving = None
        if found := search(self.ours):
            factor, there = found
            saving = {"factor": factor, "rms_error": there.errors["rms_error"], **there.agreement}
        return {
            "devices": len(self.streams),
            "whole": self.whole,
            "delta": self.delta.tolist(),
            "sweep": sweep,
            "energy_efficiency": efficiency,
            "saving_95": saving,
        }

    def _each(
        self, factor: float, scheme: Callable[[np.ndarray, float, str, int], np.ndarray]
    ) -> list[Traffic]:
        found = []
        for name, values in self.streams.items():
            deltas = in_units(factor * self.delta, self._units[name])
            columns = np.ascontiguousarray(values.T)
            kinds = np.stack([scheme(it, deltas[at], name, at) for at, it in enumerate(columns)], 1)
            found.append(Traffic.of(name, self._setup.channels, kinds, self._setup.heartbeat))
        return found


def energy_efficiency(devices: list[Traffic]) -> list[float]:
    """The paper's equation 15 for the first 1, 2, ... devices, with 1 as a packet's energy."""
    return np.cumsum([it.samples / it.packets for it in devices]).tolist()


def search(
    replay_at: Callable[[float], Replay], saving: float = 0.95, precision: float = 1.03
) -> tuple[float, Replay] | None:
    """By bisection, about the least factor of δ that saves this share of the messages."""
    low, high, found = 2.0**-12, 2.0**12, None
    while high / low > precision:
        middle = (low * high) ** 0.5
        result = replay_at(middle)
        if result.messages <= (1 - saving) * result.samples:
            high, found = middle, (middle, result)
        else:
            low = middle
    return found


def _sample(values: np.ndarray, rows: int) -> np.ndarray:
    """Stretches from all through a stream, whose start alone may be far from typical."""
    if len(values) <= rows:
        return values
    return np.concatenate([it[: rows // _STRETCHES] for it in np.array_split(values, _STRETCHES)])


def _reference(result: Replay) -> np.ndarray:
    """The δ that was used or, where that was 0, a quarter of a typical deviation."""
    used = result.setup.delta or float(np.median([it.delta for it in result.reviews]))
    if np.all(used):
        return np.broadcast_to(used, len(result.setup.channels))
    typical = np.median([spread(it) / result.units[key] for key, it in result.streams.items()], 0)
    return np.asarray(used) if np.any(used) else typical / 4


def _bound(result: Replay) -> float | None:
    """The tolerance that this δ would keep, if the whole matrix were one window."""
    known, sent = result.matrices[1], _matrix(result.sent, len(result.matrices[1]))
    spectrum = Spectrum.of(known, sent)
    assert result.setup.delta
    delta = math.hypot(*result.setup.delta) / math.sqrt(len(result.setup.delta))
    return spectrum.bound(delta) if spectrum else None


def _matrix(sent: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
    return np.hstack(
        [np.pad(it[:rows], ((0, max(rows - len(it), 0)), (0, 0))) for it in sent.values()]
    )
