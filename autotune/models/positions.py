"""The last of the indices that a model counts up from its sizes, which is known before any kernel runs."""

import operator
from collections.abc import Mapping

from autotune.graph import Graph, Node
from autotune.ops.dtypes import INT64

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


def last_value(graph: Graph, makers: Mapping[str, Node], tensor: str, depth: int = 16) -> int | None:
    """Of a tensor that is not empty, in the order of its axes. None unless it follows from sizes alone."""
    if graph.dtype(tensor) is not INT64 or not depth:
        return None
    if (values := graph.constants.get(tensor)) is not None:
        return int(values.flat[-1]) if values.size else None
    if not (node := makers.get(tensor)):
        return None
    problem, sources = node.problem, node.inputs
    if node.op == "slice" and (joined := makers.get(sources[0])) and joined.op == "concat":  # one of stacked indices
        axis = problem["axis"]
        is_stack = joined.problem["axis"] == axis and all(shape[axis] == 1 for shape in joined.problem.shapes)
        is_one = is_stack and problem["size"] == 1 and type(problem["start"]) is int
        return last_value(graph, makers, joined.inputs[problem["start"]], depth - 1) if is_one else None
    if node.op not in ("positions", "reshape", "expand", "transpose", *_ARITHMETIC):
        return None
    lasts = [last for source in sources if (last := last_value(graph, makers, source, depth - 1)) is not None]
    if len(lasts) < len(sources):
        return None
    if node.op == "positions":
        return lasts[0] + problem["start"] + problem["count"] - 1
    return _ARITHMETIC[node.op](*lasts) if node.op in _ARITHMETIC else lasts[0]
