"""The command, in its own process."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import blobs, command, write_npz

import covey


def table(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "run"
    return folder, command("demo", "--out", folder)


@pytest.mark.xdist_group("demo")
class TestDemo:
    def test_it_learns_and_says_that_the_data_is_simulated(self, demo):
        folder, done = demo
        assert (done.returncode, done.stderr) == (0, "")
        assert "simulated" in done.stdout
        assert "The data is simulated" in (folder / "report.html").read_text()
        assert json.loads((folder / "summary.json").read_text())["metrics"]["accuracy"] > 0.7

    def test_predict_matches_the_api(self, demo, captures):
        files = sorted(captures.glob("*/*/p1_01.dat"))
        rows = table(command("predict", demo[0], *files))
        expected = [(each.file, each.prediction) for each in covey.predict(demo[0], files)]
        assert [(row["file"], row["prediction"]) for row in rows] == expected
        assert np.mean([Path(file).parent.name == label for file, label in expected]) > 0.7

    def test_predict_names_a_bad_file_and_does_the_rest(self, demo, captures):
        Path("empty.dat").touch()
        shutil.copy(captures / "bedroom/walk/p1_01.dat", "=SUM(1,2).dat")
        done = command("predict", demo[0], "empty.dat", "=SUM(1,2).dat", "--windows")
        assert (done.returncode, done.stderr) == (
            1,
            "Error: empty.dat cannot be used: it is empty.\n",
        )
        rows = table(done)
        assert {row["file"] for row in rows} == {"'=SUM(1,2).dat"}
        assert {round(float(row["end"]) - float(row["start"])) for row in rows} == {9}


def test_predict_gives_the_scores_of_the_run(captures):
    overrides = {"split.holdout.room": "kitchen", "rounds": 3, "fleet.workers": 1}
    result = covey.run("csi-activity", data=captures, set=overrides)
    found = covey.predict(result, captures.glob("kitchen/*/*.dat"))
    right = [Path(each.file).parent.name == each.prediction for each in found]
    assert np.mean(right) == result.metrics["accuracy"]


def test_init_then_inspect(captures):
    Path("mine.toml").write_text(command("init", "csi-activity").stdout)
    folder = shutil.copytree(captures, "data")
    Path("data/kitchen/fall/[red]p9_01.dat").touch()
    shown = command("inspect", "mine.toml", "--data", folder, "--set", "data.client=room").stdout
    for words in ("Clients: 3", "living-room", "sit-down", "[red]p9_01.dat: it is empty"):
        assert words in shown


def test_npz_clients_from_run_to_predict():
    write_npz("clients", blobs())
    Path("e.toml").write_text('rounds = 15\ntraining.lr = 0.1\ndata.path = "clients"')
    assert "Round 15/15" in command("run", "e.toml", "--out", "r").stdout
    rows = table(command("predict", "r", "clients/c0.npz"))
    assert np.mean([int(row["prediction"]) == int(row["row"]) % 3 for row in rows]) > 0.9


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "csi-activity", "--set", "training.epoch=2"], "Did you mean 'epochs'?"),
        (["run", "csi-activity", "--set", "rounds"], "KEY=VALUE"),
        (["run", "csi-activity", "--set", "split.holdout={room=a}"], "in quotes"),
        (["run", "csi-activity"], "--data"),
        (["run", "csi-activity", "--data", "."], "matches no file"),
        (["run", "csi-activity", "--data", ".", "--out", "."], "not empty"),
        (["run", "csi-activity", "--data", ".", "--resume"], "needs --out"),
        (["run", "missing.toml"], "missing.toml is neither"),
        (["init", "csi"], "csi-activity"),
        (["report", "."], "not a run folder"),
    ],
)
def test_bad_input_gets_one_line(arguments, words):
    Path("something.txt").touch()
    done = command(*arguments)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert words in done.stderr
    assert not Path("runs").exists()


def test_a_diverged_run_exits_with_an_error():
    write_npz("clients", {"a": (np.ones((9, 2)), np.ones(9))})
    Path("e.toml").write_text('training.lr = 1e9\ndata.path = "clients"')
    done = command("run", "e.toml")
    assert (done.returncode, done.stderr.startswith("Error: Training diverged")) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "absent"), [(["--help"], "numpy"), (["inspect", "csi-activity"], "torch")]
)
def test_heavy_imports_are_late(arguments, absent, captures):
    data = ["--data", captures] if "inspect" in arguments else []
    line = [sys.executable, "-X", "importtime", "-m", "covey", *arguments, *data]
    imports = subprocess.run(line, capture_output=True, text=True, check=True).stderr
    assert " typer\n" in imports
    assert f" {absent}\n" not in imports


def test_inspect_shows_data_that_is_too_little_to_split(captures):
    Path("one/a/walk").mkdir(parents=True)
    shutil.copy(captures / "bedroom/walk/p1_01.dat", "one/a/walk")
    shown = command("inspect", "csi-activity", "--data", "one").stdout
    assert "A run would be refused" in shown
    assert "Rate, Hz" in shown
