"""What a 5-round run spends outside its rounds and the import of torch. The target is under 3 s.

Each run is a fresh process, timed from its start to its exit. Python's own `-X importtime` says how
long torch took in that process.
"""

import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import support
import tomli_w

import covey
from timings import inputs

HEADER = (
    "| 5 rounds, seconds | Whole | Importing torch | Rounds | The rest |\n|---|---|---|---|---|"
)

_CACHES = ("COVEY_CACHE", "MPLCONFIGDIR", "NUMBA_CACHE_DIR")
_SCRIPT = "import sys, covey; covey.run(sys.argv[1], out=sys.argv[3])"


@dataclass(frozen=True)
class Run:
    """Ten clients of 200 samples, with validation, a test and a report.

    Attributes:
        first: Whether Covey's, Matplotlib's and Numba's caches are empty, as after installing.
    """

    name: str
    settings: dict = field(default_factory=dict)
    shape: tuple[int, ...] = (64,)
    script: bool = False
    first: bool = False


_PRIVACY = {"unit": "record", "epsilon": 4, "classes": [0, 1, 2, 3]}
RUNS = [
    Run("overhead, command"),
    Run("overhead, Python", script=True),
    Run("overhead, private", {"privacy": _PRIVACY}),
    Run("overhead, first use", first=True),
    Run("overhead, first use of a CNN", {"model": {"name": "plain-cnn"}}, (1, 28, 28), first=True),
]


def row(run: Run) -> str:
    """One line of the table."""
    folder = inputs.new_folder()
    support.write_npz(folder / "clients", inputs.clients(10, shape=run.shape))
    usual = {"rounds": 5, "data": {"path": "clients"}, "split": {"kind": "random"}}
    Path(folder, "five.toml").write_text(tomli_w.dumps(usual | run.settings))
    program = ["-c", _SCRIPT] if run.script else ["-m", "covey", "run"]
    caches = {name: str(folder / name) for name in _CACHES if run.first}
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *program, "five.toml", "--out", "run"],
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | caches,
    )
    whole = time.perf_counter() - began
    assert not done.returncode, done.stderr[-2000:]
    (micros,) = re.findall(r"(\d+) \| +torch$", done.stderr, re.MULTILINE)
    torch = int(micros) / 1e6
    rounds = sum(record["seconds"] for record in covey.Result(folder / "run").rounds)
    figures = (f"{it:.2f}" for it in (whole, torch, rounds, whole - torch - rounds))
    return f"| {run.name} | {' | '.join(figures)} |"
