"""Denoise each window on its own, describe it, and fuse the descriptions into one vector."""

import numpy as np

from covey.experiment.signal_settings import Signal
from covey.signal.burst import burst_windows
from covey.signal.gravity import with_gravity
from covey.signal.motion import motion_windows
from covey.signal.windows import cut

_MOTION = {"motion": motion_windows, "burst": burst_windows}
_BATCH_VALUES = 1 << 20
_ROUNDING = 1e-7  # of the mean: a smaller deviation is float32's, and has no shape


def describe(values: np.ndarray, starts: np.ndarray, signal: Signal) -> np.ndarray:
    """From `[readings, ...]` to `[windows, channels, time]`, or to `[windows, features, 1]`.

    Denoising comes after cutting, because a spline or a noise level over the whole recording
    would carry later readings into a window, and so test data into training.
    """
    if signal.only_motion and not signal.denoises:  # overlapping windows can share their work
        parts = [_MOTION[name](values, signal.rate, starts, signal.length) for name in signal.fused]
        return np.concatenate(parts, 1)
    flat, shape = values.reshape(len(values), -1), values.shape[1:]
    size = max(1, _BATCH_VALUES // (signal.length * flat.shape[1]))
    described = np.empty(0, np.float32)
    for first in range(0, len(starts), size):
        windows = _denoised(cut(flat, starts[first : first + size], signal.length), signal)
        if signal.devices:
            windows = with_gravity(windows, signal)
        fused = windows if signal.keeps_time else _fused(windows, shape, signal)
        if not first:
            described = np.empty((len(starts), *fused.shape[1:]), np.float32)
        described[first : first + size] = fused
    return described


def statistics(windows: np.ndarray) -> np.ndarray:
    """Mean, variance, deviation, skewness and excess kurtosis, in place of the last axis.

    >>> statistics(np.array([[1.0, 3.0], [2.0, 2.0]])).tolist()
    [[2.0, 1.0, 1.0, 0.0, -2.0], [2.0, 0.0, 0.0, 0.0, 0.0]]
    """
    mean = windows.mean(-1, np.float64)
    centred = windows - mean[..., None]
    variance = np.square(centred).mean(-1)
    deviation = np.sqrt(variance)
    varies = deviation > _ROUNDING * np.abs(mean)
    scaled = centred / np.where(varies, deviation, np.inf)[..., None]
    squares = np.square(scaled)
    skewness, kurtosis = (squares * scaled).mean(-1), np.square(squares).mean(-1) - 3 * varies
    return np.stack([mean, variance, deviation, skewness, kurtosis], -1)


def spectrum(windows: np.ndarray) -> np.ndarray:
    """The amplitude at each frequency from 0 to half the rate, in place of the last axis.

    >>> spectrum(np.array([[5.0, 2.0, -1.0, 2.0]])).tolist()
    [[2.0, 3.0, 0.0]]
    """
    length = windows.shape[-1]
    amplitudes = np.abs(np.fft.rfft(windows.astype(np.float64))) / length
    amplitudes[..., 1 : (length + 1) // 2] *= 2  # each stands for its negative frequency too
    return amplitudes


def _denoised(windows: np.ndarray, signal: Signal) -> np.ndarray:
    if signal.emd_modes:
        from covey.signal.emd import drop_modes

        windows = drop_modes(windows, signal.emd_modes)
    if signal.wavelet:
        from covey.signal.wavelets import shrink

        windows = shrink(windows, signal.wavelet, signal.wavelet_levels)
    return windows


def _fused(windows: np.ndarray, shape: tuple[int, ...], signal: Signal) -> np.ndarray:
    parts = []
    for name in signal.fused:
        if name in _MOTION:
            end_to_end = windows.swapaxes(1, 2).reshape(-1, *shape)
            starts = np.arange(len(windows)) * signal.length
            parts.append(_MOTION[name](end_to_end, signal.rate, starts, signal.length))
        elif name == "statistics":
            parts.append(statistics(windows))
        elif name == "fft":
            parts.append(spectrum(windows))
        else:
            parts.append(np.diff(windows) if name == "differences" else windows)
    return np.concatenate([part.reshape(len(part), -1, 1) for part in parts], 1)
