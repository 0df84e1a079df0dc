"""A table's columns, other than its boxes: the sequence, the link's status, beam and power."""

import re
from collections.abc import Mapping

import numpy as np

from covey.data.spellings import Spellings
from covey.data.tables import sources
from covey.data.tables.numbers import number, numbers
from covey.data.tables.table import Table
from covey.errors import CoveyError, listing
from covey.experiment.blockage_settings import Blockage
from covey.text import folded, natural, plain_name, refuse_near_twins

_WORDS = {"clear": 0, "los": 0, "blocked": 1, "nlos": 1}
_SILENCE = 1e-30


def needed(settings: Blockage) -> list[str]:
    """The columns whose exact names are known, by which the header is found."""
    names = settings.boxes, settings.frame, settings.beam, settings.power, settings.time
    return [it for it in names if it and "*" not in it]


def groups(
    table: Table, fields: Mapping[str, np.ndarray], settings: Blockage
) -> list[tuple[dict[str, str], np.ndarray]]:
    """Each combination of the fields and the sequence, with its rows."""
    if settings.sequence:
        own = sources.field_values(table, [settings.sequence], {})[settings.sequence]
        fields = {**fields, settings.sequence: Spellings()(own)}
        refuse_near_twins(dict.fromkeys(fields[settings.sequence]), settings.sequence)
    found: dict[tuple[str, ...], list[int]] = {}
    for row, *values in zip(range(len(table)), *fields.values(), strict=True):
        found.setdefault(tuple(values), []).append(row)
    return [(dict(zip(fields, key, strict=True)), np.array(rows)) for key, rows in found.items()]


def named(table: Table, name: str, key: str) -> list[str]:
    """The columns that a setting names, where `*` stands for a number, in that number's order."""
    if "*" not in name:
        return [name]
    expression = re.compile(r"\d+".join(map(re.escape, plain_name(name).split("*"))))
    found = [it for it in table.header if expression.fullmatch(plain_name(it))]
    if not found:
        seen = listing(repr(cell[:30]) for cell in table.header)
        raise CoveyError(
            f"blockage.{key}: {table.name} has no column like {name!r}; it has {seen}."
        )
    return sorted(found, key=lambda it: natural(plain_name(it)))


def status(table: Table, name: str) -> np.ndarray:
    """1 for each row that says blocked, and 0 for each that says clear."""
    codes, texts = table.distinct(name)
    meanings = [_WORDS.get(folded(it), number(it.replace(",", "."))) for it in texts]
    values = np.array(meanings)[codes]
    if (odd := ~np.isin(values, (0, 1))).any():
        raise table.fault(name, odd, "but must be 1, blocked or NLOS; or else 0, clear or LOS.")
    return values.astype(np.int64)


def filled(table: Table, names: list[str]) -> np.ndarray:
    """Columns of numbers without a blank, as `[rows, columns]`."""
    values = numbers(table, names)
    table.refuse(names, np.isnan(values), "but every row needs one. Fill it in.")
    return values


def radio(table: Table, settings: Blockage) -> list[np.ndarray]:
    """Each row's beam as a share of the codebook, and its power in dB. Either may be 0 wide."""
    beam = power = np.empty((len(table), 0))
    if settings.beam and settings.beams:
        beam = filled(table, names := named(table, settings.beam, "beam"))
        odd = (beam < 0) | (beam > settings.beams) | (beam % 1 != 0)
        table.refuse(names, odd, f"which is no index among blockage.beams = {settings.beams}.")
        beam = beam / settings.beams
    if settings.power:
        power = filled(table, names := named(table, settings.power, "power"))
        if settings.power_unit == "linear":
            table.refuse(names, power < 0, "but blockage.power_unit is 'linear'. Is it 'dB'?")
            power = 10 * np.log10(np.maximum(power, _SILENCE))
    return [beam.astype(np.float32), power.astype(np.float32)]
