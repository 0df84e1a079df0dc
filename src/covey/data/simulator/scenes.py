"""Write a simulated scene's captures, with an experiment file that trains on them."""

import os
from pathlib import Path

import tomli_w

from covey.data.simulator import house
from covey.errors import CoveyError, suggestion
from covey.experiment.loading import load

NOTE = "The data is simulated. These scores say nothing about real homes."

_PATTERNS = {"house": house.HOUSE_PATTERN, "pilot": house.PILOT_PATTERN}


def simulate(
    scene: str,
    out: str | os.PathLike[str],
    *,
    trials: int = 4,
    seed: int = 0,
    bystanders: int | None = None,
) -> Path:
    """Write simulated Intel 5300 captures to `out/captures`, and return their experiment file.

    Args:
        scene: `house` or `pilot`.
        trials: Recordings of each activity, for each link and location or for each scenario.
        bystanders: Other people in the house; by default one at each other location.
    """
    folder, most = Path(out).expanduser(), len(house.LOCATIONS) - 1
    if scene not in _PATTERNS:
        raise CoveyError(f"There is no scene {scene!r}. {suggestion(scene, _PATTERNS)}")
    if scene == "pilot" and bystanders is not None:
        raise CoveyError("--bystanders has no effect on the pilot, which has both cases.")
    if not 0 <= (bystanders or 0) <= most:
        raise CoveyError(f"--bystanders must be from 0 to {most}.")
    if trials < 1:
        raise CoveyError("--trials must be 1 or more.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CoveyError(f"{folder} is not empty. Choose a new folder for --out.")
    if scene == "house":
        others = most if bystanders is None else bystanders
        house.write_house(folder / "captures", trials, seed, others)
    else:
        house.write_pilot(folder / "captures", trials, seed)
    settings: dict[str, object] = {
        "note": NOTE,
        "data.pattern": _PATTERNS[scene],
        "data.client": ["rx"],
    }
    settings["split.stratified"] = True  # here each file is a performance of its own
    table = load("csi-activity", settings | {"signal.window": 6.0, "signal.step": 1.5}).table()
    table["data"]["path"] = "captures"
    (file := folder / "experiment.toml").write_text(tomli_w.dumps(table), "utf-8")
    return file
