"""From bytes to text, and the forms in which names are compared and sorted."""

import re
import unicodedata
from collections.abc import Iterable

from covey.errors import CoveyError, SpellingError

SET_ENCODING = 'Save it as UTF-8, or set data.encoding, such as "cp1252" or "utf-16".'


def decoded(
    content: bytes, name: str, encoding: str | None = None, advice: str = SET_ENCODING
) -> str:
    """A file's text, in UTF-8 unless another encoding is stated."""
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeError:
        raise undecodable(name, encoding, advice) from None
    if "\0" in text:
        raise undecodable(name, encoding, advice)
    return text.removeprefix("\ufeff")


def undecodable(name: str, encoding: str | None, advice: str = SET_ENCODING) -> CoveyError:
    """The error for what is not text in that encoding."""
    return CoveyError(f"{name} is not {encoding or 'UTF-8'} text. {advice}")


def folded(name: str) -> str:
    """The same for names that differ only in letter case, spacing or how accents are stored.

    >>> folded(" Salle  de SE\\u0301JOUR") == folded("salle de s\\u00e9jour")
    True
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def plain_name(name: str) -> str:
    """The form in which column names are compared.

    >>> plain_name(" Dry_Bulb ") == plain_name("drybulb")
    True
    """
    return "".join(unicodedata.normalize("NFKC", name).replace("_", " ").split()).casefold()


def refuse_near_twins(values: Iterable[str], what: str) -> None:
    """`Fall` beside `fall` is one thing typed twice, or two things; only the user knows which."""
    seen: dict[str, str] = {}
    for value in values:
        plain = unicodedata.normalize("NFKC", value).strip().rstrip(".").casefold()
        if (twin := seen.setdefault(plain, value)) != value:
            raise SpellingError(
                f"The {what} is spelled both {twin!r} and {value!r}. If they are the same, rename "
                "one to match; if not, give them clearly different names."
            )


def natural(name: int | str) -> list[tuple[int, str]]:
    """A sort key that puts `p2` before `p10`."""
    if isinstance(name, int):
        return [(name, "")]
    parts = re.findall(r"([0-9]{1,18})|([^0-9]+)", name)
    return [(int(digits) if digits else 10**18, text) for digits, text in parts] + [(-1, name)]
