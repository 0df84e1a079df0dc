"""Training in bfloat16 follows a plain loop under `torch.autocast`."""

import pytest
import reference
import torch
from cohorts import case, needs_gpu
from support import blobs, model_bytes, run, weights
from zoo import mlp

from covey.errors import CoveyError
from covey.strategies import LocalStep, Strategy
from covey.training.native import choice

SHORT = {"batch_size": 8, "lr": 0.1, "momentum": 0.9, "precision": "bfloat16"}


def distance(one, other):
    return float(torch.cat([(one[k] - other[k]).flatten() for k in one]).norm())


@pytest.mark.parametrize(
    ("name", "way"),
    [("dropout", "stacked"), ("wide-cnn", "stacked"), ("gru", "stacked"), ("item", "alone")],
)
def test_it_is_autocast_over_float32_weights(name, way, ways, monkeypatch):
    monkeypatch.setattr(choice, "_FEWEST_OPERATIONS", 0)  # compiled code must step aside
    model, clients = case(name, (8, 8, 8), torch.float32)
    found = weights(run({"rounds": 1, "training": SHORT}, data=clients, model=model))
    short = reference.train(model, clients, 1, SHORT)
    full = reference.train(model, clients, 1, SHORT | {"precision": "float32"})
    assert {tensor.dtype for tensor in found.values()} == {torch.float32}
    assert distance(found, short) < 0.5 * distance(found, full)
    assert ways == {way}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", ["mlp", "wide-input"])
def test_it_stays_near_float32_and_resumes_to_the_same_bits(name, device):
    model, clients = case(name, (19, 16, 3), torch.float32)
    given = {"data": clients, "model": model}
    settings = {"training": SHORT | {"lr": 0.01}, "device": device}
    whole = run(settings, **given)
    full = weights(
        run(settings | {"training": SHORT | {"lr": 0.01, "precision": "float32"}}, **given)
    )
    assert 0 < distance(weights(whole), full) < 0.05 * distance(full, model.state_dict())
    run(settings | {"rounds": 1}, out="parts", **given)
    assert model_bytes(run(settings, out="parts", resume=True, **given)) == model_bytes(whole)


def test_it_is_refused_where_it_would_have_no_effect():
    given = {"data": blobs(), "model": mlp}
    privacy = {"unit": "record", "noise_multiplier": 1, "classes": [0, 1, 2]}
    with pytest.raises(CoveyError, match=r"Remove training\.precision"):
        run({"training": {"precision": "bfloat16"}, "privacy": privacy}, **given)
    with pytest.raises(CoveyError, match="own local step"):
        run({"training": SHORT}, strategy=Strategy(correction=LocalStep()), **given)
