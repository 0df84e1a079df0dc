"""A field for each setting, made from the schema and kept in step with a draft."""

from collections.abc import Callable
from functools import partial
from typing import Any

import panel as pn

from covey.errors import CoveyError
from covey.experiment.strategy_settings import NAMES
from covey.studio.draft import Draft
from covey.studio.parts import Note, column, html, look
from covey.studio.settings import SECTIONS, Setting, as_text, every, named_in

_STRATEGIES = {
    "fedavg": "the plain average",
    "fedprox": "for clients that differ",
    "scaffold": "corrects clients' drift",
    "fedadam": "adaptive steps",
    "fedadagrad": "adaptive steps",
    "fedyogi": "adaptive steps",
    "fedavgm": "with momentum",
    **dict.fromkeys(("sdta", "median", "trimmed-mean", "krum"), "resists bad clients"),
}
# The settings that the page asks for in words: the label, a hint, and words for the choices.
MAIN: dict[str, tuple[str, str, dict[Any, str]]] = {
    "data.path": ("Data folder", "", {}),
    "partition.kind": (
        "Clients",
        "",
        {
            "field": "As they are in the data",
            "iid": "Simulated: alike",
            "dirichlet": "Simulated: an uneven mix of classes",
            "classes": "Simulated: a few classes each",
        },
    ),
    "partition.clients": ("Number of clients", "", {}),
    "strategy.name": (
        "Strategy",
        "",
        {name: f"{name}: {_STRATEGIES[name]}" if name in _STRATEGIES else name for name in NAMES},
    ),
    "rounds": ("Rounds", "", {}),
    "privacy.unit": (
        "Differential privacy",
        "",
        {None: "Off", "record": "Protect each record", "client": "Protect each client"},
    ),
    "privacy.epsilon": ("Privacy budget, ε", "For the whole run. Smaller protects more.", {}),
    "privacy.classes": ("Classes", "With commas between. This list counts as public.", {}),
}
_GENERAL = "general"


class Field:
    """A control with its note. Every value is text to the control, so that any can be wrong."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        label, hint, words = MAIN.get(setting.key, (setting.key, setting.description, {}))
        choices = {**words, **{it: words.get(it) for it in setting.choices}}
        self._options = {word or as_text(it) or "—": as_text(it) for it, word in choices.items()}
        self.control: pn.widgets.Widget = (
            pn.widgets.Select(label=label, options=self._options, **look())
            if choices
            else pn.widgets.TextInput(label=label, **look())
        )
        self.note = Note(hint.replace("`", ""))
        self.view = column(self.control, self.note.view, gap=2, css_classes=["field"])

    def show(self, value: Any) -> None:
        """Display a value."""
        text, update = as_text(value), dict[str, Any]()
        if self._options:
            odd = {} if text in self._options.values() else {text or "—": text}
            update["options"] = odd | self._options
        self.control.param.update(value=text, **update)

    def mark(self, error: str = "") -> None:
        """Show an error, or clear it."""
        self.note.fail(error) if error else self.note.clear()
        self.control.css_classes = ["wrong"] if error else []


class Form:
    """The fields. Those outside `MAIN` appear a table at a time, under "All settings"."""

    def __init__(self, draft: Draft, changed: Callable[[], None]) -> None:
        self.draft, self._changed = draft, changed
        self._fields: dict[str, Field] = {}
        self._unparsed: dict[str, str] = {}
        self._blamed: dict[str, str] = {}
        self._showing = False
        tables = {"Choose a group": "", **{name: name for name in (_GENERAL, *SECTIONS)}}
        del tables["baselines"]  # the choice of how to train sets it
        self._table = pn.widgets.Select(label="All settings", options=tables, **look())
        self._table.param.watch(self._open, "value")
        self._opened = column(html(), visible=False)
        self.others = column(self._table, self._opened)

    def __getitem__(self, key: str) -> Field:
        if key not in self._fields:
            field = self._fields[key] = Field(every()[key])
            field.show(self.draft.value(key))
            field.view.visible = self.draft.applies(key)
            field.control.param.watch(partial(self._edited, key), "value")
        return self._fields[key]

    def start_from(self, draft: Draft) -> None:
        """Take another draft, and drop what was typed for the last."""
        self.draft = draft
        self._unparsed.clear()
        self.check()

    def check(self) -> bool:
        """Bring every field up to date, and return whether the draft is sound."""
        faults = {k: v for k, v in self._unparsed.items() if self.draft.applies(k)}
        try:
            self.draft.experiment()
        except CoveyError as error:
            # A fault in a file that was sound has its cause among the changes, often the last.
            message = str(error).removeprefix(f"{self.draft.source}: ")
            last = [key for key in self.draft.changes if key in every()][-1:]
            key = self._blamed.get(message) or self._culprit(message, [*last, "data.path"])
            self._blamed = {message: key}
            faults.setdefault(key, message)
        else:
            self._blamed = {}
        self._showing = True
        try:
            for key, field in self._fields.items():
                field.mark()
                field.view.visible = self.draft.applies(key)
                if key not in self._unparsed:
                    field.show(self.draft.value(key))
        finally:
            self._showing = False
        for key, message in faults.items():
            self[key].mark(message)
        self._changed()
        return not faults

    def blame(self, message: str, *suspects: str) -> str | None:
        """Show a message beside the field that caused it, if any, and return that one's label."""
        if not (key := self._culprit(message, [*suspects, *named_in(message), ""])):
            return None
        self[key].mark(message)
        self[key].view.visible = True
        return self.point_to(key)

    def fault(self) -> str | None:
        """Open the first field that is wrong, and return its label."""
        return next((self.point_to(k) for k, it in self._fields.items() if it.note.error), None)

    def point_to(self, key: str) -> str:
        """Bring a field onto the page, and return its label."""
        if key not in MAIN:
            self._table.value = key.rpartition(".")[0] or _GENERAL
        return str(self[key].control.label)

    def _culprit(self, message: str, suspects: list[str]) -> str:
        """A setting that the message names and the user changed, or else the first suspect."""
        keys = [*(key for key in named_in(message) if key in self.draft.changes), *suspects]
        return next(key for key in keys if not key.startswith("baselines."))

    def _edited(self, key: str, _: object) -> None:
        if self._showing:
            return
        field = self[key]
        self._unparsed.pop(key, None)
        try:
            self.draft.set(key, field.setting.parse(field.control.value))
        except CoveyError:
            self._unparsed[key] = 'Close each bracket, and put text in quotes: { room = "hall" }.'
        self.check()

    def _open(self, _: object) -> None:
        keys = [key for key in every() if (key.rpartition(".")[0] or _GENERAL) == self._table.value]
        views = [self[key].view for key in keys if key not in MAIN]
        self._opened.param.update(objects=views or [html()], visible=bool(views))
