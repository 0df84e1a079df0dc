"""What a sweep will run: each setting, in each fold, with each seed."""

import re
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from covey.errors import CoveyError, listing
from covey.experiment.loading import load
from covey.runs import resuming
from covey.runs.report.tables import label
from covey.studies.grid import Values

_LONGEST_NAME = 60


@dataclass(frozen=True)
class Fold:
    """One way to set test data aside. A sweep without folds has one, with no name."""

    name: str
    overrides: Values


@dataclass(frozen=True)
class Setting:
    """A cell's values of the grid, and its whole experiment."""

    values: Values
    experiment: Values


@dataclass(frozen=True)
class Trial:
    """One run of a sweep. `setting` is a position in the plan's list."""

    name: str
    setting: int
    fold: Fold
    seed: int


@dataclass(frozen=True)
class Plan:
    """`sweep.json`. A folder is a sweep once it has this file.

    Attributes:
        chosen: The keys that are chosen among, by the `goal` of the validation `metric`.
        fingerprints: Of the data and of the user's code.
    """

    format_version: int
    keys: list[str]
    chosen: list[str]
    metric: str
    goal: Literal["max", "min"]
    settings: list[Setting]
    folds: list[Fold]
    seeds: list[int]
    fingerprints: dict[str, str]

    @property
    def compared(self) -> list[str]:
        """The keys of which every value gets a result of its own."""
        return [key for key in self.keys if key not in self.chosen]

    def trials(self) -> list[Trial]:
        """Every run, fold by fold, so that an unfinished sweep has some folds whole."""
        trials: list[Trial] = []
        for seed, fold, (index, setting) in product(
            self.seeds, self.folds, enumerate(self.settings)
        ):
            words = " ".join([*map(label, setting.values.values()), fold.name, f"seed {seed}"])
            # The number alone makes a name unique; the rest is for the eye, on any file system.
            words = words.lower().replace("e+", "e")
            name = re.sub(r"[^a-z0-9.]+", "-", f"{len(trials) + 1:04d} {words}")
            trials.append(Trial(name[:_LONGEST_NAME].rstrip(".-"), index, fold, seed))
        return trials

    def check_same(self, stored: "Plan") -> None:
        """Refuse to resume with other runs, data or code. How results are chosen may change."""
        new, old = self._identity(), stored._identity()
        if changed := [key for key in {**old, **new} if old.get(key) != new.get(key)]:
            raise CoveyError(
                f"Cannot resume: the {listing(changed)} changed. Resume the sweep as it was "
                "started, or choose another --out."
            )
        for now, before in zip(self.settings, stored.settings, strict=True):
            resuming.check_settings(load(now.experiment), load(before.experiment), done=0)

    def _identity(self) -> dict[str, Any]:
        return {
            "grid": [list(setting.values.items()) for setting in self.settings],
            "folds": self.folds,
            "seeds": self.seeds,
            "rounds": {setting.experiment["rounds"] for setting in self.settings},
            **self.fingerprints,
        }
