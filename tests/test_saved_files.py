"""Every reader of text, on its file as people save it: the right values, or a clear message."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import table_readers as readers
from saving import DATES, WAYS, Saving
from support import run
from table_readers import DATED, READERS, TABLES, check

import covey
from covey import CoveyError
from covey.data.tables import times
from covey.data.tables.delimited import read_text
from covey.data.tables.numbers import numbers
from covey.data.wearables.fusion import fuse
from covey.data.wearables.streams import streams_of_table
from covey.experiment.data_settings import Data
from covey.folders import locate
from covey.inference.predictor import Predictor


def name(reader):
    return reader.__name__


def setting(reader, key):
    return f"--{key}" if name(reader).startswith("filter") else f"data.{key}"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("reader", READERS, ids=name)
def test_every_way_to_save_gives_the_right_values(reader, way):
    check(*reader(WAYS[way]))


@pytest.mark.parametrize("spelling", DATES)
@pytest.mark.parametrize("reader", DATED, ids=name)
def test_every_spelling_of_dates_gives_the_right_times(reader, spelling):
    check(*reader(Saving(dates=spelling)))


@pytest.mark.parametrize("reader", [*TABLES, readers.filter_replay], ids=name)
def test_totals_and_notes_below_a_table_are_no_data(reader):
    check(*reader(Saving(below=(["Total", "12"], ["End of the report"]))))


@pytest.mark.parametrize("reader", READERS, ids=name)
def test_another_encoding_is_named_and_can_be_set(reader):
    save = Saving("\t", newline="\r\n", encoding="utf-16")
    with pytest.raises(CoveyError, match=f"is not UTF-8 text.*{setting(reader, 'encoding')}"):
        reader(save)
    check(*reader(save, encoding="utf-16"))


@pytest.mark.parametrize("reader", DATED, ids=name)
def test_an_ambiguous_date_is_named_and_can_be_settled(reader):
    save = Saving(dates="01/02/2024 %H:%M:%S")
    with pytest.raises(CoveyError, match=r"line \d+: .* '01/02/2024.*two ways. Set data.dates"):
        reader(save)
    if reader in (readers.sensors, readers.watch):
        check(*reader(save, dates="day-first"))


NO_NUMBERS = (readers.images, readers.esp32_log, readers.filter_device)


@pytest.mark.parametrize("reader", [it for it in READERS if it not in NO_NUMBERS], ids=name)
def test_an_ambiguous_number_is_named_and_can_be_settled(reader):
    with pytest.raises(CoveyError, match=f"line .*'1.234'.*Set {setting(reader, 'decimal')}"):
        reader(Saving(";", number="1.234"))
    check(*reader(Saving(";", "{:,.3f}", ",."), decimal="Comma"))


def test_an_ambiguous_number_on_a_pipe_is_missing_and_named(caplog):
    (found,), _ = readers.filter_device(Saving(";", number="1.234"))
    assert np.isnan(found).all() or np.isinf(found).all()
    assert "--decimal" in caplog.text


def test_a_pipe_that_is_not_in_the_stated_encoding_is_named():
    with pytest.raises(CoveyError, match=r"is not utf-16 text\. Check --encoding"):
        readers.filter_device(Saving(), encoding="utf-16")


def table(text, needed=("v",), **settings):
    return read_text(text, "t.csv", Data.model_construct(**settings), needed)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("v\n1,5\n2\n", [1.5, 2]),
        ("v\n1.234\n", [1.234]),
        ("v;other\n1,234;0,5\n", [1.234]),
        ("v;other\n1.234;0,5\n", [1234]),
        ('v,other\n"1,234",0.5\n', [1234]),
        ("t v\n0  1.5\n1  2\n", [1.5, 2]),
        ('"time\n(local)",v\n0,1.5\n', [1.5]),
        ("V\nday,v\n1,7\n", [7]),
        ("kind,v\ntotal,1\npart,2\ntotal,3\n", [1, 2, 3]),
    ],
)
def test_what_a_table_itself_settles(text, values):
    assert numbers(table(text), ["v"])[:, 0].tolist() == values


def test_a_decimal_comma_elsewhere_puts_a_point_in_doubt():
    with pytest.raises(CoveyError, match=r"data\.decimal"):
        numbers(table("v\tother\n1.234\t0,5\n"), ["v"])


@pytest.mark.parametrize(
    "cell",
    ["45322.708333", "45322,708333", "1706720400", "202401311700", "2024. 01. 31. 17:00"],
)
def test_times_that_are_written_as_numbers(cell):
    (found,) = times.timestamps(table(f"v\n{cell}\n"), ["v"], None)
    assert times.spelled(found) == "2024-01-31 17:00"


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("a,b\n1,2x\n3,4\n", readers.AMPLITUDES, "line 2: b is '2x'"),
        ("a,note\n1,ok\n3,ok\n", readers.AMPLITUDES, "note is 'ok'.*data.ignore"),
        (
            "t,x,y\n" + "".join(f"{45000 + n / 86400},1,2\n" for n in range(20)),
            readers.SENSORS | {"pattern": "{label}.csv", "client": []},
            "a spreadsheet's days",
        ),
    ],
    ids=["a slip in the first row", "words", "days"],
)
def test_what_would_pass_for_readings_is_refused(text, settings, cause):
    Saving().write("sit.csv", text.encode())
    with pytest.raises(CoveyError, match=cause):
        readers.samples(Saving(), settings, signal=readers.RAW)


def test_a_few_empty_rows_are_spacing_and_many_are_missed_readings():
    assert table("v,w\n1,1\n,\n\n2,2\n").ticks().tolist() == [0, 1]
    assert table("v,w\n1,1\n" + ",\n" * 6 + "\n2,2\n3,3\n").ticks().tolist() == [0, 7, 8]


def test_settings_name_values_in_any_letter_case():
    for name in ("Kitchen/Fall", "kitchen/sit", "kitchen/walk", "Hall/FALL", "Hall/walk"):
        Saving()(f"{name}.csv", pd.DataFrame({"a": readers.X + sum(name.encode())}))
    data = readers.AMPLITUDES | {"pattern": "{room}/{label}.csv", "client": "room"}
    data |= {"classes": {"fall": "fall", "*": "other"}, "only": {"label": ["fall", "WALK"]}}
    split = {"holdout": {"room": "hall"}, "validation": 0}
    found = covey.inspect(readers.experiment(Saving(), data, signal=readers.RAW, split=split))
    assert {name: it.label_counts for name, it in found.clients.items()} == {
        "Hall": {"test": [4, 4]},
        "kitchen": {"train": [4, 4]},
    }


def test_a_typed_path_finds_the_one_file_that_it_can_mean():
    file = Saving(strays=True).write("Séjour/Scan.PNG", b"")
    assert locate(Path("data"), "séjour\\scan.png").samefile(file)
    assert locate(Path("data"), "cuisine\\a.png") == Path("data/cuisine/a.png")


def test_predict_takes_files_that_were_saved_otherwise_than_in_training():
    frame = pd.DataFrame({"x": readers.X, "pièce": readers.Y, "label": readers.LABELS})
    settings = {"data": {"format": "table", "client": []}, "columns": {"label": "label"}}
    settings |= {"evaluation": {"positive": "ASSIS"}, "training": {"class_weights": {"Couché": 3}}}
    result = run(settings | {"rounds": 1}, data=Saving()("rows.csv", frame))
    problem = Predictor(result.path).problem
    assert (problem.positive, problem.class_weights) == (0, [1, 3])

    def confidences(save, **overrides):
        found = covey.predict(result, save("new.csv", frame), set=overrides)
        return [it.confidence for it in found]

    windows = replace(WAYS["decimal commas"], encoding="cp1252", above=(["Title"],))
    with pytest.raises(CoveyError, match=r"new\.csv is not UTF-8 text.*data\.encoding"):
        confidences(windows)
    assert confidences(windows, **{"data.encoding": "cp1252"}) == confidences(Saving())
    with pytest.raises(CoveyError, match=r"columns\.label is fixed by training"):
        confidences(windows, **{"columns.label": "x"})


def test_watch_joins_sensors_that_leave_blanks_in_each_others_rows():
    """A fast sensor, and a slow one whose rows come a little late."""
    random = np.random.default_rng(0)
    fast = pd.DataFrame({"t": np.arange(900) / 8, "x": random.normal(size=900).round(3)})
    slow = pd.DataFrame({"t": np.arange(70) * 1.5 + 0.3, "y": random.normal(size=70).round(3)})
    rows = pd.concat([fast.assign(due=fast.t), slow.assign(due=slow.t + 0.4)]).sort_values("due")
    path = Saving().write("a.csv", rows.to_csv(index=False).encode())
    settings = readers.experiment(Saving(), readers.SENSORS, signal=readers.RAW)
    streams = streams_of_table(rows.t.to_numpy(), rows[["x", "y"]].to_numpy(), "", None, "xy")
    whole = fuse(streams, settings.signal)
    check(readers.watched(path, settings), [whole.times + whole.start, whole.values])


CLEAN = """rounds = 3
[data]
format = "esp32"
path = "my data/données/new"
pattern = "{label}/*.csv"
[strategy]
name = "fedprox+median"
[training]
optimizer = "adam"
lr = 0.5
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("esp32", "ESP32").replace("adam", "Adam").replace("fedprox", "FedProx"),
        CLEAN.replace('"my data/données/new"', r"'My Data\données\new'"),
        CLEAN.replace("/new", r"\new"),
    ],
)
def test_experiment_files_as_people_type_them(text):
    Path(unicodedata.normalize("NFD", "my data/données/new")).mkdir(parents=True)
    Path("clean.toml").write_text(CLEAN, "utf-8")
    Path("typed.TOML").write_bytes(text.encode())
    assert (found := covey.load("typed.TOML")) == covey.load("clean.toml")
    assert found.data.path.is_dir()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"adam"', "\u201cadam\u201d", "line 9.*curly"),
        ("0.5", "0,5", "line 10.*takes a point"),
        ("0.5", '"0,5"', "training.lr.*takes a point"),
        ("my data/", "C:\\Users\\", "line 4.*backslash"),
        ("lr =", "lr\xa0=", "line 10.*space of another kind"),
        ('"adam"', "adam", "line 9.*in quotes"),
        ("3", "True", "line 1.*lower case"),
        ("é", "\udce9", "not UTF-8"),
    ],
)
def test_slips_in_an_experiment_file_are_named(old, new, cause):
    Path("a.toml").write_text(CLEAN.replace(old, new, 1), "utf-8", "surrogateescape")
    with pytest.raises(CoveyError, match=rf"a\.toml.*{cause}"):
        covey.load("a.toml")
