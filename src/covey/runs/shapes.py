"""What must hold of a stored round and summary before anything is computed from them."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

_Amount = Annotated[int, Field(ge=0, lt=2**63)]
_Seconds = Annotated[float, Field(ge=0, lt=1e300)]
_Scores = dict[str, float | None]


class _Shape(BaseModel):
    """Other keys may hold anything, since a strategy adds its own."""

    model_config = ConfigDict(strict=True, defer_build=True)

    bytes_up: _Amount
    bytes_down: _Amount
    seconds: _Seconds

    @classmethod
    def parsed(cls, text: str) -> dict[str, Any]:
        """The JSON table in `text`. Raises `ValueError`."""
        cls.model_validate(table := json.loads(text))
        return table


class Line(_Shape):
    """Of `rounds.jsonl`."""

    round: _Amount
    clients: _Amount
    start_loss: float | None = None
    train_loss: float | None = None
    validation: _Scores = {}
    rejected: dict[str, str] = {}
    flops: float = 0
    clock: dict[Literal["compute", "transfer", "waiting"], _Seconds] = Field({}, min_length=3)

    @model_validator(mode="after")
    def _has_both_losses(self) -> Self:
        if self.train_loss is not None and "start_loss" not in self.model_fields_set:
            raise ValueError("start_loss is missing")
        return self


class Summary(_Shape):
    """`summary.json`."""

    status: str
    rounds: _Amount
    metrics: _Scores
    scores: dict[str, dict[str, Any]]
    threshold: dict[str, Any] = {}
    forecast: dict[str, Any] = {}
