"""Differential privacy: the accounting, the noise, and what leaves a client."""

import shutil
from pathlib import Path

import dp_accounting
import numpy as np
import pytest
import reference
import torch
from opacus.accountants import RDPAccountant
from support import blobs, model_bytes, run, weights
from torch import nn
from zoo import Recurrent, batch_norm, dropout, mlp

import covey
from covey.data.loading import load_clients
from covey.federation.messages import Holdings
from covey.fleets.local import LocalFleet
from covey.privacy import accounting
from covey.updates.updates import Updates

CLASSES = {"classes": [0, 1, 2]}
MODES = {
    "server": {"unit": "client"},
    "clients": {"unit": "client", "noise": "clients"},
    "record": {"unit": "record"},
}


def private(privacy, settings=None, **given):
    settings = {"privacy": CLASSES | privacy} | (settings or {})
    return run(settings, **{"data": blobs(), "model": mlp} | given)


def directly(*events, delta=1e-5):
    accountant = dp_accounting.rdp.RdpAccountant()
    for multiplier, sampling, count in events:
        noise = dp_accounting.GaussianDpEvent(multiplier)
        accountant.compose(dp_accounting.PoissonSampledDpEvent(sampling, noise), count)
    return accountant.get_epsilon(delta)


def moved(result, model):
    saved = weights(result)
    return torch.cat([(saved[k] - p).detach().flatten() for k, p in model.named_parameters()])


@pytest.mark.parametrize(
    ("mode", "events"),
    [
        ("server", lambda z: [(z, 0.5, 6)]),
        ("clients", lambda z: [(z, 1, 6)]),
        ("record", lambda z: [(z, 0.1, 6 * 2 * 10), (10 * z, 1, 1)]),
    ],
)
def test_the_noise_fits_the_budget_by_the_accountant_itself(mode, events):
    settings = {"rounds": 6, "strategy": {"fraction": 0.5}, "training": {"epochs": 2}}
    result = private(MODES[mode] | {"epsilon": 1.5}, settings)
    spent = result.summary["privacy"]
    assert 1.499 < spent["epsilon"] <= 1.5
    assert directly(*events(spent["noise_multiplier"])) == pytest.approx(1.5, 0.01)
    assert (spent["unit"], spent["delta"]) == (MODES[mode]["unit"], 1e-5)
    assert "ε = 1.5 at δ = 1e-05" in result.report.read_text()
    assert "outside the guarantee" in result.report.read_text()


def test_the_accounting_agrees_with_opacus():
    theirs = RDPAccountant()
    theirs.history = [(2.0, 0.05, 400)]
    ours = accounting.epsilon([accounting.Spending(2.0, 400, 0.05)], 1e-5)
    assert ours == pytest.approx(theirs.get_epsilon(1e-5), 0.01)


def test_a_per_round_epsilon_of_8_composes_to_over_800():
    multiplier = np.sqrt(2 * np.log(1.25 / 1e-5)) / 8
    assert 800 < accounting.epsilon([accounting.Spending(multiplier, 500)], 1e-5) < 900


def test_runs_add_up():
    one = private({"noise_multiplier": 3}).summary["privacy"]
    assert one["epsilon"] == pytest.approx(directly((3, 1, 2)), 0.01)
    assert accounting.total([one] * 4)["epsilon"] == pytest.approx(directly((3, 1, 8)), 0.01)


@pytest.mark.parametrize(
    ("mode", "fraction", "deviation"),
    [("server", 1, 0.6 / 4), ("server", 1e-9, 0.6 / 4e-9), ("clients", 1, 0.6 / 2)],
)
def test_the_noise_on_the_model_is_as_stated(mode, fraction, deviation):
    model = nn.Sequential(nn.Linear(6, 1000), nn.Linear(1000, 3))
    settings = {"rounds": 1, "training": {"lr": 0}, "strategy": {"fraction": fraction}}
    privacy = MODES[mode] | {"noise_multiplier": 2, "clip": 0.3}
    result = private(privacy, settings, data=blobs((9, 20, 5, 7)), model=model)
    assert moved(result, model).std() == pytest.approx(deviation, 0.05)


@pytest.mark.parametrize("mode", ["server", "clients"])
def test_each_client_counts_once_and_at_most_the_clip(mode):
    model, training = mlp().double(), {"batch_size": 8, "lr": 0.1}
    clients = blobs((40, 8), dtype=torch.float64)
    changes = []
    for name in ("c0", "c1"):
        state = reference.train(model, {name: clients[name]}, 1, training)
        changes.append(torch.cat([(state[k] - p).flatten() for k, p in model.state_dict().items()]))
    clip = float(changes[0].norm() + changes[1].norm()) / 2
    expected = (changes[0] * clip / changes[0].norm() + changes[1]) / 2
    privacy = MODES[mode] | {"noise_multiplier": 1e-9, "clip": clip}
    result = private(privacy, {"rounds": 1, "training": training}, data=clients, model=model)
    torch.testing.assert_close(moved(result, model), expected)


def test_an_update_that_is_not_finite_counts_as_zero_and_is_not_named():
    model, privacy = nn.Linear(1, 1), {"noise_multiplier": 1e-9, "classes": None}
    result = private(privacy, data=[(np.full((4, 1), 1e30), np.ones(4))], model=model)
    assert moved(result, model).abs().max() < 1e-6
    assert "rejected" not in result.rounds[0]


@pytest.mark.parametrize("loss", [None, nn.CrossEntropyLoss()])
def test_dp_sgd_clips_each_record(loss):
    torch.manual_seed(0)
    model, clients = mlp().double(), blobs((12,), dtype=torch.float64)
    each = []
    for x, y in zip(*clients["c0"], strict=True):
        value = nn.functional.cross_entropy(model(x[None]), y[None])
        each.append(
            torch.cat([g.flatten() for g in torch.autograd.grad(value, model.parameters())])
        )
    each = torch.stack(each)
    clip = float(each.norm(dim=1).median())
    expected = -0.5 * (each * (clip / each.norm(dim=1, keepdim=True)).clamp(max=1)).mean(0)
    privacy = {"unit": "record", "noise_multiplier": 1e-9, "clip": clip, "sample_rate": 1}
    settings = {"rounds": 1, "training": {"lr": 0.5}}
    result = private(privacy, settings, data=clients, model=model, loss=loss)
    torch.testing.assert_close(moved(result, model), expected)


def test_dp_sgd_adds_the_stated_noise_at_each_step():
    model, blank = nn.Linear(3000, 3), [(torch.zeros(800, 3000), torch.arange(800) % 3)]
    privacy = {"unit": "record", "noise_multiplier": 0.5, "clip": 3, "sample_rate": 0.25}
    result = private(privacy, {"rounds": 1, "training": {"lr": 1}}, data=blank, model=model)
    assert moved(result, model).std() == pytest.approx(1.5 * 4**0.5 / (0.25 * 800), 0.06)


@pytest.mark.parametrize(("mode", "clients"), [("server", (10,) * 200), ("record", (800,) * 3)])
def test_it_learns(mode, clients):
    settings = {"rounds": 10, "training": {"lr": 0.3}}
    result = private(
        MODES[mode] | {"epsilon": 4}, settings, data=blobs(clients), test=blobs(seed=1)
    )
    assert result.metrics["accuracy"] > 0.85


@pytest.mark.parametrize("mode", MODES)
def test_the_seed_does_not_give_the_noise_and_resuming_redraws_the_same(mode):
    privacy, settings = MODES[mode] | {"epsilon": 2}, {"rounds": 4, "strategy": {"fraction": 0.7}}
    settings["fleet"] = {"workers": 2}

    def copy(now):
        if now.round == 2:
            shutil.copytree("r", "crashed")

    whole = private(privacy, settings, model=dropout, out="r", on_round=copy)
    resumed = private(privacy, settings, model=dropout, out="crashed", resume=True)
    assert model_bytes(resumed) == model_bytes(whole)
    assert resumed.summary["privacy"] == whole.summary["privacy"]
    assert model_bytes(private(privacy, settings, model=dropout)) != model_bytes(whole)
    with pytest.raises(covey.CoveyError, match="cannot go on past its budget"):
        private(privacy, settings | {"rounds": 5}, model=dropout, out="r", resume=True)


def test_the_key_is_outside_the_run_and_needed_to_resume():
    first = private({"noise_multiplier": 2}, out="r")
    (key,) = Path(".keys").iterdir()
    assert key.stat().st_mode & 0o077 == 0
    stored = b"".join(path.read_bytes() for path in Path("r").rglob("*.*"))
    assert key.read_bytes() not in stored
    assert bytes.fromhex(key.read_text()) not in stored
    longer = private({"noise_multiplier": 2}, {"rounds": 3}, out="r", resume=True)
    assert longer.summary["privacy"]["epsilon"] > first.summary["privacy"]["epsilon"]
    key.unlink()
    with pytest.raises(covey.CoveyError, match="privacy key"):
        private({"noise_multiplier": 2}, {"rounds": 4}, out="r", resume=True)


@pytest.mark.parametrize("mode", MODES)
def test_nothing_but_the_update_leaves(mode, monkeypatch):
    exchange, replies = LocalFleet.exchange, []

    def tap(self, task, clients):
        replies.extend(answers := list(exchange(self, task, clients)))
        return answers

    monkeypatch.setattr(LocalFleet, "exchange", tap)
    model = mlp if mode == "record" else batch_norm
    settings = {"scaling": {"inputs": "minmax", "bounds": [-5, 5]}}
    result = private(MODES[mode] | {"epsilon": 1}, settings, model=model)
    assert {type(reply).__name__ for reply in replies} == {"Holdings", "Updates", "Kept"}
    for reply in replies:
        if isinstance(reply, Holdings):
            said = {
                (*it.samples.values(), *it.labels, *it.label_counts)
                for it in reply.by_client.values()
            }
            assert said == {(1, 0, 1, 2)}
        elif isinstance(reply, Updates):
            assert (reply.samples, reply.losses, reply.counters, reply.extra) == (
                [1] * 3,
                {},
                {},
                {},
            )
        else:
            assert not reply.states
    assert result.facts.problem.input_scalers["x"].scale == [10]
    assert all((t >= 0).all() for name, t in weights(result).items() if "var" in name)


class MixesRecords(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        hidden = self.first(x)
        return self.head(hidden + self.training * hidden.mean(0))


RECORD = {"unit": "record"}


@pytest.mark.parametrize(
    ("privacy", "settings", "given", "reason"),
    [
        ({"classes": None}, {}, {}, r"privacy\.classes is needed"),
        ({"classes": [0, 1]}, {}, {}, "lacks 2"),
        ({}, {"scaling": {"inputs": "standard"}}, {}, r"scaling\.bounds"),
        ({}, {"training": {"class_weights": "balanced"}}, {}, "counts the data"),
        ({}, {"stop": {"patience": 2}}, {}, "scores without noise"),
        ({}, {"strategy": {"name": "scaffold"}}, {}, "sends more than the update"),
        ({"noise": "server"}, {"strategy": {"name": "median"}}, {}, "only a mean"),
        ({}, {"model": {"local": "0"}}, {}, "without noise"),
        ({"noise_multiplier": 0.5}, {}, {}, "past privacy.epsilon"),
        (RECORD, {}, {"model": batch_norm}, "GroupNorm"),
        (RECORD, {}, {"model": MixesRecords}, "does not separate by record"),
        (RECORD, {}, {"model": Recurrent(nn.LSTM), "data": blobs(shape=(5, 4))}, "opacus.layers"),
    ],
)
def test_what_would_leak_is_refused(privacy, settings, given, reason):
    with pytest.raises(covey.CoveyError, match=reason):
        private({"epsilon": 1} | privacy, settings, out="r", **given)
    assert not Path("r").exists()


@pytest.mark.parametrize(("name", "releases"), [("sdta", 2), ("feddist", 6), ("fedadam", 2)])
def test_other_strategies_are_accounted_for(name, releases):
    spent = private({"noise_multiplier": 9}, {"strategy": {"name": name}}).summary["privacy"]
    assert (spent["releases"], spent["noise"]) == (
        releases,
        "server" if "adam" in name else "clients",
    )


def test_what_forward_writes_under_record_privacy_is_undone():
    model = nn.Sequential(nn.Embedding(9, 4, max_norm=0.1), nn.Flatten(), nn.Linear(4, 3))
    data = [(torch.full((30, 1), 5), torch.arange(30) % 3)]
    result = private(RECORD | {"epsilon": 1}, {"training": {"lr": 0}}, data=data, model=model)
    assert torch.equal(weights(result)["0.weight"][5], model[0].weight[5])


def test_baselines_take_a_public_class_that_nobody_holds():
    privacy = {"noise_multiplier": 0.01, "classes": [0, 1, 2, 7]}
    result = private(privacy, {"baselines": {"run": True}}, test=blobs(seed=1), model=None)
    assert len(result.summary["baselines"]["personalised"]["confusion"]) == 4


@pytest.mark.parametrize("grouped", [False, True])
def test_under_record_privacy_one_row_moves_no_other_across_the_split(grouped):
    experiment = covey.load({"split": {"kind": "recording"}, "privacy": RECORD | {"epsilon": 1}})

    def trained(rows):
        data = {"x": rows[:, None] * 1.0, "y": rows % 3} | (
            {"recording": rows // 4} if grouped else {}
        )
        return set(
            load_clients(experiment, {"train": {"a": data}}, 1).clients["a"]["train"].x["x"][:, 0]
        )

    everything = trained(np.arange(800))
    assert 500 < len(everything) < 620
    assert trained(np.arange(1, 800)) == everything - {0}
