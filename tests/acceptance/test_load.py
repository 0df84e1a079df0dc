"""ISO New England's hourly load."""

import numpy as np
import pandas as pd
import pytest

import covey

pytestmark = pytest.mark.acceptance

ZONES = ["CT", "ME", "NEMASSBOST", "NH", "RI", "SEMASS", "VT", "WCMASS"]


def forecast(public, out, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return covey.run("load-forecast", data=public / "isone", set=changes, out=out)


def test_the_recipe_meets_its_target_and_forecasts_a_later_year(public):
    results = [forecast(public, f"r{seed}", seed=seed, fleet__workers=1) for seed in range(3)]
    assert len(results[0].summary["scores"]["test"]["per_client"]) == 10
    assert np.mean([result.metrics["mape"] for result in results]) <= 2.1
    later = pd.read_csv(public / "isone/csv/2014_smd_hourly_ISONE CA.csv")[: 42 * 24]
    later.assign(SYSLoad=later.SYSLoad[:-24]).to_csv("later.csv", index=False)
    found = pd.DataFrame(covey.predict(results[0], "later.csv"))
    assert list(found.time.iloc[[0, -1]]) == ["2014-02-11 01:00", "2014-02-12 00:00"]
    np.testing.assert_allclose(found.prediction, later.SYSLoad[-24:], rtol=0.06)


def test_the_zones_as_clients(public):
    changes = {"data__only__zone": ZONES, "data__client": "zone", "series__load": "DEMAND"}
    result = forecast(public, "r", rounds=5, fleet__workers=1, **changes)
    assert list(result.summary["scores"]["test"]["per_client"]) == ZONES
    test = result.summary["forecast"]["test"]
    assert test["zero_loads"] == 0  # the skipped spring hour is no load
    assert result.metrics["mape"] < test["compared"]["last_week"]["mape"] / 2


def test_the_workbook_and_the_year_that_renames_its_columns(public):
    book = {"data.pattern": "*.xls", "data.sheet": ZONES[:2], "data.client": "sheet"}
    found = covey.inspect(
        "load-forecast", data=public / "isone/workbook", set=book | {"series.load": "DEMAND"}
    )
    assert list(found.clients) == ZONES[:2]
    names = {"Hr_End": "Hour", "System_Load": "SYSLoad", "Dew_Point": "DewPnt"}
    changes = {"data.only.year": 2019, "data.rename": names}
    assert len(covey.inspect("load-forecast", data=public / "isone", set=changes).clients) == 2
