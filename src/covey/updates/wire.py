"""Encode a message as bytes, without pickle.

A message is a dataclass whose fields are each `Tensors` or plain data. Its encoding is a
safetensors file, with the plain fields as JSON in the metadata.
"""

import json
from typing import Any, TypeVar, get_type_hints

import safetensors.torch
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError

from covey.files import MALFORMED
from covey.models.state import Tensors, nest, unnest

Message = TypeVar("Message")

_KEY = "covey"
_lengths: dict[object, int] = {}
_known: dict[type[Any], dict[str, TypeAdapter[Any] | None]] = {}


def encode(message: Any) -> bytes:
    """The bytes of a message."""
    return _pack(*_parts(message))


def length(message: Any) -> int:
    """`len(encode(message))`. Messages that differ only in their numbers are encoded once."""
    plain, tensors = _parts(message)
    layout = (len(json.dumps(plain)), *((k, t.shape, t.dtype) for k, t in tensors.items()))
    if layout not in _lengths:
        if len(_lengths) > 1000:
            _lengths.clear()
        _lengths[layout] = len(_pack(plain, tensors))
    return _lengths[layout]


def decode(content: bytes, *kinds: type[Message]) -> Message:
    """The message in `content`, which must be of one of these kinds. Raises `ValueError`."""
    try:
        return _decoded(content, kinds)
    except (*MALFORMED, RuntimeError, SafetensorError) as error:
        raise ValueError("The message is malformed.") from error


def _decoded(content: bytes, kinds: tuple[type[Message], ...]) -> Message:
    plain = _plain(content)
    kind = {kind.__name__: kind for kind in kinds}[plain["kind"]]
    # safetensors sorts by type and name; the sender's order decides the order of sums.
    loaded = safetensors.torch.load(content)
    names = sorted(loaded)
    tensors = {names[rank]: loaded[names[rank]] for rank in plain["order"]}
    values = {
        name: adapter.validate_python(plain["fields"][name]) if adapter else unnest(name, tensors)
        for name, adapter in _adapters(kind).items()
    }
    return kind(**values)


def kind_of(content: bytes) -> str:
    """The name of an encoded message's class."""
    return str(_plain(content)["kind"])


def _plain(content: bytes) -> Any:
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"][_KEY])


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


def _pack(plain: str, tensors: Tensors) -> bytes:
    seen, own = set(), {}
    for name, tensor in tensors.items():
        # safetensors refuses two tensors in one block of memory.
        block = tensor.untyped_storage().data_ptr()
        copied = tensor.clone(memory_format=torch.contiguous_format) if block in seen else tensor
        own[name] = copied.contiguous()
        seen.add(block)
    return safetensors.torch.save(own, {_KEY: plain})


def _adapters(kind: type[Any]) -> dict[str, TypeAdapter[Any] | None]:
    """For each field, what checks and converts it, or `None` if it holds tensors."""
    if kind not in _known:
        hints = get_type_hints(kind).items()
        _known[kind] = {
            name: None if hint == Tensors else TypeAdapter(hint) for name, hint in hints
        }
    return _known[kind]
