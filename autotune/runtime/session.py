"""A model that is ready to run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.backends.bound import Bound
from autotune.errors import InputError, unknown_name
from autotune.locks import ForkSafeLock
from autotune.ops import Array, Shape, format_shape
from autotune.ops.noise import noise

Finish = Callable[[Mapping[str, Array]], dict[str, Any]]
"""From the outputs of a plan to those of its model."""


@dataclass(frozen=True)
class PlannedLayer:
    name: str
    op: str
    shape: str
    backend: str
    family: str
    config: dict[str, Any]
    origin: str
    generic: bool = False
    """Whether it runs a generic kernel, for want of a compiler."""


def as_operand(name: str, value: Any, shape: Shape | None) -> Array:
    """The value as a contiguous fp32 array of this shape; the very same array if it is one."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        wanted = "" if shape is None else f" of shape {format_shape(shape)}"
        raise InputError(f"{name} is not an array; give a numpy array{wanted}") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} holds {array.dtype} values; give real numbers")
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} has the shape {format_shape(array.shape)}; give {format_shape(shape)}")
    ready = array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned
    return array if ready else np.array(array, np.float32, order="C")


class Session:
    """Made by `autotune.load`. Threads may share one; their runs take turns."""

    def __init__(
        self,
        bound: Bound,
        layers: Sequence[PlannedLayer],
        types: Mapping[str, str],
        notes: Sequence[str],
        head: Finish | None = None,
    ) -> None:
        self._bound, self._types, self._lock = bound, types, ForkSafeLock()
        self.inputs, self.outputs = dict(bound.program.inputs), dict(bound.program.outputs)
        self.layers, self.notes, self._head = list(layers), list(notes), head

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, as new arrays."""
        if not isinstance(inputs, Mapping):
            raise InputError(f"inputs are given by name; call run({{{next(iter(self.inputs), 'x')!r}: array}})")
        if inputs.keys() != self.inputs.keys():
            for name in inputs.keys() - self.inputs.keys():
                raise unknown_name("input", name, self.inputs)
            missing = next(name for name in self.inputs if name not in inputs)
            raise InputError(f"input {missing!r} is missing; give an array of {format_shape(self.inputs[missing])}")
        outputs = dict(zip(self.outputs, self._run(inputs), strict=True))
        for name in self._types.keys() & outputs.keys():
            outputs[name] = outputs[name].astype(self._types[name])
        return self._head(outputs) if self._head else outputs

    def random_inputs(self, seed: int = 0) -> dict[str, Array]:
        """For timing."""
        return noise(self.inputs, self._types, seed)

    def _run(self, inputs: Mapping[str, Any]) -> list[Array]:
        arrays = [as_operand(f"input {name!r}", inputs[name], shape) for name, shape in self.inputs.items()]
        with self._lock:
            return self._bound.run(arrays)
