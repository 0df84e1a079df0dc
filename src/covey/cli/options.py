"""The arguments that several commands take."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from covey.errors import CoveyError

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
ResumeOption = Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")]


def parsed(overrides: list[str] | None) -> dict[str, Any]:
    """The values of `--set`, by dotted key."""
    from covey.experiment.overrides import parse_override

    return dict(map(parse_override, overrides or ()))


def by_field(option: str, given: list[str] | None, example: str) -> dict[str, list[str]]:
    """Each field's values in a repeated `FIELD=VALUE` option. They stay text.

    >>> by_field("--new", ["room=attic", "room=07"], "room=attic")
    {'room': ['attic', '07']}
    """
    values: dict[str, list[str]] = {}
    for text in given or ():
        key, _, value = text.partition("=")
        if not (key and value):
            raise CoveyError(f"{option} {text}: write FIELD=VALUE, such as {example}.")
        values.setdefault(key, []).append(value)
    return values


@contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """On Ctrl-C or a full disk, say how to go on."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped. To go on, run it again with --out {folder} --resume.", file=sys.stderr)
        raise typer.Exit(130) from None
    except OSError as error:
        if folder.is_dir():
            error.add_note(f" with --out {folder} --resume")
        raise
