"""Statistics merged over clients against the same on pooled data."""

import numpy as np
import pytest
from sklearn import metrics, preprocessing

from covey.statistics.moments import Moments, Scaler
from covey.statistics.scores import confusion, errors, pool, scores

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("method", "theirs"),
    [("standard", preprocessing.StandardScaler), ("minmax", preprocessing.MinMaxScaler)],
)
def test_scaling_matches_scikit_learn(method, theirs):
    x = RANDOM.normal(size=(50, 4)) * [1, 100, 0, 1] + [0, 5, 7, 1e9]
    first, *rest = (Moments.of(part, "channel") for part in np.split(x, [1, 20]))
    scaler = Scaler.fit(sum(rest, first), method)
    np.testing.assert_allclose(scaler.apply(x), theirs().fit_transform(x), atol=1e-5)
    np.testing.assert_allclose(scaler.undo(scaler.apply(x)), x)


@pytest.mark.parametrize(
    ("per", "axes"), [("channel", (0, 2)), ("feature", (0, 1)), ("all", (0, 1, 2))]
)
def test_scaling_axes(per, axes):
    x = RANDOM.normal(3, 2, size=(9, 4, 5))
    expected = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    np.testing.assert_allclose(Scaler.fit(Moments.of(x, per), "standard").apply(x), expected)


@pytest.mark.parametrize("classes", [2, 5])
def test_class_scores_match_scikit_learn(classes):
    truth, predicted = RANDOM.integers(min(classes, 4), size=(2, 60))
    parts = np.split(np.arange(60), [3, 25])
    found = scores(pool({"confusion": confusion(truth[p], predicted[p], classes)} for p in parts))
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
    }
    if classes == 2:
        expected["precision"] = metrics.precision_score(truth, predicted)
        expected["recall"] = metrics.recall_score(truth, predicted)
    assert found == pytest.approx(expected)


def test_regression_scores_by_hand():
    tallies = [errors(np.array([10.0, 0]), np.array([11.0, 2])), errors(*np.array([[-4.0], [-3]]))]
    expected = {"mae": 4 / 3, "rmse": 2**0.5, "mape": (10 + 25) / 2}
    assert scores(pool(tallies)) == pytest.approx(expected)
