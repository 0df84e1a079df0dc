"""Steps that run in compiled code give what a plain per-client loop gives."""

import pytest
import reference
import torch
import torch.nn.functional as F
from cohorts import SGD, assert_same, case
from support import blobs, model_bytes, run, weights
from torch import nn
from zoo import dropout, mlp

from covey.errors import CoveyError
from covey.training.native import choice
from covey.training.native.runner import Runner

SIZES = (19, 16, 3)
WITHOUT_TORCH = ["dropout", "batch-norm", "gru", "transformer", "activations", "wide-input"]
WITH_CALLS = ["cnn", "wide-cnn", "residual", "tokens-attention", "assigns-buffer", "clamps"]


@pytest.fixture
def routines(monkeypatch):
    """Small jobs run natively too. This is the routine that was found for each batch size."""
    found, routine = {}, Runner.routine

    def spy(self, size, optimizer):
        found[size] = routine(self, size, optimizer)
        return found[size]

    monkeypatch.setattr(choice, "_FEWEST_OPERATIONS", 0)
    monkeypatch.setattr(Runner, "routine", spy)
    return found


@pytest.mark.parametrize("name", WITHOUT_TORCH + WITH_CALLS)
def test_three_rounds_in_float64(name, routines):
    model, clients = case(name, SIZES, torch.float64)
    result = run({"rounds": 3, "training": SGD}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 3, SGD), 1e-9)
    assert routines.keys() == {8, 3}
    assert all(routines.values())


@pytest.mark.parametrize("name", [*WITHOUT_TORCH, "tokens-attention", "lstm"])
def test_one_step_in_float32(name, routines):
    model, clients = case(name, (20, 20), torch.float32)
    training = {"batch_size": 20, "lr": 0.1, "momentum": 0.9}
    result = run({"rounds": 1, "training": training}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 1, training), 2e-6)
    assert bool(routines[20].calls) == (name not in WITHOUT_TORCH)


@pytest.mark.parametrize(
    "settings",
    [
        {"training": {"optimizer": "adamw", "weight_decay": 0.1, "schedule": "cosine"}},
        {"training": {"optimizer": "adam", "l2": 0.1}, "strategy": {"name": "fedprox", "mu": 0.5}},
        {"training": {"loss": "mse"}, "strategy": {"name": "scaffold"}},
        {"strategy": {"name": "mimelite"}, "augmentation": {"noise": 0.1}},
        {"training": {"class_weights": "balanced", "label_smoothing": 0.1}},
    ],
)
def test_settings_give_what_they_give_stacked(settings, request):
    model, clients = case("dropout", SIZES, torch.float64)
    settings = settings | {"training": {"batch_size": 8} | settings.get("training", {})}
    stacked = run(settings, data=clients, model=model)
    routines = request.getfixturevalue("routines")
    native = run(settings, data=clients, model=model)
    assert_same(native, weights(stacked), 1e-9)
    for key in ("start_loss", "train_loss"):
        assert native.rounds[-1][key] == pytest.approx(stacked.rounds[-1][key], rel=1e-6)
    assert all(routines.values())


def test_regression(routines):
    clients = {name: (x, x[:, :3].sin()) for name, (x, _) in blobs(SIZES).items()}
    result = run({"training": SGD}, data=clients, model=(model := mlp()))
    assert_same(result, reference.train(model, clients, 2, SGD, loss=F.mse_loss), 1e-5)
    assert not routines[8].calls


def test_a_loss_may_mark_labels_to_ignore(routines):
    def loss(output, y):
        return F.cross_entropy(output, torch.where(y == 1, -100, y), reduction="sum") / 8

    model, clients = case("mlp", (8, 8), torch.float64)
    result = run({"training": SGD}, data=clients, model=model, loss=loss)
    assert_same(result, reference.train(model, clients, 2, SGD, loss=loss), 1e-9)
    assert routines[8]


def test_a_size_that_cannot_be_recorded_goes_on_with_the_same_dropout(routines):
    class PeeksAtSmallBatches(nn.Sequential):
        def forward(self, x):
            return super().forward(x) * (1 if len(x) > 3 else float(x[0, 0]))

    _, clients = case("dropout", SIZES, torch.float64)
    model = PeeksAtSmallBatches(*dropout()).double()
    result = run({"training": SGD}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 2, SGD), 1e-9)
    assert routines[8]
    assert not routines[3]


def test_a_token_out_of_range_is_an_error(routines):
    model, clients = case("tokens", (40, 16), torch.float32)
    clients["c1"][0][9, 2] = 10
    with pytest.raises(CoveyError, match=r"(?s)c1 failed.*out of range"):
        run({"training": SGD}, data=clients, model=model)
    assert routines[8]


def test_resumes_to_the_same_bits(routines):
    model, clients = case("dropout", (19, 16, 3, 13), torch.float32)
    settings = {"training": SGD, "strategy": {"fraction": 0.5}}
    whole = run(settings | {"rounds": 4}, data=clients, model=model)
    run(settings, out="parts", data=clients, model=model)
    resumed = run(settings | {"rounds": 4}, out="parts", resume=True, data=clients, model=model)
    assert model_bytes(resumed) == model_bytes(whole)
    assert routines[8]
