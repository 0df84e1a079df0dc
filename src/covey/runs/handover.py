"""A blockage run's handovers, latency and energy, from its folder alone."""

import os
from dataclasses import dataclass
from math import prod
from typing import Any

from covey.errors import CoveyError
from covey.experiment.blockage_settings import Blockage
from covey.experiment.schema import Experiment
from covey.runs.folder import RunFolder
from covey.statistics.handover import Energy, Failures, Latency, federated, latency

_BYTES_A_VALUE = 4


@dataclass(frozen=True)
class Handover:
    """What a run's model would do for a link.

    Attributes:
        failures: By scored split, pooled over the clients.
        horizon: In frames, if the run says.
        latency: With the model `on the device`, and `at a server`.
        energy: Of training: `centralised` on frames that were sent; for boxes also
            `centralised, semantic`; and this run, as `federated` or `federated, semantic`.
            A private run has only its own, since it hides how many samples there are.
    """

    failures: dict[str, Failures]
    horizon: int | None
    latency: dict[str, Latency]
    energy: dict[str, Energy]


def handover(run: Any) -> Handover:
    """The figures of a run on boxes or frames, given as its folder or its `Result`."""
    folder = RunFolder(run if isinstance(run, str | os.PathLike) else run.path)
    facts, experiment = folder.facts(), folder.experiment()
    if not (settings := experiment.blockage):
        raise CoveyError(f"{folder.path} is no run on boxes or frames, so it has no handovers.")
    summary, failures = folder.final_summary(), {}
    for split, scored in summary["scores"].items():
        counts = [[0, 0], [0, 0]]  # a run whose data has one class scores only that
        for truth, row in zip(summary["classes"], scored["confusion"], strict=True):
            for predicted, count in zip(summary["classes"], row, strict=True):
                counts[truth][predicted] = count
        failures[split] = Failures.of(counts)

    horizon = _horizon(experiment, facts.findings.get("fields", {}))
    delays = {
        place: latency(settings.fps, settings.inference_ms, horizon, sent, settings.link_mbps)
        for place, sent in (("on the device", 0), ("at a server", settings.frame_kb))
    }

    own = _spent(folder)
    energy = {} if experiment.privacy else _centralised(folder, settings, own)
    energy["federated, semantic" if settings.inputs == "boxes" else "federated"] = own
    return Handover(failures, horizon, delays, energy)


def _centralised(folder: RunFolder, settings: Blockage, own: Energy) -> dict[str, Energy]:
    """What it would take to send the training frames, or their boxes, and train on those."""
    facts, pooled = folder.facts(), RunFolder(folder.path / "baselines" / "centralised")
    # Windows overlap, so each brings one new frame.
    frames = sum(held.samples.get("train", 0) for held in facts.holdings.values())
    seconds = _spent(pooled).seconds if pooled.summary() else own.seconds
    energy = {"centralised": Energy(seconds, frames * settings.frame_kb)}
    if settings.inputs == "boxes":
        frame_kb = prod(facts.problem.inputs["x"].shape[1:]) * _BYTES_A_VALUE / 1000
        energy["centralised, semantic"] = Energy(seconds, frames * frame_kb)
    return energy


def _horizon(experiment: Experiment, fields: dict[str, list[str]]) -> int | None:
    """The setting, or for rows that came with their labels, the field of that name."""
    if experiment.blockage and experiment.blockage.horizon:
        return experiment.blockage.horizon
    match (experiment.data.only or {}).get("horizon") or fields.get("horizon"):
        case [text] if text.isdecimal():
            return int(text)
    return None


def _spent(folder: RunFolder) -> Energy:
    """The thesis's formula, with this run's mean round."""
    records = folder.records()
    if not (turns := sum(record["clients"] for record in records)):
        return Energy(0, 0)
    seconds, sent = (sum(record[key] for record in records) for key in ("seconds", "bytes_up"))
    # Real devices all work for the length of a round, where simulated clients take turns.
    each = seconds / (len(records) if folder.served else turns)
    return federated(len(records), turns / len(records), each, sent / turns / 1000)
