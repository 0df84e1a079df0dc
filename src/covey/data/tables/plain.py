"""Clients from plain tables, in which a row holds one sample's features and its label."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from covey.data import arrays, splits
from covey.data.findings import Findings
from covey.data.samples import TRAIN, ClientData, Samples, by_split
from covey.data.spellings import Spellings
from covey.data.tables import sources, times
from covey.data.tables.headings import is_word
from covey.data.tables.numbers import BLANKS, number, numbers
from covey.data.tables.sources import Part
from covey.data.tables.table import Table, as_text
from covey.errors import CoveyError, listing
from covey.experiment.schema import Experiment
from covey.experiment.table_settings import Columns
from covey.text import folded, plain_name

_MOST_OBVIOUS_CLASSES = 20
_PERSON = re.compile(r"(patient|subject|participant|person)[-.]?(id|no|nr|nbr|number)?|mrn")


def resolve(experiment: Experiment) -> Experiment:
    """Fill in the settings that need no data."""
    assert experiment.columns
    columns, fields = experiment.columns, sources.path_fields(experiment.data)
    if "client" in fields or experiment.partition.kind != "field":
        experiment = experiment.fill("data", client=[key for key in fields if key == "client"])
    if experiment.data.client is None:
        raise CoveyError(
            "data.client is needed: the column or field that names each row's site. Write 'file' "
            "for a site a file, or [] for a single client."
        )
    experiment = experiment.fill("split", kind="given" if "split" in fields else "recording")
    if columns.time and experiment.split.kind != "time":
        raise CoveyError("columns.time has no effect unless split.kind is 'time'.")
    return experiment


def read_clients(
    experiment: Experiment, findings: Findings
) -> tuple[Experiment, dict[str, ClientData]]:
    """Each client's samples by split, and the experiment with its features and task stated."""
    columns, data, split = experiment.columns, experiment.data, experiment.split
    assert columns
    keys = [*(data.client or ()), *(columns.groups or ()), *(split.holdout or ())]
    keys = list(dict.fromkeys(keys + ["split"] * (split.kind == "given")))
    others = [name for name in (columns.label, columns.recording, columns.time) if name]
    parts = list(sources.parts(data, keys, [*others, *(columns.features or ())], findings))
    if not columns.recording and (person := _person(parts, columns, [*others, *keys])):
        columns, others = columns.model_copy(update={"recording": person}), [*others, person]
        experiment = experiment.with_("columns", recording=person)
        findings.notes.append(f"Rows with one {person} stay on one side of the split.")
    features = columns.features or _other_columns(parts, columns, [*others, *findings.fields])
    if idle := set(map(plain_name, columns.categories)) - set(map(plain_name, features)):
        raise CoveyError(f"columns.categories: {min(idle)!r} is not a feature.")
    task = columns.task or _task([part.table for part in parts], columns.label)
    experiment = experiment.with_("columns", features=features, ignore=None, task=task)
    assert experiment.columns
    findings.notes.append(f"Features: {listing(features, 60)}. Label: {columns.label} ({task}).")

    x, rows = _rows(parts, keys, experiment.columns, findings)
    y = rows["y"].to_numpy()
    y = y.astype(float) if task == "regression" else _classes(Spellings()(y).astype(str))
    fields = rows[[f"field:{key}" for key in keys]].set_axis(keys, axis=1)
    side, owner = _sides(fields, experiment), np.full(len(y), "all", object)
    for place, key in enumerate(data.client or ()):
        owner = (owner + "/" if place else "") + fields[key].to_numpy(object)
    recording = (
        arrays.recording_numbers(Spellings()(rows["recording"].to_numpy(str)))
        if columns.recording
        else None
    )
    clients = {}
    for name, own in rows.groupby(owner).indices.items():
        if columns.time:
            own = own[np.argsort(rows["time"].to_numpy()[own], kind="stable")]
        samples = Samples({"x": x[own]}, y[own], None if recording is None else recording[own])
        # A holdout's sides are known by now, so only validation is left to draw.
        rest = split.model_copy(update={"kind": "given"}) if split.kind == "holdout" else split
        clients[name] = arrays.split_client(
            name, by_split(samples, side[own]), rest, experiment.seed
        )
    return experiment, {name: own for name, own in clients.items() if own}


def inputs(table: Table, columns: Columns) -> np.ndarray:
    """The model's inputs, with a category as one column for each value, and NaN for blanks."""
    listed = {plain_name(name): values for name, values in columns.categories.items()}
    numeric = [name for name in columns.features or () if plain_name(name) not in listed]
    for name in numeric:
        if _is_text(table, name):
            raise table.fault(
                name,
                np.array([is_word(text) for text in table.text(name)]),
                "but a feature must be a number. List its values in columns.categories, or leave "
                "it out with columns.ignore or columns.features.",
            )
    found = dict(zip(numeric, numbers(table, numeric).T, strict=True))
    return np.column_stack(
        [
            found[name] if name in found else _one_hot(table, name, listed[plain_name(name)])
            for name in columns.features or ()
        ]
    ).astype(np.float32)


def _one_hot(table: Table, name: str, values: list[str]) -> np.ndarray:
    codes, texts = table.distinct(name)
    hot = np.array([[folded(text) == folded(it) for it in values] for text in texts], float)
    blank = np.array([text.casefold() in BLANKS for text in texts]) & ~hot.any(axis=1)
    if (unknown := ~hot.any(axis=1) & ~blank).any():
        raise table.fault(name, unknown[codes], "which columns.categories does not list.")
    hot[blank] = np.nan
    return hot[codes]


def _is_text(table: Table, name: str) -> bool:
    """Whether most values are words, as against numbers with a slip among them."""
    if table.column(name).dtype.kind in "fiub":
        return False
    first = map(as_text, table.column(name).unique()[:1000].tolist())
    texts = [text for text in first if text.casefold() not in BLANKS]
    words = sum(map(is_word, texts))
    return bool(words) and 2 * words >= len(texts)


def _person(parts: list[Part], columns: Columns, used: list[str]) -> str | None:
    """The column that says whose each row is, so that nobody is both trained and tested on."""
    taken = set(map(plain_name, [*used, *(columns.features or ()), *columns.categories]))
    for name in parts[0].table.header:
        fits = _PERSON.fullmatch(plain_name(name)) and plain_name(name) not in taken
        if fits and all(part.table.has(name) for part in parts):
            return name
    return None


def _other_columns(parts: list[Part], columns: Columns, used: list[str]) -> list[str]:
    header = {plain_name(name): name for part in parts for name in part.table.header if name}
    for name in columns.ignore or ():
        if plain_name(name) not in header:
            raise CoveyError(f"columns.ignore: there is no {name!r} in {listing(header.values())}.")
    taken = set(map(plain_name, [*used, *(columns.ignore or ())]))
    # Sorted, so that moving a column changes nothing.
    if features := [header[key] for key in sorted(header.keys() - taken)]:
        return features
    raise CoveyError(f"{parts[0].table.name} has no column left to be a feature.")


def _task(tables: list[Table], label: str) -> str:
    if any(_is_text(table, label) for table in tables):
        return "classification"
    values = np.unique(np.concatenate([numbers(table, [label]) for table in tables]))
    values = values[~np.isnan(values)]
    if (values % 1 != 0).any():
        return "regression"
    if len(values) > _MOST_OBVIOUS_CLASSES:
        raise CoveyError(
            f"columns.task is needed: {label!r} holds {len(values):,} different whole numbers, "
            "which may be for 'regression' or for 'classification'."
        )
    return "classification"


def _rows(
    parts: list[Part], keys: list[str], columns: Columns, findings: Findings
) -> tuple[np.ndarray, Any]:
    """The inputs of the complete rows, and a frame of all else about them."""
    xs, frames = [], []
    for part in parts:
        table, x = part.table, inputs(part.table, columns)
        if columns.task == "regression":
            blank = np.isnan(y := numbers(table, [columns.label])[:, 0])
        else:
            y = table.text(columns.label)
            blank = np.array([it.casefold() in BLANKS - {"none", "-"} for it in y])
        frame: dict[str, Any] = {"y": y} | {f"field:{key}": part.fields[key] for key in keys}
        if name := columns.recording:
            frame["recording"] = sources.field_values(table, [name], {})[name]
        if columns.time:
            frame["time"] = times.timestamps(table, [columns.time], "UTC")
        whole = ~blank & ~np.isnan(x).any(axis=1)
        if not whole.all():
            lines = listing(table.cells.index[~whole], 5)
            findings.damaged[table.name] = f"rows with a blank were left out: {lines}"
        xs.append(x[whole])
        frames.append(pd.DataFrame(frame)[whole])
    if not sum(map(len, xs)):
        raise CoveyError(
            "Every row has a blank feature or label. Fill them in, or leave the emptiest columns "
            "out with columns.ignore."
        )
    return np.concatenate(xs), pd.concat(frames, ignore_index=True)


def _classes(texts: np.ndarray) -> np.ndarray:
    """Whole numbers if all the labels are, so that 1 and 1.0 are one class."""
    distinct, codes = np.unique(texts, return_inverse=True)
    for decimal in ("point", "comma"):
        values = np.array([number(it, decimal) if it[-1].isdigit() else 0.5 for it in distinct])
        if (np.abs(values) < 1e15).all() and (values % 1 == 0).all():
            return values.astype(np.int64)[codes]
    return texts


def _sides(fields: Any, experiment: Experiment) -> np.ndarray:
    """The sides that the rows' own fields decide."""
    split = experiment.split
    if split.kind not in ("holdout", "given"):
        return np.full(len(fields), TRAIN)
    codes, distinct = pd.MultiIndex.from_frame(fields).factorize()
    units: list[Mapping[str, str]] = [dict(zip(fields, it, strict=True)) for it in distinct]
    if split.kind == "given":
        return np.array([splits.given(unit["split"], "The split column") for unit in units])[codes]
    splits.check_holdout(units, split)
    return splits.held_out(units, split)[codes]
