"""Operators that work value by value, and those that ONNX has under their own name."""

import math
from typing import Any

import onnx

from autotune.graph import Node
from autotune.models.onnx.writers.file import Writer, as_floats, element_type
from autotune.ops.dtypes import BOOL, FP32

_NAMESAKES = "Relu Elu Sigmoid HardSigmoid HardSwish Softplus Tanh Erf Exp Log Sqrt Abs Neg Reciprocal Sin Cos Sign"
_NAMESAKES += " Round Floor Ceil Pow Add Sub Mul Div Max Min MatMul Concat Softmax"
PLAIN = {"copy": "Identity", "leaky_relu": "LeakyRelu", "batch_norm": "BatchNormalization"}
PLAIN |= {name.lower(): name for name in _NAMESAKES.split()}
"""Operators whose operands and attributes are the same in ONNX."""

COMPARISONS = {op: op.title().replace("_", "Or") for op in ("equal", "less", "less_equal", "greater", "greater_equal")}
_OF_BOOLEANS = {"mul": "And", "min": "And", "add": "Or", "max": "Or"}
OF_INTEGERS: dict[str, tuple[str, dict[str, Any]]] = {
    **{op: ("Mod", {"fmod": int(op == "fmod")}) for op in ("mod", "fmod")},
    **{f"bit_{name}": (f"Bitwise{name.title()}", {}) for name in ("and", "or", "xor")},
    **{f"shift_{side}": ("BitShift", {"direction": side.upper()}) for side in ("left", "right")},
}


def plain(writer: Writer, node: Node) -> None:
    op = _OF_BOOLEANS.get(node.op) if node.problem.dtype is BOOL else None
    operands = as_floats(writer, node) if node.problem.dtype is FP32 else writer.operands(node)
    writer.finish(node, op or PLAIN[node.op], *operands, **dict(node.problem.attributes))


def swapped(writer: Writer, node: Node) -> None:
    writer.finish(node, PLAIN[node.op.removeprefix("r")], *reversed(writer.operands(node)))


def clip(writer: Writer, node: Node) -> None:
    writer.finish(node, "Clip", *writer.operands(node), *(writer.array(node.problem[end]) for end in ("min", "max")))


def silu(writer: Writer, node: Node) -> None:
    (x,) = writer.operands(node)
    writer.finish(node, "Mul", x, writer.step("Sigmoid", x))


def gelu(writer: Writer, node: Node) -> None:
    (x,) = writer.operands(node)
    erf = writer.step("Erf", writer.step("Div", x, writer.array(math.sqrt(2))))
    writer.finish(node, "Mul", writer.step("Mul", x, writer.step("Add", erf, writer.array(1))), writer.array(0.5))


def gelu_tanh(writer: Writer, node: Node) -> None:
    writer.finish(node, "Gelu", *writer.operands(node), approximate="tanh")


def mish(writer: Writer, node: Node) -> None:
    (x,) = writer.operands(node)
    writer.finish(node, "Mul", x, writer.step("Tanh", writer.step("Softplus", x)))


def trunc(writer: Writer, node: Node) -> None:
    (x,) = writer.operands(node)
    writer.finish(node, "Mul", writer.step("Sign", x), writer.step("Floor", writer.step("Abs", x)))


def comparison(writer: Writer, node: Node) -> None:
    cast(writer, node, writer.step(COMPARISONS[node.op], *writer.operands(node)))


def cast(writer: Writer, node: Node, x: str = "") -> None:
    writer.finish(node, "Cast", x or writer.operands(node)[0], to=element_type(node.problem.result_type))


def round_div(writer: Writer, node: Node) -> None:
    writer.finish(node, "Round", writer.step("Div", *writer.operands(node)))


def saturate(writer: Writer, node: Node, x: str = "") -> None:
    limits, whole = node.problem.result_type.limits, writer.step("Round", x or writer.operands(node)[0])
    cast(writer, node, writer.step("Clip", whole, writer.array(limits.min), writer.array(limits.max)))


def of_integers(writer: Writer, node: Node) -> None:
    op, attributes = OF_INTEGERS[node.op]
    writer.finish(node, op, *writer.operands(node), **attributes)


def floor_div(writer: Writer, node: Node) -> None:
    a, b = writer.operands(node)
    writer.finish(node, "Div", writer.step("Sub", a, writer.step("Mod", a, b)), b)


def keep(writer: Writer, node: Node) -> None:
    x, condition = writer.operands(node)
    zero = writer.array(0, dtype=node.problem.dtype.numpy)
    choices = (x, zero) if node.op == "keep_if" else (zero, x)
    writer.finish(node, "Where", writer.step("Cast", condition, to=onnx.TensorProto.BOOL), *choices)


def prelu(writer: Writer, node: Node) -> None:
    (x, slope), result = node.inputs, node.problem.result
    source = writer.tensor(x)
    if writer.graph.shapes[x] != result:  # ONNX broadcasts the slope only
        source = writer.step("Expand", source, writer.integers(*result))
    value = writer.graph.constants.get(slope)
    if value is not None and value.ndim == 4 and len(value) == 1:
        writer.finish(node, "PRelu", source, writer.array(value[0], slope))
    else:
        writer.finish(node, "PRelu", source, writer.tensor(slope))


def uniform(writer: Writer, node: Node) -> None:
    """Another engine draws other numbers. They must not be 0, since a logarithm may follow."""
    writer.finish(node, "RandomUniform", shape=node.problem.result, low=2.0**-24)
