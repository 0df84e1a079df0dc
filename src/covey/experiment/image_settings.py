"""The settings for reading images."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from covey.experiment.section import Section

_Side = Annotated[int, Field(ge=4, le=2048)]


class Images(Section):
    """How image files become samples."""

    size: _Side | tuple[_Side, _Side] = 64
    """The side in pixels, or `[height, width]`; from 4 to 2,048."""
    colour: Literal["grey", "rgb"] = "rgb"
    """One channel or three."""
    window: Literal["auto", "stretch"] | tuple[float, float] = "auto"
    """For DICOM and deep grey images: `[low, high]`, the values that become black and white after
    any rescale; or `stretch`, each image's own lowest and highest."""
    copies: Literal["similar", "exact", "keep"] = "similar"
    """What counts as a copy of an image. With `keep`, nothing does."""
    patients: Literal["shared", "by-site", "none"] = "shared"
    """`shared`: an id means one person at every site. `by-site`: each site numbers its own. `none`
    ignores ids."""
    report_names: bool = False
    """Name the files that were skipped, ignored or left out, in the report and the run folder."""
    report_examples: Annotated[int, Field(ge=0, le=12)] = 0
    """Show so many training images of each class in the report."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """One sample's channels, height and width."""
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return 1 if self.colour == "grey" else 3, height, width

    @field_validator("colour", mode="before")
    @classmethod
    def _either_spelling(cls, colour: Any) -> Any:
        return "grey" if colour == "gray" else colour

    @field_validator("window")
    @classmethod
    def _rising(cls, window: Any) -> Any:
        if isinstance(window, tuple) and window[0] >= window[1]:
            raise ValueError("it must be [low, high], with low below high")
        return window


def implied(table: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A file's `[partition]` gives way to the sites that images name. An override of it pools them.

    >>> recipe = {"data": {"format": "images"}, "partition": {"kind": "iid", "clients": 5}}
    >>> implied(recipe, {"partition.clients": 20}), implied(recipe, {"partition.kind": "field"})
    ({'data.client': []}, {})
    """

    def value(name: str, key: str) -> Any:
        stated = table[name].get(key) if isinstance(table.get(name), Mapping) else None
        return overrides.get(f"{name}.{key}", stated)

    asked = any(key.startswith("partition.") for key in overrides)
    dealt = value("partition", "kind") not in (None, "field") and value("partition", "clients") != 1
    return {"data.client": []} if asked and dealt and value("data", "format") == "images" else {}
