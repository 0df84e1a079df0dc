"""Hold a quicker way of taking a step to the module's own results."""

import torch

from covey.models.state import Tensors

Results = list[torch.Tensor | None]
"""The loss, then the gradient of each trained parameter, or `None` if it was not used."""

_TOLERANCES = {"float32": 1e-3, "bfloat16": 3e-2}


def agree(
    found: Results,
    state: Tensors,
    expected: Results,
    expected_state: Tensors,
    precision: str = "float32",
) -> bool:
    """Whether two ways gave the same stacked results, and left the same state, but for rounding."""
    gradients = [it for it in expected[1:] if it is not None]
    if any(it.ndim > 2 and it[0].numel() > 1 and not it.any() for it in gradients):
        return False  # nothing was put to the test
    share = _TOLERANCES[precision]
    floor = share / 100 * max(float(it.abs().max()) for it in gradients)
    pairs = zip([*found, *state.values()], [*expected, *expected_state.values()], strict=True)
    return all(_close(one, other, share, floor) for one, other in pairs)


def _close(
    found: torch.Tensor | None, expected: torch.Tensor | None, share: float, floor: float
) -> bool:
    if found is None or expected is None:
        return found is expected
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if torch.equal(found, expected):
        return True
    return bool((found - expected).abs().max() <= share * expected.abs().max() + floor)
