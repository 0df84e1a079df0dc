"""What a recording cannot see must keep a step from being replayed, natively or stacked."""

import math
import random

import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
from cohorts import assert_same
from support import blobs, model_bytes, run
from torch import nn
from zoo import mlp

from covey.training import batches
from covey.training.native import choice
from covey.training.native.runner import Runner
from covey.training.recording.operations import Unrepeatable
from covey.training.recording.tape import record

SGD = {"epochs": 2, "batch_size": 12, "lr": 0.02, "momentum": 0.9}


class Around(nn.Module):
    """`change` takes the input and the first layer's output to the last layer's input."""

    def __init__(self, change):
        super().__init__()
        self.first, self.last, self.change = nn.Linear(6, 6), nn.Linear(6, 3), change

    def forward(self, x):
        return self.last(self.change(x, self.first(x)).tanh())


def clamps_data(x, hidden):
    hidden.data = hidden.data.clamp(-9, 9)  # which changes nothing on the trial's data
    return hidden / 9


def adds_to_a_new_tensor(x, hidden):
    total = torch.tensor(0.5, dtype=x.dtype)
    total += hidden.mean()
    return hidden * total


UNSEEN = {
    "data": clamps_data,
    "list": lambda x, h: h + torch.tensor([column.max() for column in x.T]) / 1000,
    "legacy-list": lambda x, h: h + torch.DoubleTensor([x.max()]) / 10000,
    "split": lambda x, h: h + x.tensor_split((x[:, 0] > -9).sum()[None])[0].sum() / 100,
}
SEEN = {
    "round-constants": lambda x, h: h + (h * (1 / math.pi) + h * (0.5 / math.pi)) / 10000,
    "new-tensor": adds_to_a_new_tensor,
}


@pytest.fixture(params=["native", "stacked"])
def way(request, monkeypatch):
    monkeypatch.setattr(choice, "_FEWEST_OPERATIONS", 0 if request.param == "native" else math.inf)
    return request.param


@pytest.mark.parametrize("name", UNSEEN | SEEN)
def test_a_step_gives_what_the_module_gives(name, way, ways):
    torch.manual_seed(0)
    model = Around((UNSEEN | SEEN)[name]).double()
    clients = blobs((12, 12, 12), dtype=torch.float64)
    clients["c1"][0].mul_(30)
    result = run({"training": SGD}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 2, SGD), 1e-10)
    assert ways == {way if name in SEEN else "alone"}


def test_a_parameter_of_another_precision_steps_at_the_true_rate(way):
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x * (1 + self.gain.to(x) / 100)

    torch.manual_seed(0)
    model, clients = nn.Sequential(mlp().double(), Scale()), blobs((12, 12), dtype=torch.float64)
    result = run({"training": SGD}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 2, SGD), 1e-6)


@pytest.mark.parametrize(
    ("value", "change"),
    [
        (np.random.default_rng(0), lambda it: it.random()),
        (np.random.RandomState(0), lambda it: it.rand()),
        (random.Random(0), lambda it: it.random()),
        ({"steps": 0}, lambda it: it.update(steps=1)),
        ([0], lambda it: it.append(it.pop() + 1)),
    ],
)
def test_state_within_an_attribute_is_noticed(value, change):
    module = nn.Module()
    module.value = value
    assert not record(list, [], module, 0).operations
    with pytest.raises(Unrepeatable, match="state in Python"):
        record(lambda: [change(value)][:0], [], module, 0)


def test_a_loss_that_counts_its_steps_runs_at_each(way, ways):
    class Counts(nn.Module):
        steps = 0

        def forward(self, output, y):
            self.steps += 1
            return F.cross_entropy(output, y) * (2 if self.steps > 1000 else 1)

    run({"training": SGD}, data=blobs((12, 12)), model=mlp, loss=Counts())
    assert ways == {"alone"}


def test_rare_sizes_of_batch_are_not_recorded_and_resume_to_the_same_bits(monkeypatch):
    recorded, original = [], Runner._record
    monkeypatch.setattr(choice, "_FEWEST_OPERATIONS", 0)
    monkeypatch.setattr(batches, "_FEW_SIZES", 2)
    monkeypatch.setattr(Runner, "_record", lambda *it: recorded.append(it[1]) or original(*it))
    model, clients = mlp().double(), blobs((24, 17, 17, 7, 4, 3), dtype=torch.float64)
    result = run({"training": SGD}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 2, SGD), 1e-10)
    assert recorded == [12, 5]

    given, settings = {"data": clients, "model": model}, {"strategy": {"fraction": 0.5}}
    whole = run(settings | {"training": SGD, "rounds": 4}, **given)
    run(settings | {"training": SGD}, out="parts", **given)
    parts = run(settings | {"training": SGD, "rounds": 4}, out="parts", resume=True, **given)
    assert model_bytes(parts) == model_bytes(whole)
