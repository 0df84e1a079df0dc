"""What a sweep's summary means, in the same words on the terminal and in the report."""

from covey.errors import listing
from covey.runs import wording
from covey.studies.summary import DIVERGED, FAILED, PENDING, Row


def method(summary: Row) -> str:
    """How the results came about."""
    whose = sorted({run["model"] for run in summary["runs"] if run["model"]}) or ["global"]
    scores = f"Scores are of the final {' or '.join(whose)} model on the pooled test data."
    if not summary["chosen"]:
        return f"{scores} {summary['intervals']}"
    where = [name for name, many in (("fold", "folds"), ("seed", "seeds")) if summary[many][1:]]
    inside = f", anew for each {' and '.join(where)}" if where else ""
    best = "highest" if summary["goal"] == "max" else "lowest"
    return (
        f"Covey chose {listing(summary['chosen'])} by the {best} validation "
        f"{summary['metric']}{inside}. {scores} {summary['intervals']}"
    )


def cautions(summary: Row) -> list[str]:
    """What a reader must know before quoting a result."""
    counts, total, found = summary["counts"], len(summary["runs"]), [*summary["notes"]]
    if counts[PENDING]:
        found.append(f"The sweep is unfinished: {counts[PENDING]} of {total} runs have not ended.")
    if bad := [f"{counts[status]} {status}" for status in (DIVERGED, FAILED) if counts[status]]:
        found.append(
            f"Of {total} runs, {' and '.join(bad)}. Such a run is never chosen, and a row that "
            "lacks a score has no mean."
        )
    if summary["optimistic"]:
        found.append("Scores of a random split are optimistic: training saw their neighbours.")
    return found + (_privacy(summary["privacy"]) if summary["privacy"] else [])


def _privacy(spent: Row) -> list[str]:
    found = [
        f"The private runs ({spent['private_runs']}) together spent ε = "
        f"{wording.score(spent['epsilon'])} at δ = {spent['delta']:.3g} for each {spent['unit']}. "
        "Validation and test scores, and any choice made on them, are outside the guarantee."
    ]
    if spent["other_runs"]:
        found.append(
            f"Some runs ({spent['other_runs']}) are not private, so the sweep as a whole has no "
            "privacy guarantee."
        )
    if spent["unended_runs"]:
        found.append(
            f"Some runs ({spent['unended_runs']}) began and did not end. What they spent is not "
            "in that total."
        )
    return found
