"""RealWorld HAR (Sztyler and Stuckenschmidt, 2016): a file for each sensor, activity and position.

They may be loose, or in the release's zip files, some of which hold further zip files.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from covey import limits
from covey.data.archives import fault_of
from covey.data.content import read_content
from covey.data.findings import Findings
from covey.data.patterns import Source
from covey.data.recording import Recording
from covey.data.spellings import is_among
from covey.data.wearables import Fields, siblings, text
from covey.data.wearables.fusion import end_to_end, fuse
from covey.data.wearables.streams import stream
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.signal_settings import Signal
from covey.folders import is_stray, locate

PARTS = ("position", "part")
_SENSORS = {"acc": "acc", "gyr": "gyroscope", "mag": "magneticfield"}  # and their long names
_NAME = re.compile(
    r"(?P<sensor>[a-z]+)_(?P<label>[a-z]+)(?:_(?P<part>\d+))?"
    r"_(?:csv\.zip|(?P<position>[a-z]+)\.csv)"
)
_COLUMNS = ("attrtime", "attrx", "attry", "attrz")
_PERSON = re.compile(r"proband0*(\d+)", re.IGNORECASE)

Members = dict[tuple[str, str], Callable[[], bytes]]
"""By position and part, the way to read a table."""


def fields(data: Data) -> list[str]:
    """Some activities were recorded in several parts."""
    return ["person", "label", *PARTS]


def channels(data: Data) -> list[str]:
    """Three axes of each sensor."""
    return siblings.axes(_sensors(data))


def sources(folder: Path, data: Data, findings: Findings) -> list[Source]:
    """One for each position. A table that lies both loose and in its zip file counts once."""
    each: dict[tuple[str, ...], Source] = {}
    lead = _sensors(data)[0]
    for source in siblings.find_data_set(folder, "*_*", data, findings):
        found = _NAME.fullmatch(source.path.name.casefold())
        if not found or _short(found["sensor"]) != lead:
            continue
        person = ["unnamed", *_PERSON.findall(str(source.path.absolute()))][-1]
        try:
            for position, part in _members(source.path):
                own = {"person": person, "label": found["label"]}
                own |= {"position": position, "part": part}
                name = source.name if found["position"] else f"{source.name}#{position}_{part}"
                each.setdefault(tuple(own.values()), Source(source.path, name, own))
        except UnreadableError as error:
            findings.skipped[source.name] = str(error)
    findings.files, findings.ignored = len(each) + len(findings.skipped), {}
    if not findings.files:
        raise CoveyError(
            f"data.format 'realworld' reads files named like {lead}_walking_csv.zip or "
            f"{lead}_walking_chest.csv, and {folder} has none. Point --data at the data set."
        )
    return list(each.values())


def files(path: Path, data: Data) -> list[Path]:
    """The same activity's file of each sensor. Unpacked zip files' folders are named likewise."""
    own, _, rest = path.name.partition("_")
    if _short(own) not in _SENSORS:
        raise UnreadableError("its name must begin with its sensor, as acc_walking_chest.csv does")
    found, folder = [], path.absolute().parent
    for sensor in _sensors(data):
        outer, inner = (
            re.sub(rf"(?i)^{_short(own)}_", f"{sensor}_", it.name) for it in (folder.parent, folder)
        )
        places = [
            locate(it, f"{name}_{rest}")
            for it in (
                folder,
                locate(folder.parent, inner),
                locate(folder.parent.parent, Path(outer, inner)),
            )
            for name in (sensor, _SENSORS[sensor])
        ]
        if not (there := [place for place in places if place.is_file()]):
            raise UnreadableError(f"the file of its sensor {sensor}, {sensor}_{rest}, is missing")
        found.append(there[0])
    return found


def label_files(path: Path) -> list[Path]:
    """The label is in the name."""
    return []


def read(files: list[Path], data: Data, signal: Signal, fields: Fields | None) -> Recording:
    """One position. To predict on a zip file, each position that the model was trained on."""
    sensors = dict(zip(_sensors(data), map(_members, files), strict=True))

    def fused(key: tuple[str, str]) -> Recording:
        streams = {}
        for sensor, members in sensors.items():
            if key not in members:
                raise UnreadableError(f"the file of its sensor {sensor} has no {key[0]}")
            streams[sensor] = _stream(members[key](), f"{sensor} at the {key[0]}", data)
        return fuse(streams, signal)

    if fields:
        return fused((fields["position"], fields["part"]))
    keys = sorted(set.intersection(*map(set, sensors.values())))
    wanted = (data.only or {}).get("position")
    if not (keys := [key for key in keys if not wanted or is_among(key[0], wanted) or not key[0]]):
        raise UnreadableError("it has no position that the model knows with every sensor")
    return end_to_end([fused(key) for key in keys], 1 / signal.rate)


def _sensors(data: Data) -> list[str]:
    return siblings.chosen(data, list(_SENSORS), ["acc", "gyr"])


def _short(sensor: str) -> str:
    return next((k for k, long in _SENSORS.items() if long == sensor.casefold()), sensor.casefold())


def _members(path: Path) -> Members:
    found = _NAME.fullmatch(path.name.casefold())
    position, part = (found["position"], found["part"] or "1") if found else ("", "1")
    if path.suffix.casefold() != ".zip":
        return {(position, part): partial(read_content, path)}
    if not (members := dict(_zipped(read_content(path), path.name, part, nested=False))):
        raise UnreadableError(f"{path.name} holds no table named like acc_walking_chest.csv")
    return members


def _zipped(
    content: bytes, name: str, part: str, nested: bool
) -> Iterator[tuple[tuple[str, str], Callable[[], bytes]]]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise UnreadableError(f"{name} is not a whole zip file") from None
    if fault := fault_of(archive, limits.RECORDING_BYTES):
        raise UnreadableError(f"{name} {fault}")
    for member in archive.infolist():
        path = PurePosixPath(member.filename)
        if (found := _NAME.fullmatch(path.name.casefold())) and not any(map(is_stray, path.parts)):
            if found["position"]:
                key = found["position"], found["part"] or part
                yield key, partial(_unpacked, archive, member)
            elif not nested:
                yield from _zipped(
                    _unpacked(archive, member), path.name, found["part"] or "1", True
                )


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > limits.ZIP_MEMBER_BYTES:
        raise UnreadableError(
            f"{member.filename} unpacks to over {limits.size(limits.ZIP_MEMBER_BYTES)}"
        )
    try:
        with archive.open(member) as file:  # without a size, it would unpack past the stated one
            return file.read(member.file_size)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError):
        raise UnreadableError(f"{member.filename} is damaged or locked in its zip file") from None


def _stream(content: bytes, name: str, data: Data) -> Recording:
    """As released, the columns are a row number, Unix milliseconds, and x, y and z."""
    found = text.Numbers(content, name, data)
    named = set(_COLUMNS) <= set(found.header)
    table = found.columns(_COLUMNS) if named else found.rows(5)[:, 1:]
    return stream(table[:, 0] / 1000, table[:, 1:], name)
