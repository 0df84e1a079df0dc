"""Plain tables of features, with a label and a site column."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from meters import save
from support import command, run

import covey
from covey import CoveyError
from covey.data.loading import load_clients


def patients(rows=240):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 2)).round(2), columns=["pulse", "age"])
    frame["sex"] = random.choice(["F", "m"], rows)
    frame["site"] = np.resize(["007", "north", "south"], rows)
    return frame.assign(outcome=np.where(frame.pulse + (frame.sex == "F") > 0.5, "ill", "well"))


def settings(columns=(), **others):
    columns = {"label": "outcome", "categories": {"sex": ["f", "m"]}} | dict(columns)
    return {"data": {"format": "table", "client": "site"}, "columns": columns} | others


def loaded(frame, *arguments, **others):
    return load_clients(
        covey.load(settings(*arguments, **others), {"data.path": save(frame)}), {}, 1
    )


LEARNING = {
    "rounds": 10,
    "model": {"name": "dense", "hidden": [16], "dropout": 0},
    "training": {"optimizer": "adam", "lr": 0.03, "batch_size": 16},
}


def test_rows_become_samples_by_site():
    frame = patients()
    found = loaded(frame, split={"kind": "none"})
    assert found.findings.fields == {"site": ["007", "north", "south"]}
    assert found.experiment.columns.features == ["age", "pulse", "sex"]
    own, samples = frame[frame.site == "007"], found.clients["007"]["train"]
    expected = np.c_[own.age, own.pulse, own.sex == "F", own.sex == "m"].astype(np.float32)
    np.testing.assert_array_equal(samples.x["x"], expected)
    assert samples.y.tolist() == own.outcome.tolist()


def test_classes_are_learnt_and_predicted_from_columns_in_any_order():
    frame = patients()
    result = run(settings() | LEARNING, data=save(frame))
    assert result.metrics["accuracy"] > 0.9
    new = frame[["sex", "pulse", "age"]][:40]
    expected = result.predict(new).tolist()
    assert np.mean(frame.outcome[:40] == expected) > 0.9
    save(new.assign(age=new.age.mask(new.index == 3)), "new.csv", sep=";", decimal=",")
    done = command("predict", result.path, "new.csv")
    found = [row["prediction"] for row in csv.DictReader(io.StringIO(done.stdout))]
    assert found == [*expected[:3], "", *expected[4:]] and "blank feature" in done.stderr


def test_values_are_predicted_in_their_own_units():
    frame = patients().eval("outcome = 500 + 40.5 * pulse")
    result = run(settings(scaling={"target": "standard"}) | LEARNING, data=save(frame))
    found = [it.prediction for it in covey.predict(result, "m.csv")]
    assert np.abs(found - frame.outcome).mean() < 10 and result.metrics["mae"] < 10  # guessing: 32


def test_a_holdout_names_a_site_or_any_other_column():
    frame = patients().assign(ward=np.resize([1, 2], 240))
    found = loaded(frame, {"groups": "ward"}, split={"holdout": {"site": "north"}})
    assert {name: list(it) for name, it in found.clients.items()} == {
        "007": ["train", "validation"],
        "north": ["test"],
        "south": ["train", "validation"],
    }
    assert found.findings.fields["ward"] == ["1", "2"]
    both = loaded(frame, split={"holdout": {"site": "north", "ward": 1}, "validation": 0})
    sizes = [{key: len(it) for key, it in data.items()} for data in both.clients.values()]
    assert sizes == [{"train": 40}, {"test": 40}, {"train": 40}]


def test_splits_by_recording_time_folds_and_column():
    frame = patients().assign(age=np.arange(240))

    def ages(found, split):
        return {age for it in found.clients.values() for age in it[split].x["x"][:, 0].tolist()}

    whole = loaded(frame.assign(person=frame.age // 12), {"recording": "person"}).clients["north"]
    train, test = (set(whole[key].x["x"][:, 0] // 12) for key in ("train", "test"))
    assert len(test) == 4 and not train & test
    dated = frame.assign(day=pd.date_range("2020-01-01", periods=240))[::-1]
    assert ages(loaded(dated, {"time": "day"}, split={"kind": "time"}), "test") == {
        *range(192, 240)
    }
    folds = [ages(loaded(frame, split={"folds": 3, "fold": n}), "test") for n in (1, 2, 3)]
    assert sorted(age for fold in folds for age in fold) == list(range(240))
    marked = frame.assign(split=np.where(frame.age < 30, "Test", "Training"))
    assert ages(loaded(marked, split={"kind": "given"}), "test") == {*range(30)}


def test_rows_with_blanks_are_left_out_and_named():
    frame = patients()
    frame.loc[0, "age"], frame.loc[5, "outcome"] = np.nan, ""
    found = loaded(frame, split={"kind": "none"})
    assert found.findings.damaged == {"m.csv": "rows with a blank were left out: 2, 7"}
    assert sum(len(data["train"]) for data in found.clients.values()) == 238


def test_accents_and_spaces_that_look_alike_are_alike():
    frame = patients().assign(site=["St Zo\u00eb", "St\u00a0Zoe\u0308 "] * 120)
    assert list(loaded(frame).clients) == ["St Zo\u00eb"]


def test_whole_numbers_are_classes_however_they_are_written():
    found = loaded(patients().assign(outcome=np.resize(["0", "1.0", "1", "0.0"], 240)))
    assert set(found.clients["north"]["train"].y.tolist()) == {0, 1}


@pytest.mark.parametrize(
    ("change", "columns", "cause"),
    [
        ({"name": "Ann"}, {}, "line 2: name is 'Ann'.*columns.ignore"),
        ({"sex": "x"}, {}, "columns.categories does not list"),
        ({"outcome": range(240)}, {}, "columns.task is needed"),
        ({"outcome": ["1.5x", *np.arange(239) / 2]}, {}, "line 2: outcome is '1.5x'"),
        ({"site": ""}, {}, "every row needs one"),
        ({"site": ["N", "n"] * 120}, {}, "spelled both"),
        ({"site": ["north.", "north"] * 120}, {}, "spelled both"),
        ({"age": np.nan}, {}, "Every row has a blank"),
        ({}, {"ignore": "weight"}, "columns.ignore: there is no 'weight'"),
        ({}, {"features": ["age"]}, "'sex' is not a feature"),
        ({}, {"features": ["Outcome"]}, "cannot hold the label"),
        ({}, {"time": "age"}, "no effect unless split.kind"),
    ],
)
def test_refusals(change, columns, cause):
    with pytest.raises(CoveyError, match=cause):
        loaded(patients().assign(**change), columns)
