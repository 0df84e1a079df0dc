"""The command that starts the studio."""

import typer

app = typer.Typer()
