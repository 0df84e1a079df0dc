"""The traps in the public image sets."""

import csv
from collections import Counter

import numpy as np
import pytest
from pictures import loaded, sizes

from covey.data.images.decoding import decode
from covey.errors import UnreadableError
from covey.experiment.image_settings import Images

pytestmark = pytest.mark.acceptance


def test_copies_among_the_brain_scans(public):
    found = loaded(public / "brain_tumor_mri")
    counts = Counter("exact" in why for why in found.findings.left_out.values())
    assert counts[True] == 216 and 230 < counts[False] < 260
    assert sizes(found)["test"] == 1311 - counts.total()
    assert len(found.findings.ignored) == 1


def test_chest_x_rays_are_all_different_and_get_a_validation_set(public):
    counts = sizes(loaded(public / "chest_xray_pneumonia"))
    assert counts["test"] == 624 and 400 < counts["validation"] < 700


def test_medmnist_in_floats(public):
    found = loaded(public / "medmnist/breastmnist.npz", images__copies="keep")
    assert sizes(found) == {"train": 546, "validation": 78, "test": 156}


def test_awkward_files(public):
    folder, read = public / "awkward_originals", {}
    for row in csv.DictReader((folder / "MANIFEST.csv").read_text().splitlines()):
        path = folder / row["path"]
        if row["decodes"] == "no":
            with pytest.raises(UnreadableError):
                decode(path, Images())
        else:
            read[path.stem] = decode(path, Images()).pixels.astype(int)
            assert read[path.stem].std() > 1, path
    for turn in (6, 8):
        assert np.abs(read[f"hopper_orientation_{turn}"] - read["hopper_orientation_3"]).mean() < 4
