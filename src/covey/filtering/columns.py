"""Which columns of a table hold the readings."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

from covey.data.tables.headings import is_word
from covey.errors import CoveyError
from covey.experiment.data_settings import Data
from covey.filtering.settings import MOST_CHANNELS
from covey.text import plain_name

_SPAN = r"([1-9][0-9]{0,5})(?:-([1-9][0-9]{0,5}))?"
_SPANS = re.compile(rf"{_SPAN}(?:, ?{_SPAN})*")
_ADVICE = {
    r"Change the setting that names it, or map .*": "Check --value and --device. Without a header, "
    "give the columns' numbers, from 1.",
    r"data\.(decimal|encoding|sheet)\b": r"--\1",
}


@dataclass(frozen=True)
class Layout:
    """Columns go by name; or, in a table without a header, by number from 1, as in `1-3,18`."""

    values: Sequence[str]
    device: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if not self.values:
            raise CoveyError("Name the column of readings with --value.")
        if (self.decimal or "point").lower() not in ("point", "comma"):
            raise CoveyError(f"--decimal is {self.decimal!r}, but must be 'point' or 'comma'.")
        try:
            codecs.encode("", self.encoding or "utf-8").decode(self.encoding or "utf-8")
        except (LookupError, TypeError, AttributeError):
            raise CoveyError(f"--encoding: {self.encoding!r} is no text encoding.") from None

    def channels(self, header: bool) -> tuple[str, ...]:
        """The value columns, with ranges written out."""
        if not (header or positional(self)):
            raise CoveyError("Without a header, give the columns' numbers, from 1.")
        found = list(self.values) if header else _numbers(",".join(self.values))
        keys = [plain_name(it) for it in [*found, *filter(None, [self.device])]]
        if len(set(keys)) < len(keys):
            raise CoveyError("A column is named twice in --value and --device. Name each once.")
        return tuple(found)

    def needed(self, header: bool) -> list[str]:
        """The names that the header must have."""
        return [*self.values, *filter(None, [self.device])] if header else []

    def settings(self, header: bool) -> Data:
        """As the readers of tables take them."""
        return Data.model_construct(
            header=header,
            decimal=cast(Any, self.decimal and self.decimal.lower()),
            encoding=self.encoding,
            sheet=[self.sheet] if self.sheet else None,
        )

    def header_in(self, first: Sequence[str], name: str) -> bool:
        """Whether numbered columns have a header, by the first row: no, or it is not clear."""
        cells = [cell.strip() for cell in first]
        chosen = [cells[int(it) - 1] for it in self.channels(False) if int(it) <= len(cells)]
        words = any(map(is_word, chosen))
        named = [it for it in cells if it.isdecimal()]
        counts = [[str(it + start) for it in range(len(named))] for start in (0, 1)]
        if words or (named in counts and set(self.values) <= set(named)):
            raise CoveyError(
                f"The first row of {name} looks like a header. If it is one, give the columns' "
                "names and --header; if not, add --no-header."
            )
        return False


def positional(layout: Layout) -> bool:
    """Whether every column is given as a number or a range."""
    return all(_SPANS.fullmatch(it) for it in layout.needed(True))


@contextmanager
def as_options() -> Iterator[None]:
    """The readers' messages name an experiment's settings; here those are options."""
    try:
        yield
    except CoveyError as error:
        message = str(error)
        for old, new in _ADVICE.items():
            message = re.sub(old, new, message)
        raise CoveyError(message) from None


def _numbers(spans: str) -> list[str]:
    found: list[str] = []
    for first, last in re.findall(_SPAN, spans):
        if not 0 <= int(last or first) - int(first) < MOST_CHANNELS:
            raise CoveyError(f"--value {first}-{last} must rise, over at most {MOST_CHANNELS}.")
        found += map(str, range(int(first), int(last or first) + 1))
    return found
