"""The report's sections on adaptation, privacy, attacks, growth and baselines."""

from collections import Counter
from typing import Any

import numpy as np
from markupsafe import Markup

from covey.experiment.schema import Experiment
from covey.runs.folder import RunFolder
from covey.runs.report import adaptation
from covey.runs.report.templates import render
from covey.statistics.scores import LOWER_IS_BETTER

MOST_CLIENTS, MOST_COLUMNS = 60, 100


def sections(folder: RunFolder) -> Markup:
    """Those that apply to this run."""
    experiment, records, summary = folder.experiment(), folder.records(), folder.summary()
    clients = [name for name, held in folder.facts().holdings.items() if "train" in held.samples]
    added: Counter[str] = Counter()
    for record in records:
        added.update(record.get("units_added", {}))
    return render(
        "safeguards.html",
        experiment=experiment,
        summary=summary or {},
        drops=_drops(experiment, clients, records),
        search=records[0].get("z_search") if records else None,
        z=records[0].get("z") if records else None,
        added=added,
        adaptation=adaptation.section(experiment, summary),
        baselines=summary and "baselines" in summary and _baselines(summary),
    )


def _drops(
    experiment: Experiment, clients: list[str], records: list[dict[str, Any]]
) -> dict[str, Any] | None:
    """How much of each client's update was dropped in each round, with the attackers first."""
    if not records or not (experiment.attack or any("dropped" in record for record in records)):
        return None
    attackers = set(experiment.attack.clients or ()) if experiment.attack else set()
    totals: Counter[str] = Counter()
    for record in records:
        totals.update(record.get("dropped", {}))
    shown = sorted(
        clients,
        key=lambda name: (name not in attackers, len(clients) > MOST_CLIENTS and -totals[name]),
    )
    spans = np.array_split(np.arange(len(records)), min(len(records), MOST_COLUMNS))
    rows = []
    for name in shown[:MOST_CLIENTS]:
        shares = np.array([record.get("dropped", {}).get(name, 0) for record in records])
        cells = [(span[0] + 1, span[-1] + 1, shares[span].mean()) for span in spans]
        rows.append({"name": name, "attacks": name in attackers, "cells": cells})
    bad = sum(len(record.get("attackers", ())) for record in records)
    good = sum(record["clients"] for record in records) - bad
    caught = sum(totals[name] for name in attackers)
    return {
        "rows": rows,
        "rounds": len(records),
        "clients": len(clients),
        "ruled": any("dropped" in record for record in records),
        "caught": caught / bad if bad else None,
        "wronged": (totals.total() - caught) / good if good else None,
    }


def _baselines(summary: dict[str, Any]) -> dict[str, Any]:
    """One score for each client under each way of training, with the best marked."""
    test = summary["scores"]["test"]
    ways = {"federated": test} | summary["baselines"]
    ways = {k: ways[k] for k in ("local", "federated", "personalised", "centralised") if k in ways}
    metric = next(key for key in ("accuracy", "mape", "wape", "mae") if key in test["pooled"])
    best = min if metric in LOWER_IS_BETTER else max

    def row(name: str, values: list[float | None]) -> dict[str, Any]:
        return {
            "name": name,
            "scores": values,
            "best": best((v for v in values if v is not None), default=None),
        }

    rows = [
        row(name, [way and way["per_client"].get(name, {}).get(metric) for way in ways.values()])
        for name in test["per_client"]
    ]
    same = [way if way and way["count"] == test["count"] else None for way in ways.values()]
    pairs = [r["scores"][:2] for r in rows if "local" in ways and None not in r["scores"][:2]]
    return {
        "metric": metric,
        "ways": ways,
        "rows": rows[:MOST_CLIENTS],
        "pooled": row("Pooled", [way and way["pooled"].get(metric) for way in same]),
        "gained": sum(alone != joint == best(alone, joint) for alone, joint in pairs),
        "compared": len(pairs),
    }
