"""Clients from a folder of images."""

from pathlib import Path

import numpy as np
from PIL import Image

from covey.data import arrays, splits
from covey.data.patterns import Pattern, find
from covey.data.samples import TEST, TRAIN, ClientData, Findings, Inputs, Samples, by_split
from covey.experiment.image_settings import Images
from covey.experiment.schema import Experiment


def resolve(experiment: Experiment) -> Experiment:
    """Fill in the settings that need no look at the files."""
    return experiment.model_copy(update={"images": experiment.images or Images()})


def read_clients(
    experiment: Experiment, findings: Findings, threads: int
) -> tuple[Experiment, dict[str, ClientData]]:
    """Each client's samples by split, and the experiment with every data setting resolved."""
    folder = Path(experiment.data.path or "")
    given = any(path.name.lower() in ("train", "training") for path in folder.iterdir())
    sources = find(folder, Pattern("{split}/" * given + "{label}/*"), findings)
    x = np.concatenate([read_unlabelled(experiment, it.path)["x"] for it in sources])
    side = np.array([splits.given(it.fields.get("split", "train"), it.name) for it in sources])
    side[side != TEST] = TRAIN
    seen = {row.tobytes() for row in x[side == TRAIN]}
    side[(side == TEST) & np.array([row.tobytes() in seen for row in x])] = splits.LEFT_OUT
    data = by_split(Samples({"x": x}, np.array([it.fields["label"] for it in sources])), side)
    experiment = experiment.fill("split", kind="given" if given else "recording")
    return experiment, {"all": arrays.split_client("all", data, experiment.split, experiment.seed)}


def describe_split(experiment: Experiment) -> str | None:
    """How the test set was chosen, where the general wording does not fit."""
    return None


def read_unlabelled(experiment: Experiment, path: Path) -> Inputs:
    """One image, as a batch of one."""
    channels, height, width = (experiment.images or Images()).shape
    with Image.open(path) as image:
        small = image.convert("L" if channels == 1 else "RGB").resize((width, height))
    return {"x": np.atleast_3d(small).transpose(2, 0, 1)[None]}
