"""Models of the sorts that users bring, each with the shape of one sample. All have 3 classes."""

import random

import torch
import torch.nn.functional as F
from torch import nn


def mlp():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 3))


def dropout():
    return nn.Sequential(
        nn.Dropout(0.2), nn.Linear(6, 16), nn.GELU(), nn.Dropout(), nn.Linear(16, 3)
    )


def batch_norm():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 3))


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.LeakyReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(36, 3)),
    )


def wide_cnn():
    return nn.Sequential(
        *(nn.Conv2d(2, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)),
    )


def large_maps():
    return nn.Sequential(
        *(nn.Conv2d(2, 6, 3), nn.MaxPool2d((3, 2), 2, 1, ceil_mode=True), nn.ReLU(inplace=True)),
        *(nn.Flatten(2), nn.MaxPool1d(3, dilation=2), nn.ReLU(inplace=True)),
        *(nn.AdaptiveAvgPool1d(4), nn.Flatten(), nn.Linear(24, 3)),
    )


def wide_input():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(8000, 24), nn.ReLU(), nn.Dropout(), nn.Linear(24, 3)
    )


class WideInputUsedTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = wide_input()

    def forward(self, x):
        return self.body(x) + (x > 0).to(x.dtype).mean((1, 2))[:, None] * x.new_tensor([9, 0, -9])


class ViewsFeatureMap(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(2, 16, 3), nn.Linear(576, 3)

    def forward(self, x):
        return self.head(self.conv(x).relu().view(len(x), -1))


class Residual(nn.Module):
    """A custom forward, with a tied weight, an unused one, a frozen one and a constant."""

    def __init__(self):
        super().__init__()
        self.first, self.again, self.head = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(9, 3)
        self.again.weight = self.first.weight
        self.unused, self.norm = nn.Linear(2, 2), nn.LayerNorm(6)
        self.gate = nn.Parameter(torch.tensor(0.5))
        self.head.bias.requires_grad_(False)
        self.register_buffer("ramp", torch.arange(6.0) / 6, persistent=False)

    def forward(self, x):
        x = x + self.gate * F.silu(self.first(x * self.ramp))
        x = self.norm(x + self.again(x).sigmoid() + 0.1 * torch.randn_like(x))
        return self.head(torch.cat([x, x[:, ::2].square()], dim=-1))


class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell, self.head = cell(4, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.cell(x)[0][:, -1])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.1, batch_first=True)
        self.head = nn.Linear(4, 3)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(5))

    def forward(self, x):
        return self.head(self.layer(x, self.mask).mean(1))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, 4), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.embed(x).sum(1))


class Branching(nn.Module):
    """What it does depends on the data, in a way that only `peek` shows."""

    def __init__(self, peek):
        super().__init__()
        self.body, self.peek = mlp(), peek

    def forward(self, x):
        return self.body(x) * (3 if self.peek(x[0, 0].detach()) > 1 else 1)


class AssignsBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp()
        self.register_buffer("centre", torch.zeros(6))

    def forward(self, x):
        if self.training:
            self.centre = 0.9 * self.centre + 0.1 * x.mean(0)
        return self.body(x - self.centre)


class PythonRandom(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp()

    def forward(self, x):
        return self.body(-x if self.training and random.random() < 0.1 else x)


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.25)
        return super().forward(x)


class ClampsInPlace(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        if self.training:
            next(self.body.parameters()).data.clamp_(-0.012, 0.012)
        return self.body(x)


class RebindsBuffer(AssignsBuffer):
    def forward(self, x):
        if self.training:
            self.centre.data = 0.9 * self.centre.data + 0.1 * x.mean(0)
        return self.body(x - self.centre)


class PenalisesWideLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = wide_input()

    def forward(self, x):
        return self.body(x) * (1 + self.body[1].weight.square().sum() / 100)


class ViewsWhileTraining(ViewsFeatureMap):
    def forward(self, x):
        maps = self.conv(x).relu()
        return self.head(maps.view(len(x), -1) if self.training else maps.flatten(1))


class Activations(nn.Module):
    """One of each function that compiled code works out from simpler ones."""

    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(6, 20), nn.Linear(13, 3, bias=False)

    def forward(self, x):
        x = self.first(x)
        size = x.square() + 1
        each = [F.leaky_relu(x + 0, 0.2, inplace=True), F.relu6(4 * x), F.silu(x), x.softmax(0)]
        each += [size.rsqrt(), size**0.5, size.log(), 1 / size, 2 - x**3 / 50, (-size).exp()]
        each += [x.var(1, keepdim=True).expand_as(x), x - x.mean(), x.log_softmax(1)]
        return self.head(torch.stack(each, 2)[:, 1::3].mean(1))


class Attends(nn.Module):
    """Tokens with padding, through causal and masked attention without dropout."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, 24, padding_idx=1), nn.Linear(8, 3)
        self.norm = nn.LayerNorm((5, 24), bias=False)
        self.register_buffer("mask", torch.tensor([0, -1, 0, -torch.inf, 2]), persistent=False)

    def forward(self, x):
        q, k, v = self.norm(self.embed(x)).view(len(x), 5, 3, 2, 4).permute(2, 0, 3, 1, 4)
        causal = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        masked = F.scaled_dot_product_attention(q, k, v, self.mask.expand(5, 5), scale=0.3)
        return self.head((causal + masked).sum(2).flatten(1))


def orthogonal():
    layer = nn.utils.parametrizations.orthogonal(nn.Linear(6, 12), use_trivialization=False)
    return nn.Sequential(layer, nn.Tanh(), nn.Linear(12, 3))


# name: (factory, sample shape, how the trainer should run it)
ZOO = {
    "mlp": (mlp, (6,), "stacked"),
    "dropout": (dropout, (6,), "stacked"),
    "batch-norm": (batch_norm, (6,), "stacked"),
    "cnn": (cnn, (2, 8, 8), "stacked"),
    "wide-cnn": (wide_cnn, (2, 8, 8), None),
    "large-maps": (large_maps, (2, 60, 60), None),
    "views-feature-map": (ViewsFeatureMap, (2, 8, 8), None),
    "wide-input": (wide_input, (4, 2000), "sample space"),
    "wide-input-used-twice": (WideInputUsedTwice, (4, 2000), "stacked"),
    "residual": (Residual, (6,), "stacked"),
    "gru": (lambda: Recurrent(nn.GRU), (5, 4), "stacked"),
    "lstm": (lambda: Recurrent(nn.LSTM), (5, 4), "stacked"),
    "transformer": (Transformer, (5, 4), "stacked"),
    "tokens": (Tokens, (5,), "stacked"),
    "tokens-attention": (Attends, (5,), "stacked"),
    "activations": (Activations, (6,), "stacked"),
    "item": (lambda: Branching(float), (6,), "alone"),
    "tolist": (lambda: Branching(torch.Tensor.tolist), (6,), "alone"),
    "assigns-buffer": (AssignsBuffer, (6,), "stacked"),
    "max-norm": (lambda: nn.Sequential(MaxNorm(6, 8), nn.Tanh(), nn.Linear(8, 3)), (6,), "alone"),
    "clamps": (lambda: ClampsInPlace(mlp()), (6,), None),
    "wide-input-clamped": (lambda: ClampsInPlace(wide_input()), (4, 2000), None),
    "wide-input-penalised": (PenalisesWideLayer, (4, 2000), None),
    "rebinds-buffer": (RebindsBuffer, (6,), "alone"),
    "views-while-training": (ViewsWhileTraining, (2, 8, 8), None),
    "orthogonal": (orthogonal, (6,), None),
    "python-random": (PythonRandom, (6,), "alone"),
}
