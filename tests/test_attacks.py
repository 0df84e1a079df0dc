"""Simulated attacks, and what defences make of them."""

import re

import pytest
import torch
from support import blobs, run, weights
from torch import nn
from zoo import mlp

import covey
from covey.updates import attacks

TEN = blobs((40,) * 10)


def change(attack=None, data=None):
    torch.manual_seed(0)
    model = mlp().double()
    settings = {"rounds": 1} | ({"attack": attack | {"clients": ["c0"]}} if attack else {})
    saved = weights(run(settings, data=data or blobs((20,)), model=model))
    return torch.cat([(saved[key] - start).flatten() for key, start in model.state_dict().items()])


def test_what_each_attack_does_to_an_update():
    honest = change()
    torch.testing.assert_close(change({"kind": "sign-flip"}), -honest)
    torch.testing.assert_close(change({"kind": "scale"}), 1000 * honest)
    assert (change({"kind": "noise"}) - honest).norm() / honest.norm() == pytest.approx(10, 0.15)
    x, y = blobs((20,))["c0"]
    torch.testing.assert_close(
        change({"kind": "label-flip"}), change(data={"c0": (x, (y + 1) % 3)})
    )


def test_flipping_values_mirrors_them_and_spares_the_callers_data():
    x = torch.linspace(-1, 1, 20)[:, None]
    y = 5 + 2 * x[:, 0]
    settings = {
        "rounds": 60,
        "training": {"lr": 0.3},
        "attack": {"kind": "label-flip", "fraction": 1},
    }
    saved = weights(run(settings, data=[(x, y)], model=nn.Linear(1, 1)))
    assert [saved["weight"].item(), saved["bias"].item(), y[0]] == pytest.approx([-2, 5, 3], 1e-3)


@pytest.mark.parametrize("kind", ["sign-flip", "scale", "noise", "label-flip"])
@pytest.mark.parametrize("name", ["sdta", "median", "krum"])
def test_robust_rules_learn_under_attack(name, kind):
    settings = {"rounds": 12, "training": {"lr": 0.1, "batch_size": 10}, "strategy": {"name": name}}
    settings["attack"] = {"kind": kind, "fraction": 0.3}
    assert run(settings, data=TEN, test=blobs(seed=1), model=mlp).metrics["accuracy"] > 0.9


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_default_sdta_finds_the_attackers_and_the_report_shows_it(fraction):
    settings = {"rounds": 20, "training": {"lr": 0.05, "batch_size": 10}, "fleet": {"workers": 2}}
    settings["strategy"] = {"name": "sdta", "fraction": fraction}
    clean = run(settings, data=TEN, model=mlp)
    assert not any(record["dropped"] for record in clean.rounds)
    attacked = run(
        settings | {"attack": {"kind": "sign-flip", "fraction": 0.4}}, data=TEN, model=mlp
    )
    assert len(attacked.experiment.attack.clients) == 4
    assert all(list(record["dropped"]) == record["attackers"] for record in attacked.rounds[10:])
    page = " ".join(attacked.report.read_text().split())
    assert page.count(">attacker<") == 4
    if fraction == 1:
        assert re.search(r"100% of the attackers' updates and 0% of the others", page)


def test_default_sdta_finds_clients_that_turn_bad_after_convergence(monkeypatch):
    poison = attacks.poison
    monkeypatch.setattr(
        attacks, "poison", lambda *given: poison(*given) if given[4] > 15 else given[0]
    )
    noisy = {
        name: (x + torch.randn(x.shape, generator=torch.manual_seed(int(name[1]))), y)
        for name, (x, y) in TEN.items()
    }
    settings = {"rounds": 35, "training": {"lr": 0.5, "batch_size": 20}}
    settings |= {"strategy": {"name": "sdta"}, "attack": {"kind": "sign-flip", "fraction": 0.4}}
    result = run(settings, data=noisy, test=blobs(seed=1), model=mlp)
    assert not any(record["dropped"] for record in result.rounds[:15])
    assert all(list(record["dropped"]) == record["attackers"] for record in result.rounds[-3:])
    assert result.metrics["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"clients": ["c11"]}, "'c11' does not train"),
        ({"fraction": 0.01}, "is nobody"),
        ({}, "who attacks"),
    ],
)
def test_mistakes(attack, message):
    with pytest.raises(covey.CoveyError, match=message):
        run({"attack": attack}, data=TEN, model=mlp)
