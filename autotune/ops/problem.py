"""A problem: one operator with its shapes, attributes and fused tail. Its text is the cache key."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import numpy.typing as npt

from autotune.errors import InputError
from autotune.memo import cached_property
from autotune.ops.attributes import Attribute, format_number
from autotune.ops.dims import Dim, Sizes, are_fixed, at, typical
from autotune.ops.dtypes import FP32, DType
from autotune.ops.shapes import CHANNELS_LAST, Order, Shape, format_order, format_shape, plain_order

Array = npt.NDArray[Any]
T = TypeVar("T")

FAULT = "\x01"
"""Begins the name of a plan's output that is true if a precondition has failed. The message follows."""
SIZE = "\x03"
"""Begins that of an output which is the length of an axis, for the layers after it. The axis's name follows."""
NEXT = ":next"
"""After the name of a streaming model's state, that of the output with its values for the next run."""

_BY_NAME: dict[str, "Operator"] = {}


def _by_name(name: str) -> "Operator":
    """Operators travel to worker processes by name, and stay unique there."""
    return _BY_NAME[name]


class Operator:
    """What an operator means, apart from any backend. Methods ignore a problem's fused tail."""

    attributes: Mapping[str, Attribute] = {}
    spatial: ClassVar[bool] = False
    """Works on images, which are stored channels last."""
    plain: ClassVar[bool] = False
    """Never sees images, so even a tensor of four axes is stored in their order."""
    takes_empty: ClassVar[bool] = False
    """Whether its kernels are right where an operand is empty and the result is not."""
    takes_tail: ClassVar[bool] = True
    """Whether it may have a fused tail and a layout."""
    takes_layout: ClassVar[bool] = False
    """Whether it may have a layout even so."""
    takes: Literal["fp32", "floats", "integers", "any type"] = "floats"
    """The element types that it is defined for. Booleans count as integers."""
    weights: tuple[int, ...] = ()
    """The operands that are constants in a network."""
    example = "1x64x56x56"
    added: ClassVar[bool] = False
    """Defined by a user or a plug-in."""

    def __init__(self, name: str) -> None:
        self.name = name
        _BY_NAME[name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _by_name, (self.name,)

    def __repr__(self) -> str:
        return self.name

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        """Check the shapes and attributes, bring `attributes` to one form in place, and return the shapes."""
        self.require(len(shapes) == 1, "takes one shape")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        """The problem's shapes, and the attributes that follow from these operands."""
        return (operands[0],), {}

    def operands(self, problem: "Problem") -> tuple[Shape, ...]:
        return problem.shapes

    def result(self, problem: "Problem") -> Shape:
        return problem.shapes[0]

    def is_defined_for(self, dtype: DType) -> bool:
        return {"fp32": dtype is FP32, "floats": dtype.is_float, "integers": not dtype.is_float}.get(self.takes, True)

    def check_types(self, dtypes: Sequence[DType]) -> None:
        self.require(self.is_defined_for(dtypes[0]), f"takes {self.takes}, not {dtypes[0]}")
        self.require(len(set(dtypes)) == 1, f"needs operands of one type, not {' and '.join(map(str, dtypes))}")

    def result_type(self, dtype: DType, attributes: Sequence[Any]) -> DType:
        """For its first operand's type, and its attributes' values in their order."""
        return dtype

    def precondition(self, problem: "Problem") -> "Precondition | None":
        """What a run has to check of its operands' values."""
        return None

    def flops(self, problem: "Problem") -> int:
        return 0

    def terms(self, problem: "Problem") -> int:
        """How many values are summed for one output: rounding error grows with it."""
        return 1

    def measures(self, problem: "Problem") -> tuple[float, ...]:
        """The positive numbers in which two problems should be close, on a log scale, to share a configuration."""
        first, result = problem.operands[0], problem.result
        channels = first[1] if len(first) == 4 else first[-1] if first else 1
        outputs = result[problem.channel_axis] if result else 1
        return math.prod(result) / outputs, outputs, channels, self.terms(problem)

    def suited(self, problem: "Problem", operands: Sequence[Array]) -> Sequence[Array]:
        """Random operands, changed where they would make the result ill-conditioned."""
        return operands

    def reference(self, problem: "Problem", *operands: Array) -> Array:
        raise NotImplementedError

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise InputError(f"{self.name} {message}; for example: {self.example}")

    def axis(self, axis: int, rank: int) -> int:
        self.require(-rank <= axis < rank, f"has no axis {axis} in a shape of {rank} axes")
        return axis % rank


class Elementwise(Operator):
    """An operator that can be fused into the store of another."""

    def apply(self, *values: Any) -> Array:
        """The result for the operands, followed by the attributes in their order."""
        raise NotImplementedError

    def apply_to(self, dtype: DType, *values: Any) -> Array:
        """The same for operands of this type. Floats may come in a wider one."""
        return self.apply(*values)


@dataclass(frozen=True)
class Precondition:
    """Every value of an operand lies between `first` and `last`, or with `inside` off, none does."""

    operand: int
    first: int
    last: int
    inside: bool
    fault: str
    """Follows the layer's name in the message."""

    def fails(self, values: Array) -> bool:
        if not are_fixed(self.first, self.last):
            return values.size > 0 and not (self.first <= int(values.min()) and int(values.max()) <= self.last)
        values = values.view(np.uint8) if values.dtype == bool else values
        return bool((((values >= self.first) & (values <= self.last)) != self.inside).any())


@dataclass(frozen=True)
class TailOp:
    """One elementwise step of a fused tail."""

    operator: Elementwise
    operand: Shape | None = None
    """The second operand's shape, with as many axes as the result."""
    parameters: tuple[Any, ...] = ()
    dtype: DType | None = None
    """The operand's, where that is narrower than the value's."""
    back: int = 0
    """In place of an operand: the value as it was this many steps before. A quantised x · gate(x) needs it."""

    def format(self, result: Shape, channel_axis: int) -> str:
        words = [self.operator.name, *map(format_number, self.parameters), *[f"@{self.back}"] * bool(self.back)]
        if self.operand is not None:
            short = {shape: name for name, shape in operand_shorthand(result, channel_axis).items()}
            words.append(short.get(self.operand) or format_shape(self.operand))
        return ":".join([*words, self.dtype.name] if self.dtype else words)

    def second(self, operands: Iterator[T], values: Sequence[T]) -> list[T]:
        """Its second operand, if it has one: the next of the tail's, or one of the values so far."""
        return [values[-1 - self.back]] if self.back else [] if self.operand is None else [next(operands)]


def operand_shorthand(result: Shape, channel_axis: int) -> dict[str, Shape]:
    """The usual operands of a link: a whole tensor, one value per channel, a scalar."""
    per_channel = tuple(size if axis == channel_axis else 1 for axis, size in enumerate(result))
    return {"t": result, "c": per_channel, "s": (1,) * len(result)}


@dataclass(frozen=True)
class Problem:
    """Made by `make_problem`, which checks it and brings it to canonical form."""

    operator: Operator
    shapes: tuple[Shape, ...]
    attributes: tuple[tuple[str, Any], ...] = ()
    post: tuple[TailOp, ...] = ()
    layout: tuple[Order, Order] | None = None
    """How the first operand and the result are stored, where that is not the operator's usual way."""
    dtypes: tuple[DType, ...] = ()
    """Of its own operands; none if they are all fp32."""
    structure: Any = field(default=None, compare=False, repr=False)
    """Where the values of sparse operands lie. It is no part of the key, whose attributes describe it."""
    arithmetic: str = ""
    """One of `ops.formats.FORMATS`, which a kernel may round the factors of a product to. Its tensors stay fp32."""

    def __getitem__(self, attribute: str) -> Any:
        return self._attributes[attribute]

    def __str__(self) -> str:
        return self.text

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        return dict(self.attributes)

    @cached_property
    def op(self) -> str:
        return self.operator.name

    @property
    def falls_back(self) -> bool:
        """Whether another framework runs it."""
        return self.op == "fallback"

    @cached_property
    def result(self) -> Shape:
        return self.operator.result(self)

    @cached_property
    def is_open(self) -> bool:
        """Whether any of its sizes is known only at run time."""
        values = (value if isinstance(value, tuple) else (value,) for _, value in self.attributes)
        return not all(are_fixed(*sizes) for sizes in (*self.shapes, self.result, *values))

    @property
    def typical(self) -> "Problem":
        scopes = (size.scope for shape in (*self.shapes, self.result) for size in shape if isinstance(size, Dim))
        return next((self.at(scope.typical) for scope in scopes), self)

    def at(self, sizes: Sizes) -> "Problem":
        """With these values for its axes. Raises InputError if it cannot have them."""
        if not self.is_open:
            return self

        def fixed(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(fixed, value))
            return value.at(sizes) if hasattr(value, "at") else at(value, sizes)

        attributes = {name: fixed(value) for name, value in self.attributes}
        shapes = self.operator.canonical(fixed(self.shapes), attributes)
        post = tuple(replace(link, operand=fixed(link.operand)) for link in self.post)
        problem = replace(self, shapes=shapes, attributes=tuple(attributes.items()), post=post)
        self.operator.require(all(typical(size) >= 0 for size in problem.result), "cannot have these sizes")
        return problem

    @cached_property
    def own_operands(self) -> tuple[Shape, ...]:
        return self.operator.operands(self)

    @cached_property
    def operands(self) -> tuple[Shape, ...]:
        """The operator's own operands, then those of the tail."""
        return self.own_operands + tuple(link.operand for link in self.post if link.operand is not None)

    @cached_property
    def dtype(self) -> DType:
        """Of its first operand."""
        return self.dtypes[0] if self.dtypes else FP32

    @cached_property
    def step_types(self) -> tuple[DType, ...]:
        """Of the operator's own result, and of that of each step of the tail."""
        found = [self.operator.result_type(self.dtype, [value for _, value in self.attributes])]
        for link in self.post:
            found.append(link.operator.result_type(found[-1], link.parameters))
        return tuple(found)

    @property
    def result_type(self) -> DType:
        return self.step_types[-1]

    @property
    def operand_types(self) -> tuple[DType, ...]:
        steps = zip(self.post, self.step_types, strict=False)
        tail = (link.dtype or dtype for link, dtype in steps if link.operand is not None)
        return (*(self.dtypes or [FP32] * len(self.own_operands)), *tail)

    @cached_property
    def is_fp32(self) -> bool:
        """Whether all its tensors are, and every step between them."""
        return not self.dtypes and {*self.step_types, *self.operand_types} == {FP32}

    @property
    def weights(self) -> tuple[int, ...]:
        """The operands that are constants in a network. They follow the first. A batched product has none."""
        return self.operator.weights[: len(self.own_operands) - 1] if len(self.shapes) == 1 else ()

    @property
    def channel_axis(self) -> int:
        return 1 if len(self.result) == 4 else len(self.result) - 1

    @property
    def flops(self) -> int:
        """Twice the multiply-adds of products and convolutions, the figure that papers and peers quote."""
        return self.operator.flops(self)

    @property
    def bytes(self) -> int:
        tensors = zip((*self.operands, self.result), (*self.operand_types, self.result_type), strict=True)
        return sum(math.prod(shape) * dtype.bytes for shape, dtype in tensors)

    @property
    def orders(self) -> tuple[Order, Order]:
        return self.layout or self._usual_orders()

    def _usual_orders(self) -> tuple[Order, Order]:
        first, result = (
            CHANNELS_LAST if len(shape) == 4 and not self.operator.plain else plain_order(len(shape))
            for shape in (self.operands[0], self.result)
        )
        return first, result

    def stored_as(self, first: Order, result: Order) -> "Problem":
        return replace(self, layout=None if (first, result) == self._usual_orders() else (first, result))

    @cached_property
    def bare(self) -> "Problem":
        """The same problem with no fused tail, in the usual layout."""
        return replace(self, post=(), layout=None)

    @cached_property
    def shape_text(self) -> str:
        """Everything but the operator's name, as `--shape` and `choose` take it."""
        words = [format_shape(shape) for shape in self.shapes]
        for name, value in self.attributes:
            attribute = self.operator.attributes[name]
            if value != attribute.default:
                words.append(f"{name}={attribute.format(value)}")
        if self.dtypes:
            # One type stands for the usual operands, so not for a zero point.
            is_usual = self.dtypes == self.dtypes[:1] * len(replace(self, dtypes=()).own_operands)
            words.append("dtype=" + ",".join(map(str, self.dtypes[:1] if is_usual else self.dtypes)))
        if self.arithmetic:
            words.append(f"arithmetic={self.arithmetic}")
        if self.post:
            words.append("post=" + ",".join(link.format(self.result, self.channel_axis) for link in self.post))
        if self.layout:
            words.append("layout=" + ",".join(map(format_order, self.layout)))
        return " ".join(words)

    @cached_property
    def text(self) -> str:
        return f"{self.op} {self.shape_text}"

    def reference(self, *operands: Array) -> Array:
        """The result by numpy, in the precision of the operands."""
        own = len(self.own_operands)
        with np.errstate(all="ignore"):
            return self.apply_tail(self.operator.reference(self, *operands[:own]), operands[own:])

    def apply_tail(self, value: Array, operands: Sequence[Array]) -> Array:
        rest, values = iter(operands), self.history(value)
        for link, dtype in zip(self.post, self.step_types, strict=False):
            values.append(link.operator.apply_to(dtype, values[-1], *link.second(rest, values), *link.parameters))
        return np.asarray(values[-1])

    def history(self, value: T) -> deque[T]:
        """For the values of the tail's steps. It keeps no more of them than a step looks back at."""
        return deque([value], 1 + max((link.back for link in self.post), default=0))
