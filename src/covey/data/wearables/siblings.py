"""Find a data set's files, and tell which of them make one recording."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from covey.data.findings import Findings
from covey.data.patterns import Pattern, Source, find
from covey.errors import CoveyError, UnreadableError, listing, suggestion
from covey.experiment.data_settings import Data
from covey.folders import locate, plain_path

SENSOR = "sensor"


def chosen(data: Data, known: Sequence[str], default: Sequence[str]) -> list[str]:
    """Those of a data set's sensors that `data.sensors` names."""
    names = [sensor.name for sensor in data.sensors or ()] or list(default)
    for name in names:
        if name not in known:
            raise CoveyError(f"data.sensors has no {name!r}. {suggestion(name, known)}")
    return names


def axes(sensors: Sequence[str]) -> list[str]:
    """The channels of sensors that have three axes."""
    return [f"{sensor}_{axis}" for sensor in sensors for axis in "xyz"]


def find_data_set(folder: Path, pattern: str, data: Data, findings: Findings) -> list[Source]:
    """The files that match, at any depth. A number in a name loses the zeros in front of it."""
    if not folder.is_dir():
        raise CoveyError(f"data.path: {folder} is not a folder. Name the folder of recordings.")
    try:
        found = find(folder, Pattern(f"**/{pattern}"), findings)
    except CoveyError:
        raise CoveyError(
            f"data.format {data.format!r} reads files named like {pattern}, and {folder} has "
            "none. Point --data at the unpacked data set, or change data.format."
        ) from None
    findings.ignored = dict.fromkeys(findings.ignored, "it is not a recording")
    return [
        replace(it, fields={k: re.sub(r"^0+(?=\d+$)", "", v) for k, v in it.fields.items()})
        for it in found
    ]


def one_each(sources: list[Source], sensors: Sequence[str], findings: Findings) -> list[Source]:
    """For each recording, the file of its first sensor. One that lacks others fails when read."""
    order = [name.casefold() for name in sensors]
    firsts: dict[tuple[str, ...], Source] = {}
    wanted = [it for it in sources if it.fields[SENSOR].casefold() in order]
    if not wanted:
        seen = listing(sorted({it.fields[SENSOR] for it in sources}))
        raise CoveyError(f"data.sensors: no file is from {listing(sensors)}. There are {seen}.")
    for source in sources:
        if source.fields[SENSOR].casefold() not in order:
            findings.ignored[source.name] = "its sensor is not in data.sensors"
    for source in sorted(wanted, key=lambda it: order.index(it.fields[SENSOR].casefold())):
        fields = {key: value for key, value in source.fields.items() if key != SENSOR}
        rest = source.name.replace(source.fields[SENSOR], "")
        for name in sensors:
            rest = re.sub(re.escape(name), "", rest, flags=re.IGNORECASE)
        firsts.setdefault((rest, *fields.values()), replace(source, fields=fields))
    findings.files = len(firsts) + len(findings.skipped)
    return list(firsts.values())


def siblings(
    path: Path, pattern: str, sensors: Sequence[str], known: Sequence[str] = ()
) -> list[Path]:
    """Each sensor's file: `path` with that sensor's name where `pattern` has `{sensor}`.

    `path` may also be of a `known` sensor that is not read.
    """
    shapes = pattern.replace("\\", "/").split("/")
    found = []
    for sensor in sensors:
        parts = list(path.absolute().parts)
        for at in range(-min(len(shapes), len(parts)), 0):
            if SENSOR in Pattern(shapes[at]).fields:
                parts[at] = _renamed(plain_path(parts[at]), shapes[at], known or sensors, sensor)
        other = locate(Path(parts[0]), Path(*parts[1:]))
        if not other.is_file():
            raise UnreadableError(f"the file of its sensor {sensor}, {other.name}, is missing")
        found.append(other)
    return found


def _renamed(name: str, shape: str, sensors: Sequence[str], sensor: str) -> str:
    """A file to predict on need not fit the pattern, as long as it names its sensor."""
    names = "|".join(map(re.escape, sorted(sensors, key=len, reverse=True)))
    places = [it.span() for it in re.finditer(names, name, re.IGNORECASE)]
    if len(places) > 1:
        marked = Pattern(shape.replace(f"{{{SENSOR}}}", "\0"))
        places = [(a, b) for a, b in places if marked.readings(f"{name[:a]}\0{name[b:]}")]
    if len(places) != 1:
        raise UnreadableError(
            f"sensors are found by name, so {name} must name one of {listing(sensors)}"
        )
    return name[: places[0][0]] + sensor + name[places[0][1] :]
