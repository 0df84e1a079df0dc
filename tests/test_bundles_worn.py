"""Bundles of the public wearable formats predict as their runs do, and watch as they predict."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import run

import covey
from covey.errors import CoveyError

READINGS = np.random.default_rng(0).normal(size=(640, 23)).round(3)


def checked(data, file, stream):
    """The bundle, once it has given the run's windows from the file and from the stream."""
    signal = {"features": "statistics", "gravity": True}
    settings = {"data": data | {"cache": False}, "signal": signal, "split": {"kind": "none"}}
    result = run(settings | {"rounds": 1, "scaling": {"inputs": "standard"}}, data="data")
    bundle = covey.export(result, "bundle")
    expected = [it.confidence for it in covey.predict(result, file, windows=True)]
    events = covey.watch(bundle, stream, follow=False, windows=True)
    assert len(set(expected)) == 9
    for found in (
        covey.predict(bundle, file, windows=True),
        [event for event in events if event.event == "window"],
    ):
        assert [it.confidence for it in found] == pytest.approx(expected, abs=1e-4)
    return bundle


def save(name, rows, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(name, rows, "%.13g", comments="", **options)
    return name


def joined(*sensors):
    header = ",".join(f"{sensor}_{axis}" for sensor in sensors for axis in "xyz")
    return save("stream.csv", READINGS[:, :6], delimiter=",", header=header)


def test_mhealth():
    save("data/mHealth_subject1.log", np.c_[READINGS, np.repeat([1, 4], 320)], delimiter="\t")
    file = "data/mHealth_subject1.log"
    checked({"format": "mhealth", "channels": ["arm_acc", "chest_acc"]}, file, file)


def test_uci_har_and_the_advice_for_one_of_its_files():
    rows = np.stack([READINGS[at : at + 128] for at in range(0, 513, 64)])
    names = [f"{it}_{axis}" for it in ("total_acc", "body_gyro") for axis in "xyz"]
    for channel, name in enumerate(names):
        file = save(f"data/train/Inertial Signals/{name}_train.txt", rows[..., channel])
    save("data/train/subject_train.txt", [1] * 9)
    save("data/train/y_train.txt", [1] * 5 + [2] * 4)
    bundle = checked({"format": "uci-har"}, file, joined("acc", "gyro"))
    with pytest.raises(CoveyError, match="one CSV whose header names acc_x, acc_y"):
        list(covey.watch(bundle, file, follow=False))


def test_realworld_keeps_to_the_position_of_training():
    Path("data/proband1").mkdir(parents=True)
    for first, sensor in ((0, "acc"), (3, "gyr")):
        for shift, label in enumerate(("walking", "lying")):
            with zipfile.ZipFile(f"data/proband1/{sensor}_{label}_csv.zip", "w") as archive:
                for scale, position in enumerate(("chest", "shin"), 1):
                    values = scale * READINGS[:, first : first + 3] + shift
                    rows = np.c_[np.arange(640), 20 * np.arange(640), values]
                    archive.write(save(f"{sensor}_{label}_{position}.csv", rows, delimiter=","))
    data = {"format": "realworld", "only": {"position": "chest", "person": "1"}}
    bundle = checked(data, "data/proband1/acc_walking_csv.zip", joined("acc", "gyr"))
    assert bundle._predictor.experiment.data.only == {"position": ["chest"]}
