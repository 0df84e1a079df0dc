"""Forecast from tables that hold a meter's history, and any future rows, which have no load."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from covey.data.patterns import Pattern
from covey.data.spellings import Spellings, among
from covey.data.tables import sources
from covey.data.tables.features import LEAST_DAYS, records
from covey.data.tables.files import read_tables
from covey.data.tables.meters import Meter, meter_of, needed_columns, rows_of
from covey.data.tables.table import Table
from covey.data.tables.times import spelled
from covey.errors import CoveyError, UnreadableError, listing
from covey.experiment.schema import Experiment
from covey.folders import plain_path
from covey.inference.prediction import Prediction
from covey.statistics.forecasts import as_load

Outputs = Callable[[np.ndarray], np.ndarray]
Band = Mapping[str, float] | None


def forecasts(
    names: list[str], experiment: Experiment, outputs: Outputs, band: Band
) -> Iterator[list[Prediction] | UnreadableError]:
    """Each meter's forecasts, or the reason why a file or a meter has none.

    Files that each end in future rows stand alone. Otherwise they are parts of one history.
    """
    frames, spellings = [], Spellings()
    for name in names:
        try:
            frames.append(_rows(name, experiment, spellings))
        except CoveyError as error:
            yield UnreadableError(str(error))
    if frames and not all(map(_is_whole, frames)):
        frames = [joined := pd.concat(frames, ignore_index=True)]
        read = set(joined["field:meter"][joined["load"].notna()]) - {""}
        by_file = "file" in ((experiment.series and experiment.series.meter) or ())
        named = read if by_file else set(joined["field:meter"]) - {""}
        if len(named) == 1:  # one file's name gave the meter
            joined["field:meter"] = named.pop()
        elif named and (common := (joined["field:meter"] == "") & joined["load"].isna()).any():
            copies = [joined[common].assign(**{"field:meter": it}) for it in sorted(named)]
            frames = [pd.concat([joined[~common], *copies], ignore_index=True)]
    for frame in frames:
        for meter, rows in frame.groupby("field:meter", sort=False):
            try:
                yield _forecast(meter, rows, experiment, outputs, band)
            except CoveyError as error:
                yield UnreadableError(str(error))


def _rows(name: str, experiment: Experiment, spellings: Spellings) -> Any:
    data, series, forecast = experiment.data, experiment.series, experiment.forecast
    assert series and forecast
    path = Path(name)
    keys = [key for key in [*(series.meter or ()), *(data.client or ())] if key != "block"]
    given = {"file": plain_path(path.stem)} if "file" in keys else {}
    # The file may lie anywhere, so only the end of its path can match the pattern.
    for depth in range(1, len(path.absolute().parts)):
        tail = plain_path("/".join(path.absolute().parts[-depth:]))
        if readings := Pattern(data.pattern or "*").readings(tail):
            given |= readings[0]
            break
    frames = []
    for table in _tables(path, name, experiment):
        for key, values in (data.only or {}).items():
            if key not in keys and table.has(key):  # such as the channel; any meter is welcome
                table = table.select(among(table.text(key), values))
        if not len(table):
            raise CoveyError(f"{table.name} has no row that data.only chooses.")
        own = given | ({"sheet": table.sheet} if table.sheet and data.sheet else {})
        named = [key for key in dict.fromkeys(keys) if key in own or table.has(key)]
        parts = sources.field_values(table, named, own).values()
        meter = ["/".join(row) for row in zip(*parts, strict=True)] or [""] * len(table)
        fields = {"meter": spellings(np.array(meter, object))}
        if series.load and not table.has(series.load):
            stand_in = series.model_copy(update={"load": next(iter(forecast.known))})
            frames.append(rows_of(table, fields, stand_in, forecast).assign(load=np.nan))
        else:
            frames.append(rows_of(table, fields, series, forecast))
    return pd.concat(frames, ignore_index=True).assign(file=name)


def _tables(path: Path, name: str, experiment: Experiment) -> list[Table]:
    """A file of readings, or else one of only times and known columns, as a weather forecast is."""
    data, series, forecast = experiment.data, experiment.series, experiment.forecast
    assert series and forecast
    needed = needed_columns(series, forecast)
    meter = set(series.meter or ()) - set(sources.path_fields(data))
    try:
        return read_tables(path, name, data, [*needed, *meter])
    except CoveyError:
        if series.load and forecast.known:
            with suppress(CoveyError):
                found = read_tables(path, name, data, [it for it in needed if it != series.load])
                if not any(table.has(series.load) for table in found):
                    return found
        raise


def _with_future(meter: Meter, hours: int) -> Meter:
    """The meter, with blank intervals for so many hours after its last load."""
    end = int(np.flatnonzero(np.isfinite(meter.load))[-1]) + 1
    load = np.r_[meter.load[:end], np.full(hours * 60 // meter.minutes, np.nan)]
    return replace(
        meter, load=load, known=np.empty((len(load), 0)), listed=np.ones(len(load), bool)
    )


def _is_whole(rows: Any) -> bool:
    read = rows["time"][rows["load"].notna()]
    return bool(len(read) and read.max() < rows["time"].max())


def _forecast(
    name: str, rows: Any, experiment: Experiment, outputs: Outputs, band: Band
) -> list[Prediction]:
    series, forecast = experiment.series, experiment.forecast
    assert series and forecast
    file = rows["file"].iloc[rows["time"].argmax()]
    where = f"{file}, meter {name!r}" if name else file
    meter = meter_of(rows, series)
    read = np.flatnonzero(np.isfinite(meter.load))
    if not len(read):
        raise CoveyError(
            f"{where} has no {series.load or 'load'}. Give a week of history with the future rows."
        )
    if not (forecast.known or _is_whole(rows)):
        meter = _with_future(meter, forecast.horizon)
    future = meter.listed & (np.arange(len(meter.load)) > read[-1])
    if not future.any():
        raise CoveyError(
            f"{where} has no future rows. Add them, or a file of them, with the time and "
            f"{listing(forecast.known) or 'a blank load'} for each time to forecast."
        )
    within = future & (meter.starts <= meter.starts[read[-1]] + 60 * forecast.horizon)
    made = records(meter, forecast, within)
    reasons = {
        f"lie over {forecast.horizon} hours after the last load (forecast.horizon)": (
            future.sum() - within.sum()
        ),
        f"lack {LEAST_DAYS if forecast.features == 'relative' else 7} days of history in the week "
        f"before{''.join(f', or {key}' for key in forecast.known)}": within.sum() - len(made.y),
    }
    fault = listing(f"{count} future rows {why}" for why, count in reasons.items() if count)
    if not len(made.y):
        raise CoveyError(f"{where} cannot be forecast: {fault}.")
    loads = made.loads
    load = as_load(loads, outputs(made.x))
    ends = {
        key: np.maximum(load + band[key] * loads["level"], loads["floor"]).tolist()
        if band
        else [None] * len(load)
        for key in ("low", "high")
    }
    return [
        Prediction(
            file,
            value,
            fault=f"{fault}, and were left out" if fault else None,
            meter=name or Path(file).stem,
            time=spelled(start + series.ending * meter.minutes),
            low=ends["low"][row],
            high=ends["high"][row],
        )
        for row, (value, start) in enumerate(zip(load.tolist(), loads["time"], strict=True))
    ]
