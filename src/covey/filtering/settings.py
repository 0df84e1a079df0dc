"""What a user may set, and its limits."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from covey.errors import CoveyError, suggestion
from covey.filtering.plans import HORIZON
from covey.filtering.predictors import NAMES

MOST_CHANNELS = 32
MOST_SILENT = 4096  # readings between two packets
MOST_STREAMS = 4096  # in the matrix
LONGEST_NAME = 100  # bytes

HEARTBEAT = 100
WINDOW = 256
SHARE = 0.2
TOPIC = "covey"

Delta = float | Sequence[float]


def deltas(delta: Delta, channels: int) -> np.ndarray:
    """A δ for each channel, from one for all or one each."""
    given = np.atleast_1d(np.asarray(delta, object)).tolist()
    if len(given) not in (1, channels):
        raise CoveyError(f"There are {len(given)} deltas for {channels} values. Give 1, or 1 each.")
    return np.broadcast_to([between("delta", it, 0) for it in given], channels).copy()


def between(name: str, value: object, least: float, most: float = math.inf) -> float:
    """A finite number in a range."""
    if isinstance(value, Real) and math.isfinite(value) and least <= float(value) <= most:
        return float(value)
    span = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
    raise CoveyError(f"{name} is {value!r}, but must be a number {span}.")


def whole(name: str, value: object, least: int, most: int) -> int:
    """A whole number in a range."""
    if isinstance(value, Integral) and least <= int(value) <= most:
        return int(value)
    raise CoveyError(f"{name} is {value!r}, but must be a whole number from {least} to {most}.")


def check_device(
    channels: Sequence[str], predictors: Sequence[str], heartbeat: int, delay: int
) -> None:
    """Refuse what a device cannot run with."""
    whole("The number of values", len(channels), 1, MOST_CHANNELS)
    if len(set(channels)) < len(channels):
        raise CoveyError("A value is named twice. Name each once.")
    for name in channels:
        check_name(name, "A value's name")
    for name in predictors or [""]:
        if name not in NAMES:
            raise CoveyError(f"There is no predictor {name!r}. {suggestion(name, NAMES)}")
    whole("heartbeat", heartbeat, 1, MOST_SILENT)
    whole("delay", delay, 0, HORIZON)


def check_fog(delta: object, tolerance: float | None, window: int, share: float) -> None:
    """Refuse what a fog cannot run with."""
    if tolerance is not None:
        between("tolerance", tolerance, 0, 1)
        if delta is not None:
            raise CoveyError("Give delta or tolerance, not both: the tolerance sets delta.")
    whole("window", window, 32, 1024)
    between("share", share, 0, 1)


def check_name(name: str, what: str) -> None:
    """A name must fit in a message and on a line."""
    if not (
        isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= LONGEST_NAME
    ):
        raise CoveyError(f"{what}, {name!r:.120}, must be 1 to {LONGEST_NAME} bytes of plain text.")


def readings(values: object, what: str) -> np.ndarray:
    """Numbers as a new array of floats, with NaN for None and for what is not finite."""
    try:
        found = np.array(values, np.float64, order="C", ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise CoveyError(f"{what} must be numbers, with None or NaN for a missing one.") from None
    found[~np.isfinite(found)] = np.nan
    return found
