"""Lossy encoding of float tensors: keep the largest values, round them, and pack the bytes.

For each tensor in turn, a payload holds a bit mask if values are left out, a float32 scale for each
block of 256 kept values, and those values as offset integers. Zstandard then compresses the whole.
Every function takes tensors with a leading axis of clients.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import zstandard

from covey.models.state import Tensors

BLOCK = 256


@dataclass(frozen=True)
class Codec:
    """One way to encode.

    Attributes:
        keep: The share of each tensor's values that is sent.
        squeeze: Whether to compress. If not, the length says nothing about the values.
    """

    bits: int
    keep: float = 1.0
    squeeze: bool = True

    def encode(self, tensors: Tensors) -> list[bytes]:
        """A payload for each client."""
        parts = []
        for tensor in tensors.values():
            values = tensor.reshape(len(tensor), -1).float().cpu()
            if (kept := self._kept(values.shape[1])) < values.shape[1]:
                mask = np.zeros(values.shape, bool)
                largest = np.argpartition(values.abs().numpy(), -kept, axis=1)[:, -kept:]
                np.put_along_axis(mask, largest, True, axis=1)
                parts.append(np.packbits(mask, axis=1))
                values = torch.from_numpy(values.numpy()[mask].reshape(len(mask), kept))
            if self.bits == 32:
                parts.append(_bytes(values.numpy(), "<f4"))
                continue
            codes, scales = _quantise(values, self.bits)
            parts += [_bytes(scales.numpy(), "<f4"), self._pack(codes.flatten(1)[:, :kept].numpy())]
        rows = np.concatenate(parts, axis=1)
        compressor = zstandard.ZstdCompressor(level=1)
        return [compressor.compress(row.data) if self.squeeze else row.tobytes() for row in rows]

    def decode(self, payloads: Sequence[bytes], shapes: Mapping[str, Sequence[int]]) -> Tensors:
        """The float32 tensors in these payloads. `shapes` are one client's, in the same order."""
        plain = (zstandard.decompress(it) if self.squeeze else it for it in payloads)
        rows, position = np.stack([np.frombuffer(it, np.uint8) for it in plain]), 0

        def take(count: int, dtype: str = "u1") -> np.ndarray:
            nonlocal position
            start, position = position, position + count * np.dtype(dtype).itemsize
            return rows[:, start:position].copy().view(dtype)

        tensors = {}
        for name, shape in shapes.items():
            size, mask = math.prod(shape), None
            if (kept := self._kept(size)) < size:
                mask = np.unpackbits(take(-(-size // 8)), axis=1, count=size).view(bool)
            if self.bits == 32:
                values = take(kept, "<f4")
            else:
                scales = take(-(-kept // BLOCK), "<f4").repeat(BLOCK, axis=1)[:, :kept]
                with np.errstate(all="ignore"):  # an update that is not finite is rejected later
                    values = self._unpack(take(-(-kept * self.bits // 8)))[:, :kept] * scales
            if mask is not None:
                values, sent = np.zeros(mask.shape, np.float32), values
                values[mask] = sent.ravel()
            tensors[name] = torch.from_numpy(values).reshape(len(rows), *shape)
        return tensors

    def length(self, shapes: Iterable[Sequence[int]]) -> int:
        """The bytes of one client's payload, before Zstandard."""
        total = 0
        for size in map(math.prod, shapes):
            kept = self._kept(size)
            total += -(-size // 8) * (kept < size) + -(-kept * self.bits // 8)
            total += 4 * -(-kept // BLOCK) * (self.bits < 32)
        return total

    def _kept(self, size: int) -> int:
        return min(size, max(1, math.ceil(size * self.keep - 1e-9)))

    def _pack(self, codes: np.ndarray) -> np.ndarray:
        unsigned = codes + _levels(self.bits)
        if self.bits >= 8:
            return _bytes(unsigned, "u1" if self.bits == 8 else "<u2")
        each = 8 // self.bits
        padded = np.pad(unsigned.astype(np.uint8), ((0, 0), (0, -codes.shape[1] % each)))
        return np.bitwise_or.reduce([padded[:, i::each] << i * self.bits for i in range(each)])

    def _unpack(self, packed: np.ndarray) -> np.ndarray:
        if self.bits < 8:
            shifts, top = range(0, 8, self.bits), (1 << self.bits) - 1
            packed = np.stack([packed >> shift & top for shift in shifts], 2).reshape(
                len(packed), -1
            )
        unsigned = packed.view("<u2") if self.bits == 16 else packed
        return unsigned.astype(np.float32) - _levels(self.bits)


def rounded(tensor: torch.Tensor, bits: int) -> torch.Tensor:
    """What a stacked tensor becomes when it is encoded whole and decoded."""
    codes, scales = _quantise(tensor.reshape(len(tensor), -1), bits)
    return (codes * scales[..., None]).flatten(1)[:, : tensor[0].numel()].reshape(tensor.shape)


def _quantise(values: torch.Tensor, bits: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Whole numbers as `[clients, blocks, BLOCK]`, and each block's scale.

    The scale is the least-squares one, so the error is always shorter than the block. Error
    feedback needs that, or the error could grow from round to round.
    """
    blocks = torch.nn.functional.pad(values, (0, -values.shape[1] % BLOCK)).unflatten(
        1, (-1, BLOCK)
    )
    peaks = blocks.abs().amax(2).clamp(min=1e-30)
    relative = blocks / peaks[..., None]
    codes = (relative * _levels(bits)).round_()
    return codes, (relative * codes).sum(2) / codes.square().sum(2).clamp(min=1) * peaks


def _levels(bits: int) -> int:
    return (1 << bits - 1) - 1


def _bytes(array: np.ndarray, dtype: str) -> np.ndarray:
    return np.ascontiguousarray(array, dtype).view(np.uint8)
