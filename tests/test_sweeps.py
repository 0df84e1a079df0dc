"""Sweeps: the grid, the choice inside each fold, and real worker processes."""

import csv
import json
import shutil
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
import torch
from scipy import stats
from support import COVEY, blobs, command, model_bytes, write_npz

import covey
from covey import CoveyError
from covey.privacy.accounting import Spending, epsilon
from covey.studies.grid import chosen_keys, expand, parse_grid
from covey.studies.intervals import estimate
from covey.studies.plan import Fold, Plan, Setting
from covey.studies.summary import tabulate

BASE = {"rounds": 2, "device": "cpu", "split": {"kind": "recording"}, "fleet": {"workers": 1}}


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("k=[0.1, 1]", [0.1, 1]),
        ("k=a,b", ["a", "b"]),
        ("k=[a, 2, unset]", ["a", 2, None]),
        ("k=[[5],[5,5]]", [[5], [5, 5]]),
        ("k=[5],[5,5]", [[5], [5, 5]]),
        ('k="a,b","c"', ["a,b", "c"]),
    ],
)
def test_grid_values(text, values):
    assert parse_grid([text]) == {"k": values}


@pytest.mark.parametrize("text", ["k", "k=", "=1", "k=[]", "k=a,,b", "k=[[a]]"])
def test_a_malformed_grid_is_refused(text):
    with pytest.raises(CoveyError, match="write KEY=VALUE,VALUE"):
        parse_grid([text])


def test_a_key_applies_only_where_it_has_an_effect():
    grid = {"strategy.name": ["fedavg", "fedprox"], "strategy.mu": [0.1, 1, 1.0]}
    assert [cell.values for cell in expand({}, {}, grid, {})] == [
        {"strategy.name": "fedavg"},
        {"strategy.name": "fedprox", "strategy.mu": 0.1},
        {"strategy.name": "fedprox", "strategy.mu": 1},
    ]
    cells = expand({}, {"training.momentum": 0.5}, {"training.optimizer": ["adam", "sgd"]}, {})
    assert [cell.experiment.training.momentum for cell in cells] == [0, 0.5]


def test_unset_switches_privacy_off():
    grid = {"privacy.epsilon": [None, 1], "privacy.clip": [1, 2]}
    cells = expand({}, {"privacy.unit": "record"}, grid, {})
    assert [it.experiment.privacy and it.experiment.privacy.clip for it in cells] == [None, 1, 2]


def test_conditions_and_methods_are_compared():
    keys = ["training.lr", "strategy.name", "strategy.mu", "attack.fraction", "signal.window"]
    assert chosen_keys(keys, [], []) == ["training.lr", "strategy.mu"]
    assert chosen_keys(keys, ["training.lr"], ["strategy.name"]) == ["strategy.name", "strategy.mu"]


def test_intervals():
    scores = [0.61, 0.72, 0.55, 0.8]
    low, high = stats.t.interval(0.95, 3, np.mean(scores), stats.sem(scores))
    expected = pytest.approx({"mean": 0.67, "low": low, "high": high})
    assert estimate(scores, folds=1) == expected
    assert estimate(scores, folds=4) == expected
    assert estimate(scores * 5, folds=4) == expected  # repeats are not more data
    assert estimate([0.5], folds=1) == {"mean": 0.5, "low": None, "high": None}
    assert estimate([0.5, None], folds=2) is None


@pytest.mark.parametrize(("goal", "picks", "mean"), [("max", [1, 2], 0.3), ("min", [2, 1], 0.8)])
def test_the_choice_is_made_inside_each_fold_and_never_sees_test_scores(goal, picks, mean):
    settings = [Setting({"lr": lr}, {}) for lr in (1, 2, 3)]
    plan = Plan(1, ["lr"], ["lr"], "m", goal, settings, [Fold("a", {}), Fold("b", {})], [0], {})
    scores = [(0.9, 0.2), (0.1, 0.7), None, (0.4, 0.9), (0.5, 0.4), (0.45, 1.0)]
    runs = [
        {"name": it.name, "setting": it.setting, "values": settings[it.setting].values}
        | {"fold": it.fold.name, "seed": 0, "status": "finished" if pair else "diverged"}
        | {"validation": {"m": pair[0]} if pair else {}, "test": {"m": pair[1]} if pair else {}}
        for it, pair in zip(plan.trials(), scores, strict=True)
    ]
    found = tabulate(plan, runs)
    (result,) = found["results"]
    assert [choice["values"]["lr"] for choice in result["choices"]] == picks
    assert result["test"]["m"]["mean"] == pytest.approx(mean)
    assert found["settings"][0]["test"]["m"]["mean"] == pytest.approx(0.55)
    assert (found["settings"][2]["finished"], found["settings"][2]["test"]["m"]) == (1, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"training.lr": [0.1, -1]}}, "training.lr cannot be -1"),
        ({"grid": {"training.lrr": [1]}}, "Did you mean 'lr'"),
        ({"grid": {"training.lr": 0.1}}, "needs a list"),
        ({"grid": {"strategy.mu": [1, 2]}}, "has no effect unless"),
        ({"grid": {"rounds": [1]}, "set": {"rounds": 2}}, "both set and in the grid"),
        ({"grid": {"rounds": range(1, 102)}, "seeds": 100}, "10,100 runs, past the limit"),
        ({"grid": {"fleet.workers": [1, 2]}}, "one core"),
        ({"grid": {"split.test": [0.2, 0.3]}, "choose": "split.test"}, "can only be compared"),
        ({"grid": {"rounds": [1, 2]}, "compare": "round"}, "Did you mean 'rounds'"),
        ({"grid": {"rounds": [1, 2]}, "set": {"split.validation": 0}}, "needs validation data"),
        ({"grid": {"training.label_smoothing": [0, 0.1]}, "metric": "loss"}, "what the loss means"),
        ({"set": {"split.kind": "none"}}, "needs test data"),
        ({"set": {"privacy.epsilon": 1, "scaling.inputs": "standard"}}, "Under privacy"),
        ({"set": {"model.factory": "gone.py:make"}}, "there is no file"),
        ({"grid": {"model.dropout": [0, 0.1]}, "model": torch.nn.ReLU()}, "that you passed"),
        ({"metric": "mae"}, "have no 'mae'"),
        ({"metric": "own", "metrics": {"own": max}}, "goal must be"),
        ({"folds": 2, "leave_out": "client"}, "Keep one"),
        ({"folds": 2, "set": {"split.kind": None}}, "--folds needs split.kind"),
        ({"leave_out": "room"}, "no field 'room'"),
        ({"seeds": 0}, "1 or more"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message):
    with pytest.raises(CoveyError, match=message) as caught:
        covey.sweep(BASE, data=blobs(), out="s", **arguments)
    assert "\n" not in str(caught.value)
    assert not Path("s").exists()


def test_an_occupied_folder_is_refused():
    write_npz("s", blobs())
    with pytest.raises(CoveyError, match="is not empty"):
        covey.sweep(BASE, data=blobs(), out="s", resume=True)


def test_regression_with_the_users_own_code_and_bad_runs(caplog):
    def model():
        return torch.nn.Linear(6, 1)

    def loss(output, y):
        if len(y) == 7:
            raise ValueError("no <b>sevens</b>")
        return (output.flatten() - y.flatten()).square().mean()

    data = {name: (x, x.sum(dim=1)) for name, (x, _) in blobs((40, 40, 40)).items()}
    own = {"=1+1 <i>_&": lambda output, y: (output.flatten() - y.flatten()).abs()}
    arguments = {"data": data, "model": model, "loss": loss, "metrics": own}
    grid = {"training.lr": np.array([0.02, 1e30]), "training.batch_size": [7, 12]}
    sweep = covey.sweep(BASE, grid=grid, leave_out="client", out="s", **arguments)

    assert sweep.summary["counts"] == {"finished": 3, "diverged": 3, "failed": 6, "pending": 0}
    assert "no <b>sevens</b>" in sweep.runs[0]["reason"]
    assert len(caplog.records) == len({record.getMessage() for record in caplog.records}) <= 1
    assert [bool(it["test"]["mae"]) for it in sweep.summary["settings"]] == [0, 1, 0, 0]
    overrides = {"training.lr": 0.02, "training.batch_size": 12, "split.holdout.client": "c1"}
    alone = covey.run(BASE, set=overrides, out="alone", **arguments)
    choice = sweep.results[0]["choices"][1]
    assert choice["test"] == alone.metrics
    assert model_bytes(sweep.path / "runs" / choice["run"]) == model_bytes(alone)

    page = sweep.report.read_text("utf-8")
    assert "3 diverged and 6 failed" in page and "not for choosing" in page
    assert "<b>sevens" not in page and "<i>" not in page and "://" not in page
    assert float(rows("s/tables/results.csv")[0]["Test MAE"]) == pytest.approx(
        np.mean([run["test"]["mae"] for run in sweep.runs if run["test"]])
    )
    assert r"=1+1 \textless{}i\textgreater{}\_\&" in Path("s/tables/results.tex").read_text()
    assert [ElementTree.parse(file) for file in Path("s/figures").iterdir()]


def test_a_run_that_loses_its_process_does_not_end_the_sweep():
    Path("nets.py").write_text(
        "import os, torch\nbad = lambda: os._exit(7)\ngood = lambda: torch.nn.Linear(6, 3)"
    )
    grid = {"model.factory": ["nets.py:bad", "nets.py:good"]}
    bad, good = covey.sweep(BASE, data=blobs(), grid=grid, out="s").runs
    assert (bad["status"], good["status"]) == ("failed", "finished")
    assert "ended with code 7" in bad["reason"]
    Path("nets.py").write_text("import torch\nbad = good = lambda: torch.nn.Linear(6, 3)")
    with pytest.raises(CoveyError, match=r"file of model\.factory changed"):
        covey.sweep(BASE, data=blobs(), grid=grid, out="s", resume=True)


def test_two_fields_leave_out_each_combination_that_exists(captures):
    shutil.copytree(captures, "data", ignore=shutil.ignore_patterns("*_03.dat"))
    for file in Path("data").glob("kitchen/*/p2_*"):
        file.unlink()
    Path("data/notes.txt").touch()
    done = command(
        *("sweep", "csi-activity", "--data", "data", "--set", "rounds=1", "--out", "s"),
        *("--leave-out", "room", "--leave-out", "person"),
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("notes.txt") == 1
    assert "Run 5/5" in done.stdout and "Means over 5 folds" in done.stdout
    folds = covey.Sweep("s").summary["folds"]
    assert "kitchen, p1" in folds and "kitchen, p2" not in folds
    Path("s/summary.json").write_text("{}")
    with pytest.raises(covey.CoveyError, match=r"summary\.json is missing or damaged"):
        covey.Sweep("s")


def test_the_total_of_private_runs():
    overrides = {"privacy.classes": [0, 1, 2], "privacy.delta": 1e-6}
    grid = {"privacy.noise_multiplier": [None, 2.0]}
    sweep = covey.sweep(BASE, data=blobs(), set=overrides, grid=grid, folds=3, out="s")
    spent = sweep.summary["privacy"]
    assert spent["epsilon"] == pytest.approx(epsilon([Spending(2.0, releases=3 * 2)], 1e-6))
    assert (spent["delta"], spent["private_runs"], spent["other_runs"]) == (1e-6, 3, 3)
    page = sweep.report.read_text("utf-8")
    assert "has no privacy guarantee" in page and "outside the guarantee" in page


def test_a_killed_sweep_leaves_no_worker_and_resumes():
    write_npz("data", blobs())
    Path("e.toml").write_text('device = "cpu"\nsplit.kind = "recording"\nfleet.workers = 2')
    grid, common = {"training.lr": [0.01, 0.1]}, {"data": "data", "seeds": 3, "out": "s"}
    words = ["sweep", "e.toml", "--data", "data", "--grid", "training.lr=0.01,0.1", "--seeds", "3"]
    with subprocess.Popen([*COVEY, *words, "--out", "s"], stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if line.startswith(b"Run 1/6"))
        process.send_signal(signal.SIGSTOP)
        workers = psutil.Process(process.pid).children()
        try:
            with pytest.raises(CoveyError, match="is writing to"):
                covey.sweep("e.toml", grid=grid, resume=True, **common)
        finally:
            process.kill()
    assert len(workers) == 2
    deadline = time.monotonic() + 20
    while any(map(alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert "is unfinished" in covey.report("s").read_text("utf-8")

    with pytest.raises(CoveyError, match="Add --resume"):
        covey.sweep("e.toml", grid=grid, **common)
    for change, message in (
        ({"grid": {"training.lr": [0.01, 0.2]}}, "the grid changed"),
        ({"set": {"training.epochs": 2}}, "training.epochs was 1"),
        ({"set": {"rounds": 30}}, "the rounds changed"),
        ({"data": write_npz("other", blobs(seed=1))}, "the data changed"),
    ):
        with pytest.raises(CoveyError, match=message):
            covey.sweep("e.toml", resume=True, **{"grid": grid} | common | change)

    kept = {file: file.stat().st_mtime_ns for file in Path("s").glob("runs/*/report.html")}
    sweep = covey.sweep("e.toml", grid=grid, resume=True, **common)
    assert kept and kept == {file: file.stat().st_mtime_ns for file in kept}
    assert sweep.summary["counts"]["finished"] == 6
    assert json.loads(Path("s/summary.json").read_text())["format_version"] == 1
    for run in (sweep.runs[2], sweep.runs[-1]):
        overrides = run["values"] | {"seed": run["seed"], "fleet.workers": 1}
        alone = covey.run("e.toml", data="data", set=overrides)
        assert model_bytes(sweep.path / "runs" / run["name"]) == model_bytes(alone)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
