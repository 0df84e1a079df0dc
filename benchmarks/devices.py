"""Measure served runs: real processes, over TLS.

benchmarks/loopback.sh python benchmarks/devices.py overhead   # beside Flower's deployment runtime
python benchmarks/devices.py crowd                             # 200 devices, and 50 kills
python benchmarks/devices.py memory DIR/cifar10                # one device of pi-cifar
unshare --net python benchmarks/devices.py lossy               # needs root and ip
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from deployments import flower, link
from deployments.covey import Deployment

import covey

LISTEN = "127.0.0.1:18443"
STATEFUL = {"strategy": {"name": "scaffold"}, "training": {"lr": 0.1, "batch_size": 8}}


def overhead(folder: Path, options: argparse.Namespace) -> None:
    run = Deployment(folder, 5, {"rounds": 100}, LISTEN)
    ours = median(record["seconds"] for record in run.end()[1:])
    print(f"Covey: {1000 * ours:.1f} ms a round, with training and the checkpoint")
    print(f"Largest gap to the simulated weights, after 100 rounds: {run.gap_to_simulation():.1e}")
    if options.flower_rounds:
        theirs = median(flower.round_seconds(folder / "flower", 5, options.flower_rounds)[1:])
        print(f"Flower: {theirs:.1f} s a round, which is {theirs / ours:.0f} times as long")


def crowd(folder: Path, options: argparse.Namespace) -> None:
    """Under SCAFFOLD, an update lost or counted twice, on either side, moves the weights."""
    rounds, draw = 12, random.Random(0)
    run = Deployment(folder, options.devices, STATEFUL | {"rounds": rounds}, LISTEN)
    victims = draw.choices(list(run.clients), k=options.kills - 3) + ["server"] * 3
    draw.shuffle(victims)
    for number, name in enumerate(victims):
        run.wait_for(1 + number * (rounds - 2) // len(victims))
        time.sleep(draw.uniform(0, 0.3))
        run.kill_and_restart(name)
    during = len(run.records()) < rounds
    _judge(run, f"{len(victims)} kills, 3 of the server, {'all' if during else 'NOT all'} mid-run")


def lossy(folder: Path, _: argparse.Namespace) -> None:
    """The devices get a namespace of their own, behind a link that loses packets and then fails."""
    bad = link.Link(loss=0.1, delay=0.03)
    try:
        run = Deployment(folder, 5, STATEFUL | {"rounds": 12}, f"{link.NEAR}:18443", bad.namespace)
        run.wait_for(4)
        bad.loss = 1.0
        time.sleep(40)
        bad.loss = 0.1
        _judge(run, "10% loss and 30 ms each way, and a partition of 40 s")
        print(f"{bad.dropped} packets were dropped.")
    finally:
        bad.holder.kill()


def memory(folder: Path, options: argparse.Namespace) -> None:
    """A fifth of CIFAR-10 on one device, as the command runs it, up to the site's report."""
    for side in ("train", "test"):
        for image in sorted(options.data.glob(f"{side}/*/*"))[::5]:
            link = folder / "share" / image.relative_to(options.data)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(image.absolute())
    (folder / "pi.json").write_text(covey.invite("pi", out=folder / "run", url=f"https://{LISTEN}"))

    def start(*words: str) -> subprocess.Popen:
        environment = os.environ | {"COVEY_CACHE": str(folder / "cache")}
        command = [sys.executable, "-m", "covey", *words]
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)

    server = start("serve", "pi-cifar", "--set", "rounds=3", "--out", "run", "--listen", LISTEN)
    device = start("join", "pi.json", "--data", "share", "--state", "state")
    _, status, usage = os.wait4(device.pid, 0)
    if status:
        server.kill()
    print(f"The device's peak memory: {usage.ru_maxrss / 1024:.0f} MB (exit status {status})")
    server.wait()


def _judge(run: Deployment, what: str) -> None:
    records = run.end()
    whole = sum("took_part" not in record for record in records)
    seconds = [record["seconds"] for record in records]
    print(f"{len(run.clients)} devices; {what}. Every process exited with 0.")
    print(f"{whole} of {len(records)} rounds counted every device.")
    print(f"A round took {min(seconds):.2f} to {max(seconds):.1f} s; median {median(seconds):.2f}.")
    print(f"Largest gap to the simulated weights: {run.gap_to_simulation():.1e}")


if __name__ == "__main__":
    studies = {it.__name__: it for it in (overhead, crowd, memory, lossy)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--devices", type=int, default=200)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--flower-rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        studies[arguments.study](Path(scratch), arguments)
