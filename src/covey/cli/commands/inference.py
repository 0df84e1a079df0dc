"""The commands that use a trained model."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli.options import ModelOption, RunArgument, by_field, parsed

app = typer.Typer()

_Bundle = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A bundle, or a run folder.")]
_Client = Annotated[
    str | None, typer.Option(metavar="NAME", help="Whose model, if each has its own.")
]
_Events = Annotated[
    list[str] | None, typer.Option("--event", metavar="CLASS", help="A class that raises events.")
]
_Votes = Annotated[int | None, typer.Option(metavar="N", help="Windows to average for an event.")]
_Saved = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="How a file is saved, as in data.decimal=comma."
    ),
]
_AnyAntennas = Annotated[
    bool, typer.Option("--any-antennas", help="Take other antennas than in training.")
]


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN|BUNDLE", help="A run folder or a bundle.")],
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Raw files.")],
    windows: Annotated[bool, typer.Option("--windows", help="A row for each window.")] = False,
    model: ModelOption = None,
    client: _Client = None,
    reader: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Where your own reader is now.")
    ] = None,
    overrides: _Saved = None,
) -> None:
    """Print predictions for raw files, as CSV."""
    from covey.cli.predictions import print_predictions
    from covey.experiment.plugins import load_function
    from covey.inference.predictor import Predictor

    factory = load_function(model, "--model") if model else None
    predictor = Predictor(run, factory, client, reader, parsed(overrides))
    if not print_predictions(predictor, files, windows):
        raise typer.Exit(1)


@app.command()
def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="A new folder.")],
    int8: Annotated[bool, typer.Option("--int8", help="Store the weights in 8 bits.")] = False,
    model: ModelOption = None,
    client: _Client = None,
) -> None:
    """Write a run's model as a bundle, which predicts without torch."""
    from covey.experiment.plugins import load_function

    factory = load_function(model, "--model") if model else None
    bundle = covey.export(run, out, int8=int8, model=factory, client=client)
    size = sum(file.stat().st_size for file in bundle.path.iterdir())
    print(
        f"Wrote {out} ({size / 1000:,.0f} kB). On {bundle.check['samples']:.0f} made-up samples "
        f"it is within {bundle.check['largest_difference']:.1g} of the PyTorch model."
    )


@app.command()
def watch(
    bundle: _Bundle,
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="A file, a serial port, or - for standard input."),
    ],
    events: _Events = None,
    votes: _Votes = None,
    silence: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How soon to raise no-signal; 5.")
    ] = None,
    windows: Annotated[bool, typer.Option("--windows", help="Print each window too.")] = False,
    no_follow: Annotated[bool, typer.Option("--no-follow", help="Stop at the file's end.")] = False,
    from_end: Annotated[
        bool, typer.Option("--from-end", help="Leave out what the file already holds.")
    ] = False,
    baud: Annotated[int | None, typer.Option(metavar="N", help="The port's speed; 921600.")] = None,
    any_antennas: _AnyAntennas = False,
    overrides: _Saved = None,
) -> None:
    """Follow a sensor, and print each event as a line of JSON."""
    if sys.stderr.isatty() and Path(source).is_file() and not no_follow:
        print(f"Following {source} until Ctrl-C. --no-follow stops at its end.", file=sys.stderr)
    with suppress(KeyboardInterrupt):
        for event in covey.watch(
            bundle,
            source,
            events=events,
            votes=votes,
            silence=silence,
            windows=windows,
            follow=not no_follow,
            from_end=from_end,
            baud=baud,
            any_antennas=any_antennas,
            set=parsed(overrides),
        ):
            print(event.json(), flush=True)


@app.command()
def alarms(
    bundle: _Bundle,
    data: Annotated[Path, typer.Argument(metavar="DIR", help="Labelled recordings.")],
    pattern: Annotated[
        str | None, typer.Option(metavar="TEXT", help="As data.pattern; the one of training.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Labelled intervals, as data.labels.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Only these, as in person=p1.")
    ] = None,
    events: _Events = None,
    votes: _Votes = None,
    any_antennas: _AnyAntennas = False,
    overrides: _Saved = None,
) -> None:
    """Replay recordings through watch: false alarms an hour, and the delay to detection."""
    from covey.api import bundles
    from covey.cli.predictions import print_alarms

    print_alarms(
        bundles.alarms(
            bundle,
            data,
            pattern=pattern,
            labels=labels,
            only=by_field("--only", only, "person=p1"),
            events=events,
            votes=votes,
            any_antennas=any_antennas,
            set=parsed(overrides),
        )
    )
