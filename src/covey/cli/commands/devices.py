"""The commands for real devices."""

import typer

app = typer.Typer()
