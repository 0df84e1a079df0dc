"""The commands of federated filtering."""

import typer

app = typer.Typer()
