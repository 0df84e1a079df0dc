"""The kinds of value that settings take."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _as_texts(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, int) else item for item in values]


Texts = Annotated[list[str], BeforeValidator(_as_texts)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
