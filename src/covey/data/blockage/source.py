"""Clients from box sequences, or from folders of frames with a table of the link."""

from collections import defaultdict

from covey.data import splits
from covey.data.blockage import reading, sides
from covey.data.blockage.unlabelled import read_unlabelled
from covey.data.findings import Findings
from covey.data.samples import ClientData, client_name
from covey.errors import CoveyError, listing
from covey.experiment.blockage_settings import Blockage, Detector
from covey.experiment.schema import Experiment

__all__ = ["describe_split", "read_clients", "read_unlabelled", "resolve"]

HORIZON = 5
_IDLE = {"boxes": ("frame",), "frames": ("boxes", "box_values", "frame_size")}


def resolve(experiment: Experiment) -> Experiment:
    """Fill in the defaults of this format, and refuse what has no effect on it."""
    kind, settings = experiment.data.format, experiment.blockage or Blockage()
    for key in _IDLE[kind]:
        if getattr(settings, key):
            raise CoveyError(f"blockage.{key} has no effect when data.format is {kind!r}.")
    pixels = settings.inputs == "pixels"
    if pixels and kind == "boxes":
        raise CoveyError("blockage.inputs 'pixels' needs images: data.format 'frames'.")
    if pixels and experiment.detector:
        raise CoveyError("[detector] has no effect when blockage.inputs is 'pixels'.")
    if experiment.evaluation.unit == "recording":
        raise CoveyError("evaluation.unit must be 'sample': each window is a decision of its own.")
    privacy = experiment.privacy
    if privacy and privacy.classes and {*map(str, privacy.classes)} != {"0", "1"}:
        raise CoveyError("privacy.classes must be [0, 1], for a clear link and a blocked one.")
    detector = experiment.detector or (Detector() if kind == "frames" and not pixels else None)
    experiment = experiment.model_copy(update={"blockage": settings, "detector": detector})
    column = {"boxes": "boxes"} if kind == "boxes" else {"frame": "frame"}
    horizon = None if settings.ready_windows else HORIZON
    experiment = experiment.fill("blockage", horizon=horizon, **column)
    return _with_model(_with_split(experiment, settings), "frames" if pixels else "tracks")


def _with_split(experiment: Experiment, settings: Blockage) -> Experiment:
    data = experiment.data
    if data.client is None and experiment.partition.kind == "field":
        raise CoveyError(
            "data.client is needed: the fields of data.pattern, or the columns, that name a "
            "client. Write [] for a single client."
        )
    apart = settings.ready_windows or settings.sequence
    kind = "given" if "{split}" in (data.pattern or "") else "recording" if apart else "time"
    experiment = experiment.fill("data", client=[]).fill("split", kind=kind)
    split = experiment.split
    if split.kind == "time" and settings.ready_windows:
        raise CoveyError(
            "split.kind cannot be 'time': rows that are whole windows have no known order. "
            "Use 'holdout' or 'recording'."
        )
    if split.kind == "time" and split.folds:
        raise CoveyError("split.folds needs split.kind 'recording' or 'random'.")
    privacy = experiment.privacy
    drawn = split.kind not in ("holdout", "given", "none") or (
        split.kind != "none" and split.validation != 0
    )
    drawn |= settings.train_share < 1
    if privacy and privacy.unit == "record" and drawn:
        raise CoveyError(
            "One window can move those that overlap it to another split, which record-level "
            "privacy forbids. Use split.holdout, with split.validation = 0 and all training data."
        )
    return experiment


def _with_model(experiment: Experiment, fitting: str) -> Experiment:
    model, scaled = experiment.model, experiment.scaling.inputs != "none"
    if model.name in ("tracks", "frames") and model.name != fitting:
        wanted = "boxes" if model.name == "tracks" else "pixels"
        raise CoveyError(f"model.name {model.name!r} needs blockage.inputs = {wanted!r}.")
    if scaled and not model.factory and model.name in (None, fitting):
        raise CoveyError(
            f"The model {fitting!r} scales its own inputs. Leave scaling.inputs at 'none', or set "
            "model.name = 'dense'."
        )
    return experiment if model.factory else experiment.fill("model", name=fitting)


def read_clients(
    experiment: Experiment, findings: Findings, threads: int
) -> tuple[Experiment, dict[str, ClientData]]:
    """Read and split every table, and hand each sample to its client."""
    split, client = experiment.split, experiment.data.client or []
    fields = [*client, *(split.holdout or ()), *["split"] * (split.kind == "given")]
    blocks = reading.read_blocks(experiment, fields, findings)
    if len(horizons := findings.fields.get("horizon", ())) > 1:
        raise CoveyError(
            f"The data has the horizons {listing(horizons)}, whose labels mean different things. "
            "Choose one with data.only.horizon."
        )
    if split.kind == "holdout":
        splits.check_holdout([block.fields for block in blocks], split)
    owned = defaultdict(list)
    for block in blocks:
        owned[client_name(block.fields, client)].append(block)
    sided = {name: sides.assign(name, own, experiment) for name, own in owned.items()}
    if split.kind != "random" and (count := sides.leave_out_overlaps([*sided.values()])):
        findings.notes.append(
            f"{count:,} rows were not scored, since they overlap rows of an earlier split."
        )
    return experiment, {name: data for name, own in sided.items() if (data := own.data())}


def describe_split(experiment: Experiment) -> str | None:
    """How the test set was chosen, where the general wording does not fit."""
    split, settings = experiment.split, experiment.blockage
    same = "The same cameras trained, so this does not show how the model does at a new one."
    share = splits.share_in_words(split)
    if split.kind == "time":
        return f"The last {share} of each sequence was set aside, horizons included. {same}"
    if split.kind == "recording" and settings and settings.ready_windows:
        return (
            f"Rows that overlap were joined into chains, and each client set aside {share} of its "
            f"chains, whole. {same}"
        )
    return None
