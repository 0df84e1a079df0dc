"""Random changes to a training batch of images or of sensor series.

Each sample's change is drawn from its client's own generator, so it does not depend on who else is
in the batch's cohort, nor on the device.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from covey.errors import CoveyError
from covey.experiment.augmentation_settings import FOR_IMAGES, Augmentation
from covey.models.network import Network
from covey.models.scaling import offset_and_scale
from covey.models.state import Tensors

Draw = Callable[..., np.ndarray]
"""Given one sample's shape, numbers from -1 to 1 for every sample of the batch."""


class Augmenter:
    """Changes batches of one network's input `x`."""

    def __init__(self, settings: Augmentation, network: Network) -> None:
        self._settings, problem = settings, network.problem
        _check(settings, network)
        self._shape = problem.model_inputs["x"].shape
        self._offset, self._scale = (
            part.to(network.device, network.dtype) for part in offset_and_scale(problem)
        )

    def __call__(self, batch: Tensors, randoms: Sequence[np.random.Generator]) -> Tensors:
        """The changed batch. It holds equally many rows for each generator, in turn."""
        settings, x = self._settings, batch["x"]
        rows = len(x) // len(randoms)

        def draw(*shape: int) -> np.ndarray:
            return np.concatenate([it.uniform(-1, 1, (rows, *shape)) for it in randoms])

        if len(self._shape) == 3:
            x = _relit(_moved(x, settings, draw), settings, draw)
        if settings.gain or (settings.rotate and len(self._shape) == 2):
            readings = x * self._scale + self._offset  # a sensor turns in its own units
            x = (_remounted(readings, settings, draw) - self._offset) / self._scale
        if settings.noise:
            noise = [it.standard_normal((rows, *self._shape), np.float32) for it in randoms]
            x = x + settings.noise * _like(x, np.concatenate(noise))
        return batch | {"x": x}


def _moved(x: torch.Tensor, settings: Augmentation, draw: Draw) -> torch.Tensor:
    """Flip, shift, turn and resize each image in one resampling. The edge fills what is new."""
    if not any((settings.flip, settings.shift, settings.rotate, settings.zoom, settings.stretch)):
        return x
    flip, turn, zoom, stretch = draw(4).T
    sides = np.array([x.shape[3], x.shape[2]])
    angle = np.radians(settings.rotate) * turn
    zoom, stretch = (1 + settings.zoom) ** zoom, (1 + settings.stretch) ** (stretch / 2)
    wide, high = zoom * stretch * np.where(settings.flip & (flip < 0), -1, 1), zoom / stretch
    cos, sin = np.cos(angle), np.sin(angle)
    # Where each new pixel is read, in pixels from the centre. A whole shift blurs nothing.
    linear = np.stack([cos * wide, -sin * high, sin * wide, cos * high], 1).reshape(-1, 2, 2)
    shift = np.round(draw(2) * settings.shift * sides)
    # grid_sample measures each axis in half its side.
    theta = np.dstack([linear * sides, 2 * shift]) / sides[:, None]
    grid = F.affine_grid(_like(x, theta), list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def _relit(x: torch.Tensor, settings: Augmentation, draw: Draw) -> torch.Tensor:
    """By each image's own mean and deviation, so that the inputs' scaling does not matter."""
    if not (settings.contrast or settings.brightness):
        return x
    contrast, brightness = _like(x, draw(2).T)[..., None, None, None]
    mean = x.mean((1, 2, 3), keepdim=True)
    spread = (x := x - mean).square().mean((1, 2, 3), keepdim=True).sqrt()
    level = mean + settings.brightness * brightness * spread
    return torch.addcmul(level, x, 1 + settings.contrast * contrast)


def _remounted(x: torch.Tensor, settings: Augmentation, draw: Draw) -> torch.Tensor:
    """Turn every three channels alike about a random axis, and give each channel a gain."""
    if settings.rotate and x.ndim == 3:
        height, around, turn = draw(3).T
        radius = np.sqrt(1 - height**2)
        axis = np.stack([radius * np.cos(np.pi * around), radius * np.sin(np.pi * around), height])
        skew = np.cross(np.eye(3), axis.T[:, None])
        angle = np.radians(settings.rotate) * turn[:, None, None]
        rotation = np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew  # Rodrigues
        x = (_like(x, rotation)[:, None] @ x.unflatten(1, (-1, 3))).flatten(1, 2)
    if settings.gain:
        x = x * _like(x, 1 + settings.gain * draw(x.shape[1], *[1] * (x.ndim - 2)))
    return x


def _like(x: torch.Tensor, array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(x.dtype).to(x.device, non_blocking=True)


def _check(settings: Augmentation, network: Network) -> None:
    problem = network.problem
    layout = problem.model_inputs.get("x")
    if len(problem.inputs) > 1 or not layout or not layout.shape or problem.keep_integers:
        raise CoveyError("[augmentation] needs samples that are one array of readings or pixels.")
    image = len(layout.shape) == 3
    for key in FOR_IMAGES:
        if getattr(settings, key) and not image:
            raise CoveyError(
                f"augmentation.{key} is for images of [channels, height, width], and a sample is "
                f"{layout}. Remove it."
            )
    if settings.rotate and not image and (len(layout.shape) != 2 or layout.shape[0] % 3):
        raise CoveyError(
            "augmentation.rotate is for images, or for [channels, time] whose channels are x, y "
            f"and z in turn. A sample is {layout}."
        )
    for key in ("flip", "shift", "rotate", "zoom", "stretch"):
        if getattr(settings, key) and image and len(problem.target.shape) > 1:
            raise CoveyError(f"augmentation.{key} would move an image away from its mask in y.")
