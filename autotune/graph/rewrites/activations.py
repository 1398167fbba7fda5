"""Recognises activations that exporters spell out as several nodes."""

import math

import numpy as np
from numpy.polynomial.polynomial import polyadd, polymul

from autotune.graph.editor import Editor, rounds
from autotune.graph.exactness import LARGE, are_ordinary
from autotune.graph.graph import Node
from autotune.ops import Array

_GELUS = {
    "erf": ("gelu", (0, math.sqrt(0.5))),
    "tanh": ("gelu_tanh", (0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi))),
}
"""For each curve, the activation x · (1 + curve(p(x))) / 2 and the coefficients of p."""


def _scalar(graph: Editor, node: Node | None) -> float:
    """The node's scalar second operand, if it is of ordinary size, or NaN."""
    value = graph.constant_operand(node) if node else None
    return float(value.item()) if value is not None and value.size == 1 and are_ordinary(value) else math.nan


def _near(value: float, expected: float) -> bool:
    return math.isclose(value, expected, rel_tol=1e-6)


@rounds
def hard_sigmoid(graph: Editor, node: Node) -> str | None:
    """clip(x + 3, 0, 6) is 6 · hardsigmoid(x)."""
    if node.op != "clip" or (node.problem["min"], node.problem["max"]) != (0, 6):
        return None
    shifted = graph.private_maker(node.inputs[0], "add")
    if not shifted or _scalar(graph, shifted) != 3:
        return None
    return graph.add("mul", graph.add("hardsigmoid", shifted.inputs[0]), 6.0)


def _polynomial(graph: Editor, tensor: str, x: str, depth: int = 6) -> Array:
    """The coefficients of the tensor as a polynomial of x, lowest first; NaN if it is no short one."""
    if tensor == x:
        return np.array([0.0, 1])
    if tensor in graph.constants and graph.constants[tensor].size == 1 and abs(graph.constants[tensor]) <= LARGE:
        return graph.constants[tensor].astype(np.float64).ravel()
    node = graph.maker(tensor, "add", "mul") if depth else None
    if not node:
        return np.array([math.nan])
    first, second = (_polynomial(graph, operand, x, depth - 1) for operand in node.inputs)
    return np.asarray((polyadd if node.op == "add" else polymul)(first, second))


def _is_polynomial(graph: Editor, tensor: str, x: str, *expected: float) -> bool:
    found = _polynomial(graph, tensor, x)
    return len(found) == len(expected) and all(map(_near, found, expected))


def _gated(graph: Editor, x: str, gate: str) -> tuple[str, float] | None:
    """The activation and the factor that x · gate amounts to."""
    if (node := graph.maker(gate, "sigmoid", "hardsigmoid")) and node.inputs[0] == x:
        if node.op == "sigmoid":
            return "silu", 1
        return ("hardswish", 1) if _near(node.problem["alpha"], 1 / 6) and node.problem["beta"] == 0.5 else None
    if (node := graph.maker(gate, "tanh")) and (inner := graph.maker(node.inputs[0], "softplus")):
        return ("mish", 1) if inner.inputs[0] == x else None
    if (node := graph.maker(gate, "add")) and _scalar(graph, node) == 1:
        curve = graph.maker(node.inputs[0], *_GELUS)
        return (
            (_GELUS[curve.op][0], 2)
            if curve and _is_polynomial(graph, curve.inputs[0], x, *_GELUS[curve.op][1])
            else None
        )
    if (node := graph.maker(gate, "mul")) and not math.isnan(factor := _scalar(graph, node)):
        found = _gated(graph, x, node.inputs[0])
        return (found[0], found[1] * factor) if found else None
    return None


@rounds
def self_gated(graph: Editor, node: Node) -> str | None:
    """SiLU, hard-swish, Mish and GELU: x, or a multiple of it, times a function of x."""
    for first, gate in (node.inputs, node.inputs[::-1]) if node.op == "mul" else ():
        scaled = graph.maker(first, "mul")
        for x, factor in [(first, 1.0), *([(scaled.inputs[0], _scalar(graph, scaled))] if scaled else [])]:
            if not math.isnan(factor) and graph.shapes[x] == node.problem.result and (found := _gated(graph, x, gate)):
                return graph.add("mul", graph.add(found[0], x), found[1] * factor)
    return None


RULES = (hard_sigmoid, self_gated)
