"""From frames to boxes, and on to a trained model."""

import csv
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx as onnx_files
import pytest
import torch
from cameras import picture, write_frames, write_table, write_yolo
from support import run

import covey
from covey.data.loading import load_clients
from covey.detectors import loading
from covey.experiment.blockage_settings import Detector

NAMES = ["person", "bicycle", "car", "bus"]
# In a frame of 128 by 64, fitted into 64 by 64, this fills exactly one cell.
CAR = [0.25, 0.5, 0.375, 0.75]


def street(count=60, **detector):
    for seed, site in enumerate(("north", "south")):
        write_frames(f"sites/{site}", count, seed)
    onnx = write_yolo("yolo.onnx", "yolov8", NAMES)
    return {
        "data": {"format": "frames", "path": "sites", "pattern": "{site}/*.csv", "client": "site"},
        "blockage": {"window": 4, "horizon": 2},
        "detector": {"onnx": onnx, "objects": "car", "confidence": 0.2} | detector,
        "split": {"holdout": {"site": "south"}, "validation": 0},
    }


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "end-to-end"])
def test_each_yolo_layout_gives_the_box_once_in_the_frames_own_shares(layout):
    onnx = write_yolo("yolo.onnx", layout, NAMES)
    detect = loading.load(Detector(onnx=onnx, objects=["Car"]))
    np.testing.assert_allclose(detect(picture([CAR])), [CAR])
    upright = [CAR[1], CAR[0], CAR[3], CAR[2]]
    np.testing.assert_allclose(detect(picture([upright], (64, 128))), [upright])
    assert detect(picture([])).shape == (0, 4)
    assert not len(loading.load(Detector(onnx=onnx, objects=["bus"]))(picture([CAR])))


def test_a_file_without_class_names_takes_numbers():
    onnx = write_yolo("yolo.onnx", "yolov5")
    with pytest.raises(covey.CoveyError, match="no class 'person'"):
        loading.load(Detector(onnx=onnx))
    for objects in (2, "*"):
        assert len(loading.load(Detector(onnx=onnx, objects=objects))(picture([CAR]))) == 1


def test_an_output_with_two_meanings_needs_the_layout():
    onnx = write_yolo("yolo.onnx", "end-to-end")
    with pytest.raises(covey.CoveyError, match="'yolov5' or 'end-to-end'"):
        loading.load(Detector(onnx=onnx))
    assert len(loading.load(Detector(onnx=onnx, layout="end-to-end"))(picture([CAR]))) == 1
    with pytest.raises(covey.CoveyError, match="not the layout 'yolov8'"):
        loading.load(Detector(onnx=onnx, layout="yolov8"))


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "end-to-end"])
def test_boxes_that_are_not_in_pixels_are_refused(layout):
    onnx = write_yolo("yolo.onnx", layout, NAMES, shares=True)
    with pytest.raises(covey.CoveyError, match="not give its boxes in pixels"):
        loading.load(Detector(onnx=onnx, objects="car"))


def test_a_file_says_its_size_its_task_and_its_spelling_of_classes():
    names = ["person", "bicycle", "car", "motorbike"]
    onnx = write_yolo("yolo.onnx", "yolov8", names, side="any", imgsz="[64, 64]", task="detect")
    detect = loading.load(Detector(onnx=onnx, objects=["car", "motorcycle"]))
    np.testing.assert_allclose(detect(picture([CAR])), [CAR])
    with pytest.raises(covey.CoveyError, match="the task 'obb'"):
        loading.load(Detector(onnx=write_yolo("yolo.onnx", "yolov5", NAMES, task="obb")))


def test_weights_that_the_cache_cannot_see_are_refused():
    model = onnx_files.load(write_yolo("yolo.onnx", "yolov8", NAMES))
    onnx_files.save(model, "apart.onnx", save_as_external_data=True, location="weights")
    with pytest.raises(covey.CoveyError, match="holds its own weights"):
        loading.load(Detector(onnx="apart.onnx", objects="car"))


def test_a_new_commit_on_the_hub_is_another_detector(monkeypatch):
    commits = ["one", "one", "two"]
    hub = SimpleNamespace(hf_hub_download=lambda _, file: f"snapshots/{commits.pop(0)}/{file}")
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    first, again, updated = (loading.identity(Detector(hub="a/b")) for _ in range(3))
    assert first == again != updated


def test_a_file_that_is_no_detector_is_named():
    Path("notes.onnx").write_text("hello")
    with pytest.raises(covey.CoveyError, match=r"notes\.onnx is not an ONNX detector"):
        loading.load(Detector(onnx="notes.onnx"))


@pytest.mark.parametrize(
    ("settings", "library", "kind"),
    [({}, "torchvision.models", "ssdlite"), ({"hub": "a/b"}, "transformers", "hub")],
)
def test_a_missing_extra_gives_the_pip_line(settings, library, kind, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"covey.detectors.{kind}", raising=False)
    with pytest.raises(covey.CoveyError, match=r'pip install .*"torchvision>=.*"transformers>='):
        loading.load(Detector(**settings))


def test_ssdlite_gives_shares_of_the_frame(monkeypatch):
    """The real network, with random weights in place of the download."""
    try:
        from covey.detectors import ssdlite
    except covey.CoveyError as error:
        pytest.skip(str(error))
    make = ssdlite.detection.ssdlite320_mobilenet_v3_large
    network = make(weights=None, weights_backbone=None, score_thresh=0.5).eval()
    network.head.classification_head.module_list[-1][-1].bias.data[3::91] = 20  # COCO's car
    monkeypatch.setattr(ssdlite.detection, make.__name__, lambda **_: network)
    image = picture([CAR])
    with torch.no_grad():
        [own] = network([torch.tensor(np.array(image)).permute(2, 0, 1) / 255])
    found = loading.load(Detector())(image)
    assert len(found)
    np.testing.assert_allclose(found, own["boxes"].numpy() / [128, 64, 128, 64], atol=1e-6)
    assert not len(loading.load(Detector(objects="bus"))(image))

    def offline(**_):
        raise OSError("no network")

    monkeypatch.setattr(ssdlite.detection, make.__name__, offline)
    with pytest.raises(covey.CoveyError, match=r"Copy .*\.pth into"):
        loading.load(Detector())


def test_detections_are_cached_by_content_and_by_detector(monkeypatch):
    settings, loads, load = street(20), [], loading.load
    monkeypatch.setattr(loading, "load", lambda it: loads.append(it) or load(it))

    def digest(**changes):
        return covey.inspect(settings, set=changes).clients["north"].digest

    first = digest()
    assert (digest(), len(loads)) == (first, 1)
    assert (digest(**{"blockage.max_boxes": 2}) != first, len(loads)) == (True, 1)
    assert (digest(**{"detector.confidence": 0.9}) != first, len(loads)) == (True, 2)
    picture([[0, 0, 0.2, 1]]).save("sites/north/images/5.png")
    assert (digest() != first, len(loads)) == (True, 3)
    write_yolo("yolo.onnx", "yolov5", NAMES)
    digest()
    assert len(loads) == 4


def test_a_broken_frame_leaves_a_gap():
    settings = street(30)
    Path("sites/north/images/10.png").write_bytes(b"\x89PNG cut short")
    found = covey.inspect(settings)
    assert found.clients["south"].samples == {"test": 25}
    assert found.clients["north"].samples == {"train": 25 - 6}
    assert "10.png" in found.findings.damaged["north/link.csv"]
    assert not found.findings.ignored


def shared_camera(users):
    """Settings for one camera's frames, and for each user the range of them that it is there."""
    settings = street(60) | {"blockage": {"window": 4, "horizon": 2, "sequence": "user"}}
    _, *rows = csv.reader(Path("sites/north/link.csv").read_text().splitlines())
    rows = [[user, *rows[at]] for user, there in enumerate(users) for at in there]
    write_table("sites/north/link.csv", ["user", "frame", "beam", "blocked"], rows)
    settings["data"] |= {"only": {"site": "north"}}
    return settings


def test_users_of_one_camera_do_not_test_on_each_others_frames():
    settings = shared_camera([range(30), range(15, 45), range(45, 60)])
    for seed in range(4):
        split = {"kind": "recording", "test": 0.5, "validation": 0}
        sides = covey.inspect(settings | {"split": split, "seed": seed}).clients["north"].samples
        assert sorted(sides.values()) == [10, 25 + 25]
    # The first user would be tested on frames 15 to 29, on which the second trains.
    split = {"kind": "time", "test": 0.5, "validation": 0}
    found = covey.inspect(settings | {"split": split})
    assert found.clients["north"].samples == {"train": 10 + 10 + 3, "test": 10 + 2}


def test_a_sequence_without_images_is_skipped():
    settings = shared_camera([range(30), range(30, 40)]) | {"split": {"kind": "none"}}
    for number in range(30, 40):
        Path(f"sites/north/images/{number}.png").unlink()
    found = covey.inspect(settings)
    assert found.clients["north"].samples == {"train": 25}
    assert "30.png (there is no such file)" in found.findings.skipped["north/link.csv (user 1)"]


def test_frames_train_a_model_that_decides_on_a_table_or_a_folder():
    settings = street(200) | {"training": {"optimizer": "adam", "epochs": 3}, "rounds": 5}
    result = run(settings)
    assert result.experiment.model.name == "tracks"
    assert result.metrics["accuracy"] > 0.8
    table = covey.predict(result, "sites/south/link.csv")
    assert [it.row for it in table] == list(range(200))
    folder = covey.predict(result, "sites/south/images")
    assert [it.confidence for it in folder] == [it.confidence for it in table]
    with pytest.raises(covey.CoveyError, match="it is one image"):
        covey.predict(result, "sites/south/images/0.png")
    # The windows that were scored end at frames 3 to 197.
    handovers = sum(it.prediction for it in table[3:198])
    assert handovers == covey.handover(result).failures["test"].handovers
    assert str(Path.cwd()) not in result.report.read_text("utf-8")


def test_the_raw_image_baseline_fuses_beams_and_needs_no_detector():
    settings = street(150) | {"training": {"optimizer": "adam", "lr": 0.003}, "rounds": 8}
    del settings["detector"]
    settings["blockage"] |= {"inputs": "pixels", "pixels": 16, "beam": "beam", "beams": 5}
    test = load_clients(covey.load(settings), {}, 1).clients["south"]["test"]
    x = test.inputs(np.arange(len(test)))["x"]
    assert x.shape == (145, 4, 4, 16, 16)
    assert (x[:, :, 3] == 255 * 2 // 5).all()
    np.testing.assert_array_equal(x[0, 1:], x[1, :-1])

    result = run(settings | {"baselines": {"run": True}})
    assert result.experiment.model.name == "frames"
    assert result.metrics["accuracy"] > 0.85
    assert list(covey.handover(result).energy) == ["centralised", "federated"]
    assert len(covey.predict(result, "sites/south/link.csv")) == 150
