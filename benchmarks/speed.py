"""Time Covey beside its peers, and print the seconds a round as a Markdown table.

Every run has a fresh process and the machine to itself. Flower and pfl run in an environment of
their own, which benchmarks/peers.txt describes.
"""

import argparse
import json
import os
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from arithmetic import gflop_a_round, peak_gflops
from contenders import CORES
from workloads import DEFAULT, EXTRA, WORKLOADS

HERE = Path(__file__).resolve().parent
PEERS = ("flower", "pfl", "loop", "pool")
CONTENDERS = (*PEERS, "covey", "bfloat16")
FOR_EXTRA = ("pool", "covey", "bfloat16")
IN_PEERS_ENVIRONMENT = ("flower", "pfl")
OUT_OF_THE_RACE = 1.4
"""A peer that takes so many times as long as the fastest is not run again."""


class RunFailedError(Exception):
    """A contender did not finish a workload."""


@dataclass
class Timings:
    """One contender's rounds on one workload, over all repeats."""

    first: list[float] = field(default_factory=list)
    later: list[float] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def seconds(self) -> float:
        return median(self.later)


Results = dict[str, dict[str, Timings]]


def execute(command: list[str | Path], log: Path, timeout: float) -> None:
    """Run a command to its end, and leave nothing of it to slow the next one."""
    paths = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            env=os.environ | {"PYTHONPATH": paths},
            start_new_session=True,
        )
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        raise RunFailedError(f"still running after {timeout:g} s") from None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()
    if status:
        text = log.read_text(errors="replace")
        print(text, file=sys.stderr)
        # The first exception is the cause; launchers and servers then add their own.
        cause = re.search(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", text, re.MULTILINE)
        raise RunFailedError(cause[1] if cause else f"exit status {status}")


def measure(contender: str, workload: str, options: argparse.Namespace, timings: Timings) -> None:
    """Run a contender once, and add its rounds to `timings`."""
    python: list[str | Path] = [sys.executable]
    if contender in IN_PEERS_ENVIRONMENT:
        if not options.peers_python.exists():
            raise RunFailedError(f"{options.peers_python} is missing; see benchmarks/peers.txt")
        python = [HERE / "loopback.sh", options.peers_python.absolute()]
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "report.json")
        command = [*python, "-m", "contenders", contender, workload, str(options.rounds), path]
        execute(command, Path(scratch, "log"), options.timeout)
        report = json.loads(path.read_text())
    timings.first.append(report["seconds"][0])
    timings.later += report["seconds"][1:]
    timings.versions = report["versions"]


def race(options: argparse.Namespace) -> Results:
    results: Results = {}
    for name in options.workloads:
        entrants = options.contenders or (CONTENDERS if name in DEFAULT else FOR_EXTRA)
        results[name] = {each: Timings() for each in entrants}
    for workload, row in results.items():
        order = list(row)
        for repeat in range(1, options.repeats + 1):
            for contender in order:
                if repeat > 1 and not worth_repeating(contender, row):
                    continue
                print(f"{workload}: {contender}, {repeat} of {options.repeats}", file=sys.stderr)
                try:
                    measure(contender, workload, options, row[contender])
                except RunFailedError as error:
                    row[contender].error = str(error)
            # A machine's speed drifts, so no contender keeps the same turn.
            order.append(order.pop(0))
    return results


def finished(row: dict[str, Timings], names: Iterable[str]) -> dict[str, float]:
    """The seconds a round of those contenders that ran, and did not fail."""
    return {name: row[name].seconds for name in names if name in row and not row[name].error}


def worth_repeating(contender: str, row: dict[str, Timings]) -> bool:
    """Only what the speed-up may depend on."""
    peers = finished(row, PEERS)
    if contender in peers:
        return peers[contender] < OUT_OF_THE_RACE * min(peers.values())
    return contender == "covey" and not row[contender].error


def cell(row: dict[str, Timings], contender: str) -> str:
    if contender not in row:
        return "-"
    return "failed" if row[contender].error else f"{row[contender].seconds:.3f}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def race_table(results: Results) -> str:
    shown = [name for name in (*PEERS, "covey") if any(name in row for row in results.values())]
    rows = []
    for workload, row in results.items():
        peers, speed_up, first = finished(row, PEERS), "-", "-"
        if finished(row, ["covey"]):
            first = f"{median(row['covey'].first):.3f}"
            if fastest := min(peers, key=peers.__getitem__, default=None):
                speed_up = f"{peers[fastest] / row['covey'].seconds:.2f}x {fastest}"
        rows.append([workload, *(cell(row, name) for name in shown), speed_up, first])
    header = ["Workload", *shown, "Speed-up over the fastest peer", "Covey's first round"]
    return markdown(header, rows)


def arithmetic_table(results: Results) -> str:
    """Covey's rate against the hardware's, and its time in bfloat16."""
    peaks, rows = peak_gflops(), []
    for workload, row in results.items():
        needed, rates = gflop_a_round(WORKLOADS[workload]), ["-", "-"]
        if finished(row, ["covey"]):
            rate = needed / row["covey"].seconds
            rates = [f"{rate:.0f}", f"{rate / max(peaks.values()):.0%}"]
        rows.append([workload, f"{needed:.1f}", *rates, cell(row, "covey"), cell(row, "bfloat16")])
    header = ["Workload", "GFLOP a round", "GFLOP/s", "Of the peak", "float32", "bfloat16"]
    best = " and ".join(f"{rate:.0f} GFLOP/s by {name}" for name, rate in peaks.items())
    return (
        f"A large float32 product reaches {best}. The operations counted are the plain loop's, "
        f"so a way that needs fewer can pass 100%.\n\n{markdown(header, rows)}"
    )


def processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor() or platform.machine()


def notes(results: Results) -> str:
    """The hardware, the versions that ran, and why anything failed."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    machine = f"{processor()}, {CORES} cores, {memory:.0f} GiB, {platform.system()}"
    versions, failures = {}, []
    for workload, row in results.items():
        for contender, timings in row.items():
            if timings.versions:
                versions[contender] = f"{contender}: {', '.join(timings.versions)}"
            if timings.error:
                failures.append(f"{contender} failed on {workload}: {timings.error}")
    return "\n".join(f"- {note}" for note in [machine, *versions.values(), *failures])


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = f"default: {' '.join(DEFAULT)}; also: {' '.join(EXTRA)}, or all"
    choices = [*WORKLOADS, "all"]
    add("--workloads", nargs="+", choices=choices, default=[*DEFAULT], metavar="NAME", help=names)
    entrants = f"default: all, but for the other workloads only {' '.join(FOR_EXTRA)}"
    add("--contenders", nargs="+", choices=CONTENDERS, help=entrants)
    add("--rounds", type=int, default=6, help="rounds in a run (default: 6)")
    add("--repeats", type=int, default=3, help="runs of Covey and of close peers (default: 3)")
    add("--timeout", type=float, default=900, help="seconds allowed for a run (default: 900)")
    add(
        "--peers-python",
        type=Path,
        default=HERE.parent / ".venv-peers/bin/python",
        help="the interpreter for Flower and pfl (default: .venv-peers/bin/python)",
    )
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2, as the first round is reported apart")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if "all" in options.workloads:
        options.workloads = [*WORKLOADS]
    return options


def main() -> int:
    options = parse()
    results = race(options)
    runs = f"rounds: {options.rounds}, repeats: {options.repeats}"
    print(f"Median seconds a round after the first ({runs}).", end="\n\n")
    print(race_table(results), arithmetic_table(results), notes(results), sep="\n\n")
    return int(any(each.error for row in results.values() for each in row.values()))


if __name__ == "__main__":
    sys.exit(main())
