"""Refuse a zip file that would swell, before it does."""

import re
from typing import IO
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from covey import limits
from covey.errors import CoveyError

_BLOCK, _LONGEST_TAG = 1 << 22, 1 << 10
# An Excel cell that has content, and not only a style.
_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d{1,12})["'][^<>]*(?<!/)>""")


def fault_of(archive: ZipFile, most: int) -> str | None:
    """Why an archive is not to be unpacked, in words that follow its name."""
    members = archive.infolist()
    if sum(member.file_size for member in members) > most:
        return f"unpacks to over {limits.size(most)}. Cut it into several files"
    # Python holds only these two to the size that a member states.
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
        return "is packed by a rare method. Zip it again with the usual one, Deflate"
    return None


def check_archive(archive: ZipFile, name: object, most: int) -> None:
    """Refuse an archive whose members together are over `most` bytes."""
    if fault := fault_of(archive, most):
        raise CoveyError(f"{name} {fault}.")


def check_workbook(archive: ZipFile, name: str) -> None:
    """The workbook reader believes no stated size, and makes room up to a sheet's furthest cell.

    Reading each member through here raises `BadZipFile` if it is longer than it says.
    """
    check_archive(archive, name, limits.WORKBOOK_BYTES)
    for member in archive.infolist():
        with archive.open(member) as file:
            columns, rows = (_ods_reach if member.filename == "content.xml" else _excel_reach)(file)
        if columns * rows > limits.TABLE_CELLS:
            raise CoveyError(
                f"{name} reaches to column {columns:,} and row {rows:,}, which is over "
                f"{limits.TABLE_CELLS:,} cells. Delete any stray cell, or cut the file up."
            )


def _excel_reach(file: IO[bytes]) -> tuple[int, int]:
    """The last column and the last row that have a filled cell."""
    columns, last, before = {b"A"}, 0, b""
    while block := file.read(_BLOCK):
        cells, before = _CELL.findall(before + block), block[-_LONGEST_TAG:]
        columns.update(column for column, _ in cells)
        last = max(last, max((int(row) for _, row in cells), default=0))
    return max(map(_number, columns)), last


def _ods_reach(file: IO[bytes]) -> tuple[int, int]:
    """The same over all sheets. Here a row or a cell says how often it repeats."""
    column = row = columns = rows = 0

    def opened(tag: str, attributes: dict[str, str]) -> None:
        nonlocal column, row, columns, rows
        if tag == "table:table":
            row = 0
        elif tag == "table:table-row":
            column, row = 0, row + int(attributes.get("table:number-rows-repeated", 1))
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            column += int(attributes.get("table:number-columns-repeated", 1))
            if any(key.startswith("office:") for key in attributes):
                columns, rows = max(columns, column), max(rows, row)

    parser = expat.ParserCreate()
    parser.StartElementHandler = opened
    parser.ParseFile(file)
    return columns, rows


def _number(column: bytes) -> int:
    """Of a column's letters.

    >>> _number(b"A"), _number(b"aa"), _number(b"XFD")
    (1, 27, 16384)
    """
    return sum((letter - 64) * 26**at for at, letter in enumerate(column.upper()[::-1][:8]))
