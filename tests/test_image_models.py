"""The built-in image networks, and pretrained backbones through a stand-in for timm."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import run, weights
from torch import nn

import covey
from covey import CoveyError
from covey.models.images import BUILT_IN


def built(name, shape, outputs):
    make, defaults = BUILT_IN[name]
    return make(shape, outputs, **defaults)


def sizes(model):
    return [count for layer in model if (count := sum(p.numel() for p in layer.parameters()))]


def test_plain_cnn_has_the_layers_of_bouberras_table():
    assert sizes(built("plain-cnn", (1, 28, 28), 4)) == [320, 18_496, 73_856, 304_392, 1_060]


def test_shallow_cnn_has_the_papers_layers_and_the_default_as_many_weights():
    paper = sizes(built("shallow-cnn", (3, 32, 32), 10))
    assert paper == [6 * 76, 12, 295 * 216, 217 * 120, 121 * 64, 65 * 10]
    assert sum(sizes(built("conv2d", (3, 32, 32), 10))) < 1.3 * sum(paper)


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize(
    "shape", [(1, 8, 9), (3, 28, 28), (1, 65, 100), (3, 97, 96), (1, 224, 224)]
)
def test_any_size_of_image_fits(name, shape):
    assert built(name, shape, 5)(torch.ones(2, *shape)).shape == (2, 5)


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [("conv2d", (6, 128), "takes images"), ("plain-cnn", (28, 28, 3), "put channels first")],
)
def test_other_samples_are_refused(name, shape, words):
    with pytest.raises(CoveyError, match=words):
        built(name, shape, 2)


@pytest.fixture
def stripes():
    """Grey images of upright or level stripes, which a mirror keeps in their class."""
    random = np.random.default_rng(0)
    for number in range(160):
        wave = np.sin(np.arange(32) * random.uniform(0.6, 1.2) + random.uniform(0, 7))
        pixels = 128 + 70 * wave + random.normal(0, 12, (32, 32))
        folder = Path("stripes", "level" if number % 2 else "upright")
        folder.mkdir(parents=True, exist_ok=True)
        image = (pixels.T if number % 2 else pixels).clip(0, 255).astype(np.uint8)
        Image.fromarray(image).save(folder / f"{number}.png")
    return "stripes"


def recipe(name, data, **settings):
    small = {"images.size": 16, "fleet.workers": 1, "device": "cpu", "rounds": 2}
    return covey.run(name, data=data, set=small | settings, out="run")


@pytest.mark.parametrize("name", ["pi-cifar", "medical-images"])
def test_the_recipes_learn(name, stripes):
    result = recipe(name, stripes, rounds=15)
    assert len(result.facts.holdings) == 5
    assert result.metrics["accuracy"] > 0.9


class Backbone(nn.Sequential):
    head_hidden_size = 64

    def __init__(self, **config):
        pool = nn.AdaptiveAvgPool2d(1)
        super().__init__(nn.Conv2d(3, 64, 10), nn.BatchNorm2d(64), nn.ReLU(), pool, nn.Flatten())
        self.pretrained_cfg = {"mean": (0.1, 0.2, 0.3), "std": (0.5, 0.25, 0.2)} | config


@pytest.fixture
def timm(monkeypatch):
    def create_model(name, pretrained, num_classes):
        fixed = {"fixed_input_size": True, "input_size": (3, 20, 20)} if "vit" in name else {}
        model = Backbone(**fixed)
        model.register_forward_pre_hook(lambda _, inputs: fake.inputs.append(inputs[0]))
        if pretrained:
            fake.download()
            model.load_state_dict(fake.published)
        return model

    published = Backbone()
    published[1].running_mean += 0.5
    fake = SimpleNamespace(
        create_model=create_model,
        list_models=lambda **_: ["resnet18.a1_in1k", "vit.tag"],
        published=published.state_dict(),
        download=lambda: fake.downloads.append(True),
        downloads=[],
        inputs=[],
    )
    monkeypatch.setitem(sys.modules, "timm", fake)
    return fake


def backbone_of(result):
    found = weights(result).items()
    return {k.removeprefix("backbone."): t for k, t in found if k.startswith("backbone.")}


def test_a_frozen_backbone_is_fetched_once_and_neither_changes_nor_travels(timm, stripes):
    result = recipe("medical-images", stripes, **{"model.name": "pretrained"})
    torch.testing.assert_close(backbone_of(result), dict(timm.published), rtol=0, atol=0)
    traffic = max(record["bytes_up"] + record["bytes_down"] for record in result.rounds)
    assert traffic < timm.published["0.weight"].nbytes
    covey.predict(result.path, [f"{stripes}/level/1.png"])
    assert len(timm.downloads) == 1


def test_a_fine_tuned_backbone_moves_from_its_published_weights(timm, stripes):
    settings = {"model.backbone": "resnet18", "model.fine_tune": True, "training.lr": 1e-4}
    tuned = backbone_of(recipe("medical-images", stripes, **settings))
    assert 0 < (tuned["0.weight"] - timm.published["0.weight"]).abs().max() < 0.01


@pytest.mark.parametrize("scaling", ["none", "standard"])
def test_a_backbone_gets_its_own_normalisation_and_size(timm, stripes, scaling):
    result = recipe(
        "medical-images", stripes, **{"model.backbone": "vit", "scaling.inputs": scaling}
    )
    Image.new("L", (16, 16), 102).save("grey.png")
    covey.predict(result.path, ["grey.png"])
    expected = torch.tensor([0.6, 0.8, 0.5])[:, None, None].expand(1, 3, 20, 20)
    torch.testing.assert_close(timm.inputs[-1], expected)


@pytest.mark.parametrize("name", ["resnet81", "hf-hub:someone/model", "local-dir:/etc"])
def test_only_timms_own_names_are_backbones(timm, stripes, name):
    with pytest.raises(CoveyError, match="timm has no pretrained"):
        recipe("medical-images", stripes, **{"model.backbone": name})


def test_a_failed_download_and_a_missing_extra_are_explained(timm, stripes, monkeypatch):
    timm.download = lambda: Path("absent").read_bytes()
    with pytest.raises(CoveyError, match="could not be fetched"):
        recipe("medical-images", stripes, **{"model.name": "pretrained"})
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(CoveyError, match=r'pip install .*"timm>='):
        recipe("medical-images", stripes, **{"model.name": "pretrained"})
    assert not Path("run").exists()


def test_a_backbone_is_refused_for_arrays_whose_range_is_unknown():
    data = {"a": (torch.rand(8, 3, 8, 8), torch.arange(8) % 2)}
    with pytest.raises(CoveyError, match=r"needs data\.format = 'images'"):
        run({"model": {"name": "pretrained"}}, data=data)
