"""A model that is ready to run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.graph.graph import first_state
from autotune.native.direct import DirectRun, never
from autotune.native.open_bound import is_cache
from autotune.native.states import States
from autotune.ops import Array, Shape, TensorType, format_shape, make_problem, parse_shape
from autotune.ops.dims import Sizes, at, stage_of
from autotune.ops.noise import noise
from autotune.ops.operators.reductions import Check
from autotune.ops.operators.uniform import SEED
from autotune.ops.problem import FAULT, NEXT, SIZE
from autotune.ops.tensors import from_tensor, is_tensor, like
from autotune.runtime.runner import Runner

_FLOAT32 = np.dtype(np.float32)
Shapes = dict[str, Shape]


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
    """Made by `autotune.load`. Threads may run one at once.

    It takes any size along its `open_axes`. `inputs`, `outputs` and `layers` describe the first size that was given,
    or else a typical one.

    It carries a streaming model's `states` from each run to the next, until `reset`. A run that is given all of them
    among its inputs leaves those alone, and returns the next values of each as `NAME:next`.
    """

    def __init__(
        self,
        runner: Runner,
        layers: Sequence[PlannedLayer],
        types: Mapping[str, str],
        notes: Sequence[str],
        sizes: Sizes | None = None,
        states: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """`sizes` are the axes' values at that size, if the runner's program has open ones. `states` are a graph's."""
        self._runner, self._types, program = runner, types, runner.bound.program
        self._others: Callable[[Shapes], Iterable[Runner]] = lambda _: ()

        def shape_of(tensor: TensorType) -> Shape:
            return tuple(at(size, sizes or {}) for size in tensor.shape)

        self._shapes = {name: shape_of(tensor) for name, tensor in program.inputs.items() if name != SEED}
        self._dtypes = {name: program.inputs[name].dtype.numpy for name in self._shapes}
        self.states = {
            name: first_state(first, self._shapes[name], self._dtypes[name])
            for name, first in (states or {}).items()
            if name in self._shapes and name + NEXT in program.outputs
        }
        """What each begins with."""
        self._carried = States(self.states)
        self.inputs = {name: shape for name, shape in self._shapes.items() if name not in self.states}
        self.outputs: dict[str, Shape | None] = {
            name: None if stage_of(*tensor.shape) else shape_of(tensor)
            for name, tensor in program.outputs.items()
            if not name.startswith((FAULT, SIZE)) and name not in self._carried.next
        }
        """None for a shape that depends on the data."""
        self.open_axes: dict[str, tuple[int, ...]] = dict.fromkeys(self._shapes, ())
        self.device_bytes = runner.bound.device_bytes
        self.layers, self.notes = list(layers), list(notes)
        self._direct = runner.direct(self._carried)
        self._latest_other: DirectRun = never

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, as new arrays; or as torch tensors, if an input is one."""
        outputs = self._direct(inputs)
        if outputs is None and (outputs := self._latest_other(inputs)) is None:
            return self._run_in_python(inputs)
        return outputs

    def reset(self) -> None:
        """Begin a new stream: the states go back to their first values."""
        self._carried.reset()

    def _run_in_python(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            raise InputError(f"inputs are given by name; call run({{{next(iter(self.inputs), 'x')!r}: array}})")
        if self.states and self.states.keys().isdisjoint(inputs):
            with self._carried.lock:
                self._carried.take_from(outputs := self._outputs_for({**inputs, **self._carried.now}))
        else:
            outputs = self._outputs_for(inputs)
        for tensor in filter(is_tensor, inputs.values()):
            return {name: like(tensor, y) for name, y in outputs.items()}
        return outputs

    def _outputs_for(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        if inputs.keys() != self._shapes.keys():
            for name in inputs.keys() - self._shapes.keys():
                raise unknown_name("input", name, self._shapes)
            first, *others = (name for name in self._shapes if name not in inputs)
            also = f", and so {'are' if others[1:] else 'is'} {', '.join(map(repr, others))}" if others else ""
            raise InputError(f"input {first!r} is missing{also}; give an array of {self._pattern(first)}")
        arrays = [
            x if is_cache(x := inputs[name]) and x.dtype == dtype else as_operand(f"input {name!r}", x, None, dtype)
            for name, dtype in self._dtypes.items()
        ]
        if (outputs := self._runner.run(arrays)) is None:
            runners = self._for({name: x.shape for name, x in zip(self._shapes, arrays, strict=True)})
            runner, outputs = next((other, made) for other in runners if (made := other.run(arrays)) is not None)
            self._latest_other = runner.direct(self._carried)
        return outputs

    def prepare(self, input_shapes: Mapping[str, Shape]) -> None:
        """Do now what the first run at this size would have to. Most sizes need nothing."""
        for name in input_shapes.keys() - self._shapes.keys():
            raise unknown_name("input", name, self._shapes)
        shapes = self._shapes | {name: parse_shape(shape, 0) for name, shape in input_shapes.items()}
        self._check(shapes)
        if not self._runner.serves(given := list(shapes.values())):
            next(runner for runner in self._others(shapes) if runner.serves(given))

    def random_inputs(self, seed: int = 0) -> dict[str, Array]:
        """For timing."""
        texts = (layer.shape.partition(" ")[2] for layer in self.layers if layer.op == "check")
        checks = (make_problem("check", f"1 {text}") for text in texts)
        return noise(self.inputs, {**self._dtypes, **self._types}, seed, map(Check.rule, checks))

    def _pattern(self, name: str) -> str:
        sizes = ("?" if axis in self.open_axes[name] else str(size) for axis, size in enumerate(self._shapes[name]))
        return "x".join(sizes) or "scalar"

    def _check(self, shapes: Shapes) -> None:
        for name, shape in shapes.items():
            usual, free = self._shapes[name], self.open_axes[name]
            if len(shape) != len(usual) or any(n != usual[axis] for axis, n in enumerate(shape) if axis not in free):
                raise InputError(f"input {name!r} has the shape {format_shape(shape)}; give {self._pattern(name)}")

    def _for(self, shapes: Shapes) -> Iterable[Runner]:
        self._check(shapes)
        return self._others(shapes)


def with_open_axes(
    session: Session, axes: Mapping[str, Iterable[int]], others: Callable[[Shapes], Iterable[Runner]]
) -> Session:
    """`others` gives runners for sizes that the session's own does not serve. The last has to."""
    session.open_axes, session._others = {name: tuple(sorted(own)) for name, own in axes.items()}, others
    return session


def open_axes(sizes: Sequence[Shapes], declared: Mapping[str, Iterable[int]]) -> dict[str, tuple[int, ...]]:
    """Those that the model leaves open, and those that differ between the given sizes."""
    if any(len(size[name]) != len(shape) for size in sizes for name, shape in sizes[0].items()):
        raise InputError("the sizes of an input differ in their number of axes; give them all the same")
    return {
        name: tuple(
            a for a in range(len(shape)) if a in declared.get(name, ()) or any(s[name][a] != shape[a] for s in sizes)
        )
        for name, shape in sizes[0].items()
    }
