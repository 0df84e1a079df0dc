"""One site's data, as one client."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from covey.data.findings import Findings
from covey.data.loading import Loaded, load_clients
from covey.data.patterns import Pattern, find
from covey.data.samples import ClientData, Samples, join
from covey.data.splits import SiteData, SiteSplit
from covey.errors import CoveyError, suggestion
from covey.experiment.data_settings import Data
from covey.experiment.schema import Experiment
from covey.folders import plain_path
from covey.statistics.holdings import SPLITS


def load_site(
    experiment: Experiment,
    given: Mapping[str, Any],
    name: str,
    rename: Mapping[str, str],
    evaluate_only: bool,
) -> Loaded:
    """Read the owner's files, or take the samples `given` by split. Several clients become one."""
    holdout, experiment = experiment.split.holdout, _for_one_site(experiment, name)
    given = {side: {name: samples} for side, samples in given.items()}
    with _from_above(experiment.data) as folder:
        threads = experiment.fleet.workers or 1
        loaded = load_clients(experiment.with_("data", path=folder), given, threads, True)
    resolved = loaded.experiment.with_("data", path=experiment.data.path)
    loaded = replace(loaded, experiment=resolved.with_("split", holdout=holdout))
    parts = {side: [own[side] for own in loaded.clients.values() if side in own] for side in SPLITS}
    if evaluate_only:
        parts = {"test": [samples for own in parts.values() for samples in own]}
    if not (data := {side: join(own) for side, own in parts.items() if own}):
        raise CoveyError("There are no usable samples in --data.")
    words = "Some sites only evaluated, on all their data." if evaluate_only else loaded.split
    return replace(loaded, clients={name: _renamed(data, rename)}, split=words, diagnose=None)


def _for_one_site(experiment: Experiment, name: str) -> Experiment:
    """Settings that expect one client, who may lack some of the values that they name."""
    data = SiteData.model_construct(experiment.data.model_fields_set, **dict(experiment.data))
    split = SiteSplit.model_construct(experiment.split.model_fields_set, **dict(experiment.split))
    experiment = experiment.model_copy(update={"data": data, "split": split})
    if (data.pattern or experiment.columns) and not data.wearable:
        return experiment.fill("data", client=[])
    if (
        data.path
        and data.path.suffix.lower() == ".npz"
        and "client" in (holdout := split.holdout or {})
    ):
        # The file stands for the device, whatever it is called.
        stems = [
            plain_path(data.path.stem) if it == name else f"not {it}" for it in holdout["client"]
        ]
        return experiment.with_("split", holdout={"client": stems})
    return experiment


@contextmanager
def _from_above(data: Data) -> Iterator[Path | None]:
    """The folder to read.

    The site's own may be the pattern's first part, as `kitchen` is of `{room}/...`. It is then read
    through a link in an empty folder, so that its neighbours are not.
    """
    if data.path and data.path.is_dir() and "/" in (data.pattern or ""):
        try:
            find(data.path, Pattern(data.pattern or ""), Findings())
        except CoveyError:
            first = Pattern((data.pattern or "").partition("/")[0])
            if first.readings(plain_path(data.path.name)):
                with TemporaryDirectory() as above:
                    Path(above, data.path.name).symlink_to(data.path)
                    yield Path(above)
                return
    yield data.path


def _renamed(data: ClientData, rename: Mapping[str, str]) -> ClientData:
    if not rename:
        return data
    kind = next(iter(data.values())).y.dtype.kind
    if kind == "f":
        raise CoveyError("--rename has no effect in regression.")
    held = {str(label) for samples in data.values() for label in np.unique(samples.y)}
    for old in rename.keys() - held:
        raise CoveyError(
            f"--rename: this site has no class {old!r}. {suggestion(old, sorted(held))}"
        )
    integers = all(re.fullmatch(r"-?\d{1,18}", rename.get(label, label)) for label in held)
    integers &= kind != "U" or held <= rename.keys()

    def mapped(samples: Samples) -> Samples:
        labels, places = np.unique(samples.y, return_inverse=True)
        new = np.array([rename.get(str(label), str(label)) for label in labels])
        return replace(
            samples, y=(new.astype(np.int64) if integers else new)[places].reshape(samples.y.shape)
        )

    return {side: mapped(samples) for side, samples in data.items()}
