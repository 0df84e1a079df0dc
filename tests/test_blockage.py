"""Box tables, windows and horizons, honest splits, the tracks model, and handovers."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from cameras import street, write_scenarios, write_table, write_windows
from support import run

import covey
from covey.data.blockage.source import read_unlabelled
from covey.data.loading import load_clients
from covey.devices.site import load_site
from covey.models.cameras import Tracks, follow
from covey.runs.folder import RunFolder
from covey.statistics.handover import Energy, Failures, federated, latency
from covey.statistics.holdings import SPLITS

A, B = [0.1, 0.2, 0.3, 0.6], [0.5, 0.2, 0.9, 0.4]


def loaded(header, rows, split=None, only=None, **blockage):
    write_table("t.csv", header, rows)
    data = {"format": "boxes", "path": "t.csv", "client": [], "only": only}
    settings = {"data": data, "blockage": blockage, "split": split or {"kind": "none"}}
    return load_clients(covey.load(settings), {}, 1)


def one_frame(*cells, **blockage):
    rows = [[cell, 0] for cell in cells]
    found = loaded(["box1", "blocked"], rows, boxes="box*", window=1, **{"max_boxes": 2} | blockage)
    return found.clients["all"]["train"].x["x"][:, 0]


def numbered(count, blocked=(), **columns):
    """A row for each frame, whose box says its number."""
    rows = [[[it / 100, 0, 1, 1], int(it in blocked)] for it in range(count)]
    extras = zip(*columns.values(), strict=True) if columns else [()] * count
    return ["boxes", "blocked", *columns], [[*a, *b] for a, b in zip(rows, extras, strict=True)]


def frames_of(samples):
    return np.round(samples.x["x"][:, :, 0, 0] * 100).astype(int).tolist()


def recipe(data="streets", **changes):
    return load_clients(covey.load("blockage", {"data.path": data} | changes), {}, 1)


@pytest.mark.parametrize(
    "cell",
    [
        [*B, *A] + [0] * 12,
        [*B, -1, *A, -1] + [0] * 10,
        [*A, 0.9, 2, *B, 0.8, 5],
        [B, A],
        " ".join(map(str, A + B)),
    ],
)
def test_every_spelling_of_boxes_gives_corners_and_centres_from_left_to_right(cell):
    np.testing.assert_allclose(one_frame(cell)[0], [[*A, 0.2, 0.4], [*B, 0.7, 0.3]], atol=1e-6)


def test_the_largest_boxes_are_kept_and_pixels_become_shares():
    speck = [0, 0, 10, 10]
    cell = [*speck, 100, 100, 300, 300, 500, 100, 900, 200]
    x = one_frame(cell, speck, [], frame_size=[1000, 500], min_area=0.001)
    np.testing.assert_allclose(x[0, :, :4], [A, B])
    assert not x[1:].any()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([100, 100, 300, 300], "line 3.*frame_size"),
        ([0.5, 0.5, 0.1, 0.1], "line 3.*corners, not sizes"),
        ("[0.1, 0.2, 0.3", "line 3.*not a list"),
        ("", r"line 3.*write \[\]"),
        ("[nan, 0, 1, 1]", "line 3.*not boxes"),
        ([0, 0, 0, 0, 0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.4, 0.4], "4 values or 6"),
    ],
)
def test_doubtful_boxes_are_refused(cell, message):
    with pytest.raises(covey.CoveyError, match=message):
        one_frame([], cell)


def test_shares_are_not_taken_for_pixels_nor_a_class_for_a_corner():
    with pytest.raises(covey.CoveyError, match=r"in shares of the frame.*frame_size"):
        one_frame([], A, frame_size=[960, 540])
    cells = [[0, it / 100, 0.4, 0.5, 0.6] for it in range(20)]
    with pytest.raises(covey.CoveyError, match="like a class"):
        one_frame(*cells)
    np.testing.assert_allclose(one_frame(*cells, box_values=5)[3, 0, :4], [0, 0.03, 0.4, 0.5])


def test_the_whole_table_settles_how_many_values_a_box_has():
    doubtful = [0, 0, 0, 0, 0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.4, 0.4]
    rows = [[cell, drive, 0] for drive, cell in (("a", doubtful), ("b", A)) for _ in range(2)]
    found = loaded(["boxes", "drive", "blocked"], rows, window=1, horizon=1, sequence="drive")
    first = found.clients["all"]["train"].x["x"][0, 0]
    np.testing.assert_allclose(first[:2, :4].ravel(), doubtful[4:])


def test_ready_windows_are_in_the_order_of_their_numbers_and_fuse_a_beam_for_each_frame():
    header = ["Box 10", "box_9", "box_8", "beam8", "beam9", "beam10", "blocked"]
    found = loaded(
        header, [[B, A, [], 1, 2, 3, "NLOS"]], boxes="box_*", window=2, beam="beam*", beams=4
    )
    samples = found.clients["all"]["train"]
    np.testing.assert_allclose(samples.x["x"][0, :, 0, [0, 6]], [[0.1, 0.5], [0.5, 0.75]])
    assert samples.y.tolist() == [1]


def test_a_window_is_labelled_by_the_frames_after_it():
    samples = loaded(*numbered(9, blocked=[5]), window=3, horizon=2).clients["all"]["train"]
    assert frames_of(samples) == [[0, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5], [4, 5, 6]]
    assert samples.y.tolist() == [0, 1, 1, 0, 0]


def test_no_window_or_horizon_spans_a_gap_or_two_sequences():
    header, rows = numbered(10, t=[0, 1, 2, 9, 10, 11, 12, 0, 1, 2], drive="aaaaaaabbb")
    found = loaded(header, rows[::-1], window=2, horizon=1, time="t", sequence="drive")
    assert sorted(frames_of(found.clients["all"]["train"])) == [[0, 1], [3, 4], [4, 5], [7, 8]]
    with pytest.raises(covey.CoveyError, match=r"blockage\.sequence"):
        loaded(header, rows, window=2, horizon=1, time="t")
    with pytest.raises(covey.CoveyError, match="both 'a' and 'A'"):
        loaded(*numbered(4, drive="aaAa"), window=1, horizon=1, sequence="drive")
    # With no times, the rows of another sequence are the gap.
    found = loaded(*numbered(9, drive="aaabbbaaa"), window=2, horizon=1, sequence="drive")
    assert sorted(frames_of(found.clients["all"]["train"])) == [[0, 1], [3, 4], [6, 7]]


def test_rows_that_are_not_chosen_leave_a_gap():
    table = numbered(9, sky="dddwwwddd")
    found = loaded(*table, only={"sky": "d"}, window=2, horizon=1)
    assert frames_of(found.clients["all"]["train"]) == [[0, 1], [6, 7]]


def test_users_who_share_boxes_at_the_same_times_stay_on_one_side():
    header, rows = numbered(60, t=range(60))
    users = {"a": rows[:30], "b": rows[15:45], "c": rows[45:]}
    rows = [[*row, user] for user, own in users.items() for row in own]
    split = {"kind": "recording", "test": 0.5, "validation": 0}
    found = loaded([*header, "user"], rows, split, window=2, horizon=1, time="t", sequence="user")
    assert sorted(map(len, found.clients["all"].values())) == [13, 28 + 28]


@pytest.mark.parametrize(
    ("unit", "first", "second"),
    [("dB", [-40, -70, 0], [-55, -200, 0]), ("linear", [1, 1e-3, 1], [10**-1.5, 0, 1])],
)
def test_power_counts_from_the_windows_strongest(unit, first, second):
    table = numbered(3, p1=first, p2=second)
    found = loaded(*table, window=2, horizon=1, power="p*", power_unit=unit)
    radio = found.clients["all"]["train"].x["x"][0, :, 0, 6:]
    np.testing.assert_allclose(radio, [[1, 0.75], [0.5, 0]], atol=1e-6)


def test_a_split_by_time_keeps_frames_and_horizons_apart():
    found = loaded(*numbered(100), {"test": 0.2, "validation": 0.1}, window=4, horizon=3)
    ranges = [np.array(frames_of(found.clients["all"][split])) for split in SPLITS]
    assert [(it.min(), it.max() + 3) for it in ranges] == [(0, 69), (70, 79), (80, 99)]


def test_decisions_follow_the_tables_own_rows():
    header, rows = numbered(4, t=range(4))
    experiment = loaded(header, rows, window=2, horizon=1, time="t").experiment
    path = write_table("new.csv", ["boxes", "t"], [[rows[it][0], it] for it in (2, 0, 3, 1)])
    x = read_unlabelled(experiment, path)["x"]
    assert np.round(x[:, :, 0, 0] * 100).tolist() == [[1, 2], [0, 0], [2, 3], [0, 1]]


def steps(samples):
    """Each pair of successive frames in which something moves."""
    pairs = (it[at : at + 2] for it in samples.x["x"] for at in range(7))
    return {pair.tobytes() for pair in pairs if (pair[0] != pair[1]).any()}


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_rows_stay_on_one_side(seed):
    write_scenarios("streets", 240)
    changes = {"seed": seed, "split.validation": 0.2}
    for data in recipe(**changes, **{"split.kind": "recording"}).clients.values():
        train, validation, test = (steps(data[split]) for split in SPLITS)
        assert test and not (train & test or train & validation or validation & test)
        assert sum(map(len, data.values())) == 240
    data = recipe(**changes, **{"split.kind": "random"}).clients["18"]
    assert steps(data["train"]) & steps(data["test"])


def test_rows_that_another_scenario_trains_on_are_not_scored():
    folder = write_scenarios("streets")
    shutil.copy(folder / "scenario18/future-5/series.csv", folder / "scenario20/future-5/copy.csv")
    found = recipe()
    assert not steps(found.clients["20"]["test"]) & steps(found.clients["18"]["train"])
    assert "were not scored" in found.findings.notes[0]


def test_a_share_of_the_training_data_leaves_the_other_splits_alone():
    write_scenarios("streets", 240)
    whole, part = (recipe(**{"blockage.train_share": it}).clients for it in (1, 0.4))
    assert len(part["18"]["train"]) == round(0.4 * len(whole["18"]["train"]))
    assert steps(part["18"]["train"]) < steps(whole["18"]["train"])
    assert steps(part["18"]["validation"]) == steps(whole["18"]["validation"])
    assert len(part["20"]["test"]) == 240


def test_the_recipes_fields_are_the_scenario_and_the_horizon():
    write_scenarios("streets")
    found = recipe(**{"split.holdout.scenario": 18, "data.only.horizon": 1})
    assert [name for name, data in found.clients.items() if "test" in data] == ["18"]
    assert found.findings.fields == {"scenario": ["18", "19", "20"], "horizon": ["1"]}


@pytest.mark.parametrize("scenario", ["19", "20"])
@pytest.mark.parametrize("inside", [True, False])
def test_a_device_gets_its_simulated_share_from_its_own_folder(scenario, inside):
    simulated = recipe(str(write_scenarios("streets"))).clients[scenario]
    own = shutil.copytree(f"streets/scenario{scenario}", f"device/scenario{scenario}")
    experiment = covey.load("blockage", {"data.path": own if inside else "device"})
    real = load_site(experiment, {}, scenario, {}, False).clients[scenario]
    assert real.keys() == simulated.keys()
    for split, samples in real.items():
        np.testing.assert_array_equal(samples.x["x"], simulated[split].x["x"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.only.horizon": [1, 5]}, "horizons 1, 5"),
        ({"blockage.horizon": 10}, "data.only.horizon"),
        ({"blockage.window": 9}, "boxes for 8 frames"),
        ({"blockage.boxes": "bbox*"}, "no column like"),
        ({"blockage.status": "unit1_bbox_1"}, "must be 1, blocked"),
        ({"blockage.frame": "image"}, "no effect"),
        ({"blockage.beam": "beam"}, "blockage.beams"),
        ({"blockage.beam": "blockage_final", "blockage.beams": 2}, "each of its 8 frames"),
        ({"split.kind": "time"}, "no known order"),
        ({"split.holdout.scenario": 17}, "It has 18, 19, 20"),
        ({"model.name": "frames"}, "blockage.inputs"),
        ({"scaling.inputs": "standard"}, "scales its own"),
        ({"evaluation.unit": "recording"}, "must be 'sample'"),
        ({"privacy.epsilon": 1, "privacy.classes": [0, 1, 2]}, r"must be \[0, 1\]"),
        ({"privacy.unit": "record", "privacy.epsilon": 1}, "split.validation = 0"),
    ],
)
def test_unsound_settings_are_refused(changes, message):
    write_scenarios("streets", 12)
    with pytest.raises(covey.CoveyError, match=message):
        recipe(**changes)


def test_a_track_has_its_objects_velocity_whatever_the_slots():
    moving = torch.tensor(A) + torch.arange(6.0)[:, None] * torch.tensor([0.02, 0, 0.02, 0])
    boxes = torch.stack([moving, torch.tensor(B).expand(6, 4), torch.zeros(6, 4)], 1)
    boxes[1::2] = boxes[1::2].flip(1)
    present = (boxes[..., 2:3] > 0).float()
    velocity, age, goes_on = follow(boxes[None], present[None])
    steps = sum(0.7**it for it in range(5))
    np.testing.assert_allclose(age[0, -1, :, 0], [0, steps, steps], atol=1e-3)
    expected = np.array([0, 0, 0.02]) * steps / (steps + 0.1)
    np.testing.assert_allclose(velocity[0, -1, :, 0], expected, atol=1e-5)
    np.testing.assert_allclose(goes_on[0, :-1], present[:-1], atol=1e-3)

    x = torch.cat([boxes, torch.zeros(6, 3, 2)], 2)[None]
    model = Tracks(x.shape[1:], 2, [8], 0.3).eval()
    torch.testing.assert_close(model(x), model(x.flip(2)))
    torch.testing.assert_close(model(x), model(torch.cat([x, 0 * x], 2)))


def test_the_radio_warns_of_what_the_camera_cannot_see():
    _, blocked = street(400, 0)
    power = [-60 - 10 * any(blocked[at : at + 2]) for at in range(400)]
    write_table("t.csv", ["boxes", "dbm", "blocked"], zip([[]] * 400, power, blocked, strict=True))
    result = run(
        {
            "rounds": 6,
            "data": {"format": "boxes", "path": "t.csv", "client": []},
            "blockage": {"window": 4, "horizon": 1, "power": "dbm", "power_unit": "dB"},
            "training": {"optimizer": "adam", "epochs": 2},
        }
    )
    assert result.metrics["recall"] > 0.9
    assert result.metrics["accuracy"] > 0.9


def test_the_recipe_learns_decides_reports_and_exports():
    data = write_scenarios("streets", 240)
    settings = {"rounds": 15, "fleet.workers": 1, "blockage.fps": 10}
    result = covey.run("blockage", data=data, set=settings, out="run")
    assert result.metrics["accuracy"] > 0.9

    table = data / "scenario20/future-5/series.csv"
    truth = np.array([int(row[-1]) for row in list(csv.reader(table.open()))[1:]])
    decided = np.array([it.prediction for it in covey.predict(result, table)])
    found = covey.handover("run")
    missed, needless = (truth > decided).sum(), (truth < decided).sum()
    assert found.failures["test"] == Failures(240, decided.sum(), missed, needless)
    assert found.failures["test"].rate == pytest.approx(1 - result.metrics["accuracy"])
    assert found.latency["on the device"].left == 500 - 100 - 12.5

    frames = sum(it.samples.get("train", 0) for it in result.facts.holdings.values())
    sent = {name: it.kilobytes for name, it in found.energy.items()}
    assert sent == pytest.approx(
        {
            "centralised": 77 * frames,
            "centralised, semantic": 4 * 6 * 4 * frames / 1000,
            "federated, semantic": result.summary["bytes_up"] * 3 / 2 / 1000,
        }
    )
    assert f"<b>{found.failures['test'].rate:.1%}</b>" in result.report.read_text("utf-8")

    covey.export("run", out="bundle")
    new = write_windows("new.csv", 24, 1)
    own, bundled = ([it.confidence for it in covey.predict(by, new)] for by in ("run", "bundle"))
    np.testing.assert_allclose(bundled, own, atol=1e-4)


def test_real_devices_compute_side_by_side(monkeypatch):
    settings = {"rounds": 2, "fleet.workers": 1}
    result = covey.run("blockage", data=write_scenarios("streets"), set=settings, out="run")
    seconds = sum(record["seconds"] for record in result.rounds)
    assert covey.handover(result).energy["federated, semantic"].seconds == pytest.approx(seconds)
    monkeypatch.setattr(RunFolder, "served", True)
    spent = covey.handover(result).energy["federated, semantic"]
    assert spent.seconds == pytest.approx(2 * seconds)


def test_a_private_run_does_not_guess_what_its_hidden_samples_would_cost():
    settings = {"rounds": 1, "fleet.workers": 1, "strategy.name": "fedavg"}
    settings |= {"privacy.epsilon": 8, "privacy.classes": [0, 1]}
    result = covey.run("blockage", data=write_scenarios("streets"), set=settings, out="run")
    assert list(covey.handover(result).energy) == ["federated, semantic"]
    assert "no figure for centralised" in result.report.read_text("utf-8")


def test_only_a_blockage_run_has_handovers():
    result = run(data={"a": (np.eye(4), np.arange(4) % 2)})
    assert "Handovers" not in Path(result.report).read_text("utf-8")
    with pytest.raises(covey.CoveyError, match="no handovers"):
        covey.handover(result)


def test_khans_failure_rate_latency_and_energy():
    # Table 4.3, MobileNetV3: 18 missed and 11 needless among 1,000.
    assert Failures.of([[489, 11], [18, 482]]) == Failures(1000, 493, 18, 11)
    assert Failures(1000, 493, 18, 11).rate == 0.029
    # Section 4.6.3, where 4.4 ms at 10 Gbit/s is 5.5 MB.
    assert latency(26, 28, None, 5500, 10_000).total == pytest.approx(70.9, abs=0.05)
    assert latency(26, 12.5, None, 0, 10_000).total == pytest.approx(51, abs=0.05)
    # Table 4.5. It misprints the last as 8.329; its text has 8.392.
    rows = [
        Energy(40 * 300, 386_100),
        Energy(72 * 102, 38_100),
        federated(40, 3, 42, 300),
        federated(40, 3, 19, 97),
    ]
    assert [it.total for it in rows] == pytest.approx([74.61, 25.842, 19.92, 8.392])
    assert (rows[0].computing, rows[0].sending) == pytest.approx((36, 38.61))
