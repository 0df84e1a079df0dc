"""Many clients on one machine: start-up, time a round, checkpoints, memory, and the files' sizes.

python benchmarks/scale.py                    # 100,000 clients, with 1,000 a round
python benchmarks/scale.py --clients 20000    # quicker

Each run has a process of its own. Memory is the peak, over the whole run, of what that process and
its workers have resident, with their shared libraries counted once. That needs Linux. Every round
validates. The folder of files has a fifth of the clients, since it is slow to write and to read.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import mean, median

import numpy as np
import psutil

COHORT, SAMPLES, FEATURES, CLASSES = 1000, 20, 64, 7
RUNS = [("fedavg", "arrays"), ("fedavg", "partition"), ("fedavg", "files"), ("scaffold", "arrays")]


def pooled(clients: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.standard_normal((clients * SAMPLES, FEATURES), np.float32)
    return x, x[:, :CLASSES].argmax(1)


def separate(clients: int) -> list[tuple[np.ndarray, np.ndarray]]:
    x, y = pooled(clients)
    return list(zip(np.split(x, clients), np.split(y, clients), strict=True))


def train(folder: Path, strategy: str, source: str, clients: int, rounds: int) -> None:
    """In the measured process. The caller's arrays stay alive, as they would in a script."""
    from workloads import mlp

    import covey
    from covey.runs.checkpoints import Checkpoints

    settings = {"rounds": rounds, "device": "cpu", "training": {"batch_size": 16, "lr": 0.1}}
    settings["strategy"] = {"name": strategy, "fraction": COHORT / clients}
    settings["split"] = {"kind": "time", "test": 0.1, "validation": 0.1}
    data: object = folder / f"files-{clients}"
    if source == "arrays":
        data = separate(clients)
    elif source == "partition":
        data, settings["partition"] = pooled(clients), {"kind": "iid", "clients": clients}

    save, saves, ticks = Checkpoints.save, [], [time.perf_counter()]

    def timed_save(*arguments: object) -> None:
        began = time.perf_counter()
        save(*arguments)
        saves.append(time.perf_counter() - began)

    Checkpoints.save = timed_save
    result = covey.run(
        settings,
        data=data,
        model=mlp,
        out=folder / "run",
        on_round=lambda _: ticks.append(time.perf_counter()),
    )
    seconds = [record["seconds"] for record in result.rounds]
    times = {"start": ticks[1] - ticks[0] - seconds[0], "end": time.perf_counter() - ticks[-1]}
    print(json.dumps(times | {"round": median(seconds[1:]), "checkpoint": mean(saves[2:])}))


def resident(family: list[psutil.Process]) -> int:
    """Proportional set sizes would fall whenever another program has torch loaded, and reading
    them stalls a large process, which would count against its rounds."""
    sizes = [process.memory_info() for process in family]
    return sum(it.rss - it.shared for it in sizes) + max(it.shared for it in sizes)


def measure(folder: Path, *run: object) -> dict[str, float]:
    words = [sys.executable, __file__, "--child", json.dumps([str(folder), *run])]
    child, peak = psutil.Popen(words, stdout=subprocess.PIPE), 0
    while child.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, resident([child, *child.children(recursive=True)]))
        time.sleep(0.1)
    if child.returncode:
        raise SystemExit(child.returncode)
    sizes = {path.name: path.stat().st_size for path in (folder / "run").iterdir()}
    return json.loads(child.stdout.read()) | sizes | {"peak": peak}


def main(clients: int, rounds: int, runs: list[tuple[str, str]], keep: Path | None) -> None:
    print(
        "| Strategy | Data | Clients | Start, s | Round, ms | Against 1,000 | Checkpoint, ms "
        "| End, s | Memory beyond the data, MB | Report, summary, log, kB |"
    )
    print("|---" * 10 + "|")
    small: dict[str, float] = {}
    for strategy, source in runs:
        many = max(COHORT, clients // 5) if source == "files" else clients
        for count in [many] if strategy in small else [COHORT, many]:
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                if source == "files":
                    (files := folder / f"files-{count}").mkdir()
                    for number, (x, y) in enumerate(separate(count)):
                        np.savez(files / f"c{number}.npz", x=x, y=y)
                it = measure(folder, strategy, source, count, rounds)
                if keep:
                    (folder / "run" / "report.html").replace(keep)
            beyond = it["peak"] - count * SAMPLES * (4 * FEATURES + 8)
            sizes = (it[name] / 1e3 for name in ("report.html", "summary.json", "rounds.jsonl"))
            cells = [
                *(strategy, source, f"{count:,}", f"{it['start']:.1f}", f"{1e3 * it['round']:.0f}"),
                f"{it['round'] / small.setdefault(strategy, it['round']):.2f}",
                *(f"{1e3 * it['checkpoint']:.1f}", f"{it['end']:.1f}", f"{beyond / 1e6:,.0f}"),
                ", ".join(f"{size:,.0f}" for size in sizes),
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--clients", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--only", help="a strategy or a form of data")
    parser.add_argument("--report", type=Path, help="where to keep the last run's report")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        place, *rest = json.loads(options.child)
        train(Path(place), *rest)
    else:
        chosen = [run for run in RUNS if options.only in (None, *run)]
        main(options.clients, options.rounds, chosen, options.report)
