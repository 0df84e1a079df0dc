"""`covey filter replay` on tables, and the device's standard input."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from covey import CoveyError, filtering
from covey.filtering import lines
from covey.filtering.columns import Layout


def table(name="in.csv", rows=700):
    """Two people's rows, interleaved."""
    at = np.arange(rows)
    level = 100 + 30 * np.sin(at / 40) + np.random.default_rng(0).normal(size=rows)
    people = np.where(at % 2, "007", "<b>bob</b>")
    frame = pd.DataFrame({"id": people, "time": at, "gl": level, "hr": level[::-1] / 7})
    frame.loc[[5, 7, 100], "gl"] = np.nan
    frame.to_csv(name, index=False)
    return frame


def replayed(path, value, delta=1, **options):
    summary = filtering.replay_files(path, value, delta, out="out", report=False, **options)
    return summary, list(csv.reader(Path("out/reconstructed.csv").read_text("utf-8").splitlines()))


def test_the_command_without_torch():
    frame = table()
    code = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules))\n"
    code += "from covey.cli.main import main; main()"
    arguments = "filter replay in.csv --device id --value gl --delta 2.5 --out out"
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments.split()], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Readings outside delta: 0." in done.stdout and done.stdout.endswith("False\n")
    found = pd.read_csv("out/reconstructed.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(
        found.drop(columns="gl"), pd.read_csv("in.csv").drop(columns="gl")
    )
    assert found.gl.isna().equals(frame.gl.isna()) and 2 < (found.gl - frame.gl).abs().max() <= 2.5
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["samples"] == 700 and summary["messages"] < 250
    assert summary["bytes"] > 40 * summary["messages"]
    schemes = summary["comparison"]["sweep"][2]["schemes"]
    assert schemes["Federated filtering"]["bytes"] == summary["bytes"]
    assert schemes["Send everything"]["messages"] == 700
    page = Path("out/report.html").read_text("utf-8")
    assert page.count("<svg") == 6 and "&lt;b&gt;bob" in page and "<b>bob" not in page


def test_a_report_of_a_tolerance():
    table()
    summary = filtering.replay_files("in.csv", ["gl", "hr"], tolerance=0.01, device="id", out="out")
    assert summary["tolerance"]["met"] and summary["outside_delta"] == 0
    page = Path("out/report.html").read_text("utf-8")
    assert "ARIMA" in page and "The δ that the fog set" in page


def test_a_report_of_one_blank_reading():
    Path("in.csv").write_text("id,v\na,\n")
    assert filtering.replay_files("in.csv", "v", 0, out="out")["messages"] == 1
    assert "too few rows" in Path("out/report.html").read_text("utf-8")


def test_a_report_of_the_largest_delta():
    Path("in.csv").write_text("v\n1\n-5\n9\n")
    assert filtering.replay_files("in.csv", "v", 1e308, out="out")["messages"] == 1
    assert "Infinity" not in Path("out/summary.json").read_text()


@pytest.mark.parametrize("scale", [1e-310, 1e-9, 1e40, 1.7e308])
def test_a_file_at_any_scale(scale):
    truth = scale * np.sin(np.arange(100) / 9)
    pd.DataFrame({"v": truth}).to_csv("in.csv", index=False)
    summary = filtering.replay_files("in.csv", "v", scale / 8, out="out", report=scale > 1e300)
    known = np.loadtxt("out/reconstructed.csv", skiprows=1)
    assert 0 < abs(known - truth).max() <= scale / 8 and summary["messages"] < 50


def test_values_read_back_bit_for_bit_with_a_delta_each():
    frame = table()
    _, rows = replayed("in.csv", ["GL", "hr"], [2, 0.01], device="id", share=0)
    own = frame[frame.id == "007"][["gl", "hr"]].to_numpy()
    found = np.array([[float(it or "nan") for it in row[2:]] for row in rows if row[0] == "007"])
    np.testing.assert_array_equal(
        found, filtering.replay(own, [2, 0.01], share=0).reconstructed["device"]
    )
    assert (np.nanmax(abs(found - own), axis=0) <= [2, 0.01]).all()


def test_a_folder_without_headers():
    Path("in/more").mkdir(parents=True)
    Path("in/README.txt").write_text("About this data")
    Path("in/s2.log").write_text("2\t1.5\t7\t1\n2\t1.75\t9\t1\n")
    Path("in/s10.log").write_text("2 1.75 8 0\n")
    summary, rows = replayed("in", "2-3")
    assert (summary["devices"], summary["samples"], summary["messages"]) == (2, 6, 5)
    assert [",".join(it) for it in rows] == [
        "2,1.5,7,1,s2.log",
        "2,1.5,9,1,s2.log",
        "2,1.75,8,0,s10.log",
    ]


def test_files_of_one_name_and_two_kinds_are_two_devices():
    Path("in").mkdir()
    Path("in/a.csv").write_text("v\n1\n")
    Path("in/a.tsv").write_text("v\n1.5\n")
    assert replayed("in", "v")[1] == [["v", "file"], ["1", "a.csv"], ["1.5", "a.tsv"]]


def test_other_cells_come_back_as_they_were_but_for_formulas():
    notes = ["a\r=1", "x\ny", 'say "hi", é', "", "-1e3", "+44", "-", "@a", "1\n", "\t=1"]
    with Path("in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["v", "=note"], *[[1, it] for it in notes]])
    filtering.replay_files("in.csv", "v", 1, out="out", report=False)
    with Path("out/reconstructed.csv").open(encoding="utf-8", newline="") as file:
        found = [row[1] for row in csv.reader(file)]
    assert found == ["'=note", *notes[:7], "'@a", "1\n", "'\t=1"]


def test_a_missing_value_keeps_its_row_in_a_table_of_one_column():
    Path("in.csv").write_text("v\n1\nNA\n1\n")
    replayed("in.csv", "v")
    assert pd.read_csv("out/reconstructed.csv").v.isna().tolist() == [False, True, False]


def test_a_device_runs_on_through_files_with_other_columns():
    Path("in").mkdir()
    Path("in/day1.csv").write_text("\ufeffWho;V;note\r\nann;1,5;=1+1\r\nann;2,25;-3\r\n", "utf-8")
    pd.DataFrame({"v": [2.0], "who": ["ann"], "room": [4]}).to_parquet("in/day2.parquet")
    assert replayed("in", "v", device="who")[1] == [
        ["Who", "V", "note", "room", "file"],
        ["ann", "1.5", "'=1+1", "", "day1.csv"],
        ["ann", "1.5", "-3", "", "day1.csv"],
        ["ann", "1.5", "", "4", "day2.parquet"],
    ]


@pytest.mark.parametrize(
    ("content", "value", "options", "words"),
    [
        ("a,b\n1,2\n", "c", {}, "no column 'c'.*Check --value"),
        ("a,b\n1,high\n", "b", {}, "line 2: b is 'high'"),
        ("a,b\n,2\n", "b", {"device": "a"}, "every row needs one"),
        ("a,b\n1,2\n", "a", {"device": "A"}, "named twice"),
        ("a,b\n1,2\n", "2", {}, "looks like a header"),
        ("0,1,2\n5,6,7\n", "1", {}, "looks like a header"),
        ("5,6\n7,8\n", "3", {}, "no column '3'"),
        ("5,6\n7,8\n", "a", {"header": False}, "columns' numbers"),
        ("a,b\n1,2\n", "b", {"sheet": "x"}, "no effect"),
        ("a,b\n1,2\n", "b", {"encoding": "hex"}, "no text encoding"),
        ("", "b", {}, "is empty"),
    ],
)
def test_bad_files(content, value, options, words):
    Path("in.csv").write_text(content)
    with pytest.raises(CoveyError, match=words):
        replayed("in.csv", value, **options)
    assert not Path("out").exists()


def test_results_are_never_overwritten():
    table(rows=200)
    replayed("in.csv", "gl")
    with pytest.raises(CoveyError, match="not an empty folder"):
        replayed("in.csv", "gl")


@pytest.mark.parametrize(
    ("text", "layout", "wanted"),
    [
        ("1\n\n2.5\r\noops\nnan\n3,5\n", Layout(["1"], header=False), [1, 2.5, None, None, None]),
        ("\ufeffid,v\nann,1\nbob,2\nann,\n", Layout(["V"], "id"), [1, None]),
        ("heart rate\n60\n", Layout(["heart rate"]), [60]),
        ("7;1,5\n8;2\n9\n", Layout(["2"], decimal="comma"), [1.5, 2, None]),
        ("1,2,3\n5,6\n7,8,9,10\n4,5,6,\n", Layout(["1"], header=False), [1, None, None, 4]),
    ],
)
def test_lines_on_the_standard_input(text, layout, wanted):
    _, readings = lines.read(io.StringIO(text), layout, "ann")
    assert [it if np.isfinite(it) else None for (it,) in readings] == wanted


@pytest.mark.parametrize(("decimal", "first"), [(None, None), ("comma", 20.5)])
def test_a_bare_line_is_one_number_and_never_its_first_part(decimal, first):
    layout = Layout(["1"], header=False, decimal=decimal)
    _, readings = lines.read(io.StringIO("20,5\n21 7\n22\n"), layout, "ann", bare=True)
    assert [it if np.isfinite(it) else None for (it,) in readings] == [first, None, 22]
