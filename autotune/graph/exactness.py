"""Where a graph's last bits matter, and which constants can be combined: the tests behind the rule of `rewrites`."""

import numpy as np

from autotune.graph.graph import Graph, Node
from autotune.ops import Array
from autotune.ops.operators.rankings import RANKINGS
from autotune.ops.operators.recurrent import STEPS

ORDINARY = 2.0**40
"""Two factors within this of 1 leave a range of 2^±46 to the value that they scale."""
LARGE = 1024
"""A shift beyond this rounds away bits of ordinary values, and a factor beyond it magnifies them."""

_COMPARISONS = ("equal", "less", "less_equal", "greater", "greater_equal")
_DECIDING = ("cast", "floor", "ceil", "trunc", "round", "sign", *_COMPARISONS, *RANKINGS, "sin", "cos", "fallback")
"""The last bit of a large angle is much of a turn, and another framework's operator may be any of the others."""
_PRODUCTS = ("conv2d", "matmul", "dense", "matmul_nbits", "attention", "lstm", "gru", "rnn", *STEPS)
_QUANTISERS = ("saturate", "quantize", "byte_range")
_STEEP_AT_ZERO = {"sqrt": 0, "log": 0, "reciprocal": 0, "pow": 0, "rpow": 1, "div": 1, "rdiv": 0}
"""And in which operand."""
_KEEPING_ZERO = ("abs", "neg", "relu", "clip", "mul", "reshape", "transpose", "expand")


def exact_tensors(graph: Graph) -> set[str]:
    """Those whose last bit can decide an answer, or be all that a difference leaves for a pole or a large factor.

    The need reaches back as far as a product, whose order of summation no model fixes, or a quantised tensor, which
    may be one step off, and so may the range that sets its scale.
    """
    exact, steep = set(graph.outputs.values() if graph.head else ()), set[str]()
    exact.update(node.inputs[1] for node in graph.nodes if node.op == "round_div")
    has_zero_points = any(node.op == "dequantize" for node in graph.nodes)
    for node in reversed(graph.nodes):
        if has_zero_points and node.name in steep and node.op == "add":  # they would make a difference of it
            exact.add(node.name)
        constants = [graph.constants[x] for x in node.inputs if x in graph.constants and graph.dtype(x).is_float]
        if (
            _decides(node, constants)
            or (node.name in exact and node.op not in _PRODUCTS + _QUANTISERS)
            or (node.name in steep and _is_difference(node, constants))
        ):
            exact.update(node.inputs)
        if node.op in _STEEP_AT_ZERO:
            steep.add(node.inputs[_STEEP_AT_ZERO[node.op]])
        if _magnifies(node, constants) or (node.name in steep and node.op in _KEEPING_ZERO):
            steep.update(node.inputs)
    return exact


def _decides(node: Node, constants: list[Array]) -> bool:
    """A shift of about 2^23 is an idiom for rounding to whole numbers."""
    is_shift = node.op in ("add", "sub", "rsub")
    return node.op in _DECIDING or (is_shift and any(2**22 <= largest(value) <= 2**24 for value in constants))


def _is_difference(node: Node, constants: list[Array]) -> bool:
    return node.op in ("sub", "rsub") or (node.op == "add" and any((value < 0).any() for value in constants))


def _magnifies(node: Node, constants: list[Array]) -> bool:
    if node.op == "div":
        return any((np.abs(value) < 1 / LARGE).any() for value in constants)
    return node.op == "mul" and any(largest(value) > LARGE for value in constants)


def largest(values: Array | float) -> float:
    return float(max(np.max(values, initial=0), -np.min(values, initial=0)))


def are_ordinary(*constants: Array | float) -> bool:
    """Judged by the largest of each, since trained weights hold values that are as good as zero."""
    return all(size == 0 or 1 / ORDINARY < size < ORDINARY for size in map(largest, constants))


def scales_exactly(factor: Array) -> bool:
    return bool((np.abs(np.frexp(factor)[0]) == 0.5).all())
