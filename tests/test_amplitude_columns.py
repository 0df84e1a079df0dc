"""A table's amplitudes are taken by their columns' names, wherever the table is read."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import run
from typer.testing import CliRunner

import covey
from covey.cli.main import app
from covey.data.loading import load_clients
from covey.devices import terms

SETTINGS = {
    "data": {"format": "amplitudes", "pattern": "{label}.csv", "client": [], "rate": 20},
    "signal": {"features": "statistics"},
    "split": {"kind": "none"},
    "training": {"optimizer": "adam", "lr": 0.1, "epochs": 10},
}


def readings(label):
    """Five windows. Under `high` the first column is the highest, and under `low` the lowest."""
    levels = [3, 2, 1] if label == "high" else [1, 2, 3]
    values = np.random.default_rng(0).normal(levels, 0.1, (200, 3)).round(2)
    return pd.DataFrame(values, columns=["é", "b", "a"])


def save(folder, label, columns=("é", "b", "a"), **options):
    Path(folder).mkdir(exist_ok=True)
    path = Path(folder, f"{label}.csv")
    readings(label)[[*columns]].to_csv(path, index=False, **options)
    return path


def loaded(folder):
    return load_clients(covey.load(SETTINGS, {"data.path": folder}), {}, 1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amplitudes")
    for label in ("high", "low"):
        save(folder / "data", label)
    settings = SETTINGS | {"data": SETTINGS["data"] | {"cache": False}}
    return run(settings, data=folder / "data", out=folder / "run")


def windows(model, source, **options):
    events = covey.watch(model, source, windows=True, **options)
    return [it.confidence for it in events if it.event == "window"]


def test_training_takes_each_table_in_the_order_of_the_first():
    for folder in ("same", "mixed"):
        save(folder, "high")
    save("same", "low")
    save("mixed", "low", "abé")
    same, mixed = (loaded(it).clients["all"]["train"].x["x"] for it in ("same", "mixed"))
    np.testing.assert_array_equal(mixed, same)


def test_an_order_can_be_stated_and_must_name_every_column():
    save("data", "high")
    stated = {"data.path": "data", "data.order": ["A", "B", "É"], "signal.features": "amplitude"}
    x = load_clients(covey.load(SETTINGS, stated), {}, 1).clients["all"]["train"].x["x"]
    np.testing.assert_allclose(x.mean((0, 2)), [1, 2, 3], atol=0.05)
    with pytest.raises(covey.CoveyError, match=r"data\.order has no effect"):
        load_clients(covey.load(SETTINGS, stated | {"data.order": ["a", "b"]}), {}, 1)


def test_predict_and_watch_take_them_in_the_order_of_training(trained):
    bundle, moved = covey.export(trained, "bundle"), save("moved", "high", "abé")
    expected = covey.predict(trained, save("same", "high"), windows=True)
    assert [it.prediction for it in expected] == ["high"] * 5
    found = covey.predict(bundle, moved, windows=True)
    assert [it.prediction for it in found] == ["high"] * 5
    confidences = pytest.approx([it.confidence for it in expected], abs=1e-4)
    assert windows(bundle, moved, follow=False) == confidences


def test_columns_of_other_names_are_refused(trained):
    other = save("other", "high", header=["x", "y", "z"])
    with pytest.raises(covey.CoveyError, match=r"no column 'é'.*data\.rename"):
        covey.predict(trained, other)
    with pytest.raises(covey.CoveyError, match=r"no column 'é'.*data\.rename"):
        windows(trained, other, follow=False)


def test_sites_whose_columns_are_in_other_orders_are_told_to_state_one():
    save("north", "high")
    save("south", "high", "abé")
    stated = covey.load(SETTINGS)
    sites = {it: terms.resolved(stated, loaded(it).experiment) for it in ("north", "south")}
    with pytest.raises(covey.CoveyError, match=r"State data\.order"):
        terms.check_alike(sites)


def test_a_last_line_without_its_end_is_watched_once_the_input_ends(trained):
    content = save("new", "high").read_bytes()
    expected = windows(trained, [content])
    assert len(expected) == 5
    assert windows(trained, [content.rstrip()]) == pytest.approx(expected)


def test_a_stream_that_is_not_in_the_stated_encoding_is_named(trained):
    with pytest.raises(covey.CoveyError, match="is not utf-16 text"):
        windows(trained, [save("new", "high").read_bytes()], set={"data.encoding": "utf-16"})


def test_alarms_and_events_match_classes_in_any_letter_case(trained):
    save("new", "high").rename("new/HIGH.csv")
    found = covey.alarms(trained, "new", events="High")["HIGH"]
    assert (found.found, found.false_alarms) == (1, 0)


@pytest.mark.parametrize("command", ["predict", "watch", "alarms"])
def test_the_commands_take_how_a_file_is_saved(trained, command):
    path = save("new", "high", sep=";", decimal=",", encoding="cp1252")
    source = {"predict": [path], "watch": [path, "--no-follow"], "alarms": ["new"]}[command]

    def done(*settings):
        words = [command, trained.path, *source, *(f"--set={it}" for it in settings)]
        return CliRunner().invoke(app, [*map(str, words)])

    assert done().exit_code == 1
    assert "signal.rate is fixed by training" in str(done("signal.rate=5").exception)
    read = done("data.encoding=cp1252")
    assert read.exit_code == 0
    if command == "watch":
        events = [json.loads(line)["event"] for line in read.stdout.splitlines()]
        assert events == ["signal", "high", "end"]
    else:
        row = [*csv.DictReader(io.StringIO(read.stdout))][-1]
        key, expected = ("prediction", "high") if command == "predict" else ("found", "1")
        assert row[key] == expected
