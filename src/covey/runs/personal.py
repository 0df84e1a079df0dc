"""Where a run keeps its fine-tuned models, and whether one of them may be used."""

from covey.errors import CoveyError, suggestion
from covey.federation.stopping import DIVERGED
from covey.runs.folder import RunFolder

FINE_TUNED = "personal"
"""The run folder, inside a run's own, in which every client trained alone."""


def holder(folder: RunFolder, client: str) -> RunFolder:
    """The run with this client's own tensors. None that is stale or unfinished is given."""
    experiment = folder.experiment()
    if not experiment.personalisation or experiment.personalisation.method != "fine-tune":
        return folder
    if client not in (held := folder.facts().holdings):
        raise CoveyError(f"This run has no client {client!r}. {suggestion(client, list(held))}")
    tuned = RunFolder(folder.path / FINE_TUNED)
    ours, theirs = folder.summary(), tuned.summary()
    if not ours:
        why = "the run has not ended. Resume it"
    elif DIVERGED in (it["status"] for it in (ours, theirs) if it):
        why = "training diverged. Lower training.lr or personalisation.lr"
    elif "train" not in held[client].samples:
        why = "it has no training data. Leave out --client for the global model"
    elif theirs:
        return tuned
    elif experiment.privacy:
        why = "it would have no noise, so privacy does not keep it. Leave out --client"
    else:
        why = "on real devices, each fine-tunes for itself. Use that device's folder"
    raise CoveyError(f"Client {client!r} has no fine-tuned model here: {why}.")
