"""Wavelet denoising by the universal threshold."""

import numpy as np
import pywt

_MEDIAN_OF_NOISE = 0.6745  # the median magnitude of unit Gaussian noise


def shrink(signals: np.ndarray, wavelet: str, levels: int | None = None) -> np.ndarray:
    """Move each detail of the signals along the last axis towards zero, by s·√(2 ln length).

    The noise s is each signal's own, from the median of its finest details.
    """
    length = signals.shape[-1]
    coarse, *details = pywt.wavedec(signals, wavelet, level=levels)
    noise = np.median(np.abs(details[-1]), axis=-1, keepdims=True) / _MEDIAN_OF_NOISE
    threshold = noise * np.sqrt(2 * np.log(length))
    shrunk = [np.sign(level) * np.maximum(np.abs(level) - threshold, 0) for level in details]
    return np.asarray(pywt.waverec([coarse, *shrunk], wavelet)[..., :length])
