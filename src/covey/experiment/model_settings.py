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
    """A built-in network. By default one that suits the data."""
    factory: str | None = None
    """Your own: `FILE.py:FUNCTION` or `package.module:FUNCTION`. It takes no arguments, and returns
    an `nn.Module`."""
    hidden: Annotated[list[Count] | None, _BUILT_IN] = None
    """The layers' widths. Each network has its own default."""
    dropout: Annotated[Share | None, _BUILT_IN] = None
    """Each network has its own default."""
    backbone: Annotated[str | None, _PRETRAINED] = None
    """A name in `timm.list_pretrained()`, by default `resnet18.a1_in1k`. No hub or folder is taken,
    since a server would then pick what devices read. With `--set`, it also sets `name`."""
    fine_tune: Annotated[bool, _PRETRAINED] = False
    """Train the backbone too. `frozen` can still hold parts of it, such as `backbone.layer1`."""
    weights: Path | None = None
    """A `.safetensors` or `torch.save` file of a `state_dict` to start from."""
    local: Texts = Field(default=[])
    """Layers or tensor patterns, such as `*.running_*`, that stay on each client. Scores are then
    of personalised models."""
    frozen: Texts = Field(default=[])
    """Those that are sent once and not trained, such as `features.*`. So are parameters without
    `requires_grad`."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.name and self.factory:
            raise BadKey("factory", "and name both choose the model. Keep one.")
        return self
