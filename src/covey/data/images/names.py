"""What a folder's name suggests that it stands for."""

import re
from collections.abc import Collection, Iterable

_PLAIN = {"images", "image", "imgs", "img", "data", "dicom", "png", "jpg", "jpeg", "tiff"}
_SITE = re.compile(r"(?i)(?<![a-z])(site|hospital|clinic|cent(er|re)|client|device|institut)")
_PLACE = re.compile(
    r"(?i)(?<![a-z])(north|south|east|west|central|general|royal|univ|klinik|st|lab|ward|region"
    r"|scanner|cohort|node)(ern|ersity)?(?![a-z])"
)
_TWO_WORDS = re.compile(r"[^\W\d_]{2}[ _,.^-]+[^\W\d_]{2}|[a-z][A-Z]")
_FEW = 5  # folders, which are too few to be a study's patients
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


def may_be_people(names: Collection[str]) -> bool:
    """Whether folders that each hold the classes could be named after people, and not places.

    >>> [may_be_people(it) for it in (["leeds", "york"], ["Ann Lee", "Bo Chen"], "uvwxyz")]
    [False, True, False]
    """
    unclear = [it for it in names if len(it) > 1 and not (_SITE.search(it) or _PLACE.search(it))]
    if 2 * len(unclear) <= len(names):
        return False
    return len(names) > _FEW or 2 * sum(map(bool, map(_TWO_WORDS.search, unclear))) > len(names)


def has_class(names: Iterable[str]) -> bool:
    """Whether any is named like a class."""
    return any(_CLASS.fullmatch(spelling(name)) for name in names)
