"""The input's rows again, as CSV, with the fog's values in the value columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covey.data.tables.headings import is_word
from covey.data.tables.table import Table
from covey.filtering.recordings import Recordings
from covey.runs.report.tables import inert
from covey.text import plain_name

_TEXT = pa.large_string()
_ORDINARY = r'^(?:-?[0-9]+(?:\.[0-9]+)?|[\pL\pN][^",;\r\n]*|)$'  # needs no apostrophe or quotes

Place = tuple[str, int]


def rewritten(found: Recordings, streams: Mapping[str, np.ndarray]) -> bytes:
    """Numbers get as many digits as it takes to read back the very same float."""
    values = np.empty((sum(map(len, found.tables)), len(found.channels)))
    for name, rows in found.rows.items():
        values[rows] = streams[name]
    header: dict[Place, str] = {}
    for table in found.tables:
        for place, name in zip(_places(table), table.header, strict=True):
            header.setdefault(place, name)
    last = ["source_file" if ("file", 0) in header else "file"] * found.folder
    parts = [",".join(map(_cell, [*header.values(), *last])).encode()] * found.header
    start = 0
    for table in found.tables:
        own = values[start : (start := start + len(table))].T
        replaced = {(plain_name(a), 0): b for a, b in zip(found.channels, own, strict=True)}
        cells = {
            place: _numbers(replaced[place]) if place in replaced else _passed_on(table, at)
            for at, place in enumerate(_places(table))
        }
        columns = [cells.get(place, _scalar("")) for place in header]
        parts.append(_lines(columns + [_scalar(_cell(table.name))] * found.folder))
    return b"\n".join([*parts, b""])


def _places(table: Table) -> list[Place]:
    """Names may repeat, and differ in spelling between files."""
    keys = [plain_name(it) for it in table.header]
    return [(key, keys[:at].count(key)) for at, key in enumerate(keys)]


def _numbers(values: np.ndarray) -> Any:
    return pc.fill_null(pa.array(values, from_pandas=True).cast(_TEXT), "")


def _passed_on(table: Table, at: int) -> Any:
    """Arrow sifts out the few cells that need care, so that Python need not look at each."""
    column = table.cells.iloc[:, at]
    if not table.delimiter:
        column = column.astype(object).map(str, na_action="ignore").astype(object)
    cells = pc.fill_null(pa.array(column, _TEXT), "")
    odd = pc.invert(pc.match_substring_regex(cells, _ORDINARY))
    kinds = cells.filter(odd).dictionary_encode()
    safe = pa.array(map(_cell, kinds.dictionary.to_pylist()), _TEXT)
    return pc.replace_with_mask(cells, odd, safe.take(kinds.indices))


def _cell(text: str) -> str:
    """As CSV that no spreadsheet runs. Python's writer would leave a carriage return unquoted."""
    if inert(text) != text and is_word(text):
        text = str(inert(text))
    text = text.encode(errors="replace").decode()  # a file's name may be any bytes
    return '"{}"'.format(text.replace('"', '""')) if set(text) & set('",\r\n') else text


def _lines(columns: list[Any]) -> bytes:
    lines = pc.binary_join_element_wise(*columns, _scalar(","))
    lines = pc.if_else(pc.equal(lines, ""), _scalar('""'), lines)  # readers skip an empty line
    together = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(together, _scalar("\n"))[0].as_buffer())


def _scalar(text: str) -> Any:
    return pa.scalar(text, _TEXT)
