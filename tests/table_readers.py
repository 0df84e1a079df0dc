"""Every reader of text. Each saves a small table, reads it, and returns that with the truth."""

import io

import numpy as np
import pandas as pd
from capture_files import channel, esp32

import covey
from covey.data.findings import Findings
from covey.data.images import finding
from covey.data.loading import load_clients
from covey.data.samples import join
from covey.errors import CoveyError
from covey.filtering import lines, recordings
from covey.filtering.columns import Layout
from covey.inference.forecasting import forecasts
from covey.inference.live.tables import Tables

ROWS = 40
X = np.arange(ROWS) * 123.25 - 500.5
Y = np.arange(ROWS) / 8
START = pd.Timestamp("2024-01-13")
SECONDS = START + pd.to_timedelta(np.arange(ROWS) + 13 * 3600 - 20, "s")
HOURS = START + pd.to_timedelta(np.arange(24 * 9), "h")
LOAD = 1000.25 + np.arange(len(HOURS))
LABELS = pd.Categorical(["assis", "couché"]).repeat(ROWS // 2)
SITES = pd.Categorical(["Zoë", "north"] * (ROWS // 2))
RAW = {"features": "amplitude", "rate": 1, "window": 10.0, "step": 10.0, "max_gap": 2}


def experiment(save, data, **tables):
    cached = {} if data["format"] in ("table", "boxes") else {"cache": False}
    data = {"path": save.folder} | cached | data
    return covey.load({"data": data, "split": {"kind": "none"}} | tables)


def samples(save, data, **tables):
    found = load_clients(experiment(save, data, **tables), {}, 1)
    assert not (found.findings.skipped or found.findings.damaged)
    return list(found.clients), join([own["train"] for own in found.clients.values()])


def readings(found):
    """Windows that follow each other, as `[rows, channels]` again."""
    return found.x["x"].transpose(0, 2, 1).reshape(-1, found.x["x"].shape[1])


def meters(save, **data):
    save(
        "meters/été.csv", pd.DataFrame({"site": SITES[[0] * len(LOAD)], "time": HOURS, "kW": LOAD})
    )
    series = {"time": "time", "load": "kW", "meter": "site"}
    clients, found = samples(save, {"format": "table"} | data, series=series)
    times = pd.to_datetime(found.loads["time"][-99:], unit="m")
    return [clients, found.loads["actual"][-99:], times], [["Zoë"], LOAD[-99:], HOURS[-99:]]


def forecast(save, **data):
    path = save("new.csv", pd.DataFrame({"time": HOURS, "kW": LOAD}))
    series = {"time": "time", "load": "kW", "minutes": 60}
    settings = experiment(save, {"format": "table"} | data, series=series, forecast={"horizon": 2})
    (found,) = forecasts([str(path)], settings, lambda x: np.zeros(len(x)), None)
    if isinstance(found, CoveyError):
        raise found
    return [[it.time for it in found]], [["2024-01-22 00:00", "2024-01-22 01:00"]]


def plain(save, **data):
    save("rows.csv", pd.DataFrame({"site": SITES, "x": X, "y": Y, "label": LABELS}))
    data |= {"format": "table", "client": "site"}
    clients, found = samples(save, data, columns={"label": "label", "features": ["x", "y"]})
    order = np.r_[0:ROWS:2, 1:ROWS:2]
    return [clients, found.x["x"], found.y], [["Zoë", "north"], np.c_[X, Y][order], LABELS[order]]


def intervals(save, **data):
    np.save(array := io.BytesIO(), X)
    save.write("séjour.npy", array.getvalue())
    rows = {"file": "séjour", "start": [0, 9.5, 19.5, 30], "end": [10, 20, 30, 40.5]}
    save("labels.csv", pd.DataFrame(rows).assign(label=LABELS[[0, 0, 0, -1]]))
    data |= {"format": "amplitudes", "pattern": "*.npy", "rate": 1, "labels": "labels.csv"}
    _, found = samples(save, data | {"client": []}, signal=RAW)
    return [readings(found)[:, 0], found.y], [X, LABELS[[0, 0, 0, -1]]]


def images(save, **data):
    names = [f"scans/côté {n}.png" for n in range(ROWS)]
    for name in names:
        save.write(name, b"")
    save("list.csv", pd.DataFrame({"file": names, "label": LABELS, "site": SITES}))
    found = finding.find(experiment(save, {"format": "images"} | data).data, Findings()).sources
    fields = [[it.fields[key].casefold() for it in found] for key in ("label", "site")]
    there = all(it.path.is_file() for it in found)
    return [[it.name for it in found], *fields, there], [names, LABELS, SITES.map(str.lower), True]


def boxes(save, **data):
    cells = [f"[{it / 8:g}, 0, 1, 1]" for it in Y]
    status = pd.Categorical(["clear", "blocked"]).repeat(ROWS // 2)
    save("street.csv", pd.DataFrame({"boxes": cells, "t": X, "blocked": status}))
    blockage = {"window": 1, "horizon": 1, "time": "t"}
    _, found = samples(save, {"format": "boxes", "client": []} | data, blockage=blockage)
    return [found.x["x"][:, 0, 0, 0], found.y], [Y[:-1] / 8, status[1:] == "blocked"]


SENSORS = {"format": "sensors", "pattern": "*/{person}.csv", "channels": ["x", "y"], "time": "t"}


def sensors(save, **data):
    save("day/Zoë.csv", pd.DataFrame({"t": SECONDS, "x": X, "y": Y, "what": LABELS}))
    clients, found = samples(save, SENSORS | {"label": "what"} | data, signal=RAW)
    return [clients, readings(found), found.y], [["Zoë"], np.c_[X, Y], LABELS[::10]]


def counted(save, **data):
    save("day/sit.csv", pd.DataFrame({"x": X, "y": Y}))
    data |= {"pattern": "*/{label}.csv", "time": None, "rate": 1, "client": []}
    return [readings(samples(save, SENSORS | data, signal=RAW)[1])], [np.c_[X, Y]]


AMPLITUDES = {"format": "amplitudes", "pattern": "{label}.csv", "rate": 1, "client": []}


def amplitudes(save, header=True, **data):
    save("sit.csv", pd.DataFrame({"a": X, "b": Y, "c": -Y}), header)
    _, found = samples(save, AMPLITUDES | {"header": header} | data, signal=RAW)
    return [readings(found)], [np.c_[X, Y, -Y]]


def bare_amplitudes(save, **data):
    return amplitudes(save, False, **data)


def esp32_log(save, **data):
    csi = channel(64)
    rows = [esp32(10**6 * n, csi).decode().strip().split(",") for n in range(10)]
    save("sit.csv", pd.DataFrame(rows).astype({23: float}), header=False)
    data |= {"format": "esp32", "pattern": "{label}.csv", "client": []}
    found = readings(samples(save, data, signal=RAW)[1])
    return [found], [np.tile(abs(csi[np.r_[-26:0, 2:27]]), (10, 1))]


AT_50_HZ = RAW | {"rate": 50, "window": 0.2, "step": 0.2}
TRIAD = pd.DataFrame(np.c_[X, Y, -Y])


def hapt(save, **data):
    save("RawData/acc_exp01_user01.txt", TRIAD, header=False)
    save("RawData/labels.txt", pd.DataFrame([[1, 1, 4, 1, 20], [1, 1, 5, 21, 40]]), header=False)
    _, found = samples(save, {"format": "hapt", "sensors": ["acc"]} | data, signal=AT_50_HZ)
    return [readings(found), found.y], [TRIAD, ["SITTING"] * 2 + ["STANDING"] * 2]


def mhealth(save, **data):
    rows = pd.DataFrame(np.tile(TRIAD, 8)).assign(label=4).drop(columns=23)
    save("mHealth_subject1.log", rows, header=False)
    _, found = samples(save, {"format": "mhealth", "channels": "chest_acc"} | data, signal=AT_50_HZ)
    return [readings(found), found.y], [TRIAD, ["walking"] * 4]


def uci_har(save, **data):
    rows = np.arange(3 * 128).reshape(3, 128) * 12.25
    for name in [f"{it}_{axis}" for it in ("total_acc", "body_gyro") for axis in "xyz"]:
        save(f"train/Inertial Signals/{name}_train.txt", pd.DataFrame(rows), header=False)
    for name, column in (("subject", [1, 1, 2]), ("y", [4, 5, 5])):
        save(f"train/{name}_train.txt", pd.DataFrame(column), header=False)
    clients, found = samples(save, {"format": "uci-har"} | data, signal={"features": "amplitude"})
    return [clients, found.x["x"][:, 5], found.y], [
        ["1", "2"],
        rows,
        ["SITTING", *["STANDING"] * 2],
    ]


def realworld(save, **data):
    columns = {"id": range(ROWS), "attr_time": 20 * np.arange(ROWS), "attr_x": X, "attr_y": Y}
    save("proband1/acc_lying_chest.csv", pd.DataFrame(columns).assign(attr_z=-Y))
    _, found = samples(save, {"format": "realworld", "sensors": ["acc"]} | data, signal=AT_50_HZ)
    return [readings(found)], [TRIAD]


def watched(path, settings):
    decoder, content = Tables(settings), path.read_bytes()
    parts = [
        it for at in range(0, len(content), 333) for it in decoder.feed(content[at : at + 333])
    ]
    parts += decoder.finish()
    if not parts:
        raise CoveyError(decoder.trouble)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def watch(save, **data):
    path = save("day/Zoë.csv", pd.DataFrame({"t": SECONDS, "x": X, "y": Y, "what": LABELS}))
    found = watched(path, experiment(save, SENSORS | data, signal=RAW))
    return found, [np.arange(ROWS), np.c_[X, Y]]


def watch_amplitudes(save, **data):
    path = save("sit.csv", pd.DataFrame({"a": X, "b": Y, "c": -Y}))
    return watched(path, experiment(save, AMPLITUDES | data, signal=RAW))[1:], [TRIAD]


GLUCOSE = pd.DataFrame({"who": SITES, "gl": X, "hr": Y})


def filter_replay(save, **options):
    path = save("ward/log.csv", GLUCOSE)
    found = recordings.read(path.parents[1], Layout(["gl", "hr"], "who", **options)).streams
    return [list(found), *found.values()], [["Zoë", "north"], np.c_[X, Y][::2], np.c_[X, Y][1::2]]


def filter_device(save, **options):
    path, layout = save("log.csv", GLUCOSE), Layout(["gl", "hr"], "who", **options)
    with path.open(encoding=options.get("encoding", "utf-8"), errors="replace") as source:
        return [list(lines.read(source, layout, "north")[1])], [np.c_[X, Y][1::2]]


TABLES = [meters, forecast, plain, intervals, images, boxes, sensors, counted, amplitudes]
LAYOUTS = [bare_amplitudes, esp32_log, hapt, mhealth, uci_har, realworld]
STREAMS = [watch, watch_amplitudes, filter_device]
READERS = [*TABLES, filter_replay, *LAYOUTS, *STREAMS]
DATED = [meters, forecast, sensors, watch]


def check(found, truth):
    for one, other in zip(found, truth, strict=True):
        if (other := np.asarray(other)).dtype.kind == "f":
            np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-4)
        else:
            np.testing.assert_array_equal(np.asarray(one), other)
