"""Clients that come and go, the virtual clock, and the cost model."""

from copy import deepcopy
from functools import partial
from itertools import pairwise

import pytest
import torch
from network import smooth
from support import blobs, model_bytes, run, weights
from torch import nn

import covey
from covey.federation.availability import offline
from covey.models.flops import flops_a_sample
from covey.models.network import Network
from covey.statistics.holdings import Layout, Problem

WHOLE_BATCH = {"training": {"lr": 0.3, "batch_size": 100}}


def step(module, x, y):
    module.zero_grad()
    nn.functional.cross_entropy(module(x), y).backward()
    torch.optim.SGD(module.parameters(), 0.3).step()


@pytest.mark.parametrize("away", ["train", "idle"])
def test_offline_clients_match_a_plain_loop(away):
    clients, first = blobs(), smooth()
    settings = WHOLE_BATCH | {"rounds": 8, "availability": {"online": 0.6, "offline": away}}
    result = run(settings, data=clients, model=first)
    assert any(len(record.get("offline", ())) == 1 for record in result.rounds)

    joint, own = deepcopy(first), {}
    for record in result.rounds:
        arrived = {}
        for name, (x, y) in clients.items():
            step(module := own.pop(name, None) or deepcopy(joint), x, y)
            if name not in record.get("offline", ()):
                arrived[name] = module.state_dict()
            elif away == "train":
                own[name] = module
        assert sorted(record.get("took_part", clients)) == sorted(arrived)
        if total := sum(len(clients[name][1]) for name in arrived):
            shares = [(len(clients[name][1]) / total, it) for name, it in arrived.items()]
            joint.load_state_dict(
                {k: sum(w * it[k] for w, it in shares) for k in joint.state_dict()}
            )
    torch.testing.assert_close(weights(result), dict(joint.state_dict()), atol=1e-5, rtol=0)


def test_stale_models_survive_a_resume():
    settings = {"rounds": 6, "availability": {"online": 0.5}, "compression": {"bits": 8}}
    whole = run(settings, data=blobs(), model=smooth)
    run(settings, data=blobs(), model=smooth, out="cut", on_round=lambda now: now.round == 3)
    assert model_bytes(
        run(settings, data=blobs(), model=smooth, out="cut", resume=True)
    ) == model_bytes(whole)


def test_each_client_is_online_at_its_own_rate():
    experiment = covey.load({"availability": {"online": {"a": 0.25, "*": 0.75}}})
    trait = partial(experiment.availability.each, clients="ab")
    away = [name for number in range(2000) for name in offline(experiment, trait, "ab", number)]
    assert away.count("a") == pytest.approx(1500, abs=60)
    assert away.count("b") == pytest.approx(500, abs=60)


def test_clients_leave_and_join():
    settings = {"rounds": 4, "availability": {"leaves": {"c0": 3}}}
    result = run(settings | {"fleet": {"workers": 1, "joins": {"c2": 2}}}, data=blobs())
    assert [record.get("took_part") for record in result.rounds] == [
        ["c0", "c1"],
        None,
        ["c1", "c2"],
        ["c1", "c2"],
    ]
    assert "Who took part when" in result.report.read_text()


def linear():
    return nn.Linear(6, 3)


def test_the_virtual_clock_by_hand():
    links = {"link": ["30m", 1.0], "latency": 10, "compute": 1e-6}
    result = run({"rounds": 1, "availability": links}, data=blobs((40, 10)), model=linear)
    (record,), cost = result.rounds, result.summary["cost"]
    flops = 2 * (2 * 6 * 3)  # a product forward, and one for the weights' gradient
    assert record["flops"] == cost["flops"] == flops * 50
    each = (record["bytes_up"] + record["bytes_down"]) / 2
    expected = {"compute": flops * 40 / 1000, "transfer": each * 8 / 18.7e6 + 0.02, "waiting": 0}
    assert record["clock"] == pytest.approx(expected)
    assert cost["energy"] == pytest.approx(0.003 * 2.88 + 0.0001 * 2 * each / 1000)


@pytest.mark.parametrize(
    ("rule", "took_part", "seconds"),
    [
        ({"deadline": 2.0}, ["c1", "c2"], 2.0),
        ({"deadline": 0.1}, ["c2"], 0.72),
        ({"deadline": 0.1, "quorum": 2}, ["c1", "c2"], 1.44),
    ],
)
def test_a_round_closes_at_the_deadline_once_it_has_its_quorum(rule, took_part, seconds):
    clients = blobs((40, 20, 10))
    speeds = {"compute": 1e-6, "latency": 0, "link": 1e6}
    result = run({"availability": speeds | rule}, data=clients, model=linear)
    assert [record["took_part"] for record in result.rounds] == [took_part] * 2
    assert sum(result.rounds[0]["clock"].values()) == pytest.approx(seconds, rel=1e-4)
    without = run(data={name: clients[name] for name in took_part}, model=linear)
    torch.testing.assert_close(weights(result), weights(without))


def test_a_round_below_the_quorum_changes_nothing():
    seen = []
    settings = {"rounds": 8, "availability": {"online": 0.6, "quorum": 3, "offline": "idle"}}
    run(settings, data=blobs(), model=linear, on_round=seen.append)
    pairs = list(pairwise(seen))
    unchanged = [torch.equal(old.weights["bias"], new.weights["bias"]) for old, new in pairs]
    assert unchanged == ["offline" in new.record for _, new in pairs]
    assert len(set(unchanged)) == 2


def test_flops_of_a_recurrent_layer_and_a_convolution():
    class Last(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0][:, -1]

    def count(module, shape, trained):
        problem = Problem({"x": Layout(shape, "float")}, Layout([], "int"), [0, 1])
        return flops_a_sample(Network(module, problem), trained)

    lstm, conv = Last(3, 5, batch_first=True), nn.Conv1d(2, 4, 3)
    forward = 7 * 2 * 4 * 5 * (3 + 5)
    assert 2 * forward < count(lstm, [7, 3], dict(lstm.named_parameters())) < 3 * forward
    assert count(conv, [2, 10], ["weight"]) == 2 * (2 * 2 * 4 * 3 * 8)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"availability": {"offline": "idle"}}, "no effect without availability.online"),
        ({"availability": {"leaves": {"c9": 2}}}, "no training client is named 'c9'"),
        ({"availability": {"link": {"c9": "1m"}}}, "no training client is named 'c9'"),
        ({"availability": {"link": "2m"}}, "Did you mean '12m'"),
        ({"availability": {"leaves": dict.fromkeys(["c0", "c1", "c2"], 2)}}, "nobody for round 2"),
        (
            {"availability": {"online": 0.5, "offline": "train"}, "privacy": {"epsilon": 1}},
            "without noise",
        ),
    ],
)
def test_refusals(settings, words):
    with pytest.raises(covey.CoveyError, match=words):
        run(settings, data=blobs())
