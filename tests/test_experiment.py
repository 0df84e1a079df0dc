"""The experiment file, and overrides."""

from pathlib import Path

import pytest

import covey
from covey import CoveyError
from covey.experiment.loading import recipes
from covey.experiment.overrides import parse_override


def overridden(*texts, source="csi-activity"):
    return covey.load(source, dict(map(parse_override, texts)))


@pytest.mark.parametrize("name", recipes())
def test_a_printed_recipe_is_the_recipe(name):
    Path("mine.toml").write_text(covey.recipe_text(name))
    assert covey.load("mine.toml") == covey.load(name)


def test_paths_follow_the_file_and_overrides_the_working_directory(tmp_path):
    Path("sub").mkdir()
    Path("sub/a.toml").write_text('data.path = "clients"\nmodel.factory = "nets.py:make"')
    experiment = covey.load("sub/a.toml", {"model.weights": "w.pt"})
    assert experiment.data.path == tmp_path / "sub/clients"
    assert experiment.model.factory == f"{tmp_path}/sub/nets.py:make"
    assert experiment.model.weights == tmp_path / "w.pt"


def test_overrides_take_toml_or_a_bare_word():
    experiment = overridden("rounds=3", "data.client=room", "data.pattern={room}/{label}/*.dat")
    assert (experiment.rounds, experiment.data.client) == (3, ["room"])
    assert experiment.data.pattern == "{room}/{label}/*.dat"


@pytest.mark.parametrize(
    "texts",
    [
        ("split.kind=holdout", 'split.holdout={room="a"}'),
        ("split.holdout.room=a",),
        ('split={kind="holdout", holdout={room=["a"]}}',),
    ],
)
def test_an_override_that_changes_a_choice_drops_the_old_choices_options(texts):
    split = overridden(*texts).split
    assert (split.kind, split.holdout) == ("holdout", {"room": ["a"]})
    assert "test" not in split.table()


def test_other_choices_can_be_replaced_too():
    experiment = overridden("model.factory=n.py:f", "split.kind=none", "training.loss=mse")
    assert (experiment.model.name, experiment.split.validation) == (None, None)
    assert experiment.training.label_smoothing == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[training]\nepoch = 2",
            r"a\.toml: training\.epoch is not a setting. Did you mean 'epochs'",
        ),
        ("[trainig]\nlr = 1", "Did you mean 'training'"),
        ("lr = 0.1", r"Did you mean 'training\.lr'"),
        ("rounds = 0", "rounds cannot be 0"),
        ("rounds = true", "rounds cannot be true"),
        ("training.lr = nan", r"training\.lr cannot be nan"),
        ("strategy.name = 'fedprx'", "Did you mean 'fedprox'"),
        ("strategy = 'fedavg'", r"write \[strategy\]"),
        ("device = 'gpu'", "auto, cpu, cuda"),
        ("data.format = 'intel5300'", r"data\.pattern is needed"),
        ("split = {test = 0.6, validation = 0.4}", "nothing to train on"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(text, message):
    Path("a.toml").write_text(text)
    with pytest.raises(CoveyError, match=message):
        covey.load("a.toml")


@pytest.mark.parametrize(
    "texts",
    [
        ("strategy.mu=0.1",),
        ("training.optimizer=adam", "training.momentum=0.9"),
        ("training.decay_to=0.1",),
        ("partition.alpha=0.1",),
        ("partition.clients=4",),
        ("split.kind=time", "split.holdout.room=a"),
        ("split.kind=none", "split.validation=0.1"),
        ("signal.rate=10",),
        ("data.pattern={label}",),
        ("stop.metric=loss",),
        ("scaling.per=all",),
    ],
)
def test_an_option_without_effect_is_an_error(texts):
    with pytest.raises(CoveyError, match="has no effect"):
        overridden(*texts, source={})
