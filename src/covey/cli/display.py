"""What the terminal shows of a run. Names from files are printed as text, never as markup."""

from __future__ import annotations

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rich import progress
from rich.console import Console

from covey.errors import printable
from covey.runs import wording

if TYPE_CHECKING:
    from covey import Progress, Result

console = Console(markup=False, highlight=False, emoji=False)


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
