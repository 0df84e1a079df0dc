"""Tell from the channels' names which are the three axes of a sensor."""

import re
from collections.abc import Sequence

from covey.errors import CoveyError, listing
from covey.experiment.signal_settings import Signal

_AXIS = r"(?<![a-z]){0}(?![a-z])|{0}(?= *(?:[(\[].*)?$)"  # on its own, or last but for a unit
_ACCELEROMETER = re.compile(r"acc|(?<![a-z])a(?![a-z/])")
_WITHOUT_GRAVITY = re.compile(r"linear|lin_?acc|user|body")


def with_triads(signal: Signal, channels: Sequence[str]) -> Signal:
    """Fill in `triads` for the steps that need them."""
    if not (signal.gravity or signal.orientation) or signal.triads:
        return signal
    devices = _devices([name.casefold() for name in channels])
    if not devices:
        raise CoveyError(
            f"signal.{'gravity' if signal.gravity else 'orientation'} needs an accelerometer, and "
            f"none of these is named like one: {listing(channels)}. Give the number of its x "
            "channel, as in signal.triads = [[1]], or switch the step off."
        )
    return signal.model_copy(update={"triads": devices})


def _devices(names: list[str]) -> list[list[int]]:
    """Each accelerometer's first channel, then those of the other sensors on its device.

    >>> _devices(["gx", "gy", "gz", "pulse", "ax", "ay", "az"])
    [[5, 1]]
    """
    devices: dict[int, list[int]] = {}
    words: dict[int, set[str]] = {}
    for at in range(len(names) - 2):
        cut = [re.subn(_AXIS.format(axis), "", names[at + n]) for n, axis in enumerate("xyz")]
        if len(set(cut)) == 1 and cut[0][1]:
            stem = cut[0][0]
            words[at + 1] = set(re.findall(r"[a-z]+|\d+", re.split(r"[(\[]", stem)[0]))
            if _ACCELEROMETER.search(stem) and not _WITHOUT_GRAVITY.search(stem):
                devices[at + 1] = [at + 1]
    for other in sorted(words.keys() - devices.keys()) if devices else ():
        # The one with most words in common, such as "wrist"; of those, the nearest before it.
        merits = {
            it: (len(words[it] & words[other]), it < other, -abs(it - other)) for it in devices
        }
        devices[max(devices, key=merits.__getitem__)].append(other)
    return list(devices.values())
