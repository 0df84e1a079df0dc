"""The settings for one sensor of a wearable."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from covey.experiment.section import Section
from covey.experiment.values import Positive, Texts

TimeUnit = Literal["s", "ms", "us", "ns"]
PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
Name = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


class Sensor(Section):
    """A sensor with a file of its own. What is not said here is taken from `[data]`."""

    name: Name
    """Its value of the field `sensor`."""
    channels: Texts | None = None
    """Its columns of readings."""
    time: Name | None = None
    """Its column of times."""
    time_unit: TimeUnit | None = None
    """The unit of those times."""
    rate: Positive | None = None
    """In place of `time`: its rows a second."""
    offset: float | None = None
    """Seconds to add to its times."""

    @property
    def only_named(self) -> bool:
        """Whether nothing but its name is said."""
        return not any(value is not None for key, value in self if key != "name")

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str | int) else value

    @model_serializer(mode="wrap")
    def _as_written(self, plain: SerializerFunctionWrapHandler) -> Any:
        said = {key: value for key, value in plain(self).items() if value is not None}
        return self.name if self.only_named else said
