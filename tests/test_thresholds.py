"""Detecting one class at a threshold that validation data gives."""

import numpy as np
import pytest
from sklearn import metrics
from support import blobs, run

import covey
from covey.errors import CoveyError
from covey.experiment.evaluation_settings import Evaluation
from covey.inference.predictor import Predictor
from covey.statistics import thresholds

GRID = thresholds.candidates(Evaluation())


def chances(count=400, positive=1):
    """Labels, and probabilities of the positive class that lie on the thresholds."""
    random = np.random.default_rng(0)
    truth = random.integers(2, size=count)
    places = 160 + 60 * (truth == positive) + random.normal(0, 30, count)
    return truth, np.array(GRID)[places.astype(int)]


@pytest.mark.parametrize("positive", [0, 1])
def test_clients_histograms_give_the_pooled_curve_and_confusion(positive):
    truth, chance = chances(positive=positive)
    parts = np.split(np.arange(400), [50, 170])
    counts = sum(thresholds.histogram(truth[part], chance[part], GRID) for part in parts)
    curve = thresholds.curve(counts, GRID, positive)
    precision, recall, cuts = metrics.precision_recall_curve(truth, chance, pos_label=positive)
    theirs = {"precision": precision[:-1], "recall": recall[:-1], "threshold": cuts}
    for key, expected in theirs.items():
        np.testing.assert_allclose(curve[key], expected)
    area = metrics.average_precision_score(truth, chance, pos_label=positive)
    assert curve["average_precision"] == pytest.approx(area)
    said = np.where(chance >= GRID[190], positive, 1 - positive)
    found = thresholds.applied({"histogram": counts}, positive, 190)["confusion"]
    np.testing.assert_array_equal(found, metrics.confusion_matrix(truth, said))


def test_the_recall_rule_takes_the_highest_threshold_that_keeps_it():
    truth, chance = chances()
    settings = Evaluation(threshold="recall", least_recall=0.8)
    index = thresholds.choose(thresholds.histogram(truth, chance, GRID), GRID, 1, settings)
    kept, lost = (metrics.recall_score(truth, chance >= cut) for cut in GRID[index : index + 2])
    assert kept >= 0.8 > lost


def test_the_f_beta_rule_finds_the_best_score_and_the_middle_of_a_gap():
    truth, chance = chances(20_000)
    counts = thresholds.histogram(truth, chance, GRID)
    for beta in (0.5, 1, 2):
        cut = GRID[thresholds.choose(counts, GRID, 1, Evaluation(threshold="f-beta", beta=beta))]
        ours, *others = (
            metrics.fbeta_score(truth, chance >= it, beta=beta) for it in [cut, *GRID[150:230:8]]
        )
        assert ours > max(others) - 0.01
    apart = thresholds.histogram(np.array([0, 1]), np.array([0.1, 0.9]), GRID)
    cut = GRID[thresholds.choose(apart, GRID, 1, Evaluation(threshold="f-beta"))]
    assert cut == pytest.approx(0.5, abs=0.07)


def test_blur_steadies_a_threshold_from_few_events():
    random, truth = np.random.default_rng(0), (np.arange(80) < 10).astype(int)
    draws = 1 / (1 + np.exp(-random.normal(4 * truth - 2, 1, (100, 80))))
    counts = [thresholds.histogram(truth, chance, GRID) for chance in draws]
    sharp, blurred = (
        np.std([thresholds.choose(it, GRID, 1, settings) for it in counts])
        for settings in (Evaluation(threshold="f-beta", blur=blur) for blur in (0, 1))
    )
    assert blurred < 0.7 * sharp


def site(seed, recordings=60, shift=0.0):
    """Recordings of three windows each. A quarter are falls, which overlap the rest."""
    random = np.random.default_rng(seed)
    fall = np.repeat(np.arange(recordings) % 4 == 0, 3)
    x = random.normal(size=(len(fall), 2)) + 0.8 * fall[:, None] + shift
    return {"x": x, "y": np.where(fall, "fall", "other"), "recording": np.arange(len(x)) // 3}


def detector(tmp_path, test, **evaluation):
    """A run on two sites, with `test` held out."""
    for name, arrays in {"a": site(0), "b": site(1), "new": test}.items():
        np.savez(tmp_path / f"{name}.npz", **arrays)
    settings = {
        "split": {"kind": "holdout", "holdout": {"client": "new"}, "validation": 0.3},
        "training": {"lr": 0.1},
        "model": {"name": "dense", "hidden": [8], "dropout": 0},
        "evaluation": {"positive": "fall"} | evaluation,
    }
    return run(settings, data=tmp_path)


@pytest.mark.parametrize("threshold", ["f-beta", "recall", 0.3333])
def test_scores_and_predictions_use_the_threshold(tmp_path, threshold):
    result = detector(tmp_path, test := site(2), threshold=threshold)
    cut, scored = result.summary["threshold"]["value"], result.summary["scores"]["test"]
    assert cut == threshold or isinstance(threshold, str)
    chance = Predictor(result.path).outputs(test["x"])[:, 0]
    predictions = covey.predict(result, tmp_path / "new.npz")
    said = np.array([it.prediction for it in predictions])
    np.testing.assert_array_equal(said == "fall", chance >= cut)
    assert ((chance >= cut) != (chance >= 0.5)).any()
    sure = np.where(said == "fall", chance, 1 - chance)
    np.testing.assert_allclose([it.confidence for it in predictions], sure)
    assert scored["confusion"] == metrics.confusion_matrix(test["y"], said).tolist()
    for name, score in (("precision", metrics.precision_score), ("recall", metrics.recall_score)):
        expected = pytest.approx(score(test["y"], said, pos_label="fall"))
        assert result.metrics[name] == scored["per_client"]["new"][name] == expected
    assert "Precision against recall" in result.report.read_text("utf-8")


def test_recordings_are_counted_whole_and_test_data_has_no_say(tmp_path):
    options = {"threshold": "f-beta", "unit": "recording"}
    result = detector(tmp_path, test := site(2), **options)
    cut, scored = result.summary["threshold"]["value"], result.summary["scores"]["test"]
    chance, fall = Predictor(result.path).outputs(test["x"])[:, 0], test["y"] == "fall"
    whole = chance.reshape(-1, 3).mean(1) >= cut
    assert scored["confusion"] == metrics.confusion_matrix(~fall[::3], ~whole).tolist()
    assert scored["per_window"]["recall"] == pytest.approx((chance >= cut)[fall].mean())

    quiet = site(3, shift=2.0)
    quiet["y"][:] = "other"
    other = detector(tmp_path, quiet, **options)
    assert other.summary["threshold"]["value"] == cut
    assert other.summary["scores"]["test"]["curve"] is None
    assert "recall" not in other.summary["scores"]["test"]["per_client"]["new"]

    (other.path / "summary.json").unlink()
    with pytest.raises(CoveyError, match="no threshold yet"):
        covey.predict(other.path, tmp_path / "new.npz")


PRIVATE = {"privacy.noise_multiplier": 1, "privacy.classes": [0, 1]}


def test_a_stated_threshold_needs_no_validation_data_and_suits_privacy():
    result = run(data=blobs(classes=2), set=PRIVATE | {"evaluation.threshold": 0.2})
    assert result.summary["threshold"] == {"value": 0.2, "positive": 1}


@pytest.mark.parametrize(
    ("classes", "overrides", "message"),
    [
        (2, {}, "validation data, which has no 0"),
        (3, {}, "no effect unless there are two classes"),
        (2, PRIVATE, "Under privacy, evaluation.threshold"),
        (2, {"evaluation.threshold": 1.5}, "probability between 0 and 1"),
        (2, {"evaluation.threshold": "f1"}, "'f-beta', 'recall'"),
        (2, {"evaluation.least_recall": 0.9}, "no effect unless threshold is 'recall'"),
    ],
)
def test_refusals(classes, overrides, message):
    with pytest.raises(CoveyError, match=message):
        run(data=blobs(classes=classes), set={"evaluation.threshold": "f-beta"} | overrides)
