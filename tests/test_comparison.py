"""Runs side by side, and the tables and figures that comparisons are made of."""

import csv
import io
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import blobs, command, run

import covey
from covey.runs.report import figures
from covey.runs.report.tables import Estimate, Table

SPLIT = {"split": {"kind": "recording"}}
HOSTILE = "_<script>$x$ & 房间\x01"


def test_the_page_shows_what_differs():
    first = run(SPLIT, data=blobs(), out="a/run")
    run(SPLIT | {"training": {"lr": 0.25}, "note": "<script>"}, data=blobs(), out="b/run")
    done = command("report", "a/run", "b/run")
    assert (done.returncode, done.stdout, done.stderr) == (0, "comparison.html\n", "")
    page = Path("comparison.html").read_text("utf-8")
    assert "a/run" in page and "b/run" in page and str(Path.cwd()) not in page
    assert "training.lr" in page and "0.25" in page and "training.epochs" not in page
    assert f"{first.metrics['accuracy']:.3f}" in page
    assert "different data" not in page and "<script>" not in page and "://" not in page


def test_it_says_when_scores_do_not_compare():
    usual = run(SPLIT, data=blobs())

    def beside(settings, **arguments):
        other = run(settings, **{"data": blobs()} | arguments)
        return covey.report([usual, other], "c.html").read_text("utf-8")

    assert "were tested on different data" in beside({"split": {"holdout": {"client": "c1"}}})
    assert "tested on different data" in beside(SPLIT, data=blobs(seed=1))
    assert "are optimistic" in beside({"split": {"kind": "random"}})
    assert "has no test data" in beside({})
    page = beside(SPLIT, data={name: (x, y.float()) for name, (x, y) in blobs().items()})
    assert "Accuracy" in page and "MAE" in page


def test_out_replaces_only_a_report():
    result = run(SPLIT, data=blobs())
    assert covey.report([result, result.path]) == result.report
    assert covey.report(result, "pages/copy.html").read_bytes() == result.report.read_bytes()
    with pytest.raises(covey.CoveyError, match="is not a Covey report"):
        covey.report(result, result.path / "summary.json")
    with pytest.raises(covey.CoveyError, match="not a run folder"):
        covey.report([result, "pages"])


def test_text_stays_text_in_csv_and_latex():
    table = Table(["@who", "Score"], [["=1+1", Estimate(-2.0, -3.0, -1.0)], ["[5]", Estimate()]], 1)
    assert list(csv.reader(io.StringIO(table.csv()))) == [
        ["'@who", "Score", "Score low", "Score high"],
        ["'=1+1", "-2.0", "-3.0", "-1.0"],
        ["[5]", "", "", ""],
    ]
    latex = table.latex("100% of \\input{a_b}\n\n$").splitlines()
    assert r"\caption{100\% of \textbackslash{}input\{a\_b\}  \$}" in latex
    assert r"=1+1 & -2.000 $\pm$ 1.000 \\" in latex
    assert r"{[}5{]} & --- \\" in latex


@pytest.mark.filterwarnings("error")
def test_text_stays_text_in_figures():
    score = Estimate(0.5, 0.4, 0.6)
    for svg in (
        figures.curves({HOSTILE: [(1, 0.5)]}, "Score"),
        figures.against({HOSTILE: [(0.1, score), (None, Estimate())]}, "key", "Score"),
        figures.dots({HOSTILE: (score, [0.45, 0.55])}, "Score"),
    ):
        assert HOSTILE[:-1] in "".join(ElementTree.fromstring(svg).itertext())
