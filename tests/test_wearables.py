"""From a wearable's files to windows."""

import io
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import covey
from covey import CoveyError
from covey.data.loading import load_clients
from covey.data.preparing import Preparer
from covey.errors import UnreadableError

SECOND = {"rate": 10, "window": 1.0, "step": 0.5}
OWN = {"pattern": "{person}/{label}_{sensor}.csv", "sensors": ["acc", "gyro"], "time": "t"}


def load(format, signal=None, split=None, **data):
    settings = {"data": {"format": format, "path": "data"} | data, "signal": signal or {}}
    return load_clients(covey.load(settings | {"split": split or {"kind": "none"}}), {}, 2)


def windows(loaded, client, split="train"):
    samples = loaded.clients[client][split]
    return samples.x["x"], samples.y.tolist()


def unlabelled(loaded, path):
    return Preparer(loaded.experiment.data, loaded.experiment.signal)(Path(path))


def save(name, rows, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(name, rows, **options)


def table(name, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(name, index=False)


def hapt(sessions=((1, 1), (2, 1), (3, 2), (4, 2))):
    """Each reading is its row number, plus a fraction for its session."""
    labels = []
    for session, person in sessions:
        rows = np.arange(1, 601)[:, None] + np.full(3, session / 16)
        for sensor, sign in (("acc", 1), ("gyro", -1)):
            save(f"data/RawData/{sensor}_exp{session:02}_user{person:02}.txt", sign * rows)
        bouts = ((5, 11, 202), (7, 203, 340), (4, 341, 468))
        labels += [(session, person, *bout) for bout in bouts]
    save("data/RawData/labels.txt", labels, fmt="%d")


def test_hapt_windows_lie_inside_the_rows_of_one_label():
    hapt()
    x, y = windows(load("hapt", only={"session": 1}), "1")
    assert y == ["STANDING", "STANDING", "SITTING"]
    np.testing.assert_allclose(x[:, 0, [0, -1]] - 1 / 16, [[11, 138], [75, 202], [341, 468]])
    np.testing.assert_array_equal(x[:, 3:], -x[:, :3])
    assert "STAND_TO_SIT" in windows(load("hapt", transitions=True), "1")[1]
    assert windows(load("hapt", sensors=["gyro"]), "2")[0].shape == (6, 3, 128)
    assert set(windows(load("hapt", only={"label": "SITTING"}), "2")[1]) == {"SITTING"}


def test_new_labels_are_not_hidden_by_the_cache():
    hapt()
    load("hapt")
    save("data/RawData/labels.txt", [(1, 1, 6, 1, 128)], fmt="%d")
    loaded = load("hapt")
    assert windows(loaded, "1")[1] == ["LAYING"]
    assert list(loaded.findings.skipped.values()) == ["none of its readings has a label"] * 3


def test_last_is_each_clients_own_latest_and_a_lone_session_trains():
    hapt([(8, 1), (9, 1), (10, 1), (2, 2), (3, 2), (4, 3)])
    loaded = load("hapt", split={"holdout": {"session": "last"}, "validation": 0})
    found = {
        name: {split: set((it.x["x"][:, 0, 0] % 1 * 16).round()) for split, it in own.items()}
        for name, own in loaded.clients.items()
    }
    assert found == {
        "1": {"train": {8, 9}, "test": {10}},
        "2": {"train": {2}, "test": {3}},
        "3": {"train": {4}},
    }


def test_a_person_tested_on_the_last_session_keeps_one_to_train_on():
    hapt()
    loaded = load(
        "hapt", split={"kind": "holdout", "holdout": {"session": "last"}, "validation": 0.99}
    )
    assert [set(own) for own in loaded.clients.values()] == [{"train", "test"}] * 2


def test_a_model_of_one_sensor_is_not_given_the_readings_of_another():
    hapt([(1, 1)])
    loaded = load("hapt", sensors=["gyro"])
    assert unlabelled(loaded, "data/RawData/acc_exp01_user01.txt").x.max() < 0
    for sensor in ("acc", "gyro"):
        table(f"data/ann/sit_{sensor}.csv", t=TIMES, x=TIMES)
    loaded = load("sensors", SECOND, **OWN | {"sensors": ["gyro"], "channels": "x"})
    with pytest.raises(UnreadableError, match="must name one of gyro"):
        unlabelled(loaded, "data/ann/sit_acc.csv")


def test_one_persons_files_alone_give_the_same_windows():
    hapt()
    split = {"holdout": {"session": "last"}}
    together = load("hapt", split=split)
    shutil.copytree("data/RawData", "own", ignore=shutil.ignore_patterns("*user01*"))
    alone = load("hapt", split=split, path="own")
    assert list(alone.clients) == ["2"]
    for side in together.clients["2"]:
        np.testing.assert_array_equal(windows(alone, "2", side)[0], windows(together, "2", side)[0])


def test_a_file_to_predict_on_finds_its_other_sensor_without_labels_or_torch():
    hapt()
    loaded = load("hapt")
    for sensor in ("acc", "gyro"):
        shutil.copy(f"data/RawData/{sensor}_exp01_user01.txt", f"{sensor}_today.txt")
    x = unlabelled(loaded, "acc_today.txt").x
    assert x.shape == (8, 6, 128)
    np.testing.assert_array_equal(unlabelled(loaded, "gyro_today.txt").x, x)
    script = (
        "import sys, pathlib; from covey.experiment.loading import load;"
        "from covey.data.preparing import Preparer; e = load('wearable-activity');"
        "Preparer(e.data, e.signal)(pathlib.Path('acc_today.txt'));"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    Path("gyro_today.txt").unlink()
    with pytest.raises(UnreadableError, match=r"gyro_today\.txt, is missing"):
        unlabelled(loaded, "acc_today.txt")


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("gyro_exp01_user01.txt", "1 2 3\n" * 599, "has 599 rows, so they cannot be aligned"),
        ("acc_exp01_user01.txt", "1 2\n" * 600, "2 columns, and not 3"),
        ("acc_exp01_user01.txt", "1 2 3\n1 2 x\n", "line 2: column 3 is 'x'"),
        ("labels.txt", "1 1 5 1 601", "rows 1 to 601, of 600"),
        ("labels.txt", "1 1 13 1 600", "the activity 13"),
        ("labels.txt", "1 1 5 1 300\n1 1 4 300 600", "two labels"),
    ],
)
def test_damage_in_hapt_is_named(name, text, reason):
    hapt([(1, 1)])
    Path("data/RawData", name).write_text(text)
    with pytest.raises(CoveyError, match=reason):
        load("hapt")


def test_uci_har_gives_back_its_rows_by_person_and_split():
    stream = np.random.default_rng(0).normal(size=(6, 2000)).astype(np.float32)
    starts = np.array([0, 64, 128, 500, 564, 900, 964])
    rows = np.stack([stream[:, at : at + 128] for at in starts])
    for split, shift, people in (("train", 0, [1] * 5 + [3] * 2), ("test", 1, [2] * 7)):
        folder = f"data/UCI HAR Dataset/{split}"
        names = [f"{it}_{axis}" for it in ("total_acc", "body_gyro", "body_acc") for axis in "xyz"]
        for channel, name in enumerate(names):
            save(f"{folder}/Inertial Signals/{name}_{split}.txt", rows[:, channel % 6] + shift)
        save(f"{folder}/subject_{split}.txt", people, fmt="%d")
        save(f"{folder}/y_{split}.txt", [5, 5, 4, 4, 4, 1, 1], fmt="%d")
    loaded = load("uci-har", split={"validation": 0})
    x, y = windows(loaded, "1")
    np.testing.assert_allclose(x, rows[:5], atol=1e-6)
    assert y == ["STANDING"] * 2 + ["SITTING"] * 3
    assert {name: list(own) for name, own in loaded.clients.items()} == {
        "1": ["train"],
        "2": ["test"],
        "3": ["train"],
    }
    assert not loaded.findings.damaged
    prepared = unlabelled(loaded, f"{folder}/Inertial Signals/body_gyro_y_test.txt")
    np.testing.assert_allclose(prepared.x, rows + 1, atol=1e-5)


def test_mhealth_leaves_out_the_null_class_and_chooses_channels():
    labels = np.repeat([0, 4, 0, 12], 128)
    rows = np.column_stack([np.tile(np.arange(23.0), (512, 1)), labels])
    save("data/mHealth_subject3.log", rows, delimiter="\t")
    save("new.log", rows[:, :23])
    loaded = load("mhealth", channels=["arm_acc", "ecg_2"])
    x, y = windows(loaded, "3")
    assert y == ["walking", "jumping"]
    assert x[0, :, 0].tolist() == [14, 15, 16, 4]
    assert unlabelled(loaded, "new.log").x.shape == (7, 4, 128)
    triads = load("mhealth", {"gravity": True}).experiment.signal.triads
    assert triads == [[1], [6, 9, 12], [15, 18, 21]]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def realworld(first, level):
    """Three seconds, in which x is the time and y a constant."""
    rows = (f"{n},{1435993159000 + ms},{ms / 1000},{level},0" for n, ms in enumerate(first))
    return "\n".join(["id,attr_time,attr_x,attr_y,attr_z", *rows])


def test_realworld_reads_the_releases_zip_files_and_aligns_their_clocks():
    (folder := Path("data/proband7/data")).mkdir(parents=True)
    for short, long, clock in (
        ("acc", "acc", range(0, 3000, 20)),
        ("gyr", "Gyroscope", range(507, 3507, 19)),
    ):
        members = {
            f"{long}_walking_{at}.csv": realworld(clock, len(at)) for at in ("chest", "shin")
        }
        (folder / f"{short}_walking_csv.zip").write_bytes(zipped(members | {"readMe": ""}))
        inner = {
            f"{short}_lying_{n}_csv.zip": zipped(
                {f"{long}_lying_{n}_chest.csv": realworld(clock, n)}
            )
            for n in (1, 2)
        }
        (folder / f"{short}_lying_csv.zip").write_bytes(zipped(inner))
    loaded = load("realworld", {"window": 2.0}, only={"position": "chest"})
    x, y = windows(loaded, "7")
    assert sorted(zip(y, x[:, 1, 0].tolist(), strict=True)) == [
        ("lying", 1),
        ("lying", 2),
        ("walking", 5),
    ]
    np.testing.assert_allclose(x[:, 0], x[:, 3], atol=1e-5)
    assert x[:, 0].min() >= 0.507
    assert unlabelled(loaded, folder / "gyr_walking_csv.zip").x[:, 1, 0].tolist() == [5]
    assert len(windows(load("realworld", {"window": 2.0}, path=folder), "7")[1]) == 4
    (folder / "gyr_walking_csv.zip").write_bytes(b"PK cut short")
    assert "not a whole zip" in str(load("realworld", {"window": 2.0}).findings.skipped)


def test_realworld_may_be_unpacked_once_or_twice():
    for short, long in (("acc", "acc"), ("gyr", "Gyroscope")):
        text = realworld(range(0, 3000, 20), 0)
        for n in (1, 2):
            inner = f"{short}_lying_csv/{short}_lying_{n}_csv"
            (folder := Path("data/proband2/data", inner)).mkdir(parents=True)
            (folder / f"{long}_lying_{n}_chest.csv").write_text(text)
            (archive := Path("data/proband1/data", f"{inner}.zip")).parent.mkdir(
                parents=True, exist_ok=True
            )
            archive.write_bytes(zipped({f"{long}_lying_chest.csv": text}))
    loaded = load("realworld")
    assert [windows(loaded, person)[1] for person in "12"] == [["lying"] * 2] * 2


@pytest.mark.parametrize("seed", range(5))
def test_sensors_at_any_rates_are_aligned_and_no_window_spans_a_gap_or_two_labels(seed):
    random = np.random.default_rng(seed)
    holes = random.uniform(5, 55, 2)
    change = random.uniform(20, 40)
    for sensor, rate, hole in (("acc", 17, holes[0]), ("gyro", 11, holes[1]), ("pulse", 1, 99)):
        t = random.uniform(0, 2) + np.cumsum(random.uniform(0.8, 1.2, 60 * rate)) / rate
        t = t[(t < hole) | (t > hole + 0.4)]
        label = {"what": np.where(t < change, "sit", "run")} if sensor == "gyro" else {}
        table(f"data/ann/{sensor}.csv", t=t + 1.7e9, v=t, **label)
    data = OWN | {"pattern": "{person}/{sensor}.csv", "sensors": ["acc", "gyro", "pulse"]}
    x, y = windows(load("sensors", SECOND, **data, channels="v", label="what"), "ann")
    assert len(x) > 95
    np.testing.assert_allclose(x, x[:, :1, :1] + np.arange(10) / 10 + np.zeros((3, 1)), atol=1e-4)
    first, last = x[:, 0, 0], x[:, 0, -1]
    assert not any(((first < hole + 0.4) & (last > hole)).any() for hole in holes)
    assert y == np.where(first < change, "sit", "run").tolist()
    assert y == np.where(last < change, "sit", "run").tolist()


def test_each_sensor_may_have_its_own_columns_unit_and_zero():
    t = np.arange(40) / 10
    table("data/ann/sit_acc.csv", t=t + 100, x=t)
    table("data/ann/sit_gyro.csv", millis=(t + 7) * 1000, turn=t)
    gyro = {"name": "gyro", "channels": "turn", "time": "millis", "time_unit": "ms"}
    data = OWN | {"channels": "x", "sensors": ["acc", gyro]}
    with pytest.raises(CoveyError, match="never run at the same time"):
        load("sensors", SECOND, **data)
    for more in ({"align": "start"}, {"sensors": ["acc", gyro | {"offset": 93}]}):
        loaded = load("sensors", SECOND, **data | more)
        x, _ = windows(loaded, "ann")
        np.testing.assert_allclose(x[:, 0], x[:, 1], atol=1e-5)
        assert covey.load(loaded.experiment) == loaded.experiment


def test_a_fast_sensors_hum_does_not_fold_down():
    t = np.arange(1000) / 100
    table("data/sit.csv", t=t, x=np.cos(2 * np.pi * 20 * t))
    loaded = load("sensors", SECOND, pattern="{label}.csv", client=[], time="t", channels="x")
    assert np.abs(windows(loaded, "all")[0][1:-1]).max() < 1e-5


def test_averaging_a_fast_sensor_does_not_delay_it():
    for sensor, rate in (("acc", 10), ("gyro", 20)):
        table(f"data/ann/sit_{sensor}.csv", t=(t := np.arange(6 * rate) / rate), x=t)
    x, _ = windows(load("sensors", SECOND, **OWN, channels="x"), "ann")
    np.testing.assert_allclose(x[1:, 1], x[1:, 0], atol=1e-5)


def test_readings_that_come_in_bursts_are_not_averaged_away():
    rows = np.arange(500)
    table("data/sit.csv", t=rows // 5 / 10 + rows % 5 / 1000, x=np.cos(2 * np.pi * 2.5 * rows / 50))
    loaded = load("sensors", pattern="{label}.csv", client=[], time="t", channels="x")
    assert windows(loaded, "all")[0].std() > 0.5


def test_sensors_in_one_table_may_leave_blanks_in_each_others_rows():
    t = np.arange(201) / 20
    acc, gyro, pulse = (np.where(np.arange(201) % n == at, t, np.nan) for n, at in SHARED_ROWS)
    table("data/a.csv", t=t, ax=acc, ay=-acc, g=gyro, bpm=pulse, what=np.where(t < 5, "a", "b"))
    data = {"pattern": "*.csv", "client": [], "time": "t", "label": "what"}
    loaded = load("sensors", SECOND, **data, channels=["ax", "ay", "g", "bpm"])
    x, y = windows(loaded, "all")
    assert len(x) > 12
    ramps = x[:, :1, :1] + np.arange(10) / 10
    np.testing.assert_allclose(x, ramps * np.array([[1], [-1], [1], [1]]), atol=1e-5)
    assert all(y == np.where(x[:, 0, at] < 5, "a", "b").tolist() for at in (0, -1))
    assert not loaded.findings.damaged


SHARED_ROWS = ((2, 0), (2, 1), (20, 0))
TIMES = np.arange(60) / 10
DATES = pd.Timestamp("2024-03-31 00:59:58") + pd.to_timedelta(np.arange(60) * 100, "ms")


@pytest.mark.parametrize(
    ("times", "order", "data"),
    [
        (TIMES, slice(None, None, -1), {}),
        (TIMES, np.random.default_rng(0).permutation(60), {}),
        (np.arange(60) * 10**8 + 17 * 10**17, slice(None), {"time_unit": "ns"}),
        (DATES, slice(None), {}),
        (DATES.tz_localize("UTC").tz_convert("Europe/Paris"), slice(None), {}),
        (DATES.strftime("%d.%m.%Y %H:%M:%S,%f"), slice(None), {}),
        (DATES.strftime("%H:%M:%S.%f"), slice(None), {}),
        (np.floor(TIMES), slice(None), {}),
        (np.floor(TIMES), slice(None, None, -1), {}),
        ((DATES - pd.Timedelta(hours=1)).strftime("%H:%M:%S.%f"), slice(None), {}),
        (TIMES * 0, slice(None), {"time": None, "rate": 10}),
    ],
    ids=[
        "newest first",
        "shuffled",
        "ns",
        "dates",
        "summer time",
        "day first",
        "no day",
        "whole seconds",
        "whole seconds, newest first",
        "past midnight",
        "a rate",
    ],
)
def test_clocks_as_devices_write_them(times, order, data):
    table("data/sit.csv", t=times[order], x=TIMES[order])
    settings = {"pattern": "{label}.csv", "client": [], "time": "t", "channels": "x"} | data
    x, _ = windows(load("sensors", SECOND, **settings), "all")
    np.testing.assert_allclose(x[:, 0], np.arange(11)[:, None] / 2 + TIMES[:10], atol=1e-4)


def test_one_table_may_hold_many_people():
    t = np.tile(TIMES, 2)
    table("data/all.csv", person=np.repeat(["ann", "bo"], 60), t=t, x=np.arange(120), what="sit")
    data = {"pattern": "*.csv", "time": "t", "channels": "x", "label": "what"}
    with pytest.raises(CoveyError, match="starts again at reading 61"):
        load("sensors", SECOND, **data, client=[])
    loaded = load("sensors", SECOND, {"holdout": {"person": "bo"}}, **data, fields="person")
    assert windows(loaded, "bo", "test")[0].min() == 60
    assert len(unlabelled(loaded, "data/all.csv").x) == 22


def test_a_sensor_whose_times_are_in_another_unit_is_not_taken_for_a_slow_one():
    table("data/ann/sit_acc.csv", t=TIMES, x=TIMES)
    table("data/ann/sit_gyro.csv", t=TIMES * 1000, x=TIMES)
    with pytest.raises(CoveyError, match=r"gyro lasts 6000 s and acc only 6 s.*own time_unit"):
        load("sensors", SECOND, **OWN, channels="x")


def test_counted_rows_begin_anew_in_each_recording_of_a_file():
    for sensor, first in (("acc", 30), ("gyro", 34)):
        x = np.concatenate([TIMES[:first], TIMES])
        table(f"data/sit_{sensor}.csv", person=["ann"] * first + ["bo"] * 60, x=x)
    data = OWN | {"pattern": "{label}_{sensor}.csv", "time": None, "rate": 10, "channels": "x"}
    x, _ = windows(load("sensors", SECOND, **data, fields="person"), "bo")
    np.testing.assert_allclose(x[:, 0], x[:, 1], atol=1e-5)


@pytest.mark.parametrize("in_path", [False, True])
def test_the_positions_of_one_performance_fall_on_one_side(in_path):
    trials = np.repeat(np.arange(12), 10)
    rows = pd.DataFrame({"trial": trials, "t": np.tile(TIMES[:10], 12), "x": trials})
    arm, hip = (rows.assign(position=at) for at in ("arm", "hip"))
    files = {"sit_arm": arm, "sit_hip": hip} if in_path else {"sit_all": pd.concat([arm, hip])}
    for name, own in files.items():
        table(f"data/{name}.csv", **own)
    data = {"pattern": "{label}_*.csv", "fields": ["trial", "position"]}
    if in_path:
        data = {"pattern": "{label}_{position}.csv", "fields": "trial"}
    loaded = load("sensors", SECOND, {"test": 0.5}, **data, client=[], time="t", channels="x")
    for side in ("train", "test"):
        assert set(np.unique(windows(loaded, "all", side)[0], return_counts=True)[1]) == {20}


@pytest.mark.parametrize("format", ["mhealth", "sensors"])
def test_the_recipe_takes_other_formats_by_overrides_alone(format):
    random = np.random.default_rng(0)
    for person in (1, 2):
        rows = np.column_stack([random.normal(size=(256, 23)), np.repeat([1, 4], 128)])
        save(f"data/mHealth_subject{person}.log", rows, delimiter=" ")
    changes = {"data.format": format, "split.holdout": {"person": 2}, "signal.window": 1.0}
    if format == "sensors":
        changes |= {"data.pattern": "mHealth_subject{person}.log", "data.header": False}
        changes |= {"data.channels": [1, 2, 3], "data.rate": 50, "data.label": 24}
        changes["signal.triads"] = [[1]]
    loaded = load_clients(covey.load("wearable-activity", changes | {"data.path": "data"}), {}, 1)
    channels = 8 if format == "sensors" else 46
    assert windows(loaded, "2", "test")[0].shape == (8, channels, 50)


def test_a_table_of_intervals_labels_fused_sensors():
    table("data/ann/a_acc.csv", t=TIMES + 50, x=TIMES)
    table("data/ann/a_gyro.csv", t=TIMES + 51, x=TIMES)
    table("data/labels.csv", file=["a_acc"], start=[2], end=[3.5], label=["sit"])
    data = OWN | {"pattern": "{person}/*_{sensor}.csv", "labels": "labels.csv", "channels": "x"}
    x, y = windows(load("sensors", SECOND, **data), "ann")
    assert (x[:, 0, 0].tolist(), y) == ([2.0, 2.5], ["sit", "sit"])


@pytest.mark.parametrize(
    ("data", "signal", "message"),
    [
        ({"channels": None}, {}, "data.channels is needed for the sensor acc"),
        ({"channels": ["x", "t"]}, {}, "cannot hold the column of times"),
        ({"channels": "y"}, {}, "has no column 'y'"),
        ({"rate": 10}, {}, "not both"),
        ({"sensors": None}, {}, "go together"),
        ({"sensors": ["acc", "mag"]}, {}, r"sit_mag\.csv, is missing"),
        ({"label": "what"}, {}, "no effect beside data.label"),
        ({"time_unit": None}, {}, "set data.time_unit"),
        ({}, {"gravity": True}, "needs an accelerometer"),
        ({}, {"gravity": True, "triads": [[1]]}, "needs 3 channels"),
        ({}, {"triads": [[1]]}, "no effect without gravity"),
    ],
)
def test_bad_settings_are_named(data, signal, message):
    for sensor in ("acc", "gyro"):
        table(f"data/ann/sit_{sensor}.csv", t=TIMES * 1000, x=TIMES)
    with pytest.raises(CoveyError, match=message):
        load("sensors", SECOND | signal, **OWN | {"channels": "x", "time_unit": "ms"} | data)
