"""Evaluates the size expressions of Reshape, Crop and Interp, such as `-1,*(0h,2),+(1c,2)`."""

import math
import operator
import re
from collections.abc import Callable, Sequence

from autotune.models.converters import UnsupportedError
from autotune.models.wiring import quoted
from autotune.ops import Shape

_FUNCTIONS: dict[str, tuple[int, Callable[..., float]]] = {
    "+": (2, operator.add),
    "-": (2, operator.sub),
    "*": (2, operator.mul),
    "/": (2, operator.truediv),
    "//": (2, operator.floordiv),
    "max": (2, max),
    "min": (2, min),
    "pow": (2, math.pow),
    "fmod": (2, math.fmod),
    "remainder": (2, operator.mod),
    "trunc": (1, math.trunc),
    "ceil": (1, math.ceil),
    "floor": (1, math.floor),
    "round": (1, lambda x: math.copysign(math.floor(abs(x) + 0.5), x)),
    "abs": (1, abs),
    "neg": (1, operator.neg),
    "square": (1, lambda x: x * x),
    "sqrt": (1, math.sqrt),
    "rsqrt": (1, lambda x: 1 / math.sqrt(x)),
    "reciprocal": (1, lambda x: 1 / x),
}


def extent(shape: Shape, letter: str) -> int:
    """A blob's size by ncnn's name for the axis. It is 1 along an axis that the blob does not have."""
    return dict(zip(letters(shape), shape, strict=True)).get(letter, 1)


def letters(shape: Shape) -> str:
    return ("n", "nw", "nhw", "nchw", "ncdhw")[len(shape) - 1]


def evaluate(text: str, shapes: Sequence[Shape]) -> list[int]:
    """Every function comes before its arguments and has a fixed number of them, so brackets add nothing."""
    stack: list[float] = []
    for word in reversed(re.findall(r"[^(),\s]+", text)):
        if word in _FUNCTIONS:
            arity, function = _FUNCTIONS[word]
            stack.append(float(function(*[stack.pop() for _ in range(arity)])))
        elif re.fullmatch(r"[0-9][whdcn]", word):
            stack.append(float(extent(shapes[int(word[0])], word[1])))
        elif word[0].isalpha():
            raise UnsupportedError(f"with {quoted(word)} in a size")
        else:
            stack.append(float(word))
    return [int(value) for value in reversed(stack)]
