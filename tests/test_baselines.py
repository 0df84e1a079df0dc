"""Centralised, local and personalised baselines."""

import re

import pytest
import torch
from support import blobs, run, weights
from test_own_algorithm import disagreeing
from zoo import mlp

import covey

SETTINGS = {"rounds": 6, "training": {"lr": 0.1, "batch_size": 10}, "baselines": {"run": True}}


def test_each_baseline_is_what_its_name_says():
    settings = SETTINGS | {"training": {"lr": 0.1, "batch_size": 999}}
    clients, test = blobs(dtype=torch.float64), blobs(seed=1, dtype=torch.float64)
    given = {"test": test, "model": mlp().double()}
    result = run(settings, data=clients, **given)
    found, settings = result.summary["baselines"], settings | {"baselines": {}}

    # With one whole batch a round, FedAvg takes the very steps of centralised training.
    torch.testing.assert_close(weights(result.path / "baselines/centralised"), weights(result))
    assert found["centralised"]["per_client"]["c1"] == pytest.approx(
        result.summary["scores"]["test"]["per_client"]["c1"]
    )
    alone = run(settings, data={"c1": clients["c1"]}, **given)
    tuning = {"rounds": 3, "training": {"lr": 0.02, "batch_size": 999}}
    tuned = run(tuning, data={"c1": clients["c1"]}, weights=weights(result), **given)
    for name, other in (("local", alone), ("personalised", tuned)):
        expected = other.summary["scores"]["test"]["per_client"]["c1"]
        assert found[name]["per_client"]["c1"] == pytest.approx(expected)


def test_the_report_shows_when_federating_is_not_worth_it():
    result = run(SETTINGS, data=disagreeing(), test=disagreeing(1), model=mlp)
    page = " ".join(re.sub(r"<[^>]+>", " ", result.report.read_text()).split())
    assert "0 of 3 clients did better with the federated model than alone" in page
    ways = result.summary["baselines"] | {"federated": result.summary["scores"]["test"]}
    order = ("local", "federated", "personalised", "centralised")
    assert (
        " ".join(["c2", *(f"{ways[w]['per_client']['c2']['accuracy']:.3f}" for w in order)]) in page
    )


def test_they_can_be_added_to_a_finished_run_and_follow_more_rounds():
    given = {"data": blobs(), "test": blobs(seed=1), "model": mlp}
    run(SETTINGS | {"baselines": {}, "rounds": 2}, out="r", **given)
    run(SETTINGS | {"rounds": 2}, out="r", resume=True, **given)
    longer = run(SETTINGS, out="r", resume=True, **given)
    assert longer.summary["baselines"] == run(SETTINGS, **given).summary["baselines"]


def test_held_out_clients_have_only_the_centralised_baseline():
    settings = SETTINGS | {"split": {"holdout": {"client": "c2"}}, "strategy": {"name": "feddist"}}
    assert list(run(settings, data=blobs(), model=mlp).summary["baselines"]) == ["centralised"]


def test_a_grown_model_is_fine_tuned():
    settings = SETTINGS | {"strategy": {"name": "feddist"}, "split": {"kind": "time"}}
    result = run(settings, data=blobs((40, 30, 30, 20, 10)), model=mlp)
    assert any("units_added" in record for record in result.rounds)
    assert result.summary["baselines"]["personalised"]["pooled"]["accuracy"] > 0.8


def test_a_private_run_keeps_no_model_without_noise():
    privacy = {"privacy": {"epsilon": 1, "classes": [0, 1, 2]}}
    result = run(SETTINGS | privacy, data=blobs(), test=blobs(seed=1), model=mlp)
    assert len(result.summary["baselines"]) == 3
    assert not (result.path / "baselines").exists()


def test_they_need_test_data():
    with pytest.raises(covey.CoveyError, match="needs test data"):
        run(SETTINGS, data=blobs(), model=mlp)
