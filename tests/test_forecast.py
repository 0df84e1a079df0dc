"""Forecasting records, scores, bands, predictions and the report."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from meters import by_time, loaded, readings, records, save, settings
from scipy import stats
from support import command, run

import covey
from covey import CoveyError
from covey.runs.folder import RunFolder
from covey.statistics import forecasts
from covey.statistics.scores import pool, scores

LEARNING = {
    "rounds": 12,
    "model": {"name": "dense", "hidden": [16], "dropout": 0},
    "training": {"optimizer": "adam", "lr": 0.01, "loss": "mae", "schedule": "cosine"},
}
METERS = {"<b>": readings(70, size=5), "=b": readings(70, seed=1, size=5000)}
TEST_HOURS = 70 * 24 // 5


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    save(pd.concat(frame.assign(id=name) for name, frame in METERS.items()), folder / "m.csv")
    experiment = settings(series={"meter": "id"}) | LEARNING
    return run(experiment, data=folder / "m.csv", out=folder / "run")


def asking(frame, known, rows=24):
    """The first `known` readings, then future rows."""
    return frame[: known + rows].assign(kW=lambda it: it.kW.where(it.index < known))


@pytest.mark.parametrize("features", ["relative", "khan"])
@pytest.mark.parametrize(("horizon", "minutes"), [(24, 60), (1, 15), (36, 30), (168, 60)])
def test_no_record_looks_ahead(features, horizon, minutes):
    frame, options = readings(30, minutes), {"features": features, "horizon": horizon}
    now = frame.time[len(frame) * 2 // 3 + 5]
    reach = now + pd.Timedelta(hours=horizon)
    other = frame.assign(
        kW=frame.kW.mask(frame.time > now, -7), temp=frame.temp.mask(frame.time > reach, 30)
    )
    one, two = (records(save(it), forecast=options) for it in (frame, other))
    before = by_time(one).index <= reach
    np.testing.assert_array_equal(one.x["x"][before], two.x["x"][before])
    for key in ("base", "level", "floor", "last_week"):
        np.testing.assert_array_equal(one.loads[key][before], two.loads[key][before])
    assert (one.x["x"][~before][0] != two.x["x"][~before][0]).any()


@pytest.mark.parametrize(
    ("options", "series", "expected"),
    [
        ({}, {}, 169),
        ({"horizon": 1}, {}, 169),
        ({"features": "khan"}, {}, 26),
        ({}, {"readings": "cumulative"}, 171),
    ],
)
def test_one_reading_feeds_no_more_records_than_stated(options, series, expected):
    frame = readings(30)
    frame["kW"] = frame.kW.cumsum() if series else frame.kW
    other = frame.assign(kW=frame.kW + 40 * (frame.index == 300))
    one, two = (records(save(it), forecast=options, series=series) for it in (frame, other))
    differs = ~np.isclose(np.c_[one.x["x"], one.y], np.c_[two.x["x"], two.y], 0, 1e-6).all(axis=1)
    assert (
        loaded("m.csv", forecast=options, series=series).experiment.records_per_reading == expected
    )
    # A register's error cancels within a mean, so for it the figure is only a bound.
    assert differs.sum() == expected or (series and 0 < differs.sum() < expected)


def test_records_are_near_one_whatever_the_load_s_size():
    frame = readings()
    small, large = (records(save(frame.assign(kW=frame.kW * size))) for size in (1e-3, 1e4))
    np.testing.assert_allclose(small.x["x"], large.x["x"], atol=1e-5)
    np.testing.assert_allclose(small.y, large.y, atol=1e-5)
    assert 0.1 < small.y.std() < 2
    np.testing.assert_allclose(
        forecasts.as_load(large.loads, large.y), large.loads["actual"], rtol=1e-5
    )


def test_khan_s_features_by_hand():
    frame = readings(21, start="2021-06-21").assign(kW=np.arange(504.0), temp=np.arange(504) % 24)
    found = records(save(frame), forecast={"features": "khan", "holidays": "US"})
    row = by_time(found).index.get_loc("2021-07-05 11:00")  # a Monday off, and reading 347
    day, hour = np.eye(7)[0], np.eye(24)[11]
    assert found.x["x"][row].tolist() == [0, *day, *hour, 1, (300 + 323) / 2, 323, 179]
    assert found.y[row] == 347
    options = {"features": "khan", "holidays": "US", "worked": "independence"}
    assert records("m.csv", forecast=options).x["x"][row, 32] == 0


def test_blocks_share_no_reading_and_end_in_their_test_data():
    frame, options = readings(45), {"block_weeks": 3}
    found = loaded(save(frame), forecast=options)
    assert found.findings.fields["block"] == list(found.clients) == ["2021-01-04", "2021-01-25"]
    times = {key: by_time(it).index for key, it in found.clients["2021-01-25"].items()}
    assert list(times["test"]) == list(frame.time[1008 - 101 : 1008])  # a fifth of 504 hours
    assert times["train"].max() < times["validation"].min()
    other = loaded(save(frame.assign(kW=frame.kW.mask(frame.index < 504, 1))), forecast=options)
    one, two = (it.clients["2021-01-25"]["train"].x["x"] for it in (found, other))
    np.testing.assert_array_equal(one, two)


def test_scores_by_hand():
    loads = np.zeros(3, forecasts.LOADS)
    loads["actual"], loads["level"], loads["last_week"] = [0, 10, 30], 10, [4, np.nan, 20]
    tally = forecasts.tally(loads, np.array([1.0, 12, 27]))
    assert scores(tally) == pytest.approx(
        {"mae": 2, "rmse": (14 / 3) ** 0.5, "mape": 15, "wape": 15}
    )
    found = forecasts.describe({"test": tally})["test"]
    assert (found["zero_loads"], found["compared"]["count"]) == (1, 2)
    assert (found["compared"]["model"]["mae"], found["compared"]["last_week"]["mae"]) == (2, 7)


def test_the_band_from_added_histograms_is_the_pooled_quantiles():
    loads = np.zeros(9000, forecasts.LOADS)
    residuals = np.random.default_rng(0).gamma(2, 0.05, 9000) - 0.08
    loads["level"] = np.repeat([1, 50, 2000], 3000)
    loads["actual"] = loads["level"] * (1 + residuals)
    total = pool(forecasts.tally(part, part["level"]) for part in np.split(loads, 3))
    low, high = forecasts.band(total["residuals"])
    tenth, median, ninth = np.quantile(residuals, [0.1, 0.5, 0.9])
    np.testing.assert_allclose([low, high], [tenth - 2 * median, ninth], rtol=0.06)
    coverage = forecasts.describe({"validation": total})["validation"]["coverage"]
    assert 0.8 <= coverage == np.mean((low < residuals) & (residuals <= high)) < 0.87


@pytest.mark.parametrize("bias", [-0.01, 0.01])
def test_the_band_holds_when_the_validation_weeks_bias_turns_round(bias):
    loads, random = np.zeros(9000, forecasts.LOADS), np.random.default_rng(0)
    loads["level"] = loads["actual"] = 1
    tallies = {
        split: forecasts.tally(loads, 1 + random.normal(mean, 0.02, 9000))
        for split, mean in (("validation", bias), ("test", -bias))
    }
    # Validation's own tenth and ninetieth percentiles would hold 60%.
    assert 0.8 <= forecasts.describe(tallies)["test"]["coverage"] < 0.91


def test_predictions_day_by_day_give_the_run_s_own_test_scores(trained):
    both = pd.concat(
        asking(frame, known).assign(id=f"{name}|{known}")
        for name, frame in METERS.items()
        for known in range(len(frame) - TEST_HOURS, len(frame), 24)
    )
    found = pd.DataFrame(covey.predict(trained, save(both)))
    actual = np.concatenate([frame.kW[-TEST_HOURS:] for frame in METERS.values()])
    assert list(found.time[:1]) == ["2021-03-01 00:00"]
    miss = (found.prediction - actual).abs()
    assert trained.metrics["mae"] == pytest.approx(miss.mean(), rel=1e-4)
    assert trained.metrics["mape"] == pytest.approx(100 * (miss / actual).mean(), rel=1e-4)
    test = trained.summary["forecast"]["test"]
    inside = (found.low <= actual) & (actual <= found.high)
    assert (
        test["coverage"] == pytest.approx(inside.mean(), abs=0.002) and 0.6 < inside.mean() < 0.95
    )
    week = np.concatenate([it.kW.diff(168)[-TEST_HOURS:].abs() for it in METERS.values()]).mean()
    assert test["compared"]["last_week"]["mae"] == pytest.approx(week)
    assert trained.metrics["mae"] < week / 3


def test_the_command_forecasts_up_to_the_horizon_and_names_what_it_cannot(trained):
    frame = METERS["=b"].assign(id="=b")
    save(asking(frame, 200, rows=30), "good.csv")
    save(asking(frame, 48), "short.csv")
    done = command("predict", trained.path, "good.csv", "short.csv", "absent.csv")
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert list(rows[0]) == ["file", "meter", "time", "prediction", "low", "high"]
    assert (len(rows), rows[0]["meter"], rows[0]["time"]) == (24, "'=b", "2021-01-12 08:00")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    for cause in ("6 future rows lie over 24 hours", "lack 4 days of history", "absent.csv"):
        assert cause in done.stderr


def test_history_and_future_may_be_separate_files(trained):
    frame = asking(METERS["<b>"].assign(id="a"), 200)
    whole = covey.predict(trained, save(frame))
    parts = covey.predict(trained, [save(frame[200:], "next.csv"), save(frame[:200], "past.csv")])
    assert [it.prediction for it in parts] == [it.prediction for it in whole]
    assert parts[0].file == "next.csv"
    with pytest.raises(CoveyError, match="no future rows"):
        covey.predict(trained, "past.csv")


def test_a_weather_forecast_without_loads_or_meters_serves_every_meter(trained):
    both = [asking(METERS["<b>"].assign(id=name), 200) for name in "ab"]
    both[1]["kW"] *= 3
    whole = covey.predict(trained, save(pd.concat(both)))
    past = save(pd.concat(it[:200] for it in both), "past.csv")
    parts = covey.predict(trained, [past, save(both[0][200:][["time", "temp"]], "weather.csv")])
    assert len(whole) == 48
    assert [(it.meter, it.prediction) for it in parts] == [
        (it.meter, it.prediction) for it in whole
    ]
    with pytest.raises(CoveyError, match="has no kW"):
        covey.predict(trained, "weather.csv")


def test_with_no_known_columns_history_alone_gives_the_next_day():
    frame = readings(21, minutes=30)
    result = run(settings(forecast={"known": None}) | {"rounds": 1}, data=save(frame))
    asked = covey.predict(result, save(asking(frame, 401, rows=48), "asked.csv"))
    alone = covey.predict(result, save(frame[:401], "past.csv"))
    assert [(it.time, it.prediction) for it in alone] == [(it.time, it.prediction) for it in asked]
    assert (len(alone), alone[0].time) == (48, "2021-01-12 08:30")


def test_the_matrices_match_scipy_on_each_pair_s_training_loads():
    frames = [readings(30, seed=n, size=100 + 5 * n).assign(id=n) for n in range(3)]
    result = run(settings(series={"meter": "id"}) | {"rounds": 1}, data=save(pd.concat(frames)))
    spread = result.summary["diagnostics"]["spread"]
    first = 4 * 24 + 11  # half a week's readings must lie before the horizon
    loads = [frame.kW[first : 21 * 24] for frame in frames]
    for key, test in (("levene", stats.levene), ("fligner", stats.fligner)):
        expected = [[None if a is b else test(a, b).pvalue for b in loads] for a in loads]
        np.testing.assert_allclose(np.array(spread[key], float), np.array(expected, float))


def test_the_report(trained):
    page = trained.report.read_text("utf-8")
    for words in ("same hour last week", "stood in for a forecast", "against actual", "Fligner"):
        assert words in page
    assert "Client &lt;b&gt;" in page and "MAPE" in page


def test_zero_loads_and_no_weather_are_scored_by_wape():
    frame = readings(50, 30).drop(columns="temp")
    frame["kW"] = frame.kW.where((frame.kW > 100) & ~frame.index.isin(range(400, 900)), 0)
    result = run(settings(forecast={"known": None}) | LEARNING, data=save(frame))
    assert result.metrics["wape"] < 40
    assert min(it.low for it in covey.predict(result, save(asking(frame, 2000)))) == 0
    folder = RunFolder(result.path)
    folder.write_summary({k: v for k, v in result.summary.items() if k != "diagnostics"})
    page = covey.report(result.path).read_text("utf-8")
    assert "WAPE (%)" in page and "MAPE (%)" not in page
    assert "stood in" not in page and "Levene" not in page


def test_the_recipe_takes_other_exports_by_overrides_alone():
    for name in ("a", "b"):
        save(readings(21, 15), f"exports/{name}.csv")
    changes = {
        "data.pattern": "{house}.csv",
        "series.meter": "house",
        "series.time": "time",
        "series.load": "kW",
        "forecast.known": {},
        "forecast.holidays": "DE-BY",
        "partition.kind": "iid",
        "rounds": 1,
        "fleet.workers": 1,
    }
    result = covey.run("load-forecast", data="exports", set=changes, out="r")
    assert (result.experiment.data.client, result.experiment.series.minutes) == (["house"], 15)
    assert covey.predict(result, save(asking(readings(21, 15), 900), "c.csv"))[0].meter == "c"
    more = covey.run(
        "load-forecast", data="exports", set=changes | {"rounds": 2}, out="r", resume=True
    )
    assert len(more.rounds) == 2


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"forecast": {"known": {"KW": [0, 1]}}}, "cannot hold the load"),
        ({"forecast": {"known": {"temp": [1, 1]}}}, "low below high"),
        ({"forecast": {"worked": "Easter"}}, "no effect without holidays"),
        ({"forecast": {"holidays": "Atlantis"}}, "no calendar"),
        ({"forecast": {"holidays": "US", "worked": "Pancake"}}, "no holiday's name"),
        ({"forecast": {"block_weeks": 26}}, "span 4.0 weeks"),
        ({"forecast": {"block_weeks": 2}, "data": {"client": []}}, "no effect unless data.client"),
        ({"series": {"timezone": "../Mars"}}, "series.timezone"),
        ({"series": {"minutes": 15}}, "every 60 minutes"),
        ({"series": {"hour": "h"}}, "Keep one"),
        ({"data": {"encoding": "hex"}}, "data.encoding"),
        ({"data": {"sheet": "a"}}, "no workbook"),
        ({"data": {"format": "npz"}}, "no effect unless data.format"),
        ({"split": {"kind": "recording"}}, "takes split.kind"),
    ],
)
def test_unsound_settings_are_refused(sections, cause):
    with pytest.raises(CoveyError, match=cause):
        loaded(Path(save(readings())), **sections)


def test_a_private_run_s_report_withholds_counts_and_readings():
    private = {"privacy": {"unit": "record", "noise_multiplier": 1.0}, "rounds": 1}
    result = run(settings() | LEARNING | private, data=save(readings()))
    page = result.report.read_text("utf-8")
    assert "counts are withheld" in page and "Samples in each split" not in page
    assert "against actual" not in page and "Series: 1" not in page
    assert "band" not in result.summary["forecast"]  # which would go out with the model
