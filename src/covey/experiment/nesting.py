"""Parse TOML that may nest without end."""

import re
import tomllib
from typing import Any

from covey import limits

# tomllib takes time and memory by the square of a dotted key's length.
_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(f"(?:{_PART}){{{limits.NESTING}}}")


def parse_toml(text: str) -> dict[str, Any]:
    """Like `tomllib.loads`, with a `RecursionError` past the limit."""
    too_deep = RecursionError(f"it nests over {limits.NESTING} levels deep")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [table]
    for _ in range(limits.NESTING):
        within = (it.values() if isinstance(it, dict) else it for it in level)
        level = [it for each in within for it in each if isinstance(it, dict | list)]
    if level:
        raise too_deep
    return table
