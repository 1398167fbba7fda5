"""An operator that a user defines: its shapes, its attributes and its reference."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from autotune.backends.device import digest
from autotune.custom.signature import Signature, checked_variable, value_of
from autotune.errors import InputError
from autotune.families.python import described
from autotune.memo import cached_property
from autotune.ops import Array, Problem, Shape, format_shape
from autotune.ops.attributes import Attribute, flag, integer, real
from autotune.ops.problem import Operator

MOST_TERMS = 1 << 14  # the tolerance of a longer sum would hide a term that is left out
_TAKEN = ("post", "layout", "resident", "op", "shape")  # by `choose`


class Reference(Protocol):
    """It is sent to worker processes."""

    @property
    def digest(self) -> str: ...

    def __call__(self, operands: Sequence[Array], attributes: Mapping[str, Any], sizes: Mapping[str, int]) -> Any: ...


def checked_attribute(name: str, default: object) -> Attribute:
    if checked_variable(name) in _TAKEN:
        raise InputError(f"{name!r} has a meaning of its own in `choose`; choose another name")
    if isinstance(default, bool):
        return flag(default)
    if isinstance(default, int):
        return integer(default, least=None)
    if isinstance(default, float) and not math.isnan(default):
        return real(default)
    raise InputError(f"the attribute {name} has the default {default!r:.40}; give it a number or a bool")


def checked_range(given: object) -> tuple[float, float]:
    match given:
        case [int(low) | float(low), int(high) | float(high)] if -1e30 < low < high < 1e30:
            return float(low), float(high)
    raise InputError(f"{given!r:.40} is not a range; give the lower bound and the upper, such as [0.1, 10]")


@dataclass(frozen=True)
class Definition:
    name: str
    signature: Signature
    reference: Reference
    defaults: tuple[tuple[str, Any], ...] = ()
    """Of its attributes."""
    ranges: tuple[tuple[int, float, float], ...] = ()
    """The inputs whose random values must lie between two bounds, by position."""
    flops: str = ""
    example: Shape = field(default=(), compare=False)


class AddedOperator(Operator):
    """A problem's shape is its sizes. Those of one definition are equal, in whichever process they were made."""

    plain = True
    takes = "fp32"
    takes_tail = False
    added = True

    def __init__(self, definition: Definition) -> None:
        self.name, self.definition, self.signature = definition.name, definition, definition.signature
        self.attributes = {name: checked_attribute(name, default) for name, default in definition.defaults}
        self.example = format_shape(definition.example or (256,) * len(self.signature.sizes))

    def __reduce__(self) -> tuple[Any, ...]:
        return AddedOperator, (self.definition,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AddedOperator) and self.definition == other.definition

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def digest(self) -> str:
        """Changes with what its kernels are checked against."""
        own = self.definition
        return digest(own.signature.sizes, own.signature, own.reference.digest, own.defaults, own.ranges)

    def sizes(self, problem: Problem) -> dict[str, int]:
        return dict(zip(self.signature.sizes, problem.shapes[0], strict=True))

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        signature, wanted = self.signature, f"takes the shape {' x '.join(self.signature.sizes)}"
        if len(shapes) > 1:
            shapes, _ = self.given(shapes)
        self.require(len(shapes[0]) == len(signature.sizes), wanted)
        self.require(max(shapes[0]) < 2**31, "takes sizes below 2^31")
        tensors = signature.shapes(dict(zip(signature.sizes, shapes[0], strict=True)))
        self.require(all(size > 0 for shape in tensors for size in shape), f"has an empty tensor in {signature}")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        sizes = self.signature.match(operands) if len(operands) == len(self.signature.inputs) else None
        self.require(sizes, f"takes operands of the shapes {str(self.signature).partition('->')[0]}")
        return (tuple((sizes or {}).values()),), {}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return self.signature.shapes(self.sizes(problem))[:-1]

    def result(self, problem: Problem) -> Shape:
        return self.signature.shapes(self.sizes(problem))[-1]

    def terms(self, problem: Problem) -> int:
        return min(math.prod(map(self.sizes(problem).__getitem__, self.signature.summed)), MOST_TERMS)

    def flops(self, problem: Problem) -> int:
        """Unless it is given: a multiply-add for each combination of the sizes, but no more than a product has."""
        if self.definition.flops:
            return max(value_of(self.definition.flops, self.sizes(problem)), 0)
        return 2 * min(math.prod(problem.shapes[0]), int((problem.bytes / 4) ** 1.5))

    def measures(self, problem: Problem) -> tuple[float, ...]:
        return problem.shapes[0]

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        generator, changed = np.random.default_rng(0), list(operands)
        for index, low, high in self.definition.ranges:
            changed[index] = np.asarray(generator.uniform(low, high, operands[index].shape), np.float32)
        return changed

    def reference(self, problem: Problem, *operands: Array) -> Array:
        copies = [np.array(operand) for operand in operands]  # it may work in place
        try:
            result = np.asarray(self.definition.reference(copies, dict(problem.attributes), self.sizes(problem)))
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"the reference of {self.name} raised {described(error)}; correct it") from error
        if result.dtype.kind not in "fiub":
            raise InputError(f"the reference of {self.name} returned no real numbers; make it return its result")
        if [size for size in result.shape if size > 1] != [size for size in problem.result if size > 1]:
            shapes = f"{format_shape(result.shape)}, not {format_shape(problem.result)}"
            raise InputError(f"the reference of {self.name} returned the shape {shapes}; make the two agree")
        return result.reshape(problem.result).astype(operands[0].dtype, copy=False)
