"""Clients from a set of images. Predicting imports only the decoder."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from covey.data import splits
from covey.data.findings import Findings
from covey.data.images import describing
from covey.data.images.catalogue import LABEL, SITE, SPLIT
from covey.data.images.decoding import decode
from covey.data.images.describing import describe_split
from covey.data.labels import as_classes
from covey.data.patterns import Source, check_spelling, choose, respelled
from covey.data.samples import TRAIN, ClientData, Inputs, Samples, by_split, client_name
from covey.errors import CoveyError, listing, suggestion
from covey.experiment.image_settings import Images
from covey.experiment.schema import Experiment
from covey.experiment.split_settings import Partition

__all__ = ["describe_split", "read_clients", "read_unlabelled", "resolve"]

MOST_ENCODED = 1 << 24
"""Pixel values, in all, that are kept ready as floats. A larger set is encoded by the batch."""

_CLIENT_FIELDS = ("client", SITE, "hospital")


def resolve(experiment: Experiment) -> Experiment:
    """Fill in the settings that need no look at the files."""
    settings = experiment.images or Images()
    if experiment.split.kind == "time":
        raise CoveyError("split.kind 'time' needs a time order, which images lack.")
    if experiment.privacy and (settings.report_names or settings.report_examples):
        raise CoveyError(
            "Under privacy the report says nothing of the files. Remove images.report_names and "
            "images.report_examples."
        )
    experiment = experiment.model_copy(update={"images": settings})
    return experiment.fill("split", validation=0.0 if experiment.split.kind == "none" else 0.1)


def read_unlabelled(experiment: Experiment, path: Path) -> Inputs:
    """One image, as a batch of one."""
    return {"x": decode(path, experiment.images or Images()).pixels[None].copy()}


def read_clients(
    experiment: Experiment, findings: Findings, threads: int
) -> tuple[Experiment, dict[str, ClientData]]:
    """Each client's samples by split, and the experiment with every data setting resolved."""
    from covey.data.images import finding, patients, sides, store

    data, settings = experiment.data, experiment.images or Images()
    catalogue = finding.find(data, findings)
    findings.notes.append(catalogue.layout)
    fields = catalogue.sources[0].fields if catalogue.sources else ()
    catalogue = replace(catalogue, sources=respelled(catalogue.sources, fields))
    labels = sorted({source.fields[LABEL] for source in catalogue.sources})
    keys = _client_fields(experiment, catalogue.sources)
    catalogue = replace(
        catalogue, sources=choose(catalogue.sources, data.only or {}, findings, data)
    )
    images = store.decode_all(catalogue, settings, data.cache, threads)
    findings.skipped |= images.faults
    if not (sources := images.sources):
        counts = (f"{why} ({n:,})" for why, n in Counter(findings.skipped.values()).items())
        raise CoveyError(f"data.path: no image of {data.path} can be used: {listing(counts, 3)}.")
    findings.fields = splits.values([source.fields for source in sources]) | {LABEL: labels}

    experiment, owners = _owners(experiment, sources, keys, findings)
    ids, origins = patients.identify(sources, images.patients, catalogue.guessed)
    if settings.patients == "none":
        ids, origins = [""] * len(ids), []
    elif settings.patients == "by-site":
        ids = [
            it and f"{it} at {source.fields.get(SITE, owner)}"
            for it, source, owner in zip(ids, sources, owners, strict=True)
        ]
    findings.notes.append(describing.patients_note(ids, origins))
    experiment, kin = (
        sides.resolve_kind(experiment, images),
        sides.Kinship.of(images, ids, settings),
    )
    side = sides.assign(experiment, images, kin, owners, findings)

    y = as_classes(np.array([source.fields[LABEL] for source in sources]), data.classes or {})
    if not isinstance(experiment.split, splits.SiteSplit):
        findings.notes += describing.untrained(y, side)
    small = len(y) * int(np.prod(settings.shape)) <= MOST_ENCODED
    x = images.pixels.fetch(np.arange(len(y))) if small else images.pixels
    whole = Samples(x, y, kin.patients if origins else None)
    if settings.report_examples:
        training = whole.select(np.flatnonzero(side == TRAIN))
        findings.examples = describing.examples(training, settings.report_examples, experiment.seed)
    clients = {
        name: by_split(whole, np.where(owners == name, side, splits.LEFT_OUT))
        for name in np.unique(owners).tolist()
    }
    return experiment, {name: own for name, own in clients.items() if own}


def _client_fields(experiment: Experiment, sources: list[Source]) -> list[str]:
    """The fields that name a client, once those that the settings name are known to exist."""
    if not sources:
        raise CoveyError("data.path holds no image whose fields are clear. Check data.pattern.")
    data, fields = experiment.data, sources[0].fields
    if data.client and isinstance(experiment.split, splits.SiteSplit):
        # A site's own folder need not name the site.
        data = data.model_copy(update={"client": [key for key in data.client if key in fields]})
    for setting in ("client", "only"):
        for key in getattr(data, setting) or ():
            if key not in fields:
                raise CoveyError(
                    f"data.{setting}: the images have no field {key!r}. {suggestion(key, fields)} "
                    "data.pattern can name more."
                )
    keys = [key for key in _CLIENT_FIELDS if key in fields][:1]
    keys = keys if data.client is None else data.client
    check_spelling(sources, [*keys, *(data.only or ())])
    return keys


def _owners(
    experiment: Experiment, sources: list[Source], keys: list[str], findings: Findings
) -> tuple[Experiment, np.ndarray]:
    """Each image's client. Real sites take the place of simulated ones."""
    owners = np.array([client_name(it.fields, keys) for it in sources])
    simulated = experiment.partition.kind != "field" and experiment.partition.clients > 1
    trains = [splits.named(it.fields.get(SPLIT, "")) in (None, TRAIN) for it in sources]
    if simulated and len(np.unique(owners[trains])) > 1:
        sites = len(np.unique(owners))
        experiment = experiment.model_copy(update={"partition": Partition()})
        findings.notes.append(
            f"The data names {sites:,} sites, so they are the clients. To pool them and simulate "
            "clients by [partition], set data.client = []."
        )
    elif simulated and experiment.data.client == []:
        if any(key in sources[0].fields for key in _CLIENT_FIELDS):
            findings.notes.append("The data's sites are pooled, and dealt out by [partition].")
        else:  # nothing to pool, so two such runs do not differ in this
            experiment = experiment.with_("data", client=None)
    return experiment, owners
