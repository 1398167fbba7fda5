"""The weights file: the arrays that the plans' recipes read, one after another, with equal ones stored once."""

import hashlib
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from autotune.bundles.weights.writes import Recipe

MAGIC = b"autotune weights"
_PIECE = 1 << 20  # words
_KEY = np.uint64(0x9E3779B97F4A7C15)


def checksum(data: bytes) -> tuple[int, int]:
    """Two sums over 64-bit words, modulo 2^64: of the words, and of the products of their halves once each is mixed
    with its place. The first sees any change of one word. The second is not linear, so changes do not cancel."""
    words, total, products = np.frombuffer(data + bytes(-len(data) % 8), "<u8"), 0, 0
    for start in range(0, len(words), _PIECE):
        part = words[start : start + _PIECE]
        keyed = part ^ np.arange(start + 1, start + 1 + len(part), dtype=np.uint64) * _KEY
        total, products = total + int(part.sum()), products + int(((keyed & 0xFFFFFFFF) * (keyed >> 32)).sum())
    return total % 2**64, products % 2**64


@dataclass(frozen=True)
class StoredArray:
    offset: int
    bytes: int
    checksum: tuple[int, int]


class WeightsWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._numbers = file, dict[bytes, int]()
        self.arrays: list[StoredArray] = []
        self.recipes: dict[tuple[int, ...], int] = {}
        """The words of each, and where they begin among those of all."""
        self.reads: dict[tuple[int, ...], int] = {}
        """Likewise the numbers of the arrays that a constant's recipe reads."""
        self.size = 0
        self._add_array(MAGIC)

    def add(self, recipe: Recipe) -> tuple[int, int]:
        """Returns where its words begin, and where the numbers of its arrays."""
        numbers = tuple(self._add_array(array.tobytes()) for array in recipe.arrays)
        return _start(self.recipes, recipe.words), _start(self.reads, numbers)

    def _add_array(self, data: bytes) -> int:
        number = self._numbers.setdefault(hashlib.sha256(data).digest(), len(self.arrays))
        if number == len(self.arrays):
            self.arrays.append(StoredArray(self.size, len(data), checksum(data)))
            self.size += self._file.write(data)
        return number


def _start(starts: dict[tuple[int, ...], int], row: tuple[int, ...]) -> int:
    last, start = next(reversed(starts.items()), ((), 0))
    return starts.setdefault(row, start + len(last))
