"""The rules that every table of the experiment file follows."""

from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, model_validator

from covey.errors import suggestion


class Only:
    """Marks a key that has an effect only while another key has one of some values."""

    def __init__(self, selector: str, *values: object) -> None:
        self.selector, self.values = selector, values

    def holds(self, choice: object) -> bool:
        """Whether the key applies under this choice, or under a part of one such as `a+b`."""
        parts = choice.split("+") if isinstance(choice, str) else [choice]
        return any(part in self.values for part in parts)


class BadKey(ValueError):
    """A fault in one key of the table being checked."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(BaseModel):
    """A table whose unknown keys, and keys without effect, are errors.

    The docstrings of a table and of its keys are the manual's reference: see `make docs`.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def idle(cls, table: Mapping[str, Any]) -> dict[str, Only]:
        """The keys that would have no effect in `table`, each with the condition that it needs."""
        return {
            key: rule
            for key, field in cls.model_fields.items()
            for rule in field.metadata
            if isinstance(rule, Only)
            and not rule.holds(table.get(rule.selector, cls.model_fields[rule.selector].default))
        }

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key, value in table.items() if isinstance(table, Mapping) else ():
            if key not in cls.model_fields:
                raise BadKey(key, f"is not a setting. {cls._hint(key)}")
            kind = cls.model_fields[key].annotation
            if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
                raise BadKey(key, f"cannot be {str(value).lower()}.")
        return table

    @classmethod
    def _hint(cls, key: str) -> str:
        return suggestion(key, cls.model_fields)

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        for key, rule in self.idle(dict(self)).items():
            if key in self.model_fields_set and getattr(self, key) is not None:
                needed = " or ".join(repr(value) for value in rule.values if value is not None)
                raise BadKey(key, f"has no effect unless {rule.selector} is {needed}.")
        return self

    def table(self) -> dict[str, Any]:
        """Every key that has a value and an effect, ready to be written as TOML."""
        idle = self.idle(dict(self))
        plain = self.model_dump(mode="json")
        table = {
            key: value.table() if isinstance(value, Section) else plain[key]
            for key, value in self
            if value is not None and key not in idle
        }
        return {key: value for key, value in table.items() if value != {}}
