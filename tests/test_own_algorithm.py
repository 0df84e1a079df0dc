"""A researcher's own algorithm, from outside the package."""

from pathlib import Path

import pytest
import torch
from support import blobs, model_bytes, run, weights
from test_strategies import TWO
from torch import nn
from zoo import dropout, mlp

import covey
from covey.runs.checkpoints import Checkpoints
from covey.strategies import LocalStep, Strategy

EXAMPLES = Path(__file__).parents[1] / "examples"
DITTO = {"strategy": {"factory": f"{EXAMPLES}/ditto.py:make"}}
FEDPROTO = {"strategy": {"factory": f"{EXAMPLES}/fedproto.py:make"}, "model": {"local": "*"}}
TRAINING = {"batch_size": 10, "lr": 0.1}


def disagreeing(seed=0):
    """Each client names the classes its own way, so no one model suits all."""
    return {
        k: (x, (y + n) % 3) for n, (k, (x, y)) in enumerate(blobs((60,) * 3, seed=seed).items())
    }


class Plain(LocalStep):
    def train(self, client):
        optimizer = client.optimizer(client.model.parameters())
        for x, y in client.batches():
            optimizer.zero_grad()
            client.loss(client.model(x), y).backward()
            optimizer.step()


def test_a_plain_local_step_is_fedavg_with_a_notice(caplog):
    settings = {"training": {"batch_size": 8, "momentum": 0.9, "epochs": 2}}
    own = run(settings, data=blobs(), model=dropout, strategy=Strategy(Plain()))
    assert "plain trainer" in caplog.text
    torch.testing.assert_close(weights(own), weights(run(settings, data=blobs(), model=dropout)))


def test_ditto_by_hand():
    # a's personal weight: 0.2 in round 1. The global one is then (0.2 + 3·1.6) / 4 = 1.25, so in
    # round 2 it gains 0.1·(1.6 + 0.1·1.05). b's: 1.6, and then 0.1·(3.2 - 0.1·0.35) more.
    start = {"model": nn.Linear(1, 1, bias=False), "weights": {"weight": torch.zeros(1, 1)}}
    result = run(DITTO | {"training": {"lr": 0.1}}, data=TWO, **start)
    _, states, _ = Checkpoints(result.path / "checkpoints").load()
    assert [states[name]["model/weight"].item() for name in "ab"] == pytest.approx([0.3705, 1.9165])
    assert weights(result)["weight"].item() == pytest.approx((1.2 + 3 * 1.85) / 4)


@pytest.mark.parametrize("algorithm", [DITTO, FEDPROTO], ids=["ditto", "fedproto"])
def test_personal_models_learn_resume_and_predict(algorithm):
    settings = algorithm | {"training": TRAINING, "fleet": {"workers": 2}}
    given = {"data": disagreeing(), "test": disagreeing(1), "model": mlp}
    whole = run(settings | {"rounds": 10}, **given)
    assert (whole.summary["model"], whole.metrics["accuracy"] > 0.9) == ("personalised", True)
    x, y = disagreeing(1)["c1"]
    accuracy = (covey.Result(whole.path, mlp, "c1").predict(x) == y.numpy()).mean()
    assert accuracy == whole.summary["scores"]["test"]["per_client"]["c1"]["accuracy"]
    run(settings, out="r", **given)
    resumed = run(settings | {"rounds": 10}, out="r", resume=True, **given)
    assert (model_bytes(resumed), resumed.metrics) == (model_bytes(whole), whole.metrics)


def test_fedproto_exchanges_class_means_and_no_weights():
    clients, model = (
        blobs((40, 22)),
        nn.Sequential(nn.Linear(6, 500), nn.Linear(500, 8), nn.Linear(8, 3)),
    )
    result = run(FEDPROTO | {"training": {"lr": 0}}, data=clients, model=model)
    x, y = (torch.cat(column) for column in zip(*clients.values(), strict=True))
    expected = torch.stack([model[:2](x[y == label]).mean(0) for label in range(3)])
    last, _, _ = Checkpoints(result.path / "checkpoints").load()
    torch.testing.assert_close(last.state["correction/prototypes"], expected.detach())
    assert result.rounds[1]["bytes_up"] + result.rounds[1]["bytes_down"] < 3000


class TakingTurns(Strategy):
    def choose(self, state, round):
        return [round.everyone[round.number % 2]]


def test_a_strategy_can_choose_its_clients():
    start = {"model": nn.Linear(1, 1, bias=False), "weights": {"weight": torch.zeros(1, 1)}}
    result = run({"training": {"lr": 0.1}}, data=TWO, strategy=TakingTurns(), **start)
    assert weights(result)["weight"].item() == pytest.approx(1.6 - 0.2 * 0.6)  # b, then a
