"""The graph of one problem, for tuning or running an operator by itself."""

from collections.abc import Mapping

import numpy as np

from autotune.graph.graph import Graph, Node
from autotune.ops import Array, Problem


def single_graph(problem: Problem, constants: Mapping[int, Array] | None = None) -> Graph:
    """Operands are the given constants, by position, or inputs. With none given, the weights are seeded and random."""
    if constants is None:
        generator, scale = np.random.default_rng(0), problem.operator.terms(problem) ** -0.5
        scale = scale if problem.dtype.is_float else 4
        constants = {i: (generator.random(problem.operands[i], np.float32) + 0.5) * scale for i in problem.weights}
    graph = Graph(problem.text)
    tensors = tuple(
        graph.constant(constants[index], f"operand{index}", dtype)
        if index in constants
        else graph.input(f"operand{index}", shape, dtype)
        for index, (shape, dtype) in enumerate(zip(problem.operands, problem.operand_types, strict=True))
    )
    own = len(problem.own_operands)
    values, rest = [graph.append(Node(problem.op, problem.bare, tensors[:own]))], iter(tensors[own:])
    for link in problem.post:
        attributes = dict(zip(link.operator.attributes, link.parameters, strict=True))
        values.append(graph.add(link.operator.name, values[-1], *link.second(rest, values), name=None, **attributes))
    graph.outputs["result"] = values[-1]
    return graph
