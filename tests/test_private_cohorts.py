"""DP-SGD on stacks of dense layers, held to Opacus under the same secret."""

import pytest
import torch
from support import blobs, run, weights
from torch import nn
from zoo import dropout, mlp

from covey.api import simulation
from covey.privacy.secret import Secret
from covey.training.private import trainer as private


def nested():
    inner = nn.Sequential(nn.Linear(6, 9, bias=False), nn.ReLU(inplace=True), nn.Dropout(0.3))
    return nn.Sequential(nn.Flatten(), inner, nn.Linear(9, 3))


def twice():
    return nn.Sequential(layer := nn.Linear(6, 6), nn.ReLU(), layer, nn.Linear(6, 3))


def tied():
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3))
    model[1].weight = model[0].weight
    return model


def hooked():
    (model := mlp())[0].register_forward_hook(lambda _layer, _inputs, output: 2 * output)
    return model


def by_step():
    return nn.Sequential(nn.Linear(3, 4), nn.Flatten(), nn.Linear(8, 3))


@pytest.fixture
def train(monkeypatch):
    """Trains with one key. Returns the weights, and whether the dense way was taken."""
    monkeypatch.setattr(simulation, "Secret", lambda: Secret(key=bytes(32)))
    dense_layers = private.dense_layers

    def train(model, settings=None, shape=(6,), opacus=False, huge=False):
        found = []

        def choose(objective):
            found.append(None if opacus else dense_layers(objective))
            return found[-1]

        monkeypatch.setattr(private, "dense_layers", choose)
        data = blobs((60, 41, 3, 400), shape, dtype=torch.float64)
        if huge:
            data["c0"][0][:2] = 1e308  # the first row is also what pads a batch
        privacy = {"unit": "record", "noise_multiplier": 0.1, "classes": [0, 1, 2]}
        torch.manual_seed(0)
        settings = {"privacy": privacy | {"sample_rate": 0.25}} | (settings or {})
        return weights(run(settings, data=data, model=model().double())), all(found)

    return train


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (mlp, {"settings": {"model": {"frozen": ["0", "2.bias"], "local": "4"}}}),
        (dropout, {"settings": {"training": {"optimizer": "adam"}}}),
        (nested, {"shape": (2, 3), "settings": {"strategy": {"name": "fedprox"}}}),
    ],
)
def test_a_cohort_of_dense_models_trains_as_each_would_under_opacus(train, model, options):
    (found, dense), (expected, _) = train(model, **options), train(model, opacus=True, **options)
    assert dense
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


def test_a_record_that_overflows_counts_as_zero(train):
    found, expected = (train(nested, opacus=it, huge=True)[0] for it in (False, True))
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "shape"), [(twice, (6,)), (tied, (6,)), (hooked, (6,)), (by_step, (2, 3))]
)
def test_any_other_model_is_left_to_opacus(train, model, shape):
    assert not train(model, {"rounds": 1}, shape)[1]
