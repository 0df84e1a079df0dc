"""How fast `covey filter fog` takes 1,000 devices' messages from Mosquitto, over TLS, onto disk.

    python benchmarks/filtering_fog.py [--readings 600]

The broker is filled while the fog is stopped, so the devices do not compete with it for the cores.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from covey.filtering import Device
from covey.filtering.broker import disconnect

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from brokers import Mosquitto

DEVICES = 1000


def start_fog(broker, out):
    options = map(str, [*broker.options("fog"), "--delta", 1, "--out", out])
    command = [sys.executable, "-m", "covey", "filter", "fog", *options]
    with (log := out.with_suffix(".log")).open("w") as file:
        fog = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT)
    while "Listening" not in log.read_text():
        assert fog.poll() is None, log.read_text()
        time.sleep(0.01)
    return fog


def fill(broker, readings):
    client = broker.login("fleet").connect("fleet", ["covey/all"], lambda *_: None, lambda: None)
    devices, random = [Device(1.0) for _ in range(DEVICES)], np.random.default_rng(0)
    levels, count = np.zeros(DEVICES), 0
    for _ in range(readings):
        levels += random.normal(0, 0.5, DEVICES) + random.normal(0, 0.2)
        for at, (device, level) in enumerate(zip(devices, levels, strict=True)):
            if packet := device.push(level):
                last, count = client.publish(f"covey/up/{at}", packet, qos=1), count + 1
        last.wait_for_publish()
    disconnect(client)
    return count


def main(folder, readings):
    rules = "\nuser fleet\ntopic write covey/up/+\n"
    with Mosquitto(folder, ["fog", "fleet"], rules) as broker:
        fog = start_fog(broker, out := folder / "fog")
        fog.terminate(), fog.wait()
        total = fill(broker, readings)
        fog = start_fog(broker, out)
        try:
            start, used, done = time.perf_counter(), sum(fog.cpu_times()[:2]), 0
            while done < total:
                assert fog.poll() is None
                time.sleep(0.05)
                count = json.loads((out / "fog.json").read_text())["counts"].get("packets", 0)
                if count != done:
                    done, seconds = count, time.perf_counter() - start
                    print(f"{done:,} messages, {fog.memory_info().rss / 1e6:.0f} MB")
            used = sum(fog.cpu_times()[:2]) - used
        finally:
            fog.terminate(), fog.wait()
    # The count is saved every two seconds, so the first figure errs on the low side.
    print(
        f"{total / seconds:,.0f} messages a second; {total / used:,.0f} a second of the fog's CPU"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=int, default=600)
    with TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().readings)
