"""What the readers' walks share: a table of converters, the error for a form that we lack, and that for a bad layer."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.models.builder import Value

Converter = Callable[[Any, Any], Value | Sequence[Value]]
"""Takes the builder and its format's call. Returns the outputs in order, and may leave off those not wanted."""


class UnsupportedError(Exception):
    """Our operators cannot express this form. The message follows the layer's kind in a list: "with peepholes"."""


def require(condition: object) -> None:
    if not condition:
        raise UnsupportedError


class Converters(dict[str, Converter]):
    """A format's converters by the kind of layer. Calling it gives a decorator that adds one."""

    def __init__(self, activations: Sequence[str] = ()) -> None:
        self.activations = frozenset(activations)
        """The kinds that cut off negative values."""
        self.any_type: set[str] = set()
        """Those whose converters are exact on constants of every type. The others work in fp32."""

    def __call__(self, *names: str, any_type: bool = False) -> Callable[[Converter], Converter]:
        def register(converter: Converter) -> Converter:
            self.update(dict.fromkeys(kinds := " ".join(names).split(), converter))
            if any_type:
                self.any_type.update(kinds)
            return converter

        return register

    def filled(self, package: str) -> "Converters":
        """With the converters of every module of a package."""
        for module in pkgutil.iter_modules(sys.modules[package].__path__):
            importlib.import_module(f"{package}.{module.name}")
        return self

    def convert(self, kind: str, build: Any, call: Any) -> list[Value]:
        with np.errstate(all="ignore"):
            made = self[kind](build, call)
        return [made] if isinstance(made, str | np.ndarray) else list(made)


@contextmanager
def blaming(layer: str) -> Iterator[None]:
    """Reports what a converter, or a format's library, raises on a layer that breaks its specification."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InputError(
            f"layer {layer} is malformed or does not fit its input: {cause}; "
            "check the input shape, or export the model again"
        ) from error
