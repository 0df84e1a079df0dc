"""Every two choices of strategy, privacy, compression and availability work or are refused."""

import random
from functools import partial
from itertools import combinations, product

import pytest
import torch
from support import blobs, run, weights
from torch import nn

from covey import CoveyError
from covey.api import simulation
from covey.experiment.strategy_settings import NAMES
from covey.privacy.secret import Secret

NOISE = {"noise_multiplier": 0.5, "classes": [0, 1, 2]}
CHOICES = {
    "strategy": {
        **{name: {"name": name} for name in NAMES},
        "sdta, searched": {"name": "sdta", "z": "search", "search_rounds": 1},
        "three parts": {"name": "fedprox+krum+fedadam"},
        "half drawn": {"fraction": 0.5},
    },
    "privacy": {
        "open": None,
        "server's noise": NOISE | {"noise": "server"},
        "clients' noise": NOISE | {"noise": "clients"},
        "by record": NOISE | {"unit": "record", "sample_rate": 0.5},
    },
    "compression": {
        "whole": None,
        "int8": {"preset": "int8"},
        "max": {"preset": "max"},
        "sparse": {"keep": 0.25},
        "weights": {"bits": 8, "send": "weights"},
        "aware": {"bits": 4, "aware": True, "error_feedback": True},
    },
    "availability": {
        "always": None,
        "idle offline": {"online": 0.7, "offline": "idle"},
        "training offline": {"online": 0.7, "offline": "train"},
        "leaving": {"leaves": {"c0": 2}},
        "deadline": {"link": {"c1": 1e-4}, "deadline": 5, "quorum": 2},
        "slow": {"compute": [1, 5], "latency": 50},
    },
}
PRIVATE = ["server's noise", "clients' noise", "by record"]
EVERY_UPDATE = ["sdta", "sd-fedavg", "median", "trimmed-mean", "krum", "feddist", "three parts"]
REFUSED = {
    (one, other): reason
    for ones, others, reason in [
        (["scaffold", "mimelite"], PRIVATE, "sends more than the update"),
        (["sdta, searched"], PRIVATE, "looks at scores without noise"),
        (EVERY_UPDATE, ["server's noise"], "suits only a mean"),
        (["median", "trimmed-mean"], ["max", "sparse"], "makes most values zero"),
        (["server's noise"], ["aware"], "error_feedback would keep parts of updates"),
        (PRIVATE[:2], ["training offline"], "would keep models without noise"),
        (PRIVATE, ["slow"], "would show how many samples"),
    ]
    for one, other in product(ones, others)
}
CLIENTS, ROUNDS, VALUES = 5, 3, 6 * 32 + 32 + 32 * 3 + 3
HEADER = 2000  # bytes, at most, of one message's names and shapes


def cover(seed):
    """Rows of four choices that hold every pair that is not refused, and none that is."""
    rows = [row for row in product(*CHOICES.values()) if not REFUSED.keys() & pairs(row)]
    random.Random(seed).shuffle(rows)
    chosen, seen = [], set()
    for wanted in range(6, 0, -1):
        for row in rows:
            if len(pairs(row) - seen) >= wanted:
                chosen.append(row)
                seen |= pairs(row)
    return chosen


def pairs(row):
    return set(combinations(row, 2))


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 3))


def attempt(chosen, rounds=ROUNDS, **arguments):
    tables = {key: own[it] for key, own in CHOICES.items() for it in chosen if own.get(it)}
    settings = {"rounds": rounds, "training": {"lr": 0.05, "momentum": 0.5}} | tables
    held_out = {"validation": blobs((6,), seed=1)}
    return run(settings, data=blobs((12,) * CLIENTS), model=model, **held_out, **arguments)


@pytest.fixture(autouse=True)
def _seeded_and_without_charts(monkeypatch):
    key = partial(Secret, "key", bytes(32))
    key.load = Secret.load
    monkeypatch.setattr(simulation, "Secret", key)
    monkeypatch.setattr(simulation, "report", lambda _: None)


def test_no_pair_is_left_out():
    every = {
        pair for one, other in combinations(CHOICES.values(), 2) for pair in product(one, other)
    }
    assert set().union(*map(pairs, cover(seed=0))) == every - REFUSED.keys()
    assert REFUSED.keys() <= every


@pytest.mark.parametrize("row", cover(seed=0), ids=" + ".join)
def test_it_works(row):
    result = attempt(row)
    assert (result.summary["status"], result.summary["rounds"]) == ("finished", ROUNDS)
    final, start = weights(result), model().state_dict()
    assert all(tensor.isfinite().all() for tensor in final.values())
    assert not final["2.bias"].equal(start["2.bias"])
    assert not any(record.get("rejected") for record in result.rounds)

    settings = result.experiment.compression
    exchanges = {"feddist": 3, "sdta, searched": 7}.get(row[0], 1)
    copies = 2 if row[0] in ("scaffold", "mimelite", "feddist") else 1
    up = copies * VALUES * (settings.width * settings.keep + 1) / 8 + HEADER
    down = copies * VALUES * 4 + HEADER
    assert result.summary["bytes_up"] >= VALUES * settings.width * settings.keep / 8
    for record in result.rounds:
        assert record["bytes_up"] <= exchanges * record["clients"] * up
        assert record["bytes_down"] <= exchanges * record["clients"] * down
        assert bool(record["bytes_down"]) == bool(record["clients"])


@pytest.mark.parametrize("pair", REFUSED, ids=" + ".join)
def test_it_is_refused_with_its_reason(pair):
    with pytest.raises(CoveyError, match=REFUSED[pair]):
        attempt(pair)
