"""One layer as its file writes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from autotune.errors import InputError
from autotune.models.wiring import printable, quoted

_LARGEST_INTEGER = 2**63


@dataclass(frozen=True)
class Layer:
    index: int
    """Its place in the file."""
    kind: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: Mapping[int, str]
    """The parameters as text: by id in ncnn, by position in TNN. Commas separate the items of a list."""

    def integer(self, key: int, default: int = 0) -> int:
        return self._integer(key, self.settings[key]) if key in self.settings else default

    def positive(self, key: int, default: int = 0) -> int:
        value = self.integer(key, default)
        if not 0 < value < 2**31:
            raise self.malformed(f"parameter {key} is {value}, outside the limits of 1 and 2^31")
        return value

    def real(self, key: int, default: float = 0) -> float:
        return self._real(key, self.settings[key]) if key in self.settings else default

    def integers(self, key: int) -> list[int]:
        return [self._integer(key, item) for item in self.settings.get(key, "").split(",") if item]

    def reals(self, key: int) -> list[float]:
        return [self._real(key, item) for item in self.settings.get(key, "").split(",") if item]

    def malformed(self, cause: str) -> InputError:
        return InputError(
            f"layer {quoted(self.name)} ({printable(self.kind)}) is malformed: {cause}; convert the model again"
        )

    def _real(self, key: int, text: str) -> float:
        try:
            if not math.isnan(value := float(text)):
                return value
        except ValueError:
            pass
        raise self.malformed(f"parameter {key} is {quoted(text)}, which is not a number")

    def _integer(self, key: int, text: str) -> int:
        value = self._real(key, text)
        if not value.is_integer() or abs(value) > _LARGEST_INTEGER:
            raise self.malformed(f"parameter {key} is {quoted(text)}, which is not a whole number in range")
        return int(value)


def is_count(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 19
