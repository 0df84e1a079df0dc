"""Encode a message as bytes, without pickle.

A message is a dataclass whose fields are each `Tensors` or plain data. Its encoding is a
safetensors file, with the plain fields as JSON in the metadata. The library copies every tensor
twice to write such a file and once to read it, which would slow a large model's round. So it only
names and orders the tensors here, and reads what comes from outside.
"""

import json
import math
from functools import cache, lru_cache
from typing import Any, TypeVar, get_type_hints

import safetensors.torch
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError

from covey.files import MALFORMED
from covey.models.state import Tensors, nest, unnest

Message = TypeVar("Message")

_METADATA, _KEY = "__metadata__", "covey"
_known: dict[type[Any], dict[str, TypeAdapter[Any] | None]] = {}


def encode(message: Any) -> bytes:
    """The bytes of a message."""
    return b"".join(pieces(message))


def pieces(message: Any) -> list[memoryview]:
    """Those bytes without a copy: a header, and then each tensor's own memory."""
    header, tensors = _laid_out(message)
    flat = (it.detach().cpu().contiguous().as_strided([it.numel()], [1]) for it in tensors)
    return [memoryview(header), *(it.view(torch.uint8).numpy().data for it in flat)]


def length(message: Any) -> int:
    """`len(encode(message))`."""
    header, tensors = _laid_out(message)
    return len(header) + sum(tensor.nbytes for tensor in tensors)


def decode(content: bytes, *kinds: type[Message]) -> Message:
    """The message in `content`, which must be of one of these kinds. Raises `ValueError`."""
    try:
        return _message(_header(content), safetensors.torch.load(content), kinds)
    except (*MALFORMED, RuntimeError, SafetensorError) as error:
        raise ValueError("The message is malformed.") from error


def view(content: memoryview, *kinds: type[Message]) -> Message:
    """The message that one of our own processes sent. Its tensors lie in `content`."""
    header, body = _header(content), content[8 + int.from_bytes(content[:8], "little") :]
    loaded = {}
    for name in header.keys() - {_METADATA}:
        own, dtype = body[slice(*header[name]["data_offsets"])], _dtype(header[name]["dtype"])
        flat = torch.frombuffer(own, dtype=dtype) if own else torch.empty(0, dtype=dtype)
        loaded[name] = flat.view(header[name]["shape"])
    return _message(header, loaded, kinds)


def kind_of(content: bytes) -> str:
    """The name of an encoded message's class."""
    return str(_plain(_header(content))["kind"])


def _message(header: Any, loaded: Tensors, kinds: tuple[type[Message], ...]) -> Message:
    plain = _plain(header)
    kind = {kind.__name__: kind for kind in kinds}[plain["kind"]]
    # safetensors sorts by type and name; the sender's order decides the order of sums.
    names = sorted(loaded)
    tensors = {names[rank]: loaded[names[rank]] for rank in plain["order"]}
    values = {
        name: adapter.validate_python(plain["fields"][name]) if adapter else unnest(name, tensors)
        for name, adapter in _adapters(kind).items()
    }
    return kind(**values)


def _header(content: bytes | memoryview) -> Any:
    return json.loads(bytes(content[8 : 8 + int.from_bytes(content[:8], "little")]))


def _plain(header: Any) -> Any:
    return json.loads(header[_METADATA][_KEY])


def _parts(message: Any) -> tuple[str, Tensors]:
    values, tensors = {}, Tensors()
    for name, adapter in _adapters(type(message)).items():
        if adapter:
            values[name] = adapter.dump_python(getattr(message, name))
        else:
            tensors |= nest(name, getattr(message, name))
    rank = {name: number for number, name in enumerate(sorted(tensors))}
    plain = {"kind": type(message).__name__, "fields": values, "order": [*map(rank.get, tensors)]}
    return json.dumps(plain, separators=(",", ":")), tensors


def _laid_out(message: Any) -> tuple[bytes, list[torch.Tensor]]:
    """A message's header, and the tensors that follow it."""
    plain, tensors = _parts(message)
    table = _table(tuple((name, it.dtype, it.shape) for name, it in tensors.items()))
    return _framed({_METADATA: {_KEY: plain}} | table), [tensors[name] for name in table]


@lru_cache(maxsize=64)
def _table(layout: tuple[tuple[str, torch.dtype, torch.Size], ...]) -> dict[str, Any]:
    """Each tensor's entry in a header: the library's for an empty one, with its true size."""
    empty = {name: torch.empty(0, dtype=dtype) for name, dtype, _ in layout}
    table: dict[str, Any] = _header(safetensors.torch.save(empty))
    shapes, end = {name: shape for name, _, shape in layout}, 0
    for name, entry in table.items():
        start, end = end, end + math.prod(shapes[name]) * empty[name].itemsize
        entry |= {"shape": shapes[name], "data_offsets": [start, end]}
    return table


@cache
def _dtype(name: str) -> torch.dtype:
    """The type that the library calls so."""
    entry = {"dtype": name, "shape": [0], "data_offsets": [0, 0]}
    return safetensors.torch.load(_framed({"": entry}))[""].dtype


def _framed(header: dict[str, Any]) -> bytes:
    """A header after its length. Spaces align what follows it."""
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _adapters(kind: type[Any]) -> dict[str, TypeAdapter[Any] | None]:
    """For each field, what checks and converts it, or `None` if it holds tensors."""
    if kind not in _known:
        hints = get_type_hints(kind).items()
        _known[kind] = {
            name: None if hint == Tensors else TypeAdapter(hint) for name, hint in hints
        }
    return _known[kind]
