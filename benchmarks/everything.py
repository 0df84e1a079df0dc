"""Time all that surrounds training, at a usual size and at ten times that, on generated data.

python benchmarks/everything.py                 # every case
python benchmarks/everything.py read krum       # those whose names hold one of these
python benchmarks/everything.py --profile krum  # where the larger size spends its time

It needs the `dev` extra, since the tests' file writers make the data. A ratio well over 10 means
that something grows faster than its input.
"""

import argparse
import cProfile
import logging
import os
import pstats
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from timings import Case, Work, commands, overhead, readers, results, rounds, signals

CASES = [it for part in (readers, signals, rounds, results, commands) for it in part.CASES]
HEADER = "| Case | Usual size | ms | Ten times as many, ms | Ratio |\n|---|---|---|---|---|"
REPEATS, WHILE_UNDER = 5, 0.3  # quick work is repeated within so many seconds, for its median


def once(work: Work) -> float:
    """The seconds that some work takes, or those that it says count."""
    began = time.perf_counter()
    own = work()
    return own if type(own) is float else time.perf_counter() - began


def seconds(case: Case, times: int, profile: bool) -> float:
    """Make the case's input in a folder of its own, and time it."""
    with chdir(tempfile.mkdtemp(dir=".")):
        work = case.prepare(times)
        if case.warm and times == 1:
            work()  # imports and compiling show under `command` and `overhead`
        began, found = time.perf_counter(), [once(work)]
        while len(found) < REPEATS and time.perf_counter() - began < WHILE_UNDER:
            found.append(once(work))
        if profile:
            with cProfile.Profile() as profiler:
                work()
            pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(35)
    return median(found)


def figure(value: float) -> str:
    """Milliseconds, to three figures or as a whole number."""
    return f"{1000 * value:,.0f}" if value >= 0.1 else f"{1000 * value:.3g}"


def row(case: Case, profile: bool) -> str:
    """One line of the table."""
    usual = seconds(case, 1, profile and not case.grows)
    if not case.grows:
        return f"| {case.name} | {case.size} | {figure(usual)} | | |"
    large = seconds(case, 10, profile)
    return (
        f"| {case.name} | {case.size} | {figure(usual)} | {figure(large)} | {large / usual:.1f} |"
    )


def table(header: str, line: Callable[[Any], str], cases: list) -> list[str]:
    """Print a line for each case, and return the names of those that failed."""
    failed = []
    if cases:
        print(f"\n{header}")
    for case in cases:
        try:
            print(line(case), flush=True)
        except Exception:
            traceback.print_exc(-3)
            failed.append(case.name)
    return failed


def main() -> None:
    """Print two Markdown tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("names", nargs="*", default=[""], help="parts of the cases' names")
    parser.add_argument("--profile", action="store_true", help="of this process's main thread")
    options = parser.parse_args()
    cases, runs = (
        [it for it in each if any(part in it.name for part in options.names)]
        for each in (CASES, overhead.RUNS)
    )
    if not cases and not runs:
        parser.error(f"choose from: {', '.join(it.name for it in [*CASES, *overhead.RUNS])}")
    logging.getLogger("covey").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ |= {"COVEY_CACHE": f"{scratch}/cache", "COVEY_KEYS": f"{scratch}/keys"}
        failed = table(HEADER, partial(row, profile=options.profile), cases)
        failed += table(overhead.HEADER, overhead.row, runs)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
