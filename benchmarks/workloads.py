"""What the speed benchmark trains: plain PyTorch models on seeded random data.

Nothing here imports Covey, so the peers' environment builds the same models and the same data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

LEARNING_RATE = 0.01
MOMENTUM = 0.9


@dataclass(frozen=True)
class Workload:
    """A model, the number of samples that each client holds, and how a client trains."""

    architecture: Callable[[], nn.Module]
    sizes: tuple[int, ...]
    shape: tuple[int, ...]
    classes: int
    batch_size: int
    epochs: int = 1

    def model(self) -> nn.Module:
        """Build the model, with the same first weights for every contender."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return self.architecture()

    def data(self, client: int) -> tuple[Tensor, Tensor]:
        """Draw one client's inputs and labels, which are the same in every process."""
        random = np.random.default_rng(client)
        x = random.standard_normal((self.sizes[client], *self.shape), dtype=np.float32)
        y = random.integers(self.classes, size=self.sizes[client])
        return torch.from_numpy(x), torch.from_numpy(y)


def dense(*widths: int) -> list[nn.Module]:
    """Linear layers with a ReLU between each pair."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


def mlp() -> nn.Module:
    return nn.Sequential(*dense(64, 128, 64, 32, 7))


def wifi() -> nn.Module:
    return nn.Sequential(*dense(18_000, 100, 100, 100, 4))


def picnn() -> nn.Module:
    features = [nn.Conv2d(3, 6, 5), nn.BatchNorm2d(6), nn.LeakyReLU(), nn.MaxPool2d(4)]
    return nn.Sequential(*features, nn.Flatten(), *dense(6 * 7 * 7, 120, 64, 10))


def medcnn() -> nn.Module:
    features: list[nn.Module] = []
    for inputs, outputs in pairwise((1, 32, 64, 128)):
        features += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), *dense(128 * 3 * 3, 264, 4))


def cnn1d() -> nn.Module:
    features: list[nn.Module] = []
    for inputs, outputs in pairwise((6, 32, 64)):
        features += [nn.Conv1d(inputs, outputs, 5), nn.ReLU(), nn.MaxPool1d(2), nn.Dropout(0.2)]
    return nn.Sequential(*features, nn.Flatten(), *dense(64 * 29, 64, 6))


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(8, 64, batch_first=True)
        self.head = nn.Sequential(*dense(64, 100, 50, 4))

    def forward(self, x: Tensor) -> Tensor:
        steps, _ = self.lstm(x)
        return self.head(steps[:, -1])


class Gru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(6, 48, batch_first=True)
        self.head = nn.Linear(48, 6)

    def forward(self, x: Tensor) -> Tensor:
        _, hidden = self.gru(x)
        return self.head(hidden[-1])


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Linear(40, 64)
        self.blocks = nn.ModuleList(nn.Sequential(*dense(64, 64, 64)) for _ in range(3))
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(64, 5)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu(self.stem(x))
        for block in self.blocks:
            x = x + self.dropout(block(x))
        return self.head(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Linear(8, 32)
        self.positions = nn.Parameter(0.02 * torch.randn(16, 32))
        layer = nn.TransformerEncoderLayer(32, nhead=4, dim_feedforward=64, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(32, 4)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(self.embedding(x) + self.positions).mean(dim=1))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential()
        if stride > 1:
            narrow = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.shortcut = nn.Sequential(narrow, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        inner = torch.relu(self.norm1(self.conv1(x)))
        return torch.relu(self.norm2(self.conv2(inner)) + self.shortcut(x))


def resnet18() -> nn.Module:
    """The form for 32 by 32 images: a 3 by 3 stem, and no pooling until the end."""
    stem = [nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU()]
    blocks = [Block(*pair) for pair in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))


def uneven(clients: int, smallest: int, largest: int) -> tuple[int, ...]:
    """Sizes with many small clients and a few large ones, in no order."""
    sizes = np.geomspace(smallest, largest, clients).round().astype(int)
    return tuple(np.random.default_rng(0).permutation(sizes).tolist())


DEFAULT = {
    "mlp": Workload(mlp, (192,) * 100, (64,), classes=7, batch_size=16),
    "wifi": Workload(wifi, (600,) * 4, (18_000,), classes=4, batch_size=20, epochs=5),
    "lstm": Workload(Lstm, (1024,) * 10, (24, 8), classes=4, batch_size=32),
    "picnn": Workload(picnn, (2048,) * 6, (3, 32, 32), classes=10, batch_size=32),
    "medcnn": Workload(medcnn, (320,) * 10, (1, 28, 28), classes=4, batch_size=32),
}

# The sort of model that users bring, to show whether a speed-up holds beyond the five above.
EXTRA = {
    "uneven": Workload(mlp, uneven(100, 10, 800), (64,), classes=7, batch_size=16),
    "residual": Workload(Residual, uneven(50, 20, 600), (40,), classes=5, batch_size=16),
    "gru": Workload(Gru, uneven(16, 50, 700), (24, 6), classes=6, batch_size=32),
    "transformer": Workload(Transformer, uneven(12, 30, 400), (16, 8), classes=4, batch_size=16),
    "cnn1d": Workload(cnn1d, uneven(16, 50, 700), (6, 128), classes=6, batch_size=32),
    "resnet18": Workload(resnet18, uneven(4, 20, 60), (3, 32, 32), classes=10, batch_size=16),
}

WORKLOADS = DEFAULT | EXTRA
