"""Every operator by name, and the one way to make a problem: from values or from its text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autotune.errors import InputError, unknown_name
from autotune.ops.arithmetic import can_look_back
from autotune.ops.attributes import REQUIRED
from autotune.ops.dtypes import FP32, DType, find_dtype
from autotune.ops.fallback import Fallback
from autotune.ops.formats import in_format
from autotune.ops.operators.attention import Attention, Rotary
from autotune.ops.operators.dist import Dist
from autotune.ops.operators.elementwise import TAIL_OPERATORS, BatchNorm, Binary
from autotune.ops.operators.fused import (
    DepthToSpace,
    DepthwiseBranches,
    Interleave,
    PreactivatedPointwise,
    SelectedPointwise,
)
from autotune.ops.operators.gather import Gather
from autotune.ops.operators.loops import LOOPING
from autotune.ops.operators.movement import Bitcast, Concat, Expand, Pad, Positions, Reshape, Shuffle, Slice, Transpose
from autotune.ops.operators.nbits import MatmulNbits
from autotune.ops.operators.products import Dense, Matmul
from autotune.ops.operators.quantisation import ByteRange, Dequantize, Quantize
from autotune.ops.operators.rankings import RANKINGS
from autotune.ops.operators.recurrent import RECURRENT, STEPS
from autotune.ops.operators.reductions import Check, LayerNorm, Reduce, Softmax
from autotune.ops.operators.resize import Resize
from autotune.ops.operators.scans import SCANS
from autotune.ops.operators.sparse import SPARSE
from autotune.ops.operators.uniform import Uniform
from autotune.ops.operators.window import AveragePool, Convolution, MaxPool
from autotune.ops.problem import Operator, Problem, TailOp, operand_shorthand
from autotune.ops.shapes import Shape, align, are_alike, broadcast, check_size, format_shape, parse_order, parse_shape
from autotune.plugins import load_plugins

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for operator in (
        Convolution("conv2d"),
        MaxPool("max_pool2d"),
        AveragePool("avg_pool2d"),
        DepthwiseBranches("depthwise_branches"),
        PreactivatedPointwise("preact_conv2d"),
        SelectedPointwise("selected_conv2d"),
        Interleave("interleave"),
        DepthToSpace("depth_to_space"),
        Matmul("matmul"),
        Dense("dense"),
        MatmulNbits("matmul_nbits"),
        Attention("attention"),
        Rotary("rotary"),
        *RECURRENT,
        *STEPS.values(),
        BatchNorm("batch_norm"),
        Reshape("reshape"),
        Expand("expand"),
        Transpose("transpose"),
        Slice("slice"),
        Concat("concat"),
        Shuffle("shuffle"),
        Pad("pad"),
        Gather("gather"),
        *SCANS.values(),
        *RANKINGS.values(),
        Resize("resize"),
        Reduce("reduce"),
        ByteRange("byte_range"),
        Softmax("softmax"),
        LayerNorm("layer_norm"),
        *TAIL_OPERATORS.values(),
        Dist("dist"),
        *SPARSE,
    )
}
_FALLBACK = Fallback("fallback")
INTERNAL_OPERATORS = {
    operator.name: operator
    for operator in (
        Bitcast("bitcast"),
        Check("check"),
        Quantize("quantize"),
        Dequantize("dequantize"),
        Uniform("uniform"),
        Positions("positions"),
        *LOOPING.values(),
    )
}


def make_problem(op: str, shape: str | Iterable[Any], **attributes: Any) -> Problem:
    """The problem for a shape, several shapes, or the text that follows the operator in a problem's name.

    make_problem("conv2d", (1, 64, 56, 56), out_channels=128, kernel=3, padding=1)
    make_problem("conv2d", "1x64x56x56 out_channels=128 kernel=3 padding=1 post=add:c,relu")
    """
    operator = find_operator(op)
    if isinstance(shape, str):
        shapes, written = split_shape(shape)
        attributes = written | attributes
    elif isinstance(shape, tuple | list) and shape and all(isinstance(item, tuple | list) for item in shape):
        shapes = tuple(map(parse_shape, shape))
    else:
        shapes = (parse_shape(shape),)
    post, layout = attributes.pop("post", ""), attributes.pop("layout", "")
    arithmetic = "fp32" if "arithmetic" in operator.attributes else attributes.pop("arithmetic", "fp32")
    dtypes = () if "dtype" in operator.attributes else attributes.pop("dtype", ())
    dtypes = dtypes.split(",") if isinstance(dtypes, str) else dtypes if isinstance(dtypes, tuple | list) else [dtypes]
    problem = in_format(_build(operator, shapes, attributes, list(map(find_dtype, dtypes))), arithmetic)
    refused = "post" if operator.takes_layout else "post and no layout"
    operator.require(operator.takes_tail or not (post or (layout and not operator.takes_layout)), f"takes no {refused}")
    if post:
        for text in str(post).split(","):
            problem = replace(problem, post=(*problem.post, _parse_link(text, problem)))
    if layout:
        first, _, result = str(layout).partition(",")
        ranks = len(problem.operands[0]), len(problem.result)
        problem = problem.stored_as(parse_order(first, ranks[0]), parse_order(result or first, ranks[1]))
    return problem


def parse_problem(text: str) -> Problem:
    op, _, shape = text.partition(" ")
    return make_problem(op, shape)


def problem_for(
    op: str, operands: Sequence[Shape], attributes: Mapping[str, Any], dtypes: Sequence[DType] = ()
) -> Problem:
    """The problem of applying an operator to operands of these shapes and types."""
    operator = _FALLBACK if op == _FALLBACK.name else find_operator(op)
    shapes, implied = operator.given(operands)
    problem = _build(operator, shapes, {**attributes, **implied}, dtypes)
    expected = problem.operands
    if len(operands) != len(expected) or not all(
        are_alike(align(a, len(b)), b) for a, b in zip(operands, expected, strict=True)
    ):
        wanted, found = (", ".join(map(format_shape, shapes)) for shapes in (expected, operands))
        raise InputError(f"{op} needs operands of the shapes {wanted}, not {found}")
    return problem


def find_operator(op: str) -> Operator:
    if op == _FALLBACK.name:
        raise InputError("a layer that falls back runs in another framework, so there is no kernel to choose or tune")
    if isinstance(op, str) and op not in OPERATORS:
        if op in INTERNAL_OPERATORS:
            return INTERNAL_OPERATORS[op]
        load_plugins()
    if not isinstance(op, str) or op not in OPERATORS:
        raise unknown_name("operator", op, OPERATORS)
    return OPERATORS[op]


def split_shape(text: str) -> tuple[tuple[Shape, ...], dict[str, Any]]:
    # Spaces around a sign mean nothing, unless an attribute follows: `to= dtype=int8` has an empty list.
    words = re.sub(r"\s*([,=×])\s*(?!\s*\w+=)|(?<=\d)\s+(x)\s+|(?<=[\[(])\s+|\s+(?=[\])])", r"\1\2", text).split()
    shapes = tuple(parse_shape(word) for word in words if "=" not in word) or (parse_shape(text),)
    return shapes, dict(word.split("=", 1) for word in words if "=" in word)


def _build(operator: Operator, shapes: tuple[Shape, ...], given: Mapping[str, Any], dtypes: Sequence[DType]) -> Problem:
    for name in given.keys() - operator.attributes.keys():
        raise unknown_name(f"{operator.name} attribute", name, operator.attributes)
    values = {}
    for name, attribute in operator.attributes.items():
        operator.require(name in given or attribute.default is not REQUIRED, f"needs {name}")
        try:
            values[name] = attribute.read(given[name]) if name in given else attribute.default
        except (TypeError, ValueError):
            raise InputError(f"{operator.name}'s {name} is {given[name]!r}; give {attribute.expects}") from None
        except OverflowError:
            raise InputError(f"{operator.name}'s {name} is too large, past the limit of 32 bits; give less") from None
    shapes = operator.canonical(shapes, values)
    problem = Problem(operator, shapes, tuple(values.items()))
    dtypes = [*dtypes] if len(dtypes) > 1 else [*(dtypes or [FP32])] * len(problem.own_operands)
    problem = replace(problem, dtypes=tuple(dtypes)) if set(dtypes) != {FP32} else problem
    for shape in (*problem.operands, problem.result):
        check_size(shape)
    count = len(problem.own_operands)
    operator.require(
        len(dtypes) == count or not problem.dtypes, f"has {count} operands: give one dtype, or one for each"
    )
    operator.check_types(dtypes)
    return problem


def _parse_link(text: str, problem: Problem) -> TailOp:
    name, *words = text.split(":")
    if name not in TAIL_OPERATORS:
        raise unknown_name("fused operator", name, TAIL_OPERATORS)
    operator, result = TAIL_OPERATORS[name], problem.result
    narrow = find_dtype(words.pop()) if isinstance(operator, Binary) and len(words) == 2 else None
    operator.check_types([problem.result_type, narrow or problem.result_type])
    malformed = InputError(f"malformed fused step {text!r}; write steps such as post=add:c,add:t,clip:0:6")
    if len(words) != (1 if isinstance(operator, Binary) else len(operator.attributes)):
        raise malformed
    if isinstance(operator, Binary) and re.fullmatch(r"@[1-9]\d{0,2}", words[0]):
        link = TailOp(operator, back=int(words[0][1:]))
        if narrow or not can_look_back(problem, link.back):
            raise InputError(f"fused step {text!r} can take only an fp32 value that came of a cast; give an operand")
        return link
    if isinstance(operator, Binary):
        short = operand_shorthand(result, problem.channel_axis)
        operand = short[words[0]] if words[0] in short else parse_shape(words[0])
        if broadcast(operand, result) != result:
            raise malformed
        return TailOp(
            operator, align(operand, len(result)), dtype=narrow if narrow is not problem.result_type else None
        )
    try:
        return TailOp(
            operator,
            None,
            tuple(kind.read(word) for kind, word in zip(operator.attributes.values(), words, strict=True)),
        )
    except ValueError:
        raise malformed from None
