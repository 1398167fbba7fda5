"""The arguments of a user's kernel, each written like a declaration: `in[rows, columns]`, `int = 2 * n`."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

from autotune.custom.signature import Axes, checked_axes, checked_expression, checked_name
from autotune.errors import InputError, unknown_name

INPUTS, RESULTS = ("in", "inout"), ("out", "inout", "zeroed")
TENSORS = ("in", "out", "inout", "zeroed")
KINDS = (*TENSORS, "int", "float", "local", "begin", "end")

_DECLARATION = re.compile(r"(\w+) ?(?:\[(.*)\]|= ?(.*))?")
_EXAMPLE = "write `in[rows, columns]`, `out[n]`, `int`, `int = 2 * n` or `float = 0.5`"


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    axes: Axes = ()
    """Of a tensor, or of local memory."""
    value: str = ""
    """The expression of an `int`."""
    default: float | None = None
    """Of a `float`, which is an attribute of the operator."""


def read_argument(name: object, given: object, sizes: Collection[str], parameters: Collection[str]) -> Argument:
    """`parameters` are those whose values are whole numbers."""
    name = checked_name(name)
    match = _DECLARATION.fullmatch(" ".join(given.split())) if isinstance(given, str) else None
    if not match:
        raise InputError(f"it is not a declaration; {_EXAMPLE}")
    kind, axes, value = match.groups()
    if kind not in KINDS:
        if axes is not None and re.match("float|double|half|u?int|u?char|u?short|u?long", kind):
            raise InputError(f"a tensor always holds fp32, and is declared by its use; write in[{axes}] or out[{axes}]")
        raise unknown_name("kind", kind, KINDS)
    if (axes is not None) != (kind in (*TENSORS, "local")) or (value is not None and kind not in ("int", "float")):
        raise InputError(f"{given!r:.60} is malformed; {_EXAMPLE}")
    if kind != "int" and name in (*sizes, *parameters):
        raise InputError("a size or a parameter has that name; choose another, or declare it `int`")
    if axes is not None:
        return Argument(name, kind, checked_axes(axes, [*sizes, *(parameters if kind == "local" else ())]))
    if kind == "int":
        if value is None and name not in (*sizes, *parameters):
            raise InputError("no size or whole-number parameter has that name; give its value, as in `int = 2 * n`")
        return Argument(name, kind, value=checked_expression(value or name, [*sizes, *parameters]))
    return Argument(name, kind, default=None if value is None else _number(value))


def _number(text: str) -> float:
    try:
        number = float(text.removesuffix("f"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{text[:40]!r} is not a number; write a default such as `float = 0.5`")
    return number
