"""Augmentation changes training batches as stated, and alike on every path of the trainer."""

import numpy as np
import pytest
import torch
from support import blobs, model_bytes, run, weights
from torch import nn

from covey import CoveyError
from covey.experiment.augmentation_settings import Augmentation
from covey.models.network import Network
from covey.statistics.holdings import Layout, Problem
from covey.statistics.moments import Scaler
from covey.strategies import LocalStep, Strategy
from covey.training import engine
from covey.training.augmentation import Augmenter
from covey.training.trainer import Trainer

EVERYTHING = {"flip": True, "shift": 0.2, "rotate": 20, "zoom": 0.2, "stretch": 0.1}
EVERYTHING |= {"contrast": 0.2, "brightness": 0.2, "gain": 0.1, "noise": 0.1}


class Always:
    """Stands in for a generator: every draw is the same."""

    def __init__(self, value):
        self.value = value

    def uniform(self, _low, _high, shape):
        return np.full(shape, self.value, float)


def augment(x, random, scaler=None, **settings):
    inputs, scalers = {"x": Layout(list(x.shape[1:]), "float")}, {"x": scaler} if scaler else {}
    problem = Problem(inputs, Layout([], "int"), [0, 1], input_scalers=scalers)
    augmenter = Augmenter(Augmentation(**settings), Network(nn.Linear(1, 1), problem))
    return augmenter({"x": x}, [random])["x"]


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def small():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(32, 3)).double()


def images(sizes=(20, 20, 13)):
    return blobs(sizes, (1, 6, 6), dtype=torch.float64)


def test_about_half_the_images_are_mirrored():
    x = noise(200, 3, 4, 6)
    changed = augment(x, np.random.default_rng(0), flip=True)
    same, mirrored = ((changed - it).abs().amax((1, 2, 3)) < 1e-5 for it in (x, x.flip(3)))
    assert (same ^ mirrored).all()
    assert 80 < mirrored.sum() < 120


def test_a_shift_is_by_whole_pixels_and_repeats_the_edge():
    x = noise(1, 2, 4, 8)
    expected = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 2)], "edge")[..., 1:, 2:]
    np.testing.assert_allclose(augment(x, Always(1), shift=0.27), expected, atol=1e-5)


def test_a_quarter_turn_of_a_wide_image_keeps_its_proportions():
    x = noise(1, 1, 4, 8)
    turned = augment(x, Always(1), rotate=90)
    torch.testing.assert_close(turned[..., 2:6], x[..., 2:6].rot90(1, (2, 3)))


def test_zoom_and_stretch_change_the_slope_of_a_ramp():
    ramp = torch.arange(9.0) - 4
    x = torch.stack([ramp.expand(9, 9), ramp[:, None].expand(9, 9)])[None]
    torch.testing.assert_close(augment(x, Always(-1), zoom=0.25), 0.8 * x)
    stretched = augment(x, Always(-1), stretch=0.5625)
    expected = x * torch.tensor([0.8, 1.25])[:, None, None]
    torch.testing.assert_close(stretched, expected.clamp(-4, 4))


def test_light_follows_the_images_own_mean_and_deviation():
    x = torch.tensor([[[[8.0, 12.0]]]])
    assert augment(x, Always(1), contrast=0.5, brightness=0.25).tolist() == [[[[7.5, 13.5]]]]


def test_sensors_turn_together_and_in_their_own_units():
    scaler = Scaler([6, 1], [0, 0, 9.8, 1, 2, 3], [1, 2, 3, 0.1, 0.2, 0.3])
    x = noise(300, 6, 5)
    changed = augment(x, np.random.default_rng(0), scaler, rotate=30)
    before, after = (scaler.undo(it.numpy()).reshape(300, 2, 3, 5) for it in (x, changed))
    products = [np.einsum("nsat,nrat->nsrt", it, it) for it in (before, after)]
    np.testing.assert_allclose(*products, atol=1e-3)
    cosines = (before * after).sum(2) / np.square(before).sum(2)
    assert 25 < np.degrees(np.arccos(cosines.min())) <= 30.01


def test_gain_multiplies_readings_and_noise_has_its_deviation():
    scaler = Scaler([1, 1], [10], [2])
    assert augment(torch.ones(1, 1, 1), Always(1), scaler, gain=0.5).item() == (18 - 10) / 2
    noisy = augment(torch.zeros(100, 3, 50), np.random.default_rng(0), noise=0.3)
    assert noisy.std().item() == pytest.approx(0.3, rel=0.03)


def test_a_clients_changes_depend_on_neither_cohort_nor_worker(monkeypatch):
    cohorts, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *it: cohorts.append(len(it[1])) or train(*it))
    settings = {"augmentation": EVERYTHING, "training": {"batch_size": 8, "epochs": 2, "lr": 0.1}}
    given = {"data": images(), "model": small}
    stacked = run(settings, **given)
    assert cohorts == [3, 3]
    assert model_bytes(run(settings, **given)) == model_bytes(stacked)
    assert model_bytes(run(settings | {"augmentation": {}}, **given)) != model_bytes(stacked)
    spread = run(settings | {"fleet": {"workers": 2}}, **given)
    monkeypatch.setitem(engine.LIMITS, "cpu", engine.Limits(0, 0, 0, 1))
    for other in (spread, run(settings, **given)):
        torch.testing.assert_close(weights(other), weights(stacked), rtol=0, atol=1e-10)
    assert cohorts[-1] == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_makes_the_same_changes():
    settings = {"augmentation": EVERYTHING, "training": {"batch_size": 8, "lr": 0.1}}
    cpu, cuda = (run(settings | {"device": d}, data=images(), model=small) for d in ("cpu", "cuda"))
    torch.testing.assert_close(weights(cuda), weights(cpu), rtol=0, atol=1e-9)


class PlainStep(LocalStep):
    def train(self, client):
        optimizer = torch.optim.SGD(client.model.parameters(), client.lr)
        for x, y in client.batches():
            optimizer.zero_grad()
            client.loss(client.model(x), y).backward()
            optimizer.step()


def test_an_own_step_gets_the_same_batches():
    settings = {"augmentation": EVERYTHING, "training": {"batch_size": 8, "epochs": 2, "lr": 0.1}}
    usual = run(settings, data=images(), model=small)
    own = run(settings, data=images(), model=small, strategy=Strategy(PlainStep()))
    torch.testing.assert_close(weights(own), weights(usual), rtol=0, atol=1e-10)


SEEN = []


def spy():
    module = nn.Sequential(nn.Flatten(), nn.Linear(3000, 100), nn.ReLU(), nn.Linear(100, 3))
    module[0].register_forward_pre_hook(
        lambda it, x: SEEN.append((it.training, x[0].std(-1).max()))
    )
    return module


@pytest.mark.parametrize("privacy", [None, {"unit": "record", "epsilon": 8, "classes": [0, 1, 2]}])
def test_only_training_batches_change_even_for_a_wide_or_private_model(privacy):
    SEEN.clear()
    data = {"a": (torch.zeros(60, 3, 1000), torch.arange(60) % 3)}
    run({"augmentation": {"noise": 1}, "privacy": privacy}, data=data, test=data, model=spy)
    assert [spread > 0.9 for training, spread in SEEN if training][-1]
    assert all(spread == 0 for training, spread in SEEN if not training)


@pytest.mark.parametrize(
    ("settings", "shape", "words"),
    [
        ({"flip": True}, (3, 20), "flip is for images"),
        ({"rotate": 10}, (4, 20), "x, y and z in turn"),
        ({"shift": 4}, (1, 6, 6), "augmentation.shift cannot be 4"),
    ],
)
def test_changes_that_do_not_fit_the_samples_are_refused(settings, shape, words):
    with pytest.raises(CoveyError, match=words):
        run({"augmentation": settings}, data=blobs(shape=shape))


def test_an_image_is_not_moved_away_from_its_mask():
    data = {"a": (noise(8, 1, 6, 6), (noise(8, 6, 6) > 0).long())}
    with pytest.raises(CoveyError, match="away from its mask"):
        run({"augmentation": {"flip": True}}, data=data, model=nn.Conv2d(1, 2, 1))
