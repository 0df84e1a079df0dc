"""What crosses between the server and its clients."""

from dataclasses import fields
from typing import get_args

import pytest
import torch
from support import blobs, model_bytes, run
from zoo import batch_norm

from covey.federation.messages import Confirm, Journey, Reply, Task, Train
from covey.fleets.local import LocalFleet
from covey.updates import wire

SETTINGS = {
    "strategy": {"name": "scaffold"},
    "scaling": {"inputs": "standard"},
    "split": {"kind": "time"},
    "fleet": {"workers": 3},
}


@pytest.fixture
def tapped(monkeypatch):
    """Every message really crosses the wire, and replies arrive in reverse."""
    exchange, sent = LocalFleet.exchange, []

    def tap(self, task, clients):
        sent.append((task, len(clients), content := wire.encode(task)))
        replies = list(exchange(self, wire.decode(content, *get_args(Task)), clients))
        if isinstance(task, Confirm):  # which the fleet answers itself
            yield from replies
            return
        for reply in reversed(replies):
            sent.append((reply, 1, content := wire.encode(reply)))
            yield wire.decode(content, *get_args(Reply))

    def install():
        monkeypatch.setattr(LocalFleet, "exchange", tap)
        return sent

    return install


def test_encoding_and_the_order_of_arrival_change_nothing(tapped):
    given = {"data": blobs((40, 30, 22, 22, 15)), "model": batch_norm}
    direct = run(SETTINGS, **given)
    sent = tapped()
    wired = run(SETTINGS, **given)
    assert (model_bytes(wired), wired.metrics) == (model_bytes(direct), direct.metrics)
    assert {type(message) for message, _, _ in sent} | {Journey} == {
        *get_args(Task),
        *get_args(Reply),
    }
    down = sum(count * len(content) for task, count, content in sent if isinstance(task, Train))
    assert wired.summary["bytes_down"] == down


def test_no_sample_crosses_the_fleet(tapped):
    clients, sent = blobs(), tapped()
    run(SETTINGS, data=clients, model=batch_norm)
    everything = b"".join(content for _, _, content in sent)
    rows = [row for x, _ in clients.values() for row in x]
    assert not any(r.to(t).numpy().tobytes() in everything for r in rows for t in (r.dtype, float))


def test_tensors_survive_the_wire_in_order_whatever_their_layout():
    block = torch.arange(12.0).reshape(3, 4)
    tensors = {"z": block, "a/b": block.T, "row": block[1], "n": torch.tensor(3)}
    tensors |= {"mask": block > 4, "none": torch.ones(0), "wide": block[0].expand(2, 4)}
    task = Train(1, 0, 0.1, tensors, {}, ['a "name"'], True)
    content = wire.encode(task)
    found = wire.decode(content, Train)
    assert wire.length(task) == len(content)
    assert list(found.model) == list(tensors)
    torch.testing.assert_close(found.model, tensors)
    plain = [field.name for field in fields(Train) if field.name != "model"]
    assert [getattr(found, name) for name in plain] == [getattr(task, name) for name in plain]
