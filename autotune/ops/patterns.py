"""Where a sparse operand's values lie, and what has been worked out from that. Values are never part of it."""

import math
import uuid
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from autotune.memo import cached_property
from autotune.ops.problem import Array

_SAMPLED = 2048  # entries that estimate the band


def bucket(value: float, base: int = 2) -> int:
    """The nearest power of `base`; 0 stays."""
    return base ** round(math.log(max(value, 1), base)) if value else 0


@dataclass(frozen=True, eq=False)
class Structure:
    """Equal to its copies in other processes, without a comparison of its tables."""

    token: int = field(default_factory=lambda: uuid.uuid4().int, kw_only=True, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self.token == other.token

    def __hash__(self) -> int:
        return hash(self.token)

    @cached_property
    def bytes(self) -> int:
        return sum(table.nbytes for table in vars(self).values() if isinstance(table, np.ndarray))


@dataclass(frozen=True, eq=False)
class Pattern(Structure):
    """Compressed rows in int32, already checked. Within a row the indices rise, and none repeats."""

    rows: int
    columns: int
    starts: Array
    indices: Array

    @staticmethod
    def of_places(rows: int, columns: int, places: Array) -> "Pattern":
        """From the sorted, distinct values of `row * columns + column`."""
        starts = np.searchsorted(places, np.arange(rows + 1) * columns)
        return Pattern(rows, columns, starts.astype(np.int32), (places % max(columns, 1)).astype(np.int32))

    @staticmethod
    def empty(rows: int, columns: int) -> "Pattern":
        return Pattern(rows, columns, np.zeros(rows + 1, np.int32), np.zeros(0, np.int32))

    @property
    def nnz(self) -> int:
        return len(self.indices)

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @property
    def row_of_each(self) -> Array:
        return np.repeat(np.arange(self.rows, dtype=np.int32), self.lengths)

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    @property
    def skew(self) -> float:
        """The longest row over the mean."""
        return self.longest * self.rows / self.nnz if self.nnz else 1

    @cached_property
    def band(self) -> float:
        """The median distance of an entry from the diagonal: whether neighbouring rows read the same memory."""
        entries = np.linspace(0, self.nnz - 1, min(self.nnz, _SAMPLED)).astype(np.int32)
        rows = np.searchsorted(self.starts, entries, "right") - 1
        return 1 + float(np.median(np.abs(self.indices[entries] - rows * self.columns / self.rows))) if self.nnz else 1


@dataclass(frozen=True, eq=False)
class Product(Structure):
    """`a @ b + c`. Where most columns are empty in `b` and `c`, they and `result` number only the others."""

    a: Pattern
    b: Pattern
    c: Pattern
    result: Pattern
    multiplications: int
    indices: Array
    """Those of the result, as the caller numbers its columns."""

    @cached_property
    def bytes(self) -> int:
        return self.result.bytes + self.indices.nbytes * (self.indices is not self.result.indices)


@dataclass(frozen=True, eq=False)
class Triangle(Structure):
    """One triangle of a square pattern. Row i needs the entries from first[i] up to end[i]."""

    pattern: Pattern
    lower: bool
    unit: bool
    first: Array
    end: Array
    diagonal: Array
    """Each row's entry on it, or -1."""
    order: Array
    """The rows by level. Those of one level need only rows of earlier ones."""
    level_starts: Array

    @property
    def levels(self) -> int:
        return len(self.level_starts) - 1

    @property
    def lengths(self) -> Array:
        return self.end - self.first

    def stretches(self, least: int) -> list[tuple[int, int, bool]]:
        """Ranges of levels, and whether they are wide: one level of at least `least` rows, or a run of thinner ones."""
        wide = np.diff(self.level_starts) >= least
        edges = [0, *(np.flatnonzero(wide[1:] | wide[:-1]) + 1).tolist(), self.levels]
        return [(first, end, bool(wide[first])) for first, end in pairwise(edges)]
