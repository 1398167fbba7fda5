"""A model that is ready to run."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.locks import ForkSafeLock
from autotune.native.bound import Bound
from autotune.ops import Array, Shape, format_shape, make_problem, parse_shape
from autotune.ops.noise import noise
from autotune.ops.operators.reductions import Check
from autotune.ops.operators.uniform import SEED
from autotune.ops.problem import FAULT
from autotune.ops.tensors import from_tensor, is_tensor, like

_FLOAT32 = np.dtype(np.float32)
Shapes = dict[str, Shape]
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
    precision: str = "fp32"


def as_operand(name: str, value: Any, shape: Shape | None, dtype: np.dtype[Any] | None = _FLOAT32) -> Array:
    """The value as a contiguous array of this shape and type, or of its own for None; the very same if it is one."""
    if type(value) is np.ndarray and value.dtype == dtype and value.flags.carray and shape in (None, value.shape):
        return value
    try:
        array = np.asarray(from_tensor(value) if is_tensor(value) else value)
    except (TypeError, ValueError, NotImplementedError):
        wanted = "" if shape is None else f" of shape {format_shape(shape)}"
        raise InputError(f"{name} is not an array; give a numpy array{wanted}") from None
    if array.dtype.kind == "O" and hasattr(value, "tocsr"):
        raise InputError(f"{name} is a sparse matrix; give a dense array")
    if array.dtype.kind not in "fiub" and array.dtype.name != "bfloat16":
        raise InputError(f"{name} holds {array.dtype} values; give real numbers")
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} has the shape {format_shape(array.shape)}; give {format_shape(shape)}")
    with np.errstate(all="ignore"):
        ready = np.require(np.asarray(array, dtype), requirements=("C", "A"))
    if ready.dtype.kind in "iub" and not np.can_cast(array.dtype, ready.dtype) and (lost := ready != array).any():
        raise InputError(f"{name} holds {array[lost][0]}, which is no {ready.dtype}; convert it to the model's type")
    return ready


def as_number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} is {value!r:.40}; give a real number") from None


class Session:
    """Made by `autotune.load`. Threads may share one; their runs take turns.

    It takes any size along its `open_axes`. `inputs`, `outputs` and `layers` describe the first size that was given.
    """

    _other_size: Callable[[Shapes], tuple[Bound, Finish | None]]

    def __init__(
        self,
        bound: Bound,
        layers: Sequence[PlannedLayer],
        types: Mapping[str, str],
        notes: Sequence[str],
        head: Finish | None = None,
    ) -> None:
        self._bound, self._types, self._lock = bound, types, ForkSafeLock()
        self.inputs = {name: tensor.shape for name, tensor in bound.program.inputs.items() if name != SEED}
        self.outputs: dict[str, Shape | None] = {
            name: tensor.shape for name, tensor in bound.program.outputs.items() if not name.startswith(FAULT)
        }
        """None for a shape that depends on the data."""
        self.open_axes: dict[str, tuple[int, ...]] = dict.fromkeys(self.inputs, ())
        self._dtypes = {name: bound.program.inputs[name].dtype.numpy for name in self.inputs}
        self.device_bytes = bound.device_bytes
        self.layers, self.notes, self._head = list(layers), list(notes), head

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, as new arrays; or as torch tensors, if an input is one."""
        if not isinstance(inputs, Mapping):
            raise InputError(f"inputs are given by name; call run({{{next(iter(self.inputs), 'x')!r}: array}})")
        if inputs.keys() != self.inputs.keys():
            for name in inputs.keys() - self.inputs.keys():
                raise unknown_name("input", name, self.inputs)
            missing = next(name for name in self.inputs if name not in inputs)
            raise InputError(f"input {missing!r} is missing; give an array of {format_shape(self.inputs[missing])}")
        arrays = {
            name: as_operand(f"input {name!r}", inputs[name], None, dtype) for name, dtype in self._dtypes.items()
        }
        with self._lock:
            bound, head = self._for({name: array.shape for name, array in arrays.items()})
            if SEED in bound.program.inputs:
                arrays[SEED] = np.array(int.from_bytes(os.urandom(8), signed=True))
            outputs = dict(zip(bound.program.outputs, bound.run(list(arrays.values())), strict=True))
        for name in [name for name in outputs if name.startswith(FAULT)]:
            if outputs.pop(name).any():
                raise InputError(f"{name.removeprefix(FAULT).rstrip()}; check the model's input")
        for name in self._types.keys() & outputs.keys():  # a graph of format 1 holds every type in fp32
            outputs[name] = outputs[name].astype(self._types[name], copy=False)
        outputs = head(outputs) if head else outputs
        for tensor in filter(is_tensor, inputs.values()):
            return {name: like(tensor, y) for name, y in outputs.items()}
        return outputs

    def prepare(self, input_shapes: Mapping[str, Shape]) -> None:
        """Do now what the first run at this size would have to."""
        for name in input_shapes.keys() - self.inputs.keys():
            raise unknown_name("input", name, self.inputs)
        with self._lock:
            self._for({name: parse_shape(input_shapes.get(name, shape)) for name, shape in self.inputs.items()})

    def random_inputs(self, seed: int = 0) -> dict[str, Array]:
        """For timing."""
        checks = (make_problem(layer.op, layer.shape) for layer in self.layers if layer.op == "check")
        return noise(self.inputs, {**self._dtypes, **self._types}, seed, map(Check.rule, checks))

    def _for(self, shapes: Shapes) -> tuple[Bound, Finish | None]:
        if shapes == self.inputs:
            return self._bound, self._head
        for name, shape in shapes.items():
            usual = [None if axis in self.open_axes[name] else size for axis, size in enumerate(self.inputs[name])]
            if len(shape) != len(usual) or any(a != b for a, b in zip(shape, usual, strict=True) if b):
                pattern = "x".join(str(size or "?") for size in usual) or "scalar"
                raise InputError(f"input {name!r} has the shape {format_shape(shape)}; give {pattern}")
            if 0 in shape:
                raise InputError(f"input {name!r} is empty ({format_shape(shape)}); give at least 1 along each axis")
        return self._other_size(shapes)


def with_open_axes(
    session: Session, axes: Mapping[str, Iterable[int]], other_size: Callable[[Shapes], tuple[Bound, Finish | None]]
) -> Session:
    session.open_axes, session._other_size = {name: tuple(sorted(own)) for name, own in axes.items()}, other_size
    return session


def open_axes(sizes: Sequence[Shapes], declared: Mapping[str, Iterable[int]]) -> dict[str, set[int]]:
    """Those that the model leaves open, and those that differ between the given sizes."""
    if any(len(size[name]) != len(shape) for size in sizes for name, shape in sizes[0].items()):
        raise InputError("the sizes of an input differ in their number of axes; give them all the same")
    return {
        name: {*declared.get(name, ()), *(a for a in range(len(shape)) if any(s[name][a] != shape[a] for s in sizes))}
        for name, shape in sizes[0].items()
    }
