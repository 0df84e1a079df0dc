"""A served run is the simulated run, whatever happens to the processes and the connections."""

import json
import os
import signal
import stat
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from network import SMOOTH, Net, Relay, smooth, until
from support import COVEY, blobs, run, weights, write_npz
from torch import nn

import covey
from covey.fleets.network import desk
from covey.strategies import LocalStep, Strategy

BASE = {
    "rounds": 3,
    "split": {"kind": "recording"},
    "training": {"lr": 0.1, "momentum": 0.5, "batch_size": 8},
}


def assert_same(served, simulated, tolerance=1e-5):
    torch.testing.assert_close(weights(served), weights(simulated), atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"scaling": {"inputs": "standard"}, "strategy": {"name": "fedprox+fedadam"}},
        {"strategy": {"name": "scaffold", "fraction": 0.6}, "compression": {"bits": 16}},
        {"strategy": {"name": "mimelite"}, "compression": {"bits": 16, "send": "weights"}},
        {"strategy": {"name": "sdta"}, "compression": {"keep": 0.6}, "model": {"local": ["4"]}},
        {"strategy": {"name": "feddist", "sigmas": 1.0}},
        {
            "strategy": {"name": "scaffold"},
            "rounds": 5,
            "availability": {"online": 0.6, "quorum": 2},
        },
    ],
    ids=lambda settings: settings["strategy"]["name"],
)
def test_a_served_run_matches_the_simulated_one(settings):
    clients = blobs()
    simulated = run(BASE | settings, data=clients, model=smooth)
    served = Net(clients).train(BASE | settings, clients)
    assert_same(served, simulated, 1e-4)
    assert served.metrics == pytest.approx(simulated.metrics, abs=1e-4)
    assert served.summary["bytes_up"] == pytest.approx(simulated.summary["bytes_up"], rel=0.01)
    for name in clients:
        own = weights(Path(name) / "model")
        shared = [key for key in own if "model" not in settings or not key.startswith("4")]
        assert all(torch.equal(own[key], weights(served)[key]) for key in shared)


class Counting(LocalStep):
    """Each client counts its rounds, and tells."""

    def train(self, client):
        client.state["rounds"] = client.send["rounds"] = client.state.get("rounds", 0) + torch.ones(
            1
        )

    def advance(self, state, updates, total_samples):
        return {"rounds": updates.mean(updates.extra)["rounds"]}


def test_a_strategy_from_python_keeps_state_on_the_devices():
    from covey.runs.checkpoints import Checkpoints

    clients = blobs((20, 20))
    served = Net(clients).train(BASE, clients, strategy=Strategy(Counting()))
    assert Checkpoints(served.path / "checkpoints").load()[0].state["correction/rounds"] == 3
    assert len(list(Path("c0/journal").iterdir())) == 2


@pytest.mark.parametrize(
    "privacy",
    [{"noise": "server", "share_scores": True}, {"noise": "clients"}, {"unit": "record"}],
    ids=str,
)
def test_privacy_on_devices(privacy):
    clients = blobs((30, 30))
    privacy = privacy | {"noise_multiplier": 1e-9, "classes": [0, 1, 2], "clip": 0.5}
    privacy |= {"sample_rate": 1.0} if "unit" in privacy else {}
    settings = BASE | {"privacy": privacy, "compression": {"bits": 16}}
    served = Net(clients).train(settings, clients)
    assert_same(served, run(settings, data=clients, model=smooth), 1e-4)
    assert served.facts.holdings["c0"].samples == {"train": 1, "validation": 1, "test": 1}
    assert stat.S_IMODE(Path("c0/privacy.key").stat().st_mode) == 0o600
    shared = "share_scores" in privacy
    assert bool(served.metrics) == ("validation" in served.rounds[0]) == shared
    assert ('"evaluate"' in Path("c0/sent.jsonl").read_text()) == shared
    assert "accuracy" in covey.Result("c0/model").metrics


def test_real_processes_survive_kill_9_on_both_sides():
    clients = blobs((40, 30))
    write_npz("clients", clients)
    Path("nets.py").write_text(SMOOTH)
    Path("e.toml").write_text(
        'rounds = 60\n[data]\npath = "clients"\n[split]\nkind = "recording"\n'
        '[model]\nfactory = "nets.py:make"\n[strategy]\nname = "scaffold"\n'
    )
    net = Net([])
    for name in clients:
        with Path(f"{name}.json").open("w") as file:
            words = ["invite", name, "--out", "run", "--url", f"https://{net.listen}"]
            subprocess.run([*COVEY, *words], stdout=file, check=True)
    serve = "serve", "e.toml", "--out", "run", "--listen", net.listen, "--resume"

    def join(name):
        own = "--data", f"clients/{name}.npz", "--state", name, "--model", "nets.py:make"
        return net.start("join", f"{name}.json", *own)

    try:
        server, first, second = net.start(*serve), join("c0"), join("c1")
        until(lambda: net.rounds() >= 3)
        first.kill()
        reached = net.rounds()
        first = join("c0")
        until(lambda: net.rounds() >= reached + 3)
        os.kill(server.pid, signal.SIGKILL)
        assert net.rounds() < 60
        server.wait()
        server = net.start(*serve)
        assert [it.wait(180) for it in (server, first, second)] == [0, 0, 0]
    finally:
        for process in net.processes:
            process.kill()

    assert_same("run", covey.run("e.toml", set={"fleet.workers": 1}, out="simulated"))
    assert [record["round"] for record in covey.Result("run").rounds] == [*range(1, 61)]
    assert "This site alone" in Path("c0/report.html").read_text()
    (told,) = {it.prediction for it in covey.predict("c1/model", "clients/c1.npz")[::3]}
    assert told == 1
    secret = json.loads(Path("c0.json").read_text())["secret"]
    files = [it for it in Path().rglob("*") if it.is_file() and it.name != "c0.json"]
    assert not [it for it in files if secret.encode() in it.read_bytes()]
    for path in ("c0.json", "run/server/certificate-and-key.pem", "run/server", "c0"):
        assert not Path(path).stat().st_mode & 0o077


def test_connections_that_are_cut_again_and_again_through_a_proxy(monkeypatch):
    clients, relay = blobs((20, 20)), Relay(proxy=True)
    net = Net(clients)
    relay.target, relay.cut_every = net.port, 16_000
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{relay.port}")
    for name in ("NO_PROXY", "no_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    settings = BASE | {"rounds": 8, "strategy": {"name": "scaffold"}}
    served = net.train(settings, clients)
    assert relay.cuts >= 6
    assert relay.requests[0].startswith(f"CONNECT {net.listen}")
    assert_same(served, run(settings, data=clients, model=smooth))


class Dawdling(nn.Sequential):
    delay = 0.0

    def forward(self, x):
        if self.training and self.delay:
            time.sleep(self.delay)
        return super().forward(x)


def slow(delay):
    return lambda: type("Slow", (Dawdling,), {"delay": delay})(*smooth())


def test_a_slow_device_is_waited_for_and_not_taken_for_dead(monkeypatch):
    monkeypatch.setattr("covey.fleets.network.protocol.HEARTBEAT", 0.2)
    monkeypatch.setattr("covey.fleets.network.seats.SILENCE", 1.5)
    clients = blobs((8, 8))
    net = Net(clients)
    server = net.serve({"rounds": 1, "availability": {"quorum": 1}})
    net.join("c0", clients["c0"]), net.join("c1", clients["c1"], model=slow(2.5))
    (record,) = server.result(120).rounds
    assert "late" not in record
    assert record["clock"]["compute"] > 2.5


def test_a_round_goes_on_at_the_deadline_and_the_late_state_does_not_count():
    clients = blobs((8, 8))
    net, settings = Net(clients), {"rounds": 2, "strategy": {"name": "scaffold"}}
    server = net.serve(settings | {"availability": {"deadline": 0.2}})
    net.join("c0", clients["c0"])
    late = net.join("c1", clients["c1"], model=slow(3))
    served = server.result(120)
    assert [(it["took_part"], it["late"]) for it in served.rounds] == [(["c0"], ["c1"])] * 2
    gone = settings | {"availability": {"leaves": {"c1": 1}}}
    assert_same(served, run(gone, data=clients, model=smooth))
    assert late.result(60).model.is_dir()


def test_a_quorum_starts_the_run_and_the_rest_join_later(monkeypatch):
    monkeypatch.setattr(desk, "_STRAGGLERS", 0)
    clients = blobs((20, 20, 20))
    net, joined = Net(clients), []

    def on_round(now):
        if now.round == 1:
            joined.append(net.join("c1", clients["c1"]))
            until(lambda: net.states()["c1"] == "waiting")
        if now.round == 3:
            covey.revoke("c0", out=net.out)

    settings = BASE | {"rounds": 4, "availability": {"quorum": 1}, "compression": {"bits": 8}}
    server, first = net.serve(settings, on_round=on_round), net.join("c0", clients["c0"])
    served = server.result(120)
    assert [it["clients"] for it in served.rounds[:3]] == [1, 2, 2]
    assert served.rounds[3]["took_part"] == ["c1"]
    assert list(served.facts.holdings) == ["c0", "c1"]
    assert "No test scores came from c0" in served.summary["notices"][-1]
    assert "revoked" in str(first.exception(60))
    assert net.states() == {"c0": "revoked", "c1": "done", "c2": "invited"}


def test_sites_are_checked_against_each_other_and_can_map_names_or_only_evaluate():
    clients = blobs((30, 30, 30))
    named = {k: (x, np.array(["Flu", "None", "Pneumonia"])[y]) for k, (x, y) in clients.items()}
    shouting = named["c1"][0], np.char.replace(named["c1"][1], "Pneumonia", "PNEUMONIA")
    net = Net(clients)
    server = net.serve(BASE)
    net.join("c0", named["c0"])
    until(lambda: net.states().get("c0") == "waiting")
    refusal = str(net.join("c1", shouting).exception(60))
    assert "'PNEUMONIA' and 'Pneumonia'" in refusal and "--rename" in refusal
    assert "shape (5,)" in str(net.join("c1", (shouting[0][:, :5], shouting[1])).exception(60))
    until(lambda: net.states()["c1"] == "refused")
    net.join("c1", shouting, rename={"PNEUMONIA": "Pneumonia"})
    judge = net.join("c2", named["c2"], evaluate_only=True, report=True)
    served = server.result(120)
    assert served.summary["classes"] == ["Flu", "None", "Pneumonia"]
    assert served.facts.holdings["c2"].samples == {"test": 30}
    score = served.summary["scores"]["test"]["per_client"]["c2"]["accuracy"]
    assert f"{score:.3f}" in judge.result(60).page.read_text()


def test_raw_captures_on_devices_with_a_held_out_room(captures):
    rooms = sorted(path.name for path in captures.iterdir() if path.is_dir())
    net, devices = Net(rooms), []
    options = {"rounds": 2, "data.client": ["room"], "split.holdout": {"room": rooms[0]}}
    server = net.serve("csi-activity", set=options, model=None)
    for room in rooms:
        devices.append(net.join(room, captures / room, model=None))
    assert all(device.result(120).model for device in reversed(devices))
    served = server.result(120)
    assert served.facts.holdings[rooms[0]].samples.keys() == {"test"}
    simulated = covey.run("csi-activity", data=captures, set=options | {"fleet.workers": 1})
    assert served.facts.holdings == simulated.facts.holdings
    assert served.facts.problem.classes == simulated.facts.problem.classes
    assert covey.predict(served, next(captures.glob("*/fall/*.dat")))[0].confidence > 0


def test_sites_may_lack_what_the_experiment_chooses_and_name_their_files_alike():
    for name, years in (("a", (1, 2)), ("b", (2,))):
        Path(f"{name}-data").mkdir()
        for year in years:
            rows = "".join(f"{row % 2},{row % 2 + row / 99}\n" for row in range(20))
            Path(f"{name}-data/{year}.csv").write_text(f"y,Age\n{rows}")
    data = {"format": "table", "pattern": "{year}.csv", "only": {"year": [1, 2]}}
    settings = {"rounds": 1, "data": data, "columns": {"label": "y"}}
    served = Net("ab").train(settings, {"a": "a-data", "b": "b-data"}, model=None)
    assert [sum(it.samples.values()) for it in served.facts.holdings.values()] == [40, 20]


def test_a_held_out_client_is_known_by_its_invitation():
    files = {
        name: write_npz(f"{name}-data", {"data": it}) / "data.npz" for name, it in blobs().items()
    }
    served = Net(files).train({"rounds": 1, "split": {"holdout": {"client": "c1"}}}, files)
    assert list(served.summary["scores"]["test"]["per_client"]) == ["c1"]


def test_more_rounds_need_the_owners_consent_and_other_changes_are_refused():
    clients = blobs((20,))
    net = Net(clients)
    net.train(BASE, clients)
    with pytest.raises(covey.CoveyError, match=r"training\.lr was 0\.1 and is now 0\.5"):
        net.serve(BASE, set={"training.lr": 0.5}, resume=True).result(60)
    assert net.serve(BASE, resume=True).result(60).summary["rounds"] == 3  # waits for nobody
    server = net.serve(BASE | {"rounds": 5}, resume=True)
    until(lambda: net.states() == {"c0": "waiting"})
    refusal = net.join("c0", clients["c0"], dry_run=True).exception(60)
    assert "rounds was 3 and is now 5" in str(refusal)
    refusal = net.join("c0", blobs((21,))["c0"], accept_changes=True).exception(60)
    assert "data has changed" in str(refusal)
    net.join("c0", clients["c0"], accept_changes=True)
    assert_same(server.result(120), run(BASE | {"rounds": 5}, data=clients, model=smooth))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"partition": {"kind": "iid"}}, "pools the data"),
        ({"baselines": {"run": True}}, "pools the data"),
        ({"attack": {"fraction": 0.5}}, "is simulated"),
        ({"availability": {"quorum": 3}}, "only 1 clients"),
        ({"data": {"format": "esp32", "pattern": "*.csv", "labels": "../l.csv"}}, "leads outside"),
    ],
)
def test_serve_refuses_what_devices_cannot_do(settings, words):
    assert words in str(Net(["c0"]).serve(settings).exception(60))


def test_serve_without_invitations_says_how_to_invite():
    assert "covey invite NAME" in str(Net([]).serve({}).exception(60))
