"""The shapes and types that a node without a converter makes: by ONNX's rules, or else by running it."""

import threading
from typing import Any

import numpy as np

from autotune.models.onnx import messages as onnx
from autotune.models.onnx.file import STANDARD_DOMAINS, nested, operator_label, reads, subgraphs
from autotune.models.onnx.flow import Flow, Step
from autotune.models.onnx.onnxruntime_parts import OnnxruntimeError, is_installed
from autotune.models.onnx.types import numpy_type
from autotune.ops import Shape
from autotune.ops.dims import Dim, FixedSizeError, are_fixed
from autotune.ops.shapes import check_size

Result = tuple[Shape, np.dtype] | None
"""None is a sequence, a map or another value that is no tensor."""

_SIZED_BY_DATA = {"NonZero", "NonMaxSuppression", "Unique", "Compress", "StringSplit", "StringNormalizer"}
_SIZED_BY_DATA |= {"ImageDecoder", "Tokenizer", "BeamSearch", "GreedySearch", "Sampling"}
_FIRST_SIZE = dict.fromkeys(("Range", "ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"), 0)
_FIRST_SIZE |= dict.fromkeys(("Slice", "Reshape", "Expand", "Tile", "Pad", "Split", "SplitToSequence", "TopK"), 1)
_FIRST_SIZE |= dict.fromkeys(("Resize", "Upsample", "OneHot", "Squeeze", "Unsqueeze", "CenterCropPad", "DFT"), 1)
_FIRST_SIZE |= {"Col2Im": 1, "AffineGrid": 1, "STFT": 1, "SequenceAt": 1, "MaxUnpool": 2}
"""The first of the inputs whose values are sizes."""
_SCALED = ("Resize", "Upsample")
_SETTING_SIZE = 64  # constants up to this size may be shapes, axes or counts, whose values the rules need
_TRIAL_SECONDS = 20


def results_of(flow: Flow, step: Step) -> list[Result] | None:
    """One for each of `step.makes`, or None if the sizes depend on the data or cannot be found."""
    if any(node.op_type in _SIZED_BY_DATA for node in nested([step.node])) or may_stop_early(flow, step.node):
        return None
    results = _by_rule(flow, step)
    if not results and not are_fixed(*(size for name in step.reads for size in flow.shapes.get(name, ()))):
        if _is_sized_by(step.node, flow.shapes.keys() & step.reads):
            return None
        raise FixedSizeError(f"no rule gives the shape that {operator_label(step.node)} makes")
    if not results and is_installed() and not _is_sized_by(step.node, flow.shapes.keys() & step.reads):
        results = _by_trial(flow, step)
    for result in filter(None, results or ()):
        check_size(result[0])
    return results


def _is_sized_by(node: onnx.NodeProto, computed: set[str]) -> bool:
    """Whether the values of these tensors set a size in the node. No trial can show that they do not."""
    first = 1 if node.op_type.startswith("Reduce") else _FIRST_SIZE.get(node.op_type, len(node.input))
    if not computed.isdisjoint(node.input[first:]):
        return True
    for body in subgraphs(node):
        counters = 2 * (node.op_type == "Loop")  # its turn and its condition, which are the same in every run
        inside = computed | {value.name for value in body.input[counters:]}
        for inner in body.node:
            if _is_sized_by(inner, inside):
                return True
            if inner.op_type not in ("Shape", "Size") and not inside.isdisjoint(reads(inner)):
                inside.update(filter(None, inner.output))
    return False


def may_stop_early(flow: Flow, node: onnx.NodeProto) -> bool:
    """Whether it is a loop whose number of turns depends on the data."""
    if node.op_type != "Loop":
        return False
    if not node.input[0] or any(name and name not in flow.constants for name in node.input[:2]):
        return True
    (body,) = subgraphs(node)
    makers, condition = {inner.output[0]: inner for inner in body.node}, body.output[0].name
    while (maker := makers.pop(condition, None)) and maker.op_type in ("Identity", "Cast"):
        condition = maker.input[0]
    fixed = {body.input[1].name, *(tensor.name for tensor in body.initializer)}
    return maker.op_type != "Constant" if maker else condition not in fixed and condition not in flow.constants


def _by_rule(flow: Flow, step: Step) -> list[Result] | None:
    """Subgraphs state shapes that may be for another input size, and the rule for Resize rounds unlike onnxruntime."""
    node = step.node
    known = all(name in flow.constants or name in flow.shapes for name in step.reads)
    if (
        node.domain not in STANDARD_DOMAINS
        or not known
        or node.op_type in _SCALED
        or any(True for _ in subgraphs(node))
    ):
        return None
    settings = {name: flow.constants[name] for name in step.reads if name in flow.constants}
    try:
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, flow.file.opset),
            node,
            {name: flow.type_proto(name) for name in step.reads},
            {name: flow.initializer(name) for name, v in settings.items() if v.size <= _SETTING_SIZE},
            opset_imports=flow.file.opsets,
        )
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return None
    results: list[Result] = []
    open_sizes = {str(n): n for name in step.reads for n in flow.shapes.get(name, ()) if isinstance(n, Dim)}
    for name in step.makes:
        tensor = types.get(name, onnx.TypeProto()).tensor_type
        sizes = tuple(open_sizes.get(size.dim_param, size.dim_value) for size in tensor.shape.dim)
        if not tensor.elem_type or not tensor.HasField("shape") or any(type(n) is int and n < 1 for n in sizes):
            return None
        results.append((sizes, numpy_type(tensor.elem_type)))
    return results


def _by_trial(flow: Flow, step: Step) -> list[Result] | None:
    """Runs the node on ones and on zeros, which takes both branches of an If, and changes any computed size."""
    unshaped = [name for name in step.reads if name in flow.opaque and name not in flow.shapes]
    part = flow.part([*flow.upstream(unshaped), step], step.makes)
    runner = part.open(1)
    deadline = threading.Timer(_TRIAL_SECONDS, runner.stop)
    deadline.start()
    try:
        trials = [runner(*(_filled(flow, name, fill) for name, _ in part.inputs)) for fill in (1, 0)]
    except OnnxruntimeError:
        return None
    finally:
        deadline.cancel()
    first, second = ([_outline(value) for value in values] for values in trials)
    if first != second or any(isinstance(value, np.ndarray) and not value.size for value in trials[0]):
        return None
    return [(value.shape, value.dtype) if isinstance(value, np.ndarray) else None for value in trials[0]]


def _filled(flow: Flow, name: str, fill: int) -> Any:
    return np.full(flow.shapes[name], str(fill) if flow.types[name].kind == "O" else fill, flow.types[name])


def _outline(value: Any) -> Any:
    return [_outline(item) for item in value] if isinstance(value, list) else getattr(value, "shape", None)
