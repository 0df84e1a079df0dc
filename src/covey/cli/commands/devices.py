"""The commands for real devices."""

import logging
import os
import stat
import sys
from pathlib import Path
from typing import Annotated

import typer

import covey
from covey.cli.options import ExperimentArgument, ResumeOption, SetOption, parsed, resumable
from covey.errors import CoveyError

app = typer.Typer()

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The device's name.")]
RunOption = Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")]
CertOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own certificate; by default one is made.")
]
KeyOption = Annotated[Path | None, typer.Option(metavar="FILE", help="That certificate's key.")]


@app.command()
def invite(
    name: NameArgument,
    out: RunOption,
    url: Annotated[
        str, typer.Option("--url", metavar="URL", help="The server, as https://HOST:PORT.")
    ],
    cert: CertOption = None,
    key: KeyOption = None,
) -> None:
    """Print a device's invitation. It holds a secret."""
    text = covey.invite(name, out=out, url=url, cert=cert, key=key)
    if os.name == "posix" and stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        os.fchmod(sys.stdout.fileno(), 0o600)  # the shell made the file readable to all
    print(text, end="")


@app.command()
def revoke(name: NameArgument, out: RunOption) -> None:
    """Shut a device out of a run, also while it is served."""
    covey.revoke(name, out=out)


@app.command()
def serve(
    experiment: ExperimentArgument,
    out: RunOption,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Such as 0.0.0.0:8443.")],
    overrides: SetOption = None,
    cert: CertOption = None,
    key: KeyOption = None,
    resume: ResumeOption = False,
) -> None:
    """Train with the invited devices."""
    from covey.cli import display
    from covey.cli.serving import LiveDevices

    with resumable(out), LiveDevices() as live:
        result = covey.serve(
            experiment,
            out=out,
            listen=listen,
            set=parsed(overrides),
            cert=cert,
            key=key,
            resume=resume,
            on_round=live.update,
            on_devices=live.show,
        )
    display.show_result(result)


@app.command()
def flower(
    experiment: ExperimentArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the app.")],
    run: Annotated[
        str, typer.Option(metavar="PATH", help="The run folder, on the SuperLink's machine.")
    ],
    overrides: SetOption = None,
) -> None:
    """Write a Flower app that runs an experiment on a SuperLink."""
    from covey.cli import display

    covey.flower_app(experiment, out=out, run=run, set=parsed(overrides))
    display.say(f"Start it with: flwr run {display.short(out)} SUPERLINK --stream")


@app.command()
def join(
    invitation: Annotated[
        Path, typer.Argument(metavar="INVITATION_FILE", help="From covey invite.")
    ],
    data: Annotated[Path, typer.Option(metavar="PATH", help="This site's file or folder.")],
    state: Annotated[Path, typer.Option(metavar="DIR", help="This device's folder for this run.")],
    model: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNCTION", help="The model, if it is custom.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Send no data; write a page of what would leave.")
    ] = False,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Map one of this site's classes.")
    ] = None,
    evaluate_only: Annotated[
        bool, typer.Option("--evaluate-only", help="Score on all the data, and train on none.")
    ] = False,
    max_epsilon: Annotated[
        float | None, typer.Option(metavar="E", help="Refuse less privacy than this.")
    ] = None,
    max_delta: Annotated[
        float | None, typer.Option(metavar="D", help="Goes with --max-epsilon; 1e-5.")
    ] = None,
    ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Trust this CA, not the invitation's pin.")
    ] = None,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Agree to a changed experiment.")
    ] = False,
    report: Annotated[bool, typer.Option(help="At the end, compare with training alone.")] = True,
    overrides: SetOption = None,
) -> None:
    """Take part in a served run, as one device."""
    from covey.cli import display

    pairs = [text.partition("=") for text in rename or ()]
    if not all(old and new for old, _, new in pairs):
        raise CoveyError("Write --rename as OLD=NEW, such as PNEUMONIA=Pneumonia.")
    log = logging.getLogger("covey")
    log.addHandler(display.Live())
    log.setLevel(logging.INFO)
    joined = covey.join(
        invitation,
        data=data,
        state=state,
        set=parsed(overrides) | ({"model.factory": model} if model else {}),
        rename={old: new for old, _, new in pairs},
        evaluate_only=evaluate_only,
        max_epsilon=max_epsilon,
        max_delta=max_delta,
        ca=ca,
        dry_run=dry_run,
        accept_changes=accept_changes,
        report=report,
    )
    if joined.model:
        display.say(f"The run has ended. The final model is in {display.short(joined.model)}")
    if joined.page:
        what = "No data was sent. What would leave" if dry_run else "This site's report"
        display.say(f"{what}: {display.short(joined.page)}")
