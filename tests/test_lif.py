"""The LIF layer, against figures worked by hand, a plain loop and snnTorch."""

import pytest
import snntorch
import torch
from snntorch.surrogate import custom_surrogate
from spiking import Plain

from covey import CoveyError
from covey.models.spiking import LIF, lif


@pytest.fixture(params=["kernel", "torch"])
def either_way(request, monkeypatch):
    """The compiled kernel, and the way that a GPU takes."""
    if request.param == "torch":
        monkeypatch.setattr(lif, "_kernel_takes", lambda _: False)


def both_ways(layer, x, above):
    x = x.detach().requires_grad_()
    spikes = layer(x)
    return spikes, *torch.autograd.grad(spikes, [x, *layer.parameters()], above)


def test_by_hand(either_way):
    # The potentials are 1, 2 (which just fires), 1.5, 5.75 (too far above for a slope), -1.
    x = torch.tensor([1, 1.5, 1.5, 5, -1]).view(1, 5, 1)
    layer = LIF(beta=0.5, threshold=2, gamma=2)
    spikes, of_x, of_log = both_ways(layer, x, torch.ones_like(x))
    assert spikes.flatten().tolist() == [0, 1, 0, 1, 0]
    assert of_x.flatten().tolist() == [1 + 0.5 * 2, 2, 1.5, 0, 0]
    assert of_log.item() == -(1 + 2 + 1.5) * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("shape", "neurons", "time_dim"),
    [
        ((4, 128, 37), 1, 1),
        ((4, 128, 37), 37, 1),
        ((30, 3, 5), 5, 0),
        ((3, 5, 30), 5, -1),
        ((2, 9, 3, 4, 5), 3, 1),
        ((1, 1, 1), 1, 1),
        ((0, 4, 2), 2, 1),
    ],
)
def test_against_a_plain_loop(either_way, shape, neurons, time_dim, dtype):
    torch.manual_seed(0)
    layer = LIF(neurons, beta=0.8, gamma=0.3, time_dim=time_dim).to(dtype)
    layer.log_threshold.data.normal_(0, 0.5)
    x, above = torch.randn(2, *shape, dtype=dtype)
    found, expected = both_ways(layer, x, above), both_ways(Plain(layer), x, above)
    assert torch.equal(found[0], expected[0])
    assert x.numel() < 2 or 0.02 < found[0].mean() < 0.5
    tolerance = 1e-4 if dtype == torch.float32 else 1e-11
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def test_against_snntorch(either_way):
    torch.manual_seed(0)
    beta, gamma, thresholds = 0.9, 0.7, torch.rand(20) + 0.5
    triangle = custom_surrogate(
        lambda excess, above, _: above * gamma * (1 - excess.abs() / thresholds).clamp(min=0)
    )
    leaky = snntorch.Leaky(
        beta, thresholds.clone(), triangle, learn_threshold=True, reset_mechanism="zero"
    )
    x, above = torch.randn(2, 8, 128, 20)
    potential, steps = torch.zeros(8, 20), []
    for current in x.requires_grad_().unbind(1):
        spike, potential = leaky(current, potential)
        steps.append(spike)
    expected = torch.stack(steps, 1)
    gradients = torch.autograd.grad(expected, [x, leaky.threshold], above)

    layer = LIF(20, beta=beta, gamma=gamma)
    layer.log_threshold.data = thresholds.log()
    spikes, of_x, of_log = both_ways(layer, x, above)
    assert torch.equal(spikes, expected)
    torch.testing.assert_close((of_x, of_log / thresholds), gradients, atol=1e-4, rtol=1e-4)


def test_nan_is_not_hidden(either_way):
    spikes = LIF()(torch.tensor([[[2.0, 2.0], [torch.nan, 0]]]))
    assert spikes.isnan().flatten().tolist() == [False, False, True, False]


def test_spikes_may_be_changed_in_place():
    x = torch.full((2, 3, 4), 1.5, requires_grad=True)
    LIF()(x).mul_(2).sum().backward()
    assert (x.grad == 1).all()


def test_half_precision_and_per_sample_gradients():
    torch.manual_seed(0)
    layer, x = LIF(3), torch.randn(4, 10, 3)
    assert layer(x.bfloat16()).dtype == torch.bfloat16
    each = torch.func.vmap(torch.func.grad(lambda one: layer(one[None]).sum()))(x)
    torch.testing.assert_close(each, both_ways(layer, x, torch.ones_like(x))[1])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_on_a_gpu():
    torch.manual_seed(0)
    layer, (x, above) = LIF(7).double(), torch.randn(2, 4, 50, 7, dtype=torch.float64)
    expected = both_ways(layer, x, above)
    found = both_ways(layer.cuda(), x.cuda(), above.cuda())
    torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LIF(0.9), "neurons must be a whole number"),
        (lambda: LIF(beta=1.1), "beta must be from 0 to 1"),
        (lambda: LIF(threshold=0), "threshold must be above 0"),
        (lambda: LIF(gamma=float("nan")), "gamma must be above 0"),
        (lambda: LIF()(torch.ones(4, 5)), "whole sequences"),
        (lambda: LIF()(torch.ones(4, 0, 5)), "whole sequences"),
        (lambda: LIF(time_dim=3)(torch.ones(4, 5, 6)), "whole sequences"),
        (lambda: LIF(5)(torch.ones(4, 5, 6)), "pass time_dim=-1"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(CoveyError, match=message):
        make()
