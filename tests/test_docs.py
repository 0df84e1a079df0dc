"""The manual keeps up with the product."""

import re
import tomllib
from pathlib import Path

import pytest

import covey
from covey.experiment.schema import Experiment, Signal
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
    top, *parts = re.split(r"\n## `\[(\w+)\]`", (ROOT / "docs/experiment-file.md").read_text("utf-8"))
    documented = dict(zip(parts[::2], parts[1::2], strict=True))
    for name, value in Experiment().model_copy(update={"signal": Signal()}):
        keys = type(value).model_fields if isinstance(value, Section) else [name]
        assert [key for key in keys if f"| `{key}` |" not in documented.get(name, top)] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
