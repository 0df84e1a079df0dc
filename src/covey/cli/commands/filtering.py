"""The commands of federated filtering."""

import io
import logging
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from covey.errors import CoveyError

if TYPE_CHECKING:
    from covey.filtering.broker import Broker

app = typer.Typer()
commands = typer.Typer(
    help="Sensor streams that seldom transmit, with a guaranteed error.", no_args_is_help=True
)
app.add_typer(commands, name="filter")


def _option(metavar: str, words: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=words, show_default=False)


Values = Annotated[
    list[str],
    _option("COLUMN", "A column of readings; repeat for more. Without a header: 1-3,18."),
]
Deltas = Annotated[
    list[float] | None, _option("D", "The largest error: one for all values, or one for each.")
]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Needed only where numbers name the columns."),
]
Decimal = Annotated[str | None, _option("point|comma", "The decimal mark, if it is unclear.")]
Encoding = Annotated[str | None, _option("NAME", "The text's encoding, if it is not UTF-8.")]
Sheet = Annotated[str | None, _option("NAME", "The sheet of a workbook.")]
Predictors = Annotated[list[str] | None, _option("NAME", "Choose only among these; repeat it.")]
Heartbeat = Annotated[int | None, _option("N", "The most readings between packets (100).")]
Delay = Annotated[int | None, _option("N", "Let the fog lag N readings, for fewer messages (0).")]
Tolerance = Annotated[
    float | None, _option("T", "Set delta from this relative error in the eigenvalues.")
]
Window = Annotated[int | None, _option("ROWS", "Rows between reviews of the bound (256).")]
Share = Annotated[
    float | None, _option("S", "The share of devices whose models are averaged (0.2).")
]
Seed = Annotated[int | None, _option("N", "For the choice of those devices (0).")]
Url = Annotated[str, _option("URL", "mqtts://HOST[:PORT]", "--broker")]
Username = Annotated[str | None, _option("NAME", "Its password is read from COVEY_MQTT_PASSWORD.")]
PasswordFile = Annotated[Path | None, _option("FILE", "Read the password from this file.")]
Authority = Annotated[Path | None, _option("FILE", "The certificate that signed the broker's.")]
Certificate = Annotated[Path | None, _option("FILE", "A certificate to log in with.")]
Key = Annotated[Path | None, _option("FILE", "That certificate's private key.")]
Topic = Annotated[str, _option("PREFIX", "What every topic starts with (covey).")]


@commands.command()
def replay(
    path: Annotated[Path, typer.Argument(metavar="FILE|FOLDER", help="Recorded readings.")],
    value: Values,
    out: Annotated[Path, _option("DIR", "A new folder for the results.")],
    device: Annotated[
        str | None, _option("COLUMN", "Whose reading a row is. Without it, a file is a device.")
    ] = None,
    delta: Deltas = None,
    tolerance: Tolerance = None,
    deviations: Annotated[
        bool, typer.Option("--deviations", help="Count delta in each stream's deviations.")
    ] = False,
    report: Annotated[bool, typer.Option(help="Compare with other schemes, on a page.")] = True,
    predictor: Predictors = None,
    heartbeat: Heartbeat = None,
    delay: Delay = None,
    window: Window = None,
    share: Share = None,
    seed: Seed = None,
    header: Header = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Run recorded streams through a device and a fog, and report what was saved."""
    from covey.filtering.folders import cautions, replay_files
    from covey.runs.wording import size

    options = _given(predictors=predictor, heartbeat=heartbeat, delay=delay, window=window)
    options |= _given(share=share, seed=seed, tolerance=tolerance, deviations=deviations)
    options |= _given(device=device, header=header, decimal=decimal, encoding=encoding, sheet=sheet)
    found = replay_files(path, value, delta or None, out=out, report=report, **options)
    print(
        f"Sent {found['messages']:,} of {found['samples']:,} readings "
        f"({found['messages'] / found['samples']:.1%}) and {found['heartbeats']:,} heartbeats, "
        f"in {size(found['bytes'])}.\n"
        f"Readings outside delta: {found['outside_delta']}. "
        f"Largest error {found['max_error']:.4g}, "
        f"RMS {found['rms_error']:.4g}; in the eigenvalues, {found['eigenvalue_error']:.3g}.\n"
        f"See {out / ('report.html' if report else 'summary.json')}"
    )
    for caution in cautions(found):
        print(caution, file=sys.stderr)


@commands.command()
def device(
    name: Annotated[str, _option("NAME", "This device's name.")],
    url: Url,
    path: Annotated[
        str, typer.Argument(metavar="[FILE]", help="By default, the standard input.")
    ] = "-",
    value: Annotated[
        list[str] | None, _option("COLUMN", "As for replay. By default, a number a line.")
    ] = None,
    device: Annotated[
        str | None, _option("COLUMN", "Take only the rows with this device's name here.")
    ] = None,
    delta: Deltas = None,
    rate: Annotated[float | None, _option("HZ", "Take at most so many readings a second.")] = None,
    interval: Annotated[float | None, _option("SECONDS", "The most between packets (30).")] = None,
    predictor: Predictors = None,
    heartbeat: Heartbeat = None,
    delay: Delay = None,
    username: Username = None,
    password_file: PasswordFile = None,
    ca: Authority = None,
    cert: Certificate = None,
    key: Key = None,
    topic: Topic = "covey",
    header: Header = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Filter one device's readings, and publish the few that must be sent."""
    from covey.filtering import Device, lines, recordings, run_device
    from covey.filtering.columns import Layout

    broker = _connection(url, username, password_file, ca, cert, key, topic)
    bare = not value and path == "-" and device is None and header is None
    layout = Layout(
        ["1"] if bare else value or [], device, False if bare else header, decimal, encoding, sheet
    )
    if path == "-":
        source = io.TextIOWrapper(sys.stdin.buffer, encoding or "utf-8", "replace")
        channels, readings = lines.read(source, layout, name, bare)
    else:
        channels, readings = recordings.read(Path(path), layout).of(name if device else None)
    options = _given(predictors=predictor, heartbeat=heartbeat, delay=delay)
    own = Device(delta or None, ["value"] if bare else channels, **options)
    try:
        run_device(
            own,
            name,
            readings,
            broker,
            recorded=path != "-",
            **_given(interval=interval, rate=rate),
        )
    except KeyboardInterrupt:
        print("Stopped.")
    print(f"Values sent: {own.messages:,}. Heartbeats: {own.heartbeats:,}.")


@commands.command()
def fog(
    url: Url,
    out: Annotated[Path, _option("DIR", "A new folder, or an earlier fog's to go on in.")],
    delta: Annotated[float | None, _option("D", "The largest error, for every device.")] = None,
    tolerance: Tolerance = None,
    timeout: Annotated[
        float | None, _option("SECONDS", "The silence after which values are unknown (90).")
    ] = None,
    window: Window = None,
    share: Share = None,
    seed: Seed = None,
    username: Username = None,
    password_file: PasswordFile = None,
    ca: Authority = None,
    cert: Certificate = None,
    key: Key = None,
    topic: Topic = "covey",
) -> None:
    """Reconstruct every device's readings and raise alerts, until stopped."""
    from covey.filtering import Fog, run_fog

    broker = _connection(url, username, password_file, ca, cert, key, topic)
    own = Fog(
        delta, **_given(tolerance=tolerance, timeout=timeout, window=window, share=share, seed=seed)
    )
    try:
        run_fog(
            own,
            broker,
            out,
            on_ready=lambda: print(
                f"Listening. Values go to {out / 'reconstructed.csv'}", flush=True
            ),
            on_alert=lambda it: print(
                f"Alert: {it.device}, {it.channel}, reading {it.reading}", flush=True
            ),
        )
    except KeyboardInterrupt:
        print(f"Stopped after {own.counts['packets']:,} packets.")


def _given(**options: Any) -> dict[str, Any]:
    """Those that the user set, so that each default is stated once, in the library."""
    return {name: value for name, value in options.items() if value is not None and value != []}


def _connection(
    url: str,
    username: str | None,
    password_file: Path | None,
    ca: Path | None,
    cert: Path | None,
    key: Path | None,
    topic: str,
) -> "Broker":
    """The broker, for a process that logs its troubles and stops in good order when told to."""
    from covey.filtering import Broker

    password = os.environ.get("COVEY_MQTT_PASSWORD") if username else None
    if password_file:
        try:
            password = password_file.read_text("utf-8-sig").rstrip("\r\n")
        except UnicodeError:
            raise CoveyError(f"{password_file} is not UTF-8 text.") from None
    logging.basicConfig(format="%(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return Broker(url, username, password, ca, cert, key, topic)
