"""The kinds of attribute that operators have: how each is read from a user's value, and written as text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.ops.dims import Dim, whole

REQUIRED: Any = object()
LARGEST_INT = 2**31 - 1  # that a kernel can take


@dataclass(frozen=True)
class Attribute:
    read: Callable[[Any], Any]
    """Makes the canonical value, or raises ValueError, TypeError or OverflowError."""
    expects: str
    default: Any = REQUIRED
    repeats: bool = False
    """One number stands for a tuple of equal ones."""

    def format(self, value: Any) -> str:
        if isinstance(value, tuple):
            return ",".join(map(format_number, value[:1] if self.repeats and len(set(value)) == 1 else value))
        return format_number(value)


def format_number(value: float | str) -> str:
    """The shortest text that reads back as the same fp32 number."""
    if isinstance(value, str | Dim):
        return str(value)
    return str(np.float32(value)).removesuffix(".0") if isinstance(value, float) else str(int(value))


def _whole(value: Any, least: int | None, most: int = LARGEST_INT) -> int:
    number = int(value) if isinstance(value, str) else whole(value)
    if least is not None and number < least:
        raise ValueError(value)
    if least is not None and number > most:
        raise OverflowError(value)
    return number


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return re.split(r"[x,]", value) if value else []
    return list(value) if isinstance(value, tuple | list) or np.ndim(value) else [value]


def read_real(value: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(float(value)))


def integer(default: Any = REQUIRED, least: int | None = 1, most: int = LARGEST_INT) -> Attribute:
    expects = "a whole number" + ("" if least is None else f" of at least {least}")
    return Attribute(lambda value: _whole(value, least, most), expects, default)


def integers(default: Any = REQUIRED, least: int | None = None) -> Attribute:
    expects = "whole numbers" + ("" if least is None else f" of at least {least}")
    return Attribute(lambda value: tuple(_whole(item, least) for item in _items(value)), expects, default)


def repeated(length: int, default: Any = REQUIRED, least: int = 1) -> Attribute:
    """`length` whole numbers; fewer are repeated, so a padding of (1, 2) is (1, 2, 1, 2)."""

    def read(value: Any) -> tuple[int, ...]:
        numbers = tuple(_whole(item, least) for item in _items(value))
        if not numbers or length % len(numbers):
            raise ValueError(value)
        return numbers * (length // len(numbers))

    return Attribute(read, f"1 or {length} whole numbers of at least {least}", default, repeats=True)


def real(default: Any = REQUIRED) -> Attribute:
    return Attribute(read_real, "a number", default if default is REQUIRED else read_real(default))


def reals(default: Any = REQUIRED) -> Attribute:
    return Attribute(lambda value: tuple(map(read_real, _items(value))), "numbers", default)


def flag(default: bool) -> Attribute:
    def read(value: Any) -> bool:
        return bool(("0", "1", "false", "true").index(str(value).lower()) % 2)

    return Attribute(read, "0 or 1", default)


def option(*names: str) -> Attribute:
    """One of `names`; the first is the default."""
    return Attribute(lambda value: names[names.index(value)], "one of " + ", ".join(names), names[0])
