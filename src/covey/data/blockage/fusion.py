"""Join what the camera saw and what the radio measured into one sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_128

from covey import limits
from covey.data.samples import Inputs, OnDemand, layout
from covey.errors import CoveyError
from covey.statistics.holdings import Layout

POWER_RANGE = 60.0
"""In dB below a window's strongest reading. Anything weaker counts as nothing."""


def fuse(seen: np.ndarray, beam: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Samples, from arrays that each start with `[samples, window]`.

    Boxes give `[samples, window, boxes, 6 + radio]`: corners, centre, and the frame's radio values,
    all from 0 to 1. Pictures give bytes, with the radio values spread across a fourth channel.
    """
    if power.shape[2]:  # relative, so that no site's gain or unit needs fitting
        power = (1 + (power - power.max((1, 2), keepdims=True)) / POWER_RANGE).clip(0)
    radio = np.concatenate([beam, power], 2)
    if seen.dtype != np.uint8:
        centres = (seen[..., :2] + seen[..., 2:]) / 2
        beside = np.broadcast_to(radio[:, :, None], (*seen.shape[:3], radio.shape[2]))
        return np.concatenate([seen, centres, beside], 3)
    if not (count := radio.shape[2]):
        return seen
    if count > (side := seen.shape[-1]):
        raise CoveyError(f"blockage.pixels must be at least {count}, to hold the radio's values.")
    stripes = np.round(255 * radio[..., np.arange(side) * count // side]).astype(np.uint8)
    plane = np.broadcast_to(stripes[:, :, None, None], seen[:, :, :1].shape)
    return np.concatenate([seen, plane], 2)


@dataclass(frozen=True)
class Windows:
    """Windows over frames, put together by the batch, so that each frame is held once.

    Attributes:
        streams: The arguments of `fuse`, with a row for each frame.
        frames: `[samples, window]`, as rows of the streams.
    """

    streams: Sequence[np.ndarray]
    frames: np.ndarray

    def fetch(self, rows: np.ndarray) -> Inputs:
        """Put some samples together."""
        return {"x": fuse(*(stream[self.frames[rows]] for stream in self.streams))}

    def whole(self, name: str) -> Inputs:
        """Every sample, in memory."""
        if self.fetch(np.arange(1))["x"].nbytes * len(self.frames) > limits.RECORDING_BYTES:
            raise CoveyError(
                f"The windows of {name} take over {limits.size(limits.RECORDING_BYTES)}. Cut it "
                "into several tables."
            )
        return self.fetch(np.arange(len(self.frames)))

    def select(self, rows: np.ndarray) -> "Windows":
        """Some samples, with only the frames that they use."""
        used, places = np.unique(self.frames[rows], return_inverse=True)
        return Windows([it[used] for it in self.streams], places.reshape(-1, self.frames.shape[1]))

    def join(self, others: Sequence[OnDemand]) -> "Windows":
        """These samples followed by the others'."""
        parts = [self, *(it for it in others if isinstance(it, Windows))]
        starts = np.cumsum([0] + [len(part.streams[0]) for part in parts[:-1]])
        return replace(
            self,
            streams=[
                np.concatenate(own) for own in zip(*(it.streams for it in parts), strict=True)
            ],
            frames=np.concatenate([it.frames + at for it, at in zip(parts, starts, strict=True)]),
        )

    def layouts(self) -> dict[str, Layout]:
        """What one sample looks like."""
        return {"x": layout(self.fetch(np.arange(1))["x"])}

    def digest(self) -> bytes:
        """A fingerprint of the samples."""
        digest = xxh3_128()
        for array in (*self.streams, self.frames):
            digest.update(array.tobytes())
        return digest.digest()
