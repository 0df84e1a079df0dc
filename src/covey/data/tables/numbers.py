"""Numbers as people write them. A spelling that could mean two values is refused."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from covey.data.tables.table import Table

BLANKS = frozenset({"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})

_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_LARGEST = 1e30  # still a float32
_SPACED = {ord(it): " " for it in "\xa0\u202f\u2009'\u2019"} | {ord("\N{MINUS SIGN}"): "-"}
_SPACED |= {code: chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}  # full-width digits
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # for decimals, then for thousands
_SPELLINGS = {
    kind: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for kind, (mark, group) in _MARKS.items()
}
_UNMISTAKABLE = {  # a line that is a number in which the mark cannot be for thousands
    kind: re.compile(rf"(?m)^ *-?(?:0[{mark}]\d+|\d+[{mark}](?:\d\d?|\d{{4,}})) *$")
    for kind, (mark, _) in _MARKS.items()
}
_GLANCE = 50  # rows


def numbers(table: Table, names: Sequence[str], largest: float = _LARGEST) -> np.ndarray:
    """Columns as `[rows, columns]`, with NaN for blanks. They settle the decimal mark together."""
    stated, seen = table.settings.decimal, _marks_in(table)
    # Without a sign of decimal commas, 1.234 is not a thousand and more.
    doubt = table.delimiter == ";" or "comma" in seen
    # Other columns settle it, if their mark is the usual one in a file with this delimiter.
    usual = "point" if table.delimiter == "," else "comma"
    likely = stated or (usual if seen == {usual} else None if doubt else "point")
    plain = _plain(table, names, likely) if likely and table.delimiter else None
    if plain is not None and not (np.abs(plain) > largest).any():
        return plain
    found = np.empty((len(table), len(names)))
    written = {}
    for place, name in enumerate(names):
        if (column := table.column(name)).dtype.kind in "fiub":
            found[:, place] = column.to_numpy(float, na_value=np.nan)
        else:
            written[place] = table.distinct(name)
    commas = any("," in "".join(texts) for _, texts in written.values())
    readings = {}
    for kind in [stated] if stated else _MARKS if commas or doubt else ["point"]:
        for place, (codes, texts) in written.items():
            found[:, place] = np.array([number(text, kind) for text in texts])[codes]
        readings[kind] = found.copy()
    if not stated and seen == {usual} and (commas or table.delimiter == ";"):
        readings = readings if np.isinf(readings[usual]).any() else {usual: readings[usual]}
    ranked = sorted(readings.values(), key=lambda values: np.isinf(values).sum())
    best, other = ranked[0], ranked[-1]
    table.refuse(
        names,
        np.abs(best) > largest,
        "which is not a number"
        + (f" with a decimal {stated}" if stated else " like the others")
        + ". Correct it or leave it blank.",
    )
    if not np.isinf(other).any():
        table.refuse(
            names,
            (best != other) & ~np.isnan(best),
            "whose mark may be for decimals or for thousands. Set data.decimal to 'point' or "
            "'comma'.",
        )
    return best


def number(text: str, decimal: str = "point") -> float:
    """One cell's value: NaN if it is blank, and infinity if it is no number.

    >>> number("1.234,5", "comma"), number("1 200"), number("n/a"), number("12 kW")
    (1234.5, 1200.0, nan, inf)
    """
    text = text.translate(_SPACED).strip().casefold()
    if not _SPELLINGS[decimal].fullmatch(text):
        return np.nan if text in BLANKS else _TRUTHS.get(text, np.inf)
    mark, group = _MARKS[decimal]
    return float(text.replace(" ", "").replace(group, "").replace(mark, "."))


def _marks_in(table: Table) -> set[str]:
    """The decimal marks that the top of a text file shows, in any of its columns."""
    if not table.delimiter or table.settings.decimal:
        return set()
    text = "\n".join(table.cells.to_numpy()[:_GLANCE].ravel().tolist())
    if "," not in text:  # as in most files, where there is then nothing to settle
        return set()
    return {kind for kind, spelling in _UNMISTAKABLE.items() if spelling.search(text)}


def _plain(table: Table, names: Sequence[str], decimal: str) -> np.ndarray | None:
    """The same, ten times as fast, if a text file's cells have no mark but this one."""
    found, grid = np.empty((len(table), len(names))), table.cells.to_numpy()
    for place, name in enumerate(names):
        cells = grid[:, table.place(name)].tolist()
        if "_" in (text := "".join(cells)) or _MARKS[decimal][1] in text:  # Python reads 1_000
            return None
        if decimal == "comma":
            cells = [it.replace(",", ".") for it in cells]
        try:
            found[:, place] = [np.nan if it in ("", "NA") else float(it) for it in cells]
        except ValueError:
            return None
    return found
