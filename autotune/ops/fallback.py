"""A part of a model that has no kernel here, and runs in the framework that it came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from autotune.ops.attributes import Attribute
from autotune.ops.dims import FixedSizeError, Sizes, at
from autotune.ops.dtypes import FP32, UINT8, DType, TensorType, find_dtype
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape


class Subgraph:
    """Nodes of another framework, as a function from arrays to one. It is sent to worker processes."""

    framework: str
    operators: tuple[str, ...]
    """The framework's names for what it holds."""
    result: Shape
    dtype: DType = FP32
    """Of the result."""

    def open(self, threads: int) -> Callable[..., Array]:
        """The function. Its operands may have any strides, and must not be changed or kept."""
        raise NotImplementedError

    def at(self, sizes: Sizes) -> "Subgraph":
        """With these values for its open axes."""
        return replace(cast(Any, self), result=tuple(at(size, sizes) for size in self.result))


def joined_layout(results: Sequence[TensorType]) -> tuple[DType, list[range]]:
    """Several results as one row: its type, and the places of each. Those of different types become bytes, aligned."""
    is_mixed, spans = len({result.dtype for result in results}) > 1, [range(0)]
    for result in results:
        start = -(-spans[-1].stop // 8) * 8 if is_mixed else spans[-1].stop
        spans.append(range(start, start + (result.bytes if is_mixed else result.size)))
    return UINT8 if is_mixed else results[0].dtype, spans[1:]


def joined(results: Sequence[Array]) -> Array:
    """A subgraph's result, from those of its nodes. Narrow floats become fp32."""
    results = [x.astype(np.float32) if find_dtype(x.dtype).is_narrow_float else x for x in results]
    if len(results) == 1:
        return results[0]
    dtype, spans = joined_layout([TensorType(x.shape, find_dtype(x.dtype)) for x in results])
    row = np.zeros(spans[-1].stop, dtype.numpy)
    for values, span in zip(results, spans, strict=True):
        row[span.start : span.stop] = values.ravel().view(dtype.numpy)
    return row


@dataclass(frozen=True)
class Reference(Subgraph):
    """A problem as numpy computes it, for types that have no kernel."""

    problem: Problem
    operators: tuple[str, ...]
    result: Shape
    dtype: DType = FP32
    framework = "numpy"

    @staticmethod
    def of(problem: Problem) -> "Reference":
        return Reference(problem, (problem.op,), problem.result, problem.result_type)

    def open(self, threads: int) -> Callable[..., Array]:
        if self.problem.is_open:
            raise FixedSizeError(f"numpy runs {self.problem.op} at one size")
        shapes = self.problem.operands
        return lambda *operands: self.problem.reference(*map(np.reshape, operands, shapes))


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

    def check_types(self, dtypes: Sequence[DType]) -> None:
        pass

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        return find_dtype(attributes[0].dtype)

    def result(self, problem: Problem) -> Shape:
        return tuple(problem["runs"].result)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        """In the framework's own precision."""
        return np.asarray(problem["runs"].open(1)(*map(DType.convert, problem.operand_types, operands)))
