"""The command that starts the studio."""

from pathlib import Path
from typing import Annotated

import typer

from covey.cli.options import DataOption

app = typer.Typer()


@app.command()
def studio(
    experiment: Annotated[
        str | None, typer.Argument(metavar="[RECIPE|FILE.toml]", help="What to start from.")
    ] = None,
    data: DataOption = None,
    runs: Annotated[Path, typer.Option(metavar="DIR", help="Where runs are kept.")] = Path("runs"),
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 takes a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
) -> None:
    """Set up, train, compare and try models in the browser."""
    from covey.studio import serve

    serve(experiment, data=data, runs=runs, port=port, browser=browser)
