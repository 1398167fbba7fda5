"""Sorts the arguments of one of Dynamo's graphs into weights, inputs, open sizes and plain numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from autotune.models.pytorch.symbols import formula_of
from autotune.ops import Array
from autotune.ops.shapes import MAX_ELEMENTS

_LAYOUT_METHODS = ("stride", "storage_offset")


class Arguments:
    """A whole number that varies, and is no input's size, is a *count*. A plan takes it as the first size of an empty
    input that follows the others."""

    def __init__(self, graph: Any, examples: Sequence[Any]) -> None:
        nodes = graph.find_nodes(op="placeholder")
        traced = [node.meta.get("example_value", x) for node, x in zip(nodes, examples, strict=True)]
        self._floats = [index for index, node in enumerate(nodes) if _is_float(node)]
        tensors = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor) and i not in self._floats]
        self.weights = [index for index in tensors if _is_weight(nodes[index], examples[index])]
        self.inputs = [index for index in tensors if index not in self.weights]
        formulas = [list(map(formula_of, traced[index].shape)) for index in self.inputs]
        places = {formula: (at, axis) for at, own in enumerate(formulas) for axis, formula in enumerate(own)}
        strides = {x for index in self.inputs for n in traced[index].stride() for x in formula_of(n).free_symbols}
        can_open = not any(node.target in _LAYOUT_METHODS for node in graph.nodes)
        self._sizes, self._counts, self._numbers = dict[int, tuple[int, int]](), list[int](), list[int]()
        for index in (index for index in range(len(nodes)) if index not in tensors and index not in self._floats):
            formula = formula_of(traced[index]) if isinstance(traced[index], torch.SymInt) else None
            if formula is None or formula.is_Integer or not can_open:
                self._numbers.append(index)
            elif formula in places:
                self._sizes[index] = places[formula]
            elif nodes[index].users:
                self._counts.append(index)
            elif formula not in strides:
                self._numbers.append(index)
        self.open_axes = [[axis for axis, n in enumerate(own) if can_open and not n.is_Integer] for own in formulas]
        self.open_axes += [[0] for _ in self._counts]
        self.names = [
            nodes[index].name.removeprefix("l_").removeprefix("kwargs_").strip("_")
            for index in (*self.inputs, *self._counts)
        ]

    def numbers(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Those that a trace holds as constants."""
        odd = [None if _is_size(args[index]) else args[index] for index in self._counts]
        return *[args[index] for index in self._numbers], *[args[index].item() for index in self._floats], *odd

    def size(self, args: Sequence[Any]) -> tuple[Any, ...]:
        layouts = [(args[index].shape, args[index].stride()) for index in self.inputs]
        return *layouts, *[args[index] for index in self._counts]

    def counts(self, args: Sequence[Any]) -> list[Array]:
        return [np.empty((args[index] if _is_size(args[index]) else 0, 0), np.float32) for index in self._counts]

    def tensors(self, args: Sequence[Any]) -> list[Any]:
        """A plan's inputs."""
        return [*(args[index] for index in self.inputs), *map(torch.from_numpy, self.counts(args))]

    def with_tensors(self, args: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
        """With others for a plan's inputs and for the weights, in that order, and with the sizes that those have."""
        given = dict(zip((*self.inputs, *self._counts, *self.weights), tensors, strict=True))
        given |= {index: given[index].shape[0] if _is_size(args[index]) else args[index] for index in self._counts}
        given |= {index: tensors[at].shape[axis] for index, (at, axis) in self._sizes.items()}
        given |= {index: np.float64(args[index].item()) for index in self._floats}
        return [given.get(index, value) for index, value in enumerate(args)]


def _is_size(count: int) -> bool:
    return 0 <= count <= MAX_ELEMENTS


def _is_float(node: Any) -> bool:
    """With `dynamic=True`, Dynamo passes a Python float as a tensor."""
    is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_wrapped and all(user.target == "item" for user in node.users)


def _is_weight(node: Any, example: Any) -> bool:
    """Dynamo passes parameters and buffers as inputs."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None
    return isinstance(example, torch.nn.Parameter) or is_static
