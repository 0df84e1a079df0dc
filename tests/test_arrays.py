"""Ready samples: `.npz` clients, their splits, and partitions."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import covey
from covey import CoveyError
from covey.data.loading import load_clients

ROWS = np.arange(200.0)[:, None]
LABELS = np.arange(200) % 5


def load(settings, **data):
    return load_clients(covey.load(settings), {"train": data} if data else {}, 1).clients


def rows(data):
    return {split: samples.x["x"][:, 0].astype(int).tolist() for split, samples in data.items()}


def npz(**arrays):
    Path("clients").mkdir(exist_ok=True)
    np.savez("clients/site.npz", **arrays)
    return {"data": {"path": "clients"}}


def test_nothing_is_set_aside_unless_the_data_or_the_user_says_how():
    assert rows(load({}, a=(ROWS, LABELS))["a"]) == {"train": list(range(200))}
    with pytest.raises(CoveyError, match=r"split\.test needs split\.kind"):
        load({"split": {"test": 0.3}}, a=(ROWS, LABELS))


def test_time_split():
    assert rows(load({"split": {"kind": "time"}}, a=(ROWS, LABELS))["a"]) == {
        "train": list(range(140)),
        "validation": list(range(140, 160)),
        "test": list(range(160, 200)),
    }


def test_random_split_is_in_proportion_to_the_classes():
    data = load({"split": {"kind": "random"}}, a=(ROWS, LABELS))["a"]
    assert np.bincount(data["test"].y).tolist() == [8] * 5
    assert sorted(row for part in rows(data).values() for row in part) == list(range(200))


def test_a_recording_array_keeps_rows_together():
    data = load(npz(x=ROWS, y=LABELS, recording=np.arange(200) // 10))["site"]
    groups = [{row // 10 for row in part} for part in rows(data).values()]
    assert [len(group) for group in groups] == [14, 2, 4]
    assert len(set.union(*groups)) == 20


def test_test_arrays_in_the_file_are_the_test_set():
    data = load(npz(X_train=ROWS[:5], y_train=LABELS[:5], x_test=ROWS[5:7], y_test=LABELS[5:7]))
    assert rows(data["site"]) == {"train": [0, 1, 2, 3, 4], "test": [5, 6]}


def test_a_client_can_be_held_out():
    found = load({"split": {"holdout": {"client": "b"}}}, a=(ROWS, LABELS), b=(-ROWS, LABELS))
    assert [list(data) for data in found.values()] == [["train", "validation"], ["test"]]
    with pytest.raises(CoveyError, match="hold the same samples"):
        load({"split": {"holdout": {"client": "b"}}}, a=(ROWS, LABELS), b=(ROWS, LABELS))


def test_data_that_the_split_would_not_use_is_named():
    settings = npz(x=ROWS, y=LABELS, x_test=ROWS, y_test=LABELS, ids=LABELS)
    ignored = covey.inspect(settings | {"split": {"kind": "time"}}).findings.ignored
    assert [name.split()[-1] for name in ignored] == ["ids", "x_test", "y_test"]
    with pytest.raises(CoveyError, match="test data has no effect"):
        covey.inspect({"split": {"kind": "time"}}, data=(ROWS, LABELS), test=(ROWS, LABELS))


def test_a_recording_cannot_be_on_both_sides():
    both = {"x": ROWS, "y": LABELS, "recording": LABELS}
    with pytest.raises(CoveyError, match="in two splits"):
        load(npz(**both, **{f"{key}_test": value for key, value in both.items()}))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": ROWS}, "needs both x and y"),
        ({"data": ROWS}, "named x and y; it has data"),
        ({"x": ROWS, "y": LABELS[:9]}, "200 rows but y has 9"),
        ({"x": np.where(ROWS == 7, np.nan, ROWS), "y": LABELS}, "NaN or infinity in rows 7"),
        ({"x": np.array([{}]), "y": [0]}, "cannot be read"),
        ({"x": ROWS * 1j, "y": LABELS}, "real numbers"),
    ],
)
def test_a_bad_file_is_named(arrays, message):
    with pytest.raises(CoveyError, match=rf"site\.npz.*{message}"):
        load(npz(**arrays))


def test_a_cut_file_is_named():
    settings = npz(x=ROWS, y=LABELS)
    Path("clients/site.npz").write_bytes(Path("clients/site.npz").read_bytes()[:900])
    with pytest.raises(CoveyError, match=r"site\.npz cannot be read"):
        load(settings)


def test_clients_must_agree_on_shapes():
    with pytest.raises(CoveyError, match=r"'b' has x as float of shape \(2,\).*'a'"):
        covey.inspect(data={"a": (ROWS, LABELS), "b": (ROWS @ [[1, 1]], LABELS)})


def test_iid_is_even():
    found = load({"partition": {"kind": "iid", "clients": 7}}, a=(ROWS, LABELS))
    assert sorted(len(data["train"]) for data in found.values()) == [28] * 3 + [29] * 4


def test_each_client_gets_exactly_c_classes_in_every_split():
    how = {
        "partition": {"kind": "classes", "clients": 5, "classes": 2},
        "split": {"kind": "random"},
    }
    for data in load(how, a=(ROWS, LABELS)).values():
        assert len(set(data["train"].y)) == 2
        assert set(data["test"].y) == set(data["train"].y)


def test_a_smaller_alpha_skews_more():
    def purity(alpha):
        how = {"partition": {"kind": "dirichlet", "alpha": alpha, "clients": 4}}
        return sum(np.bincount(d["train"].y).max() for d in load(how, a=(ROWS, LABELS)).values())

    assert purity(0.01) > 100 > 55 > purity(1000)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.floats(1e-4, 10), st.integers(1, 50), st.integers(1, 4), st.integers(0, 99))
def test_dirichlet_ends_with_every_row_once_and_no_client_short(alpha, clients, least, seed):
    how = {"kind": "dirichlet", "alpha": alpha, "clients": clients, "min_size": least}
    found = load({"seed": seed, "partition": how}, a=(ROWS, LABELS))
    held = [rows(data)["train"] for data in found.values()]
    assert len(held) == clients
    assert min(map(len, held)) >= least
    assert sorted(row for part in held for row in part) == list(range(200))


def test_an_impossible_partition_is_refused_early():
    with pytest.raises(CoveyError, match="Use fewer clients"):
        load({"partition": {"kind": "dirichlet", "clients": 101}}, a=(ROWS, LABELS))


def test_a_partition_keeps_recordings_whole_and_the_test_set_the_same():
    settings = npz(x=ROWS, y=LABELS, recording=np.arange(200) // 10)
    dealt = load(settings | {"partition": {"kind": "iid", "clients": 3}})
    tested = sorted(row for data in dealt.values() for row in rows(data)["test"])
    assert tested == rows(load(settings)["site"])["test"]
    for data in dealt.values():
        assert set(np.bincount(np.array(rows(data)["train"]) // 10)) <= {0, 10}


def test_folds_test_every_row_once():
    splits = [{"kind": "recording", "folds": 3, "fold": fold} for fold in (1, 2, 3)]
    tests = [rows(load({"split": split}, a=(ROWS, LABELS))["a"])["test"] for split in splits]
    assert sorted(map(len, tests)) == [66, 67, 67]
    assert sorted(row for test in tests for row in test) == list(range(200))


def test_a_simulated_client_is_tested_on_the_recordings_that_it_trains_on():
    recording = np.arange(200) // 20
    own = {"x": recording[:, None].astype("f4"), "y": np.arange(200) % 2, "recording": recording}
    settings = {"split": {"kind": "random"}, "partition": {"kind": "iid", "clients": 4}}
    given = {"train": {"a": own, "b": own | {"x": own["x"] + 10}}}
    for data in load_clients(covey.load(settings), given, 1).clients.values():
        assert set(data["test"].x["x"].flat) <= set(data["train"].x["x"].flat)
