"""Each command as its own process, from start to exit."""

from collections.abc import Callable
from functools import partial

import support

from timings import Case, Work, inputs


def command(arguments: Callable[[int], list], times: int) -> Work:
    """A last argument of `--out` gets a new folder each time."""
    words = arguments(times)

    def work() -> None:
        done = support.command(*words, *[inputs.new_folder()] * (words[-1] == "--out"))
        assert not done.returncode, done.stderr

    return work


def _on_captures(verb: str, times: int) -> list:
    return [verb, "csi-activity", "--data", inputs.captures(times), "--set", "data.cache=false"]


def _filter(times: int) -> list:
    table = inputs.write_streams(50_000 * times)
    return ["filter", "replay", table, "--device=device", "--value=value", "--delta=2", "--out"]


_FIXED: dict[str, tuple[str, Callable[[int], list]]] = {
    "--help": ("", lambda _: ["--help"]),
    "init": ("", lambda _: ["init", "csi-activity"]),
    "inspect": ("72 captures", partial(_on_captures, "inspect")),
    "demo": ("", lambda _: ["demo", "--out"]),
    "report": ("5 rounds", lambda _: ["report", inputs.trained().path]),
    "export": ("16,000 parameters", lambda _: ["export", inputs.trained().path, "--out"]),
    "predict, run": (
        "1 capture",
        lambda _: ["predict", inputs.trained().path, inputs.capture_files(1)[0]],
    ),
    "watch": (
        "1 capture",
        lambda _: ["watch", inputs.bundle().path, inputs.capture_files(1)[0], "--no-follow"],
    ),
    "sweep": ("2 runs of 20 rounds", lambda _: [*_on_captures("sweep", 1), "--seeds=2", "--out"]),
}
_GROWING: dict[str, tuple[str, Callable[[int], list]]] = {
    "run": ("72 captures, 20 rounds", lambda times: [*_on_captures("run", times), "--out"]),
    "predict, bundle": (
        "72 captures",
        lambda times: ["predict", inputs.bundle().path, *inputs.capture_files(times)],
    ),
    "filter replay": ("50,000 rows", _filter),
}
CASES = [
    Case(f"command {name}", size, partial(command, words), grows=name in _GROWING, warm=False)
    for name, (size, words) in (_FIXED | _GROWING).items()
]
