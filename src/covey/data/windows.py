"""Apply the signal steps to a recording, and cut it into windows."""

import numpy as np

from covey import limits
from covey.data.recording import Recording
from covey.errors import CoveyError, UnreadableError
from covey.experiment.signal_settings import MOST_LDA_INPUTS, Signal
from covey.signal.features import describe
from covey.signal.filters import pool_bands, rolling_mean
from covey.signal.resample import interpolate, stretches
from covey.signal.windows import window_starts


def cut_windows(recording: Recording, signal: Signal) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Interpolate, smooth, cut and describe each stretch between gaps. No window spans a gap."""
    parts = stretches(recording.times, signal.max_gap, recording.breaks)
    windows, spans, _ = _cut(recording, parts, signal, "between gaps (see signal.max_gap)")
    return windows, spans, _faults(recording, signal)


def cut_labelled(
    recording: Recording, signal: Signal
) -> tuple[np.ndarray, np.ndarray, list[str], np.ndarray]:
    """The same within each run of one label, and each window's label. None spans two labels."""
    labels = recording.labels
    assert labels is not None
    changes = (np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()
    parts = stretches(recording.times, signal.max_gap, [*recording.breaks, *changes])
    if not (parts := [part for part in parts if labels[part.start]]):
        raise UnreadableError("none of its readings has a label")
    within = "with one label and no gap (see signal.max_gap)"
    windows, spans, firsts = _cut(recording, parts, signal, within)
    return windows, spans, _faults(recording, signal), labels[firsts]


def _cut(
    recording: Recording, parts: list[slice], signal: Signal, within: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The windows, their spans, and the first reading of each one's part."""
    times, values, rate = recording.times, _channels(recording.values, signal), signal.rate
    length, step = signal.length, round((signal.step or signal.window) * rate)
    smoothing = max(1, round(signal.rolling_mean * rate))
    seconds = [times[part][-1] - times[part][0] for part in parts]
    usable = [p for p, s in zip(parts, seconds, strict=True) if s * rate + 1 + 1e-6 >= length]
    if not usable:
        between = f" {within}" if len(parts) > 1 else ""
        raise UnreadableError(
            f"it lasts {max(seconds):.1f} s{between}, less than signal.window ({signal.window:g} s)"
        )
    channels = values[0].size + signal.added_channels
    if sum(seconds) * rate * channels * max(1, length / step) > limits.RECORDING_VALUES:
        raise CoveyError(
            f"One recording would give over {limits.RECORDING_VALUES:,} values. Lower "
            "signal.rate, raise "
            "signal.step, or cut the recordings into shorter files."
        )
    windows, spans = [], []
    for part in usable:
        even = interpolate(times[part], values[part], rate)
        if smoothing > 1:
            even = rolling_mean(even, smoothing)
        starts = window_starts(len(even), length, step)
        windows.append(describe(even, starts, signal))
        reach = np.stack([np.maximum(starts - smoothing + 1, 0), starts + length], axis=1)
        spans.append(reach + round((times[part][0] - times[0]) * rate))
    firsts = np.repeat([part.start for part in usable], list(map(len, windows)))
    x = np.concatenate(windows) if len(windows) > 1 else windows[0]
    return np.ascontiguousarray(x, np.float32), np.concatenate(spans), firsts


def _faults(recording: Recording, signal: Signal) -> list[str]:
    faults = list(recording.faults)
    if gaps := (np.diff(recording.times) > signal.max_gap).sum():
        faults.append(f"no window spans its gaps of over {signal.max_gap:g} s ({gaps})")
    return faults


def _channels(values: np.ndarray, signal: Signal) -> np.ndarray:
    """Pool the subcarriers, and refuse more channels than the later steps take."""
    if signal.bands:
        if signal.bands > (own := values.shape[-1] if values.ndim > 1 else 1):
            raise UnreadableError(f"it has {own} subcarriers, fewer than signal.bands")
        values = pool_bands(values.reshape(len(values), *values.shape[1:-1], own), signal.bands)
    if (last := max(map(max, signal.devices), default=-2) + 2) > values[0].size:
        raise CoveyError(f"signal.triads needs {last} channels, and there are {values[0].size}.")
    channels = values[0].size + signal.added_channels
    if signal.lda and (inputs := signal.width(signal.lda, channels)) > MOST_LDA_INPUTS:
        raise CoveyError(
            f"signal.lda would take {inputs:,} values a window, past its limit of "
            f"{MOST_LDA_INPUTS:,}. Lower signal.bands, signal.rate or signal.window."
        )
    return values
