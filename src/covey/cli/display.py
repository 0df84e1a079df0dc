"""What the terminal shows. Names from the user's files are printed as text, never as markup."""

from __future__ import annotations

import logging
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, Self

from rich import box, progress
from rich.console import Console
from rich.table import Table

from covey.errors import listing, printable
from covey.runs import wording
from covey.statistics.holdings import SPLITS, class_counts

if TYPE_CHECKING:
    from covey import Inspection, Progress, Result
    from covey.data.traffic import Traffic

console = Console(markup=False, highlight=False, emoji=False)

_MOST_CLIENTS, _MOST_IGNORED, _MOST_CAPTURES, _MOST_COLUMNS = 100, 20, 12, 10


def say(text: str, style: str | None = None) -> None:
    """Print one line, unbroken, so that a path in it can be copied."""
    console.print(printable(text), style=style, soft_wrap=True)


def short(path: Path) -> str:
    """A path as the user would type it."""
    return shlex.quote(
        str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    )


class Live(logging.Handler):
    """A progress bar on a terminal, and a line a round elsewhere. It shows Covey's notices too."""

    def __init__(self) -> None:
        super().__init__()
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}"),
            progress.BarColumn(16 if console.width >= 80 else 4),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("{task.fields[scores]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("Preparing", total=None, scores="")

    def __enter__(self) -> Self:
        logging.getLogger("covey").addHandler(self)
        if console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()
        logging.getLogger("covey").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        """Show a notice."""
        say(record.getMessage(), "yellow")

    def update(self, now: Progress) -> None:
        """Show a finished round."""
        loss = now.record.get("train_loss")  # which privacy withholds
        scores = "" if loss is None else f"loss {wording.score(loss)}"
        for key, value in list(now.record.get("validation", {}).items())[:1]:
            scores += f"  validation {key} {wording.score(value)}"
            if sampled := now.record.get("validation_clients"):
                scores += f" on {sampled:,} clients"
        scores = scores.strip()
        title = f"Round {now.round}/{now.rounds}"
        if console.is_terminal:
            self._bar.update(
                self._task, description=title, completed=now.round, total=now.rounds, scores=scores
            )
        else:
            print(f"{title}  {scores}  {wording.duration(now.record['seconds'])}", flush=True)


def show_result(result: Result) -> None:
    """The final scores, and where the report is."""
    from covey.runs.report.personal import sentence

    summary = result.summary
    traffic = wording.size(summary["bytes_up"] + summary["bytes_down"])
    early = "" if summary["status"] == "finished" else f" {summary['reason']}"
    time = wording.duration(summary["seconds"])
    say(f"Rounds: {summary['rounds']}, in {time}, with {traffic} sent.{early}")
    if test := summary["scores"].get("test"):
        scores = [
            f"{wording.metric(k)} {wording.score(v)}"
            for k, v in result.metrics.items()
            if k not in ["loss", *wording.misleading(summary, "test")]
        ]
        over = f"{test['count']:,} test {wording.unit(result.experiment)}"
        say(f"{', '.join(scores)} ({summary['model']} model, pooled over {over})", "bold")
    if line := sentence(summary):
        say(line, "bold")
    if line := _beside_last_week(summary):
        say(line)
    if caveat := wording.stand_in(result.experiment):
        say(caveat, "yellow")
    if summary["optimistic"] or not test:
        say(result.facts.split, "yellow")
    for notice in summary.get("notices", []):
        say(notice, "yellow")
    if result.experiment.note:
        say(result.experiment.note, "yellow")
    say(f"Report: {short(result.report)}")


def _beside_last_week(summary: dict[str, Any]) -> str:
    test, parts = summary.get("forecast", {}).get("test", {}), []
    if naive := test.get("compared", {}).get("last_week"):
        key = next(k for k in ("wape" if test["zero_loads"] else "mape", "mae") if k in naive)
        parts.append(f"The same hour last week: {wording.metric(key)} {wording.score(naive[key])}.")
    if "coverage" in test:
        parts.append(f"The 80% band holds {test['coverage']:.0%} of the test loads.")
    return " ".join(parts)


def show_inspection(found: Inspection) -> None:
    """The clients, the classes and every file that was not used whole."""
    holdings, findings = found.clients, found.findings
    first = next(iter(holdings.values()))
    images = found.experiment.images
    noun = "windows" if found.experiment.signal else "images" if images else "samples"
    units = "Patients" if images else "Recordings"
    sample = listing(first.inputs.values())
    say(f"Files: {findings.files:,}. Clients: {len(holdings):,}. A sample is {sample}.")
    table = _table(f"{units} ({noun})" if first.recordings else noun.capitalize(), "Client")
    rows = {name: [held] for name, held in list(holdings.items())[:_MOST_CLIENTS]}
    for name, group in [*rows.items(), ("Total", list(holdings.values()))]:
        samples = [sum(held.samples.get(split, 0) for held in group) for split in SPLITS]
        whole = [sum(held.recordings.get(split, 0) for held in group) for split in SPLITS]
        cells = [f"{r:,} ({s:,})" if r else f"{s:,}" for r, s in zip(whole, samples, strict=True)]
        table.add_row(printable(name), *cells)
    console.print(table)
    if (forecast := found.experiment.forecast) is not None:
        known = listing(forecast.known) or "only the calendar"
        say(f"A forecast {forecast.horizon} hours ahead. Known ahead: {known}.")
        say(f"One reading feeds up to {found.experiment.records_per_reading:,} samples.")
    elif found.classes is None:
        say(f"Regression: the target is {first.target}.")
    else:
        table = _table(f"{len(found.classes)} classes, in {noun}", "Class")
        counts = [class_counts(holdings.values(), found.classes, split) for split in SPLITS]
        for label, *numbers in zip(found.classes, *counts, strict=True):
            table.add_row(printable(str(label)), *(f"{number:,}" for number in numbers))
        console.print(table)
        if images and 1 < len(holdings) <= _MOST_CLIENTS and len(found.classes) <= _MOST_COLUMNS:
            _show_mix(found)
    if findings.traffic and found.experiment.signal:
        worn = found.experiment.data.wearable
        _show_rates(
            findings.traffic, found.experiment.signal.max_gap, "Reading" if worn else "Packet"
        )
        if not worn:
            _show_transmitters(findings.traffic)
    for note in findings.notes:
        say(note)
    say(found.split)
    if findings.left_out:
        say(f"\nLeft out of the scores: {len(findings.left_out):,}", "bold")
        for reason, count in Counter(findings.left_out.values()).most_common():
            names = (name for name, why in findings.left_out.items() if why == reason)
            say(f"  {count:,} times {reason}, such as {next(names)}")
    for title, files, most in (
        ("Skipped", findings.skipped, None),
        ("Damaged, used in part", findings.damaged, None),
        ("Not read", findings.ignored, _MOST_IGNORED),
    ):
        say(f"\n{title}: {len(files):,}", "bold")
        for name, reason in list(files.items())[:most]:
            say(f"  {name}: {reason}")


def _show_mix(found: Inspection) -> None:
    """How unlike each other the clients are."""
    classes = found.classes or []
    table = _table("Training images of each class", "Client", ())
    for label in classes:
        table.add_column(printable(str(label)), justify="right", overflow="fold")
    for name, held in found.clients.items():
        table.add_row(printable(name), *(f"{n:,}" for n in class_counts([held], classes, "train")))
    console.print(table)


def _show_rates(files: dict[str, Traffic], max_gap: float, noun: str) -> None:
    """Rates and gaps: of the files that are most worth a look, and of all."""
    worst = sorted(files.items(), key=lambda file: (-file[1].gaps, file[1].rate))[:_MOST_CAPTURES]
    some = f", in the {len(worst)} files with the most gaps or the lowest rate"
    columns = (f"{noun}s", "Seconds", "Rate, Hz", "Gaps", "Longest, s")
    table = _table(f"{noun}s" + some * (len(files) > len(worst)), "File", columns)
    for name, it in worst:
        cells = f"{it.packets:,}", f"{it.seconds:,.1f}", f"{it.rate:,.1f}", f"{it.gaps:,}"
        table.add_row(printable(name), *cells, f"{it.silence:,.2f}")
    console.print(table)
    rates, gaps = [it.rate for it in files.values()], [it.gaps for it in files.values()]
    say(f"{noun} rate: {median(rates):,.1f} Hz (median), {min(rates):,.1f} to {max(rates):,.1f}.")
    say(
        f"Gaps of over {max_gap:g} s: {sum(gaps):,}, in {sum(map(bool, gaps)):,} files. The "
        f"longest silence is {max(it.silence for it in files.values()):,.2f} s."
    )


def _show_transmitters(files: dict[str, Traffic]) -> None:
    packets, heard = Counter[str](), Counter[str]()
    for it in files.values():
        packets.update(it.transmitters)
        heard.update(it.transmitters.keys())
    if not packets:
        say("Transmitters: these files do not name them.")
        return
    used = Counter(it.transmitter for it in files.values())
    table = _table(f"Transmitters: {len(packets):,}", "Address", ("Packets", "In files", "Used in"))
    for address, count in packets.most_common(_MOST_CAPTURES):
        table.add_row(address, f"{count:,}", f"{heard[address]:,}", f"{used[address]:,}")
    console.print(table)
    if len(packets) > 1:
        say("Each file is read for one transmitter: data.transmitter, or else its commonest.")


def _table(title: str, first: str, columns: Sequence[str] = SPLITS) -> Table:
    table = Table(title=f"\n{title}", title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    table.add_column(first, overflow="fold")
    for column in columns:
        table.add_column(column[0].upper() + column[1:], justify="right")
    return table
