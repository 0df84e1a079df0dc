"""From a folder of captures to clients and splits."""

import shutil
import unicodedata

import numpy as np
import pytest

import covey
from covey import CoveyError
from covey.data.loading import load_clients
from covey.data.patterns import Pattern
from covey.data.readers import READERS

RAMP_READER = """
import numpy as np, covey
def read(content):
    times = np.array(content.split()[1:], float)
    return covey.Recording(times, times[:, None])
"""


# Motion features take most of a load's time, and nothing here depends on which are used.
PLAIN = {"signal.features": "amplitude", "signal.bands": 1}


def inspect(data, set=None):
    return covey.inspect("csi-activity", data=data, set=PLAIN | (set or {}))


def clients(folder, overrides=None):
    experiment = covey.load("csi-activity", PLAIN | {"data.path": folder} | (overrides or {}))
    return load_clients(experiment, {}, 2).clients


def fingerprints(found, split):
    return {row.tobytes() for data in found.values() if split in data for row in data[split].x["x"]}


@pytest.fixture
def copy(captures, tmp_path):
    return shutil.copytree(captures, tmp_path / "my captures")


@pytest.fixture
def ramps(tmp_path):
    """Loads recordings whose every value is its own time, so a window shows what it covers."""
    (tmp_path / "ramp.py").write_text(RAMP_READER)
    (tmp_path / "ramps").mkdir()

    def load(times, signal, split):
        for label in "ab":
            (tmp_path / f"ramps/{label}.txt").write_text(" ".join([label, *map(str, times)]))
        data = {"format": "custom", "reader": "ramp.py:read", "path": "ramps", "client": []}
        settings = {"data": data | {"pattern": "{label}.txt"}, "split": split}
        experiment = covey.load(settings | {"signal": {"features": "amplitude"} | signal})
        return load_clients(experiment, {}, 1).clients["all"]

    return load


@pytest.mark.parametrize(
    ("pattern", "name", "readings"),
    [
        ("{a}/{b}.dat", "x/y.z.dat", [{"a": "x", "b": "y.z"}]),
        ("{a}/{b}.dat", "x/y/z.dat", []),
        ("**/{a}/*.dat", "1/2/x/y.dat", [{"a": "x"}]),
        ("{a}/{a}_{b}.dat", "x/y_1.dat", []),
        ("run (1)+/{a}", "run (1)+/x", [{"a": "x"}]),
        ("{a}\\{b}.dat", "x/y.dat", [{"a": "x", "b": "y"}]),
        ("{n}_{label}", "07_sit_down", [{"n": "07", "label": "sit_down"}]),
        ("{a}_{b}", "x_y_z", [{"a": "x_y", "b": "z"}, {"a": "x", "b": "y_z"}]),
    ],
)
def test_patterns(pattern, name, readings):
    assert Pattern(pattern).readings(name) == readings


def test_recordings_stay_whole_and_in_proportion(captures):
    found = inspect(captures)
    assert len(found.clients) == 6
    for held in found.clients.values():
        assert sum(held.recordings.values()) == 18
        assert held.recordings["test"] in (3, 4)
    for data in clients(captures).values():
        test = data["test"]
        assert len(set(test.y)) == len(set(test.recording))  # a fifth of three is at most one
        assert not set(test.recording) & {*data["train"].recording, *data["validation"].recording}


def test_a_split_depends_only_on_the_seed_and_the_clients_own_files(captures, copy):
    shutil.rmtree(copy / "kitchen")
    everyone, fewer = clients(captures), clients(copy, {"split.validation": 0.3})
    assert fingerprints(fewer, "test") == fingerprints({k: everyone[k] for k in fewer}, "test")
    assert fingerprints(clients(captures, {"seed": 1}), "test") != fingerprints(everyone, "test")


def test_holdout_makes_test_only_clients(captures):
    found = clients(captures, {"split.holdout": {"room": ["kitchen", "bedroom"]}})
    assert {name: list(data) for name, data in found.items() if "p1" in name} == {
        "bedroom/p1": ["test"],
        "kitchen/p1": ["test"],
        "living-room/p1": ["train", "validation"],
    }


def test_holding_out_two_fields_trains_on_neither(captures):
    found = clients(captures, {"split.holdout": {"room": "kitchen", "person": "p1"}})
    assert {name: "test" in data for name, data in found.items()} == {
        "bedroom/p2": False,
        "kitchen/p1": True,
        "living-room/p2": False,
    }


def test_given_splits_take_the_usual_spellings(copy):
    for room, split in (("bedroom", "Training"), ("kitchen", "val"), ("living-room", "TEST")):
        (copy / room).rename(copy / split)
    pattern = "{split}/{label}/{person}_*.dat"
    overrides = {"data.pattern": pattern, "data.client": "person", "split.kind": "given"}
    held = inspect(copy, set=overrides).clients["p1"]
    assert held.recordings == {"train": 18, "validation": 18, "test": 18}


def test_no_reading_reaches_two_sides_of_a_time_split(ramps):
    signal = {"rate": 1, "window": 5, "step": 1, "rolling_mean": 3}
    data = ramps(range(100), signal, {"kind": "time", "test": 0.2, "validation": 0.2})
    covered = {split: (it.x["x"].min(), it.x["x"].max()) for split, it in data.items()}
    # A value of t is the mean of the readings t - 1, t and t + 1.
    assert covered == {"train": (0, 58), "validation": (61, 78), "test": (81, 98)}


def test_windows_are_in_seconds_and_span_no_gap(ramps):
    times = [0, 0.3, 0.9, 1.5, 2.5, 3.5, 100, 101, 101.6]
    windows = ramps(times, {"rate": 2, "window": 2}, {"kind": "none"})["train"].x["x"][:3, 0]
    expected = [[0, 0.5, 1, 1.5], [2, 2.5, 3, 3.5], [100, 100.5, 101, 101.5]]
    np.testing.assert_allclose(windows, expected, rtol=1e-6)


def test_bad_files_are_counted_and_named(copy):
    folder = copy / "bedroom/walk"
    whole = (folder / "p1_01.dat").read_bytes()
    (folder / "p1_01.dat").write_bytes(whole[:-50])
    (folder / "p1_04.dat").write_bytes(b"")
    (folder / "p1_05.dat").write_bytes(whole[:5000])
    (folder / "p1_06.dat").write_text("not a capture")
    (folder / "p1_01_copy.dat").write_bytes(whole)
    (copy / "notes.txt").write_text("hello")
    findings = inspect(copy).findings
    reasons = {name.split("/")[-1]: why for name, why in findings.skipped.items()}
    assert reasons.keys() == {"p1_04.dat", "p1_05.dat", "p1_06.dat", "p1_01_copy.dat"}
    assert "empty" in reasons["p1_04.dat"]
    assert "less than signal.window" in reasons["p1_05.dat"]
    assert "ambiguous" in reasons["p1_01_copy.dat"]
    assert list(findings.damaged) == ["bedroom/walk/p1_01.dat"]
    assert list(findings.ignored) == ["notes.txt"]


def test_a_folder_as_systems_leave_it_gives_the_same_data(captures, copy):
    (copy / ".DS_Store").write_text("x")
    (copy / "bedroom/walk/._p1_01.dat").write_text("x")
    shutil.copytree(copy / "bedroom", copy / "__MACOSX")
    (copy / "bedroom/loop").symlink_to(copy)
    messy, clean = (inspect(folder) for folder in (copy, captures))
    assert (messy.clients, messy.findings) == (clean.clients, clean.findings)


def test_accents_match_however_they_were_saved(copy):
    (copy / "kitchen").rename(copy / unicodedata.normalize("NFD", "séjour"))
    assert list(clients(copy, {"split.holdout.room": "séjour"})["séjour/p1"]) == ["test"]


@pytest.mark.parametrize("old", ["kitchen/fall", "kitchen/fall/p1_01.dat"])
def test_two_spellings_of_one_name_are_one(copy, old):
    before = inspect(copy)
    (copy / old).rename((copy / old).with_name((copy / old).name.capitalize()))
    after = inspect(copy)
    assert (after.classes, after.findings.fields) == (before.classes, before.findings.fields)


def test_a_copy_of_a_training_file_is_never_scored(copy):
    shutil.copy(copy / "bedroom/walk/p1_01.dat", copy / "kitchen/walk/p2_09.dat")
    overrides = {"split.holdout.room": "kitchen"}
    skipped = inspect(copy, set=overrides).findings.skipped
    assert "copy of bedroom/walk/p1_01.dat" in skipped["kitchen/walk/p2_09.dat"]


def test_copies_within_a_client_stay_together(copy):
    for file in list(copy.glob("*/*/*.dat")):
        shutil.copy(file, file.with_name(file.name.replace("_0", "_1")))
    found = clients(copy)
    assert not fingerprints(found, "train") & fingerprints(found, "test")
    assert sum(len(it.units()[0]) for data in found.values() for it in data.values()) == 216


def test_the_cache_is_keyed_on_content_and_settings(copy, tmp_path, monkeypatch):
    calls, read = [], READERS["intel5300"]
    monkeypatch.setitem(READERS, "intel5300", lambda content: calls.append(1) or read(content))

    def reads(overrides=None):
        calls.clear()
        return inspect(copy, set=overrides).clients, len(calls)

    first, count = reads()
    assert (count, reads()) == (108, (first, 0))
    assert reads({"seed": 3})[1] == 0
    for entry in (tmp_path / ".cache/prepared").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    assert reads() == (first, 108)
    file = copy / "bedroom/walk/p1_01.dat"
    file.write_bytes(file.read_bytes()[215:])
    assert reads()[1] == 1
    assert reads({"signal.step": 2})[1] == 108


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"data.pattern": "{room}/{label}/{person}.csv"},
            "matches no file.*bedroom/fall/p1_01.dat",
        ),
        ({"data.pattern": "{room}/*/{person}_*.dat"}, "needs a {label}"),
        ({"data.pattern": "{room/{label}"}, "is not a field"),
        ({"data.client": ["rom"]}, "Did you mean 'room'"),
        ({"split.holdout.room": "kichen"}, "room = 'kichen'. Did you mean 'kitchen'"),
        ({"split.holdout.floor": "1"}, "no field 'floor'"),
        ({"split.holdout.person": ["p1", "p2"]}, "nothing to train on"),
        ({"split.kind": "time"}, "nothing to (test|train) on"),
        ({"signal.window": 60}, "None of the 108 recordings.*less than signal.window"),
        ({"data.path": "nowhere"}, "nowhere is not a folder"),
    ],
)
def test_mistakes_name_the_key(captures, overrides, message):
    with pytest.raises(CoveyError, match=message):
        clients(captures, overrides)


def test_what_several_receivers_heard_at_once_stays_on_one_side(captures):
    overrides = {"data.pattern": "{rx}/{label}/{person}_{trial}.dat", "data.client": "rx"}
    tested = [set(data["test"].recording) for data in clients(captures, overrides).values()]
    assert tested[0] == tested[1] == tested[2] != set()
