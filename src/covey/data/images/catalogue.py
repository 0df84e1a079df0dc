"""What a data set says about its images, before any is opened."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import prod

from covey import limits
from covey.data.images.decoding import Decoded, decode
from covey.data.patterns import Source
from covey.errors import CoveyError, UnreadableError
from covey.experiment.image_settings import Images

LABEL, SITE, PATIENT, SPLIT = "label", "site", "patient", "split"

_CHUNK, _CHUNK_BYTES = 64, 1 << 21

Reader = Callable[[list[Source], Images, int], Iterator[Decoded | str]]
"""Yields each source's image in turn, or the reason why it cannot be used."""


def read_files(sources: list[Source], settings: Images, threads: int) -> Iterator[Decoded | str]:
    """The reader of image files. Pillow's decoders run in parallel on threads."""

    def attempt(source: Source) -> Decoded | str:
        try:
            return decode(source.path, settings)
        except UnreadableError as error:
            return str(error)

    def chunk(start: int) -> list[Decoded | str]:
        return [attempt(source) for source in sources[start : start + step]]

    step = min(_CHUNK, _CHUNK_BYTES // prod(settings.shape) + 1)
    starts, ahead = range(0, len(sources), step), 2 * threads
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(starts), ahead):  # so that the set is never all in memory
            for done in pool.map(chunk, starts[first : first + ahead]):
                yield from done


@dataclass(frozen=True)
class Catalogue:
    """The images of a data set. All have the same fields, and one that is not known is empty.

    Attributes:
        layout: How the data was understood, in a sentence that names no file.
        guessed: Whether folders were taken for patients only because they are many.
    """

    sources: list[Source]
    layout: str
    read: Reader = read_files
    guessed: bool = False


def in_words(keys: list[str]) -> str:
    """Fields, for a sentence.

    >>> in_words(["split", "site", "label"])
    'split, site and class'
    """
    *others, last = ("class" if key == LABEL else key for key in keys)
    return f"{', '.join(others)} and {last}" if others else last


def check_count(images: int) -> None:
    """Refuse a set past the limit."""
    if images > limits.IMAGES:
        raise CoveyError(f"data.path holds over {limits.IMAGES:,} images, the limit. Use a part.")
