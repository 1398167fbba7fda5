"""The shapes of an operator's tensors, as expressions in its named sizes."""

import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.families.constraints import Constraint, parse_constraint
from autotune.ops import Shape
from autotune.ops.shapes import MAX_RANK

LONGEST = 120  # characters, so that a constraint can hold the product of three
Axes = tuple[str, ...]

_NAME = re.compile(r"[A-Za-z_]\w{0,63}", re.ASCII)
_FUNCTIONS = ("min", "max", "ceil_div")
_SIGNATURE = re.compile(r"\s*(\(.*\))\s*->\s*(\(.*\))\s*", re.DOTALL)


def checked_name(name: object) -> str:
    """Names reach generated source, expressions and the cache's keys."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"{name!r:.70} is not a name; use up to 64 letters, digits and underscores")
    return name


def checked_variable(name: object) -> str:
    if keyword.iskeyword(checked_name(name)) or name in _FUNCTIONS:
        raise InputError(f"{name!r} has a meaning of its own in expressions; choose another name")
    return str(name)


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Constraint:
    return parse_constraint(text)


def names_in(text: str) -> frozenset[str]:
    return _parsed(text).names


def checked_expression(given: object, known: Collection[str]) -> str:
    """Whole-number arithmetic on the `known` names."""
    if type(given) not in (int, str) or len(text := " ".join(str(given).split())) > LONGEST:
        raise InputError(f"{given!r:.60} is not a short expression; write one such as `rows * 2`")
    try:
        names = names_in(text)
    except ValueError as error:
        raise InputError(f"bad expression {text!r}: {error}; use + - * // %, min, max and ceil_div") from None
    for name in sorted(names - set(known)):
        raise unknown_name("name", name, known)
    if re.search("['\"]", text):
        raise InputError(f"bad expression {text!r}: it holds text; use whole numbers")
    return text


def value_of(text: str, scope: Mapping[str, int]) -> int:
    """A division by zero gives 0, as it does in a constraint."""
    try:
        with np.errstate(all="ignore"):
            return int(_parsed(text).evaluate(scope))
    except ArithmeticError:
        raise InputError(f"{text!r} is past the limit of 64 bits; use smaller sizes") from None


def split_axes(text: str) -> list[str]:
    """`rows, min(a, b)` has two."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in (parts if parts[-1].strip() else parts[:-1])]


def checked_axes(text: str, sizes: Collection[str]) -> Axes:
    if len(axes := split_axes(text)) > MAX_RANK:
        raise InputError(f"it has more than the limit of {MAX_RANK} axes; merge some")
    return tuple(checked_expression(axis, sizes) for axis in axes)


@dataclass(frozen=True)
class Signature:
    sizes: tuple[str, ...]
    """In the order in which a problem's shape gives them."""
    inputs: tuple[Axes, ...]
    result: Axes

    @staticmethod
    def parse(text: object) -> "Signature":
        """As numpy writes a generalised ufunc's: `(m,k),(k,n)->(m,n)`. Sizes come in the order of their first use."""
        match = _SIGNATURE.fullmatch(text) if isinstance(text, str) and len(text) < 2000 else None
        tensors = [*split_axes(match[1]), match[2]] if match else []
        if not tensors or not all(tensor.startswith("(") and tensor.endswith(")") for tensor in tensors):
            raise InputError(f"malformed shapes {text!r:.70}; write them such as '(m,k),(k,n)->(m,n)'")
        words = re.findall(r"[A-Za-z_]\w*", str(text))
        sizes = tuple(checked_variable(word) for word in dict.fromkeys(words) if word not in _FUNCTIONS)
        if not sizes:
            raise InputError(f"the shapes {text!r} name no size; write them such as '(m,k),(k,n)->(m,n)'")
        *inputs, result = (checked_axes(tensor[1:-1], sizes) for tensor in tensors)
        return Signature(sizes, tuple(inputs), result)

    def __str__(self) -> str:
        *inputs, result = (f"({','.join(axes)})" for axes in (*self.inputs, self.result))
        return f"{','.join(inputs)}->{result}"

    def shapes(self, sizes: Mapping[str, int]) -> tuple[Shape, ...]:
        """Of the inputs, and then of the result."""
        return tuple(tuple(value_of(axis, sizes) for axis in axes) for axes in (*self.inputs, self.result))

    def match(self, shapes: Sequence[Shape]) -> dict[str, int] | None:
        """The sizes that give the inputs these shapes, and the result too where one follows them."""
        pairs = zip((*self.inputs, self.result), shapes, strict=False)
        found = {axis: size for axes, shape in pairs for axis, size in zip(axes, shape, strict=False)}
        if len(shapes) < len(self.inputs) or not found.keys() >= set(self.sizes):
            return None
        sizes = {name: found[name] for name in self.sizes}
        return sizes if self.shapes(sizes)[: len(shapes)] == tuple(shapes) else None

    @property
    def summed(self) -> list[str]:
        """The sizes that are no axis of the result."""
        return [name for name in self.sizes if not any(name in names_in(axis) for axis in self.result)]
