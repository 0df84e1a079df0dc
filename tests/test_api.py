"""A user's own model, loss, metrics, weights and data, from Python."""

import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from support import blobs, model_bytes, run, weights, write_npz
from torch import nn
from torch.utils.data import Dataset, TensorDataset
from zoo import dropout, mlp

import covey
from covey.data import datasets

QUICK = {"rounds": 8, "training": {"lr": 0.1, "batch_size": 8}}


class Items(Dataset):
    def __init__(self, x, y, noise=0.0):
        self.x, self.y, self.noise, self.reads = x, y, noise, 0

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        self.reads += 1
        shift = self.noise * (random.random() + np.random.rand()) if self.noise else 0
        return {"x": self.x[index].numpy() + np.float32(shift), "label": int(self.y[index])}


def test_every_form_of_the_same_data_gives_the_same_bits():
    clients = blobs()
    forms = [
        {name: (x.double().numpy(), y.tolist()) for name, (x, y) in clients.items()},
        {name: {"x": x, "y": y[:, None].to(torch.uint8)} for name, (x, y) in clients.items()},
        {name: TensorDataset(*data) for name, data in clients.items()},
        {name: Items(*data) for name, data in clients.items()},
        write_npz("clients", clients),
    ]
    expected = model_bytes(run(data=clients, model=dropout))
    assert [model_bytes(run(data=form, model=dropout)) == expected for form in forms] == [True] * 5


def test_a_dataset_too_large_to_hold_is_read_by_the_batch(monkeypatch):
    settings = {"scaling": {"inputs": "standard"}, "partition": {"kind": "iid", "clients": 4}}
    held = run(settings, data=blobs(), model=mlp)
    monkeypatch.setattr(datasets, "HELD_IN_MEMORY", 100)
    lazy = run(settings, data={name: Items(*data) for name, data in blobs().items()}, model=mlp)
    torch.testing.assert_close(weights(lazy), weights(held))


def test_augmentation_stays_fresh_and_repeatable():
    def once(rounds, workers=1):
        data = {name: Items(*data, noise=0.3) for name, data in blobs().items()}
        result = run({"rounds": rounds, "fleet": {"workers": workers}}, data=data, model=mlp)
        return weights(result), data["c0"].reads

    assert once(3)[1] - once(2)[1] == 40
    torch.testing.assert_close(once(2)[0], once(2, workers=2)[0])


class ByKeyword(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.embed = mlp(), nn.Embedding(4, 3)

    def forward(self, signal, site):
        return {"hidden": signal, "logits": self.body(signal) + self.embed(site)}


class ByDict(ByKeyword):
    def forward(self, batch):
        return super().forward(batch["signal"], batch["site"])


def test_dict_batches_go_in_by_keyword_or_whole():
    data = {k: {"site": y * 0 + 1, "signal": x, "target": y} for k, (x, y) in blobs().items()}
    one, other = (run(QUICK, data=data, test=data, model=model) for model in (ByKeyword, ByDict))
    assert model_bytes(one) == model_bytes(other)
    assert one.metrics["accuracy"] > 0.9


def test_own_loss_and_metrics():
    x, y = blobs((700,), seed=1)["c0"]
    metrics = {
        "top2": lambda output, y: (output.topk(2).indices == y[:, None]).any(1),
        "margin": lambda output, y: output.amax(1).mean(),
    }
    result = run(data=blobs(), test=(x, y), model=mlp, loss=F.multi_margin_loss, metrics=metrics)
    output = result.model(x).detach()
    for name, function in (metrics | {"loss": F.multi_margin_loss}).items():
        assert result.metrics[name] == pytest.approx(
            function(output, y).float().mean().item(), 1e-5
        )


def test_initial_weights_frozen_layers_and_the_callers_module(tmp_path):
    torch.manual_seed(3)
    start, module = mlp().state_dict(), mlp()
    untouched = {key: value.clone() for key, value in module.state_dict().items()}
    save_file(start, "w.safetensors")
    torch.save(start, "w.pt")
    thawed = run(data=blobs(), model=module, weights=start)
    for given in (start, "w.safetensors", tmp_path / "w.pt"):
        result = run({"model": {"frozen": "0"}}, data=blobs(), model=module, weights=given)
        assert torch.equal(weights(result)["0.weight"], start["0.weight"])
        assert not torch.equal(weights(result)["2.weight"], start["2.weight"])
    assert thawed.rounds[0]["bytes_up"] - result.rounds[0]["bytes_up"] > 3 * 4 * (6 * 16 + 16)
    torch.testing.assert_close(module.state_dict(), untouched, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (1,), (2,)])
def test_regression_is_scored_in_the_targets_own_units(shape):
    x = np.random.default_rng(0).normal(50, 9, (200, 3))
    y = (1e4 + x @ np.arange(3.0 * np.prod(shape)).reshape(3, -1)).reshape(200, *shape)
    settings = QUICK | {"scaling": {"inputs": "standard", "target": "standard"}}
    model = nn.Linear(3, int(np.prod(shape)))
    result = run(settings, data=[(x[:90], y[:90]), (x[90:], y[90:])], test=(x, y), model=model)
    error = np.abs(result.predict(x) - y)
    assert result.metrics["mae"] == pytest.approx(error.mean()) == pytest.approx(0, abs=0.01)
    assert result.metrics["mape"] == pytest.approx(100 * (error / y).mean())


def test_scaling_sees_only_training_data():
    x, y = blobs((60,))["c0"]
    data, test = [(x[:10], y[:10]), (x[10:], y[10:])], (x + 100, y)
    result = run(
        {"scaling": {"inputs": "minmax"}}, data=data, test=test, validation=test, model=mlp
    )
    scaler = result.facts.problem.input_scalers["x"]
    assert scaler.offset == pytest.approx(x.amin(0).tolist())
    assert scaler.scale == pytest.approx((x.amax(0) - x.amin(0)).tolist())


@pytest.mark.parametrize("outputs", [1, 2])
def test_two_classes_have_precision_and_recall(outputs):
    x, y = blobs((90,), classes=2, seed=1)["c0"]
    names = np.array(["fall", "other"])
    settings = {"evaluation": {"positive": "fall"}}
    result = run(
        settings, data=(x, names[y]), test=(x, names[y]), model=lambda: nn.LazyLinear(outputs)
    )
    said, truth = result.predict(x) == "fall", y.numpy() == 0
    assert result.metrics["precision"] == (said & truth).sum() / said.sum()
    assert result.metrics["recall"] == (said & truth).sum() / truth.sum()


def test_balanced_class_weights_count_all_clients():
    data = [(np.ones((6, 6)), [0] * 6), (np.ones((3, 6)), [1, 1, 2])]
    result = run({"training": {"class_weights": "balanced"}}, data=data, model=mlp)
    assert result.facts.problem.class_weights == [0.5, 1.5, 3]


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("cosine", [1, 0.625, 0.25, 0.25]), ("exponential", [1, 0.5, 0.25, 0.25])],
)
def test_schedules(schedule, rates):
    training = {"lr": 1, "schedule": schedule, "decay_rounds": 3, "decay_to": 0.25}
    result = run({"rounds": 4, "training": training}, data=blobs(), model=mlp)
    assert [record["lr"] for record in result.rounds] == pytest.approx(rates)


@pytest.mark.parametrize("on", ["validation", "train"])
def test_stopping_at_a_target(on):
    settings = {"rounds": 99, "stop": {"target": 0.9, "on": on}, "training": {"lr": 0.05}}
    result = run(settings, data=blobs(), validation=blobs(seed=1), model=mlp)
    *before, last = [record[on]["accuracy"] for record in result.rounds]
    assert result.summary["status"] == "target"
    assert max(before) < 0.9 <= last


def test_stopping_at_a_plateau_survives_a_resume():
    settings = {"stop": {"patience": 3, "min_change": 10}}
    given = {"data": blobs(), "validation": blobs(seed=1), "model": mlp, "out": "r", "resume": True}
    assert run(settings, **given).summary["status"] == "finished"
    summary = run(settings | {"rounds": 99}, **given).summary
    assert (summary["status"], summary["rounds"]) == ("plateau", 4)


def test_stopping_never_looks_at_test_data():
    with pytest.raises(covey.CoveyError, match="needs validation data"):
        run({"stop": {"patience": 3}}, data=blobs(), model=mlp)
    assert all("test" not in r for r in run(data=blobs(), test=blobs(), model=mlp).rounds)


def test_the_callback_sees_each_round_and_can_end_the_run():
    seen = []
    result = run(
        QUICK, data=blobs(), model=mlp, on_round=lambda now: seen.append(now) or now.round == 3
    )
    assert [now.record for now in seen] == result.rounds
    assert (result.summary["status"], len(seen)) == ("stopped", 3)
    torch.testing.assert_close(seen[-1].weights, weights(result))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": nn.Linear(6, 2)}, "2 outputs, but the data has 3 classes"),
        ({"model": nn.Linear(5, 3)}, r"fails on samples with x as float of shape \(6,\)"),
        ({"model": lambda: 3}, "returned int"),
        ({"data": [(np.ones((4, 6)), np.ones(4))]}, "store y as integers"),
        ({"data": {"a": np.ones((4, 6))}}, r"give \(x, y\)"),
        ({"data": [torch.utils.data.DataLoader([1])]}, r"\.dataset"),
        ({"weights": {"0.weight": torch.ones(2)}}, "cannot be loaded"),
        ({"data": None}, "--data"),
    ],
)
def test_mistakes_are_explained(given, message):
    with pytest.raises(covey.CoveyError, match=message):
        run(**{"data": blobs(), "model": mlp} | given)


def test_a_model_that_cannot_be_sent_trains_here_to_the_same_bits(caplog):
    lock, settings = threading.Lock(), {"fleet": {"workers": 2}}
    result = run(settings, data=blobs(), model=lambda: lock and mlp())
    assert "another core" in caplog.text
    assert model_bytes(result) == model_bytes(run(settings, data=blobs(), model=mlp))


def test_a_script_needs_no_main_guard_and_may_print(tmp_path):
    (tmp_path / "script.py").write_text("""
import os, torch, covey
class Net(torch.nn.Linear):
    def forward(self, x):
        print("forward in", os.getpid())
        return super().forward(x)
data = [(torch.randn(9, 2), torch.arange(9) % 2) for _ in range(2)]
covey.run({"rounds": 1, "fleet": {"workers": 2}, "device": "cpu"}, data=data, model=Net(2, 2))
""")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert "forward in" in done.stdout
    assert "forward in" in done.stderr
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 1


def test_integers_are_scaled_as_readings_but_not_as_ids():
    class Casts(nn.Linear):
        def forward(self, x):
            return super().forward(x.float())

    settings = QUICK | {"scaling": {"inputs": "standard"}}
    readings = {name: ((10 * x + 100).long(), y) for name, (x, y) in blobs().items()}
    assert run(settings, data=readings, test=readings, model=Casts(6, 3)).metrics["accuracy"] > 0.9
    data = {k: {"site": y * 0 + 3, "signal": x, "y": y} for k, (x, y) in blobs().items()}
    assert list(run(settings, data=data, model=ByKeyword).facts.problem.input_scalers) == ["signal"]


def test_a_model_that_squeezes_takes_a_batch_of_one():
    class Squeezes(nn.Linear):
        def forward(self, x):
            return super().forward(x).squeeze()

    plain, data = nn.Linear(6, 3), blobs((17, 9))
    expected = weights(run(QUICK, data=data, model=plain))
    result = run(QUICK, data=data, model=Squeezes(6, 3), weights=plain.state_dict())
    torch.testing.assert_close(weights(result), expected)


def test_state_outside_the_state_dict_passes_to_no_other_client_or_round():
    class Counts(nn.Linear):
        def __init__(self):
            super().__init__(6, 3)
            self.register_buffer("seen", torch.ones(()), persistent=False)

        def forward(self, x):
            self.seen += self.training
            return super().forward(x) / self.seen

    run(data=blobs(), model=Counts, out="r")
    resumed = run({"rounds": 4}, data=blobs(), model=Counts, out="r", resume=True)
    assert model_bytes(resumed) == model_bytes(run({"rounds": 4}, data=blobs(), model=Counts))


def test_layers_that_a_factory_hands_out_again_are_not_trained_in_place():
    backbone = nn.Linear(6, 5)
    before = backbone.weight.detach().clone()
    given = {"data": blobs(), "model": lambda: nn.Sequential(backbone, nn.Linear(5, 3))}
    assert model_bytes(run(QUICK, **given)) == model_bytes(run(QUICK, **given))
    assert torch.equal(backbone.weight, before)


def test_what_a_copy_would_silently_lose_is_refused():
    masked = mlp()
    masked[0].weight.register_hook(lambda gradient: gradient * 0)
    with pytest.raises(covey.CoveyError, match="Pass a function"):
        run(data=blobs(), model=masked)
    with pytest.raises(covey.CoveyError, match="loss has parameters"):
        run(data=blobs(), model=mlp, loss=nn.Bilinear(3, 3, 1))


@pytest.mark.parametrize(
    ("outputs", "ending", "loss"),
    [(1, nn.Sigmoid(), nn.BCELoss()), (1, nn.Sigmoid(), None), (2, nn.Softmax(1), None)],
)
def test_a_model_that_gives_probabilities_is_scored_like_one_that_gives_logits(
    outputs, ending, loss
):
    layer, given = (
        nn.Linear(6, outputs),
        {"data": blobs(classes=2), "test": blobs(classes=2, seed=1)},
    )
    logits = run(model=layer, loss=loss and nn.BCEWithLogitsLoss(), **given)
    probabilities = run(model=nn.Sequential(layer, ending), loss=loss, **given)
    assert probabilities.metrics == pytest.approx(logits.metrics, 1e-4)
