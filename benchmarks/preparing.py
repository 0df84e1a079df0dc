"""Time and peak memory of reading and preparing a set of captures, and ten times as many.

python benchmarks/preparing.py DIR/csi-activity

Each size is prepared in a fresh process with an empty cache. The copies go to the temporary folder,
which needs room for them. Linux and macOS only.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (1, 10)


def peak() -> float:
    """The most memory that this process has held, in MB."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(options: argparse.Namespace) -> dict[str, float]:
    """Prepare the copies in this process."""
    import covey
    from covey.data.loading import load_clients

    experiment = covey.load(options.experiment, {"data.path": options.data})
    experiment = experiment.with_("data", pattern=f"*/{experiment.data.pattern}")
    before, began = peak(), time.perf_counter()
    loaded = load_clients(experiment, {}, options.threads)
    seconds = time.perf_counter() - began
    arrays = [it.x["x"] for data in loaded.clients.values() for it in data.values()]
    return {
        "files": loaded.findings.files - len(loaded.findings.skipped),
        "seconds": seconds,
        "prepared": sum(array.nbytes for array in arrays) / 1e6,
        "growth": peak() - before,
        "peak": peak(),
    }


def copy(source: Path, target: Path, number: int) -> float:
    """Copy a data set, and return its MB. Readers pass over the zeros that make a copy differ."""
    size = 0
    for path in filter(Path.is_file, source.rglob("*")):
        new = target / str(number) / path.relative_to(source)
        new.parent.mkdir(parents=True, exist_ok=True)
        size += new.write_bytes(path.read_bytes() + bytes(number))
    return size / 1e6


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--experiment", default="csi-activity", help="labelled by its paths")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=3, help="the median time's run is shown")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options)))
        return

    print("| Data | Files | Raw, MB | Prepared, MB | Seconds | Peak, MB | Over the imports, MB |")
    print("|---|---|---|---|---|---|---|")
    seconds, raw, made = [], 0.0, 0
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, folder, "--measure", f"--threads={options.threads}"]
        command.append(f"--experiment={options.experiment}")
        for size in SIZES:
            raw += sum(copy(options.data, Path(folder), n + 1) for n in range(made, size))
            made, runs = size, []
            for _ in range(options.repeats):
                with tempfile.TemporaryDirectory() as cache:
                    environment = os.environ | {"COVEY_CACHE": cache}
                    runs.append(json.loads(subprocess.check_output(command, env=environment)))
            run = sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]
            seconds.append(run["seconds"])
            print(
                f"| {size}x | {run['files']:,} | {raw:,.0f} | {run['prepared']:,.1f} | "
                f"{run['seconds']:.2f} | {run['peak']:,.0f} | {run['growth']:,.0f} |"
            )
    print(f"\n{SIZES[-1]} times the data took {seconds[-1] / seconds[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
