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
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from contenders import CORES
from workloads import DEFAULT, EXTRA, WORKLOADS

HERE = Path(__file__).resolve().parent
CONTENDERS = ("flower", "pfl", "loop", "pool", "covey")
IN_PEERS_ENVIRONMENT = ("flower", "pfl")


class RunFailedError(Exception):
    """A contender did not finish a workload."""


@dataclass
class Timings:
    """One contender's rounds on one workload, over all repeats."""

    first: list[float] = field(default_factory=list)
    later: list[float] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    error: str | None = None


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
    results = {name: {each: Timings() for each in options.contenders} for name in options.workloads}
    for workload, row in results.items():
        order = list(row)
        for repeat in range(1, options.repeats + 1):
            for contender in order:
                if row[contender].error:
                    continue
                print(f"{workload}: {contender}, {repeat} of {options.repeats}", file=sys.stderr)
                try:
                    measure(contender, workload, options, row[contender])
                except RunFailedError as error:
                    row[contender].error = str(error)
            # A machine's speed drifts, so no contender keeps the same turn.
            order.append(order.pop(0))
    return results


def verdict(row: dict[str, Timings]) -> list[str]:
    """Covey's speed-up over the fastest peer that finished, and its first round."""
    if "covey" not in row or row["covey"].error:
        return ["-", "-"]
    first = f"{median(row['covey'].first):.3f}"
    peers = {
        name: median(row[name].later) for name in row.keys() - {"covey"} if not row[name].error
    }
    if not peers:
        return ["-", first]
    fastest = min(peers, key=peers.__getitem__)
    return [f"{peers[fastest] / median(row['covey'].later):.2f}x {fastest}", first]


def table(results: Results) -> str:
    contenders = list(next(iter(results.values())))
    header = ["Workload", *contenders, "Speed-up over the fastest peer", "Covey's first round"]
    lines = [header, ["---"] + ["---:"] * (len(header) - 1)]
    for workload, row in results.items():
        cells = ["failed" if each.error else f"{median(each.later):.3f}" for each in row.values()]
        lines.append([workload, *cells, *verdict(row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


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
    add("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="default: all")
    add("--rounds", type=int, default=6, help="rounds in a run (default: 6)")
    add("--repeats", type=int, default=3, help="runs of each contender, in turns (default: 3)")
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
    print(table(results), notes(results), sep="\n\n")
    return int(any(each.error for row in results.values() for each in row.values()))


if __name__ == "__main__":
    sys.exit(main())
