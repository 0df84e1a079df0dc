"""Compose a sweep's `summary.json`: choose inside each fold, and only then look at test scores."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from covey.experiment.loading import load
from covey.runs.folder import RunFolder
from covey.runs.wording import misleading, stand_in
from covey.studies import intervals
from covey.studies.folder import FORMAT_VERSION, SweepFolder
from covey.studies.plan import Plan, Trial

Row = dict[str, Any]

FINISHED, DIVERGED, FAILED, PENDING = "finished", "diverged", "failed", "pending"

_COSTS = ("rounds", "bytes_up", "bytes_down", "seconds")


def outcome(folder: SweepFolder, plan: Plan, trial: Trial) -> Row:
    """What has become of one trial."""
    summary, error = folder.run(trial).summary() or {}, folder.failure(trial)
    if summary.get("status") == DIVERGED:
        status, reason = DIVERGED, summary["reason"]
    elif error is not None:
        status, reason = FAILED, _gist(error)
    else:
        status, reason = (FINISHED, summary["reason"]) if summary else (PENDING, "")
    scores = summary["scores"] if status == FINISHED else {}

    def pooled(split: str) -> Row:
        hidden = set(misleading(summary, split)) - {plan.metric}
        return {k: v for k, v in scores.get(split, {}).get("pooled", {}).items() if k not in hidden}

    return {
        "name": trial.name,
        "setting": trial.setting,
        "values": plan.settings[trial.setting].values,
        "fold": trial.fold.name,
        "seed": trial.seed,
        "status": status,
        "reason": reason,
        **{split: pooled(split) for split in ("validation", "test")},
        **{key: summary.get(key) for key in (*_COSTS, "model", "optimistic", "privacy")},
    }


def _gist(error: str) -> str:
    """An error in one line. A client's has its name first and the exception last."""
    lines = error.strip().splitlines()
    return " ".join(lines[:1] + lines[1:][-1:])


def summarise(folder: SweepFolder, plan: Plan) -> Row:
    """The figures of a sweep, finished or not."""
    trials = plan.trials()
    runs = [outcome(folder, plan, trial) for trial in trials]
    counts = Counter(run["status"] for run in runs)
    experiments = [load(setting.experiment) for setting in plan.settings]
    notes = [note for it in experiments for note in (it.note, stand_in(it)) if note]
    return {
        "format_version": FORMAT_VERSION,
        "counts": {status: counts[status] for status in (FINISHED, DIVERGED, FAILED, PENDING)},
        "metric": plan.metric,
        "goal": plan.goal,
        "compared": plan.compared,
        "chosen": plan.chosen,
        "folds": [fold.name for fold in plan.folds if fold.name],
        "seeds": plan.seeds,
        "intervals": intervals.meaning(len(plan.folds), len(plan.seeds)),
        "notes": list(dict.fromkeys(notes)),
        "optimistic": any(run["optimistic"] for run in runs),
        "privacy": _privacy(runs, [folder.run(trial) for trial in trials]),
        **tabulate(plan, runs),
        "runs": runs,
    }


def tabulate(plan: Plan, runs: list[Row]) -> Row:
    """A result for each value of the compared keys, and the scores of each setting."""
    metrics = list(dict.fromkeys([plan.metric, *(key for run in runs for key in run["test"])]))

    def means(rows: Sequence[Row], split: str) -> Row:
        scores = {key: [row[split].get(key) for row in rows] for key in metrics}
        return {key: intervals.estimate(it, len(plan.folds)) for key, it in scores.items()}

    groups = [{k: v for k, v in it.values.items() if k in plan.compared} for it in plan.settings]
    rivals: dict[str, dict[tuple[int, str], list[Row]]] = defaultdict(lambda: defaultdict(list))
    own: dict[int, list[Row]] = defaultdict(list)
    for run in runs:
        # The seed draws the split too: one seed's validation data may be another's test data.
        rivals[repr(groups[run["setting"]])][run["seed"], run["fold"]].append(run)
        own[run["setting"]].append(run)
    results: list[Row] = []
    for name, values in {repr(group): group for group in groups}.items():
        choices = [_choose(plan, candidates) for candidates in rivals[name].values()]
        results.append({"values": values, "test": means(choices, "test"), "choices": choices})
    picked = {choice["run"] for result in results for choice in result["choices"]}
    settings = [
        {
            "values": plan.settings[index].values,
            "runs": len(rows),
            "finished": sum(row["status"] == FINISHED for row in rows),
            "chosen": sum(row["name"] in picked for row in rows),
            **{split: means(rows, split) for split in ("validation", "test")},
        }
        for index, rows in own.items()
    ]
    return {"metrics": metrics, "results": results, "settings": settings}


def _choose(plan: Plan, candidates: list[Row]) -> Row:
    """The run with the best validation score. A tie goes to the first in the grid."""
    sign = 1 if plan.goal == "max" else -1
    scored = [run for run in candidates if run["validation"].get(plan.metric) is not None]
    best = max(scored, key=lambda run: sign * run["validation"][plan.metric], default={})
    if len(candidates) == 1 and candidates[0]["status"] == FINISHED:
        best = candidates[0]
    if any(run["status"] == PENDING for run in candidates):
        best = {}
    return {
        "fold": candidates[0]["fold"],
        "seed": candidates[0]["seed"],
        "run": best.get("name"),
        "values": {k: v for k, v in best.get("values", {}).items() if k in plan.chosen},
        "validation": best.get("validation", {}),
        "test": best.get("test", {}),
    }


def _privacy(runs: list[Row], folders: list[RunFolder]) -> Row | None:
    """What the private runs spent together, and how many runs that total does not cover."""
    spent = [run["privacy"] for run in runs if run["privacy"]]
    if not spent:
        return None
    from covey.privacy.accounting import total

    ended = [run for run in runs if run["rounds"] is not None]
    composed = total(spent)
    return {
        **{key: composed[key] for key in ("unit", "epsilon", "delta")},
        "private_runs": len(spent),
        "other_runs": len(ended) - len(spent),
        "unended_runs": sum(
            run["rounds"] is None and folder.started
            for run, folder in zip(runs, folders, strict=True)
        ),
    }
