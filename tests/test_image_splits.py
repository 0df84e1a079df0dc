"""Copies and patients never straddle a split, and large sets train from the cache."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pictures import loaded, picture, pixels, places, save, save_dicom, settings, sizes, tree
from PIL import Image
from support import model_bytes, run

from covey.data.images import catalogue, source, store
from covey.data.images.decoding import decode
from covey.devices.site import load_site
from covey.errors import CoveyError, UnreadableError
from covey.experiment.image_settings import Images
from covey.experiment.loading import load

GIVEN = ("train/cat", "train/dog", "test/cat", "test/dog")


def place_of(path, held):
    return held.get(decode(Path(path), Images(size=16, colour="grey")).pixels.tobytes(), set())


def test_copies_of_training_images_are_not_scored():
    tree(*GIVEN, "val/cat", each=8)
    first, second, third, fourth = (picture(f"data/train/cat/scan{n}.png") for n in range(4))
    save("data/test/dog/other-format-and-label.tif", first)
    save("data/test/cat/saved-again.jpg", second, quality=60)
    save("data/test/cat/enlarged.png", Image.fromarray(third).resize((200, 150)))
    save("data/val/cat/same.png", fourth)
    marked = first.copy()
    marked[20:24, 20:24] ^= 128  # a small lesion makes another image
    save("data/test/cat/marked.png", marked)
    found = loaded()
    assert sizes(found) == {"train": 16, "validation": 8, "test": 17}
    kinds = Counter(why.split(" copy")[0] for why in found.findings.left_out.values())
    assert kinds == {
        "a test image, an exact": 1,
        "a test image, a re-saved or resized": 2,
        "a validation image, an exact": 1,
    }
    assert "val/cat/same.png (as train/cat/scan3.png)" in found.named.left_out
    assert sizes(loaded(images__copies="exact"))["test"] == 19
    assert sizes(loaded(images__copies="keep"))["test"] == 20


@pytest.mark.parametrize(("shape", "noise"), [(0, 2), (150, 1), (150, 3), (150, 10)])
def test_look_alikes_are_not_copies(shape, noise):
    random, scene = np.random.default_rng(0), np.full((32, 32), 50.0)
    scene[8:20, 8:20] += shape
    for folder in ("train/cat", "test/cat"):
        for n in range(8):
            save(f"data/{folder}/{n}.png", random.normal(scene, noise).round().astype(np.uint8))
    assert sizes(loaded())["test"] == 8


def test_a_test_set_of_nothing_but_copies_is_refused():
    shutil.copytree(f"{tree('train/cat', 'train/dog')}/train", "data/test")
    with pytest.raises(CoveyError, match="Every test image repeats"):
        loaded()


def test_a_drawn_split_keeps_copies_together():
    tree("cat", "dog", each=20)
    originals = sorted(Path("data").rglob("*.png"))
    for path in originals:
        save(path.with_suffix(".jpg"), picture(path.as_posix()), quality=80)
    found = loaded()
    assert (sizes(found), found.findings.left_out) == (
        {"train": 56, "validation": 8, "test": 16},
        {},
    )
    held = places(found)
    assert all(place_of(it, held) == place_of(it.with_suffix(".jpg"), held) for it in originals)


def by_name(label, patient, n):
    return save(f"data/{label}/person{patient:0{1 + n}}_view_{n}.png")


def by_header(label, patient, n):
    path = f"data/{label}/{patient}{'abc'[n]}"
    return save_dicom(path, picture(path), PatientID=f"MRN {patient}")


def by_folder(label, patient, n):
    return save(f"data/{label}/P{patient}/{n}.png")


@pytest.mark.parametrize("write", [by_name, by_header, by_folder])
@pytest.mark.parametrize("kind", ["iid", "dirichlet", "classes"])
def test_a_patient_is_on_one_side_and_at_one_hospital(write, kind):
    files = [[write("ab"[(p + (n == 2)) % 2], p, n) for n in range(3)] for p in range(20)]
    found = loaded(partition__kind=kind, partition__clients=3)
    assert (sizes(found), len(found.clients)) == ({"train": 42, "validation": 6, "test": 12}, 3)
    held = places(found)
    assert all(len(set().union(*(place_of(it, held) for it in own))) == 1 for own in files)


def test_a_patient_of_a_given_split_is_at_one_hospital_and_is_counted():
    files = [[save(f"data/{it}/a/patient{p}.png") for it in ("train", "test")] for p in range(20)]
    found = loaded(partition__kind="iid", partition__clients=4)
    assert found.findings.notes[-1].startswith("20 test images have the patient id")
    held = places(found)
    assert all(len({at for it in own for at, _ in place_of(it, held)}) == 1 for own in files)


def test_a_patient_at_two_sites():
    numbers = {"site1": range(12), "site2": range(8, 20)}
    for site, own in numbers.items():
        for p in own:
            save(f"data/{site}/{'ab'[p % 2]}/patient{p}.png")
    for seed in range(6):
        held = places(loaded(seed=seed))
        for p in range(8, 12):
            files = Path("data").rglob(f"patient{p}.png")
            assert len({split for it in files for _, split in place_of(it, held)}) == 1
    holdout = {"split__holdout": {"site": "site2"}}
    assert sizes(loaded(**holdout))["test"] == 8
    assert sizes(loaded(images__patients="by-site", **holdout))["test"] == 12


@pytest.mark.parametrize(("header", "patients"), [(lambda n: f"H{n // 4}", 6), (lambda n: "X", 24)])
def test_headers_know_patients_better_than_folders_of_series(header, patients):
    for n in range(24):
        save_dicom(f"data/{'ab'[n % 2]}/series{n}/1.dcm", picture(n), PatientID=header(n))
    assert loaded().findings.notes[1].startswith(f"{patients} patients")


def test_ids_that_are_all_the_same():
    for patient in ("Anonymous", "0001"):
        for n in range(10):
            save_dicom(f"{patient}/{'ab'[n % 2]}/{n}.dcm", picture(n), PatientID=patient)
    assert sizes(loaded("Anonymous"))["test"] == 2
    with pytest.raises(CoveyError, match="too few to split by patient"):
        loaded("0001")
    assert sizes(loaded("0001", images__patients="none"))["test"] == 2


def test_a_site_splits_as_it_would_alone_and_at_any_size():
    tree("north/cat", "north/dog", "south/cat", "south/dog")
    together, alone = loaded().clients["north"], loaded("data/north").clients["all"]
    larger = loaded("data/north", images__size=48).clients["all"]
    for split, samples in together.items():
        np.testing.assert_array_equal(pixels(samples), pixels(alone[split]))
        small = [Image.fromarray(it[0]).resize((16, 16)) for it in pixels(larger[split])]
        np.testing.assert_array_equal(pixels(samples)[:, 0], small)


def test_a_device_reads_its_own_folder_with_the_same_experiment():
    tree("north/train/cat", "north/train/dog", "south/train/cat", "south/test/cat")
    shared = {"data__client": "site", "split__kind": "given"}
    simulated = loaded(**shared).clients["north"]
    site = load_site(load(settings("data/north", **shared)), {}, "north", {}, False).clients[
        "north"
    ]
    assert list(site) == list(simulated) == ["train", "validation"]
    for split, samples in simulated.items():
        np.testing.assert_array_equal(pixels(samples), pixels(site[split]))


def test_unstratified_sides_do_not_move_when_an_image_is_added():
    tree("cat", "dog", each=20)
    before = places(loaded(split__stratified=False))
    save("data/cat/a-new-one.png")
    assert before.items() <= places(loaded(split__stratified=False)).items()


def test_folds_test_each_image_once():
    tree(*GIVEN, each=6)
    tested = Counter(
        image.tobytes()
        for fold in (1, 2, 3)
        for image in pixels(loaded(split__folds=3, split__fold=fold).clients["all"]["test"])
    )
    assert list(tested.values()) == [1] * 24


def test_a_tiny_validation_folder_is_filled_up():
    tree(*GIVEN, each=25), tree("val/cat", each=1)
    assert sizes(loaded()) == {"train": 45, "validation": 6, "test": 50}
    assert sizes(loaded(split__validation=0)) == {"train": 50, "validation": 1, "test": 50}


def test_without_a_test_folder_the_validation_folder_is_the_test():
    found = loaded(tree("train/cat", "train/dog", "val/cat", "val/dog"))
    assert sizes(found) == {"train": 18, "validation": 2, "test": 20}
    assert "serves as one" in found.findings.notes[-1]


def test_the_cache_follows_the_files_and_mends_itself(monkeypatch):
    tree(*GIVEN, each=3)
    decoded = []
    monkeypatch.setattr(catalogue, "decode", lambda *it: decoded.append(it) or decode(*it))
    first = places(loaded())
    assert (places(loaded()), len(decoded)) == (first, 12)
    folder = Path(os.environ["COVEY_CACHE"], "images")
    assert folder.stat().st_mode & 0o077 == 0
    (entry,) = folder.glob("*.bin")
    entry.write_bytes(bytes(entry.stat().st_size))
    assert (places(loaded()), len(decoded)) == (first, 24)
    save("data/test/cat/scan0.png", picture("another"))
    assert len(places(loaded()).keys() - first.keys()) == 1


def test_the_cache_does_not_keep_a_fault_that_has_passed(monkeypatch):
    def offline(path, settings):
        if path.name == "scan0.png":
            raise UnreadableError("it cannot be opened (Host is down)")
        return decode(path, settings)

    tree(*GIVEN, each=3)
    with monkeypatch.context() as patch:
        patch.setattr(catalogue, "decode", offline)
        assert [len(loaded().findings.skipped) for _ in range(2)] == [4, 4]
    assert (loaded().findings.skipped, sum(sizes(loaded()).values())) == ({}, 12)


def test_without_a_cache(monkeypatch):
    tree(*GIVEN, each=3)
    assert places(loaded(data__cache=False))
    assert not Path(os.environ["COVEY_CACHE"]).exists()
    monkeypatch.setenv("COVEY_CACHE", "data/train/cat/scan0.png")  # cannot be written to
    assert places(loaded()) == places(loaded(data__cache=False))
    monkeypatch.setattr(store, "MOST_UNCACHED", 100)
    with pytest.raises(CoveyError, match="need the cache"):
        loaded()


def test_a_large_set_trains_from_disk_to_the_same_model(monkeypatch):
    tree("north/cat", "north/dog", "south/cat", "south/dog")
    more = {"model__name": "dense", "scaling__inputs": "standard", "rounds": 2, "device": "cpu"}
    more |= {"fleet__workers": 1, "baselines__run": True}
    held = run(settings(**more))
    monkeypatch.setattr(source, "MOST_ENCODED", 0)
    (kept,) = loaded().clients["north"]["train"].x.stores
    assert isinstance(kept, Path)
    fetched = run(settings(**more))
    assert fetched.metrics == pytest.approx(held.metrics, abs=1e-5)
    assert fetched.summary["baselines"]["centralised"]["pooled"] == pytest.approx(
        held.summary["baselines"]["centralised"]["pooled"], abs=1e-5
    )
    assert model_bytes(run(settings(data__cache=False, **more))) == model_bytes(fetched)

    samples = loaded().clients["north"]["train"]
    kept.unlink()
    with pytest.raises(CoveyError, match="was removed"):
        pixels(samples)
