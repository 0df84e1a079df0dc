"""What a folder's name suggests that it stands for."""

import re
from collections.abc import Iterable

_PLAIN = {"images", "image", "imgs", "img", "data", "dicom", "png", "jpg", "jpeg", "tiff"}
_SITE = re.compile(r"(?i)(?<![a-z])(site|hospital|clinic|cent(er|re)|client|device|institut)")
_CLASS = re.compile(
    r"(ab)?normal|healthy|benign|malignant|controls?|pos(itive)?|neg(ative)?|yes|no|diseased"
    r"|(non?)?(tumou?r|cancer|covid(19)?)|pneumonia|(class|label|grade|stage)\d+"
)


def spelling(name: str) -> str:
    """A name without what people type differently from one day to the next.

    >>> spelling("No_Tumor "), spelling("COVID-19"), spelling("HER2-")
    ('notumor', 'covid19', 'her2-')
    """
    return re.sub(r"[\s_]|(?<=\w)-(?=\w)", "", name.casefold())


def is_plain(name: str) -> bool:
    """Whether a folder's name says only that it holds images."""
    return name.lower() in _PLAIN


def are_sites(names: Iterable[str]) -> bool:
    """Whether all are named like sites."""
    return all(map(_SITE.search, names))


def has_class(names: Iterable[str]) -> bool:
    """Whether any is named like a class."""
    return any(_CLASS.fullmatch(spelling(name)) for name in names)
