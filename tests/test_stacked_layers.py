"""What only a GPU or a large model would choose, tried on a CPU with small ones."""

import pytest
import reference
import torch
import torch.nn.functional as F
from cohorts import SGD, SIZES, assert_same
from support import blobs, run
from torch import nn

from covey.training import dense
from covey.training.recording.operations import Operation, Slot, aten
from covey.training.stacked import layers as stacking_layers


@pytest.fixture
def grouped(monkeypatch):
    monkeypatch.setattr(stacking_layers, "_GROUPS_PAY_ON_A_CPU", True)


def test_convolutions_and_batch_norms_side_by_side(grouped, monkeypatch):
    clients_at_once, rule = [], stacking_layers._side_by_side

    def spy(operation, call):
        return rule(operation, lambda n, **named: clients_at_once.append(n) or call(n, **named))

    monkeypatch.setattr(stacking_layers, "_side_by_side", spy)
    model = nn.Sequential(
        *(nn.Conv2d(2, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.Dropout(0.2), nn.Tanh()),
        *(nn.Conv2d(16, 4, 3, groups=2, bias=False), nn.ConvTranspose2d(4, 2, 2), nn.Flatten(2)),
        *(nn.Conv1d(2, 3, 9), nn.Flatten()),
    ).to(torch.float64, memory_format=torch.channels_last)  # dropout's order follows the layout
    clients = blobs(SIZES, (2, 8, 8), dtype=torch.float64)
    result = run({"rounds": 3, "training": SGD}, data=clients, model=model)
    assert max(clients_at_once) > 2  # more than in the trial
    assert_same(result, reference.train(model, clients, 3, SGD), 1e-9)


def test_cudnns_batch_norm_is_replaced_by_torchs_own(grouped):
    def stacked(function, results, **named):
        def slot(it):
            return Slot(0, it[0].shape, it.dtype, True, 0, 0, it[0].stride())

        slots = {key: slot(it) if torch.is_tensor(it) else it for key, it in named.items()}
        operation = Operation(function, slots, [*map(slot, results)])
        return stacking_layers.RULES[function](operation)(**named)

    x, above = torch.randn(2, 2, 5, 3, 4, 4).double()
    weight, bias, means, variances = torch.rand(4, 2, 3).double()
    own = [it[1].clone().requires_grad_() for it in (x, weight, bias)]
    statistics = means[1].clone(), variances[1].clone()
    expected = F.batch_norm(own[0], *statistics, *own[1:], True, 0.2, 1e-3)

    common = {"input": x, "weight": weight, "running_mean": means, "running_var": variances}
    out, mean, spread, reserve = stacked(
        aten.cudnn_batch_norm.default,
        [x, weight, weight, torch.empty(2, 0)],
        **common | {"bias": bias, "training": True},
        exponential_average_factor=0.2,
        epsilon=1e-3,
    )
    gradients = stacked(
        aten.cudnn_batch_norm_backward.default,
        [x, weight, weight],
        **common | {"grad_output": above, "save_mean": mean, "save_var": spread},
        epsilon=1e-3,
        reserveSpace=reserve,
    )
    torch.testing.assert_close(
        [it[1] for it in (out, means, variances, *gradients)],
        [expected.detach(), *statistics, *torch.autograd.grad(expected, own, above[1])],
    )


@pytest.mark.skipif(not dense._has_wide_vectors(), reason="needs oneDNN and AVX-512")
def test_large_products_go_through_onednn(monkeypatch):
    shapes, multiply = set(), dense.multiply
    monkeypatch.setattr(dense, "multiply", lambda *it: shapes.add(it[1].shape) or multiply(*it))
    model = nn.Sequential(nn.Linear(6, 700), nn.Tanh(), nn.Linear(700, 900), nn.Linear(900, 3))
    clients, training = blobs((64, 64)), {"batch_size": 64, "lr": 0.1}
    result = run({"rounds": 1, "training": training}, data=clients, model=model)
    assert_same(result, reference.train(model, clients, 1, training), 2e-6)
    assert shapes == {(700, 900), (900, 700), (64, 700)}
