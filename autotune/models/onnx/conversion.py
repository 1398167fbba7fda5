"""Turns one ONNX node into a constant or into our operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotune.models.builder import Builder, Value, holds_sizes
from autotune.models.converters import UnsupportedError
from autotune.models.onnx import messages as onnx
from autotune.models.onnx import size_arithmetic
from autotune.models.onnx.call import OnnxCall
from autotune.models.onnx.constants import SHAPE_ARITHMETIC, can_evaluate, evaluate
from autotune.models.onnx.converters import CONVERTERS
from autotune.models.onnx.file import OnnxFile, node_name, operator_label
from autotune.models.onnx.flow import Flow, Step
from autotune.models.onnx.types import arithmetic, is_half, is_number, result_type, seen_as


def call_of(flow: Flow, step: Step, tensors: Mapping[str, Value]) -> OnnxCall:
    """`tensors` has the builder's value for each of the model's computed tensors."""
    node = step.node
    inputs = [None if not name else tensors[name] if name in tensors else flow.constants[name] for name in node.input]
    types = [flow.type_of(name) if name else None for name in node.input]
    attributes = {attribute.name: _attribute(flow.file, attribute) for attribute in node.attribute}
    op, names = operator_label(node), (node.input, next(iter(node.output), ""))
    return OnnxCall(op, flow.file.opset, inputs, types, attributes, step.wanted, *names, step.makes_weights)


def convert(build: Builder, node: onnx.NodeProto, call: OnnxCall) -> Sequence[Value]:
    """The node's outputs, up to the last that is wanted."""
    build.layer, build.arithmetic = node_name(node), arithmetic(call)
    results = _results(build, node, call)
    if any(call.wanted[len(results) :]):
        raise UnsupportedError(f"with its output {call.wanted.index(True, len(results)) + 1} in use")
    return results


def _results(build: Builder, node: onnx.NodeProto, call: OnnxCall) -> Sequence[Value]:
    if build.axes and (found := size_arithmetic.result_of(build, call)) is not None:
        return [_typed(build, call, 0, found)]
    call = size_arithmetic.with_sizes_in_place(build, call) if build.axes else call
    constant = not any(isinstance(value, str) or holds_sizes(value) for value in call.inputs) and can_evaluate(node)
    if call.op in CONVERTERS.any_type or (call.op in CONVERTERS and (not constant or _suits_us(call))):
        try:
            results = CONVERTERS.convert(call.op, build, call)
        except UnsupportedError:
            if not constant:
                raise
        else:
            return [_typed(build, call, index, result) for index, result in enumerate(results)]
    if not constant:
        raise UnsupportedError
    return evaluate(node, call)


def _suits_us(call: OnnxCall) -> bool:
    """Of a node of constants. Our converters know every opset, where ONNX's evaluator mostly knows the last."""
    first, dtype = call[0], call.type_of(0)
    in_fp32 = dtype == np.float32 or is_half(dtype)
    has_values = np.size(first) > 0 or (in_fp32 and np.ndim(first) > 2)  # or is an empty batch
    has_values |= in_fp32 and call.op == "ReduceMean"  # which the evaluator takes for NaN
    return has_values and (in_fp32 or (is_number(dtype) and call.op not in SHAPE_ARITHMETIC))


def _typed(build: Builder, call: OnnxCall, index: int, result: Value) -> Value:
    if isinstance(result, str):
        return build.as_held(result, seen_as(result_type(call, index)))
    if holds_sizes(result) or (call.op in CONVERTERS.any_type and (result.dtype != object or call.op == "Constant")):
        return result
    return result.astype(np.float32 if is_half(dtype := result_type(call, index)) else dtype, copy=False)


def _attribute(file: OnnxFile, attribute: onnx.AttributeProto) -> Any:
    match attribute.type:
        case onnx.AttributeProto.TENSOR:
            return file.array(attribute.t)
        case onnx.AttributeProto.SPARSE_TENSOR:
            return file.sparse_array(attribute.sparse_tensor)
        case onnx.AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case onnx.AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        case onnx.AttributeProto.INT | onnx.AttributeProto.FLOAT if not attribute.ref_attr_name:
            return attribute.i if attribute.type == attribute.INT else attribute.f
        case onnx.AttributeProto.INTS | onnx.AttributeProto.FLOATS if not attribute.ref_attr_name:
            return list(attribute.ints if attribute.type == attribute.INTS else attribute.floats)
    return onnx.helper.get_attribute_value(attribute)
