"""Server optimisers and aggregation rules, by hand over several rounds."""

import numpy as np
import pytest
import torch
from rounds import Scripted, model, play, strategy
from support import blobs, model_bytes, run, weights
from test_strategies import path
from zoo import batch_norm, mlp

import covey
from covey.training.trainer import Trainer
from covey.updates.updates import Updates


def values(history, name="w"):
    return np.array([tensors[name] for tensors, _ in history])


def drops(history):
    return [record["dropped"] for _, record in history]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        # Δ is 4, then -2.  m: 4, 0.
        ("fedavgm", {}, [8, 8]),
        # m: 2, 0.  v: 4, 4.
        ("fedadam", {"beta2": 0.75, "tau": 2}, [2 * 2 / 4, 1]),
        # m: 4, -2.  v: 16, 20.
        ("fedadagrad", {"beta1": 0, "tau": 2}, [8 / 6, 8 / 6 - 4 / (20**0.5 + 2)]),
        # m: 4, -2.  v: 8, then 8 - 0.5·4·sign(8 - 4) = 6.
        (
            "fedyogi",
            {"beta1": 0, "beta2": 0.5, "tau": 2},
            np.cumsum([8, -4] / (np.sqrt([8, 6]) + 2)),
        ),
    ],
)
def test_server_optimisers(name, options, expected):
    chosen = strategy(name, **{"server_lr": 2, "beta1": 0.5} | options)
    history = play(chosen, model(w=0), {"w": [1, 5]}, {"w": [-2, -2]}, samples=[1, 3])
    np.testing.assert_allclose(values(history), expected)


def test_a_server_optimiser_touches_parameters_only():
    plain, adam = (
        weights(run({"rounds": 1, "strategy": {"name": name}}, data=blobs(), model=batch_norm))
        for name in ("fedavg", "fedadam")
    )
    assert torch.equal(plain["1.running_var"], adam["1.running_var"])
    assert not torch.equal(plain["1.weight"], adam["1.weight"])


def test_mimelite_by_hand():
    # Round 1 has s = 0, so is FedAvg's without momentum. Then s = (-2 + 3·-16) / 4 = -12.5, and
    # each step gains 0.1·0.5·12.5: a goes 2.049, 2.4642; b goes 2.531, 2.7312; the mean is 2.66445.
    # Then s = -6.25 + (1.06 + 3·-3.76) / 4 = -8.805: a ends at 2.857698, b at 2.554878.
    expected = [1.53, 2.66445, (2.857698 + 3 * 2.554878) / 4]
    assert path({"name": "mimelite"}, 3, momentum=0.5) == pytest.approx(expected)
    assert path({"name": "mimelite"}, 3) == path({}, 3)


def test_mimelites_full_gradient_leaves_batch_norm_alone():
    mime = {"strategy": {"name": "mimelite"}, "training": {"momentum": 0.9, "batch_size": 8}}
    one, other = (
        weights(run({"rounds": 1} | settings, data=blobs(), model=batch_norm))
        for settings in (mime, {"training": {"batch_size": 8}})
    )
    torch.testing.assert_close(one, other)


ROUNDS = {"w": [[1, 9], [2, -50], [3, 7], [4, 8], [99, 0]]}, {"w": [[0, 1]] * 4 + [[-9, 5]]}


def test_median_and_trimmed_mean():
    assert values(play(strategy("median"), model(w=[0, 0]), *ROUNDS)).tolist() == [[3, 7], [3, 8]]
    trimmed = play(strategy("trimmed-mean"), model(w=[0, 0]), *ROUNDS, samples=[1, 1, 1, 1, 999])
    assert values(trimmed).tolist() == [[3, 5], [3, 6]]


def test_krum():
    # With one attacker of five, the two nearest count: 1 scores 1 + 4, 0 scores 10, 3 scores 13.
    rounds = {"w": [0, 1, 3, 7, 50]}, {"w": [-40, 5, 6, 8, 2]}
    history = play(strategy("krum"), model(w=0), *rounds)
    assert values(history).tolist() == [1, 7]
    assert list(drops(history)[0]) == ["c0", "c2", "c3", "c4"]
    assert values(play(strategy("krum", keep=2), model(w=0), *rounds)).tolist() == [0.5, 6]


def test_sd_fedavg():
    # Round 1: cosines 1, 0.8, -1 have mean 0.267 and spread 0.899, so c2 goes. Round 2: no spread.
    first = {"w": [[1, 0], [3, 3], [-2, 0]]}
    share = np.exp(0.8) / (np.exp(0.8) + np.exp(1))
    moved = np.array([1 + (1 - share) + 3 * share, 3 * share])
    second = {"w": np.outer([1, 2, 4], moved)}
    history = play(strategy("sd-fedavg"), model(w=[1, 0]), first, second, samples=[2, 1, 1])
    np.testing.assert_allclose(values(history), [moved, 3 * moved])
    assert drops(history) == [{"c2": 1}, {}]
    calm = play(strategy("sd-fedavg", sigma_noise=0.9), model(w=[1, 0]), first)
    assert drops(calm) == [{}]


def test_sdta_drops_layer_by_layer():
    change = {
        "a.weight": [[1, 0], [1, 1], [2, 0], [-1, 0]],
        "a.bias": [0, 0, 0, 0],
        "b.weight": [[0, -1], [0, 1], [0, 2], [0, 1.5]],
    }
    start = model(**{"a.weight": [0, 0], "a.bias": 0, "b.weight": [0, 0]})
    history = play(
        strategy("sdta", z=0.3, server_lr=3), start, change, change, samples=[9, 1, 1, 1]
    )
    np.testing.assert_allclose(values(history, "a.weight"), [[4, 1], [8, 2]])
    np.testing.assert_allclose(values(history, "b.weight"), [[0, 4.5], [0, 9]])
    assert drops(history) == [{"c0": 0.5, "c3": 0.5}] * 2


def test_sdta_matches_the_full_similarity_matrix():
    change = np.random.default_rng(0).normal(0.2, 1, (20, 30))
    units = change / np.linalg.norm(change, axis=1, keepdims=True)
    kept = np.argsort((units @ units.T).sum(1))[4:]
    history = play(strategy("sdta", z=0.2, norm_bound=0), model(w=np.zeros(30)), {"w": change})
    np.testing.assert_allclose(values(history)[0], change[kept].mean(0))


def test_sdta_bounds_a_well_aligned_giant():
    change = {"w": [[1, 0], [1, 0], [1000, 0]]}
    assert values(play(strategy("sdta"), model(w=[0, 0]), change))[0, 0] == pytest.approx(4 / 3)


def test_an_update_that_overflows_does_not_blind_sdta():
    honest, flipped = [[1.0, -1.0]] * 5, [[-1.0, 1.0]]
    plain = {"w": [*honest, *flipped, honest[0]]}
    giant = {"w": np.array([*honest, *flipped, [1e308, -1e308]])}
    history = play(strategy("sdta"), model(w=[0, 0]), giant, plain)
    assert "c5" in history[1][1]["dropped"]
    assert history[1][0]["w"] == pytest.approx([2, -2])


def test_sdta_keeps_finite_standings_when_a_relapse_comes_before_any_agreement():
    change = {"w": torch.tensor([[1.0, 0], [0, 1], [-1, -1]])}
    rule, state = strategy("sdta").rule, {}
    for loss in (1.0, 9.0):
        round, losses = Scripted(1, change), {"mean": torch.full((3,), loss)}
        rule.combine(Updates(round.clients, [1] * 3, change, losses=losses), None, state, round)
    assert state["standing:"].isfinite().all()


def test_sdta_chooses_z_and_remembers_when_honest_clients_stop_agreeing():
    agreeing = {"w": [[1, 0]] * 3 + [[-1, 0]] * 2}
    settled = {"w": [[1, 0], [-1, 1], [0, -1], [0, 1], [0, 1]]}
    history = play(strategy("sdta"), model(w=[0, 0]), agreeing, settled)
    np.testing.assert_allclose(values(history), [[1, 0], [1, 0]], atol=1e-12)
    assert drops(history) == [{"c3": 1, "c4": 1}] * 2
    assert drops(play(strategy("sdta"), model(w=[0, 0]), {"w": [[1, 0]] * 5}, settled)) == [{}, {}]


def test_sdta_takes_a_device_that_joins_later():
    early, later = {"w": [[1, 0]] * 3}, {"w": [[1, 0]] * 3 + [[-1, 0]]}
    assert drops(play(strategy("sdta"), model(w=[0, 0]), early, later)) == [{}, {"c3": 1}]


def test_sdta_searches_for_z_on_validation_data():
    settings = {
        "strategy": {"name": "sdta", "z": "search"},
        "attack": {"kind": "sign-flip", "fraction": 0.3},
        "training": {"lr": 0.1},
    }
    given = {"data": blobs((30,) * 10), "validation": blobs(seed=1), "model": mlp}
    searched = run(settings, **given)
    losses, z = searched.rounds[0]["z_search"], searched.rounds[1]["z"]
    assert losses[str(z)] == min(losses.values()) < losses["0.0"]
    assert z >= 0.3
    fixed = run(settings | {"strategy": {"name": "sdta", "z": z}}, **given)
    assert fixed.rounds[1]["dropped"].keys() == searched.rounds[1]["dropped"].keys()
    run(settings | {"rounds": 1}, out="r", **given)
    assert model_bytes(run(settings, out="r", resume=True, **given)) == model_bytes(searched)


@pytest.mark.parametrize(
    "name", ["mimelite", "scaffold", "sdta", "feddist", "fedprox+krum+fedyogi"]
)
def test_strategies_run_on_stacked_cohorts(name, monkeypatch):
    sizes, train = set(), Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda it, c, job: sizes.add(len(c)) or train(it, c, job))
    run({"strategy": {"name": name}, "training": {"momentum": 0.5}}, data=blobs(), model=mlp)
    assert sizes == {3}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"strategy": {"name": "median+krum"}}, "both combine the updates"),
        ({"strategy": {"name": "mimelite+fedadam"}}, "both hold the server's optimiser"),
        ({"strategy": {"name": "scaffold+sdta"}}, "one bad client could ruin"),
        ({"strategy": {"name": "mimelite"}, "training": {"optimizer": "adam"}}, "'sgd'"),
        ({"strategy": {"name": "sdta", "z": "search"}}, "needs validation data"),
    ],
)
def test_an_unsound_combination_is_refused_with_the_reason(settings, reason):
    with pytest.raises(covey.CoveyError, match=reason):
        run(settings, data=blobs(), model=mlp)
