"""Find recordings, and read their fields from their paths."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from covey.data.findings import Findings
from covey.data.spellings import Spellings, is_among
from covey.data.splits import SiteData
from covey.errors import CoveyError, listing, suggestion
from covey.experiment.data_settings import Data
from covey.folders import plain_path, walk
from covey.text import folded, natural, refuse_near_twins

_TOKEN = re.compile(r"(\{[^{}]*\}|\*\*/|\*)")


@dataclass(frozen=True)
class Source:
    """A file, its name within the data folder, and the fields in that name."""

    path: Path
    name: str
    fields: dict[str, str]


class Pattern:
    """A path with `{field}` parts, `*` for any text within a name, and `**/` for any folders.

    >>> Pattern("{label}/{person}_{trial}.dat").readings("walk/anna_b_07.DAT")
    [{'label': 'walk', 'person': 'anna_b', 'trial': '07'}]
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: list[str] = []
        tokens = _TOKEN.split(plain_path(text).replace("\\", "/").removeprefix("./"))
        greedy = "".join(map(self._expression, tokens))
        self._longest = re.compile(greedy, re.IGNORECASE)
        self._shortest = re.compile(greedy.replace("[^/]+)", "[^/]+?)"), re.IGNORECASE)

    def _expression(self, token: str) -> str:
        if token in ("*", "**/"):
            return "[^/]*" if token == "*" else "(?:[^/]+/)*"
        if "{" not in token and "}" not in token:
            return re.escape(token)
        name = token[1:-1].strip()
        if not (_TOKEN.fullmatch(token) and name.isidentifier()):
            raise CoveyError(f"data.pattern: {token} is not a field. Write a name, as in {{room}}.")
        if name in self.fields:
            return f"(?P={name})"
        self.fields.append(name)
        return f"(?P<{name}>[^/]+)"

    def without(self, key: str, name: str) -> str:
        """A matching name, with one field's text cut out."""
        found = self._longest.fullmatch(name)
        assert found
        return name[: found.start(key)] + name[found.end(key) :]

    def readings(self, name: str) -> list[dict[str, str]]:
        """The ways to read a name: none, one, or two if it is ambiguous.

        Of two readings, one that leaves more fields as plain numbers wins.
        """
        longest, shortest = self._longest.fullmatch(name), self._shortest.fullmatch(name)
        if not (longest and shortest):
            return []
        one, other = longest.groupdict(), shortest.groupdict()
        lead = sum(map(str.isdigit, one.values())) - sum(map(str.isdigit, other.values()))
        return [one] if one == other or lead > 0 else [other] if lead < 0 else [one, other]


def find(folder: Path, pattern: Pattern, findings: Findings) -> list[Source]:
    """The files that match, in a fixed order. All others are noted in `findings`."""
    if not folder.is_dir():
        raise CoveyError(f"data.path: {folder} is not a folder. Name the folder of recordings.")
    return matching((file.path for file in walk(folder)), folder, pattern, findings)


def matching(
    paths: Iterable[Path], folder: Path, pattern: Pattern, findings: Findings
) -> list[Source]:
    """The same, among given files of a folder."""
    sources = []
    for path in paths:
        name = plain_path(path.relative_to(folder).as_posix())
        match pattern.readings(name):
            case []:
                findings.ignored[name] = "it does not match data.pattern"
            case [fields]:
                sources.append(Source(path, name, fields))
            case [one, other]:
                key = next(key for key in one if one[key] != other[key])
                findings.skipped[name] = (
                    f"its name is ambiguous: {key} could be {one[key]!r} or {other[key]!r}; "
                    "rename it or change data.pattern"
                )
    findings.files = len(sources) + len(findings.skipped)
    if not findings.files:
        seen = f"It holds {listing(findings.ignored, 3)}" if findings.ignored else "It is empty"
        raise CoveyError(
            f"data.pattern {pattern.text!r} matches no file in {folder}. {seen}. "
            "Change data.pattern to fit the names, or point --data at the right folder."
        )
    return sorted(sources, key=lambda source: natural(source.name))


def choose(
    sources: list[Source], only: Mapping[str, list[str]], findings: Findings, data: Data
) -> list[Source]:
    """The files whose fields have the values that `data.only` lists."""
    check_only(only, {key: {source.fields[key] for source in sources} for key in only}, data)
    chosen = [it for it in sources if all(is_among(it.fields[key], only[key]) for key in only)]
    if sources and not chosen:
        raise CoveyError("data.only: no file has all of these values together.")
    findings.files = len(chosen) + len(findings.skipped)
    return chosen


def check_only(only: Mapping[str, list[str]], seen: Mapping[str, set[str]], data: Data) -> None:
    """Refuse a value of `data.only` that the data lacks, unless that is only one site's."""
    for key, wanted in () if isinstance(data, SiteData) else only.items():
        for value in wanted:
            if not is_among(value, seen[key]):
                advice = suggestion(value, sorted(seen[key], key=natural)) if seen[key] else ""
                raise CoveyError(f"data.only: no data has {key} = {value!r}. {advice}".strip())


def respelled(sources: list[Source], fields: Iterable[str]) -> list[Source]:
    """With one spelling of `Kitchen` and `kitchen` in these fields."""
    for key in fields:
        if new := Spellings().changes(source.fields[key] for source in sources):
            sources = [
                replace(it, fields=it.fields | {key: new[old]})
                if (old := it.fields[key]) in new
                else it
                for it in sources
            ]
    return sources


def check_spelling(sources: list[Source], fields: list[str]) -> None:
    """Refuse `p1.` beside `p1`, which would put one person on both sides of a split."""
    for key in fields:
        refuse_near_twins((source.fields[key] for source in sources), f"{key} in the paths")


def meanings(sources: Iterable[Source]) -> dict[str, list[Source]]:
    """The files that a table's cell may mean, by its `folded` text.

    It may leave out the folders and the file's ending.
    """
    found = defaultdict(list)
    for source in sources:
        path = PurePosixPath(folded(source.name))
        tails = {"/".join(path.parts[start:]) for start in range(len(path.parts))}
        for spelling in tails | {tail.removesuffix(path.suffix) for tail in tails}:
            found[spelling].append(source)
    return dict(found)
