"""What is left after a run on real devices, or a private one, can be exported and watched."""

from pathlib import Path

import pytest
from capture_files import ANNA, capture
from network import Net

import covey
from covey.errors import CoveyError
from covey.inference.predictor import Predictor

OTHER_ANTENNAS = [capture("intel5300", (ANNA,) * 70)]
SHORT = {"rounds": 2, "signal.window": 6.0, "data.client": ["room"], "fleet.workers": 1}


def events(model, file):
    return [(it.event, it.seconds) for it in covey.watch(model, file, follow=False)]


def test_the_server_and_each_device_watch_alike_and_refuse_other_antennas(captures):
    *rooms, guest = sorted(path.name for path in captures.iterdir() if path.is_dir())
    net = Net([*rooms, guest])
    server = net.serve("csi-falls", set=SHORT, model=None)
    devices = [
        net.join(room, captures / room, model=None, evaluate_only=room == guest)
        for room in [*rooms, guest]
    ]
    assert all(device.result(120).model for device in devices)
    served, file = server.result(120), min(captures.glob("*/fall/*.dat"))
    bundle = covey.export(Path(guest, "model"), "bundle")
    for model in (served.path, Path(rooms[0], "model"), bundle.path):
        assert Predictor(model).fitted.votes == Predictor(served.path).fitted.votes > 1
        assert Predictor(model).fitted.threshold == served.summary["threshold"]["value"]
        assert events(model, file) == events(served, file)
        with pytest.raises(CoveyError, match="2 by 30, and those in training were 3 by 30"):
            list(covey.watch(model, OTHER_ANTENNAS))


def test_a_private_run_refuses_other_antennas(captures):
    classes = sorted({path.name for path in captures.glob("*/*/")})
    private = {"privacy": {"unit": "client", "epsilon": 8.0, "classes": classes}}
    private |= {"scaling.inputs": "none", "training.class_weights": "none"}
    result = covey.run("csi-activity", data=captures, set=SHORT | private)
    with pytest.raises(CoveyError, match="those in training were 3 by 30"):
        list(covey.watch(result, OTHER_ANTENNAS))


def test_a_run_resumes_under_another_beta_and_chooses_its_threshold_again(captures):
    def threshold(beta, **options):
        settings = SHORT | {"evaluation.beta": beta}
        return covey.run("csi-falls", data=captures, set=settings, **options).summary["threshold"]

    eager, careful = threshold(10, out="one"), threshold(0.1, out="two")
    assert threshold(0.1, out="one", resume=True) == careful != eager
