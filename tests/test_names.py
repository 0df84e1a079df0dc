"""Names and labels stay text, wherever they are shown."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter
from support import blobs

from covey import filtering
from covey.cli.main import main
from covey.errors import CoveyError
from covey.federation.orders import Order
from covey.filtering.broker import check_level
from covey.filtering.journal import Journal
from covey.runs.report import charts
from covey.runs.report.tables import Table

LABELS = ["=1+1", "-1", "[red]a[/b]\x1b[2J;@b"]


def said(capsys, monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["covey", *words])
    monkeypatch.setattr("logging.lastResort", None)
    with pytest.raises(SystemExit) as end:
        main()
    out, errors = capsys.readouterr()
    return out, f"{errors}{end.value.code or ''}"


def test_on_the_terminal_and_in_predictions(capsys, monkeypatch):
    Path("clients").mkdir()
    x, y = blobs((60,))["c0"]
    np.savez(name := "clients/[bold]\x1b]0;t\x07\r=a.npz", x=x, y=np.array(LABELS)[y])
    Path("clients/\x1b[1m.txt").touch()
    Path("e.toml").write_text("rounds = 5\nfleet.workers = 1\ntraining.lr = 0.2")
    out, _ = said(capsys, monkeypatch, "inspect", "e.toml", "--data", "clients")
    assert "[red]a[/b]?[2J;@b" in out and "[bold]?]0;t??=a" in out
    shown = [out, *said(capsys, monkeypatch, "run", "e.toml", "--data", "clients", "--out", "r")]
    out, errors = said(capsys, monkeypatch, "predict", "r", name, "\x1b[1m.npz")
    found = {row["prediction"] for row in csv.DictReader(io.StringIO(out))}
    assert found == {"'=1+1", "-1", "[red]a[/b]?[2J;'@b"} and "?[1m.npz" in errors
    _, refusal = said(capsys, monkeypatch, "run", "\x1b[1m.toml")
    assert refusal.startswith("Error: ?[1m.toml")
    assert not set("".join([*shown, out, errors])) & set("\x1b\x07\r")


def test_in_tables_and_charts():
    name = r"$\frac{$ <b>&\input{x}%"
    table = Table(["=name", "score"], [[name, -0.5], ["-2", 1], ["+A1", 2]], words=1)
    rows = list(csv.reader(io.StringIO(table.csv())))
    assert rows == [["'=name", "score"], [name, "-0.5"], ["-2", "1"], ["'+A1", "2"]]
    latex = r"\$\textbackslash{}frac\{\$ \textless{}b\textgreater{}\&\textbackslash{}input\{x\}\%"
    assert table.latex(name).count(latex) == 2
    chart = charts.lines({name: [(1, 1)], "other": [(1, 2)]})
    assert r"$\frac{$ &lt;b&gt;&amp;\input{x}%" in chart


@pytest.mark.parametrize("name", ["=a", "a;=b", "'a;'b", "-5", 'a,"b'])
def test_in_a_fogs_journal_which_knows_them_again(name):
    packet = filtering.Device(0.1, [name]).push(-1.5)
    with Journal(Path("fog"), fog := filtering.Fog()) as journal:
        state = Path("fog/fog.json").read_text()
        journal.add(fog.receive(name, packet))
    Path("fog/fog.json").write_text(state)  # as if killed
    with Journal(Path("fog"), fog := filtering.Fog()):
        assert [it.device for it in fog.positions()] == [name]
    text = Path("fog/reconstructed.csv").read_text()
    for delimiter in ",;":
        cells = [it for row in csv.reader(io.StringIO(text), delimiter=delimiter) for it in row]
        assert not any(it.startswith("=") for it in cells)
    assert ",-1.5," in text


@pytest.mark.parametrize("name", ["a/b", "#", "+", "$SYS", "a\0", "a\n", ""])
def test_a_name_is_one_level_of_a_topic(name):
    with pytest.raises(CoveyError):
        check_level(name, "A name")


@pytest.mark.parametrize("ticket", ["a\r\nhost: b", "a\n", "é", ""])
def test_a_device_quotes_no_ticket_that_would_break_a_header(ticket):
    with pytest.raises(ValueError, match="pattern"):
        TypeAdapter(Order).validate_python({"ticket": ticket})
