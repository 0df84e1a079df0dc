"""Labels and the values of fields, which people type in either letter case."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from covey.text import folded


class Spellings:
    """Gives `Walk` and `walk` one spelling: the commoner, in the first file that has either.

    `a` beside `A`, or `Aa` beside `AA`, may well be two things, and so these stay apart.
    """

    def __init__(self) -> None:
        self._chosen: dict[str, str] = {}

    def changes(self, values: Iterable[str]) -> dict[str, str]:
        """The values that are to be spelled otherwise, and how.

        >>> Spellings().changes(["Walk", "walk", "WALK", "Walk", "a", "A"])
        {'walk': 'Walk', 'WALK': 'Walk'}
        """
        counts, found = Counter(values), {}
        for value in sorted(counts, key=lambda it: (counts[it], it), reverse=True):
            key = value if len(set(plain := folded(value))) == 1 else plain
            if (usual := self._chosen.setdefault(key, value)) != value:
                found[value] = usual
        return found

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The values with those changes made."""
        return changed(values, self.changes(values.tolist()))


def changed(values: np.ndarray, changes: dict[str, str]) -> np.ndarray:
    """An array of text with some values replaced."""
    if not changes:
        return values
    kind = object if values.dtype == object else str
    return np.array([changes.get(it, it) for it in values.tolist()], kind)


def is_among(value: str, wanted: Iterable[str]) -> bool:
    """Whether a setting lists this value, in any letter case."""
    return folded(value) in map(folded, wanted)


def spelled_as(value: str, known: Collection[str]) -> str:
    """The known value that this one means, or else itself.

    >>> [spelled_as(it, ["fall", "a", "A"]) for it in ("FALL", "A", "sit")]
    ['fall', 'A', 'sit']
    """
    return value if value in known else next((it for it in known if is_among(it, [value])), value)


def among(values: np.ndarray, wanted: Iterable[str]) -> np.ndarray:
    """The same, for each of many values."""
    keys = set(map(folded, wanted))
    return np.isin(values, [it for it in set(values.tolist()) if folded(it) in keys])
