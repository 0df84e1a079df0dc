"""Folders that an earlier Covey wrote always open, and damaged ones get a message."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from mutations import chances, damaged, spoilt_json
from network import Net, until

import covey
from covey.api.result import predictor_of
from covey.runs.folder import FORMAT_VERSION
from covey.runs.report import charts

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def expected(request):
    """A copy of one format's folders in the working directory, and what they predicted."""
    shutil.copytree(FIXTURES / f"format-{request.param}", ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def outputs(model):
    return predictor_of(model).outputs(np.load("clients/c0.npz")["x"][:4])


def resumed(folder, rounds):
    settings = {"rounds": rounds, "data.path": "clients"}
    return covey.run(f"{folder}/experiment.toml", set=settings, out=folder, resume=True)


def test_they_are_small_and_name_no_machine():
    files = [it for it in FIXTURES.glob("format-*/**/*") if it.is_file()]
    assert 0 < sum(it.stat().st_size for it in files) < 150_000 * FORMAT_VERSION
    private = re.compile(rb"/(tmp|home|root|work|Users|var)/|site-packages|PRIVATE KEY")
    assert [it.name for it in files if private.search(it.read_bytes())] == []


def test_a_run_opens_reports_predicts_exports_and_resumes(expected):
    assert covey.Result("simulated").metrics == expected["metrics"]
    assert f"{expected['metrics']['accuracy']:.3f}" in covey.report("simulated").read_text("utf-8")
    np.testing.assert_allclose(outputs("simulated"), expected["simulated"], atol=1e-5)
    np.testing.assert_allclose(
        outputs(covey.export("simulated", "new")), expected["bundle"], atol=1e-5
    )
    assert len(resumed("simulated", 3).rounds) == 3
    np.testing.assert_allclose(outputs("simulated"), expected["resumed"], atol=1e-3)


def test_a_bundle_predicts(expected):
    np.testing.assert_allclose(outputs("bundle"), expected["bundle"], atol=1e-5)
    rows = covey.predict("bundle", ["clients/c0.npz"])
    assert [it.prediction for it in rows[:4]] == np.argmax(expected["bundle"], 1).tolist()


def test_a_device_and_its_server_go_on(expected):
    np.testing.assert_allclose(outputs("device/model"), expected["device"], atol=1e-5)
    Path("served").rename("run")
    net, before = Net(["c0"]), covey.Result("run")
    settings = json.loads(Path("device/device.json").read_text())["terms"]["settings"]
    server = net.serve(settings | {"rounds": 3}, model=None, resume=True)
    device = net.join("c0", "clients/c0.npz", model=None, state="device", accept_changes=True)
    until(lambda: device.done() or server.done())
    assert (device if device.done() else server).exception() is None
    assert server.result(120).rounds[:2] == before.rounds and len(server.result().rounds) == 3
    assert covey.Result(device.result(120).model).summary["rounds"] == 3


USES = {
    "bundle/bundle.json": [outputs],
    "simulated/run.json": [covey.Result, covey.report, outputs, lambda it: resumed(it, 3)],
    "simulated/summary.json": [covey.Result, covey.report, outputs],
    "simulated/rounds.jsonl": [covey.Result, covey.report, lambda it: resumed(it, 3)],
    "simulated/experiment.toml": [covey.Result, covey.report, outputs],
    "simulated/model.safetensors": [outputs],
    "simulated/checkpoints/round-00000002.bin": [lambda it: resumed(it, 3)],
}


@pytest.mark.parametrize("name", USES)
def test_a_damaged_file_gives_a_result_or_a_message(expected, name, monkeypatch):
    monkeypatch.setattr(charts, "chart", lambda *_, **__: "<svg></svg>")
    monkeypatch.setattr("os.fsync", lambda _: None)
    folder, _, within = name.partition("/")
    sound, refused = Path(name).read_bytes(), 0
    for chance in chances(12, name):
        shutil.rmtree("spoilt", ignore_errors=True)
        shutil.copytree(folder, "spoilt")
        if name.endswith(".jsonl"):
            content = spoilt_json(sound.split(b"\n")[0], chance) + sound[sound.index(b"\n") :]
        else:
            content = (spoilt_json if name.endswith(".json") else damaged)(sound, chance)
        Path("spoilt", within).write_bytes(content)
        for use in USES[name]:
            refused += 1
            with suppress(covey.CoveyError):
                use("spoilt")
                refused -= 1
    assert refused
