"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import covey
from covey.errors import CoveyError, EmptySplitError

app = typer.Typer(
    help="Federated learning for sensors and health, from raw recordings to a trained model.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ExperimentArgument = Annotated[
    str, typer.Argument(metavar="RECIPE|FILE.toml", help="A recipe's name or an experiment file.")
]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
DataOption = Annotated[Path | None, typer.Option(metavar="PATH", help="Where the data is.")]
OutOption = Annotated[
    Path | None, typer.Option(metavar="RUN", help="The run folder; by default a new one in runs/.")
]
ModelOption = Annotated[
    str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Where the run's model is now.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in training.lr=0.1."),
]


@app.command()
def demo(out: OutOption = None) -> None:
    """Train on a simulated home's Wi-Fi. Needs no download."""
    from covey.cli import display

    display.say("Simulating Wi-Fi captures of a small home. The data is simulated, not measured.")
    with display.Live() as live:
        result = covey.demo(out, on_round=live.update)
    display.show_result(result)
    capture = display.short(min(result.path.glob("captures/*/fall/*.dat")))
    display.say(f"Try: covey predict {display.short(result.path)} {capture}")


@app.command()
def run(
    experiment: ExperimentArgument,
    data: DataOption = None,
    overrides: SetOption = None,
    out: OutOption = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
) -> None:
    """Train, and write a run folder with a report."""
    from covey.api.running import new_folder
    from covey.cli import display

    folder = out if out or resume else new_folder(experiment)
    with _resumable(folder), display.Live() as live:
        result = covey.run(
            experiment,
            data=data,
            set=_parsed(overrides),
            out=folder,
            resume=resume,
            on_round=live.update,
        )
    display.show_result(result)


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
    from covey.api.running import new_folder
    from covey.cli.sweeping import LiveSweep, show_sweep
    from covey.studies.grid import parse_grid

    folder = out if out or resume else new_folder(experiment)
    with _resumable(folder), LiveSweep() as live:
        result = covey.sweep(
            experiment,
            data=data,
            set=_parsed(overrides),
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
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
) -> None:
    """Continue a finished run on a new location or client."""
    from covey.api.running import new_folder
    from covey.cli import adapting, display
    from covey.experiment.plugins import load_function

    folder = out if out or resume else new_folder("adapted")
    with _resumable(folder), display.Live() as live:
        result = covey.adapt(
            run,
            data=data,
            new=adapting.parse_new(new or ()),
            scheme=scheme,
            fraction=fraction,
            replay=replay,
            target=target,
            rounds=rounds,
            scratch=scratch,
            old_data=old_data,
            model=load_function(model, "--model") if model else None,
            set=_parsed(overrides),
            out=folder,
            resume=resume,
            on_round=live.update,
        )
    adapting.show_adaptation(result)


@app.command()
def simulate(
    scene: Annotated[str, typer.Argument(metavar="house|pilot", help="What to simulate.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    trials: Annotated[int, typer.Option(metavar="N", help="Recordings of each kind.")] = 4,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed, another house.")] = 0,
    bystanders: Annotated[
        int | None, typer.Option(metavar="N", help="Other people in the house: 0 to 2; 2.")
    ] = None,
) -> None:
    """Write simulated Wi-Fi captures, and an experiment file for them."""
    from covey.cli import display

    file = covey.simulate(scene, out, trials=trials, seed=seed, bystanders=bystanders)
    display.say("The captures are simulated, not measured.")
    display.say(f"Try: covey run {display.short(file)}")


@app.command()
def init(recipe: Annotated[str, typer.Argument(help="Such as csi-activity.")]) -> None:
    """Print a recipe's experiment file, to save and edit."""
    print(covey.recipe_text(recipe), end="")


@app.command()
def inspect(
    experiment: ExperimentArgument, data: DataOption = None, overrides: SetOption = None
) -> None:
    """Show the clients, classes, splits and unusable files."""
    from covey.cli import display

    settings = _parsed(overrides)
    try:
        found = covey.inspect(experiment, data=data, set=settings)
    except EmptySplitError as error:
        display.say(f"A run would be refused: {error} Here is the data without a split.", "yellow")
        found = covey.inspect(experiment, data=data, set=settings | {"split": {"kind": "none"}})
    display.show_inspection(found)


@app.command()
def predict(
    run: RunArgument,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Raw files.")],
    windows: Annotated[bool, typer.Option("--windows", help="A row for each window.")] = False,
    model: ModelOption = None,
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose model, if each has its own.")
    ] = None,
) -> None:
    """Print predictions for raw files, as CSV."""
    from covey.cli.predictions import print_predictions
    from covey.experiment.plugins import load_function
    from covey.inference.predictor import Predictor

    predictor = Predictor(run, load_function(model, "--model") if model else None, client)
    if not print_predictions(predictor, files, windows):
        raise typer.Exit(1)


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


def main() -> None:
    """Run a command, and turn what a user can mend into one message."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="covey")
    except CoveyError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(
            f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}."
        )


def _parsed(overrides: list[str] | None) -> dict[str, Any]:
    from covey.experiment.loading import parse_override

    return dict(map(parse_override, overrides or ()))


def _names(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",")]


@contextmanager
def _resumable(folder: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped. To go on, run it again with --out {folder} --resume.", file=sys.stderr)
        raise typer.Exit(130) from None
