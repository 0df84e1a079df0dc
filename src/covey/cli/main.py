"""The `covey` command."""

import io
import logging
import sys

import typer

from covey.cli.commands import devices, filtering, inference, runs, studies, studio
from covey.cli.faults import Notices, explained
from covey.errors import CoveyError
from covey.startup import spare_imports

app = typer.Typer(
    help="Federated learning for sensors and health, from raw recordings to a trained model.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (runs, studies, inference, devices, filtering, studio):
    app.add_typer(commands.app)


def main() -> None:
    """Run a command, and turn what a user can mend into one message."""
    spare_imports()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logging.lastResort = Notices(logging.WARNING)
    try:
        app(prog_name="covey")
    except (CoveyError, OSError, MemoryError, ModuleNotFoundError) as error:
        sys.exit(explained(error))
