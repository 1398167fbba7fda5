"""Input shapes with several sizes, or a range of them, as the few sizes that stand for all."""

import math
import re
from collections.abc import Mapping
from itertools import product
from typing import Any

from autotune.errors import InputError
from autotune.ops import Shape, parse_shape

MOST_SIZES = 64

_RANGE = re.compile(r"\s*(\d{1,10})\s*(?:\.\.|:|-)\s*(\d{1,10})\s*")
_EXAMPLE = "such as 1x3x32x100..400 or 1x3x32x100,200,400"


def several_sizes(given: Any) -> list[Any]:
    """One value of `input_shapes` for each size. Inputs change together: the first sizes of all, then the second.

    several_sizes({"x": "1x3x32x100..400"}) == several_sizes({"x": [(1, 3, 32, width) for width in (100, 200, 400)]})
    """
    if not isinstance(given, Mapping) or not given:
        return [given]
    lists = {name: _shapes(value) for name, value in given.items()}
    count = max(map(len, lists.values()))
    if count > MOST_SIZES:
        raise InputError(f"{count} sizes are past the limit of {MOST_SIZES}; give a range, {_EXAMPLE}")
    if {len(shapes) for shapes in lists.values()} - {1, count}:
        raise InputError(f"the inputs change size together; give each one size or {count}")
    sizes = dict.fromkeys(zip(*(shapes * (count // len(shapes)) for shapes in lists.values()), strict=True))
    return [dict(zip(lists, shapes, strict=True)) for shapes in sizes]


def axis_values(axes: Any) -> list[dict[str, int]]:
    """The sizes that stand for ranges of named axes, which change together.

    axis_values({"sequence_length": "8..128"}) == [{"sequence_length": size} for size in (8, 32, 128)]
    """
    if not isinstance(axes, Mapping):
        raise InputError(f"axes is {axes!r}; give a mapping, such as {{'sequence_length': '8..128'}}")
    lists = {}
    for name, given in axes.items():
        try:
            (sizes,) = _axes(f"1x{given}")[1:] if isinstance(given, str) else [given]
            lists[name] = [shape[0] for shape in _spanned([sizes], given)]
        except (InputError, ValueError):
            raise InputError(f"axis {name!r} is given as {given!r}; write 8..128, or 8,32,128, or one size") from None
    if (count := max(map(len, lists.values()), default=1)) > MOST_SIZES:
        raise InputError(f"{count} sizes are past the limit of {MOST_SIZES}; give a range, such as 8..128")
    if {len(sizes) for sizes in lists.values()} - {1, count}:
        raise InputError(f"the axes {', '.join(lists)} change together; give each one size or {count}")
    rows = dict.fromkeys(zip(*(sizes * (count // len(sizes)) for sizes in lists.values()), strict=True))
    return [dict(zip(lists, row, strict=True)) for row in rows]


def _shapes(value: Any) -> list[Shape]:
    if isinstance(value, str):
        return [shape for axes in _written(value) for shape in _spanned(axes, value)]
    if not isinstance(value, list | tuple):
        return [parse_shape(value, 0)]
    if value and all(isinstance(item, str | list | tuple) for item in value):
        return [shape for item in value for shape in _shapes(item)]
    return _spanned(list(value), value)


def _written(text: str) -> list[list[Any]]:
    """The axes of each shape. Where `x` parts the axes, commas part shapes, or the sizes of one axis."""
    if ";" in text:
        return [axes for part in text.split(";") for axes in _written(part)]
    if re.fullmatch(r"[\s\[(]*(\[[^][]*\][\s,]*|\([^()]*\)[\s,]*){2,}[\s\])]*", text):
        parts = re.findall(r"[\[(][^\[\]()]*[\])]", text)
    else:
        ranks = {len(re.findall("[x×]", part)) for part in text.lower().split(",")}
        parts = text.split(",") if len(ranks) == 1 and 0 not in ranks else [text]
    return [_axes(part) for part in parts]


def _axes(text: str) -> list[Any]:
    bare = text.strip().lower().strip("[]()").rstrip(", ")
    words = re.split("[x×]" if re.search("[x×]", bare) else ",", bare)
    if not any(_RANGE.fullmatch(word) or re.search("[,|]", word) for word in words):
        return list(parse_shape(text, 0))
    axes: list[Any] = []
    for word in words:
        if match := _RANGE.fullmatch(word):
            axes.append(range(int(match[1]), int(match[2]) + 1))
        elif re.fullmatch(r"\s*\d{1,10}\s*([,|]\s*\d{1,10}\s*)*", word):
            axes.append([int(number) for number in re.split("[,|]", word)])
        else:
            raise InputError(f"malformed shape {text!r}; write sizes or a range, {_EXAMPLE}")
    return axes


def _spanned(axes: list[Any], given: Any) -> list[Shape]:
    """Ranges grow together, and so do lists of one length. Lists of different lengths are crossed."""
    options = [_samples(axis, given) if isinstance(axis, range) else axis for axis in axes]
    options = [list(sizes) if isinstance(sizes, list | tuple) else [sizes] for sizes in options]
    lengths = {len(sizes) for sizes in options} - {1}
    if 0 in lengths or math.prod(lengths) > MOST_SIZES**2:
        raise InputError(f"malformed shape {given!r}; give an axis from 1 to {MOST_SIZES} sizes, or a range")
    turns = [dict(zip(lengths, indices, strict=True)) for indices in product(*map(range, lengths))]
    return [parse_shape([sizes[turn.get(len(sizes), 0)] for sizes in options], 0) for turn in turns]


def _samples(sizes: range, given: Any) -> list[int]:
    """Both ends, and the geometric middle. That is a multiple of what both ends are multiples of, if any lies between,
    since a network that halves its input may take no other."""
    if not sizes or sizes.step < 0 or sizes[0] < 0:
        raise InputError(f"malformed range in {given!r}; it runs upwards from at least 0, {_EXAMPLE}")
    low, high = sizes[0], sizes[-1]
    common = math.gcd(low, high)
    step = math.gcd(common if high - low > common else max(common // 2, 1), 64) if low else 1
    step = sizes.step if sizes.step > 1 else step
    return [low, min(low + round((math.sqrt(max(low, 1) * high) - low) / step) * step, high), high]
