"""Read amplitudes that another tool has extracted: a table, or a NumPy array, with a row a time."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from covey.data.arrays import open_npz
from covey.data.content import as_reason
from covey.data.recording import LARGEST, Recording
from covey.data.splits import SiteData
from covey.errors import CoveyError, UnreadableError, listing
from covey.experiment.data_settings import Data
from covey.experiment.sensor_settings import PER_SECOND
from covey.text import plain_name

if TYPE_CHECKING:
    from covey.data.tables.table import Table


def read(path: Path, data: Data) -> Recording:
    """Return the values as they are, or the magnitudes of complex ones."""
    with as_reason():
        times, values = _ARRAYS.get(path.suffix.lower(), _table)(path, data)
    if values.dtype.kind not in "fiuc" or not (1 <= values.ndim <= 3 and values.size):
        raise UnreadableError(
            f"it holds {values.dtype} of shape {values.shape}, and not numbers of shape "
            "[time, subcarriers] or [time, antenna pairs, subcarriers]"
        )
    if times is None:
        assert data.rate
        times = np.arange(len(values)) / data.rate
    elif times.dtype.kind not in "fiuc" or times.shape != values.shape[:1]:
        raise UnreadableError(f"data.time does not give a number for each of {len(values)} rows")
    else:
        times = times.real.astype(float) / PER_SECOND[data.time_unit or "s"]
    values = np.abs(values) if values.dtype.kind == "c" else values
    values = values[:, None] if values.ndim == 1 else values
    sound = (np.abs(values, dtype=float) < LARGEST).reshape(len(values), -1).all(axis=1)
    if not (whole := sound & np.isfinite(times)).any():
        raise UnreadableError("every row has a blank; leave empty columns out with data.ignore")
    if (back := np.diff(kept := times[whole]) < 0).any():
        row = np.flatnonzero(whole)[back.argmax() + 1] + 1
        raise UnreadableError(f"its times run backwards at reading {row}")
    lost = f"{(~whole).sum()} rows with a blank or infinite value were left out"
    return Recording(
        kept - kept[0],
        values[whole].astype(np.float32),
        () if whole.all() else (lost,),
        start=max(0.0, float(kept[0] - times[np.isfinite(times)][0])),
    )


def channels(header: Sequence[str], data: Data) -> list[str]:
    """A table's columns of amplitudes. Another number of them than in `order` is other hardware."""
    # A column without a name is the index that pandas writes, or a separator that ends each line.
    left_out = {"", *map(plain_name, _named(data))}
    own = [name for name in header if plain_name(name) not in left_out]
    return data.order if data.order and len(data.order) == len(own) else own


def first_order(paths: Iterable[Path], data: Data) -> list[str] | None:
    """The channels of the first sound table, if any names its columns."""
    for path in paths if data.header else ():
        if path.suffix.lower() not in _ARRAYS:
            with suppress(CoveyError):
                return channels(_checked_table(path, data).header, data)
    return None


def check_order(data: Data, shapes: list[list[int]]) -> None:
    """Refuse an `order` that no table is read by, unless these are only one site's."""
    if data.order and [len(data.order)] not in shapes and not isinstance(data, SiteData):
        raise CoveyError(
            f"data.order has no effect: no table has {len(data.order)} columns of amplitudes. "
            "Name them all, and leave any others out with data.ignore."
        )


def _named(data: Data) -> list[str]:
    return [*filter(None, [data.time]), *(data.ignore or ())]


def _table(path: Path, data: Data) -> tuple[np.ndarray | None, np.ndarray]:
    from covey.data.tables.numbers import numbers

    table = _checked_table(path, data)
    found = numbers(table, [*channels(table.header, data), *filter(None, [data.time])])
    return (found[:, -1], found[:, :-1]) if data.time else (table.ticks() / (data.rate or 1), found)


def _checked_table(path: Path, data: Data) -> "Table":
    from covey.data.tables.files import read_table
    from covey.data.tables.headings import is_word
    from covey.data.tables.numbers import number

    table = read_table(path, "the table", data, named := _named(data))
    for name in named:
        table.column(name)
    if not (names := channels(table.header, data.model_copy(update={"order": None}))):
        raise CoveyError("the table has no column of amplitudes.")
    for name in names:
        last = str(table.cells.iat[-1, table.place(name)])
        if last[:1].isalpha() and all(map(is_word, table.distinct(name)[1])):
            why = "which is no amplitude. Leave the column out with data.ignore."
            raise table.fault(name, np.ones(len(table), bool), why)
    header = np.array([min(number(it), number(it, "comma")) for it in names])
    # Subcarriers may be named by their numbers, which rise from 1 or below.
    known = {*map(plain_name, names)} == {*map(plain_name, data.order or ())}
    if data.header and not (named or known) and np.isfinite(header).all():
        steps = np.diff(header)
        if (header % 1).any() or (steps <= 0).any() or header[0] > 1:
            raise CoveyError(
                "the table's header is all numbers. If it has none, set data.header = false."
            )
    return table


def _npy(path: Path, data: Data) -> tuple[np.ndarray | None, np.ndarray]:
    try:
        # Mapped, so that a damaged header cannot ask for more memory than the file has bytes.
        array = np.array(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # the header's parser has errors of many kinds
        raise CoveyError("it is not a whole .npy file of numbers.") from error
    if not (data.time or data.ignore):
        return None, array
    columns = [str(at + 1) for at in range(array.shape[1] if array.ndim == 2 else 0)]
    named = {data.time, *(data.ignore or ())} - {None}
    if not named <= set(columns):
        raise CoveyError(
            f"its shape is {array.shape}; data.time and data.ignore must be numbers of columns."
        )
    times = array[:, columns.index(data.time)] if data.time else None
    return times, array[:, [at for at, name in enumerate(columns) if name not in named]]


def _npz(path: Path, data: Data) -> tuple[np.ndarray | None, np.ndarray]:
    arrays = open_npz(path)
    if data.time and data.time.lower() not in arrays:
        raise CoveyError(f"it has no array {data.time!r}, only {listing(arrays)}.")
    named = {name.lower() for name in (data.time or "", *(data.ignore or ()))}
    if len(rest := [name for name in arrays if name not in named]) != 1:
        raise CoveyError(
            f"it needs one array of amplitudes, and has {listing(rest) or 'none'}. Name the "
            "others in data.time and data.ignore."
        )
    return np.asarray(arrays[data.time.lower()]) if data.time else None, np.asarray(arrays[rest[0]])


_ARRAYS = {".npy": _npy, ".npz": _npz}
