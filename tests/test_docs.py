"""The manual keeps up with the product."""

import re
import tomllib
from pathlib import Path
from typing import get_args

import pytest

import covey
from covey.experiment.schema import Experiment
from covey.experiment.section import Section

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


def test_every_setting_is_in_the_reference():
    manual = "\n## ".join(page.read_text("utf-8") for page in PAGES).split("\n## ")
    for name, field in Experiment.model_fields.items():
        kinds = get_args(field.annotation) or [field.annotation]
        tables = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)]
        start = f"`[{name}]`" if tables else "# The experiment file"
        text = "".join(part for part in manual if part.startswith(start))
        keys = tables[0].model_fields if tables else [name]
        assert [key for key in keys if f"| `{key}` |" not in text] == [], name


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
