"""Overrides such as `--set training.lr=0.1`, and what they take the place of in a file."""

import tomllib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from covey.errors import CoveyError
from covey.experiment.nesting import parse_toml
from covey.experiment.schema import Experiment
from covey.experiment.section import Section

# Setting the first of a pair replaces whatever the file chose through the second.
_REPLACES = {
    "model.factory": "name",
    "model.name": "factory",
    "compression.preset": "bits",
    "compression.bits": "preset",
    "strategy.factory": "name",
    "strategy.name": "factory",
}
# Overriding the first drops the file's values for the others, which described the old files.
_OUTDATES = {
    "data.pattern": ("data.only", "data.client", "series.meter", "forecast.block_weeks"),
    "series.time": ("series.date", "series.hour", "series.timezone"),
    "series.hour": ("series.time",),
    "series.layout": ("series.time", "series.hour", "series.load", "series.timezone"),
    "forecast.holidays": ("forecast.worked",),
    "forecast.known": ("forecast.known_from",),
    "columns.features": ("columns.ignore",),
}


def parse_override(text: str) -> tuple[str, Any]:
    """Split `KEY=VALUE`, where the value is TOML or a bare word.

    >>> parse_override("training.lr=0.1"), parse_override("split.kind=time")
    (('training.lr', 0.1), ('split.kind', 'time'))
    """
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise CoveyError(f"--set {text}: write KEY=VALUE, such as training.lr=0.1.")
    try:
        return key, parse_toml(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        if value[0] in "[\"'" or (value[0] == "{" and "=" in value):
            raise CoveyError(
                f"--set {key}: {value[:80]} is not a TOML value. Put text in quotes, and the whole "
                "in single quotes for the shell: --set 'split.holdout={room=\"bedroom\"}'."
            ) from None
        return key, value


def override(table: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    """Set each dotted key in an experiment's tables, and drop what it makes stale."""
    if isinstance(table.get("data"), dict) and table["data"].get("format") == "table":
        _drop_outdated(table, overrides)
    for dotted, value in overrides.items():
        *parents, key = dotted.split(".")
        section = table
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise CoveyError(f"{dotted} is not a setting: {parent} is not a table.")
        section[key] = deepcopy(value)
    for name, field in Experiment.model_fields.items():
        given = {key.split(".")[1] for key in overrides if key.startswith(f"{name}.")}
        if given and isinstance(field.default, Section):
            _drop_replaced(name, table[name], type(field.default), given)


def _drop_outdated(table: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    """Let a table recipe take other files by overrides alone, since TOML cannot unset a key."""

    def section(dotted: str) -> tuple[dict[str, Any], str]:
        name, key = dotted.split(".")
        return table[name] if isinstance(table.get(name), dict) else {}, key

    stale: list[str] = []
    for dotted in _OUTDATES.keys() & overrides.keys():
        old, key = section(dotted)
        if overrides[dotted] != old.get(key, "rows" if key == "layout" else None):
            stale += _OUTDATES[dotted]
    if "data.client" in overrides:
        client = overrides["data.client"]
        if "block" not in (client if isinstance(client, list | tuple) else [client]):
            stale.append("forecast.block_weeks")
    for old, key in map(section, stale):
        old.pop(key, None)


def _drop_replaced(name: str, table: dict[str, Any], kind: type[Section], given: set[str]) -> None:
    """An override that changes a choice also drops the file's options for the old choice."""
    if name == "model" and "backbone" in given and not given & {"name", "factory"}:
        table["name"] = "pretrained"
        given = given | {"name"}
    stale = {_REPLACES[f"{name}.{key}"] for key in given if f"{name}.{key}" in _REPLACES}
    if name == "model" and stale:
        stale |= {"hidden", "dropout"}
    if name == "compression" and stale:
        stale.add("error_feedback")
    if name == "split" and "holdout" in given and "kind" not in given:
        table["kind"] = "holdout"
        given = given | {"kind"}
    if name == "split" and "kind" in given and table["kind"] == "none":
        stale.add("validation")
    for key in stale - given:
        table.pop(key, None)
    for key, rule in kind.idle(table).items():
        if rule.selector in given | stale and key not in given:
            table.pop(key, None)
