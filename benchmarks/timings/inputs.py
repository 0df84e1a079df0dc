"""Data and finished runs that several cases share."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import support

import covey
from covey.data.simulator.home import write_captures

DENSE = {"name": "dense", "hidden": [128, 64], "dropout": 0}  # 17,000 parameters on 64 inputs


def new_folder() -> Path:
    """An empty folder, which goes when the benchmark ends."""
    return Path(tempfile.mkdtemp(dir=".")).absolute()


def clients(count: int, samples: int = 200, shape: tuple[int, ...] = (64,)) -> dict:
    """Clients of four classes, as tensors."""
    return support.blobs((samples,) * count, shape, classes=4)


def run(settings: dict, data: object, **arguments: object) -> covey.Result:
    """A run with default settings but for these, so on every core."""
    usual = {"rounds": 5, "device": "cpu", "model": DENSE}
    return covey.run(usual | settings, data=data, **{"out": new_folder()} | arguments)


@cache
def captures(times: int = 1) -> Path:
    """72 captures of 13 s in three rooms, or so many times as many."""
    folder = new_folder()
    if times == 1:
        write_captures(folder, trials=2)
        return folder
    for number in range(times):
        shutil.copytree(captures(), folder, dirs_exist_ok=True)
        for path in list(folder.glob("*/*/p?_0?.dat")):
            # Readers pass over the zeros that make a copy differ.
            path.write_bytes(path.read_bytes() + bytes(number + 1))
            path.rename(path.with_stem(path.stem.replace("_", f"_{number + 1}")))
    return folder


def capture_files(times: int) -> list[Path]:
    """The paths of those."""
    return sorted(captures(times).rglob("*.dat"))


@cache
def trained() -> covey.Result:
    """The `csi-activity` recipe, trained on the captures."""
    return covey.run("csi-activity", data=captures(), set={"rounds": 5}, out=new_folder())


@cache
def bundle() -> covey.Bundle:
    """Its export."""
    return covey.export(trained(), new_folder())


def streams(rows: int) -> dict[str, np.ndarray]:
    """So many readings in all, from ten devices."""
    noise = np.random.default_rng(0).normal(size=(10, rows // 10))
    readings = (100 + 20 * np.sin(np.arange(rows // 10) / 15) + noise).round(2)
    return {f"device-{number}": own for number, own in enumerate(readings)}


def write_streams(rows: int) -> Path:
    """The same as a table."""
    frame = pd.DataFrame(streams(rows)).melt(var_name="device", ignore_index=False)
    frame.to_csv("streams.csv", index_label="second")
    return Path("streams.csv")
