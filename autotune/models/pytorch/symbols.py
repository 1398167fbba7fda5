"""Open sizes between torch, which has them as sympy's expressions, and our `Dim`s."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export._trace import _ignore_backend_decomps
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from autotune.ops import Shape
from autotune.ops.dims import FixedSizeError, agree, are_fixed, at, axes_in, least, most, typical

Values = Mapping[Any, int]
"""A size, open or not, for each of torch's symbols."""

_EXACT_DENOMINATOR = 1 << 16  # a product with such a fraction is not rounded in float64


def formula_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def size_of(formula: Any, values: Values) -> int:
    """Of a least or a greatest it takes the typical one, under a guard, so that equal sizes are equal expressions."""
    if formula.is_Integer or formula in values:
        return int(formula) if formula.is_Integer else values[formula]
    kind = type(formula).__name__
    if kind in ("FloorToInt", "CeilToInt", "TruncToInt"):
        above, below = _fraction(formula.args[0], values)
        return -(-above // below) if kind == "CeilToInt" or (kind == "TruncToInt" and above < 0) else above // below
    match kind, [size_of(part, values) for part in formula.args]:
        case "Add" | "Identity", terms:
            return sum(terms)
        case "Mul", factors:
            return math.prod(factors)
        case "Pow" | "PowByNatural", [base, int(exponent)] if exponent >= 0:
            return math.prod([base] * exponent)
        case "FloorDiv" | "CleanDiv", [above, below]:
            return above // below
        case "Mod" | "PythonMod", [above, below]:
            return above % below
        case "Min" | "Max", sizes:
            return min(sizes) if kind == "Min" else max(sizes)
    raise FixedSizeError(f"torch works out a size as {formula}")


def _fraction(formula: Any, values: Values) -> tuple[int, int]:
    """A float that torch makes of sizes, where that is exact."""
    match type(formula).__name__, formula.args:
        case "IntTrueDiv", [above, below]:
            return size_of(above, values), size_of(below, values)
        case "ToFloat", [whole]:
            return size_of(whole, values), 1
        case "Mul", [factor, other] if factor.is_Float and type(other).__name__ == "ToFloat":
            above, below = float(factor).as_integer_ratio()
            if below <= _EXACT_DENOMINATOR:
                return above * size_of(other.args[0], values), below
    raise FixedSizeError(f"torch works out a size from {formula}")


def _margin(condition: Any, values: Values) -> int:
    """Negative where it does not hold."""
    if condition in (sympy.true, sympy.false):
        return 0 if condition else -1
    if isinstance(condition, sympy.And | sympy.Or | sympy.Not):
        parts = [_margin(part, values) for part in condition.args]
        return reduce(least if isinstance(condition, sympy.And) else most, parts) if parts[1:] else -1 - parts[0]
    if not isinstance(condition, sympy.Rel):
        raise FixedSizeError(f"torch assumes that {condition}")
    excess = size_of(condition.lhs, values) - size_of(condition.rhs, values)
    if condition.rel_op in ("==", "!="):
        return -abs(excess) if condition.rel_op == "==" else abs(excess) - 1
    return (excess if ">" in condition.rel_op else -excess) - ("=" not in condition.rel_op)


def assume(conditions: Iterable[Any], values: Values) -> bool:
    """Whether they hold. Open sizes are bound to one another by those that are equations, and guarded by the rest."""
    for condition in conditions:
        if isinstance(condition, sympy.Eq):
            agree(size_of(condition.lhs, values), size_of(condition.rhs, values))
        if _margin(condition, values) < 0:
            return False
    return True


def conditions_in(environment: Any, symbols: Iterable[Any]) -> list[Any]:
    """What torch has assumed of these symbols alone. Others stand for strides, or for sizes that depend on the data."""
    own, found = set(symbols), []
    for guard in environment.guards:
        found += [guard.expr, environment.replace(guard.expr)]
    for symbol in own:
        bounds = environment.var_to_range[symbol]
        found += [sympy.Ge(symbol, bounds.lower)] if bounds.lower.is_Integer else []
        found += [sympy.Le(symbol, bounds.upper)] if bounds.upper.is_Integer else []
    return [condition for condition in dict.fromkeys(found) if condition.free_symbols <= own]


class Symbols:
    """The fake tensors of one reading, with a symbol for each axis of these shapes.

    Torch takes no symbol for 0 or 1. An axis of that size keeps it in this reading, and the others get a guard."""

    def __init__(self, shapes: Iterable[Shape] = ()) -> None:
        self._environment = ShapeEnv()
        self._mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=self._environment, static_shapes=True)
        self._in_torch, self._values = dict[str, Any](), dict[Any, int]()
        for number, axis in enumerate(axes_in(*(size for shape in shapes for size in shape))):
            if (usual := typical(size := axis.at({}))) < 2:
                agree(size, usual)
            symbol = self._environment.create_symbol(usual, ConstantSource(f"axis_{number}"), DimDynamic.DYNAMIC)
            self._in_torch[axis.name] = self._environment.create_symintnode(symbol, hint=usual)
            self._values[symbol] = size

    @property
    def are_open(self) -> bool:
        return bool(self._values)

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Only its rules in Python keep sizes open. Choosing a library for a layer would add needless guards."""
        with ExitStack() as stack, self._mode:
            for context in (enable_python_dispatcher, _ignore_backend_decomps) * self.are_open:
                stack.enter_context(context())
            yield

    def size(self, size: Any) -> int:
        return size if isinstance(size, int) else size_of(formula_of(size), self._values)

    def shape(self, example: Any) -> Shape:
        return tuple(map(self.size, example.shape))

    def blank(self, shape: Shape, dtype: Any, like: Any = None) -> Any:
        """Contiguous, or with the strides of a tensor that has the typical size."""
        sizes = [at(size, self._in_torch) for size in shape]
        with torch.inference_mode(False), self._mode:
            if like is None:
                return torch.empty(sizes, dtype=dtype, device="cpu")
            strides = like.stride() if are_fixed(*shape) else _strides_like(like, sizes)
            return torch.empty_strided(sizes, strides, dtype=dtype, device="cpu")

    def add_guards(self) -> None:
        """For all that torch has assumed so far."""
        for symbol, size in self._values.items():
            if self._environment.replace(symbol).is_Integer:
                raise FixedSizeError(f"torch works out its shapes for one value of {size}")
        if not assume(conditions_in(self._environment, self._values), self._values):
            raise FixedSizeError("torch has assumed what does not hold of its sizes")


def _strides_like(tensor: Any, sizes: Sequence[Any]) -> list[Any]:
    """In the same order, and with a gap wherever it has one."""
    strides, step, actual = [0] * len(sizes), 1, 1
    for axis in sorted(range(len(sizes)), key=lambda axis: (tensor.stride(axis), tensor.shape[axis] > 1, -axis)):
        if tensor.shape[axis] <= 1:
            strides[axis] = step
        elif tensor.stride(axis):
            strides[axis] = step + (tensor.stride(axis) != actual)
            step, actual = strides[axis] * sizes[axis], tensor.stride(axis) * tensor.shape[axis]
    return strides
