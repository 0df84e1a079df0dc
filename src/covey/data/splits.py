"""Set test and validation data aside, each client for itself."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from xxhash import xxh3_64_hexdigest

from covey.data.samples import TEST, TRAIN, VALIDATION, Samples
from covey.data.spellings import is_among
from covey.errors import CoveyError, EmptyHoldoutError, listing, suggestion
from covey.experiment.data_settings import Data
from covey.experiment.split_settings import Split
from covey.randomness import derive, derive_each
from covey.text import natural

LEFT_OUT = -1

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(
        ("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), VALIDATION
    ),
    **dict.fromkeys(("test", "testing"), TEST),
}
_PADDING = re.compile(r"^seg[-_ ]|[-_ ]?(set|data|dataset|images|imgs|split|labels)$")


class SiteData(Data):
    """The data settings of one real site, which need not have every value of `only`."""


class SiteSplit(Split):
    """A split as one real site applies it, which may hold all that is held out, or none of it."""


def draw(
    names: Sequence[str], labels: Sequence[object], seed: int, split: Split, testing: bool
) -> np.ndarray:
    """Give each named unit a side, with every label shared out in the same proportions.

    The test units, drawn only if `testing`, do not depend on the validation share. If the split is
    not stratified, each unit's side follows from its own name alone.
    """
    side = np.full(len(names), TRAIN)
    test = (1 / split.folds if split.folds else split.test) * testing
    validation = (split.validation or 0) / (1 - test)
    for code, purpose, share in ((TEST, "test", test), (VALIDATION, "validation", validation)):
        if share and split.stratified is False:
            coins = derive_each(seed, purpose, names) / 2**63
            low = share * (split.fold - 1) if code == TEST and split.fold else 0
            side[(side == TRAIN) & (low <= coins) & (coins < low + share)] = code
        elif share and len(free := np.flatnonzero(side == TRAIN).tolist()):
            rank = {label: derive(seed, purpose, str(label)) for label in set(labels)}
            within = derive_each(seed, purpose, [names[unit] for unit in free])
            by_label = np.array([rank[labels[unit]] for unit in free])
            free = [free[at] for at in np.lexsort((within, by_label))]
            # Every (1 / share)-th unit of the list, from a random start.
            start = derive(seed, purpose, "offset", names[free[0]])
            if code == TEST and split.folds:
                taken = (np.arange(len(free)) + start % split.folds) % split.folds + 1 == split.fold
            else:
                taken = np.diff(np.floor(start / 2**63 + share * np.arange(len(free) + 1))) > 0
            side[np.array(free)[taken]] = code
    return side


def share_in_words(split: Split) -> str:
    """How much is tested on."""
    return f"fold {split.fold} of {split.folds}" if split.folds else f"{split.test * 100:g}%"


def commonest(labels: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """The label of most of each unit's rows, where units are numbered from 0.

    >>> commonest(np.array(list("abba")), np.array([0, 0, 0, 1])).tolist()
    ['b', 'a']
    """
    names, codes = np.unique(labels, return_inverse=True)
    cells, counts = np.unique(unit * len(names) + codes, return_counts=True)
    cells = cells[np.argsort(-counts, kind="stable")]
    return names[cells[np.unique(cells // len(names), return_index=True)[1]] % len(names)]


def unit_names(client: str, samples: Samples, split: Split) -> list[str]:
    """A name for each recording or row. Unless stratified, it does not depend on the other rows."""
    first, _ = samples.units()
    if split.stratified is not False:
        return [f"{client}/{row}" for row in first]
    if samples.recording is not None:
        return [f"{client}/{number}" for number in samples.recording[first]]
    if not isinstance(samples.x, dict):
        raise CoveyError(
            "A Dataset that is read on demand has no fixed rows to split by. Pass test= and "
            "validation= yourself."
        )
    columns = [*samples.x.values()]
    return [xxh3_64_hexdigest(b"".join(it[row].tobytes() for it in columns)) for row in first]


def by_time(spans: np.ndarray, test: float, validation: float) -> np.ndarray:
    """Test on the end of a series, and validate on what comes just before.

    Args:
        spans: Each sample's start and end, as `[samples, 2]`. One across a boundary is left out.
    """
    begin, length = spans.min(), np.ptp(spans)
    edges = np.round(begin + length * np.array([1 - test - validation, 1 - test]))
    first = np.searchsorted(edges, spans[:, 0], side="right")
    last = np.searchsorted(edges, spans[:, 1], side="left")
    return np.where(first == last, first, LEFT_OUT)


def held_out(fields: Sequence[Mapping[str, str]], split: Split) -> np.ndarray:
    """Test on the units that have every held-out field; train on those that have none."""
    matches = np.array(
        [[is_among(unit[key], it) for key, it in (split.holdout or {}).items()] for unit in fields]
    )
    return np.where(matches.all(axis=1), TEST, np.where(matches.any(axis=1), LEFT_OUT, TRAIN))


def values(fields: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """The values that each field takes."""
    keys = fields[0] if fields else ()
    return {key: sorted({unit[key] for unit in fields}, key=natural) for key in keys}


def check_holdout(fields: Sequence[Mapping[str, str]], split: Split) -> None:
    """Refuse a held-out field or value that the data lacks."""
    for key, values in (split.holdout or {}).items():
        if key not in fields[0]:
            raise CoveyError(
                f"split.holdout: there is no field {key!r}. {suggestion(key, fields[0])}"
            )
        known = sorted({unit[key] for unit in fields}, key=natural)
        for value in values:
            if not is_among(value, known) and not isinstance(split, SiteSplit):
                raise CoveyError(
                    f"split.holdout: no data has {key} = {value!r}. {_advice(value, known)}"
                )
    if TEST not in held_out(fields, split) and not isinstance(split, SiteSplit):
        raise EmptyHoldoutError("split.holdout: no data has all of these values together.")


def _advice(value: str, known: list[str]) -> str:
    """The nearest spelling of a number is another number, so list those instead."""
    return f"It has {listing(known)}." if any(map(str.isdigit, value)) else suggestion(value, known)


def named(spelling: str) -> int | None:
    """The side that a folder such as `Training`, `val` or `test_set` stands for, if any."""
    return _SPELLINGS.get(_PADDING.sub("", spelling.strip().lower()))


def given(spelling: str, name: str) -> int:
    """The same, for a value that must be one."""
    if (side := named(spelling)) is None:
        raise CoveyError(f"{name}: {spelling!r} is not a split. {suggestion(spelling, _SPELLINGS)}")
    return side
