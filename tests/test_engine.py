"""Every way that the trainer can run a model gives what a plain per-client loop gives."""

import warnings
from copy import deepcopy

import pytest
import reference
import torch
import torch.nn.functional as F
from cohorts import SGD, SIZES, assert_same, case, needs_gpu
from support import blobs, model_bytes, run, weights
from zoo import ZOO, batch_norm, dropout, mlp, wide_input

from covey.randomness import generator
from covey.training.native import choice


@pytest.fixture(autouse=True)
def _not_natively(monkeypatch):
    """That way has tests of its own."""
    monkeypatch.setattr(choice, "_FEWEST_OPERATIONS", float("inf"))


@pytest.mark.parametrize("name", ZOO)
def test_three_rounds_in_float64(name, ways):
    model, clients = case(name, SIZES, torch.float64)
    result = run({"rounds": 3, "training": SGD}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 3, SGD), 1e-9)
    if expected := ZOO[name][2]:
        assert expected in ways
        assert expected == "sample space" or ways == {expected}


@pytest.mark.parametrize("name", ZOO)
def test_one_step_in_float32(name):
    model, clients = case(name, (8, 8, 8, 6), torch.float32)
    training = {"batch_size": 8, "lr": 0.1, "momentum": 0.9}
    result = run({"rounds": 1, "training": training}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 1, training), 2e-6)


@pytest.mark.parametrize("name", ["dropout", "wide-input", "item"])
@pytest.mark.parametrize(
    ("options", "mu"),
    [
        ({"lr": 0.05}, 0),
        ({"lr": 0.02, "momentum": 0.8, "weight_decay": 0.1, "l2": 0.03}, 0.5),
        ({"optimizer": "adam", "lr": 0.01, "weight_decay": 0.1}, 0.5),
        ({"optimizer": "adamw", "lr": 0.01, "weight_decay": 0.1}, 0),
    ],
)
def test_optimisers_and_fedprox(name, options, mu):
    model, clients = case(name, SIZES, torch.float64)
    training = {"epochs": 2, "batch_size": 8} | options
    strategy = {"name": "fedprox", "mu": mu} if mu else {}
    result = run({"training": training, "strategy": strategy}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 2, training, mu), 1e-8)


def test_part_of_an_epoch_is_its_first_batches(ways):
    model, clients = case("mlp", (40, 40, 5), torch.float64)
    training = {"epochs": 0.4, "batch_size": 8, "lr": 0.1}
    result = run({"rounds": 1, "training": training}, data=clients, model=model)
    expected = {name: torch.zeros_like(it) for name, it in model.state_dict().items()}
    for name, (x, y) in clients.items():
        own = deepcopy(model)
        optimizer = torch.optim.SGD(own.parameters(), 0.1)
        order = torch.from_numpy(generator(0, "order", 1, 0, name).permutation(len(y)))
        for rows in order.split(8)[:2]:
            optimizer.zero_grad()
            F.cross_entropy(own(x[rows]), y[rows]).backward()
            optimizer.step()
        for key, tensor in own.state_dict().items():
            expected[key] += tensor * len(y) / 85
    assert_same(result, expected, 1e-12)
    assert ways == {"stacked"}


def one_hot_mse(output, y):
    return F.mse_loss(output.softmax(1), F.one_hot(y, 3).double())


def weighted(output, y):
    each = F.cross_entropy(output, y, reduction="none", label_smoothing=0.1)
    return (each * torch.tensor([1, 4, 0.5])[y]).mean()


def ignoring_one(output, y):
    return F.cross_entropy(output, y, ignore_index=1, reduction="sum") / 8


@pytest.mark.parametrize(
    ("settings", "loss"),
    [
        ({"loss": "mse"}, one_hot_mse),
        ({"class_weights": {"1": 4, "2": 0.5}, "label_smoothing": 0.1}, weighted),
        ({}, ignoring_one),
    ],
)
def test_losses(settings, loss, ways):
    model, clients = case("mlp", SIZES, torch.float64)
    own = {} if settings else {"loss": loss}
    result = run({"training": SGD | settings}, data=clients, model=model, **own)
    assert_same(result, reference.train(model, clients, 2, SGD, loss=loss), 1e-9)
    assert ways == {"stacked"}


def test_activity_penalty_is_on_each_relu_output():
    model, clients = case("mlp", (8, 8, 8), torch.float64)
    result = run(
        {"rounds": 1, "training": {"lr": 1, "activity_l1": 0.3}}, data=clients, model=model
    )
    x, y = (torch.cat(column) for column in zip(*clients.values(), strict=True))
    (F.cross_entropy(model(x), y) + 0.3 * model[:2](x).sum(1).mean()).backward()
    assert_same(result, {k: (p - p.grad).detach() for k, p in model.named_parameters()}, 1e-12)


@pytest.mark.parametrize("name", ["dropout", "wide-input", "batch-norm"])
def test_worker_count_changes_only_rounding(name):
    model, clients = case(name, SIZES, torch.float64)
    settings = {"training": SGD, "strategy": {"name": "scaffold"} if name == "dropout" else {}}
    one, three = (
        run(settings | {"fleet": {"workers": count}}, data=clients, model=model) for count in (1, 3)
    )
    assert_same(three, weights(one), 1e-10)


def test_clients_with_the_same_data_get_their_own_dropout():
    (data,) = blobs((8,)).values()
    alone = run({"rounds": 1}, data={"a": data}, model=dropout)
    twins = run({"rounds": 1}, data={"a": data, "b": data, "c": data}, model=dropout)
    assert not torch.allclose(weights(alone)["1.weight"], weights(twins)["1.weight"], atol=1e-5)


@needs_gpu
@pytest.mark.parametrize(
    "name", ["mlp", "batch-norm", "cnn", "wide-cnn", "gru", "lstm", "tokens", "item"]
)
def test_cuda_matches_the_plain_loop(name, ways):
    model, clients = case(name, SIZES, torch.float64)
    result = run({"rounds": 3, "training": SGD, "device": "auto"}, data=clients, model=model)
    assert result.experiment.device == "cuda:0"
    assert name in ("gru", "lstm", "item") or ways == {"stacked"}
    assert_same(result, reference.train(model, clients, 3, SGD), 1e-8)


@needs_gpu
@pytest.mark.parametrize(
    "name", ["dropout", "batch-norm", "wide-cnn", "cnn", "gru", "transformer", "wide-input"]
)
def test_cuda_waits_no_more_often_for_more_steps(name):
    def waits(epochs):
        model, clients = case(name, SIZES, torch.float32)
        settings = {"training": SGD | {"epochs": epochs}, "device": "cuda"}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                run(settings, data=clients, model=model)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    waits(2)  # what happens once in a process must not count
    assert 0 < waits(2) == waits(6)


@needs_gpu
@pytest.mark.parametrize("model", [mlp, dropout, batch_norm, wide_input])
@pytest.mark.parametrize("strategy", ["fedprox", "scaffold"])
def test_cuda_resumes_to_the_same_bits(model, strategy):
    clients = blobs(SIZES, (4, 2000) if model is wide_input else (6,))
    training = {"batch_size": 8, "lr": 1e-4, "class_weights": "balanced"}
    settings = {"device": "cuda", "training": training, "strategy": {"name": strategy}}
    given = {"data": clients, "test": clients, "model": model}
    whole = run(settings | {"rounds": 4}, **given)
    run(settings, out="parts", **given)
    assert model_bytes(run(settings | {"rounds": 4}, out="parts", resume=True, **given)) == (
        model_bytes(whole)
    )
