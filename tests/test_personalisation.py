"""Personal models, and the scores beside them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import run, weights
from torch import nn

from covey import CoveyError
from covey.inference.predictor import Predictor
from covey.runs.checkpoints import Checkpoints
from covey.runs.folder import RunFolder
from covey.runs.personal import holder


def people(size, seed):
    """Two people share a habit, and the third has the opposite one."""
    random, clients = np.random.default_rng(seed), {}
    for name, flip, rows in (("ann", 0, size), ("bo", 0, size), ("<cy>", 1, size // 2)):
        x = random.normal(size=(rows, 4)).astype(np.float32)
        clients[name] = x, (x[:, 0] > 0).astype(int) ^ flip
    return clients


class Backwards(nn.Module):
    """Declares its head first, has a layer that it never uses, and a second output."""

    def __init__(self):
        super().__init__()
        self.head, self.body, self.norm = nn.Linear(8, 2), nn.Linear(4, 8), nn.BatchNorm1d(8)
        self.other, self.extra, self.idle = nn.LayerNorm(8), nn.Linear(8, 3), nn.Linear(2, 2)
        self.shift = nn.Parameter(torch.zeros(1, 4))

    def forward(self, x):
        hidden = self.other(self.norm(self.body(x + self.shift))).relu()
        return self.head(hidden), self.extra(hidden)


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def personalise(personalisation, settings=None, **arguments):
    table = {"rounds": 4, "training": {"lr": 0.3, "batch_size": 16}} | (settings or {})
    given = {"data": people(96, 0), "test": people(40, 1), "model": small} | arguments
    return run(table | {"personalisation": personalisation}, **given)


@pytest.mark.parametrize("settings", [{"method": "fine-tune", "lr": 0.3}, {"method": "head"}])
def test_the_saved_personal_models_give_the_scores_and_beat_the_global_one(settings):
    result = personalise(settings)
    found, right = result.summary["personalisation"], 0
    for name, (x, y) in people(40, 1).items():
        hits = (Predictor(result.path, small, name).values(x) == y).sum()
        assert found["per_client"][name]["personalised"] == pytest.approx(hits / len(y))
        right += hits
    assert found["pooled"]["personalised"] == pytest.approx(right / 100)
    assert found["per_client"]["<cy>"]["global"] < 0.3 < 0.8 < right / 100
    plain = personalise(None).metrics["accuracy"]
    assert found["pooled"]["global"] == pytest.approx(plain)
    whose = result.summary["model"]
    assert result.metrics["accuracy"] == pytest.approx(found["pooled"][whose])
    alone = personalise(None, {"model": {"local": "*"}}).metrics["accuracy"]
    assert found["pooled"]["local"] == pytest.approx(alone)
    page = result.report.read_text()
    assert "<th>Personalised</th><th>Global</th><th>Local</th>" in page
    assert "<cy>" not in page


def test_fine_tuning_is_plain_sgd_from_the_global_model():
    settings = {"training": {"lr": 0.5, "batch_size": 96}}
    result = personalise({"rounds": 2, "compare": False}, settings)
    (model := small()).load_state_dict(weights(result))
    x, y = map(torch.tensor, people(96, 0)["bo"])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    states = Checkpoints(result.path / "personal/checkpoints").load()[1]
    for name, tensor in model.state_dict().items():
        torch.testing.assert_close(states["bo"][f"model/{name}"], tensor)
    assert not (result.path / "baselines").exists()


@pytest.mark.parametrize(
    ("method", "model", "layers"),
    [
        ("head", Backwards, {"head"}),
        ("batchnorm", Backwards, {"norm"}),
        ("head", lambda: nn.Sequential(*small(), nn.BatchNorm1d(2)), {"2", "3"}),
        ("batchnorm", lambda: nn.Sequential(nn.LayerNorm(4), *small()), {"0"}),
    ],
)
def test_the_layers_are_found_in_any_module(method, model, layers):
    result = personalise({"method": method, "compare": False}, {"rounds": 1}, model=model)
    expected = [name for name in model().state_dict() if name.partition(".")[0] in layers]
    assert sorted(result.experiment.model.local) == sorted(expected)


def test_a_client_that_only_tests_is_left_out_of_every_pooled_score():
    data = {name: own for name, own in people(96, 0).items() if name != "<cy>"}
    result = personalise({"rounds": 1}, data=data)
    found = result.summary["personalisation"]
    assert (list(found["per_client"]), found["count"]) == (["ann", "bo"], 80)
    assert found["pooled"]["global"] > 0.9 > result.metrics["accuracy"]
    with pytest.raises(CoveyError, match="no fine-tuned model here: it has no training data"):
        holder(RunFolder(result.path), "<cy>")
    with pytest.raises(CoveyError, match="'<cy>', which has no training data"):
        personalise({"method": "head"}, data=data)


def test_more_rounds_give_the_personal_models_of_an_unbroken_run():
    settings = {"rounds": 1, "compare": False}
    personalise(settings, {"rounds": 2}, out="a")
    resumed, whole = personalise(settings, out="a", resume=True), personalise(settings)
    ours, theirs = (
        Checkpoints(it.path / "personal/checkpoints").load()[1] for it in (resumed, whole)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    written = (log := Path("a/personal/rounds.jsonl")).read_text()
    personalise(settings, out="a", resume=True)
    assert log.read_text() == written


def test_a_personal_model_that_is_stale_or_diverged_is_not_given():
    def interrupt(progress):
        raise KeyboardInterrupt

    settings = {"rounds": 1, "compare": False}
    folder = RunFolder(personalise(settings, {"rounds": 1}, out="a").path)
    assert holder(folder, "ann").path == folder.path / "personal"
    with pytest.raises(KeyboardInterrupt):
        personalise(settings, out="a", resume=True, on_round=interrupt)
    with pytest.raises(CoveyError, match="the run has not ended"):
        holder(folder, "ann")
    personalise(settings | {"lr": 1e30}, out="a", resume=True)
    with pytest.raises(CoveyError, match="training diverged"):
        holder(folder, "ann")


def test_validation_data_may_lie_only_with_a_client_that_does_not_train():
    settings = {"stop": {"patience": 3}, "evaluation": {"positive": 1, "threshold": "f-beta"}}
    result = personalise({"rounds": 1}, settings, validation=people(40, 2)["ann"])
    x, y = people(40, 1)["bo"]
    right = (Predictor(result.path, small, "bo").values(x) == y).mean()
    found = result.summary["personalisation"]["per_client"]["bo"]
    assert found["personalised"] == pytest.approx(right)
    assert found["local"] > 0.5


def test_under_privacy_no_model_without_noise_is_kept():
    privacy = {"noise_multiplier": 0.1, "classes": [0, 1]}
    result = personalise({"rounds": 1}, {"privacy": privacy})
    assert not [path for path in result.path.iterdir() if path.stem in ("personal", "baselines")]
    summary = json.loads((result.path / "summary.json").read_text())
    assert list(summary["personalisation"]["pooled"]) == ["personalised", "global"]
    assert "were not kept" in summary["notices"][-1]
    with pytest.raises(CoveyError, match="privacy does not keep it"):
        holder(RunFolder(result.path), "ann")
    with pytest.raises(CoveyError, match="without noise"):
        personalise({"method": "head"}, {"privacy": privacy})


@pytest.mark.parametrize(
    ("settings", "more", "model", "message"),
    [
        ({"method": "batchnorm"}, {}, small, "finds no such layer"),
        ({"method": "head"}, {}, lambda: nn.Linear(4, 2), "nothing of this model to share"),
        ({"method": "head", "lr": 0.1}, {}, small, "no effect unless method is 'fine-tune'"),
        ({}, {"model": {"local": "2"}}, small, "Keep one of the two"),
    ],
)
def test_what_cannot_work_is_refused(settings, more, model, message):
    with pytest.raises(CoveyError, match=message):
        personalise(settings, more, model=model)
