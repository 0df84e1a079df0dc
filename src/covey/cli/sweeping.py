"""What the terminal shows of a sweep."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from covey.cli.display import Live, console, say, short
from covey.runs import wording as words
from covey.runs.report.tables import one_line
from covey.studies import tables, wording
from covey.studies.summary import FINISHED

if TYPE_CHECKING:
    from covey import Sweep, SweepProgress

_MOST_ROWS = 40


class LiveSweep(Live):
    """A progress bar on a terminal, and a line a run elsewhere. A bad run gets a line in both."""

    _begun = False

    def advance(self, now: SweepProgress) -> None:
        """Show how far the sweep is."""
        if not self._begun:
            say(f"Runs: {now.runs:,}." + (f" Ended earlier: {now.ended:,}." if now.ended else ""))
            self._begun = True
        title, run = f"Run {now.ended}/{now.runs}", now.run
        self._bar.update(self._task, description=title, completed=now.work, total=now.runs)
        if run and run["status"] != FINISHED:
            say(f"{title}  {run['name']}  {run['status']}: {run['reason']}", "yellow")
        elif run and not console.is_terminal:
            score = run["validation"].get(now.metric)
            shown = "" if score is None else f"  validation {now.metric} {words.score(score)}"
            say(f"{title}  {run['name']}{shown}  {words.duration(run['seconds'])}")


def show_sweep(sweep: Sweep) -> None:
    """The results, what qualifies them, and where the report is."""
    summary = sweep.summary
    results = tables.results(summary)
    shown = results.words + 2  # the keys, how many were scored, and the main metric
    table = Table(box=box.SIMPLE_HEAD)
    for number, name in enumerate(results.header[:shown]):
        figure = number >= results.words
        table.add_column(one_line(name), justify="right" if figure else "left", overflow="fold")
    for row in results.texts()[:_MOST_ROWS]:
        table.add_row(*map(one_line, row[:shown]))
    console.print(table)
    if len(results.rows) > _MOST_ROWS:
        say(f"These are {_MOST_ROWS} of {len(results.rows):,}. All are in tables/results.csv.")
    say(wording.method(summary))
    for caution in wording.cautions(summary):
        say(caution, "yellow")
    say(f"Report: {short(sweep.report)}")
