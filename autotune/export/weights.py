"""The weights file: every plan's packed constants, one after another, with equal ones stored once."""

import hashlib
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

MAGIC = b"autotune weights"
_PIECE = 1 << 20  # words


def checksum(data: bytes) -> tuple[int, int]:
    """Fletcher's sums over 32-bit words, modulo 2^64: quick to check in a few lines of C."""
    words, total, of_sums = np.frombuffer(data + bytes(-len(data) % 4), "<u4"), 0, 0
    for start in range(0, len(words), _PIECE):
        running = np.cumsum(words[start : start + _PIECE], dtype=np.uint64)
        of_sums += total * len(running) + int(running.sum())
        total += int(running[-1])
    return total % 2**64, of_sums % 2**64


@dataclass(frozen=True)
class StoredArray:
    offset: int
    bytes: int
    checksum: tuple[int, int]


class WeightsWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._numbers = file, dict[bytes, int]()
        self.arrays: list[StoredArray] = []
        self.size = 0
        self.add(MAGIC)

    def add(self, data: bytes) -> int:
        """Returns the array's number."""
        number = self._numbers.setdefault(hashlib.sha256(data).digest(), len(self.arrays))
        if number == len(self.arrays):
            self.arrays.append(StoredArray(self.size, len(data), checksum(data)))
            self.size += self._file.write(data)
        return number
