"""Blocked links in DeepSense's boxes, and a real detector on street photos."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from cameras import write_table

import covey
from covey.data.loading import load_clients
from covey.detectors import loading
from covey.experiment.blockage_settings import Detector

pytestmark = pytest.mark.acceptance

DETR = {"hub": "facebook/detr-resnet-50", "objects": ["car", "bus"], "confidence": 0.7}
CAR_AND_BUS = (2, 5)


def test_blockages_are_foreseen_in_a_new_scenario_despite_a_noisy_client(public):
    settings = {"split.holdout.scenario": 19, "fleet.workers": 1}
    attack = {"attack.kind": "noise", "attack.clients": 18}
    clean, noisy = (
        covey.run("blockage", data=public / "deepsense_blockage", set=settings | more, out=name)
        for name, more in (("clean", {}), ("noisy", attack))
    )
    # One seed and one scenario, so these leave room below the means of benchmarks/blockage.py.
    assert clean.metrics["accuracy"] > 0.87
    assert noisy.metrics["accuracy"] > 0.85
    assert all("18" in record["dropped"] for record in noisy.rounds)


def test_boxes_read_the_same_with_and_without_their_flags(public):
    def frames(horizon):
        only = {"horizon": horizon, "scenario": 22}
        changes = {"data.path": public / "deepsense_blockage", "split.kind": "none"}
        data = load_clients(covey.load("blockage", changes | {"data.only": only}), {}, 1)
        return {frame.tobytes() for row in data.clients["22"]["train"].x["x"] for frame in row}

    assert len(frames(5) & frames(10)) > 0.9 * len(frames(5))


def overlap(one, others):
    common = np.minimum(one[2:], others[:, 2:]) - np.maximum(one[:2], others[:, :2])
    common = common.clip(0).prod(1)
    areas = (one[2:] - one[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
    return common / (areas - common)


def test_street_photos_go_from_frames_to_decisions(public, monkeypatch):
    for library in ("transformers", "timm"):
        pytest.importorskip(library, reason="needs the extra 'detectors'")
    detect, seen = loading.load(Detector(**DETR)), []
    monkeypatch.setattr(loading, "load", lambda _: lambda it: seen.append(detect(it)) or seen[-1])

    photos, truths = sorted((public / "street_photos/images").glob("*.jpg")), []
    for photo in photos:
        rows = np.loadtxt(photo.parents[1] / f"labels/{photo.stem}.txt", ndmin=2)
        truths.append(rows[np.isin(rows[:, 0], CAR_AND_BUS)])
    # A photo stands in for a frame, and a bus in it for a blocked link.
    table = [[it.name, int(5 in own[:, 0])] for it, own in zip(photos, truths, strict=True)]
    for site, part in (("a", slice(6)), ("b", slice(6, None))):
        write_table(f"sites/{site}/link.csv", ["frame", "blocked"], table[part])
        for photo in photos[part]:
            shutil.copy(photo, f"sites/{site}")
    settings = {
        "rounds": 2,
        "data": {"format": "frames", "pattern": "{site}/link.csv", "client": "site"},
        "blockage": {"window": 2, "horizon": 1},
        "detector": DETR,
        "split": {"holdout": {"site": "b"}, "validation": 0},
        "fleet": {"workers": 1},
    }
    result = covey.run(settings, data="sites", out="run")
    assert covey.handover(result).failures["test"].decisions == 4
    assert len(covey.predict(result, Path("sites/b/link.csv"))) == 6
    assert len(seen) == 12  # prediction found its frames in the cache

    found = [
        overlap(np.r_[it[1:3] - it[3:] / 2, it[1:3] + it[3:] / 2], boxes).max(initial=0) >= 0.5
        for truth, boxes in zip(truths, seen, strict=True)
        for it in truth
    ]
    print(f"{sum(found)} of {len(found)} found, with {sum(map(len, seen))} boxes")
    assert np.mean(found) > 0.7
