"""A program of torch operators as plain data, whether it came from `torch.export` or from a file."""

import importlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from autotune.errors import InputError
from autotune.memo import cached_property

GETITEM = "_operator.getitem"
_ARITHMETIC = "getitem add sub mul truediv floordiv mod pow neg pos and_ or_ lshift rshift eq ne lt le gt ge"
_ON_SIZES: dict[str, Callable[..., Any]] = {f"_operator.{op}": getattr(operator, op) for op in _ARITHMETIC.split()}
_ON_SIZES |= {f"math.{op}": getattr(math, op) for op in ("trunc", "floor", "ceil")} | {"builtins.round": round}
_ON_SIZES |= {f"torch.sym_{op}": getattr(torch, f"sym_{op}") for op in ("not", "int", "float", "ite", "max", "min")}
_ON_SIZES |= {"torch.sym_sum": torch.sym_sum, "torch._sym_sqrt": torch.sym_sqrt}
_ON_FILES = ("aten.from_file", "aten.save")
_WITHOUT_GRADIENTS = "higher_order.wrap_with_set_grad_enabled"


@dataclass(frozen=True)
class Ref:
    """An input, a constant or the result of an earlier operator."""

    name: str


def substituted(argument: Any, value_of: Callable[[str], Any]) -> Any:
    if isinstance(argument, Ref):
        return value_of(argument.name)
    if isinstance(argument, dict):
        return {name: substituted(item, value_of) for name, item in argument.items()}
    if isinstance(argument, list | tuple):
        items = [substituted(item, value_of) for item in argument]
        return items if isinstance(argument, list) else tuple(items)
    return argument


def names_in(argument: Any) -> list[str]:
    names: list[str] = []
    substituted(argument, names.append)
    return list(dict.fromkeys(names))


@cache
def function_of(target: str) -> Any:
    """Only arithmetic on sizes and registered operators can be named, so a file cannot name other code."""
    if target in _ON_SIZES:
        return _ON_SIZES[target]
    if target == _WITHOUT_GRADIENTS:
        return lambda _, body, *operands: body(*operands)
    found: Any = torch.ops
    with suppress(AttributeError, RuntimeError):
        for word in target.split(".")[:3]:
            found = getattr(found, word)
        if isinstance(found, torch._ops.OperatorBase) and not target.startswith(_ON_FILES):
            return found
    raise InputError(f"the operator {target!r} is unknown or not allowed; import the package that registers it first")


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    target: str
    """Such as `aten.conv2d.default`."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    label: str = ""
    """The path of the module that called it."""
    stand_in: Callable[..., Any] | None = None
    """The Python function behind a custom operator, for a process in which that is not registered."""

    @cached_property
    def inputs(self) -> list[str]:
        return names_in((self.args, self.kwargs))

    @property
    def outputs(self) -> list[str]:
        return [self.name]

    @property
    def title(self) -> str:
        """Without the overload."""
        return ".".join(self.target.split(".")[:2])

    @property
    def schema(self) -> Any:
        return getattr(function_of(self.target), "_schema", None)

    def named_arguments(self) -> dict[str, Any]:
        """In the schema's order, with its defaults."""
        if not self.schema:
            return {}
        return {
            entry.name: self.args[index] if index < len(self.args) else self.kwargs.get(entry.name, entry.default_value)
            for index, entry in enumerate(self.schema.arguments)
        }

    def __call__(self, values: Mapping[str, Any]) -> Any:
        args, kwargs = substituted((self.args, self.kwargs), values.__getitem__)
        try:
            function = function_of(self.target)
        except InputError:
            if not self.stand_in:
                raise
            function = self.stand_in
        return function(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class Trace:
    inputs: tuple[str, ...]
    ops: tuple[Op, ...]
    outputs: tuple[Any, ...]
    """References, or plain values."""
    constants: Mapping[str, Any] = field(default_factory=dict)
    packages: tuple[str, ...] = ()
    """Those that register its operators, for another process to import."""

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        values = {**self.constants, **dict(zip(self.inputs, inputs, strict=True))}
        for op in self.ops:
            values[op.name] = op(values)
        return tuple(substituted(self.outputs, values.__getitem__))

    def import_packages(self) -> None:
        for package in self.packages:
            importlib.import_module(package)


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


@dataclass(frozen=True)
class Port:
    """An input, as the program states it."""

    name: str
    """As the application knows it."""
    example: tuple[int, ...]
    dtype: Any
    symbols: tuple[Any, ...]
    """For each open axis, the formula of its size in sympy. Axes with one formula have one size."""


@dataclass(frozen=True, eq=False)
class Exported:
    """A trace, with what the application sees of it."""

    name: str
    trace: Trace
    ports: tuple[Port, ...]
    outputs: tuple[str, ...]
    state: Mapping[str, str]
    """The constant for each name of the module's state."""
    ranges: Mapping[Any, tuple[float, float]]
    """The least and the greatest value of each formula."""
    conditions: tuple[Any, ...] = ()
    """What the exporter assumed of the symbols in those."""
