"""From bytes to text, and the form in which names are compared."""

import unicodedata

from covey.errors import CoveyError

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
