"""What `covey watch` finds of a new person's falls, how late, its false alarms, and its cost.

python benchmarks/watching.py DIR/csi-activity DIR/csi-idle

Each person is held out of the `csi-falls` recipe in turn. For your own recordings and bundle, use
`covey alarms`. Linux only.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import covey
from covey.data.readers import intel5300
from covey.signal import changes
from covey.signal.resample import interpolate

RATE = 20
# A process's peak memory counts its parent's at the fork, so a small one starts the command.
TIMER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def moment(file: Path) -> float:
    """The second of a recording's strongest motion. The data has no other time of the fall."""

    def peak(pattern: np.ndarray, _shape: np.ndarray, _cues: np.ndarray, rate: float) -> np.ndarray:
        return changes.smooth(changes.energy(pattern, 0.05, rate), 0.35, rate).argmax(1)[:, None]

    recording = intel5300.read(file.read_bytes())
    even = interpolate(recording.times, recording.values, RATE)
    return changes.of_windows(peak, even, RATE, np.zeros(1, int), len(even)).item() / RATE


def delays(bundle: covey.Bundle, falls: list[Path]) -> list[float]:
    """From each fall that raises an event to that event."""
    found = []
    for file in falls:
        events = [it for it in covey.watch(bundle, file, follow=False) if it.event == "fall"]
        found += [event.seconds - moment(file) for event in events[:1]]
    return found


def cost(bundle: covey.Bundle, files: list[Path], repeats: int) -> str:
    """The command on one core, from its start, with the recordings on its standard input."""
    content = b"".join(file.read_bytes() for file in files)
    seconds = repeats * sum(intel5300.read(file.read_bytes()).times[-1] for file in files)
    core = {min(os.sched_getaffinity(0))}
    took, kilobytes = subprocess.check_output(
        [sys.executable, "-c", TIMER, sys.executable, "-m", "covey", "watch", bundle.path, "-"],
        input=content * repeats,
        preexec_fn=lambda: os.sched_setaffinity(0, core),
    ).split()
    speed, megabytes = seconds / float(took), int(kilobytes) * 1024 / 1e6
    return f"{seconds / 60:.0f} minutes of CSI: {speed:.0f} times real time, in {megabytes:.0f} MB."


def rate(tallies: list[covey.Alarms]) -> str:
    """False alarms, and how many that is an hour."""
    count, hours = (sum(getattr(it, key) for it in tallies) for key in ("false_alarms", "hours"))
    return f"{count} in {hours:.2f} h: {count / hours:.1f} an hour"


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("activities", type=Path)
    parser.add_argument("idle", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--people", nargs="+", default=["p1", "p2", "p3", "p4", "p5"])
    parser.add_argument("--no-floor", action="store_true", help="without the motion floor")
    options = parser.parse_args()
    logging.getLogger("covey").setLevel(logging.ERROR)

    def row(title: str, falls: list, others: list, idle: list, late: list[float]) -> None:
        found, count, again = (
            sum(getattr(it, key) for it in falls) for key in ("found", "count", "repeats")
        )
        cells = f"{found} of {count}", again, f"{np.median(late):.1f}, at most {max(late):.1f}"
        print(f"| {title}", *cells, rate(others), f"{rate(idle)} |", sep=" | ", flush=True)

    print("| Held out | Falls found | Repeats | Delay, s | False, other activities | False, idle |")
    print("|---|---|---|---|---|---|")
    totals: list[list] = [[], [], [], []]
    with tempfile.TemporaryDirectory() as out:
        for person in options.people:
            settings = {"seed": options.seed, "split.holdout.person": person, "fleet.workers": 1}
            settings["evaluation.motion_floor"] = not options.no_floor
            run = covey.run(
                "csi-falls", data=options.activities, set=settings, out=Path(out, person)
            )
            bundle = covey.export(run, Path(out, f"{person}-bundle"))
            others = covey.alarms(bundle, options.activities, only={"person": person})
            own = (
                [others.pop("fall")],
                list(others.values()),
                list(covey.alarms(bundle, options.idle).values()),
                delays(bundle, sorted(options.activities.glob(f"*/fall/{person}_*.dat"))),
            )
            row(person, *own)
            totals = [total + part for total, part in zip(totals, own, strict=True)]
        row("All", *totals)
        for repeats in (1, 5):
            print(f"\n{cost(bundle, sorted(options.idle.glob('*/*/*.dat')), repeats)}")


if __name__ == "__main__":
    main()
