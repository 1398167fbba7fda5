"""One layer as its converter sees it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.errors import InputError
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.layer import Layer
from autotune.models.layered.weights import MAX_MADE_UP, Weights
from autotune.ops.catalogue import problem_for
from autotune.ops.dims import typical


class LayerBuilder(Builder):
    """A builder that bounds the work on constants, since a few bytes of a file can ask for any amount of it."""

    most_constants = MAX_MADE_UP
    _folded = 0

    def _node(self, op: str, tensors: Sequence[str], attributes: Mapping[str, Any]) -> Value:
        shapes = [self.shape(x) for x in tensors]
        if all(x in self.graph.constants or 0 in shape for x, shape in zip(tensors, shapes, strict=True)):
            try:
                problem = problem_for(op, shapes, attributes, tuple(map(self.dtype, tensors)))
            except InputError:
                return super()._node(op, tensors, attributes)  # which names the layer
            self.charge(math.prod(problem.result) * max(typical(problem.operator.terms(problem)) // 16, 1))
        return super()._node(op, tensors, attributes)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not any(isinstance(part, str) for part in parts):
            self.charge(sum(math.prod(self.shape(part)) for part in parts))
        return super().concat(parts, axis)

    def before_reshape(self, x: Value) -> Value:
        """The tensor that `x` is a reshape of, or else `x`. An activation applied there fuses with what made it."""
        maker = self._makers.get(x) if isinstance(x, str) else None
        return maker.inputs[0] if maker and maker.op == "reshape" else x

    def is_rectified(self, x: Value) -> bool:
        maker = self._makers.get(x) if isinstance(x, str) else None
        return bool(maker and (maker.op == "relu" or (maker.op == "clip" and maker.problem["min"] >= 0)))

    def charge(self, values: int) -> None:
        """Count values that are about to be computed at import."""
        self._folded += typical(values)
        if self._folded > self.most_constants:
            limit = f"{self.most_constants:,} computed constants"
            raise InputError(f"layer {self.layer!r} is past the limit of {limit}; check its sizes")


@dataclass(frozen=True)
class LayerCall:
    layer: Layer
    inputs: Sequence[Value | None]
    """None stands for a constant of unknown shape in a weights file."""
    weights: Weights
    wanted: Sequence[bool]
    """For each output, whether anything reads it."""
    readers: frozenset[str]
    """The kinds of the layers that read its outputs."""
    activated: bool
    """Whether one of those is an activation."""

    def __getitem__(self, index: int) -> Value:
        if not -len(self.inputs) <= index < len(self.inputs):
            raise self.layer.malformed(f"it has too few inputs ({len(self.inputs)})")
        value = self.inputs[index]
        if value is None:
            raise UnsupportedError("with an operand whose shape only the weights file has")
        return value

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(max(len(self.inputs), 1))]

    def choice(self, key: int, options: Sequence[Any], role: str, default: int = 0) -> Any:
        """The option that a parameter picks by number. A place that holds None is not supported."""
        number = self.layer.integer(key, default)
        if not 0 <= number < len(options) or options[number] is None:
            raise UnsupportedError(f"with {role} {number}")
        return options[number]
