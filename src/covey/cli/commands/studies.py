"""The commands that span several runs."""

from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli.options import (
    DataOption,
    ExperimentArgument,
    ModelOption,
    OutOption,
    ResumeOption,
    RunArgument,
    SetOption,
    by_field,
    parsed,
    resumable,
)

app = typer.Typer()


@app.command()
def sweep(
    experiment: ExperimentArgument,
    data: DataOption = None,
    overrides: SetOption = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Values to try, as in training.lr=0.01,0.1."),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Repeat with so many seeds.")] = 1,
    folds: Annotated[int | None, typer.Option(metavar="K", help="Cross-validate.")] = None,
    leave_out: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD", help="Test on each value in turn, as in room or room,person."
        ),
    ] = None,
    compare: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Give each of its values a result.")
    ] = None,
    choose: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Choose its value on validation data.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="What to choose by; accuracy or mae.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder; by default a new one in runs/.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the sweep in --out.")] = False,
) -> None:
    """Run a grid of settings over folds and seeds, and compare."""
    from covey.api.running import out_folder
    from covey.cli.sweeping import LiveSweep, show_sweep
    from covey.studies.grid import parse_grid

    folder = out_folder(out, resume, experiment, "sweep")
    with resumable(folder), LiveSweep() as live:
        result = covey.sweep(
            experiment,
            data=data,
            set=parsed(overrides),
            grid=parse_grid(grid or ()),
            seeds=seeds,
            folds=folds,
            leave_out=_names(leave_out),
            compare=_names(compare),
            choose=_names(choose),
            metric=metric,
            out=folder,
            resume=resume,
            on_progress=live.advance,
        )
    show_sweep(result)


@app.command()
def adapt(
    run: RunArgument,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The new data; by default the run's own.")
    ] = None,
    new: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="What is new; by default what the run never saw."),
    ] = None,
    scheme: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Who trains: alone (the new clients), federated (the old ones) or both. "
            "For links: receiver, transmitter or complete.",
        ),
    ] = "both",
    fraction: Annotated[
        float, typer.Option(metavar="F", help="The share to adapt on. The rest is the test set.")
    ] = 0.5,
    replay: Annotated[
        float | None,
        typer.Option(metavar="F", help="The share of the old data to go on training on; all."),
    ] = None,
    target: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Stop at this validation score.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(metavar="N", help="The budget.")] = None,
    scratch: Annotated[bool, typer.Option(help="Also train from scratch, to compare.")] = True,
    old_data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Where the run's data is now.")
    ] = None,
    model: ModelOption = None,
    overrides: SetOption = None,
    out: OutOption = None,
    resume: ResumeOption = False,
) -> None:
    """Continue a finished run on a new location or client."""
    from covey.api.running import out_folder
    from covey.cli import adapting, display
    from covey.experiment.plugins import load_function

    folder = out_folder(out, resume, "adapted", "adaptation")
    with resumable(folder), display.Live() as live:
        result = covey.adapt(
            run,
            data=data,
            new=by_field("--new", new, "room=attic"),
            scheme=scheme,
            fraction=fraction,
            replay=replay,
            target=target,
            rounds=rounds,
            scratch=scratch,
            old_data=old_data,
            model=load_function(model, "--model") if model else None,
            set=parsed(overrides),
            out=folder,
            resume=resume,
            on_round=live.update,
        )
    adapting.show_adaptation(result)


@app.command()
def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, or one sweep folder.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The page; for several runs, comparison.html by default."
        ),
    ] = None,
) -> None:
    """Compare runs, or write a run's or sweep's report again."""
    print(covey.report(runs, out))


def _names(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",")]
