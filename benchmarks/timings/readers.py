"""From files to samples, through `covey.inspect` with an empty cache."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cameras
import capture_files
import meters
import numpy as np
import pandas as pd
import pictures
import support

import covey
from timings import Case, Work, inputs

Writer = Callable[[int], dict]
"""Writes so many of something under `data/`, and returns the settings that read them."""


def reading(write: Writer, count: int, times: int) -> Work:
    """Write the files, and return the work of reading them."""
    Path("data").mkdir()
    settings = write(count * times)

    def work() -> None:
        os.environ["COVEY_CACHE"] = str(inputs.new_folder())
        assert not covey.inspect(settings, data="data").findings.skipped

    return work


def preparing(cached: bool, times: int) -> Work:
    """The recipe's reading and signal steps, on many short captures."""
    settings, folder = {"data.cache": cached}, inputs.captures(times)
    work = partial(covey.inspect, "csi-activity", data=folder, set=settings)
    if cached:
        work()
    return work


def capture(format: str, packets: int) -> dict:
    Path("data/walk.dat").write_bytes(capture_files.capture(format, [capture_files.ANNA] * packets))
    return _recordings({"format": format, "pattern": "{label}.dat", "client": []})


def amplitudes(rows: int) -> dict:
    np.savetxt("data/walk.csv", _noise(rows, 30), "%.3f", ",")
    data = {"format": "amplitudes", "pattern": "{label}.csv", "rate": 20, "header": False}
    return _recordings(data | {"client": []})


def npz(clients: int) -> dict:
    support.write_npz("data", inputs.clients(clients))
    return {}


def table(suffix: str, rows: int) -> dict:
    frame = pd.DataFrame(_noise(rows, 10)).add_prefix("x").assign(label=np.arange(rows) % 3)
    save = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}[suffix]
    save(f"data/site.{suffix}", index=False)
    return {"data": {"format": "table", "client": []}, "columns": {"label": "label"}}


def meter_days(days: int) -> dict:
    meters.save(meters.readings(days, minutes=30), "data/meter.csv")
    return meters.settings(forecast={"holidays": "GB"})


def many_meters(count: int) -> dict:
    frames = [meters.readings(seed=number).assign(meter=f"m{number}") for number in range(count)]
    meters.save(pd.concat(frames), "data/meters.csv")
    return meters.settings(data={"client": "meter"}, series={"meter": "meter"})


def hapt(rows: int) -> dict:
    for sensor in ("acc", "gyro"):
        np.savetxt(f"data/{sensor}_exp01_user01.txt", _noise(rows, 3), "%.6f")
    bouts = [(1, 1, 1 + at // 1000 % 6, at + 1, at + 1000) for at in range(0, rows, 1000)]
    np.savetxt("data/labels.txt", bouts, "%d")
    return _recordings({"format": "hapt"})


def uci_har(windows: int) -> dict:
    (folder := Path("data/train/Inertial Signals")).mkdir(parents=True)
    for name in (f"{sensor}_{axis}" for sensor in ("total_acc", "body_gyro") for axis in "xyz"):
        rows = np.lib.stride_tricks.sliding_window_view(_noise(64 * windows + 64), 128)[::64]
        np.savetxt(folder / f"{name}_train.txt", rows, "%.6f")
    np.savetxt("data/train/y_train.txt", 1 + np.arange(windows) // 20 % 6, "%d")
    np.savetxt("data/train/subject_train.txt", 1 + np.arange(windows) // 100, "%d")
    return _recordings({"format": "uci-har"})


def mhealth(rows: int) -> dict:
    labelled = np.column_stack([_noise(rows, 23), 1 + np.arange(rows) // 1000 % 12])
    np.savetxt("data/mHealth_subject1.log", labelled, "%g", "\t")
    return _recordings({"format": "mhealth"})


def realworld(rows: int) -> dict:
    for short, long in (("acc", "acc"), ("gyr", "Gyroscope")):
        (folder := Path(f"data/proband1/data/{short}_walking_csv")).mkdir(parents=True)
        frame = _triad(rows, 1_435_993_159_000).add_prefix("attr_")
        frame.to_csv(folder / f"{long}_walking_chest.csv", index_label="id")
    return _recordings({"format": "realworld"})


def sensors(rows: int) -> dict:
    for sensor, start in (("acc", 0), ("gyro", 7)):
        _triad(rows, start).to_csv(f"data/walk_{sensor}.csv", index=False)
    data = {"format": "sensors", "pattern": "{label}_{sensor}.csv", "sensors": ["acc", "gyro"]}
    columns = {"time": "time", "time_unit": "ms", "channels": ["x", "y", "z"]}
    return _recordings(data | columns | {"client": []})


def images(suffix: str, count: int) -> dict:
    for number in range(count):
        path, pixels = f"data/{'ab'[number % 2]}/{number}.{suffix}", pictures.picture(number, 256)
        if suffix == "dcm":
            pictures.save_dicom(path, 16 * pixels.astype(np.uint16), bits=12)
        else:
            pictures.save(path, pixels, compress_level=1)
    return {"data": {"format": "images"}, "images": {"size": 64, "colour": "grey"}}


def boxes(windows: int) -> dict:
    cameras.write_windows("data/street.csv", windows, seed=0)
    columns = {"boxes": "unit1_bbox_*", "status": "blockage_final"}
    return {"data": {"format": "boxes", "pattern": "*.csv", "client": []}, "blockage": columns}


def frames(count: int) -> dict:
    cameras.write_frames("data/camera", count, seed=0)
    detector = {"onnx": cameras.write_yolo("yolo.onnx", "yolov8"), "objects": [2]}
    data = {"format": "frames", "pattern": "*/link.csv", "client": []}
    return {"data": data, "detector": detector, "split": {"kind": "none"}}


def _recordings(data: dict) -> dict:
    return {"data": data, "signal": {"features": "amplitude"}, "split": {"kind": "none"}}


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(10, 1, shape).round(4)


def _triad(rows: int, start: int) -> pd.DataFrame:
    columns = dict(zip("xyz", _noise(3, rows), strict=True))
    return pd.DataFrame({"time": start + 20 * np.arange(rows)} | columns)


_READERS: dict[str, tuple[int, str, Writer]] = {
    **{it: (500, "packets", partial(capture, it)) for it in capture_files.FORMATS},
    "amplitudes": (2000, "rows of 30", amplitudes),
    "npz": (20, "files of 200 samples", npz),
    "csv": (10_000, "rows of 11", partial(table, "csv")),
    "parquet": (10_000, "rows of 11", partial(table, "parquet")),
    "excel": (1000, "rows of 11", partial(table, "xlsx")),
    "one meter": (180, "days, half-hourly", meter_days),
    "many meters": (10, "meters of 28 days", many_meters),
    "hapt": (10_000, "rows", hapt),
    "uci-har": (100, "windows", uci_har),
    "mhealth": (5000, "rows", mhealth),
    "realworld": (10_000, "rows", realworld),
    "sensors": (10_000, "rows", sensors),
    "png": (50, "images, 256 a side", partial(images, "png")),
    "jpeg": (50, "images, 256 a side", partial(images, "jpg")),
    "dicom": (50, "images, 256 a side", partial(images, "dcm")),
    "boxes": (480, "windows", boxes),
    "frames": (50, "frames, with a tiny detector", frames),
}
CASES = [
    *(
        Case(f"read {name}", f"{count:,} {what}", partial(reading, write, count))
        for name, (count, what, write) in _READERS.items()
    ),
    Case("prepare captures", "72 of 13 s", partial(preparing, False)),
    Case("prepare cached captures", "72 of 13 s", partial(preparing, True)),
]
