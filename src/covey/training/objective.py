"""The loss of a batch, and its gradients by plain autograd."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_map_only

from covey.errors import CoveyError
from covey.experiment.augmentation_settings import Augmentation
from covey.experiment.schema import Training
from covey.models.building import OnBatch
from covey.models.network import Network
from covey.models.state import Tensors
from covey.training.augmentation import Augmenter
from covey.training.batches import TARGET

Gradients = Sequence[torch.Tensor | None]

_DISTANCES: dict[str | None, Any] = {"mse": F.mse_loss, "mae": F.l1_loss, "huber": F.huber_loss}

# These want the class as a float, shaped like the output.
_BINARY = (
    nn.BCELoss,
    nn.BCEWithLogitsLoss,
    F.binary_cross_entropy,
    F.binary_cross_entropy_with_logits,
)


class Objective:
    """A network with its loss, and the random changes to its training batches."""

    def __init__(
        self,
        network: Network,
        settings: Training,
        users_loss: OnBatch | None,
        augmentation: Augmentation | None = None,
    ) -> None:
        self.network, self.settings, self.users_loss = network, settings, users_loss
        self.augment = Augmenter(augmentation, network) if augmentation else None
        weights = network.problem.class_weights
        self._weights = weights and torch.tensor(
            weights, dtype=network.dtype, device=network.device
        )
        layers = list(network.module.modules())
        self.norms = [layer for layer in layers if isinstance(layer, _BatchNorm)]
        self._activations = [layer for layer in layers if isinstance(layer, nn.ReLU)]
        if settings.activity_l1 and not self._activations:
            raise CoveyError("training.activity_l1 has no effect: the model has no nn.ReLU layer.")

    def loss(self, output: Any, y: torch.Tensor) -> torch.Tensor:
        """The mean loss over a batch."""
        classes = self.network.problem.classes
        if self.users_loss:
            if classes is None and isinstance(output, torch.Tensor):
                output = self.network.values(output)  # or [n, 1] against [n] would broadcast
            if classes and (self.users_loss in _BINARY or type(self.users_loss) in _BINARY):
                y = y.to(output).view_as(output)
            return self.users_loss(output, y).mean()
        values, kind = self.network.values(output), self.settings.loss
        if classes is None:
            return _DISTANCES[kind](values, y)
        if kind == "cross-entropy":
            smoothing = self.settings.label_smoothing
            if not isinstance(self._weights, torch.Tensor):
                return F.cross_entropy(values, y, label_smoothing=smoothing)
            each = F.cross_entropy(values, y, label_smoothing=smoothing, reduction="none")
        else:
            one_hot = torch.zeros_like(values).scatter(1, y.unsqueeze(1), 1.0)
            each = _DISTANCES[kind](values.softmax(1), one_hot, reduction="none").mean(1)
        # Divided by the batch size. Torch's own weighted mean divides by the batch's weights,
        # which cancels them for a client that holds one class.
        return (each * self._weights[y] if isinstance(self._weights, torch.Tensor) else each).mean()

    def gradients(
        self, batch: Tensors, wanted: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, Gradients]:
        """The training loss of a batch, and its gradient for each tensor in `wanted`."""
        y = batch[TARGET]
        with torch.enable_grad():
            if self.settings.activity_l1 or (self.norms and len(y) == 1):
                with self._hooks(len(y)) as penalties:
                    loss = sum(penalties, self.loss(self._output(batch), y))
            else:
                loss = self.loss(self._output(batch), y)
            return loss.detach(), torch.autograd.grad(loss, wanted, allow_unused=True)

    def _output(self, batch: Tensors) -> Any:
        if self.settings.precision == "float32":
            return self.network(batch)
        # A cached cast of the weights would be missing from a recording.
        with torch.autocast(self.network.device.type, torch.bfloat16, cache_enabled=False):
            output = self.network(batch)
        return tree_map_only(torch.Tensor, _widened, output)

    @contextmanager
    def _hooks(self, samples: int) -> Iterator[list[torch.Tensor]]:
        """Collect activity penalties, and get BatchNorm through a batch of one."""
        penalties: list[torch.Tensor] = []
        training = [norm for norm in self.norms if norm.training]

        def penalise(_layer: nn.Module, _inputs: Any, output: torch.Tensor) -> None:
            penalties.append(_widened(output).sum() * (self.settings.activity_l1 / samples))

        def use_running_statistics(norm: nn.Module, inputs: Any) -> None:
            norm.training = inputs[0].numel() > inputs[0].shape[1]

        handles = [norm.register_forward_pre_hook(use_running_statistics) for norm in training]
        if self.settings.activity_l1:
            handles += [layer.register_forward_hook(penalise) for layer in self._activations]
        try:
            yield penalties
        finally:
            for handle in handles:
                handle.remove()
            for norm in training:
                norm.training = True


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
