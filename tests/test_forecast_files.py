"""Meter exports, in every layout, give the same records or a clear refusal."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from meters import assert_same, by_time, loaded, readings, records, save

from covey import CoveyError

FRAME = readings(days=14, size=1000)
NEW_YORK = "America/New_York"
BY_HOUR = {"time": None, "date": "date", "hour": "hour"}


@pytest.fixture
def clean():
    return records(save(FRAME, "clean.csv"))


def text(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def by_hour(frame):
    return frame.assign(date=frame.time.dt.date, hour=frame.time.dt.hour + 1).drop(columns="time")


@pytest.mark.parametrize(
    "content",
    [text(FRAME[::-1]), text(FRAME[:200]) + text(FRAME[150:]), text(date_format="%FT%T.000+01:00")],
    ids=["newest first", "overlapping exports", "an offset"],
)
def test_rows_are_put_on_the_local_clock(content, clean):
    Path("m.csv").write_text(content)
    assert_same(records("m.csv"), clean)


def test_parquet_and_excel(clean):
    FRAME.set_index("time").to_parquet("m.parquet")
    with pd.ExcelWriter("m.xlsx") as book:
        pd.DataFrame({"About": ["this export"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Load", startrow=2, startcol=1, index=False)
    assert_same(records("m.parquet"), clean)
    assert_same(records("m.xlsx"), clean)


def test_a_small_parquet_file_that_unpacks_past_the_limit_is_refused(monkeypatch):
    FRAME.assign(note="n" * 1000).to_parquet("m.parquet", use_dictionary=False)
    monkeypatch.setattr("covey.limits.WORKBOOK_BYTES", 500 * len(FRAME))
    with pytest.raises(CoveyError, match="unpacks to over"):
        records("m.parquet")


def test_sheets_are_chosen_and_can_be_clients():
    with pd.ExcelWriter("m.xlsx") as book:
        for name in ("north", "south"):
            FRAME.to_excel(book, sheet_name=name, index=False)
    with pytest.raises(CoveyError, match=r"north, south.*data\.sheet"):
        loaded("m.xlsx")
    found = loaded("m.xlsx", data={"sheet": ["north", "south"], "client": "sheet"})
    assert list(found.clients) == ["north", "south"]


def test_other_ways_to_give_the_time(clean):
    assert_same(records(save(by_hour(FRAME)), series=BY_HOUR), clean)
    from_zero = by_hour(FRAME).eval("hour = hour - 1")
    assert_same(records(save(from_zero), series=BY_HOUR | {"stamp": "start"}), clean)
    two = by_hour(FRAME).assign(hour=lambda it: it.hour.map("{:02}:00".format))  # ends at 24:00
    assert_same(records(save(two), series={"time": ["date", "hour"], "stamp": "end"}), clean)


@pytest.mark.parametrize(("minutes", "name"), [(60, "H{n}"), (30, "{end:%H:%M}"), (15, "q_{n}")])
def test_a_day_per_row(minutes, name):
    frame, count = readings(14, minutes), 1440 // minutes
    ends = frame.time[1 : count + 1]
    names = [name.format(n=n + 1, end=end) for n, end in enumerate(ends)]
    wide = pd.DataFrame(frame.kW.to_numpy().reshape(-1, count), columns=names)
    wide = wide.assign(day=frame.time[::count].to_numpy(), total=wide.sum(axis=1))
    series = {"layout": "day-per-row", "date": "day", "time": None, "load": None}
    found = records(save(wide, "wide.csv"), series=series, forecast={"known": None})
    assert_same(found, records(save(frame), forecast={"known": None}))


def test_a_register_is_differenced_and_its_reset_is_left_out():
    register = FRAME.assign(time=FRAME.time + pd.Timedelta("1h"), kW=FRAME.kW.cumsum())
    register.loc[250:, "kW"] -= register.kW[249]  # a new meter, starting near zero
    found = by_time(records(save(register), series={"readings": "cumulative"}))
    expected = FRAME.set_index("time").kW.drop(FRAME.time[250])[found.index[0] :]
    assert list(found.index) == list(expected.index)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("kind", "joined"), [("power", "mean"), ("energy", "sum")])
def test_finer_meters_are_joined_to_the_coarsest(kind, joined):
    fine = readings(14, 15)
    save(pd.concat([fine.assign(id="a"), FRAME.assign(id="b")]))
    with pytest.raises(CoveyError, match=r"series\.readings"):
        loaded("m.csv", series={"meter": "id"})
    found = loaded("m.csv", series={"meter": "id", "readings": kind})
    assert found.experiment.series.minutes == 60
    hourly = by_time(found.clients["a"]["test"])
    expected = fine.set_index("time").kW.resample("1h").agg(joined)
    np.testing.assert_allclose(hourly, expected[hourly.index])


def test_many_files_are_filtered_and_joined_by_their_fields(clean):
    for zone in ("a", "b", "c"):
        save(FRAME[:100], f"all/{zone}_1.csv")
        save(FRAME[100:].rename(columns={"kW": "power"}), f"all/{zone}_2.csv")
    data = {"pattern": "{zone}_{part}.csv", "client": "zone", "rename": {"power": "kW"}}
    assert_same(records("all", data=data | {"only": {"zone": "b"}}), clean)
    found = loaded("all", data=data, split={"holdout": {"zone": "c"}})
    assert found.findings.fields == {"zone": ["a", "b", "c"], "part": ["1", "2"]}
    assert [list(it) for it in found.clients.values()] == [["train", "validation"]] * 2 + [["test"]]
    with pytest.raises(CoveyError, match="no data has zone = 'd'"):
        loaded("all", data=data | {"only": {"zone": "d"}})


def test_a_gap_costs_only_its_own_records(clean):
    holed = FRAME.drop(index=range(200, 230)).astype({"kW": object})
    holed.loc[260, "kW"] = "N/A"
    lost = set(by_time(clean).index) - set(by_time(records(save(holed))).index)
    assert lost == {*FRAME.time[200:230], FRAME.time[260]}


def across(start, minutes=60):
    """Two weeks in New York, with a clock change on day 11. The load counts the intervals."""
    time = pd.date_range(start, periods=14 * 1440 // minutes, freq=f"{minutes}min", tz=NEW_YORK)
    return pd.DataFrame({"time": time, "kW": np.arange(len(time)) + 1.0, "temp": 5})


@pytest.mark.parametrize("start", ["2021-03-04", "2021-10-28"])
@pytest.mark.parametrize("written", ["local", "offset", "utc", "counted", "register"])
def test_clock_changes(start, written):
    frame = across(start, 60 if written == "counted" else 30)
    local = frame.time.dt.tz_localize(None)
    expected, series = frame.kW.groupby(local).mean(), {}
    if written == "local":
        frame["time"] = local
    elif written == "utc":
        frame["time"], series = frame.time.dt.tz_convert("UTC"), {"timezone": NEW_YORK}
    elif written == "counted":  # days of 23 and 25 hours
        frame = frame.assign(date=local.dt.date, hour=frame.groupby(local.dt.date).cumcount() + 1)
        series = BY_HOUR | {"timezone": NEW_YORK}
    elif written == "register":
        frame, series = frame.assign(kW=np.arange(len(frame)) * 2.0), {"readings": "cumulative"}
    found = by_time(records(save(frame), series=series))
    if written == "register":
        assert set(found) == {2.0}
    else:
        pd.testing.assert_series_equal(
            found, expected[found.index[0] :], check_names=False, check_index_type=False
        )


@pytest.mark.parametrize(
    ("start", "odd", "factor"),
    [("2021-03-04", "2021-03-14 01:00", 0), ("2021-10-28", "2021-11-07 01:00", 2)],
)
def test_a_zeroed_or_doubled_hour_in_a_day_of_24_rows_is_never_used(start, odd, factor):
    frame, series = readings(14, start=start), BY_HOUR | {"timezone": NEW_YORK}
    at = frame.time == odd
    blank = records(save(by_hour(frame.assign(kW=frame.kW.mask(at)))), series=series)
    quirky = frame.assign(kW=frame.kW.mask(at, frame.kW * factor))
    assert_same(records(save(by_hour(quirky)), series=series), blank)


def edited(old, new):
    assert old in text()
    return text().replace(old, new, 1)


WHOLE = FRAME.assign(kW=FRAME.kW.round(), temp=5)
FIRST = f",{FRAME.kW[0]},"
REFUSED = {
    "is empty": "",
    "no rows": "time,kW,temp\n",
    "no column 'kW'; it has 'time', 'kWh', 'temp'": edited("kW", "kWh"),
    "2 columns named": text(FRAME.assign(KW=1)),
    "line 2: kW is '12 kW', which is not a number": edited(FIRST, ",12 kW,"),
    "line 2: kW is '1e999'": edited(FIRST, ",1e999,"),
    "line 2: it has 4 cells": edited(FIRST, ",12,5,"),
    "quote on line 2": edited(FIRST, ',"12,'),
    "line 2: time is '2021-02-30 00:00:00'": edited("2021-01-04", "2021-02-30"),
    "over 50 years": edited("2021-01-04", "1921-01-04"),
    "off the 60-minute clock": edited("05:00:00", "05:20:00"),
    "data.decimal": text(WHOLE.assign(kW=WHOLE.kW.map("{:,.0f}".format))),
    "series.meter": text(pd.concat([FRAME, readings(14, seed=1)])),
    "1,440 minutes apart": text(FRAME[::24]),
    "Nothing can be forecast": text(FRAME[:72]),
    "data.encoding": text().replace("temp", "t\0"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_ambiguous_or_broken_is_refused_in_one_line(cause):
    Path("m.csv").write_text(REFUSED[cause])
    with pytest.raises(CoveyError) as caught:
        loaded("m.csv")
    assert cause in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["m.xlsx", "m.xls", "m.parquet", "m.csv"])
def test_a_damaged_file_is_named(name):
    Path(name).write_bytes(b"PK\x03\x04\xff" * 40)
    with pytest.raises(CoveyError, match=name):
        loaded(name)


def test_settings_settle_what_is_ambiguous():
    save(WHOLE.assign(kW="1.234"), sep=";")
    assert set(by_time(records("m.csv", data={"decimal": "comma"}))) == {1234}
    assert set(by_time(records("m.csv", data={"decimal": "point"}))) == {1.234}
    save(FRAME[:200], date_format="%d/%m/%Y %H:%M")  # the 4th to the 12th
    assert by_time(records("m.csv")).index[-1] == FRAME.time[199]
