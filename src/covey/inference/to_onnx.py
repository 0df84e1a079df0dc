"""Turn a network into an ONNX graph, from scaled inputs to logits or scaled values."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from covey import limits
from covey.errors import CoveyError
from covey.inference.bundle import input_names
from covey.models.network import Network

_DATA = vars(torch._C.TensorBase)["data"]
_STRAIGHT = ("torch.nn.modules.", "covey.models.")
_OPSET = 18
_LEAST_ROUNDED = 256  # weights in a tensor; smaller ones save nothing


class _FixedWeights(TorchFunctionMode):
    """Passes over `weight.data = ...`, as in a max-norm layer, which crashes the exporter.

    The module has run before, so the weights hold what such a layer assigns.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == _DATA.__get__:
            return args[0].detach()
        return None if func == _DATA.__set__ else func(*args, **kwargs or {})


class _Whole(nn.Module):
    def __init__(self, network: Network, assigns: bool) -> None:
        super().__init__()
        self.module, self._network, self._assigns = network.module, network, assigns

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        named = dict(zip(self._network.problem.inputs, inputs, strict=True))
        with _FixedWeights() if self._assigns else nullcontext():
            return self._network.values(self._network(named)).float()


def to_onnx(
    network: Network, example: Mapping[str, np.ndarray], rows: int | None
) -> onnx.ModelProto:
    """A float32 graph that takes batches of so many rows, or of any number."""
    if sum(4 * tensor.numel() for tensor in network.tensors().values()) > limits.MODEL_BYTES:
        raise CoveyError("The model is over 2 GB, the most that a bundle holds.")
    if network.dtype != torch.float32:
        network = Network(deepcopy(network.module).float(), network.problem)
    inputs = tuple(tensor[: rows or 3].clone() for tensor in network.as_tensors(example).values())
    if not rows and (traced := _traced(network, inputs)):
        return traced
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    batch = {0: torch.export.Dim("batch")}
    try:
        # The first call works out each parametrised weight, which then exports as a constant.
        with _quiet(), torch.no_grad(), parametrize.cached():
            pins = network.pin()
            network(dict(zip(example, inputs, strict=True)))
            program = torch.onnx.export(
                _Whole(network, network.reclaim(pins)).eval(),
                inputs,
                input_names=input_names(len(inputs)),
                output_names=["output"],
                dynamic_shapes=None if rows else ((batch,) * len(inputs),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        raise CoveyError(
            "The model cannot be written as ONNX, which lacks some operations and cannot branch "
            f"on the data. {type(cause).__name__}: {str(cause).strip().partition(chr(10))[0][:300]}"
        ) from error
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # each node notes the paths of its source files
    return program.model_proto


def _traced(network: Network, inputs: tuple[torch.Tensor, ...]) -> onnx.ModelProto | None:
    """The graph by torch's tracing exporter, which spares the other's seconds of imports.

    A trace would miss a branch on the data, so it is only for layers that are known to have none.
    """
    for layer in network.module.modules():
        home = type(layer).__module__
        known = home.startswith(_STRAIGHT) and not home.startswith("covey.models.spiking")
        if (
            not known
            or layer._forward_hooks
            or layer._forward_pre_hooks
            or "forward" in vars(layer)
        ):
            return None
    names, file = input_names(len(inputs)), io.BytesIO()
    try:
        with _quiet(), torch.no_grad():
            torch.onnx.export(
                _Whole(network, assigns=False).eval(),
                inputs,
                file,  # type: ignore[arg-type]
                input_names=names,
                output_names=["output"],
                dynamic_axes={name: {0: "batch"} for name in [*names, "output"]},
                opset_version=_OPSET,
                dynamo=False,
            )
    except Exception:  # it knows fewer operations
        return None
    return onnx.load_from_string(file.getvalue())


def round_to_int8(model: onnx.ModelProto) -> None:
    """Store each weight matrix in 8 bits, with a scale for each row or column.

    Activations stay floats. Rounding those needs either the users' data, or a range taken from
    each batch, which would make one window's result depend on its neighbours.
    """
    graph, nodes = model.graph, []
    for tensor in list(graph.initializer):
        weights = numpy_helper.to_array(tensor)
        if weights.dtype != np.float32 or weights.ndim < 2 or weights.size < _LEAST_ROUNDED:
            continue
        if not np.isfinite(weights).all():  # such as an attention mask
            continue
        axis, whole, scales = _rounded(weights)
        names = [f"{tensor.name}.int8", f"{tensor.name}.scale"]
        nodes.append(onnx.helper.make_node("DequantizeLinear", names, [tensor.name], axis=axis))
        graph.initializer.remove(tensor)
        graph.initializer.extend(map(numpy_helper.from_array, (whole, scales), names))
    for node in nodes:
        graph.node.insert(0, node)


def _rounded(weights: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """The axis whose scales leave the least error, the whole numbers, and the scales."""
    options = []
    for axis in range(weights.ndim):
        if 8 * weights.shape[axis] <= weights.size or weights.shape[axis] == min(weights.shape):
            others = tuple(other for other in range(weights.ndim) if other != axis)
            scales = np.maximum(np.abs(weights).max(others, keepdims=True) / 127, 1e-30)
            whole = np.round(weights / scales)
            error = np.square(whole * scales - weights).sum()
            options.append((error, axis, whole.astype(np.int8), scales.ravel()))
    return min(options, key=lambda option: option[0])[1:]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports each step that it retries, through all four of these channels."""
    before, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(before)
