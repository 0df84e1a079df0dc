"""The settings for reading images."""

from typing import Annotated, Literal

from pydantic import Field

from covey.experiment.section import Section

_Side = Annotated[int, Field(ge=4, le=2048)]


class Images(Section):
    """How image files become samples."""

    size: _Side | tuple[_Side, _Side] = 64
    colour: Literal["grey", "rgb"] = "rgb"

    @property
    def shape(self) -> tuple[int, int, int]:
        """One sample's channels, height and width."""
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return 1 if self.colour == "grey" else 3, height, width
