"""Evaluates the nodes that are known before a model runs, such as arithmetic on shapes, in their own types."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.models.converters import UnsupportedError
from autotune.models.onnx import messages as onnx
from autotune.models.onnx.call import OnnxCall
from autotune.models.onnx.converters import CONVERTERS
from autotune.models.onnx.file import STANDARD_DOMAINS, operator_label
from autotune.ops import Array
from autotune.ops.shapes import broadcast, check_size

_NUMPY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Not": np.logical_not,
    "Where": np.where,
}
SHAPE_ARITHMETIC = {*_NUMPY, "Div", "Mod", "Gather", "Expand", "Tile"}
_DIRECT = {*SHAPE_ARITHMETIC, "Range", "ConstantOfShape"}


def can_evaluate(node: onnx.NodeProto) -> bool:
    """Random operators differ from run to run, and a subgraph may read computed tensors or never end."""
    op = operator_label(node)
    if node.domain not in STANDARD_DOMAINS or op.startswith("Random"):
        return False
    is_standard = op in CONVERTERS or op in _DIRECT or onnx.defs.has(op)  # which takes megabytes to ask
    return is_standard and op not in ("Bernoulli", "Multinomial", "If", "Loop", "Scan")


def evaluate(node: onnx.NodeProto, call: OnnxCall) -> Sequence[Array]:
    arrays = [
        None if value is None else np.asarray(value, kind) for value, kind in zip(call.inputs, call.types, strict=True)
    ]
    present = [array for array in arrays if array is not None]
    _check_growth(call.op, present)
    if (result := _directly(call, present)) is not None:
        return [np.asarray(result)]

    from onnx.reference import ReferenceEvaluator

    feeds = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
    inputs, outputs = (
        [onnx.helper.make_empty_tensor_value_info(name) for name in names if name] for names in (feeds, node.output)
    )
    graph = onnx.helper.make_graph([node], "constant", inputs, outputs)
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={node.domain: call.opset}).run(None, feeds)
    except (ImportError, RuntimeError, TypeError):  # a form that it lacks, which onnxruntime may have
        raise UnsupportedError from None
    if any(isinstance(result, list | dict) for result in results):
        raise UnsupportedError
    named = dict(zip(filter(None, node.output), results, strict=True))
    return [np.asarray(named.get(name, ())) for name in node.output]


def _directly(call: OnnxCall, arrays: list[Array]) -> Array | None:
    """The operators of ordinary shape arithmetic, which spare most files the slow import of ONNX's evaluator."""
    if call.op in _NUMPY:
        return _NUMPY[call.op](*arrays)
    match call.op:
        case "Div" if arrays[0].dtype.kind in "iu":
            if not arrays[1].all():
                raise ValueError("it divides by zero")
            return (arrays[0] - np.fmod(arrays[0], arrays[1])) // arrays[1]  # towards zero, as in C
        case "Gather":
            return arrays[0].take(arrays[1], call.get("axis", 0))
        case "Expand":
            return np.broadcast_to(arrays[0], broadcast(arrays[0].shape, tuple(arrays[1].tolist())))
        case "Mod":
            return (np.fmod if call.get("fmod") else np.mod)(*arrays)
        case "Hardmax" if call.opset < 13:  # which takes all the later axes as one
            rows = arrays[0].reshape(math.prod(arrays[0].shape[: call.get("axis", 1)]), -1)
            return (np.arange(rows.shape[1]) == rows.argmax(1)[:, None]).astype(rows.dtype).reshape(arrays[0].shape)
        case "Range":
            return np.arange(*(array.item() for array in arrays), dtype=arrays[0].dtype)
        case "ConstantOfShape":
            return np.full(arrays[0].tolist(), np.ravel(call.get("value", np.float32(0)))[0])
    return None


def _check_growth(op: str, arrays: list[Array]) -> None:
    """A few bytes of a file can ask for a tensor of any size."""
    match op:
        case "ConstantOfShape":
            check_size(tuple(arrays[0].tolist()))
        case "Expand":
            check_size(broadcast(arrays[0].shape, tuple(arrays[1].tolist())))
        case "Tile":
            check_size((arrays[0].size * math.prod(arrays[1].tolist()),))
        case "Range":
            start, limit, step = (array.item() for array in arrays)
            check_size((math.ceil((limit - start) / step),))
