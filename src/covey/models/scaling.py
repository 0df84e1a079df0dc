"""The fitted scaling as tensors, for code that must undo it."""

import torch

from covey.statistics.holdings import Problem


def offset_and_scale(problem: Problem) -> tuple[torch.Tensor, torch.Tensor]:
    """A raw sample is the model's input `x` times the scale, plus the offset."""
    if not (scaler := problem.input_scalers.get("x")):
        return torch.zeros(()), torch.ones(())
    offset, scale = torch.tensor([scaler.offset, scaler.scale]).view(2, *scaler.shape)
    return offset, scale
