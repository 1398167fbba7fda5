"""Shapes and axis orders, as values and as text."""

import math
import re
from collections.abc import Iterable, Mapping

from autotune.errors import InputError
from autotune.ops.dims import Dim, FixedSizeError, agree, typical, weight_of, whole

Shape = tuple[int, ...]
"""In a model that is read with its axes open, a size may be a `Dim`."""
Order = tuple[int, ...]
"""The axes of a tensor from the slowest in memory to the fastest."""

CHANNELS_LAST: Order = (0, 2, 3, 1)
MAX_RANK = 8
_MOST_ATOMS = 200
MAX_ELEMENTS = 2**30  # 4 GiB of fp32; kernels index with 32-bit integers


def parse_shape(shape: str | Iterable[int], least: int = 1) -> Shape:
    """Read `1x3x224x224`, `1,3,224,224`, `[1, 3, 224, 224]` or a sequence of integers."""
    try:
        if isinstance(shape, str):
            text = shape.strip().lower()
            if text[:1] + text[-1:] in ("[]", "()"):
                text = text[1:-1].rstrip(", ")
            sizes = () if text == "scalar" else tuple(int(part) for part in re.split(r"[x×,]", text))
        else:
            sizes = tuple(map(whole, shape))
    except (TypeError, ValueError):
        raise InputError(f"malformed shape {shape!r}; write whole numbers, such as 1x3x224x224") from None
    if any(size < least for size in sizes if not isinstance(size, Dim)):
        raise InputError(f"malformed shape {shape!r}; every size must be at least {least}")
    return sizes


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def check_size(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise InputError(f"shape {format_shape(shape)} has more than the limit of {MAX_RANK} axes; merge some")
    if isinstance(size := math.prod(shape), Dim) and weight_of(*shape) > _MOST_ATOMS:
        raise FixedSizeError("the expressions of its sizes grow with each layer")
    if size > MAX_ELEMENTS:
        raise InputError(f"shape {format_shape(shape)} is past the limit of 2^30 elements; use a smaller size")


def volume(shapes: Mapping[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*(align(shape, rank) for shape in shapes), strict=True):
        distinct = [size for size in dict.fromkeys(sizes) if size != 1]
        if len(distinct) > 1:
            agree(*distinct[:2])
            for size in (size for size in distinct if typical(size) == 1):
                agree(size, 1)
            raise InputError(f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast; make them agree")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


def are_alike(first: Shape, second: Shape) -> bool:
    """Of shapes that have to be equal."""
    return first == second or (len(first) == len(second) and all(map(agree, first, second)))


def align(shape: Shape, rank: int) -> Shape:
    """The shape with leading ones, as broadcasting sees it."""
    return (1,) * (rank - len(shape)) + shape


def plain_order(rank: int) -> Order:
    return tuple(range(rank))


def _letters(rank: int) -> str:
    return "nchw" if rank == 4 else "abcdefgh"[:rank]


def format_order(order: Order) -> str:
    return "".join(_letters(len(order))[axis] for axis in order)


def parse_order(text: str, rank: int) -> Order:
    letters = _letters(rank)
    if sorted(text) != sorted(letters):
        raise InputError(f"malformed layout {text!r}; write the letters {letters} in the order of storage")
    return tuple(letters.index(letter) for letter in text)
