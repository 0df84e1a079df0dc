"""The experiment being set up: a recipe or a file, and the user's changes to it."""

from pathlib import Path
from typing import Any

import tomli_w

import covey
from covey.experiment.image_settings import implied
from covey.experiment.loading import recipes
from covey.experiment.schema import Experiment
from covey.studio.settings import SECTIONS, every

FEDERATED, CENTRAL, BOTH = "Federated", "Centralised", "Both"

_EPSILON = 8.0
# Centralised training is a federation of one. These tables replace the draft's own.
_POOLED: dict[str, Any] = {
    "partition": {"kind": "iid", "clients": 1},
    "strategy": {},
    "compression": {},
    "baselines": {},
    "attack": None,
    "personalisation": None,
}


class Draft:
    """Holds changes even while they are wrong, so that a user can mend them one at a time."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.changes: dict[str, Any] = {}
        self._base = covey.load(source)
        self.mode = BOTH if self._base.baselines.run else FEDERATED
        self._values = self._base.model_dump(mode="json")

    @property
    def name(self) -> str:
        """What to call a run of it."""
        strategy = self.value("strategy.name") or "federated"
        path = Path(self.source).absolute()
        stem = path.parent.name if path.stem == "experiment" else path.stem
        private = "-private" if self._table("privacy") else ""
        return f"{stem}-{'central' if self.mode == CENTRAL else strategy}{private}"

    @property
    def about(self) -> str:
        """The comment that a recipe opens with."""
        if self.source not in recipes():
            return ""
        lines = covey.recipe_text(self.source).partition("\n\n")[0].splitlines()
        return " ".join(line.lstrip("# ") for line in lines if line.startswith("#"))

    def value(self, key: str) -> Any:
        """A setting as the user gave it, or else as it was when the draft last made sense."""
        section, _, name = key.rpartition(".")
        return self._table(section).get(name) if section else self._get(key, self._values[key])

    def applies(self, key: str) -> bool:
        """Whether a setting has an effect, given the others."""
        section, _, name = key.rpartition(".")
        if self.mode == CENTRAL and section in _POOLED:
            return False
        if section == "privacy" and not self._table(section):
            return name == "unit"
        return not (section and name in SECTIONS[section].idle(self._table(section)))

    def set(self, key: str, value: Any) -> None:
        """Change a setting. `None` unsets it, or else brings back the recipe's value."""
        section, _, name = key.rpartition(".")
        original = getattr(getattr(self._base, section) if section else self._base, name, None)
        self.changes.pop(key, None)
        if key == "privacy.unit":
            self._switch_privacy(value is not None)
        if value is not None or (original is not None and "null" in every()[key].types):
            self.changes[key] = value
        for other in [it for it in self.changes if it.startswith(f"{section}.") and it != key]:
            if not self.applies(other):
                del self.changes[other]

    def public(self) -> dict[str, Any]:
        """Under privacy, stand-ins for what the recipe fits on the data, where one is evident."""
        base, found = self._base, dict[str, Any]()
        if base.training.class_weights == "balanced":
            found["training.class_weights"] = "none"
        fitted = base.scaling.inputs != "none" and not base.scaling.bounds
        if base.data.format == "images" and fitted and "scaling.inputs" not in self.changes:
            found |= {"scaling.inputs": "minmax", "scaling.bounds": [0, 255]}
        private = self._table("privacy")
        return {key: it for key, it in found.items() if private and key not in self.changes}

    def overrides(self) -> dict[str, Any]:
        """The changes, with all that follows from them and from the way to train."""
        # Stated here, so that centralised training draws the same test set as federated does.
        changes = implied(self._base.table(), self.changes) | self.public() | self.changes
        if self.mode == BOTH or self._base.baselines.run:
            changes["baselines.run"] = self.mode == BOTH
        if self.mode == CENTRAL:
            changes = {k: v for k, v in changes.items() if k.split(".")[0] not in _POOLED} | _POOLED
        # A schedule that was as long as the run stays so.
        if "rounds" in changes and self._base.training.decay_rounds == self._base.rounds:
            changes.setdefault("training.decay_rounds", None)
        return changes

    def experiment(self) -> Experiment:
        """The checked settings.

        Raises:
            CoveyError: If a change is wrong. The message starts with its key.
        """
        experiment = covey.load(self.source, self.overrides())
        replaced = set(_POOLED) if self.mode == CENTRAL else set()
        self._values |= experiment.model_dump(mode="json", exclude=replaced)
        return experiment

    def text(self) -> str:
        """The experiment file. Defaults stay out of it, as some depend on the data."""
        table = self.experiment().model_dump(mode="json", exclude_unset=True, exclude_none=True)
        return tomli_w.dumps(table)

    def _get(self, key: str, otherwise: Any) -> Any:
        return self.changes.get(key, otherwise)

    def _table(self, section: str) -> dict[str, Any]:
        own = {k.split(".")[1]: v for k, v in self.changes.items() if k.startswith(f"{section}.")}
        return {**(self._get(section, self._values[section]) or {}), **own}

    def _switch_privacy(self, on: bool) -> None:
        if not on:
            self.changes = {k: v for k, v in self.changes.items() if not k.startswith("privacy.")}
            self.changes["privacy"] = None
            return
        self.changes.pop("privacy", None)
        if not self._base.privacy:
            self.changes.setdefault("privacy.epsilon", _EPSILON)
