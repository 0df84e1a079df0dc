"""What a run tells its user, besides its scores."""

import logging
from typing import Any

from covey.data.findings import Findings
from covey.errors import listing
from covey.experiment.schema import Experiment
from covey.runs import wording

log = logging.getLogger("covey")


def mention_files(findings: Findings) -> None:
    """Count and name the files that were not used whole."""
    if findings.left_out:
        log.warning("Left out of the scores: %s.", wording.by_reason(findings.left_out))
    if not findings.named:
        for note in findings.notes:
            log.warning("%s", note)
        if unused := findings.skipped | {f"other {k}": it for k, it in findings.ignored.items()}:
            log.warning(
                "Files not used: %s. `covey inspect` names them.", wording.by_reason(unused)
            )
        return
    if findings.skipped:
        reasons = (f"{name} ({reason})" for name, reason in findings.skipped.items())
        count = len(findings.skipped)
        log.warning("Skipped %d of %d files: %s.", count, findings.files, listing(reasons, 5))
    if findings.damaged:
        names = listing(findings.damaged, 3)
        log.warning("Damaged files, used in part (%d): %s.", len(findings.damaged), names)
    if findings.ignored:
        names = listing(findings.ignored, 3)
        log.warning("Other files in the folder, not read (%d): %s.", len(findings.ignored), names)


def mention_rejections(record: dict[str, Any]) -> None:
    """Name the clients whose update was unusable."""
    if rejected := record.get("rejected"):
        why = listing((f"{name} ({reason})" for name, reason in rejected.items()), 3)
        log.warning("Round %d: rejected the update of %s.", record["round"], why)


def about_privacy(experiment: Experiment, spent: dict[str, Any], real: bool) -> list[str]:
    """The guarantee and its edges, in sentences."""
    unit = "each client's whole data" if spent["unit"] == "client" else "each training record"
    sentences = [
        f"Privacy: ε = {spent['epsilon']:.4g} at δ = {spent['delta']:g} for the whole run, "
        f"protecting {unit}.",
        "Scores have no noise, so each site kept its own, in its report. To pool them outside "
        "the guarantee, set privacy.share_scores = true."
        if real and experiment.keeps_scores
        else "Validation and test scores have no noise, and are outside the guarantee.",
    ]
    if experiment.baselines.run:
        sentences.append("The baselines trained without noise, so their scores are outside it too.")
    if spent["unit"] == "record" and experiment.partition.kind != "field":
        sentences.append("It is about the simulated clients' records, as they were dealt out.")
    if spent["noise"] == "server":
        sentences.append(
            "The server adds the noise, so it is trusted with the updates. The guarantee covers "
            "the models, and not the traffic, which shows how many clients took part."
        )
    if spent["unit"] == "record" and experiment.signal:
        sentences.append(
            "A record is one window. A recording feeds several, so has less protection."
        )
    if spent["unit"] == "record" and experiment.images:
        sentences.append("A record is one image. A patient with several has less protection.")
    if spent["unit"] == "record" and experiment.forecast:
        sentences.append(
            "A record is one forecast with its lagged inputs. One reading feeds up to "
            f"{experiment.records_per_reading} records, so has less protection."
        )
    if experiment.forecast and not experiment.keeps_scores:
        sentences.append("The forecast's band comes from validation scores, so is outside it too.")
    return sentences
