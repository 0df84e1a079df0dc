"""Settings as people type them, before the schema checks them."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from covey.errors import CoveyError
from covey.experiment.nesting import parse_toml
from covey.experiment.schema import Experiment
from covey.experiment.section import Section
from covey.text import decoded, folded

PATHS = ("data.path", "model.weights", "detector.onnx")
CODE = ("data.reader", "model.factory", "strategy.factory")
DECIMAL_COMMA = "A decimal takes a point, as in 0.5."

_LOWER_CASE = ("device", "strategy.name", "signal.features", "signal.lda", "signal.wavelet")
# In "data\new", TOML reads a line break, which no path holds.
_ESCAPES = str.maketrans({"\b": "/b", "\t": "/t", "\n": "/n", "\f": "/f", "\r": "/r"})
_SLIPS = {
    r"[\u2018-\u201f\xab\xbb]": 'Its quotes are curly. Type straight ones, as in "text".',
    r"[\xa0\u2000-\u200b\u202f\u3000]": "It has a space of another kind. Type it again.",
    r'"[^"]*\\': "A backslash needs single quotes. Or write the path with forward slashes.",
    r"=\s*[-+]?\d+,\d": DECIMAL_COMMA,
    r"=\s*(True|False|TRUE|FALSE)": "Write true and false in lower case.",
    r"^\s*```": "Remove the marks around a block of code.",
    r"=\s*(?!true|false)[^\W\d]": "Text goes in quotes.",
}


def parse(content: bytes, name: str) -> dict[str, Any]:
    """An experiment file's tables."""
    lines = re.split(r"\r\n?|\n", decoded(content, name, advice="Save it again as UTF-8."))
    try:
        table = parse_toml("\n".join(lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = lines[int(place[1]) - 1 if place else -1][:200]
        advice = next((why for slip, why in _SLIPS.items() if re.search(slip, line)), "")
        raise CoveyError(f"{name} is not valid TOML: {error}. {advice}".strip()) from None
    for dotted in (*PATHS, *CODE, "data.pattern", "data.labels"):
        section, key = dotted.split(".")
        if isinstance(own := table.get(section), dict) and isinstance(own.get(key), str):
            own[key] = own[key].translate(_ESCAPES)
    return table


def respelled(value: Any, dotted: str = "") -> Any:
    """A setting's value, or a whole table, with each choice in the schema's own letter case.

    >>> respelled({"data": {"format": "ESP32", "pattern": "{Room}"}}), respelled("CPU", "device")
    ({'data': {'format': 'esp32', 'pattern': '{Room}'}}, 'cpu')
    """
    kinds: list[Any] = [Experiment]
    for key in filter(None, dotted.split(".")):
        tables = [
            it.model_fields for it in kinds if isinstance(it, type) and issubclass(it, Section)
        ]
        kinds = [it for fields in tables if key in fields for it in _within(fields[key].annotation)]
    if isinstance(value, Mapping) and kinds:
        return {key: respelled(it, f"{dotted}.{key}".lstrip(".")) for key, it in value.items()}
    if isinstance(value, list):
        return [it if isinstance(it, list) else respelled(it, dotted) for it in value]
    if not isinstance(value, str):
        return value
    choices = {folded(it): it for it in kinds if isinstance(it, str)}
    return folded(value) if dotted in _LOWER_CASE else choices.get(folded(value), value)


def _within(kind: Any) -> Iterator[Any]:
    """A type, the types that it is made of, and the values that any of them list."""
    yield kind
    for part in get_args(kind):
        yield from _within(part)
