"""Means, spreads and ranges that merge across clients, and the scaling fitted from them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Per = Literal["channel", "feature", "all"]

_CHUNK = 1 << 22  # values at a time, which bounds the float64 copies


@dataclass(frozen=True)
class Moments:
    """Statistics of some values. The arrays broadcast against one sample."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    """Summed squares about the mean; raw sums of squares cancel badly for large readings."""
    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def of(samples: np.ndarray, per: Per) -> "Moments":
        """Measure `[samples, channels, ..., features]`, keeping the axis that `per` names apart."""
        step = max(1, _CHUNK // max(1, samples[0].size))
        if len(samples) > step:
            parts = (Moments.of(samples[i : i + step], per) for i in range(0, len(samples), step))
            return sum(parts, next(parts))
        kept = {"channel": 1, "feature": samples.ndim - 1, "all": 0}[per]
        axes = tuple(axis for axis in range(samples.ndim) if axis == 0 or axis != kept)
        values = samples.astype(np.float64)
        mean = values.mean(axes, keepdims=True)
        return Moments(
            np.asarray(values.size // mean.size),
            np.asarray(mean[0]),
            np.asarray(np.square(values - mean).sum(axes, keepdims=True)[0]),
            np.asarray(values.min(axes, keepdims=True)[0]),
            np.asarray(values.max(axes, keepdims=True)[0]),
        )

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        gap, share = other.mean - self.mean, other.count / count
        return Moments(
            count,
            self.mean + gap * share,
            self.squares + other.squares + gap**2 * self.count * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )


@dataclass(frozen=True)
class Scaler:
    """The map `(value - offset) / scale`."""

    shape: list[int]
    offset: list[float]
    scale: list[float]

    @staticmethod
    def fit(moments: Moments, method: str) -> "Scaler":
        """Fit `standard` or `minmax` scaling. A constant channel is shifted and not scaled."""
        span = moments.high - moments.low
        if method == "standard":
            offset, scale = moments.mean, np.sqrt(moments.squares / moments.count)
        else:
            offset, scale = moments.low, span
        scale = np.where(span > 0, scale, 1.0)
        return Scaler(list(scale.shape), np.ravel(offset).tolist(), scale.ravel().tolist())

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scale samples. Float32 stays float32."""
        dtype = np.result_type(values.dtype, np.float32)
        scaled = values - np.array(self.offset, dtype).reshape(self.shape)
        scaled /= np.array(self.scale, dtype).reshape(self.shape)
        return np.asarray(scaled)

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Return scaled values to their own units."""
        offset, scale = (np.reshape(part, self.shape) for part in (self.offset, self.scale))
        return np.asarray(values * scale + offset)
