"""Recognises activations that exporters spell out as several nodes."""

import math

from autotune.graph.editor import Editor
from autotune.graph.graph import Node


def _scalar(graph: Editor, node: Node | None) -> float:
    """The node's scalar second operand, or NaN."""
    value = graph.constant_operand(node) if node else None
    return float(value.item()) if value is not None and value.size == 1 else math.nan


def _near(value: float, expected: float) -> bool:
    return math.isclose(value, expected, rel_tol=1e-6)


def hard_sigmoid(graph: Editor, node: Node) -> str | None:
    """clip(x + 3, 0, 6) is 6 · hardsigmoid(x)."""
    if node.op != "clip" or (node.problem["min"], node.problem["max"]) != (0, 6):
        return None
    shifted = graph.private_maker(node.inputs[0], "add")
    if not shifted or _scalar(graph, shifted) != 3:
        return None
    return graph.add("mul", graph.add("hardsigmoid", shifted.inputs[0]), 6.0)


def _gated(graph: Editor, x: str, gate: str) -> tuple[str, float] | None:
    """The activation and the factor that x · gate amounts to."""
    if (node := graph.maker(gate, "sigmoid", "hardsigmoid")) and node.inputs[0] == x:
        if node.op == "sigmoid":
            return "silu", 1
        return ("hardswish", 1) if _near(node.problem["alpha"], 1 / 6) and node.problem["beta"] == 0.5 else None
    if (node := graph.maker(gate, "add")) and _scalar(graph, node) == 1:
        erf = graph.maker(node.inputs[0], "erf")
        scaled = graph.maker(erf.inputs[0], "mul") if erf else None
        matches = scaled and scaled.inputs[0] == x and _near(_scalar(graph, scaled), math.sqrt(0.5))
        return ("gelu", 2) if matches else None
    if (node := graph.maker(gate, "mul")) and not math.isnan(factor := _scalar(graph, node)):
        inner = _gated(graph, x, node.inputs[0])
        return (inner[0], inner[1] * factor) if inner else None
    return None


def self_gated(graph: Editor, node: Node) -> str | None:
    """SiLU, hard-swish and GELU: x times a function of x."""
    for x, gate in (node.inputs, node.inputs[::-1]) if node.op == "mul" else ():
        if found := _gated(graph, x, gate):
            return graph.add("mul", graph.add(found[0], x), found[1])
    return None


RULES = (hard_sigmoid, self_gated)
