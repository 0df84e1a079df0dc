"""The schema's settings as a form needs them: their choices, and their values as text."""

import json
import re
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from covey.experiment.overrides import parse_override
from covey.experiment.schema import Experiment
from covey.experiment.section import Section

SECTIONS: dict[str, type[Section]] = {
    name: kind
    for name, field in Experiment.model_fields.items()
    for kind in get_args(field.annotation) or [field.annotation]
    if isinstance(kind, type) and issubclass(kind, Section)
}


@dataclass(frozen=True)
class Setting:
    """One key of the experiment file.

    Attributes:
        types: The JSON types that its value may have.
        choices: Every value that it may have, if they are few.
        texts: Whether its lists hold text.
    """

    key: str
    types: frozenset[str]
    choices: list[Any]
    texts: bool
    description: str

    def parse(self, text: str) -> Any:
        """What a user typed, as a value. A list needs no brackets, and text no quotes.

        >>> every()["model.hidden"].parse("64, 32"), every()["privacy.classes"].parse("a b,7")
        ([64, 32], ['a b', '7'])
        """
        text, types = text.strip(), self.types - {"null"}
        if not text or types == {"string"}:
            return unquoted(text) or None
        if "array" in types and text[0] != "[" and ("," in text or types == {"array"}):
            parts = filter(None, map(str.strip, text.split(",")))
            return [part if self.texts else self._toml(part) for part in parts]
        return self._toml(text)

    def _toml(self, text: str) -> Any:
        return parse_override(f"{self.key}={text}")[1]


@cache
def every() -> dict[str, Setting]:
    """Each setting, by dotted key."""
    schema = Experiment.model_json_schema()
    tables = {"": {k: v for k, v in schema["properties"].items() if k not in SECTIONS}}
    for name, kind in SECTIONS.items():
        tables[f"{name}."] = kind.model_json_schema().get("properties", {})
    return {
        prefix + key: _setting(prefix + key, described)
        for prefix, table in tables.items()
        for key, described in table.items()
    }


def _setting(key: str, described: dict[str, Any]) -> Setting:
    options = described.get("anyOf", [described])
    few: list[Any] = [
        {"boolean": [False, True], "null": [None]}.get(it.get("type"))
        or it.get("enum")
        or ([it["const"]] if "const" in it else [])
        for it in options
    ]
    return Setting(
        key,
        frozenset(it.get("type", "object") for it in options),
        [value for values in few for value in values] if all(few) else [],
        any(it.get("items", {}).get("type") == "string" for it in options),
        described.get("description", ""),
    )


def unquoted(text: str | None) -> str:
    """Without the quotes that Windows puts around a copied path."""
    return re.sub(r'^"([^"]*)"$', r"\1", (text or "").strip())


def as_text(value: Any, inside: bool = False) -> str:
    """A value as a user would type it.

    >>> as_text(None), as_text("a b"), as_text({"*": ["x", 0.5, True]})
    ('', 'a b', '{ "*" = ["x", 0.5, true] }')
    """
    if value is None or (isinstance(value, str) and not inside):
        return value or ""
    if isinstance(value, dict):
        pairs = (f"{as_text(key, True)} = {as_text(it, True)}" for key, it in value.items())
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(as_text(it, True) for it in value)}]"
    return json.dumps(value, ensure_ascii=False)


def named_in(message: str) -> list[str]:
    """The settings that a message speaks of, in its order.

    >>> named_in("rounds cannot be 0. See split.kind, not the seed or data.csv.")
    ['rounds', 'split.kind']
    """
    return [key for key in re.findall(r"\b[a-z]+\.[a-z_0-9]+|^[a-z]+", message) if key in every()]
