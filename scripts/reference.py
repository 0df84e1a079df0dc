"""Write docs/experiment-file.md from the schema. `make docs` runs this."""

import json
from pathlib import Path
from typing import Any, get_args

from covey.experiment.schema import Experiment
from covey.experiment.section import Only, Section
from covey.experiment.sensor_settings import Sensor

PAGE = Path(__file__).parents[1] / "docs" / "experiment-file.md"

INTRODUCTION = """\
<!-- Do not edit. `make docs` writes this from the docstrings in src/covey/experiment/. -->

# The experiment file

An experiment is a TOML file. A recipe is one that ships with Covey.

```sh
covey init csi-activity > mine.toml       # a recipe, to edit
covey inspect mine.toml --data captures   # clients, classes, splits, unusable files
covey run mine.toml --data captures --set training.lr=0.01 --out runs/first
```

- Paths in the file are relative to it; those on the command line, to the working directory.
- `--set KEY=VALUE` takes a dotted key and a TOML value. A bare word is a string. Changing a choice
  drops the file's options for the old one, so `--set split.holdout.room=bedroom` works on any file.
- An unknown key is an error, and so is one that would have no effect.
- Unless the file says so, there is no scaling or schedule, and every client takes part in every
  round.
- Where a key takes a list of text, one value needs no brackets.
"""

# The pages that explain each table.
PAGES = {
    "data": "captures wearables tables images blockage python",
    "signal": "signal-steps",
    "columns series forecast": "tables",
    "images": "images",
    "blockage detector": "blockage",
    "split evaluation baselines personalisation": "evaluation",
    "model augmentation": "models",
    "strategy attack compression": "strategies",
    "privacy": "security",
    "availability fleet": "fleets",
}
_WORDS = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "`true`, `false`",
    "array": "list",
    "object": "table",
}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def page() -> str:
    """The whole reference."""
    tables = {
        name: kind
        for name, field in Experiment.model_fields.items()
        for kind in get_args(field.annotation) or [field.annotation]
        if isinstance(kind, type) and issubclass(kind, Section)
    }
    top = [key for key in Experiment.model_fields if key not in tables]
    contents = " · ".join(f"[{name}](#{name})" for name in tables)
    parts = [INTRODUCTION, f"Tables: {contents}\n", _keys(Experiment, top)]
    for name, kind in tables.items():
        parts += [f"## `[{name}]`\n", f"{kind.__doc__}{_see(name)}\n", _keys(kind)]
        if name == "data":
            parts += ["### An entry of `data.sensors`\n", f"{Sensor.__doc__}\n", _keys(Sensor)]
    return "\n".join(parts)


def _see(name: str) -> str:
    stems = [it for names, pages in PAGES.items() if name in names.split() for it in pages.split()]
    links = ", ".join(f"[{stem.replace('-', ' ')}]({stem}.md)" for stem in stems)
    return f" See {links}." if links else ""


def _keys(kind: type[Section], keys: list[str] | None = None) -> str:
    schema = kind.model_json_schema()["properties"]
    rows = ["| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
    for key in keys or kind.model_fields:
        field = kind.model_fields[key]
        if not field.description:
            raise ValueError(f"{kind.__name__}.{key} needs a docstring under it.")
        conditions = [_condition(it, schema) for it in field.metadata if isinstance(it, Only)]
        meaning = " ".join([*field.description.split(), *conditions])
        default = schema[key].get("default")
        shown = "" if default in (None, "", [], {}) else _code(default)
        rows.append(f"| `{key}` | {_takes(schema[key])} | {shown} | {meaning} |")
    return "\n".join(rows) + "\n"


def _condition(rule: Only, schema: dict[str, Any]) -> str:
    """When a key applies: by the choices that it needs, or those that it excludes if fewer."""
    needed = [value for value in rule.values if value is not None]
    others = [value for value in _choices(schema[rule.selector]) if value not in needed]
    if not needed:
        return f"*Not with `{rule.selector}`.*"
    if _choices(schema[rule.selector]) and not others:
        return f"*Only with `{rule.selector}`.*"
    word, values = ("Not", others) if 0 < len(others) < len(needed) else ("Only", needed)
    return f"*{word} with `{rule.selector}` {', '.join(map(_code, values))}.*"


def _choices(schema: dict[str, Any]) -> list[Any]:
    return [value for option in schema.get("anyOf", [schema]) for value in option.get("enum", [])]


def _takes(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        kinds = [_takes(it) for it in schema["anyOf"] if it.get("type") != "null"]
        return "; ".join(dict.fromkeys(kinds))
    if "enum" in schema:
        return ", ".join(map(_code, schema["enum"]))
    bounds = [f"{sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema]
    word = "path" if schema.get("format") == "path" else _WORDS[schema["type"]]
    return f"{word} {', '.join(bounds)}".strip()


def _code(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else json.dumps(value).strip('"')
    return f"`{text}`"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
