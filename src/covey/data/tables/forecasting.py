"""Clients from tables of meter readings."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from covey import limits
from covey.data import splits
from covey.data.findings import Findings
from covey.data.samples import TEST, TRAIN, ClientData, Samples, by_split, client_name, join
from covey.data.tables import sources
from covey.data.tables.features import records
from covey.data.tables.meters import Meter, interval, meter_of, needed_columns, rows_of
from covey.data.tables.times import DAY, spelled
from covey.errors import CoveyError, listing
from covey.experiment.schema import Experiment
from covey.experiment.split_settings import Split
from covey.experiment.table_settings import Forecast

Fields = dict[str, str]


def resolve(experiment: Experiment) -> Experiment:
    """Fill in the settings that need no data, and refuse those that do not fit a forecast."""
    assert experiment.series
    forecast = experiment.forecast or Forecast()
    experiment = experiment.model_copy(update={"forecast": forecast}).fill("split", kind="time")
    if forecast.known:
        experiment = experiment.fill("forecast", known_from="observations")
    if experiment.split.kind in ("recording", "given") or (
        experiment.split.kind == "time" and experiment.split.folds
    ):
        raise CoveyError("A forecast takes split.kind 'time', 'holdout', 'random' or 'none'.")
    blocks = ["block"] * bool(forecast.block_weeks)
    if "client" in sources.path_fields(experiment.data):
        experiment = experiment.fill("data", client=["client", *blocks])
    assert experiment.series
    experiment = experiment.fill("data", client=[*(experiment.series.meter or ()), *blocks])
    if blocks and "block" not in [
        *(experiment.data.client or ()),
        *(experiment.split.holdout or ()),
    ]:
        raise CoveyError("forecast.block_weeks has no effect unless data.client has 'block'.")
    return experiment


def read_clients(
    experiment: Experiment, findings: Findings
) -> tuple[Experiment, dict[str, ClientData]]:
    """Each client's records by split, and the experiment with the interval that was found."""
    experiment, meters = _meters(experiment, findings)
    forecast, split = experiment.forecast, experiment.split
    assert forecast
    if forecast.block_weeks:
        meters = list(_blocks(meters, forecast.block_weeks, findings))
    if split.kind == "holdout":
        splits.check_holdout([fields for fields, _ in meters], split)
    if sum(np.isfinite(meter.load).sum() for _, meter in meters) > limits.METER_READINGS:
        raise CoveyError(
            f"There are over {limits.METER_READINGS:,} readings. Choose some with data.only."
        )
    owned = defaultdict(list)
    for fields, meter in meters:
        owned[client_name(fields, experiment.data.client or ())].append((fields, meter))
    clients = {name: _client(name, own, experiment) for name, own in owned.items()}
    if short := [name for name, data in clients.items() if not data]:
        why = "too few readings with four days of history and their known-ahead values"
        if len(short) == len(clients) and split.kind != "holdout":
            raise CoveyError(f"Nothing can be forecast: there are {why}.")
        findings.notes.append(f"Clients left out, by the split or for {why}: {listing(short)}.")
    return experiment, {name: data for name, data in clients.items() if data}


def _meters(
    experiment: Experiment, findings: Findings
) -> tuple[Experiment, list[tuple[Fields, Meter]]]:
    data, series, forecast = experiment.data, experiment.series, experiment.forecast
    assert series and forecast
    named = [*(series.meter or ()), *(data.client or ()), *(experiment.split.holdout or ())]
    keys = [key for key in dict.fromkeys(named) if key != "block" or not forecast.block_weeks]
    rows = pd.concat(
        rows_of(part.table, {key: part.fields[key] for key in keys}, series, forecast)
        for part in sources.parts(data, keys, needed_columns(series, forecast), findings)
    )
    groups: Any = rows.groupby([f"field:{key}" for key in keys]) if keys else [((), rows)]
    coarsest = max(interval(own, 1) for _, own in groups)
    fitting = next(minutes for minutes in (15, 30, 60) if minutes % coarsest == 0)
    experiment = experiment.fill("series", minutes=fitting)
    assert experiment.series
    meters = [
        (dict(zip(keys, values, strict=True)), meter_of(own, experiment.series))
        for values, own in groups
    ]
    findings.notes += _notes([meter for _, meter in meters], forecast)
    return experiment, meters


def _notes(meters: list[Meter], forecast: Forecast) -> list[str]:
    begin, end = min(it.start for it in meters), max(it.starts[-1] + it.minutes for it in meters)
    missing = sum(int(np.isnan(it.load).sum()) for it in meters)
    mended = sum((it.mended for it in meters), Counter[str]())
    return [
        f"Series: {len(meters):,}, every {meters[0].minutes} minutes, from {spelled(begin)} to "
        f"{spelled(end)}. Holidays: {forecast.holidays or 'none'}.",
        *(f"{count:,} {what}." for what, count in mended.items()),
        *[f"{missing:,} intervals have no load. They are neither filled in nor scored."]
        * bool(missing),
    ]


def _blocks(
    meters: list[tuple[Fields, Meter]], weeks: int, findings: Findings
) -> Iterator[tuple[Fields, Meter]]:
    """Cut before any record is made, so that no block's readings reach another's client."""
    begin = min(meter.start for _, meter in meters) // DAY * DAY
    end = max(int(meter.starts[-1]) + meter.minutes for _, meter in meters)
    count, rest = divmod(end - begin, length := weeks * 7 * DAY)
    if not count:
        raise CoveyError(
            f"forecast.block_weeks is {weeks}, but the readings span {rest / DAY / 7:.1f} weeks. "
            "Lower it, or name other fields in data.client."
        )
    if rest:
        findings.notes.append(f"The last {rest / DAY:.3g} days fill no block, and were left out.")
    findings.fields["block"] = []
    for start in range(begin, begin + count * length, length):
        name = spelled(start)[:10]
        cut = [(fields, meter.between(start, start + length)) for fields, meter in meters]
        if held := [(fields, meter) for fields, meter in cut if np.isfinite(meter.load).any()]:
            findings.fields["block"].append(name)
            yield from ((fields | {"block": name}, meter) for fields, meter in held)


def _client(name: str, meters: list[tuple[Fields, Meter]], experiment: Experiment) -> ClientData:
    assert experiment.forecast
    split, parts, sides = experiment.split, [], []
    for fields, meter in meters:
        made = records(meter, experiment.forecast, np.isfinite(meter.load))
        parts.append(Samples({"x": made.x}, made.y, loads=made.loads))
        side = splits.held_out([fields], split)[0] if split.kind == "holdout" else TRAIN
        sides.append(np.full(len(made.y), side))
    samples, side = join(parts), np.concatenate(sides)
    assert samples.loads is not None
    if split.kind == "random":
        names = splits.unit_names(name, samples, split)
        side = splits.draw(names, [0] * len(side), experiment.seed, split, testing=True)
    elif (free := side == TRAIN).any():
        trained = [it for (_, it), own in zip(meters, sides, strict=True) if TRAIN in own]
        side[free] = _by_time(samples.loads["time"][free], trained, split)
    return by_split(samples, side)


def _by_time(times: np.ndarray, meters: list[Meter], split: Split) -> np.ndarray:
    """All of a client's meters are cut at the same times, so none trains on another's future."""
    clock = np.unique(np.concatenate([it.starts[np.isfinite(it.load)] for it in meters]))
    spans = np.arange(len(clock))[:, None] + np.arange(2)
    sides = splits.by_time(spans, split.test * (split.kind == "time"), split.validation or 0)
    return sides.clip(TRAIN, TEST)[np.searchsorted(clock, times)]
