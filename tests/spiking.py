"""LIF neurons as the thesis's equations read, a step at a time."""

import torch
from torch import nn


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, potential, threshold, gamma):
        ctx.slope = gamma * (1 - (potential - threshold).abs() / threshold).clamp(min=0)
        return (potential >= threshold).to(potential.dtype)

    @staticmethod
    def backward(ctx, above):
        return above * ctx.slope, -above * ctx.slope, None


class Plain(nn.Module):
    """Takes the settings and thresholds of one of Covey's layers."""

    def __init__(self, layer):
        super().__init__()
        self.beta, self.gamma, self.time_dim = layer.beta, layer.gamma, layer.time_dim
        self.log_threshold = nn.Parameter(layer.log_threshold.detach().clone())

    def forward(self, x):
        threshold = self.log_threshold.exp().view(-1, *[1] * (x.ndim - 3))
        potential, spikes = 0, []
        for current in x.unbind(self.time_dim):
            potential = self.beta * potential + current
            spikes.append(Spike.apply(potential, threshold.expand_as(potential), self.gamma))
            potential = potential * (1 - spikes[-1].detach())
        return torch.stack(spikes, self.time_dim)
