"""The run folder: its files, crashes, and resuming."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from support import COVEY, blobs, command, model_bytes, run, write_npz
from torch import nn
from zoo import batch_norm, mlp

import covey
from covey.runs.folder import RunFolder

EXPERIMENT = """
rounds = 150
device = "cpu"
data.path = "clients"
split.kind = "time"
model.factory = "nets.py:make"
training = { batch_size = 8, momentum = 0.5, schedule = "cosine" }
strategy = { name = "scaffold", fraction = 0.5 }
fleet.workers = 2
"""
NETS = """
from torch.nn import *
def make(): return Sequential(Linear(6, 8), BatchNorm1d(8), ReLU(), Dropout(), Linear(8, 3))
"""


@pytest.fixture
def project():
    write_npz("clients", blobs((50, 40, 40, 33, 20, 12)))
    Path("nets.py").write_text(NETS)
    Path("e.toml").write_text(EXPERIMENT)


def log(folder):
    return [{k: v for k, v in r.items() if k != "seconds"} for r in RunFolder(folder).records()]


def test_the_files_agree_with_each_other():
    result = run(data=blobs(), test=blobs(seed=1), model=mlp)
    lines = [json.loads(line) for line in (result.path / "rounds.jsonl").read_text().splitlines()]
    summary = json.loads((result.path / "summary.json").read_text())
    assert [line["round"] for line in lines] == [1, 2]
    assert (summary["format_version"], summary["rounds"]) == (1, 2)
    assert summary["metrics"].keys() == {"accuracy", "macro_f1", "loss"}
    raw = 3 * 4 * sum(p.numel() for p in mlp().parameters())
    for key in ("bytes_up", "bytes_down"):
        assert summary[key] == sum(line[key] for line in lines)
        assert raw < lines[0][key] < raw + 3 * 1000


def test_the_stored_experiment_runs_again_to_the_same_bits(project):
    first = covey.run("e.toml", set={"rounds": 3}, out="first")
    again = covey.run("first/experiment.toml", out="again")
    assert (model_bytes(again), again.experiment) == (model_bytes(first), first.experiment)


@pytest.mark.skipif(os.name != "posix", reason="signals")
def test_kills_and_interrupts_lose_at_most_the_round_in_flight(project):
    whole = covey.run("e.toml", out="whole")
    for sign, done in ((signal.SIGKILL, 0), (signal.SIGINT, 20), (signal.SIGKILL, 60)):
        arguments = [*COVEY, "run", "e.toml", "--out", "parts", "--resume"]
        with subprocess.Popen(
            arguments,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while not Path("parts").exists() and process.poll() is None:
                time.sleep(0.001)
            for line in process.stdout if done else ():
                if line.startswith(f"Round {done}/"):
                    break
            workers = psutil.Process(process.pid).children()
            process.send_signal(sign)
            error = process.communicate(timeout=60)[1]
        assert len(log("parts")) >= done
        assert len(workers) == 1
        with suppress(psutil.NoSuchProcess):  # its closed pipe, just read, shows that it is ending
            while workers[0].status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
        if sign == signal.SIGINT:
            assert (process.returncode, "--resume" in error, "Traceback" in error) == (130, 1, 0)
    assert command("run", "e.toml", "--out", "parts", "--resume").returncode == 0
    assert model_bytes("parts") == model_bytes(whole)
    assert log("parts") == log("whole")


def test_a_crash_at_any_write_can_be_resumed(monkeypatch):
    settings = {"rounds": 3, "strategy": {"name": "scaffold", "fraction": 0.5}}
    given = {"data": blobs((20, 20, 9, 9)), "model": batch_norm}
    whole, sync, left = run(settings, **given), os.fsync, [0]

    def failing(descriptor):
        left[0] -= 1
        if left[0] == -1:
            raise OSError(28, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    for moment in range(21):
        left[0] = moment
        with pytest.raises(OSError, match="No space"):
            run(settings, out=f"r{moment}", **given)
        resumed = run(settings, out=f"r{moment}", resume=True, **given)
        assert (model_bytes(resumed), log(resumed.path)) == (model_bytes(whole), log(whole.path))


def test_half_a_line_in_the_log_is_mended():
    whole = run(data=blobs(), model=mlp, out="r")
    expected, text = log("r"), Path("r/rounds.jsonl").read_text()
    Path("r/rounds.jsonl").write_text(text[:-20])
    run({"rounds": 3}, data=blobs(), model=mlp, out=whole.path, resume=True)
    assert log("r")[:2] == expected


def test_old_checkpoints_are_dropped():
    result = run({"rounds": 9, "strategy": {"name": "scaffold"}}, data=blobs(), model=mlp)
    names = sorted(path.name for path in (result.path / "checkpoints").iterdir())
    assert names == ["round-00000000.bin", "round-00000009.bin"]


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"seed": 1}, {}, "seed was 0 and is now 1"),
        ({"training": {"lr": 0.5}}, {}, r"training\.lr was 0\.01"),
        ({"rounds": 1}, {}, "2 rounds are done"),
        ({}, {"data": blobs(seed=1)}, "the data of c0, c1, c2 has changed"),
        ({}, {"data": blobs((40, 30))}, "the data of c2 has changed"),
        ({}, {"model": nn.Linear(6, 3)}, "the model changed"),
        ({}, {"weights": mlp().state_dict()}, "initial weights changed"),
        ({}, {"loss": nn.CrossEntropyLoss()}, "loss was"),
        ({}, {"resume": False}, "already holds a run"),
    ],
)
def test_resuming_something_else_is_refused_and_changes_nothing(settings, given, message):
    run(data=blobs(), model=mlp, out="r")
    before = {path: path.read_bytes() for path in Path("r").rglob("*.*")}
    with pytest.raises(covey.CoveyError, match=message):
        run(settings, **{"data": blobs(), "model": mlp, "out": "r", "resume": True} | given)
    assert {path: path.read_bytes() for path in Path("r").rglob("*.*")} == before


def test_data_may_move_but_the_models_file_may_not_change(project):
    covey.run("e.toml", set={"rounds": 1}, out="r")
    Path("clients").rename("moved")
    assert (
        len(covey.run("e.toml", data="moved", set={"rounds": 2}, out="r", resume=True).rounds) == 2
    )
    Path("nets.py").write_text(NETS + "# edited")
    with pytest.raises(covey.CoveyError, match="has changed since this run"):
        covey.predict("r", "moved/c0.npz")
    with pytest.raises(covey.CoveyError, match="model's file changed"):
        covey.run("e.toml", data="moved", out="r", resume=True)


def test_a_loss_with_other_options_does_not_resume():
    given = {"data": blobs(), "model": mlp, "out": "r", "resume": True}
    run(loss=nn.CrossEntropyLoss(torch.ones(3)), **given)
    for other in (
        nn.CrossEntropyLoss(torch.arange(3.0)),
        nn.CrossEntropyLoss(torch.ones(3), label_smoothing=0.1),
    ):
        with pytest.raises(covey.CoveyError, match="the loss changed"):
            run(loss=other, **given)


def test_a_fresh_instance_of_the_same_model_resumes():
    torch.manual_seed(0)
    first = mlp()
    whole = run({"rounds": 3}, data=blobs(), model=first)
    run(data=blobs(), model=first, out="r")
    resumed = run({"rounds": 3}, data=blobs(), model=mlp(), out="r", resume=True)
    assert model_bytes(resumed) == model_bytes(whole)


@pytest.mark.parametrize("resume", [False, True])
def test_a_folder_of_other_files_is_never_written_to(resume):
    Path("mine").mkdir()
    Path("mine/experiment.toml").write_text("precious")
    with pytest.raises(covey.CoveyError, match="mine is not empty"):
        run(data=blobs(), model=mlp, out="mine", resume=resume)
    assert os.listdir("mine") == ["experiment.toml"]  # noqa: PTH208


def test_an_export_that_was_killed_inside_a_run_does_not_lock_it_up():
    Path("r/.export.partial").mkdir(parents=True)
    Path("r/.file.partial").touch()
    with RunFolder("r").locked():
        assert [it.name for it in Path("r").glob(".*.partial")] == [".export.partial"]


def test_two_runs_cannot_share_a_folder():
    def intrude(_):
        run(data=blobs(), model=mlp, out="r", resume=True)

    with pytest.raises(covey.CoveyError, match="Another run is writing"):
        run(data=blobs(), model=mlp, out="r", on_round=intrude)


@pytest.mark.parametrize("name", ["run.json", "checkpoints/round-00000002.bin"])
def test_a_damaged_file_is_named(name):
    run(data=blobs(), model=mlp, out="r")
    Path("r", name).write_bytes(Path("r", name).read_bytes()[:-30])
    with pytest.raises(covey.CoveyError, match=f"{Path(name).name} is missing or damaged"):
        run(data=blobs(), model=mlp, out="r", resume=True)
