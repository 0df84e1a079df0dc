"""The manual keeps up with the product."""

import csv
import json
import re
import runpy
import tomllib
from pathlib import Path

import brokers
import job_data
import pytest
import typer
from manual import PAGES, ROOT, blocks, covey_commands, job, lines

import covey
from covey.cli.main import app
from covey.experiment.loading import recipes
from covey.experiment.overrides import parse_override
from covey.experiment.schema import Experiment

DOCS = ROOT / "docs"


def samples(language):
    return [
        pytest.param(block, id=page.stem)
        for page in PAGES
        for block in blocks(page.read_text("utf-8"), language)
    ]


@pytest.mark.parametrize("code", samples("python"))
def test_python_samples_run(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    assert "result" not in names or names["result"].report.is_file()


@pytest.mark.parametrize("text", samples("toml"))
def test_toml_samples_are_valid(text):
    assert covey.load(tomllib.loads(text)) != Experiment()


@pytest.mark.parametrize("file", sorted(ROOT.glob("reproductions/*/*.toml")), ids=lambda f: f.stem)
def test_reproductions_are_valid(file):
    assert covey.load(file) != Experiment()


def parse(arguments):
    """As the command line would; and where the experiment is at hand, with its overrides."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    given = command.make_context("covey", arguments).params
    overrides = dict(map(parse_override, given.get("overrides") or ()))
    source = given.get("experiment") or ""
    if source in recipes() or source.startswith("reproductions/"):
        covey.load(source if source in recipes() else ROOT / source, overrides)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_parse(page):
    for line in lines(page.read_text("utf-8")):
        for arguments in covey_commands(line):
            parse(arguments)
        for script in re.findall(r"python ((?:benchmarks|reproductions|scripts)/\S+\.py)", line):
            assert (ROOT / script).is_file()


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("cat a | covey watch falls - --follows", "No such option"),
        (
            "covey init csi-falls > a && .venv/bin/covey run csi-falls --set round=3",
            "not a setting",
        ),
    ],
)
def test_a_wrong_command_would_be_noticed(line, fault):
    with pytest.raises(Exception, match=fault):
        parse(covey_commands(line)[-1])


def test_the_fall_alerts_job(capsys):
    job_data.falls()
    with job(DOCS / "falls.md"):
        printed = capsys.readouterr().out
    assert "\nnew.csv,fall," in printed
    events = [json.loads(it)["event"] for it in printed.splitlines() if it.startswith("{")]
    assert events == ["signal", "fall", "end"]


def test_the_forecast_job():
    actual = job_data.forecast()
    with job(DOCS / "forecast.md"):
        rows = list(csv.DictReader(Path("forecast.csv").read_text("utf-8").splitlines()))
    assert [(it["meter"], it["time"]) for it in rows] == list(actual)
    errors = [float(it["prediction"]) / actual[it["meter"], it["time"]] - 1 for it in rows]
    assert sum(map(abs, errors)) / len(errors) < 0.1


def test_the_hospitals_job(capsys):
    truth = job_data.hospitals()
    with job(DOCS / "hospitals.md"):
        summary = covey.Result("runs/joint").summary
    assert 1.9 < summary["privacy"]["epsilon"] <= 2 and not summary["metrics"]
    predicted = re.findall(r"new.csv,(\w+),", capsys.readouterr().out)
    assert sum(one == other for one, other in zip(predicted, truth, strict=True)) > 0.7 * len(truth)
    for name in ("what-leaves.html", "report.html", "sent.jsonl"):
        assert Path("north", name).is_file()


def test_the_glucose_job():
    def confirmed():
        rows = [it for it in brokers.written("fog") if it["status"] == "confirmed"]
        return len(rows) == len(sent) and [float(it["value"]) for it in rows]

    sent = [*job_data.glucose(), 101, 103, 140]
    with job(DOCS / "glucose.md"):
        assert brokers.until(confirmed) == pytest.approx(sent, abs=5)


def test_the_own_model_job():
    with job(DOCS / "own-model.md"):
        results = covey.Sweep("runs/compared").results
    plain, own = (it["test"]["accuracy"]["mean"] for it in results)
    assert min(plain, own) > 0.8 and plain != own


def test_the_reference_is_the_one_that_the_schema_gives():
    script = runpy.run_path(ROOT / "scripts" / "reference.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), (
        "Describe each setting in a docstring under it, then run scripts/reference.py (make docs)."
    )


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in titles]

    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page_and_recipe():
    readme = (ROOT / "README.md").read_text("utf-8")
    wanted = [f"(docs/{it.name})" for it in DOCS.glob("*.md")] + [f"`{it}`" for it in recipes()]
    assert [it for it in wanted if it not in readme] == []
