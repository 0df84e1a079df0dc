"""Compress what the server sends down.

Both sides keep a *public* copy of the parameters. At each exchange the server encodes the gap
between the true parameters and that copy as a patch, and both apply it, so what one patch loses is
in the next. A client that missed exchanges gets the patches that it lacks, or else the whole copy
if that is shorter.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from covey.experiment.compression_settings import Compression
from covey.models.state import Tensors, nest, unnest
from covey.updates.codec import Codec
from covey.updates.compression import as_tensor

NOTHING = -1
"""The version that a client holds before its first download."""


@dataclass
class PublicCopy:
    """What a client trains from. The same patches in the same order give the same bits."""

    settings: Compression
    tensors: Tensors = field(default_factory=dict)
    version: int = NOTHING

    def catch_up(self, version: int, whole: Tensors, patches: Tensors) -> None:
        """Reach `version` from a whole copy, or through the patches after the one held."""
        if whole:
            self.tensors, self.version = whole, version
        if self.settings.send == "weights":  # the last patch is the model itself
            self.version = max(self.version, version - 1)
        while self.version < version:
            self.version += 1
            shapes = {name: self.tensors[name].shape for name in sorted(self.tensors)}
            patch = self.codec.decode([patches[str(self.version)].numpy().tobytes()], shapes)
            self.tensors = {k: self.base(k) + patch[k][0].to(t) for k, t in self.tensors.items()}

    def since(self, held: int, patches: Tensors) -> tuple[Tensors, Tensors]:
        """What brings the holder of a version here: those of `patches`, or else the whole copy."""
        if self.settings.send == "weights" and held != NOTHING:
            held = self.version - 1
        needed = [str(version) for version in range(held + 1, self.version + 1)]
        if all(version in patches for version in needed):
            return {}, {version: patches[version] for version in needed}
        return self.tensors, {}

    @property
    def codec(self) -> Codec:
        """How patches are encoded."""
        return Codec(self.settings.width, self.settings.keep)

    def base(self, name: str) -> torch.Tensor | int:
        """What a patch is added to."""
        return 0 if self.settings.send == "weights" else self.tensors[name]


class Downlink:
    """The server's side: the public copy, its recent patches, and what each client holds."""

    def __init__(self, settings: Compression, places: Mapping[str, int], state: Tensors) -> None:
        self._place = places
        self._held = torch.full((len(places),), NOTHING)
        if "held" in state:  # of all but any newcomers
            self._held[: len(state["held"])] = state["held"]
        self._patches = unnest("patches", state)
        self.copy = PublicCopy(
            settings, unnest("public", state), int(state.get("version", NOTHING))
        )

    def state(self) -> Tensors:
        """What a checkpoint needs."""
        own = {"held": self._held, "version": torch.tensor(self.copy.version)}
        return own | nest("patches", self._patches) | nest("public", self.copy.tensors)

    def publish(self, true: Tensors) -> None:
        """Move the public copy towards these tensors, or start afresh if their shapes are new."""
        copy, version = self.copy, self.copy.version + 1
        if {k: t.shape for k, t in true.items()} != {k: t.shape for k, t in copy.tensors.items()}:
            copy.tensors, copy.version, self._patches = dict(true), version, {}
            self._held[:] = NOTHING
            return
        gaps = {name: (true[name] - copy.base(name))[None] for name in sorted(true)}
        patches = self._patches if copy.settings.send == "changes" else {}
        self._patches = patches | {str(version): as_tensor(copy.codec.encode(gaps)[0])}
        copy.catch_up(version, {}, self._patches)
        whole = sum(tensor.nbytes for tensor in true.values())
        while sum(map(len, self._patches.values())) > whole:
            del self._patches[min(self._patches, key=int)]

    def deliver(self, clients: list[str]) -> list[tuple[list[str], Tensors, Tensors]]:
        """Bring these clients up to date.

        For each version that they hold, the oldest first, return who does, and what those need:
        the whole copy, or else patches.
        """
        rows = torch.tensor([self._place[name] for name in clients], dtype=torch.int64)
        holders: dict[int, list[str]] = {}
        for name, held in zip(clients, self._held[rows].tolist(), strict=True):
            holders.setdefault(held, []).append(name)
        self._held[rows] = self.copy.version
        return [(holders[held], *self.copy.since(held, self._patches)) for held in sorted(holders)]
