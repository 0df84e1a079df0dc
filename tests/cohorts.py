"""Clients and settings on which the trainer's ways are compared with a plain loop."""

import pytest
import torch
from support import blobs, weights
from zoo import ZOO

# Uneven, with equal neighbours, a whole number of batches, and less than one batch.
SIZES = (37, 24, 20, 20, 11, 5)
SGD = {"epochs": 2, "batch_size": 8, "lr": 0.02, "momentum": 0.9}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def case(name, sizes, dtype):
    factory, shape, _ = ZOO[name]
    torch.manual_seed(1)
    clients = blobs(sizes, shape, dtype=dtype)
    if name.startswith("tokens"):
        clients = {key: (x.abs().long() % 10, y) for key, (x, y) in clients.items()}
    if name.startswith("wide-input"):
        clients = {key: (x / 50, y) for key, (x, y) in clients.items()}
    return factory().to(dtype), clients


def assert_same(result, expected, tolerance):
    torch.testing.assert_close(weights(result), dict(expected), rtol=tolerance, atol=tolerance)
