"""Sensitivity, specificity and AUROC, and what a report on images gives away."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import save, settings
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.metrics import recall_score, roc_auc_score
from support import blobs, run
from typer.testing import CliRunner

import covey
from covey.cli.main import app
from covey.statistics import clinical, ranks
from covey.statistics.scores import confusion, pool, scores


def sample(random, classes, count, skill=1.5, scale=1.0):
    truth = random.choice(classes, count, p=softmax(np.arange(classes) / 4))
    logits = random.normal(size=(count, classes)) + skill * np.eye(classes)[truth]
    return truth, softmax(scale * logits, 1)


def tally(truth, chances):
    counts = confusion(truth, chances.argmax(1), chances.shape[1])
    return {"confusion": counts, "ranks": ranks.histogram(truth, chances)}


def described(truth, chances):
    return clinical.describe(*tally(truth, chances).values(), intervals=True)


@pytest.mark.parametrize("scale", [0.03, 1, 6])
@pytest.mark.parametrize("classes", [2, 5])
def test_pooled_counts_match_scikit_learn(classes, scale):
    truth, chances = sample(np.random.default_rng(0), classes, 900, scale=scale)
    total = pool(tally(truth[start::4], chances[start::4]) for start in range(4))
    np.testing.assert_array_equal(total["ranks"], ranks.histogram(truth, chances))
    found, predicted = clinical.describe(*total.values(), intervals=True), chances.argmax(1)
    for label, own in enumerate(found["classes"]):
        is_it, said = truth == label, predicted == label
        assert own["auroc"]["value"] == pytest.approx(roc_auc_score(is_it, chances[:, label]), 2e-3)
        assert own["sensitivity"]["value"] == pytest.approx(recall_score(is_it, said))
        assert own["specificity"]["value"] == pytest.approx(recall_score(~is_it, ~said))
        wilson = binomtest((is_it & said).sum(), is_it.sum()).proportion_ci(method="wilson")
        assert own["sensitivity"]["interval"] == pytest.approx(list(wilson), abs=1e-6)
        area = np.trapezoid(own["roc"]["sensitivity"], own["roc"]["false_positive_rate"])
        assert area == pytest.approx(own["auroc"]["value"], abs=1e-3)
    whole = roc_auc_score(truth, chances if classes > 2 else chances[:, 1], multi_class="ovr")
    assert scores(total)["auroc"] == pytest.approx(whole, abs=1e-3)
    mean = recall_score(truth, predicted, average="macro")
    assert found["macro"]["sensitivity"]["value"] == pytest.approx(mean)


def test_the_variance_is_delongs():
    chance = np.array([0.1, 0.3, 0.6, 0.8, 0.6, 0.7, 0.9])
    truth = np.array([0, 0, 0, 0, 1, 1, 1])
    wins = (np.sign(chance[4:, None] - chance[:4]) + 1) / 2
    area, variance = ranks.auroc(ranks.histogram(truth, np.stack([1 - chance, chance], 1)))
    assert area[1] == pytest.approx(9.5 / 12)
    assert variance[1] == pytest.approx(wins.mean(1).var(ddof=1) / 3 + wins.mean(0).var(ddof=1) / 4)


def test_the_intervals_cover():
    random = np.random.default_rng(0)
    truth = described(*sample(random, 3, 200_000))
    trials = [described(*sample(random, 3, 150)) for _ in range(400)]
    for part in (lambda it: it["macro"], lambda it: it["classes"][0]):
        for name in clinical.NAMES:
            low, high = np.array([part(it)[name]["interval"] for it in trials]).T
            covered = np.mean(
                (low <= part(truth)[name]["value"]) & (part(truth)[name]["value"] <= high)
            )
            conservative = name == "auroc" and part(truth) is truth["macro"]
            assert 0.92 <= covered <= (1 if conservative else 0.98), name


def test_perfect_scores_have_a_width_and_absent_classes_no_scores():
    truth = np.array([0, 0, 0, 2, 2, 2])
    found = described(truth, np.eye(3)[truth])
    assert found["classes"][1] == {"count": 0}
    for own in (found["macro"], found["classes"][0]):
        for name in clinical.NAMES:
            assert own[name]["value"] == 1
            assert own[name]["interval"][0] < 0.7 and own[name]["interval"][1] == pytest.approx(1)
    healthy = scores(tally(np.zeros(4, int), np.array([[0.9, 0.1]] * 3 + [[0.2, 0.8]])))
    assert healthy["specificity"] == 0.75 and not {"sensitivity", "auroc"} & healthy.keys()


def test_any_classification_can_ask():
    torch.manual_seed(0)
    clients, model = blobs(), torch.nn.Linear(6, 3)
    x, y = (torch.cat(parts) for parts in zip(*blobs(seed=1).values(), strict=True))
    given = {"data": clients, "test": blobs(seed=1), "model": model}
    assert "auroc" not in run(**given).metrics
    result = run({"evaluation": {"clinical": True}, "training": {"lr": 1e-3}}, **given)
    chances = result.model(x).softmax(1).numpy(force=True)
    assert result.metrics["auroc"] == pytest.approx(
        roc_auc_score(y, chances, multi_class="ovr"), abs=3e-3
    )
    assert "Each class against the rest" in result.report.read_text()
    with pytest.raises(covey.CoveyError, match=r"evaluation\.clinical has no effect"):
        run(
            {"evaluation": {"clinical": True}},
            data={"a": (x, x[:, 0])},
            model=torch.nn.Linear(6, 1),
        )


@pytest.fixture
def hospital():
    """Every name holds SECRET. One test image is a copy, one file is broken, and one is stray."""
    for split in ("train", "test"):
        for label in ("COVID <b>", "Normal"):
            for n in range(6):
                save(f"data/{split}/{label}/SECRET{split}{label[0]}{n}_a.png")
    shutil.copy("data/train/Normal/SECRETtrainN0_a.png", "data/test/Normal/SECRET-copy_a.png")
    Path("data/train/Normal/SECRET-broken_a.png").write_text("nothing")
    Path("data/SECRET.txt").write_text("nothing")
    save("data/train/Normal/SECRET_un_clear.png")
    usual = {"model__name": "dense", "rounds": 1, "fleet__workers": 1, "device": "cpu"}
    return usual | {"data__pattern": "{split}/{label}/{patient}_{view}.png"}


def test_a_run_names_and_shows_no_image(hospital, caplog):
    result = run(settings(**hospital))
    assert not [
        it for it in result.path.rglob("*") if it.is_file() and b"SECRET" in it.read_bytes()
    ]
    assert "SECRET" not in caplog.text and "exact copy" in caplog.text
    page = result.report.read_text()
    assert "<img" not in page and "COVID <b>" not in page
    assert "Images left out of the scores: 1" in page and "Files that were skipped: 2" in page
    assert "Finding “COVID &lt;b&gt;”" in page  # though Normal is the later in order
    test = result.summary["scores"]["test"]
    assert (test["count"], result.metrics["sensitivity"]) == (12, test["confusion"][0][0] / 6)


def test_the_user_may_ask_for_names_and_examples(hospital):
    result = run(settings(images__report_names=True, images__report_examples=2, **hospital))
    page = result.report.read_text()
    assert "SECRET-copy_a.png (as train/Normal/SECRETtrainN0_a.png)" in page
    assert "SECRET-broken_a.png" in page and page.count('<img src="data:image/png') == 4


def test_inspect_names_the_files(hospital):
    Path("e.toml").write_text('data.format = "images"\npartition = {kind = "iid", clients = 2}')
    shown = CliRunner().invoke(app, ["inspect", "e.toml", "--data", "data"]).output
    for words in ("Training images of each class", "SECRET-copy", "SECRET-broken", "SECRET.txt"):
        assert words in shown
