"""Exporting a run, and predicting from the bundle without torch."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import PackageNotFoundError, packages_distributions, requires
from pathlib import Path

import numpy as np
import pytest
import torch
from cameras import write_frames, write_yolo
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import blobs, run, write_npz
from torch import nn
from torch.nn.utils.parametrizations import orthogonal
from zoo import MaxNorm

import covey
from covey.errors import CoveyError
from covey.inference.predictor import Predictor

ROOT = Path(__file__).parents[1]


def same(run, bundle, files, tolerance=1e-4, **options):
    expected, found = (covey.predict(it, files, **options) for it in (run, bundle))
    assert [it.prediction for it in found] == [it.prediction for it in expected]
    confidences = ([it.confidence for it in own] for own in (found, expected))
    np.testing.assert_allclose(*confidences, atol=tolerance)


@pytest.fixture(scope="module")
def exported(captures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    settings = {"rounds": 3, "fleet.workers": 1, "signal.window": 6.0, "signal.lda": "burst"}
    settings |= {"data.cache": False, "split.holdout.room": next(captures.iterdir()).name}
    result = covey.run("csi-falls", data=captures, set=settings, out=folder / "run")
    return result, covey.export(result, folder / "bundle")


def test_a_bundle_of_captures_predicts_as_its_run_does(exported, captures):
    result, bundle = exported
    assert bundle.classes == ["fall", "other"]
    assert bundle.threshold == result.summary["threshold"]["value"]
    same(result, bundle, sorted(captures.glob("*/*/*.dat"))[::9], windows=True)


def test_a_bundle_names_no_path_or_client(exported, captures):
    result, bundle = exported
    content = b"".join(file.read_bytes() for file in bundle.path.iterdir())
    rooms = [folder.name for folder in captures.iterdir()]
    for secret in (captures.parent, ROOT, Path(torch.__file__).parent, *rooms, ".py"):
        assert str(secret).encode() not in content
    assert str(captures) in (result.path / "experiment.toml").read_text()


def test_int8_is_a_quarter_of_the_size_and_each_row_stands_alone(exported, captures):
    result, bundle = exported
    small = covey.export(result, "small", int8=True)
    sizes = [(it.path / "model.onnx").stat().st_size for it in (small, bundle)]
    assert small.int8 and sizes[0] < 0.3 * sizes[1]
    same(result, small, sorted(captures.glob("*/*/*.dat"))[::9], tolerance=0.02)
    x = np.random.default_rng(0).normal(size=(5, 223, 1))
    np.testing.assert_allclose(small.outputs(x)[:1], small.outputs(x[:1]), atol=1e-6)


def test_nothing_is_overwritten_and_a_damaged_bundle_is_named(exported):
    result, bundle = exported
    for taken in (bundle.path, result.path, result.path / "run.json"):
        with pytest.raises(CoveyError, match="already exists"):
            covey.export(result, taken)
    with pytest.raises(CoveyError, match="--client has no effect on a bundle"):
        covey.predict(bundle, "x.dat", client="a")
    with pytest.raises(CoveyError, match="where a run folder is needed"):
        covey.export(bundle, "again")
    manifest = json.loads((bundle.path / "bundle.json").read_text())
    Path("copy").mkdir()
    Path("copy/model.onnx").write_bytes((bundle.path / "model.onnx").read_bytes()[:-1])
    for text, message in (
        (json.dumps(manifest), r"model\.onnx is missing or damaged"),
        (json.dumps(manifest | {"format_version": 2}), "Upgrade Covey"),
        (json.dumps(manifest).replace('"other"]', '"other", "x"]'), "edited outside"),
        (json.dumps(manifest).replace('"rate": 20', '"rate": 30'), "edited outside"),
        ("[]", r"bundle\.json is missing or damaged"),
        ('{"name": "a web page"}', r"bundle\.json is missing or damaged"),
        (json.dumps(manifest)[:99], r"bundle\.json is missing or damaged"),
    ):
        Path("copy/bundle.json").write_text(text)
        with pytest.raises(CoveyError, match=message):
            covey.predict("copy", "x.dat")


def test_how_files_are_read_may_be_edited(exported, captures):
    file = Path(shutil.copytree(exported[1].path, "copy"), "bundle.json")
    manifest = json.loads(file.read_text())
    manifest["settings"]["data"]["transmitter"] = "02:00:00:00:00:99"
    file.write_text(json.dumps(manifest))
    with pytest.raises(CoveyError, match=r"data\.transmitter"):
        covey.predict("copy", min(captures.glob("*/fall/*.dat")))


class TokensAndReadings(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(5, 2), nn.Linear(4, 1)

    def forward(self, output, tokens, unused):
        return self.head(torch.cat([output, self.words(tokens).mean(1)], 1)).sigmoid()


def test_named_inputs_integers_and_one_sigmoid_output_export():
    random = np.random.default_rng(0)
    x = {"output": random.normal(5, 3, (20, 2)), "tokens": random.integers(5, size=(20, 3))}
    x["unused"] = x["output"]
    data, model = {"a": (x, np.arange(20) % 2)}, TokensAndReadings().double()
    result = run({"scaling": {"inputs": "standard"}}, data=data, model=model)
    np.savez("new.npz", **x)
    same(result, covey.export(result, "bundle"), "new.npz")


class Odd(nn.Linear):
    def __init__(self, forward):
        super().__init__(6, 2)
        self.then = forward

    def forward(self, x):
        return self.then(super().forward(x))


def regression(model):
    x = blobs()["c0"][0].numpy()
    data = {"a": (x, 1000 + 50 * x[:, :2])}
    return run({"scaling": {"target": "standard"}}, data=data, model=model), x


def test_a_model_that_fixes_the_batch_still_takes_any_number_of_rows():
    result, x = regression(Odd(lambda y: y.reshape(len(y), 2)))
    bundle = covey.export(result, "bundle")
    np.testing.assert_allclose(bundle.predict(x[:7]), result.predict(x[:7]), rtol=1e-5)


def test_layers_that_constrain_their_weights_export():
    result, x = regression(nn.Sequential(MaxNorm(6, 4), orthogonal(nn.Linear(4, 2))))
    np.testing.assert_allclose(covey.export(result, "it").predict(x), result.predict(x), rtol=1e-5)


def test_a_model_whose_graph_differs_is_refused_and_leaves_nothing():
    result, _ = regression(Odd(lambda y: y + torch.randn_like(y)))
    with pytest.raises(CoveyError, match="differs from PyTorch's"):
        covey.export(result, "out/bundle")
    assert not Path("out").exists()


def test_a_fine_tuned_client_exports_its_own_model():
    clients = blobs()
    settings = {"split": {"kind": "time"}, "personalisation": {"method": "fine-tune", "lr": 0.2}}
    settings["personalisation"]["compare"] = False
    result = run(settings | {"data": {"path": write_npz("clients", clients)}})
    x, bundle = clients["c1"][0].numpy(), covey.export(result.path, "bundle", client="c1")
    own = Predictor(result.path / "personal", Predictor(result.path).network.module, "c1")
    np.testing.assert_allclose(bundle.outputs(x), own.outputs(x), atol=1e-5)
    assert np.abs(bundle.outputs(x) - Predictor(result.path).outputs(x)).max() > 0.01


def test_a_bundle_runs_a_reader_only_when_told_to():
    code = "import covey, numpy\ndef read(content):\n    v = numpy.frombuffer(content, 'u1')\n"
    Path("mine.py").write_text(code + "    return covey.Recording(numpy.arange(len(v)) / 20, v)\n")
    Path("data").mkdir()
    for seed, label in enumerate("ab"):
        Path("data", label).write_bytes(np.random.default_rng(seed).bytes(200))
    data = {"format": "custom", "reader": "mine.py:read", "pattern": "{label}", "client": []}
    result = run({"data": data, "split": {"kind": "none"}}, data="data")
    bundle = covey.export(result, "bundle")
    assert "mine" not in (bundle.path / "bundle.json").read_text()
    with pytest.raises(CoveyError, match="Name the function with --reader"):
        covey.predict(bundle, "data/a")
    same(result, bundle, "data/a", reader="mine.py:read")


def test_a_bundle_of_frames_carries_its_detector():
    write_frames("sites/north", 40, 0)
    detector = {"onnx": write_yolo("yolo.onnx", "yolov8", [*"ab", "car", "d"]), "objects": "car"}
    data = {"format": "frames", "path": "sites", "pattern": "{site}/*.csv", "client": "site"}
    settings = {"data": data, "blockage": {"window": 4, "horizon": 2}, "split": {"kind": "none"}}
    result = run(
        settings | {"detector": detector | {"confidence": 0.2}, "model": {"name": "dense"}}
    )
    expected = [it.confidence for it in covey.predict(result, "sites/north/images")]
    covey.export(result, "bundle").path.rename("moved")
    Path("yolo.onnx").unlink()
    assert "yolo" not in Path("moved/bundle.json").read_text() and len(set(expected)) > 1
    found = [it.confidence for it in covey.predict("moved", "sites/north/images")]
    assert found == pytest.approx(expected, abs=1e-5)


def listed():
    lines = re.sub("#.*", "", (ROOT / "requirements-inference.txt").read_text()).split("\n")
    return [line.strip() for line in lines if line.strip()]


def with_dependencies(names):
    found = set()
    while names:
        found.add(name := canonicalize_name(names.pop()))
        try:
            needs = map(Requirement, requires(name) or ())
        except PackageNotFoundError:
            continue
        wanted = (it.name for it in needs if not it.marker or it.marker.evaluate({"extra": ""}))
        names += [it for it in wanted if canonicalize_name(it) not in found]
    return found


def test_the_short_requirements_are_the_projects_own():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(listed()) < set(project["dependencies"])
    assert "torch" not in with_dependencies([Requirement(it).name for it in listed()])


def test_the_commands_need_only_the_first_of_the_short_requirements(exported, captures):
    """Every other installed package is hidden from the process."""
    first = [Requirement(it).name for it in listed()]
    allowed = with_dependencies(first[: first.index("holidays")]) | {"covey"}
    hidden = [
        module
        for module, owners in packages_distributions().items()
        if not allowed & set(map(canonicalize_name, owners))
        and module not in sys.stdlib_module_names
    ]
    assert "torch" in hidden
    file, bundle = str(min(captures.glob("*/fall/*.dat"))), str(exported[1].path)
    commands = [["predict", bundle, file], ["watch", bundle, file, "--no-follow"]]
    commands.append(["alarms", bundle, str(captures), "--only", "label=fall"])
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({hidden}))\n"
        "from covey.cli.main import app\n"
        f"for command in {commands}: app(command, standalone_mode=False)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{file},{covey.predict(exported[0], file)[0].prediction}," in done.stdout
    assert '"event": "signal"' in done.stdout and "\nfall,18," in done.stdout
