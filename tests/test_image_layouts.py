"""Folders, tables and MedMNIST files, with no settings but the format."""

from pathlib import Path

import numpy as np
import pytest
from pictures import classes, loaded, picture, pixels, save, settings, sizes, tree

import covey
from covey.errors import CoveyError

FIVE = {"partition__kind": "iid", "partition__clients": 5}


def both(*folders):
    return [folder.format(label) for folder in folders for label in ("cat", "dog")]


@pytest.mark.parametrize(
    "folders",
    [
        both("train/{}", "val/{}", "test/{}"),
        both("Training/{}", "Validation/{}", "Testing/{}"),
        both("unzipped/training_set/{}", "unzipped/valid/{}", "unzipped/test_set/{}"),
        both("{}/train", "{}/val", "{}/test"),
        both("images/train/{}", "images/val/{}", "images/test/{}"),
        both("train/train/{}", "val/val/{}", "test/test/{}"),
        both("train/Train/{}", "val/Validation/{}", "test/Test/{}"),
        both("{}", "val/{}", "test/{}"),
        [*both("train/{}", "val/{}"), "test/CAT", "test/Dog "],
        both("Mes données (1)/été/train/{}", "Mes données (1)/été/val/{}")
        + both("Mes données (1)/été/test/{}", "__MACOSX/Mes données (1)/été/test/{}"),
    ],
)
def test_given_splits_in_their_usual_spellings(folders):
    found = loaded(tree(*folders, each=3))
    assert sizes(found) == {"train": 6, "validation": 6, "test": 6}
    assert (classes(found), list(found.clients)) == (["cat", "dog"], ["all"])


@pytest.mark.parametrize(
    ("folders", "clients", "patients"),
    [
        (both("{}"), ["all"], None),
        (both("wrapper/{}"), ["all"], None),
        (both("{}/images", "{}/masks"), ["all"], None),
        (["cat/tabby", "cat/manx", "dog/pug"], ["all"], None),
        (both("north/{}", "south/{}"), ["north", "south"], None),
        (["hospital-a/cat", "hospital-b/dog"], ["hospital-a", "hospital-b"], None),
        (both("{}/site1", "{}/site2"), ["site1", "site2"], None),
        (both("a/train/{}", "a/test/{}", "b/{}"), ["a", "b"], None),
        (both("train/a/{}", "train/b/{}", "test/b/{}"), ["a", "b"], None),
        (both(*(f"{{}}/p{n}" for n in range(6))), ["all"], 6),
        (both(*(f"patient_{n}/{{}}" for n in range(6))), ["all"], 6),
        ([f"{y}/{y}-2020/p{n}" for y in ("cat", "dog") for n in range(6)], ["all"], 6),
        (
            [*both("east/{}", "north/{}"), "south/Cat", "south/Dog"],
            ["east", "north", "south"],
            None,
        ),
        (["north/cat", "north/dog", "south/CAT", "south/DOG"], ["north", "south"], None),
        (both(*(f"site{n % 2}/p{n}/{{}}" for n in range(10))), ["site0", "site1"], 10),
        ([f"{y}/{y}{n}x/series" for y in ("cat", "dog") for n in range(5)], ["all"], 10),
    ],
)
def test_levels_are_told_apart(folders, clients, patients):
    found = loaded(tree(*folders, each=4))
    assert (classes(found), list(found.clients)) == (["cat", "dog"], clients)
    assert sum(sizes(found).values()) == 4 * sum("masks" not in it for it in folders)
    assert found.findings.notes[1].startswith(f"{patients} patients" if patients else "No patient")


def test_a_class_may_be_called_train():
    assert classes(loaded(tree("car", "train", each=5))) == ["car", "train"]
    tree("train/car", "train/train", "test/car", "test/train", each=5, root="split")
    assert classes(loaded("split")) == ["car", "train"]


def test_one_class_under_two_spellings_is_merged():
    tree("train/no_tumor", "train/tumor", "test/NoTumor", "test/tumour", each=5)
    found = loaded(split__validation=0)
    assert len(classes(found)) == 3
    assert "test images but no training images: tumour." in found.findings.notes[-1]
    tree("cat", "Cat", "dog", each=2, root="twins")
    assert classes(loaded("twins", split__kind="none")) == ["cat", "dog"]


@pytest.mark.parametrize("inner", [("40X", "100X"), ("1", "2")])
def test_folders_named_like_classes_are_not_sites(inner):
    found = loaded(tree(*(f"{y}/{it}" for y in ("benign", "malignant") for it in inner), each=3))
    assert (classes(found), list(found.clients)) == (["benign", "malignant"], ["all"])


@pytest.mark.parametrize("folders", [both("{}", "again/{}"), both("train/{}", "unseen/{}")])
def test_a_second_tree_of_the_classes_is_counted_and_not_read(folders):
    found = loaded(tree(*folders, each=5))
    assert (classes(found), list(found.clients)) == (["cat", "dog"], ["all"])
    assert (sum(sizes(found).values()), len(found.findings.ignored)) == (10, 10)


@pytest.mark.parametrize("site", ["{}/{{}}", "{}/train/{{}}"])
def test_a_test_folder_beside_the_sites_is_never_trained_on(site):
    tree(*both(site.format("north"), site.format("south"), "test/{}"), each=4)
    held = loaded(split__validation=0).clients
    assert {name: {k: len(it) for k, it in own.items()} for name, own in held.items()} == {
        "north": {"train": 8},
        "south": {"train": 8},
        "test": {"test": 8},
    }


def test_one_site_that_trains_is_dealt_out():
    found = loaded(tree(*both("train/north/{}", "test/south/{}")), **FIVE)
    assert (len(found.clients), sizes(found)["test"]) == (5, 20)


@pytest.mark.parametrize(
    "folders",
    [
        both(*(f"{{}}/{n}" for n in range(6))),
        both(*(f"{{}}/ID0{n}" for n in range(6))),
        [f"cat/Smith {it}" for it in "ABCDEF"] + [f"dog/Smith {it}" for it in "FGHIJK"],
    ],
)
def test_what_may_be_patients_is_ambiguous_until_a_pattern_says(folders):
    tree(*folders, each=2)
    with pytest.raises(CoveyError, match="classes or patients"):
        loaded()
    assert classes(loaded(data__pattern="{label}/{patient}/*")) == ["cat", "dog"]


def test_stray_files_are_counted():
    tree(*both("train/{}", "test/{}"), each=3)
    strays = [".DS_Store", "notes.txt", "train/cat/Thumbs.db", "train/cat/._scan1.png", "empty.csv"]
    for name in strays:
        Path("data", name).write_text("" if "empty" in name else "nothing")
    for name in ("damaged.xlsx", "exported.csv"):
        Path("data", name).write_bytes("côté".encode("utf-16"))
        strays.append(name)
    images = ["preview.png", "test/unknown.png", "again/train/cat/a.png", "test/dog/.old/a.png"]
    for name in images:
        save(f"data/{name}")
    Path("data/train/cat/bad.png").write_text("nothing")
    Path("data/train/loop").symlink_to(Path("data").resolve())
    found = loaded(split__validation=0)
    assert sizes(found) == {"train": 6, "test": 6}
    assert sorted(found.named.ignored) == sorted(strays + images)
    assert (list(found.named.skipped), found.named.files) == (["train/cat/bad.png"], 13)


def test_real_sites_take_the_place_of_simulated_ones():
    tree(*both("north/{}", "south/{}"))
    found = loaded(**FIVE)
    assert list(found.clients) == ["north", "south"]
    assert found.experiment.partition.kind == "field"
    assert len(loaded(data__client=[], **FIVE).clients) == 5
    assert len(loaded(data__only={"site": "north"}, **FIVE).clients) == 5


def test_an_override_of_the_partition_pools_the_sites():
    tree(*both("north/{}", "south/{}"))
    found = covey.inspect(settings(**FIVE), set={"partition.clients": 4})
    assert len(found.clients) == 4
    assert "sites are pooled" in found.findings.notes[1]
    assert len(covey.inspect(settings(**FIVE), set={"partition.kind": "field"}).clients) == 2
    plain = covey.inspect(settings("data/north", **FIVE), set={"partition.clients": 4})
    assert plain.experiment.data.client is None


def test_a_pattern_names_any_fields():
    tree(*both("2020/a/{}", "2021/a/{}", "2021/b/{}"), each=5)
    found = loaded(data__pattern="{year}/{ward}/{label}/*", data__client=["ward", "year"])
    assert list(found.clients) == ["a/2020", "a/2021", "b/2021"]


def test_classes_are_renamed_and_merged():
    tree("NORMAL", "viral", "bacterial", each=5)
    assert classes(loaded(data__classes={"NORMAL": "well", "*": "ill"})) == ["ill", "well"]
    with pytest.raises(CoveyError, match="Did you mean 'viral'"):
        loaded(data__classes={"virul": "ill"})


def table(header="file,label,site,patient", cell="scans/{}.png", path="data/list.csv", mark=","):
    rows = [header]
    for n in range(40):
        save(f"data/scans/{n}x.png")
        rows.append(f"{cell.format(f'{n}x')},{('cat', 'dog')[n // 2 % 2]},{'AB'[n // 20]},{n // 2}")
    Path(path).write_text("\n".join(rows).replace(",", mark))
    return path


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"header": "\ufeffFile Name,Diagnosis,Hospital,Patient ID", "mark": ";"},
        {"header": "Exported today\n\nimage_id,label,centre,subject", "cell": "{}"},
        {"cell": ".\\scans\\{}.PNG"},
    ],
)
def test_a_table_or_its_folder(how):
    for path in (table(**how), "data"):
        found = loaded(path, **FIVE)
        assert (list(found.clients), classes(found)) == (["A", "B"], ["cat", "dog"])
        assert sizes(found) == {"train": 28, "validation": 4, "test": 8}
        assert found.findings.notes[-1] == "20 patients are known from the patient field."
        assert not found.findings.ignored


def test_a_table_within_a_wrapper_folder():
    table()
    Path("outer").mkdir()
    Path("data").rename("outer/donne\u0301es")
    found = loaded("outer")
    assert (list(found.clients), classes(found)) == (["A", "B"], ["cat", "dog"])
    assert not found.findings.ignored


def test_an_unreadable_list_is_not_passed_over_for_the_folders():
    tree("batch1", "batch2", each=2)
    Path("data/list.csv").write_text("file,label\nbatch1/scan0.png,côté", "cp1252")
    with pytest.raises(CoveyError, match="not UTF-8"):
        loaded()


def test_a_table_for_each_split():
    header, *rows = Path(table()).read_text().splitlines()
    Path("data/list.csv").unlink()
    for name, own in (("train", rows[:30]), ("test", rows[30:38])):
        Path(f"data/{name}.csv").write_text("\n".join([header, *own]))
    found = loaded(split__validation=0)
    assert (sizes(found), len(found.findings.ignored)) == ({"train": 30, "test": 8}, 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("scans/0x.png,dog,A,0", "line 42.*earlier row"),
        ("scans/new.png,,A,0", "line 42.*every row needs one"),
        ("scans/new.png,cat,a,0", "spelled both"),
    ],
)
def test_faults_in_a_table(row, message):
    path = Path(table())
    path.write_text(f"{path.read_text()}\n{row}")
    with pytest.raises(CoveyError, match=message):
        loaded(path)


def test_a_missing_file_is_skipped_and_a_repeated_row_counts_once():
    path = Path(table())
    path.write_text(f"{path.read_text()}\ngone.png,cat,A,\nscans/0x.png,cat,A,0")
    found = loaded(path)
    assert found.named.skipped == {"gone.png": "there is no such file"}
    assert sum(sizes(found).values()) == 40


def medmnist(change=lambda x: x, labels=lambda y: y):
    arrays = {}
    for split, count in (("train", 12), ("val", 4), ("test", 6)):
        scenes = np.stack([picture((split, n), 16) for n in range(count)])
        arrays[f"{split}_images"] = change(scenes)
        arrays[f"{split}_labels"] = labels(np.arange(count)[:, None] % 2)
    Path("data").mkdir(exist_ok=True)
    np.savez_compressed("data/set.npz", **arrays)
    return "data/set.npz"


@pytest.mark.parametrize(
    "change",
    [np.asarray, np.asfortranarray, np.float64, lambda x: x / 255, lambda x: np.stack([x] * 3, 3)],
)
def test_medmnist(change):
    save("data/preview.png")
    for path in (medmnist(change, np.float64), "data"):
        found = loaded(path)
        assert sizes(found) == {"train": 12, "validation": 4, "test": 6}
        test = found.clients["all"]["test"]
        assert test.y.tolist() == ["0", "1"] * 3
        np.testing.assert_array_equal(pixels(test)[3, 0], picture(("test", 3), 16))


@pytest.mark.parametrize(
    ("make", "more", "message"),
    [
        (lambda: "nowhere", {}, "does not exist"),
        (lambda: ".", {}, "holds no PNG"),
        (lambda: save("a.png"), {}, "one image"),
        (lambda: tree("."), {}, "not in folders by class"),
        (lambda: tree("train", "test"), {}, "not in folders by class"),
        (lambda: tree("patient1", "patient2"), {}, "named like patients"),
        (lambda: tree("a", "b"), {"data__client": "site"}, "no field 'site'"),
        (lambda: tree("a", "b"), {"data__pattern": "{x}/*"}, "needs a {label}"),
        (lambda: tree("a", "b"), {"data__sheet": "one"}, "no effect"),
        (lambda: tree("a", "b"), {"split__kind": "time"}, "time order"),
        (lambda: tree("a", "b"), {"split__kind": "given"}, "needs a test"),
        (lambda: tree("a", "b"), {"images__window": [5, 1]}, "low below high"),
        (lambda: tree("train/a", "test/a"), {"split__test": 0.3}, "no effect"),
        (lambda: table("a,b,c,d"), {}, "no column 'file'"),
        (lambda: table(cell="gone/{}.png"), {}, "no such file .40."),
        (lambda: medmnist(lambda x: np.stack([x] * 16, 3)), {}, "Volumes"),
        (lambda: medmnist(labels=lambda y: np.hstack([y, y])), {}, "Several labels"),
        (lambda: medmnist(labels=lambda y: y.astype(object)), {}, "cannot be read"),
        (lambda: np.savez("a.npz", x=[1], y=[1]) or "a.npz", {}, "needs train_images"),
    ],
)
def test_refusals(make, more, message):
    with pytest.raises(CoveyError, match=message):
        loaded(make(), **more)
