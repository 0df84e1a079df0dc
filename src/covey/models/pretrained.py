"""A pretrained backbone from timm, under a new head."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import nn

from covey.errors import CoveyError, missing_extra, suggestion
from covey.experiment.model_settings import Model as ModelSettings
from covey.experiment.plugins import describe
from covey.models.dense import dense
from covey.models.scaling import offset_and_scale
from covey.statistics.holdings import Problem

DEFAULTS = {"backbone": "resnet18.a1_in1k", "hidden": [], "dropout": 0.2}


class Pretrained(nn.Module):
    """It is built with blank weights. Only the server of a new run calls `download`."""

    gain: torch.Tensor
    level: torch.Tensor

    def __init__(self, settings: ModelSettings, problem: Problem, outputs: int) -> None:
        super().__init__()
        assert settings.backbone and settings.hidden is not None and settings.dropout is not None
        self._name, self._frozen = settings.backbone, not settings.fine_tune
        self.backbone = _backbone(self._name, pretrained=False)
        config = self.backbone.pretrained_cfg
        self._size = config["input_size"][1:] if config.get("fixed_input_size") else None
        # Undo the experiment's scaling, and apply the backbone's. Grey spreads to its channels.
        mean, deviation = (
            255 * torch.tensor(config[key])[:, None, None] for key in ("mean", "std")
        )
        offset, scale = offset_and_scale(problem)
        self.register_buffer("gain", scale / deviation, persistent=False)
        self.register_buffer("level", (offset - mean) / deviation, persistent=False)
        features = [self.backbone.head_hidden_size]
        self.head = nn.Sequential(
            nn.Dropout(settings.dropout), dense(features, outputs, settings.hidden, 0.0)
        )

    def forward(self, x: torch.Tensor) -> Any:
        x = x * self.gain + self.level
        if self._size:
            x = F.interpolate(x, tuple(self._size), mode="bilinear")
        return self.head(self.backbone(x))

    def train(self, mode: bool = True) -> Self:
        """A frozen backbone keeps its statistics, and drops nothing."""
        super().train(mode)
        self.backbone.train(mode and not self._frozen)
        return self

    def download(self) -> None:
        """Take the published weights, from timm's cache or from the Hugging Face hub."""
        try:
            with torch.random.fork_rng(devices=[]):
                published = _backbone(self._name, pretrained=True)
        except Exception as error:
            raise CoveyError(
                f"model.backbone: the weights of {self._name} could not be fetched. "
                f"{describe(error)[:300]}\nWithout a network, copy the Hugging Face cache from a "
                "machine that has them."
            ) from None
        self.backbone.load_state_dict(published.state_dict())


def _backbone(name: str, pretrained: bool) -> Any:
    try:
        import timm
    except ImportError:
        raise missing_extra("model.name 'pretrained' needs timm", "pretrained") from None
    tagged = timm.list_models(pretrained=True, include_tags=True)
    if name not in (known := {*tagged, *(it.partition(".")[0] for it in tagged)}):
        advice = suggestion(name, sorted(known))
        raise CoveyError(f"model.backbone: timm has no pretrained {name!r}. {advice}")
    return timm.create_model(name, pretrained=pretrained, num_classes=0)
