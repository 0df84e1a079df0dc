"""Turn the labels that recordings carry into the classes of an experiment."""

from collections.abc import Collection, Mapping

import numpy as np

from covey.data.spellings import is_among
from covey.errors import CoveyError, suggestion
from covey.text import folded, natural

ANY_OTHER = "*"


def check_classes(classes: Mapping[str, str], labels: Collection[str]) -> None:
    """Refuse an old label that the data lacks, which a catch-all would otherwise hide."""
    for old in classes:
        if old != ANY_OTHER and not is_among(old, labels):
            advice = suggestion(old, sorted(labels, key=natural))
            raise CoveyError(f"data.classes: no recording has the label {old!r}. {advice}")


def as_classes(labels: np.ndarray, classes: Mapping[str, str]) -> np.ndarray:
    """Each label's class.

    >>> as_classes(np.array(["fall", "sit"]), {"fall": "fall", "*": "other"}).tolist()
    ['fall', 'other']
    """
    distinct, codes = np.unique(labels, return_inverse=True)
    alike = {folded(old): new for old, new in classes.items()}
    renamed = [
        classes.get(old) or alike.get(folded(old)) or classes.get(ANY_OTHER, old)
        for old in distinct.tolist()
    ]
    return np.array(renamed)[codes]
