"""The settings of a block: a convolution, a norm, max-pooling and a rectifier, each optional."""

from ast import literal_eval
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

Pair = tuple[int, int]


class Form(NamedTuple):
    """A block's settings. The defaults leave out each part. A sequence is an image of one row."""

    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    norm: Literal["batch", "running", "group"] | None = None
    groups: int = 0
    epsilon: float = 0.0
    window: Pair = (1, 1)
    window_stride: Pair = (1, 1)
    window_padding: Pair = (0, 0)
    ceil: bool = False
    slope: float = 1.0
    channels_last: bool = True
    """Whether the result may lie so in memory."""

    def convolved(self, sides: tuple[int, ...], kernel: tuple[int, ...]) -> Pair:
        """The height and width after the convolution."""
        each = zip(sides, kernel, self.stride, self.padding, self.dilation, strict=True)
        height, width = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in each)
        return height, width

    @lru_cache(256)  # noqa: B019
    def pooled(self, sides: Pair) -> Pair:
        """The height and width after pooling. No window starts in the padding at the end."""
        each = zip(sides, self.window, self.window_stride, self.window_padding, strict=True)
        height, width = (
            min(n + 2 * p - k + self.ceil * (s - 1), n + p - 1) // s + 1 for n, k, s, p in each
        )
        return height, width

    def _pooling_axes(self, sides: Pair) -> list[tuple[int, ...]]:
        """For each axis: its length before and after, and the window's size, stride and padding."""
        window = self.window, self.window_stride, self.window_padding
        return list(zip(sides, self.pooled(sides), *window, strict=True))

    @lru_cache(256)  # noqa: B019
    def needed(self, sides: Pair) -> Pair:
        """How much of the maps has any effect. Pooling may leave out the last rows and columns."""
        each = self._pooling_axes(sides)
        height, width = (min(n, (m - 1) * s + k) if not p else n for n, m, k, s, p in each)
        return sides if self.norm else (height, width)

    @lru_cache(256)  # noqa: B019
    def windows(self, sides: Pair) -> np.ndarray:
        """The pixels of each window. The nearest pixel stands in for padding."""
        each = self._pooling_axes(sides)
        rows, columns = (
            np.add.outer(np.arange(m) * s - p, np.arange(k)).clip(0, n - 1)
            for n, m, k, s, p in each
        )
        pixels = rows[:, None, :, None] * sides[1] + columns[:, None, :]
        return pixels.reshape(len(rows) * len(columns), -1)

    @lru_cache(256)  # noqa: B019
    def tiles(self, sides: Pair) -> bool:
        """Whether each pixel is in one window, once."""
        pixels = self.windows(sides)
        return pixels.size == np.unique(pixels).size == sides[0] * sides[1]


@lru_cache(256)
def as_text(form: Form) -> str:
    """A form as an argument of a torch operation."""
    return repr(tuple(form))


@lru_cache(256)
def from_text(text: str) -> Form:
    """The reverse of `as_text`."""
    return Form(*literal_eval(text))
