"""One TFLite operator as its converter sees it: in real numbers, and with an image's channels on axis 1."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from autotune.models.builder import Value
from autotune.models.converters import Converters, UnsupportedError
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.file import Operator, Subgraph
from autotune.models.tflite.tensors import Tensor
from autotune.ops import Array, Shape
from autotune.ops.dims import are_fixed
from autotune.ops.shapes import CHANNELS_LAST, MAX_RANK, align

T = TypeVar("T")
CHANNELS_FIRST = (0, 3, 1, 2)
MOST_NUMBERS = 4096
_OPEN_ROLES = ("sizes", "bounds", "amounts", "counts")


class Kinds(set[str]):
    """Kinds of operator that have a trait. Calling it adds some: `@converts(spatial("CONV_2D"))`."""

    def __call__(self, *names: str) -> str:
        self.update((joined := " ".join(names)).split())
        return joined


converts = Converters()
spatial = Kinds()
"""They take an image and make one."""
any_order = Kinds()
"""They can work on an image in our order of axes too."""
moves = Kinds()
"""LiteRT copies, picks or averages their values as they are stored, so a quantised input has the result's scale."""
as_stored = Kinds()
"""Their results are in the file's types already."""


class Routine(Protocol):
    """A subgraph that an operator calls."""

    graph: Subgraph
    has_open_sizes: bool
    """Whether the file leaves a size of one of its tensors open."""

    def reads(self, results: Iterable[int]) -> set[int]:
        """The places of the inputs that the outputs at these places depend on."""

    def __call__(self, operands: Sequence[Value], results: Sequence[int] | None = None) -> list[Value]:
        """Its outputs, or only those at these places."""


@dataclass(frozen=True)
class TfliteCall:
    build: LayerBuilder
    layer: Operator
    tensors: Mapping[str, Tensor]
    values: Mapping[str, Value]
    """Of the computed tensors, in the file's types and order of axes."""
    is_turned: bool
    """Whether its operands come, and its results of four axes go, as N, C, H, W."""
    readers: frozenset[str]
    """The kinds of the operators that read its outputs."""
    routine: Callable[[int], Routine]
    """By the subgraph's number."""

    def __getitem__(self, index: int) -> Value:
        x = self.real(index)
        if not self.is_turned or not (shape := self.build.shape(x)):
            return x
        with self._preparing():
            return self.build.transpose(self.build.reshape(x, align(shape, 4)), CHANNELS_FIRST)

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(max(len(self.layer.inputs), 1))]

    @property
    def result(self) -> Tensor:
        return self.tensors[self.layer.outputs[0]]

    def has(self, index: int) -> bool:
        return any(self.layer.inputs[index : index + 1])

    def tensor(self, index: int) -> Tensor:
        if not self.has(index):
            raise self.layer.malformed(f"it has no input {index + 1}")
        return self.tensors[self.layer.inputs[index]]

    def get(self, option: str, default: Any = 0) -> Any:
        return self.layer.options.get(option, default)

    def positive(self, option: str, default: int = 0) -> int:
        if (value := self.get(option, default)) < 1:
            raise self.layer.malformed(f"its option {option} is {value}")
        return int(value)

    def stored(self, index: int) -> Value:
        """In the file's type and order of axes."""
        if (tensor := self.tensor(index)).name in self.values:
            return self.values[tensor.name]
        self.build.charge(math.prod(tensor.shape))
        return tensor.values()

    def real(self, index: int) -> Value:
        """In the file's order of axes."""
        x, tensor = self.stored(index), self.tensor(index)
        if self.layer.kind in moves and tensor.dtype is self.result.dtype:
            tensor = self.result
        if not tensor.is_quantised:
            return x
        scale, zero = tensor.steps()
        if not isinstance(x, str):
            return np.asarray((x - zero) * scale, np.float32)
        with self._preparing():
            if self.is_turned and len(self.build.shape(x)) == 4:  # so that no move is left between two layers
                first = self.build.dequantize(self.build.transpose(x, CHANNELS_FIRST), scale, zero)
                return self.build.transpose(first, CHANNELS_LAST)
            return self.build.dequantize(x, scale, zero)

    def constant(self, index: int, role: str) -> Array:
        if not self.build.is_stored(x := self.real(index)):
            raise UnsupportedError(f"with computed {role}")
        return self.build.evaluated(x)

    def integers(self, index: int, order: Sequence[int]) -> list[Array] | None:
        """Of quantised weights: their values, scales and zero points, with the axes in this order."""
        if not (tensor := self.tensor(index)).is_quantised or isinstance(values := self.stored(index), str):
            return None
        return [values.transpose(order), *(x.transpose(order) if x.ndim else x for x in tensor.steps())]

    def in_blocks(self, index: int) -> list[Array] | None:
        """Of a matrix with a scale for each block of a row: the same three, as (rows, blocks, values of a block)."""
        if not (tensor := self.tensor(index)).blocks or isinstance(values := self.stored(index), str):
            return None
        if len(tensor.shape) != 2 or tensor.blocks.shape[0] != 1 or tensor.shape[1] % tensor.blocks.shape[1]:
            return None
        return [
            x.reshape(len(values), tensor.shape[1] // tensor.blocks.shape[1], -1) for x in (values, *tensor.by_block())
        ]

    def dequantised(self, integers: Sequence[Array]) -> Value:
        with self._preparing():
            return self.build.dequantize(*integers)

    def numbers(self, index: int, role: str = "sizes") -> list[int]:
        """The few whole numbers of an input that sets something. They may be open sizes, and depend on the data."""
        x = self.stored(index)
        is_computed, count = isinstance(x, str), math.prod(self.build.shape(x))
        if is_computed and (role not in _OPEN_ROLES or not are_fixed(count)):
            raise UnsupportedError(f"with computed {role}")
        is_whole = self.build.dtype(x).kind in ("signed", "unsigned") if isinstance(x, str) else x.dtype.kind in "iuO"
        if not is_whole or count > (2 * MAX_RANK if is_computed else MOST_NUMBERS):
            raise self.layer.malformed(f"its {role} are not a few whole numbers")
        return self.build.sizes_in(x)

    def shape(self, index: int) -> Shape:
        """The one that an input holds."""
        if len(sizes := self.numbers(index)) > MAX_RANK:
            raise self.layer.malformed(f"it asks for {len(sizes)} axes, past the limit of {MAX_RANK}")
        return tuple(sizes)

    def number(self, index: int, role: str) -> int:
        if len(numbers := self.numbers(index, role)) != 1:
            raise self.layer.malformed(f"it has {len(numbers)} {role}, where it takes one")
        return numbers[0]

    def axis(self, axis: int, x: Value) -> int:
        """Ours for one of the file's."""
        axis = self.build.axis(axis, len(self.build.shape(x)))
        return CHANNELS_LAST[axis] if self.is_turned else axis

    def by_axis(self, values: Sequence[T]) -> list[T]:
        """A value for each of the file's axes, in the order of ours."""
        return [values[axis] for axis in CHANNELS_FIRST] if self.is_turned else list(values)

    def in_file_order(self, y: Value) -> Value:
        return self.build.transpose(y, CHANNELS_LAST) if self.is_turned and len(self.build.shape(y)) == 4 else y

    @contextmanager
    def _preparing(self) -> Iterator[None]:
        """Leaves the layer's name to the node that does its work."""
        self.build.layer = f"{self.layer.name}.input"
        yield
        self.build.layer = self.layer.name
