"""The commands that lead to one run."""

from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli.options import (
    DataOption,
    ExperimentArgument,
    OutOption,
    ResumeOption,
    SetOption,
    parsed,
    resumable,
)
from covey.errors import EmptySplitError

app = typer.Typer()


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
    resume: ResumeOption = False,
) -> None:
    """Train, and write a run folder with a report."""
    from covey.api.running import out_folder
    from covey.cli import display

    folder = out_folder(out, resume, experiment, "run")
    with resumable(folder), display.Live() as live:
        result = covey.run(
            experiment,
            data=data,
            set=parsed(overrides),
            out=folder,
            resume=resume,
            on_round=live.update,
        )
    display.show_result(result)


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
    from covey.cli.inspecting import show_inspection

    settings = parsed(overrides)
    try:
        found = covey.inspect(experiment, data=data, set=settings)
    except EmptySplitError as error:
        display.say(f"A run would be refused: {error} Here is the data without a split.", "yellow")
        found = covey.inspect(experiment, data=data, set=settings | {"split": {"kind": "none"}})
    show_inspection(found)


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
