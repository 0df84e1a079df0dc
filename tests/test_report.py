"""The report."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import blobs, run
from zoo import mlp

import covey


def text(result):
    page = re.sub(r"(?s)<style.*?</style>", "", result.report.read_text())
    return " ".join(re.sub(r"<[^>]+>", " ", page).split())


def test_it_shows_the_runs_own_figures():
    result = run({"split": {"kind": "time"}}, data=blobs(), model=mlp)
    page, test = text(result), result.summary["scores"]["test"]
    assert f"Accuracy {result.metrics['accuracy']:.3f}" in page
    assert "The last 20% of each client" in page
    for label, row in enumerate(test["confusion"]):
        assert " ".join(map(str, [label, *row])) in page
    for name, own in test["per_client"].items():
        assert f"{name} {own['count']} {own['accuracy']:.3f}" in page
    assert "c0 28 4 8" in page
    assert result.report.read_text().count("<svg") == 3


def test_it_loads_nothing_and_keeps_names_as_text():
    hostile = "<script>alert(1)</script> $\\frac{$ {{ 7 * 7 }}"
    x, y = blobs()["c0"]
    data = {hostile: (x, np.array([hostile, "b", "c"])[y])}
    metrics = {hostile: lambda output, y: 1}
    result = run({"note": hostile}, data=data, test=data, model=mlp, metrics=metrics)
    page = result.report.read_text()
    assert page.count("&lt;script&gt;alert(1)&lt;/script&gt; $\\frac{$ {{ 7 * 7 }}") >= 5
    assert not re.search(r"<script|<link|<img|https?:|src=", page)


@pytest.mark.parametrize(
    ("kind", "words"), [("random", "scores are optimistic"), ("none", "There is no test set")]
)
def test_it_says_when_scores_flatter(kind, words):
    assert words in text(run({"split": {"kind": kind}}, data=blobs(), model=mlp))


def test_regression():
    x = np.arange(40.0)[:, None]
    result = run({"split": {"kind": "time"}, "training": {"lr": 1e-5}}, data=[(x, x[:, 0])])
    assert f"MAE {result.metrics['mae']:.3f}" in text(result)


def test_it_stays_small_with_many_clients():
    result = run({"split": {"kind": "time"}}, data=blobs((10,) * 500), model=mlp)
    assert "These are 60 of 500" in text(result)
    assert result.report.stat().st_size < 100_000


def test_an_unfinished_run_has_a_report_too():
    with pytest.raises(ZeroDivisionError):
        run(data=blobs(), model=mlp, out="r", on_round=lambda _: 1 / 0)
    assert "has not ended" in Path(covey.report("r")).read_text()
