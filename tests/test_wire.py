"""Messages are written and summed without copies, and come out as they would with them."""

import json
from dataclasses import dataclass
from functools import reduce

import pytest
import safetensors.torch
import torch

from covey.models.state import Tensors
from covey.updates import wire
from covey.updates.updates import Updates, accumulate, total


@dataclass(frozen=True)
class Note:
    words: str
    tensors: Tensors


def awkward():
    whole = torch.arange(24.0).view(2, 3, 2, 2)
    types = (torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.int64, torch.complex64)
    return {str(it): torch.arange(3).to(it) for it in types} | {
        "whole": whole,
        'é "same"\n': whole,
        "row": whole[1],
        "channels last": whole.contiguous(memory_format=torch.channels_last),
        "expanded": torch.tensor(2.0, dtype=torch.float64).expand(1),
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
        "trained": torch.ones(2, requires_grad=True),
    }


@pytest.mark.parametrize("tensors", [awkward(), {}])
def test_a_message_has_the_bytes_that_safetensors_writes(tensors):
    note = Note("naïve", tensors)
    content = wire.encode(note)
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    copies = {f"tensors/{k}": t.detach().contiguous().clone() for k, t in tensors.items()}
    assert content == safetensors.torch.save(copies, metadata)
    assert wire.length(note) == len(content)
    for back in (wire.decode(content, Note), wire.view(memoryview(bytearray(content)), Note)):
        assert back.words == "naïve" and list(back.tensors) == list(tensors)
        torch.testing.assert_close(back.tensors, tensors, rtol=0, atol=0)


def test_a_running_sum_weights_each_client_once_and_spares_their_updates():
    def group(names, samples, values):
        rows = torch.tensor(values)
        return Updates([*names], samples, {"w": rows}, {"n": rows.long()}, {"c": -rows}, sent=1)

    groups = [
        group("a", [1], [1.0]),
        Updates(rejected={"x": "NaN"}, sent=1),
        group("b", [2], [30.0]),
        group("cd", [3, 4], [5.0, 6.0]),
        total(group("e", [5], [7.0])),
    ]
    sums = reduce(accumulate, groups, Updates())
    assert (sums.clients, sums.samples) == ([*"abcde"], [1, 2, 3, 4, 5])
    assert (sums.summed, sums.rejected, sums.sent) == (True, {"x": "NaN"}, 5)
    assert [it.item() for it in (sums.change["w"], sums.extra["c"])] == [135, -135]
    assert sums.counters["n"].item() == 30
    assert groups[0].change["w"].item() == 1
