"""Whose each image is: by the table or the path's field, the DICOM header, or the file's name."""

import re
import unicodedata
from collections.abc import Sequence

from covey.data.images.catalogue import PATIENT
from covey.data.patterns import Source

_WORD = r"(?:patient|person|subject|subj|sub|case|pid|pat|pt)[-_ ]?(?:id[-_ ]?)?"
_IN_NAME = re.compile(rf"(?i)(?<![a-z]){_WORD}\d+")
_WHOLE = re.compile(rf"(?i){_WORD}[a-z]?\d[\w-]*|p[-_ ]?\d+")
# What anonymisers and spreadsheets write for an id that is not known.
_NOBODY = {"", "-", "?", "n/a", "na", "nan", "none", "null", "unknown", "removed", "anon"}
_NOBODY |= {"anonymous", "anonymized", "anonymised"}


def is_patient(name: str) -> bool:
    """Whether a folder is named like a patient.

    >>> [is_patient(name) for name in ("patient_07", "P12", "sub-01", "pituitary", "subtype1")]
    [True, True, True, False, False]
    """
    return bool(_WHOLE.fullmatch(name))


def plain_id(text: str) -> str:
    """One spelling of an id, since a spreadsheet drops zeros and people change case.

    >>> plain_id("P007 ") == plain_id("p7"), plain_id("Anonymous")
    (True, '')
    """
    text = unicodedata.normalize("NFKC", text).strip().casefold().removesuffix(".0")
    return "" if text in _NOBODY else re.sub(r"(?<!\d)0+(?=\d)", "", text)


def identify(
    sources: Sequence[Source], in_headers: Sequence[str], guessed: bool
) -> tuple[list[str], list[str]]:
    """Each image's patient, or "", and in words where the ids came from.

    Args:
        guessed: Whether the patient field may really be a study or a series, of which a patient
            has several. The headers then know better, unless an anonymiser made them all alike.
    """
    found, origins = [], dict[str, None]()
    by_header = guessed and len(set(in_headers) - {""}) > 1
    for source, in_header in zip(sources, in_headers, strict=True):
        patient = plain_id(source.fields.get(PATIENT, ""))
        if patient and not (by_header and in_header):
            origins["the patient field"] = None
        elif patient := in_header:
            origins["the DICOM headers"] = None
        elif named := _IN_NAME.search(source.name.rpartition("/")[2]):
            patient, origins["the file names"] = plain_id(named[0]), None
        found.append(patient)
    return found, list(origins)
