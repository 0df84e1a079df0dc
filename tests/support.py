"""Small data, and short ways to run Covey on it."""

import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import torch
from safetensors.torch import load_file

import covey

COVEY = [sys.executable, "-m", "covey"]


def blobs(sizes=(40, 30, 22), shape=(6,), classes=3, seed=0, dtype=torch.float32):
    """Clients with a task that is easy to learn."""
    random = np.random.default_rng(seed)
    places = np.arange(np.prod(shape)).reshape(shape) % classes
    centres = np.stack([3.0 * (places == label) - 1 for label in range(classes)])
    clients = {}
    for number, size in enumerate(sizes):
        y = (np.arange(size) + number) % classes
        x = centres[y] + random.normal(size=(size, *shape))
        clients[f"c{number}"] = torch.tensor(x, dtype=dtype), torch.tensor(y)
    return clients


def run(settings=None, **arguments):
    """`covey.run` into a new folder; two rounds on one core unless the settings differ."""
    settings = {"rounds": 2, "device": "cpu", "fleet": {"workers": 1}} | (settings or {})
    return covey.run(settings, **{"out": mkdtemp(dir=".")} | arguments)


def weights(result):
    return load_file(Path(getattr(result, "path", result)) / "model.safetensors")


def model_bytes(result):
    return (Path(getattr(result, "path", result)) / "model.safetensors").read_bytes()


def command(*arguments, **options):
    """Run the real command in its own process."""
    return subprocess.run(
        [*COVEY, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def write_npz(folder, clients):
    Path(folder).mkdir(exist_ok=True)
    for name, (x, y) in clients.items():
        np.savez(Path(folder) / f"{name}.npz", x=np.asarray(x), y=np.asarray(y))
    return Path(folder)
