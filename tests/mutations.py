"""Seeded damage to bytes and to JSON. `COVEY_FUZZ=100` tries a hundred times as much of it."""

import json
import os
import random
from copy import deepcopy

_TIMES = int(os.environ.get("COVEY_FUZZ", 1))
_EDGES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff\xff", b"\0\0\0\0", b"\xff\xff\xff\x7f"]
_EDGES += [b"\xff" * 8, b"\0\0\xc0\x7f", b"\0\0\x80\x7f", b"-", b"9" * 10, b",", b"\n", b"[", b"]"]
_VALUES = [None, True, 0, -1, 2, 10**9, 2**70, 0.5, 1e308, float("nan"), "", "x", "\ud800", "a\0b"]
_VALUES += [[], [0], [[]], ["x"], {}, {"x": 1}]
NESTED = b"[" * 100_000


def chances(count, *purpose):
    """A generator for each attempt, so that a failure can be replayed alone."""
    return (random.Random(repr((*purpose, number))) for number in range(count * _TIMES))


def damaged(content, chance, stride=None):
    """With a `stride`, the length of a record, a change may hit the same field of every record."""
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 3, 8])):
        at, span = chance.randrange(len(content) + 1), chance.choice([1, 2, 4, 30, 500])
        noise = chance.choice([chance.choice(_EDGES), chance.randbytes(chance.choice([1, 1, 4]))])
        kind = chance.choice(["set"] * 4 + ["every"] * 8 * bool(stride) + ["cut", "insert", "copy"])
        if kind == "cut":
            del content[at : at + span if chance.random() < 0.7 else None]
        elif kind == "insert":
            content[at:at] = noise * chance.choice([1, 1, 50])
        elif kind == "copy":
            content[at:at] = content[chance.randrange(len(content) + 1) :][:span]
        else:
            first = chance.randrange(min(stride, chance.choice([stride, 60, 220]))) if stride else 0
            for place in range(first, len(content), stride) if kind == "every" else [at]:
                content[place : place + len(noise)] = noise
    return bytes(content)


def reshaped(value, chance):
    """The same JSON value, with one part gone, or of another type or size."""
    root = holder = [deepcopy(value)]
    key = 0
    while isinstance(inner := holder[key], dict | list) and inner and chance.random() < 0.9:
        holder, key = (
            inner,
            chance.choice([*inner] if isinstance(inner, dict) else range(len(inner))),
        )
    if holder is not root and chance.random() < 0.25:
        del holder[key]
    else:
        holder[key] = chance.choice(_VALUES)
    return root[0]


def spoilt_json(content, chance):
    """Damage to a JSON file: to its bytes, to its structure, or by nesting."""
    if (draw := chance.random()) < 0.3:
        return NESTED if draw < 0.03 else damaged(content, chance)
    return json.dumps(reshaped(json.loads(content), chance)).encode()
