"""Where a guess or a default could leak, Covey asks or withholds."""

import numpy as np
import pandas as pd
import pytest
from pictures import loaded, tree

from covey import CoveyError, load
from covey.data.loading import load_clients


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


@pytest.mark.parametrize("name", ["Patient ID", "subject"])
def test_a_tables_patient_is_on_one_side_and_is_no_feature(name):
    ids = np.arange(200) % 40
    pd.DataFrame({name: ids, "age": 20 + ids, "ill": ids % 2}).to_csv("visits.csv", index=False)
    data = {"format": "table", "path": "visits.csv", "client": []}
    found = load_clients(load({"data": data, "columns": {"label": "ill"}}), {}, 1)
    assert found.experiment.columns.features == ["age"]
    ages = [set(it.x["x"].ravel()) for it in found.clients["all"].values()]
    assert len(ages) == 3 and sum(map(len, ages)) == 40
