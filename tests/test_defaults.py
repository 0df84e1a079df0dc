"""Where a guess or a default could leak, Covey asks or withholds."""

import pytest
from pictures import loaded, tree

from covey import CoveyError


def outer(names):
    return tree(*(f"{name}/{label}" for name in names for label in ("cat", "dog")), each=4)


@pytest.mark.parametrize(
    "names", [["anna", "ben", "carla", "dmitri", "emeka", "farah"], ["Anna Berg", "ben_okafor"]]
)
def test_outer_folders_that_may_be_people_are_not_taken_for_sites(names):
    with pytest.raises(CoveyError, match="outer folders could be sites or patients") as refusal:
        loaded(outer(names))
    assert names[0] not in str(refusal.value)


@pytest.mark.parametrize("names", [["leeds", "york"], ["North Wing", "St Mary"], [*"abcdef"]])
def test_a_few_outer_folders_or_those_named_like_places_are_sites(names):
    assert list(loaded(outer(names)).clients) == names
