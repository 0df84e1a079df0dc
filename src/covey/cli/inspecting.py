"""What the terminal shows of an experiment's data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from covey.cli.display import console, say
from covey.errors import listing, printable
from covey.statistics.holdings import SPLITS, class_counts

if TYPE_CHECKING:
    from covey import Inspection
    from covey.data.traffic import Traffic

_MOST_CLIENTS, _MOST_IGNORED, _MOST_CAPTURES, _MOST_COLUMNS = 100, 20, 12, 10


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
