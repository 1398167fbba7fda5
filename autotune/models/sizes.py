"""Settles the sizes of a model's inputs from what it declares and what the user gives."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from autotune.errors import InputError, unknown_name
from autotune.ops import Shape, format_shape, parse_shape

InputShapes = Mapping[str | None, str | Iterable[Any]] | Mapping[str, str | Iterable[Any]]
Declared = tuple[int | None, ...] | None
"""A shape as a model states it. None is an open size, or a shape of which even the rank is unknown."""


def resolve_shapes(declared: Mapping[str, Declared], given: InputShapes | None) -> dict[str, Shape]:
    chosen = _by_name(declared, given)
    return {name: _resolve(name, shape, chosen.get(name)) for name, shape in declared.items()}


def _by_name(declared: Mapping[str, Declared], given: Mapping[Any, Any] | None) -> dict[str, Shape]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"input_shapes is {given!r}; give a mapping, such as {{'input': (1, 3, 224, 224)}}")
    chosen: dict[str, Shape] = {}
    for name, text in (given or {}).items():
        shape = parse_shape(text)
        if name is None:
            if len(declared) != 1:
                raise InputError(
                    f"the model has {len(declared)} inputs ({', '.join(map(repr, declared))}); "
                    f"name one, as in --input-shape NAME={format_shape(shape)}"
                )
            (name,) = declared
        if name not in declared:
            raise unknown_name("input", name, declared)
        if chosen.setdefault(name, shape) != shape:
            raise InputError(f"input {name!r} is given two shapes; keep one")
    return chosen


def _resolve(name: str, declared: Declared, chosen: Shape | None) -> Shape:
    if chosen is not None:
        if declared is not None and len(chosen) != len(declared):
            raise InputError(
                f"input {name!r} has {len(declared)} axes, so {format_shape(chosen)} does not fit; "
                f"give a shape such as {_flag(name, declared)}"
            )
        return chosen
    if declared is None:
        raise InputError(f"input {name!r} has no stated shape; set it, as in {_flag(name, declared)}")
    if None in declared[1:]:
        pattern = "x".join(str(size or "?") for size in declared)
        raise InputError(f"input {name!r} has open sizes ({pattern}); set them, as in {_flag(name, declared)}")
    return tuple(size or 1 for size in declared)


def _flag(name: str, declared: Declared) -> str:
    if declared is None:
        declared = (1, 3, None, None)
    example = tuple(size or (224 if axis else 1) for axis, size in enumerate(declared))
    return "--input-shape " + shlex.quote(f"{name}={format_shape(example)}")


def declared_open(declared: Mapping[str, Declared], shapes: Mapping[str, Shape]) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(axis for axis in range(len(shape)) if (stated := declared[name]) is None or stated[axis] is None)
        for name, shape in shapes.items()
    }
