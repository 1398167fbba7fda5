"""Settles the sizes of a model's inputs from what it declares and what the user gives."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from autotune.errors import InputError, unknown_name
from autotune.models.axes import Declared, OpenShapes, axis_names
from autotune.models.wiring import listed, quoted
from autotune.ops import Shape, format_shape, parse_shape

_MOST_NAMED = 6

InputShapes = Mapping[str | None, str | Iterable[Any]] | Mapping[str, str | Iterable[Any]]


def resolve_shapes(declared: Mapping[str, Declared], given: InputShapes | OpenShapes | None) -> dict[str, Shape]:
    """An open size that is not given is that of another input's axis of the same name, or 1 for a batch."""
    if isinstance(given, OpenShapes):
        return given.resolve(declared)
    chosen, names = _by_name(declared, given), axis_names(declared)
    for name, shape in chosen.items():
        _check(name, declared[name], shape)
    for name in (name for name, shape in declared.items() if shape is None and name not in chosen):
        raise InputError(f"input {name!r} has no stated shape; set it, as in {_flag(name, None)}")
    known = {axis: size for name, shape in chosen.items() for axis, size in zip(names[name], shape, strict=False)}
    known.pop("batch", None)
    others = {name: shape or () for name, shape in declared.items() if name not in chosen}
    if lacking := {name: others[name] for name in others if any(a and a not in known for a in names[name][1:])}:
        raise OpenSizesError(
            _missing(lacking, [a for name in lacking for a in names[name][1:] if a and a not in known])
        )
    for name, stated in others.items():
        chosen[name] = tuple(
            x if isinstance(x, int) else known.get(a, 1) for x, a in zip(stated, names[name], strict=True)
        )
    return {name: chosen[name] for name in declared}


class OpenSizesError(InputError):
    """A model needs sizes that were not given."""


def _missing(inputs: Mapping[str, Declared], axes: Sequence[str]) -> str:
    (name, shape), axes = next(iter(inputs.items())), list(dict.fromkeys(axes))
    options = " ".join("--axis " + shlex.quote(f"{axis}=N") for axis in axes[:_MOST_NAMED])
    pattern = "x".join(str(size) if isinstance(size, int) else "?" for size in shape or ())
    if len(inputs) == 1:
        return f"input {name!r} has open sizes ({pattern}); set them, as in {_flag(name, shape)}, or with {options}"
    names, own = listed(map(quoted, inputs)), listed(map(quoted, axes))
    return f"the inputs {names} have the open axes {own}; set them with {options}"


def _by_name(declared: Mapping[str, Declared], given: Mapping[Any, Any] | None) -> dict[str, Shape]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"input_shapes is {given!r}; give a mapping, such as {{'input': (1, 3, 224, 224)}}")
    chosen: dict[str, Shape] = {}
    for name, text in (given or {}).items():
        shape = parse_shape(text, least=0)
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


def _check(name: str, declared: Declared, chosen: Shape) -> None:
    if declared is not None and len(chosen) != len(declared):
        raise InputError(
            f"input {name!r} has {len(declared)} axes, so {format_shape(chosen)} does not fit; "
            f"give a shape such as {_flag(name, declared)}"
        )
    if any(not size and (not declared or isinstance(declared[axis], int)) for axis, size in enumerate(chosen)):
        raise InputError(f"malformed shape {format_shape(chosen)!r}; every size must be at least 1, unless it is open")


def _flag(name: str, declared: Declared) -> str:
    if declared is None:
        declared = (1, 3, None, None)
    example = tuple(size if isinstance(size, int) else 224 if axis else 1 for axis, size in enumerate(declared))
    return "--input-shape " + shlex.quote(f"{name}={format_shape(example)}")


def declared_open(declared: Mapping[str, Declared], shapes: Mapping[str, Shape]) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(
            axis
            for axis in range(len(shape))
            if (stated := declared[name]) is None or not isinstance(stated[axis], int)
        )
        for name, shape in shapes.items()
    }
