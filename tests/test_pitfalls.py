"""Faults that users of other federated tools report."""

import json
import os
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from support import blobs, model_bytes, run, weights
from torch import nn
from zoo import batch_norm, dropout, mlp

import covey
from covey.clients.learner import Learner
from covey.training import engine
from covey.updates.updates import Updates, screen


class Fragile(nn.Module):
    """Misbehaves on the client whose inputs are marked with a 1000."""

    def __init__(self, fault):
        super().__init__()
        self.body, self.fault = mlp(), fault

    def forward(self, x):
        marked = x[:, :1] == 1000
        if self.fault == "raise" and marked.any():
            raise ValueError("the sensor is on fire")
        if self.fault == "exit" and marked.any():
            os._exit(7)
        return self.body(x) / (~marked)


def marked(name="c1"):
    clients = blobs((40, 30, 22, 22))
    clients[name][0][:, 0] = 1000
    return clients


def test_tensors_keep_name_shape_and_type_and_buffers_are_averaged():
    clients = {
        "a": (torch.full((2, 6), 1.0), [0, 1]),
        "b": (torch.full((6, 6), 5.0), [0, 1, 2] * 2),
    }
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))
    saved = weights(run({"rounds": 1}, data=clients, model=model))
    layout = {key: (value.shape, value.dtype) for key, value in model.state_dict().items()}
    assert {key: (value.shape, value.dtype) for key, value in saved.items()} == layout
    assert saved["0.num_batches_tracked"] == 1
    assert saved["0.running_mean"].tolist() == pytest.approx([0.1 * (2 * 1 + 6 * 5) / 8] * 6)


def test_buffers_stay_local_when_asked():
    shifted = {name: (x + 10 * n, y) for n, (name, (x, y)) in enumerate(blobs((60,) * 3).items())}
    settings = {"rounds": 15, "training": {"batch_size": 10, "lr": 0.05}}
    given = {"data": shifted, "test": shifted, "model": batch_norm}
    local = run(settings | {"model": {"local": "1.running_*"}}, **given)
    assert local.summary["model"] == "personalised"
    assert local.metrics["accuracy"] > 0.9 > 0.8 > run(settings, **given).metrics["accuracy"]
    x, y = shifted["c2"]
    assert (covey.Result(local.path, batch_norm, "c2").predict(x) == y.numpy()).mean() > 0.9
    with pytest.raises(covey.CoveyError, match="--client"):
        local.predict(x)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("strategy", ["fedavg", "scaffold"])
def test_a_nan_update_is_rejected_and_its_client_named(workers, strategy, caplog):
    clients, model = marked(), Fragile("nan").double()
    settings = {"fleet": {"workers": workers}, "strategy": {"name": strategy}}
    result = run(settings, data=clients, model=model)
    assert [list(record["rejected"]) for record in result.rounds] == [["c1"], ["c1"]]
    assert "c1" in caplog.text
    assert all(tensor.isfinite().all() for tensor in weights(result).values())
    if strategy == "fedavg":
        del clients["c1"]
        torch.testing.assert_close(weights(result), weights(run(data=clients, model=model)))


def test_an_update_without_samples_is_rejected():
    usable = screen(Updates(["a", "b"], [0, 2], {"w": torch.tensor([[9.0], [4.0]])}))
    assert (usable.mean(usable.change), list(usable.rejected)) == ({"w": 4}, ["a"])
    assert not screen(Updates(["a"], [0], {"w": torch.ones(1, 1)})).clients


@pytest.mark.parametrize("lr", [3, 1e30])
def test_a_run_that_diverges_says_so_and_keeps_a_finite_model(lr):
    x = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
    with pytest.raises(covey.DivergedError, match=r"Lower training\.lr"):
        run(
            {"rounds": 6, "training": {"lr": lr}},
            data=[(x, x[:, 0])],
            model=nn.Linear(3, 1),
            out="r",
        )
    assert json.loads(Path("r/summary.json").read_text())["status"] == "diverged"
    assert all(tensor.isfinite().all() for tensor in weights("r").values())
    assert "diverged" in Path("r/report.html").read_text()


@pytest.mark.parametrize("workers", [1, 2])
def test_seeded_runs_give_the_same_bits_and_leave_the_callers_state_alone(workers):
    def once(seed):
        settings = {"seed": seed, "fleet": {"workers": workers}, "strategy": {"fraction": 0.7}}
        return model_bytes(run(settings, data=blobs((30, 30, 20, 9)), model=dropout))

    first = once(0)
    before = torch.manual_seed(5).get_state(), torch.get_num_threads()
    assert first == once(0) != once(1)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


def test_memory_does_not_follow_the_number_of_clients(monkeypatch):
    monkeypatch.setitem(engine.LIMITS, "cpu", engine.LIMITS["cpu"]._replace(clients=4))
    changes, alive, train = [], [], Learner.train

    def spy(*arguments):
        updates, kept = train(*arguments)
        changes.append(weakref.ref(updates.change["0.weight"]))
        alive.append(sum(change() is not None for change in changes))
        return updates, kept

    monkeypatch.setattr(Learner, "train", spy)
    run({"rounds": 1}, data=blobs((4,) * 80), model=mlp)
    assert (len(alive), max(alive)) == (20, 2)


def test_f1_comes_from_summed_counts():
    test = {"big": blobs((90,), seed=3)["c0"], "small": blobs((2,), seed=4)["c0"]}
    result = run(data=blobs(), test=test, model=mlp)
    x, y = (torch.cat(column) for column in zip(*test.values(), strict=True))
    expected = f1_score(y, result.predict(x), average="macro")
    each = [own["macro_f1"] for own in result.summary["scores"]["test"]["per_client"].values()]
    assert result.metrics["macro_f1"] == pytest.approx(expected)
    assert np.average(each, weights=[90, 2]) != pytest.approx(expected)


@pytest.mark.parametrize("labels", [["ant", "bee", "cat"], [-1, 10, 9]])
def test_a_client_that_lacks_a_class_does_not_shift_the_labels(labels):
    x, y = blobs((300,))["c0"]
    y = np.array(labels)[y]
    clients = [(x[y != label], y[y != label]) for label in labels]
    result = run({"rounds": 8, "training": {"lr": 0.1}}, data=clients, model=mlp)
    assert result.summary["classes"] == sorted(labels)
    assert (result.predict(x) == y).mean() > 0.9


@pytest.mark.parametrize("batch_size", [8, 1])
def test_batches_of_one_and_tiny_clients_train_with_batch_norm(batch_size):
    for clients in (blobs((17, 9, 3, 1)), blobs((1,))):
        torch.manual_seed(0)
        model = batch_norm()
        result = run({"training": {"batch_size": batch_size}}, data=clients, model=model)
        assert not any("rejected" in record for record in result.rounds)
        assert not torch.equal(weights(result)["0.weight"], model[0].weight)


@pytest.mark.parametrize("name", ["c0", "c1"])
def test_a_clients_exception_shows_its_traceback_and_name(name):
    with pytest.raises(covey.ClientError, match=rf"(?s)Client {name} failed.*Traceback.*on fire"):
        run({"fleet": {"workers": 2}}, data=marked(name), model=Fragile("raise"))


def test_a_fault_in_a_stacked_cohort_names_the_one_client():
    clients = {name: (x.abs().long() % 5, y) for name, (x, y) in blobs((8, 8, 8, 8)).items()}
    clients["c2"][0][0, 0] = 99
    model = nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(12, 3))
    with pytest.raises(covey.ClientError, match="Client c2 failed"):
        run(data=clients, model=model)


def test_a_worker_that_dies_does_not_hang_the_run():
    with pytest.raises(covey.ClientError, match="worker ended with code 7"):
        run({"fleet": {"workers": 2}}, data=marked("c1"), model=Fragile("exit"))


@pytest.mark.parametrize(
    ("settings", "given"),
    [
        ({"scaling": {"target": "standard"}}, {}),
        ({"evaluation": {"positive": 1}}, {}),
        ({"training": {"class_weights": "balanced"}}, {"loss": nn.CrossEntropyLoss()}),
        ({"training": {"activity_l1": 0.1}}, {"model": dropout}),
    ],
)
def test_an_option_that_this_problem_cannot_use_is_an_error(settings, given):
    with pytest.raises(covey.CoveyError, match="has no effect"):
        run(settings, **{"data": blobs(), "model": mlp} | given, out="r")
    assert not Path("r").exists()
