"""The settings for the network."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Only, Section
from covey.experiment.values import Count, Share, Texts

Name = Literal[
    "dense",
    "conv1d",
    "lstm",
    "inertial",
    "s-lstm",
    "spiking-cnn",
    "deep-lstm",
    "deep-cnn",
    "tracks",
    "frames",
    "conv2d",
    "shallow-cnn",
    "plain-cnn",
    "pretrained",
]
_BUILT_IN = Only("name", *get_args(Name))
_PRETRAINED = Only("name", "pretrained")


class Model(Section):
    """The network."""

    name: Name | None = None
    factory: str | None = None
    hidden: Annotated[list[Count] | None, _BUILT_IN] = None
    dropout: Annotated[Share | None, _BUILT_IN] = None
    backbone: Annotated[str | None, _PRETRAINED] = None
    """A name in timm's own list. With a hub or folder, a server would pick what devices read."""
    fine_tune: Annotated[bool, _PRETRAINED] = False
    weights: Path | None = None
    local: Texts = Field(default=[])
    frozen: Texts = Field(default=[])

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.name and self.factory:
            raise BadKey("factory", "and name both choose the model. Keep one.")
        return self
