"""Sizes that are known only when a model runs: polynomials of its open axes, which stand in shapes in place of ints.

Code that was written for ints works on them, under three rules:

    a == b, bool(a)   compare the expressions. A size that only happens to be 1 is not 1, so no special case takes it.
    a < b, min(a, b)  answer as at the typical sizes, and leave that answer as a guard, which each run checks.
    int(a), range(a)  raise FixedSizeError.

`least` and `most` stand for `min` and `max` where both answers have to be served.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from autotune.errors import AutotuneError

QUOTE = "`"
"""Around an open size as text. It is in no valid C."""
_LARGE = 1 << 10
_REMEMBERED = 2048

Sizes = Mapping[str, int]
"""A value for each axis, by its name."""
Monomial = tuple["Atom", ...]


class FixedSizeError(AutotuneError):
    """Something cannot be expressed with open sizes."""


class Scope:
    """The axes of one reading of a model, and what has been assumed of them."""

    def __init__(self) -> None:
        self.typical: dict[str, int] = {}
        self.guards: dict[int, None] = {}
        """Expressions that must not be negative, in the order in which they came."""
        self.batches: set[str] = set()
        """The names of the axes that an input begins with."""
        self.read: dict[str, int] = {}
        """The sizes that a run reads from tensors, in that order, each by its name."""
        self.fixed: dict[int, int] = {}
        """Quotients that the model needs at one value, which several lengths of their axis give."""
        self.sum, self.product = lru_cache(_REMEMBERED)(_added), lru_cache(_REMEMBERED)(_multiplied)
        """A model works out the same few sizes again and again."""
        self._atoms: dict[object, Atom] = {}

    def axis(self, name: str, stage: int = 0) -> int:
        return self.atom("axis", (), name, stage)

    def atom(self, kind: "Kind", operands: tuple[int, ...], name: str = "", stage: int = 0) -> int:
        if (key := (kind, operands, name)) not in self._atoms:
            self._atoms[key] = Atom(self, len(self._atoms), kind, operands, name, stage)
        size = Dim({(self._atoms[key],): 1})
        if (value := self.fixed.get(size)) is None:
            return size
        self.guards |= dict.fromkeys((size - value, value - size))
        return value

    @contextmanager
    def apart(self, sizes: Sizes) -> Iterator[dict[int, None]]:
        """Comparisons inside answer as at these sizes, and their guards go to the dictionary that it gives."""
        before = self.typical, self.guards
        self.typical, self.guards = {**self.typical, **sizes}, {}
        try:
            yield self.guards
        finally:
            self.typical, self.guards = before

    def equate(self, difference: "Dim") -> None:
        """Hears of an expression that the model needs to be 0."""

    def prefer(self, expression: "Dim") -> None:
        """Hears of one that is negative only at unlikely sizes."""


Kind = Literal["axis", "quotient", "positive part"]


class Atom:
    """A factor that is no sum or product. A quotient is rounded down."""

    def __init__(self, scope: Scope, rank: int, kind: Kind, operands: tuple[int, ...], name: str, stage: int) -> None:
        self.scope, self.rank, self.kind, self.operands, self.name = scope, rank, kind, operands, name
        self.stage = max(stage, stage_of(*operands))
        """How many sizes a run has to read from tensors before it knows this one."""
        self.weight: int = 1 + weight_of(*operands)
        """The atoms that its text has."""
        self.is_natural = kind != "quotient" or all(map(is_natural, operands))

    def at(self, sizes: Sizes) -> int:
        if self.kind == "axis":
            return sizes[self.name] if self.name in sizes else Dim({(self,): 1})
        first, *others = (at(operand, sizes) for operand in self.operands)
        return (first // others[0] if others[0] else 0) if others else most(first, 0)

    def __str__(self) -> str:
        texts = [f"({_text(x)})" if isinstance(x, Dim) and len(x.terms) > 1 else _text(x) for x in self.operands]
        return self.name or (f"({'/'.join(texts)})" if self.kind == "quotient" else f"max({texts[0]},0)")


class Dim(int if TYPE_CHECKING else object):  # type: ignore[misc]
    __slots__ = ("_hash", "scope", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))
        self.scope: Scope = next(filter(None, terms))[0].scope

    if TYPE_CHECKING:

        def __new__(cls, terms: dict[Monomial, int]) -> "Dim": ...

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __repr__(self) -> str:
        return f"{QUOTE}{_text(self)}{QUOTE}"

    def __add__(self, other: Any) -> int:
        return self.scope.sum(self, other) if type(other) in _SIZES else _with_any(operator.add, self, other)

    def __mul__(self, other: Any) -> int:
        return self.scope.product(self, other) if type(other) in _SIZES else _with_any(operator.mul, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return most(self, -self)

    def __sub__(self, other: Any) -> int:
        return self + -other

    def __rsub__(self, other: Any) -> int:
        return -self + other

    def __floordiv__(self, other: Any) -> int:
        return _with_any(_quotient, self, other)

    def __rfloordiv__(self, other: Any) -> int:
        return _with_any(lambda a, b: _quotient(b, a), self, other)

    def __mod__(self, other: Any) -> int:
        return self - self // other * other

    def __rmod__(self, other: Any) -> int:
        return other - other // self * self

    def __ge__(self, other: Any) -> bool:
        return other < 0 if isinstance(other, float) and math.isinf(other) else _is_not_negative(self - other)

    def __le__(self, other: Any) -> bool:
        return other > 0 if isinstance(other, float) and math.isinf(other) else _is_not_negative(other - self)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def _refuse(self, *_: Any) -> Any:
        raise FixedSizeError(f"it needs {self} as a number")

    __int__ = __index__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = __or__ = __and__ = _refuse


_SIZES = (int, Dim)
_RANK = operator.attrgetter("rank")


def whole(value: Any) -> int:
    """`operator.index`, which lets an open size pass."""
    return value if isinstance(value, Dim) else operator.index(value)


def _with_any(operation: Callable[[int, int], int], size: Dim, other: Any) -> Any:
    """An array or a sequence does the arithmetic itself."""
    if hasattr(other, "__len__"):
        return NotImplemented
    if not hasattr(other, "__index__"):
        raise FixedSizeError("it mixes an open size with a fraction")
    return operation(size, whole(other))


def _terms(size: int) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Dim) else {(): size}


def _added(size: Dim, other: int) -> int:
    terms = dict(size.terms)
    for monomial, factor in _terms(other).items():
        terms[monomial] = terms.get(monomial, 0) + factor
    return _sum(terms)


def _multiplied(size: Dim, other: int) -> int:
    terms: dict[Monomial, int] = {}
    for (left, a), (right, b) in itertools.product(size.terms.items(), _terms(other).items()):
        monomial = tuple(sorted(left + right, key=_RANK))
        terms[monomial] = terms.get(monomial, 0) + a * b
    return _sum(terms)


def _sum(terms: dict[Monomial, int]) -> int:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _leading(size: int) -> tuple[Monomial, int]:
    return max(_terms(size).items(), key=lambda term: (len(term[0]), [-atom.rank for atom in term[0]]))


def exact_quotient(dividend: int, divisor: int) -> int | None:
    """By long division. None if that leaves a remainder."""
    quotient, (below, denominator) = 0, _leading(divisor)
    while dividend:
        above, numerator = _leading(dividend)
        if numerator % denominator or any(above.count(atom) < below.count(atom) for atom in below):
            return None
        left = list(above)
        for atom in below:
            left.remove(atom)
        term = _sum({tuple(left): numerator // denominator})
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def _quotient(dividend: int, divisor: int) -> int:
    """In one form for equal values, as far as windows and strides go: (n // 2 + 1) // 2 is (n + 2) // 4."""
    if isinstance(divisor, Dim):
        exact = exact_quotient(dividend, divisor)
        return divisor.scope.atom("quotient", (dividend, divisor)) if exact is None else exact
    if divisor < 0:
        return -dividend // -divisor
    assert isinstance(dividend, Dim)
    if _leading(dividend)[1] < 0:  # as in rounding up
        return -((divisor - 1 - dividend) // divisor)
    multiples = _sum({monomial: factor // divisor for monomial, factor in dividend.terms.items()})
    rest = dividend - multiples * divisor
    if not isinstance(rest, Dim):
        return multiples
    if (common := math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))) > 1:
        reduced = _sum({monomial: factor // common for monomial, factor in rest.terms.items()})
        return multiples + reduced // (divisor // common)
    for monomial, factor in rest.terms.items():
        if factor == len(monomial) == 1 and monomial[0].kind == "quotient" and type(monomial[0].operands[1]) is int:
            inner, first = monomial[0].operands
            return multiples + (inner + (rest - Dim({monomial: 1})) * first) // (first * divisor)
    return multiples + rest.scope.atom("quotient", (rest, divisor))


def is_natural(size: int) -> bool:
    """Whether its form alone shows that it is never negative."""
    if not isinstance(size, Dim):
        return size >= 0
    return all(factor > 0 and all(atom.is_natural for atom in monomial) for monomial, factor in size.terms.items())


def _is_surely_natural(size: int) -> bool:
    """Also by what a quotient can lose to its rounding: 2 * ((n + 1) // 2) - n is."""
    if not isinstance(size, Dim) or is_natural(size):
        return is_natural(size)
    alone = (monomial[0] for monomial in size.terms if len(monomial) == 1 and monomial[0].kind == "quotient")
    if not (atom := max(alone, key=_RANK, default=None)) or isinstance(divisor := atom.operands[1], Dim):
        return False
    factor = size.terms[atom,]
    bound = factor * (atom.operands[0] - (divisor - 1) * (factor > 0))
    return _is_surely_natural((size - factor * Dim({(atom,): 1})) * divisor + bound + divisor - 1)


def _is_not_negative(size: int) -> bool:
    if isinstance(size, Dim) and size in size.scope.guards and typical(size) >= 0:
        return True
    if (is_sure := _is_surely_natural(size)) or not isinstance(size, Dim) or _is_surely_natural(-1 - size):
        return is_sure
    answer = typical(size) >= 0
    size.scope.guards[size if answer else -1 - size] = None
    return answer


def most(a: int, b: int) -> int:
    is_first = _is_surely_natural(difference := a - b)
    if is_first or not isinstance(difference, Dim) or _is_surely_natural(-difference):
        return a if is_first else b
    if _leading(difference)[1] < 0:
        return a + difference.scope.atom("positive part", (-difference,))
    return b + difference.scope.atom("positive part", (difference,))


def least(a: int, b: int) -> int:
    return a + b - most(a, b)


def at(size: int, sizes: Sizes) -> int:
    """With these values, or expressions, for some of its axes or all."""
    if not isinstance(size, Dim):
        return size
    total = 0
    for monomial, factor in size.terms.items():
        for atom in monomial:
            factor = factor * atom.at(sizes)
        total = total + factor
    return total


def typical(size: int) -> int:
    """For a choice that is right either way."""
    return at(size, size.scope.typical) if isinstance(size, Dim) else size


def magnitude(size: int) -> int:
    """With every axis long, for putting sizes or strides in order."""
    return at(size, dict.fromkeys(size.scope.typical, _LARGE)) if isinstance(size, Dim) else size


def axes_in(*sizes: int) -> list[Atom]:
    atoms = (atom for size in sizes if isinstance(size, Dim) for monomial in size.terms for atom in monomial)
    return list(dict.fromkeys(axis for atom in atoms for axis in ([atom] if atom.name else axes_in(*atom.operands))))


def stage_of(*sizes: int) -> int:
    stages = (atom.stage for size in sizes if isinstance(size, Dim) for monomial in size.terms for atom in monomial)
    return max(stages, default=0)


def weight_of(*sizes: int) -> int:
    return sum(atom.weight for size in sizes if isinstance(size, Dim) for monomial in size.terms for atom in monomial)


def are_fixed(*sizes: object) -> bool:
    return Dim not in map(type, sizes)


def agree(a: int, b: int) -> bool:
    """Whether two sizes that a model needs equal are so. Its reading may start again, with one put for the other."""
    if a != b and isinstance(difference := a - b, Dim):
        difference.scope.equate(difference)
    return a == b


def is_likely(lesser: int, greater: int) -> bool:
    """`lesser <= greater`. Where the typical sizes are guesses, the reading may start again with better ones."""
    if isinstance(difference := greater - lesser, Dim) and typical(difference) < 0:
        difference.scope.prefer(difference)
    return lesser <= greater


def _text(size: int) -> str:
    if not isinstance(size, Dim):
        return str(size)
    text = ""
    for monomial, factor in sorted(size.terms.items(), key=lambda term: (-len(term[0]), [*map(_RANK, term[0])])):
        factors = [str(abs(factor))] * (abs(factor) > 1 or not monomial) + [*map(str, monomial)]
        text += "+-"[factor < 0] + "*".join(factors)
    return text.removeprefix("+")


def places_of_axes(shapes: Sequence[Sequence[int]]) -> list[tuple[str, int, int, int]]:
    """For each axis: its name, the first of these shapes that gives its value, the place there, and the divisor."""
    found: dict[str, tuple[int, int, int]] = {}
    for number, shape in enumerate(shapes):
        for place, line in enumerate(map(as_line, shape)):
            if line:
                found.setdefault(line[0].name, (number, place, line[1]))
    return [(name, *where) for name, where in found.items()]


def axes_of(shapes: Sequence[Sequence[int]], fixed: Sequence[Sequence[int]]) -> dict[str, int]:
    """The values at which open shapes are these fixed ones, if any are."""
    return {name: fixed[number][place] // divisor for name, number, place, divisor in places_of_axes(shapes)}


def as_line(size: int) -> tuple[Atom, int] | None:
    """The axis and the factor, if it is `factor * axis + rest`, with a rest from 0 to below the factor."""
    terms = [term for term in size.terms.items() if term[0]] if isinstance(size, Dim) else []
    if len(terms) != 1 or len(terms[0][0]) > 1 or not terms[0][0][0].name:
        return None
    ((axis,), factor), rest = terms[0], size - Dim(dict(terms))
    return (axis, factor) if 0 <= rest < factor else None
