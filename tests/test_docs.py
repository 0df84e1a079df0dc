"""The manual keeps up with the product."""

import re
import runpy
import tomllib
from pathlib import Path

import pytest

import covey
from covey.experiment.schema import Experiment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=page.stem)
        for page in PAGES
        for block in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_samples_run(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    assert "result" not in names or names["result"].report.is_file()


@pytest.mark.parametrize("text", blocks("toml"))
def test_toml_samples_are_valid(text):
    assert covey.load(tomllib.loads(text)) != Experiment()


@pytest.mark.parametrize("file", sorted(ROOT.glob("reproductions/*/*.toml")), ids=lambda f: f.stem)
def test_reproductions_are_valid(file):
    assert covey.load(file) != Experiment()


def test_the_reference_is_the_one_that_the_schema_gives():
    script = runpy.run_path(ROOT / "scripts" / "reference.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), (
        "Describe each setting in a docstring under it, then run scripts/reference.py (make docs)."
    )


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
