"""From captures of any format to labelled windows: amplitudes, intervals, classes and inspect."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from capture_files import ANNA, BEN, FORMATS, capture

import covey
from covey import CoveyError
from covey.cli.inspecting import show_inspection
from covey.data.loading import load_clients
from covey.data.readers import amplitudes
from covey.errors import UnreadableError
from covey.experiment.data_settings import Data

VALUES = np.array([[1.5, 2.25], [3.5, 4.25], [5.5, 6.25]])


def load(data, **tables):
    data = {"path": "data", "client": [], "pattern": "{label}_{n}.*"} | data
    signal = {"features": "amplitude", "rate": 10, "window": 1} | tables.pop("signal", {})
    settings = {"data": data, "signal": signal, "split": {"kind": "none"}} | tables
    return load_clients(covey.load(settings), {}, 1)


def write(name, content):
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(path, **settings):
    return amplitudes.read(Path(path), Data(format="amplitudes", pattern="*", **settings))


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("Title\n\nt,a,b\n7,1.5,2.25\n7.5,3.5,4.25\n8,5.5,6.25\n", {"time": "T"}),
        ("a;t;b\n1,5;0;2,25\n3,5;500;4,25\n5,5;1000;6,25\n", {"time": "t", "time_unit": "ms"}),
        (",0,1\n0,1.5,2.25\n1,3.5,4.25\n2,5.5,6.25\n", {"rate": 2}),
        ("a,b,note\n1.5,2.25,x\n3.5,4.25,\n5.5,6.25,y\n", {"rate": 2, "ignore": "note"}),
        ("1.5 2.25\n3.5 4.25\n5.5 6.25\n", {"rate": 2, "header": False}),
        ("0,1.5,2.25\n0.5,3.5,4.25\n1,5.5,6.25\n", {"time": 1, "header": False}),
    ],
)
def test_amplitude_tables(text, settings):
    found = read(write("a.csv", text), **settings)
    assert (found.times.tolist(), found.values.tolist()) == ([0, 0.5, 1], VALUES.tolist())


def test_amplitude_arrays():
    np.save("a.npy", -1j * VALUES)
    np.save("b.npy", np.c_[[0, 0.5, 1], VALUES])
    np.savez("c.npz", csi=VALUES, t=[0, 0.5, 1], rssi=[1, 2, 3])
    for found in (
        read("a.npy", rate=2),
        read("b.npy", time=1),
        read("c.npz", time="t", ignore="rssi"),
    ):
        assert (found.times.tolist(), found.values.tolist()) == ([0, 0.5, 1], VALUES.tolist())
    with pytest.raises(UnreadableError, match="has csi, t, rssi"):
        read("c.npz", rate=2)
    with pytest.raises(UnreadableError, match="not a whole"):
        read(write("cut.npy", Path("a.npy").read_bytes()[:-1]), rate=2)


@pytest.mark.parametrize(
    ("text", "settings", "reason"),
    [
        ("1.5,2\n3,4\n", {"rate": 2}, "data.header = false"),
        ("t,a\n0,1\n1,walk\n", {"time": "t"}, "line 3: a is 'walk'"),
        ("t,a\n1,1\n0,1\n", {"time": "t"}, "backwards at reading 2"),
    ],
)
def test_unsound_amplitude_tables(text, settings, reason):
    with pytest.raises(UnreadableError, match=reason):
        read(write("a.csv", text), **settings)


def test_a_blank_row_keeps_the_others_on_time():
    found = read(write("a.csv", "a,b\n,1\n1,2\nNaN,3\n4,5\n"), rate=1)
    assert (found.start, found.times.tolist()) == (1, [0, 2])


@pytest.mark.parametrize("name", FORMATS)
def test_inspect_shows_rates_gaps_and_transmitters_even_from_the_cache(name, capsys):
    ticks = np.arange(30) * 50_000 + 3_000_000 * (np.arange(30) > 24)
    write("sit_1.bin", capture(name, [ANNA] * 29 + [BEN], ticks.tolist()))
    write("sit_2.bin", capture("esp32" if name == "nexmon" else "nexmon"))
    fresh, cached = load({"format": name}), load({"format": name})
    assert fresh.findings == cached.findings
    assert "it seems to be" in cached.findings.skipped["sit_2.bin"]
    show_inspection(covey.Inspection.of(cached))
    shown = " ".join(capsys.readouterr().out.split())
    assert "sit_1.bin 29 4.4 20.0 1 3.05" in shown
    assert f"{ANNA} 29 1 1 {BEN} 1 1 0" in shown
    with pytest.raises(CoveyError, match=r"lasts 0\.0 s"):
        load({"format": name, "transmitter": BEN.upper()})


@pytest.fixture
def labelled():
    """Loads recordings of 10 s, whose values are their number and their time, under intervals."""
    Path("data/day").mkdir(parents=True)
    for number in range(10):
        np.save(f"data/day/r{number}.npy", np.c_[np.full(101, number), np.arange(101) / 10])

    def loaded(rows, data=None, **tables):
        write("labels.csv", "File,Start,End,Label\n" + "\n".join(rows))
        given = {"format": "amplitudes", "rate": 10, "pattern": "**/*", "labels": "labels.csv"}
        return load(given | (data or {}), **tables)

    return loaded


def test_a_window_takes_a_label_only_wholly_inside_one_interval(labelled):
    found = labelled(["day/r0.npy,4,6,sit", "r0,0.5,4,walk", "R0.npy,6,7.9,sit", "r1,0,0.9,sit"])
    samples = found.clients["all"]["train"]
    assert samples.x["x"][:, 1, 0].round(3).tolist() == [1, 2, 3, 4, 5, 6]
    assert samples.y.tolist() == ["walk"] * 3 + ["sit"] * 3
    assert "no window" in found.findings.skipped["day/r1.npy"]
    assert "no interval" in found.findings.skipped["day/r2.npy"]
    assert "labels.csv" not in found.findings.skipped | found.findings.ignored


def test_intervals_count_from_the_files_first_packet_whoever_sent_it():
    write("a.log", capture("esp32", [BEN] + [ANNA] * 21, [0, *range(10**6, 3 * 10**6 + 1, 10**5)]))
    rows = {"file": "a.log", "start": [0, 1, 2], "end": [1, 2, 3], "label": ["a", "b", "c"]}
    pd.DataFrame(rows).to_parquet("data/labels.parquet")
    found = load({"format": "esp32", "pattern": "*.log", "labels": "labels.parquet"})
    assert found.clients["all"]["train"].y.tolist() == ["b", "c"]


def test_splits_keep_recordings_with_several_labels_whole(labelled):
    rows = [f"r{n},{span}" for n in range(10) for span in ("0,5,walk", "5,10,sit")]
    data = labelled(rows, split={"kind": "recording"}).clients["all"]
    numbers = [number for it in data.values() for number in set(it.x["x"][:, 0, 0])]
    assert (len(data["test"]), sorted(numbers)) == (20, list(range(10)))
    with pytest.raises(CoveyError, match=r"one class a recording, but day/r0\.npy"):
        labelled(rows, evaluation={"unit": "recording"})
    labelled(rows, {"classes": {"*": "home"}}, evaluation={"unit": "recording"})


@pytest.mark.parametrize(
    ("rows", "data", "message"),
    [
        (["r11.npy,0,1,a"], {}, "line 2: file is 'r11.npy', which is none of the recordings"),
        (["r1,3,1,a"], {}, "line 2: end is '1'"),
        (["r1,,1,a"], {}, "line 2: start is ''"),
        (["r1,0,9,a", "r1,1,2,a", "r1,4,5,b"], {}, "line 4: start is '4', which is inside"),
        (["r1,0,1,Fall", "r2,0,1,fall."], {}, "spelled both"),
        (["r1,0,1,a"], {"pattern": "{label}/*"}, "has no effect beside data.labels"),
        (["r1,0,1,a"], {"labels": "none.csv"}, "there is no file"),
        (["r1,0,1,fall"], {"classes": {"fal": "x"}}, "no recording has the label 'fal'"),
        (["r1,0,1,a"], {"only": {"room": "x"}}, "data.only: data.pattern has no {room}"),
        (["r1,0,1,a"], {"time": "t"}, "not both"),
    ],
)
def test_unsound_labels_and_settings(labelled, rows, data, message):
    with pytest.raises(CoveyError, match=message):
        labelled(rows, data)


def test_classes_leave_the_split_as_it_was_and_only_chooses_files():
    Path("data").mkdir()
    for seed, name in enumerate(f"{it}_{n}" for it in ("fall", "sit", "walk") for n in range(10)):
        np.save(f"data/{name}.npy", np.full(11, seed))

    def tested(**data):
        found = load({"format": "amplitudes", "rate": 10} | data, split={"kind": "recording"})
        return found.clients["all"]["test"]

    plain, merged = tested(), tested(classes={"fall": "fall", "*": "other"})
    np.testing.assert_array_equal(plain.x["x"], merged.x["x"])
    assert merged.y.tolist() == ["fall"] * 2 + ["other"] * 4
    assert set(tested(classes={"sit": "rest"}).y) == {"fall", "rest", "walk"}
    assert set(tested(only={"label": ["sit", "walk"]}).y) == {"sit", "walk"}


def test_memory_follows_the_prepared_data_and_not_the_raw():
    def peak(count):
        for number in range(count):
            np.save(f"data/a_{number}.npy", np.full((2001, 100), number, np.float32))
            write(f"b_{number}.npy", bytes([number + 1]) * 800_000)  # unreadable, and as large
        tracemalloc.start()
        load({"format": "amplitudes", "rate": 2000, "cache": False})
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    Path("data").mkdir()
    peak(1)  # imports
    assert peak(20) < 1.2 * peak(2)
