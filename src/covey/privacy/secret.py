"""The key behind a private run's noise and sampling. Whoever has it can subtract the noise."""

import hmac
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_data_path

from covey.errors import CoveyError
from covey.files import write_atomically


@dataclass(frozen=True)
class Secret:
    """256 bits for one run, kept outside its folder under a name that says nothing about them.

    A round that is redone after a crash draws the same noise, so it reveals nothing new.
    """

    name: str = field(default_factory=lambda: secrets.token_hex(16))
    key: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def save(self) -> None:
        """Store the key, for its owner's eyes only, unless one has its name already."""
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (path := _folder() / self.name).exists():
            write_atomically(path, self.key.hex(), private=True)

    @staticmethod
    def load(name: str) -> "Secret":
        """The key of a run that is being resumed."""
        path = _folder() / Path(name).name
        try:
            if len(key := bytes.fromhex(path.read_text("ascii"))) == 32:
                return Secret(name, key)
        except (OSError, ValueError):
            pass
        raise CoveyError(
            f"Cannot resume: this run's privacy key, {path}, is missing or damaged. Fresh noise "
            "would spend the budget twice. Copy the key from where the run began."
        )

    @staticmethod
    def standing() -> "Secret":
        """The user's own lasting key, for fingerprints of data that outlive one run."""
        Secret("fingerprints").save()
        return Secret.load("fingerprints")

    def digest(self, *purpose: str | int) -> bytes:
        """Bytes fixed by the key and a purpose, which give away neither."""
        return hmac.digest(self.key, repr(purpose).encode(), "sha256")

    def generator(self, *purpose: str | int) -> np.random.Generator:
        """A generator with a 128-bit key. Torch's keeps only 32 bits of a seed."""
        return np.random.Generator(np.random.Philox(key=int.from_bytes(self.digest(*purpose)[:16])))


def gaussian(like: torch.Tensor, deviation: float, random: np.random.Generator) -> torch.Tensor:
    """Noise with the shape, type and device of a tensor."""
    return torch.from_numpy(np.asarray(random.normal(0, deviation, like.shape))).to(like)


def _folder() -> Path:
    return Path(os.environ.get("COVEY_KEYS") or user_data_path("covey") / "keys")
