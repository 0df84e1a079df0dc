"""Strategies by hand on a one-weight model, and the contract that they all keep."""

import pytest
import torch
from support import blobs, model_bytes, run, weights
from torch import nn
from zoo import batch_norm, mlp

import covey
from covey.experiment.strategy_settings import NAMES
from covey.federation.round import choose
from covey.strategies import ControlVariates, Rule, Strategy

# The prediction is w·x and the loss (w·x - y)², so the gradients are 2(w - 1) and 8(w - 2).
TWO = {
    "a": (torch.ones(1, 1), torch.tensor([1.0])),
    "b": (torch.full((3, 1), 2.0), torch.full((3,), 4.0)),
}

LOCAL = {"batch_size": 8, "momentum": 0.5}


def path(strategy, rounds=2, **training):
    """The weight after each round, from 0, with two steps a round at a rate of 0.1."""
    seen = []
    run(
        {"rounds": rounds, "training": {"lr": 0.1, "epochs": 2} | training, "strategy": strategy},
        data=TWO,
        model=nn.Linear(1, 1, bias=False),
        weights={"weight": torch.zeros(1, 1)},
        on_round=lambda now: seen.append(now.weights["weight"].item()),
    )
    return seen


def test_fedavg_by_hand():
    # Round 1: a goes 0.2, 0.36; b goes 1.6, 1.92. Round 2: a ends at 1.3392, b at 1.9812.
    assert path({}) == pytest.approx([(0.36 + 3 * 1.92) / 4, (1.3392 + 3 * 1.9812) / 4])


def test_fedprox_by_hand():
    # The second step is pulled back by 0.1·mu times the first: by 0.02 and 0.16 in round 1.
    # Round 2, from 1.405: a goes 1.324, 1.2673; b goes 1.881, 1.9286.
    expected = [(0.34 + 3 * 1.76) / 4, (1.2673 + 3 * 1.9286) / 4]
    assert path({"name": "fedprox", "mu": 1}) == pytest.approx(expected)


def test_scaffold_by_hand():
    # Round 1 is FedAvg's. Option II gives c_a = -0.36/0.2 = -1.8, c_b = -9.6, so c = -7.65.
    # Round 2, from 1.53: a adds -5.85 and goes 2.009, 2.3922; b adds 1.95 and goes 1.711, 1.7472.
    assert path({"name": "scaffold"}) == pytest.approx([1.53, (2.3922 + 3 * 1.7472) / 4])


@pytest.mark.parametrize(
    ("options", "training"), [({}, {}), ({}, {"momentum": 0.9}), ({"fraction": 0.5}, {})]
)
def test_scaffold_reaches_the_joint_optimum_that_fedavg_misses(options, training):
    optimum, training = (2 * 1 + 3 * 8 * 2) / (2 + 3 * 8), {"epochs": 5, "lr": 0.02} | training
    assert path({"name": "scaffold"} | options, 80, **training)[-1] == pytest.approx(optimum, 1e-4)
    assert path(options, 80, **training)[-1] != pytest.approx(optimum, 1e-3)


@pytest.mark.parametrize("name", [*NAMES, "fedprox+median+fedadam", "scaffold+feddist+fedavgm"])
class TestContract:
    def test_defaults_learn_with_batch_norm(self, name):
        settings = {"rounds": 30, "strategy": {"name": name}, "training": LOCAL}
        result = run(settings, data=blobs((60,) * 5), test=blobs(seed=1), model=batch_norm)
        assert result.metrics["accuracy"] > 0.9
        assert (weights(result)["1.running_var"] > 0).all()

    def test_a_lone_client_learns(self, name):
        settings = {"rounds": 20, "strategy": {"name": name}, "training": LOCAL}
        result = run(settings, data=blobs((90,)), test=blobs(seed=1), model=mlp)
        assert result.metrics["accuracy"] > 0.9

    def test_resuming_gives_the_same_bits(self, name):
        settings = {"strategy": {"name": name, "fraction": 0.8}, "training": LOCAL}
        given = {"data": blobs((30, 21, 20, 12, 9)), "model": batch_norm}
        for rounds in (2, 3, 6):
            parts = run(settings | {"rounds": rounds}, out="parts", resume=True, **given)
        assert model_bytes(parts) == model_bytes(run(settings | {"rounds": 6}, **given))


class Widening(Strategy):
    """After each ordinary exchange, adds a hidden unit and retrains only the layer after it."""

    def round(self, model, state, round):
        model, state, _ = self.exchange(model, state, round)
        first = {name: model.tensors[name] for name in model.tensors if name[0] in "01"}
        wider = {name: torch.cat([t, t[-1:] * 0.9]) for name, t in first.items() if t.ndim}
        wider["3.weight"] = nn.functional.pad(model.tensors["3.weight"], (0, 1))
        model, state, _ = self.exchange(model.replace(wider), state, round, frozen=tuple(first))
        assert all(torch.equal(model.tensors[name], wider[name]) for name in wider if name in first)
        assert model.tensors["3.weight"][:, -1].any()
        return model, state


@pytest.mark.parametrize("workers", [1, 2])
def test_a_model_can_grow_in_a_second_exchange_while_clients_keep_state(workers):
    settings = {"strategy": {"fraction": 0.75}, "fleet": {"workers": workers}}
    settings |= {"training": {"batch_size": 8, "lr": 0.05}}
    x, y = blobs(seed=1)["c0"]
    given = {"data": blobs((40, 40, 30, 22)), "test": (x, y), "model": batch_norm}
    given["strategy"] = Widening(ControlVariates())
    whole = run(settings | {"rounds": 5}, **given)
    assert weights(whole)["3.weight"].shape == (3, 13)
    assert whole.model[0].out_features == whole.model[1].num_features == 13
    assert (whole.predict(x) == y.numpy()).mean() == whole.metrics["accuracy"] > 0.9
    run(settings, out="parts", **given)
    parts = run(settings | {"rounds": 5}, out="parts", resume=True, **given)
    assert model_bytes(parts) == model_bytes(whole)


class Largest(Rule):
    needs_every_update = True

    def combine(self, updates, model, state, round):
        assert sorted(updates.clients) == ["a", "b"]
        return {name: change.amax(0) for name, change in updates.change.items()}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_rule_can_see_every_update(workers):
    result = run(
        {"rounds": 1, "training": {"lr": 0.1, "epochs": 2}, "fleet": {"workers": workers}},
        data=TWO,
        model=nn.Linear(1, 1, bias=False),
        weights={"weight": torch.zeros(1, 1)},
        strategy=Strategy(rule=Largest()),
    )
    assert weights(result)["weight"].item() == pytest.approx(1.92)


def test_a_strategy_loads_from_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from covey.strategies import *\ndef make(): return Strategy(Proximal(1))"
    )
    assert path({"factory": "mine.py:make"}) == path({"name": "fedprox", "mu": 1})
    with pytest.raises(covey.CoveyError, match="Did you mean 'make'"):
        path({"factory": "mine.py:mak"})


def test_a_fraction_of_clients_is_drawn_evenly():
    draws = [choose(list("abcdefghij"), 0.3, 0, number) for number in range(1000)]
    assert {len(set(draw)) for draw in draws} == {3}
    assert all(250 < sum(name in draw for draw in draws) < 350 for name in "abcdefghij")
    assert len(choose(["a", "b"], 0.01, 0, 1)) == 1
