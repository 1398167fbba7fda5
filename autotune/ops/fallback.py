"""A part of a model that has no kernel here, and runs in the framework that it came from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import Attribute
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape


class Subgraph:
    """Nodes of another framework, as a function from fp32 arrays to one. It is sent to worker processes."""

    framework: str
    operators: tuple[str, ...]
    """The framework's names for what it holds."""
    result: Shape

    def open(self, threads: int) -> Callable[..., Array]:
        """The function. Its operands may have any strides, and must not be changed or kept."""
        raise NotImplementedError


class Head:
    """The end of a model that no plan can hold, such as a list of detections whose length depends on the data."""

    framework: str
    outputs: tuple[str, ...]
    """The names of all the outputs that the application sees."""

    def open(self, threads: int) -> Callable[[Mapping[str, Array]], dict[str, Any]]:
        """The function from the graph's outputs to the model's."""
        raise NotImplementedError


class _SubgraphAttribute(Attribute):
    def format(self, value: Subgraph) -> str:
        return f"{value.framework}:{'+'.join(value.operators)}".replace(" ", "_")


def _subgraph(value: Any) -> Subgraph:
    if not isinstance(value, Subgraph):
        raise TypeError(value)
    return value


class Fallback(Operator):
    attributes = {"runs": _SubgraphAttribute(_subgraph, "a subgraph")}

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return tuple(operands), {}

    def result(self, problem: Problem) -> Shape:
        return tuple(problem["runs"].result)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        """In the framework's own precision."""
        return np.asarray(problem["runs"].open(1)(*(np.asarray(operand, np.float32) for operand in operands)))
