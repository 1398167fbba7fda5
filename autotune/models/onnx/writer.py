"""Writes a graph in the forms that exporters use, which are the ones that other engines recognise and fuse."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from autotune.errors import InputError
from autotune.graph import Graph, Node
from autotune.models.onnx.converters.recurrent import GATE_ORDERS
from autotune.ops import Array, Shape
from autotune.ops.catalogue import problem_for
from autotune.ops.dtypes import BOOL, FP32, INT16, UINT16, DType
from autotune.ops.operators.nbits import packed
from autotune.ops.operators.products import Product
from autotune.ops.operators.resize import resize_taps
from autotune.ops.shapes import align

_NAMESAKES = "Relu Elu Sigmoid HardSigmoid HardSwish Softplus Tanh Erf Exp Log Sqrt Abs Neg Reciprocal Sin Cos Sign"
_NAMESAKES += " Round Floor Ceil Pow Add Sub Mul Div Max Min MatMul Concat Softmax"
_PLAIN = {"copy": "Identity", "leaky_relu": "LeakyRelu", "batch_norm": "BatchNormalization"}
_PLAIN |= {name.lower(): name for name in _NAMESAKES.split()}
"""Operators whose operands and attributes are the same in ONNX."""

_COMPARISONS = {op: op.title().replace("_", "Or") for op in ("equal", "less", "less_equal", "greater", "greater_equal")}
_OF_BOOLEANS = {"mul": "And", "min": "And", "add": "Or", "max": "Or"}
_OF_INTEGERS: dict[str, tuple[str, dict[str, Any]]] = {
    **{op: ("Mod", {"fmod": int(op == "fmod")}) for op in ("mod", "fmod")},
    **{f"bit_{name}": (f"Bitwise{name.title()}", {}) for name in ("and", "or", "xor")},
    **{f"shift_{side}": ("BitShift", {"direction": side.upper()}) for side in ("left", "right")},
}
_OPSET = 17


def to_onnx(graph: Graph) -> onnx.ModelProto:
    if graph.head:
        raise InputError(
            f"the head of {graph.name!r} runs in onnxruntime, and cannot be saved; use the model's own file"
        )
    writer = _Writer(graph)
    for node in graph.nodes:
        if node.op == "dequantize" and _only_recurrent_weights(writer, node.name):
            continue
        if node.problem.post or (node.op not in _PLAIN and node.op not in _WRITERS):
            raise InputError(f"layer {node.name!r} has no form in ONNX; save the graph as read_model returned it")
        if isinstance(node.problem.operator, Product) and node.problem.dtype.is_byte:
            _integer_product(writer, node)
        elif node.name not in writer.written:
            _WRITERS.get(node.op, _plain)(writer, node)
    for name, tensor in graph.outputs.items():
        if writer.tensor(tensor) != name:
            writer.nodes.append(helper.make_node("Identity", [writer.tensor(tensor)], [name]))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, _element(graph.dtype(x)), graph.shapes[x]) for name, x in tensors]
        for tensors in ([(name, name) for name in graph.input_shapes], graph.outputs.items())
    )
    opsets = [helper.make_opsetid("", writer.opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in writer.nodes} - {""})]
    body = helper.make_graph(writer.nodes, graph.name or "graph", inputs, outputs)
    model = helper.make_model(body, opset_imports=opsets, producer_name="autotune")
    model.ir_version = helper.find_min_ir_version_for(opsets[:1])
    for name, value in writer.initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.readers = graph.readers()
        self.opset = max(map(_least_opset, graph.nodes), default=_OPSET)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self.written: set[str] = set()
        """The graph's nodes that are already written, some as part of an earlier one."""
        self._taken = {*graph.shapes, *graph.outputs}
        self._renamed = {name: self._fresh(name) for name in graph.outputs if name in graph.shapes}
        self._renamed |= {tensor: name for name, tensor in graph.outputs.items()}
        self._renamed |= {name: name for name in graph.inputs}

    def tensor(self, tensor: str) -> str:
        """The name that a tensor of the graph has in the file."""
        name = self._renamed.get(tensor, tensor)
        if tensor in self.graph.constants:
            self.initializers[name] = self.graph.constants[tensor]
        return name

    def array(self, value: Any, name: str = "constant", dtype: Any = np.float32) -> str:
        name = self._fresh(name)
        self.initializers[name] = np.asarray(value, dtype)
        return name

    def integers(self, *values: int) -> str:
        return self.array(values, "integers", np.int64)

    def operands(self, node: Node) -> list[str]:
        return [self.tensor(tensor) for tensor in node.inputs]

    def step(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Write a node whose result the graph has no name for."""
        name = self._fresh(op.lower())
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def finish(self, results: Node | Sequence[Node], op: str, *inputs: str, **attributes: Any) -> None:
        """Write the node that makes the results of these nodes of the graph."""
        names = [node.name for node in ([results] if isinstance(results, Node) else results)]
        outputs = [self.tensor(name) for name in names]
        self.nodes.append(helper.make_node(op, inputs, outputs, names[0], **attributes))
        self.written.update(names)

    def with_bias(self, node: Node) -> tuple[Node, list[str]]:
        """A product's operands, with the bias that is added to it if there is one, and the last node they cover."""
        readers, result = self.readers[node.name], node.problem.result
        if len(readers) == 1 and readers[0].op == "add" and node.name not in self.graph.outputs.values():
            (other,) = set(readers[0].inputs) - {node.name}
            if other in self.graph.constants and _is_per_channel(self.graph.shapes[other], result):
                return readers[0], [*self.operands(node), self.array(self.graph.constants[other].ravel(), other)]
        return node, self.operands(node)

    def _fresh(self, stem: str) -> str:
        name, number = stem, len(self._taken)
        while name in self._taken:
            name, number = f"{stem}_{number}", number + 1
        self._taken.add(name)
        return name


def _least_opset(node: Node) -> int:
    problem = node.problem
    match node.op:
        case "bit_and" | "bit_or" | "bit_xor":
            return 18
        case "scatter" if problem["reduction"] in ("max", "min"):
            return 18
        case "quantize" | "dequantize" if {problem.dtype, problem.result_type} & {INT16, UINT16}:
            return 21
        case "gelu_tanh":
            return 20
        case "avg_pool2d" if problem["dilation"] != (1, 1):
            return 19
        case "pad" if problem["mode"] == "wrap":
            return 19
        case "resize" if problem["antialias"] or problem["coordinates"] == "half_pixel_symmetric":
            return 19
    return _OPSET


def _is_per_channel(shape: Shape, result: Shape) -> bool:
    per_channel = (1, result[1], *[1] * (len(result) - 2))
    return shape in (per_channel, per_channel[1:])


def _plain(writer: _Writer, node: Node) -> None:
    op = _OF_BOOLEANS.get(node.op) if node.problem.dtype is BOOL else None
    operands = _as_floats(writer, node) if node.problem.dtype is FP32 else writer.operands(node)
    writer.finish(node, op or _PLAIN[node.op], *operands, **dict(node.problem.attributes))


def _as_floats(writer: _Writer, node: Node) -> list[str]:
    """Its operands, where an operator of floats reads integers."""
    pairs = zip(writer.operands(node), node.problem.operand_types, strict=True)
    return [x if dtype.is_float else writer.step("Cast", x, to=_element(FP32)) for x, dtype in pairs]


def _reversed(writer: _Writer, node: Node) -> None:
    writer.finish(node, _PLAIN[node.op.removeprefix("r")], *reversed(writer.operands(node)))


def _clip(writer: _Writer, node: Node) -> None:
    writer.finish(node, "Clip", *writer.operands(node), *(writer.array(node.problem[end]) for end in ("min", "max")))


def _silu(writer: _Writer, node: Node) -> None:
    (x,) = writer.operands(node)
    writer.finish(node, "Mul", x, writer.step("Sigmoid", x))


def _gelu(writer: _Writer, node: Node) -> None:
    (x,) = writer.operands(node)
    erf = writer.step("Erf", writer.step("Div", x, writer.array(math.sqrt(2))))
    writer.finish(node, "Mul", writer.step("Mul", x, writer.step("Add", erf, writer.array(1))), writer.array(0.5))


def _gelu_tanh(writer: _Writer, node: Node) -> None:
    writer.finish(node, "Gelu", *writer.operands(node), approximate="tanh")


def _mish(writer: _Writer, node: Node) -> None:
    (x,) = writer.operands(node)
    writer.finish(node, "Mul", x, writer.step("Tanh", writer.step("Softplus", x)))


def _trunc(writer: _Writer, node: Node) -> None:
    (x,) = writer.operands(node)
    writer.finish(node, "Mul", writer.step("Sign", x), writer.step("Floor", writer.step("Abs", x)))


def _comparison(writer: _Writer, node: Node) -> None:
    _cast(writer, node, writer.step(_COMPARISONS[node.op], *writer.operands(node)))


def _element(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def _cast(writer: _Writer, node: Node, x: str = "") -> None:
    writer.finish(node, "Cast", x or writer.operands(node)[0], to=_element(node.problem.result_type))


def _round_div(writer: _Writer, node: Node) -> None:
    writer.finish(node, "Round", writer.step("Div", *writer.operands(node)))


def _saturate(writer: _Writer, node: Node, x: str = "") -> None:
    limits, whole = node.problem.result_type.limits, writer.step("Round", x or writer.operands(node)[0])
    _cast(writer, node, writer.step("Clip", whole, writer.array(limits.min), writer.array(limits.max)))


def _byte_range(writer: _Writer, node: Node) -> None:
    (x,), apart, nought = writer.operands(node), node.problem["apart"], writer.array(0)
    order = sorted(range(len(node.problem.shapes[0])), key=lambda axis: axis not in apart)
    x = writer.step("Transpose", x, perm=order) if apart else x
    rows = writer.step("Reshape", x, writer.integers(node.problem.result[0], -1))
    ends = low, high = [writer.step(op, _reduced(writer, op, rows, [1]), nought) for op in ("Min", "Max")]
    if not apart:
        step = writer.step("Div", writer.step("Sub", high, low), writer.array(255))
        scale = writer.step("Where", writer.step("Equal", step, nought), writer.array(1), step)
        ends = [scale, writer.step("Div", writer.step("Abs", low), scale)]
    writer.finish(node, "Concat", *ends, axis=1)


def _reduced(writer: _Writer, kind: str, x: str, axes: Sequence[int]) -> str:
    if writer.opset >= 18:
        return writer.step(f"Reduce{kind}", x, writer.integers(*axes))
    return writer.step(f"Reduce{kind}", x, axes=axes)


def _linear(writer: _Writer, node: Node) -> None:
    """QuantizeLinear or DequantizeLinear, which peers fuse, if the scale and the zero point are constants along one
    axis. Else the same in arithmetic."""
    problem, constants, rounds = node.problem, writer.graph.constants, node.op == "quantize"
    dtype, shape = problem.result_type if rounds else problem.dtype, problem.result
    axes = {a for own in problem.shapes[1:] for a, size in enumerate(align(own, len(shape))) if size > 1}
    if len(axes) <= 1 and constants.keys() >= set(node.inputs[1:]) and (dtype.bytes <= 2 and dtype is not BOOL):
        scale, zero = (
            writer.array(np.resize(constants[name], [shape[axis] for axis in axes]), name, own.numpy)
            for name, own in zip(node.inputs[1:], (FP32, dtype), strict=True)
        )
        op, x = f"{node.op.title()}Linear", writer.tensor(node.inputs[0])
        writer.finish(node, op, x, scale, zero, axis=min(axes, default=None))
        return
    x, scale, zero = _as_floats(writer, node)
    if rounds:
        _saturate(writer, node, writer.step("Add", writer.step("Round", writer.step("Div", x, scale)), zero))
    else:
        writer.finish(node, "Mul", writer.step("Sub", x, zero), scale)


def _integer_product(writer: _Writer, node: Node) -> None:
    x, weights, *zero = node.inputs
    op, options = "MatMulInteger", {}
    if node.op == "conv2d":
        op, options = "ConvInteger", {"group": node.problem["groups"], **_window(node)}
    zero = [writer.step("Reshape", writer.tensor(tensor), writer.integers()) for tensor in zero]

    def operands(w: str) -> list[str]:
        return [writer.tensor(x), writer.step("Transpose", w) if node.op == "dense" else w, *zero]

    if writer.graph.dtype(weights).is_byte:
        writer.finish(node, op, *operands(writer.tensor(weights)), **options)
        return
    if weights not in writer.graph.constants:
        raise InputError(f"layer {node.name!r} computes weights of int16, which cannot be saved; make them bytes")
    # ONNX multiplies only bytes, so each half of the weights has a product.
    halves = zip(np.divmod(writer.graph.constants[weights], 256), (np.int8, np.uint8), strict=True)
    high, low = (writer.step(op, *operands(writer.array(half, weights, own)), **options) for half, own in halves)
    writer.finish(node, "Add", writer.step("Mul", high, writer.array(256, dtype=np.int32)), low)


def _attention(writer: _Writer, node: Node) -> None:
    """Spelled out, since ONNX's own needs opset 23 and takes one number for a scale."""
    (queries, keys, values, scale, *masks), step = writer.operands(node), writer.step
    (*batch, heads, length, _), count = node.problem.result, node.problem.shapes[1][-2]

    def for_each_head(x: str, index: int) -> str:
        *leading, groups, rows, columns = node.problem.shapes[index]
        x = step("Reshape", x, writer.integers(*leading, groups, 1, rows, columns))
        x = step("Expand", x, writer.integers(heads // groups, 1, 1))
        return step("Reshape", x, writer.integers(*leading, heads, rows, columns))

    turned = step("Transpose", for_each_head(keys, 1), perm=[*range(len(batch) + 1), len(batch) + 2, len(batch) + 1])
    scores = step("Mul", step("MatMul", queries, turned), scale)
    if node.problem["causal"]:
        masks.append(writer.array(np.triu(np.full((length, count), -np.inf), count - length + 1)))
    weights = step("Softmax", step("Sum", scores, *masks), axis=-1)
    if node.problem["guarded"]:
        weights = step("Where", step("IsNaN", weights), writer.array(0), weights)
    writer.finish(node, "MatMul", weights, for_each_head(values, 2))


def _nbits_product(writer: _Writer, node: Node) -> None:
    """As onnxruntime's own operator, which packs zero points in bytes as it does the codes."""
    (_, depth, outputs), bits, zeros = node.problem.shapes[0], node.problem["bits"], node.inputs[3:]
    operands = list(map(writer.tensor, node.inputs[:3]))
    for tensor in zeros:
        values = writer.graph.constants.get(tensor)
        if values is not None and values.dtype == np.uint8 and values.max() < 2**bits:
            codes = packed(values, bits, values.shape[1] + -values.shape[1] % (8 // bits))
            operands.append(writer.array(codes, tensor, np.uint8))
        else:
            operands.append(writer.step("Cast", writer.tensor(tensor), to=_element(FP32)))
    sizes = {"K": depth, "N": outputs, "bits": bits, "block_size": node.problem["block"]}
    writer.finish(node, "MatMulNBits", *operands, domain="com.microsoft", **sizes)


def _of_integers(writer: _Writer, node: Node) -> None:
    op, attributes = _OF_INTEGERS[node.op]
    writer.finish(node, op, *writer.operands(node), **attributes)


def _floor_div(writer: _Writer, node: Node) -> None:
    a, b = writer.operands(node)
    writer.finish(node, "Div", writer.step("Sub", a, writer.step("Mod", a, b)), b)


def _keep(writer: _Writer, node: Node) -> None:
    x, condition = writer.operands(node)
    zero = writer.array(0, dtype=node.problem.dtype.numpy)
    choices = (x, zero) if node.op == "keep_if" else (zero, x)
    writer.finish(node, "Where", writer.step("Cast", condition, to=onnx.TensorProto.BOOL), *choices)


def _gather(writer: _Writer, node: Node) -> None:
    x, indices = writer.operands(node)
    op = "GatherElements" if node.problem["elements"] else "Gather"
    writer.finish(node, op, x, writer.step("Cast", indices, to=onnx.TensorProto.INT64), axis=node.problem["axis"])


def _cumsum(writer: _Writer, node: Node) -> None:
    axis, flags = writer.array(node.problem["axis"], dtype=np.int64), node.problem.attributes[1:]
    writer.finish(node, "CumSum", *writer.operands(node), axis, **{name: int(value) for name, value in flags})


def _scatter(writer: _Writer, node: Node) -> None:
    x, indices, updates = writer.operands(node)
    indices = writer.step("Cast", indices, to=onnx.TensorProto.INT64)
    writer.finish(node, "ScatterElements", x, indices, updates, **dict(node.problem.attributes))


def _nonzero(writer: _Writer, node: Node) -> None:
    count, found = node.problem["count"], writer.step("NonZero", *writer.operands(node))
    padded = writer.step("Pad", found, writer.integers(0, 0, 0, count))
    writer.finish(node, "Slice", padded, *map(writer.integers, (0, count, 1)))


def _uniform(writer: _Writer, node: Node) -> None:
    """Another engine draws other numbers. They must not be 0, since a logarithm may follow."""
    writer.finish(node, "RandomUniform", shape=node.problem.result, low=2.0**-24)


def _layer_norm(writer: _Writer, node: Node) -> None:
    (x,), shape = writer.operands(node), node.problem.result
    axes, epsilon = node.problem["axes"], node.problem["epsilon"]
    if node.problem["centred"] and axes == tuple(range(axes[0], len(shape))):
        writer.finish(
            node, "LayerNormalization", x, writer.array(np.ones(shape[axes[0] :])), axis=axes[0], epsilon=epsilon
        )
        return

    x = writer.step("Sub", x, _reduced(writer, "Mean", x, axes)) if node.problem["centred"] else x
    variance = _reduced(writer, "Mean", writer.step("Pow", x, writer.array(2)), axes)
    writer.finish(node, "Div", x, writer.step("Sqrt", writer.step("Add", variance, writer.array(epsilon))))


def _prelu(writer: _Writer, node: Node) -> None:
    (x, slope), result = node.inputs, node.problem.result
    source = writer.tensor(x)
    if writer.graph.shapes[x] != result:  # ONNX broadcasts the slope only
        source = writer.step("Expand", source, writer.integers(*result))
    value = writer.graph.constants.get(slope)
    if value is not None and value.ndim == 4 and len(value) == 1:
        writer.finish(node, "PRelu", source, writer.array(value[0], slope))
    else:
        writer.finish(node, "PRelu", source, writer.tensor(slope))


def _window(node: Node) -> dict[str, Any]:
    names = {"kernel_shape": "kernel", "strides": "stride", "pads": "padding", "dilations": "dilation"}
    return {theirs: node.problem[ours] for theirs, ours in names.items()}


def _conv(writer: _Writer, node: Node) -> None:
    last, operands = writer.with_bias(node)
    writer.finish(last, "Conv", *operands, group=node.problem["groups"], **_window(node))


def _pool(writer: _Writer, node: Node) -> None:
    attributes = _window(node) | {"ceil_mode": int(node.problem["ceil_mode"])}
    if node.problem["dilation"] == (1, 1):
        del attributes["dilations"]
    if node.op == "avg_pool2d":
        attributes["count_include_pad"] = int(node.problem["count_include_pad"])
        writer.finish(node, "AveragePool", *_as_floats(writer, node), **attributes)
    else:
        writer.finish(node, "MaxPool", *writer.operands(node), **attributes)


def _dense(writer: _Writer, node: Node) -> None:
    last, operands = writer.with_bias(node)
    writer.finish(last, "Gemm", *operands, transB=1)


def _reshape(writer: _Writer, node: Node) -> None:
    shape, result = node.problem.shapes[0], node.problem.result
    if (len(shape), len(result)) == (4, 2) and shape[0] == result[0]:
        writer.finish(node, "Flatten", *writer.operands(node), axis=1)
    else:
        writer.finish(node, "Reshape", *writer.operands(node), writer.integers(*result))


def _expand(writer: _Writer, node: Node) -> None:
    writer.finish(node, "Expand", *writer.operands(node), writer.integers(*node.problem.result))


def _transpose(writer: _Writer, node: Node) -> None:
    writer.finish(node, "Transpose", *writer.operands(node), perm=node.problem["axes"] or None)


def _slice(writer: _Writer, node: Node) -> None:
    axis, start, size, step = (node.problem[name] for name in ("axis", "start", "size", "step"))
    (x,), length = writer.operands(node), node.problem.shapes[0][axis]
    parts = [other for other in writer.readers[node.inputs[0]] if other.op == "slice" and other.problem["axis"] == axis]
    parts.sort(key=lambda part: part.problem["start"])
    sizes = [part.problem["size"] for part in parts]
    starts = [part.problem["start"] for part in parts if part.problem["step"] == 1]
    if len(parts) > 1 and [*starts, length] == [0, *np.cumsum(sizes)]:
        writer.finish(parts, "Split", x, writer.integers(*sizes), axis=axis)
    else:
        end = start + size * step
        bounds = start, (end if end >= 0 else -length - 1), axis, step  # a negative end counts from the back
        writer.finish(node, "Slice", x, *map(writer.integers, bounds))


def _shuffle(writer: _Writer, node: Node) -> None:
    (batch, channels, *image), groups = node.problem.result, node.problem["groups"]
    split = writer.step("Reshape", *writer.operands(node), writer.integers(batch, groups, channels // groups, *image))
    swapped = writer.step("Transpose", split, perm=(0, 2, 1, 3, 4))
    writer.finish(node, "Reshape", swapped, writer.integers(*node.problem.result))


def _pad(writer: _Writer, node: Node) -> None:
    problem = node.problem
    amounts, value = writer.integers(*problem["before"], *problem["after"]), writer.array(problem["value"])
    writer.finish(node, "Pad", *writer.operands(node), amounts, value, mode=problem["mode"])


def _resize(writer: _Writer, node: Node) -> None:
    problem = node.problem
    as_onnx = problem_for("resize", problem.shapes, dict(problem.attributes) | {"fp32": True, "steps": ()})
    own, theirs = ([resize_taps(p, axis)[0].ravel() for axis in (0, 1)] for p in (problem, as_onnx))
    if problem["mode"] == "nearest" and not all(map(np.array_equal, own, theirs)):  # Resize would read other pixels
        rows = writer.step("Gather", *writer.operands(node), writer.integers(*own[0]), axis=2)
        writer.finish(node, "Gather", rows, writer.integers(*own[1]), axis=3)
        return
    ratios = [new / old for new, old in zip(problem["size"], problem.shapes[0][2:], strict=True)]
    scaled = np.multiply(problem["scales"] or 0, problem.shapes[0][2:], dtype=np.float32)
    if problem["scales"] and tuple(scaled.astype(int)) != problem["size"]:
        raise InputError(f"layer {node.name!r} has scales that do not give its size, as ONNX needs; make them agree")
    if problem["scales"] or all(ratio.is_integer() for ratio in ratios):
        target = [writer.array((1, 1, *(problem["scales"] or ratios)), "scales")]
    else:
        target = ["", writer.integers(*problem.result)]
    modes = {"coordinate_transformation_mode": problem["coordinates"], "nearest_mode": problem["rounding"]}
    options = {"antialias": 1} if problem["antialias"] else {}
    options |= {"cubic_coeff_a": problem["cubic_a"], "exclude_outside": int(problem["exclude_outside"])}
    region = writer.array((0, 0, *problem["region"][:2], 1, 1, *problem["region"][2:])) if problem["region"] else ""
    writer.finish(node, "Resize", *writer.operands(node), region, *target, mode=problem["mode"], **modes, **options)


def _reduce(writer: _Writer, node: Node) -> None:
    (x,), axes, kind = writer.operands(node), node.problem["axes"], node.problem["kind"]
    if len(node.problem.result) == 4 and axes == (2, 3) and kind in ("mean", "max"):
        writer.finish(node, "GlobalAveragePool" if kind == "mean" else "GlobalMaxPool", x)
    elif kind == "sum" or writer.opset >= 18:
        writer.finish(node, f"Reduce{kind.title()}", x, writer.integers(*axes))
    else:
        writer.finish(node, f"Reduce{kind.title()}", x, axes=axes)


def _only_recurrent_weights(writer: _Writer, tensor: str) -> bool:
    are_weights = (node.op in GATE_ORDERS and tensor not in node.inputs[::4] for node in writer.readers[tensor])
    return all(are_weights) and tensor not in writer.graph.outputs.values()


def _weights(graph: Graph, layer: Node, tensor: str) -> Array:
    """Quantised ones as floats."""
    if tensor in graph.constants:
        return graph.constants[tensor]
    for node in graph.nodes:
        if node.name == tensor and graph.constants.keys() >= set(node.inputs):
            return node.problem.reference(*(graph.constants[name] for name in node.inputs))
    raise InputError(f"layer {layer.name!r} computes its weights, which cannot be saved; make them constants")


def _recurrent(writer: _Writer, node: Node) -> None:
    x, *parameters, states = node.inputs
    constants = writer.graph.constants | {name: _weights(writer.graph, node, name) for name in parameters}
    options, order = dict(node.problem.attributes), GATE_ORDERS[node.op]
    hidden, (steps, batch, width) = options.pop("hidden"), node.problem.result
    rows = np.arange(len(order) * hidden).reshape(-1, hidden)[list(order)].ravel()
    weights, recurrent, bias = (constants[tensor][:, rows] for tensor in parameters)
    inner = constants[parameters[2]][:, len(rows) :]
    values = weights, recurrent, np.concatenate([bias, np.zeros_like(bias[:, inner.shape[1] :]), inner], axis=1)
    inputs = [writer.tensor(x), *(writer.array(*pair) for pair in zip(values, parameters, strict=True))]
    if states not in constants:
        indices = (writer.array(i, dtype=np.int64) for i in range(writer.graph.shapes[states][0]))
        inputs += ["", *(writer.step("Gather", writer.tensor(states), index) for index in indices)]
    elif constants[states].any():
        inputs += ["", *(writer.array(state, states) for state in constants[states])]
    if options.pop("cells", False):
        raise InputError(f"layer {node.name!r} gives every cell state, which ONNX cannot; use the model's own file")
    if "activation" in options:
        options["activations"] = [options.pop("activation").title()] * len(weights)
    y = writer.step(node.op.upper(), *inputs, hidden_size=hidden, **options)
    writer.finish(node, "Reshape", writer.step("Transpose", y, perm=(0, 2, 1, 3)), writer.integers(steps, batch, width))


_WRITERS: dict[str, Callable[[_Writer, Node], None]] = {
    **dict.fromkeys(("rsub", "rdiv", "rpow"), _reversed),
    "clip": _clip,
    **dict.fromkeys(_COMPARISONS, _comparison),
    **dict.fromkeys(_OF_INTEGERS, _of_integers),
    "floor_div": _floor_div,
    "cast": _cast,
    "round_div": _round_div,
    "saturate": _saturate,
    "byte_range": _byte_range,
    "quantize": _linear,
    "dequantize": _linear,
    "keep_if": _keep,
    "keep_unless": _keep,
    "trunc": _trunc,
    "mish": _mish,
    "gelu_tanh": _gelu_tanh,
    "gather": _gather,
    "cumsum": _cumsum,
    "scatter": _scatter,
    "nonzero": _nonzero,
    "uniform": _uniform,
    "layer_norm": _layer_norm,
    "silu": _silu,
    "gelu": _gelu,
    "prelu": _prelu,
    "conv2d": _conv,
    "max_pool2d": _pool,
    "avg_pool2d": _pool,
    "dense": _dense,
    "matmul_nbits": _nbits_product,
    "attention": _attention,
    "reshape": _reshape,
    "expand": _expand,
    "transpose": _transpose,
    "slice": _slice,
    "shuffle": _shuffle,
    "pad": _pad,
    "resize": _resize,
    "reduce": _reduce,
    **dict.fromkeys(GATE_ORDERS, _recurrent),
}
