"""FedDist: which layers can grow, growth by hand, and a grown model's life."""

import numpy as np
import pytest
import torch
from rounds import Scripted, model, strategy
from support import blobs, model_bytes, run, weights
from torch import nn
from zoo import Recurrent, Residual, ViewsFeatureMap, mlp, wide_cnn

import covey
from covey.models.growth import links
from covey.models.network import Network
from covey.statistics.holdings import Layout, Problem


def network(module, shape):
    return Network(
        module, Problem({"x": Layout(list(shape), "float")}, Layout([], "int"), [0, 1, 2])
    )


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(2, 15, 3), nn.BatchNorm2d(15), nn.ReLU(), nn.Conv2d(15, 4, 3), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16, 6), nn.Tanh(), nn.Linear(6, 3)),
    )


class WithHead(Recurrent):
    def __init__(self):
        super().__init__(nn.LSTM)
        self.head = nn.Sequential(nn.Linear(8, 5), nn.ReLU(), nn.Linear(5, 3))


@pytest.mark.parametrize(
    ("factory", "shape", "layers"),
    [
        (mlp, (6,), ["0", "2"]),
        (wide_cnn, (2, 8, 8), ["0", "3"]),
        (convolutional, (2, 8, 8), ["0", "3", "6"]),
        (ViewsFeatureMap, (2, 8, 8), ["conv"]),
        (WithHead, (5, 4), ["head.0"]),
        (Residual, (6,), []),
    ],
)
def test_only_chains_can_grow(factory, shape, layers):
    found = links(network(factory(), shape))
    assert [link.incoming[0].removesuffix(".weight") for link in found] == layers


def two_layers(first, second):
    return {"0.weight": np.array(first, float), "1.weight": np.array(second, float)}


@pytest.mark.parametrize(("distance", "unit"), [("euclidean", [8, 0]), ("manhattan", [5, 5])])
def test_the_distance_decides_whose_unit_joins(distance, unit):
    # The mean change is 0. Euclidean distances: 8, 7.07, and 2.32 six times; Manhattan: 8, 10, 3.
    module = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Linear(1, 1, bias=False))
    feddist = strategy("feddist", distance=distance, sigmas=1).prepare(network(module, (2,)))
    incoming = [[[8, 0]], [[5, 5]], *[[[-13 / 6, -5 / 6]]] * 6]
    first = two_layers(incoming, [[[3]], [[3]], *[[[-1]]] * 6])
    round = Scripted(1, first, {"1.weight": [[[0.5, -1]]] * 8})
    grown, state = feddist.round(model(**two_layers([[0, 0]], [[1]])), {}, round)
    np.testing.assert_allclose(grown.tensors["0.weight"], [[0, 0], unit], atol=1e-12)
    np.testing.assert_allclose(grown.tensors["1.weight"], [[1 + 0.5, 4 - 1]])
    assert (round.frozen, round.record) == ([(), ("0.weight",)], {"units_added": {"0": 1}})

    # The layer has reached its cap, so round 2 is FedAvg's, however far a client strays.
    round = Scripted(2, two_layers([[[80, 0]] * 2] + [[[0, 0]] * 2] * 7, [[[1, 1]]] * 8))
    capped, _ = feddist.round(grown, state, round)
    np.testing.assert_allclose(
        capped.tensors["0.weight"] - grown.tensors["0.weight"], [[10, 0]] * 2
    )
    assert not round.record


@pytest.mark.parametrize("name", ["feddist", "scaffold+feddist+fedadam"])
def test_it_grows_with_five_clients_and_the_model_resumes_and_predicts(name):
    settings = {"strategy": {"name": name}, "training": {"batch_size": 8, "lr": 0.1}}
    x, y = blobs(shape=(2, 8, 8), seed=1)["c0"]
    given = {"data": blobs((40, 24, 16, 16, 8), (2, 8, 8)), "test": (x, y), "model": convolutional}
    whole = run(settings | {"rounds": 5}, **given)
    added = {
        layer: sum(r.get("units_added", {}).get(layer, 0) for r in whole.rounds) for layer in "036"
    }
    saved = weights(whole)
    assert 0 < added["0"] <= 8
    assert added["3"] > 0
    assert saved["1.running_var"].shape == (15 + added["0"],)
    assert saved["6.weight"].shape == (6 + added["6"], 4 * (4 + added["3"]))
    assert (whole.predict(x) == y.numpy()).mean() == whole.metrics["accuracy"] > 0.5
    assert f"{added['0']} to layer 0" in whole.report.read_text()
    run(settings, out="parts", **given)
    parts = run(settings | {"rounds": 5}, out="parts", resume=True, **given)
    assert model_bytes(parts) == model_bytes(whole)


def test_a_model_that_cannot_grow_is_refused():
    with pytest.raises(covey.CoveyError, match="no layer to grow"):
        run({"strategy": {"name": "feddist"}}, data=blobs(), model=torch.nn.Linear(6, 3))
