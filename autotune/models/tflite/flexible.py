"""A custom operator's options that are a FlexBuffer. Only the entries that are asked for are read."""

import struct
from collections.abc import Callable
from typing import Any, TypeVar

from flatbuffers import flexbuffers

from autotune.models.tflite.call import MOST_NUMBERS
from autotune.models.tflite.file import Operator

T = TypeVar("T")


class FlexibleOptions:
    def __init__(self, layer: Operator) -> None:
        self._layer = layer

    def real(self, name: str, default: float | None = None) -> float:
        return self._read(name, lambda entry: float(entry.AsFloat), default)

    def count(self, name: str, default: int | None = None) -> int:
        if (value := self._read(name, lambda entry: int(entry.AsInt), default)) < 1:
            raise self._layer.malformed(f"its option {name} is {value}")
        return value

    def numbers(self, name: str) -> list[int]:
        def few(entry: Any) -> list[int]:
            vector = entry.AsTypedVector if entry.IsTypedVector else entry.AsVector
            if len(vector) > MOST_NUMBERS:
                raise ValueError(name)
            return [vector[place].AsInt for place in range(len(vector))]

        return self._read(name, few, None)

    def _read(self, name: str, value_of: Callable[[Any], T], default: T | None) -> T:
        try:
            return value_of(flexbuffers.GetRoot(self._layer.custom).AsMap[name])
        except KeyError:
            if default is None:
                raise self._layer.malformed(f"it has no option {name}") from None
            return default
        except (struct.error, IndexError, OverflowError, TypeError, ValueError):
            raise self._layer.malformed("its options are cut off or damaged") from None
