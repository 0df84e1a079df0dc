"""The commands that use a trained model."""

from typing import Annotated

import typer

from covey.cli.options import (
    ModelOption,
    RunArgument,
)

app = typer.Typer()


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
