"""The settings for compression."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Only, Section

_PRESETS = {"none": 32, "int8": 8, "max": 2}


class Compression(Section):
    """Fewer bytes, in both directions."""

    preset: Literal["none", "int8", "max"] | None = None
    """`int8` is `bits = 8`, and `max` is `bits = 2`. By default `none`."""
    bits: Literal[2, 4, 8, 16, 32] | None = None
    """For each value that is sent. By default 32."""
    send: Literal["changes", "weights"] = "changes"
    """`weights` rounds the weights themselves, as Khan's thesis does. It loses far more at few
    bits."""
    keep: Annotated[float, Field(gt=0, le=1), Only("send", "changes")] = 1.0
    """The share of each tensor's values that is sent, largest first."""
    error_feedback: Annotated[bool | None, Only("send", "changes")] = None
    """A client adds what the last rounding lost to its next update. By default true."""
    aware: bool = False
    """Quantisation-aware training: gradients are taken at the rounded weights. The saved model is
    still float32."""

    @property
    def width(self) -> int:
        """The bits of each value that is sent."""
        return self.bits or _PRESETS[self.preset or "none"]

    @property
    def active(self) -> bool:
        """Whether anything is lost."""
        return self.width < 32 or self.keep < 1

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.preset and self.width != _PRESETS[self.preset]:
            raise BadKey("bits", f"differs from that of the preset {self.preset!r}. Keep one.")
        if self.aware and self.width == 32:
            raise BadKey("aware", "has no effect unless bits is below 32.")
        for key, changed in (
            ("send", self.send != "changes"),
            ("error_feedback", self.error_feedback),
        ):
            if changed and not self.active:
                raise BadKey(key, "has no effect without bits, keep or a preset.")
        return self
