"""Element types, and the type of a tensor. A new element type is one more row of the table here."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.memo import cached_property
from autotune.ops.shapes import Shape


@dataclass(frozen=True, repr=False)
class DType:
    name: str
    """As a problem's text writes it."""
    kind: Literal["float", "signed", "unsigned", "bool"]
    bytes: int
    numpy_name: str
    """Also its name in torch."""
    c: str
    """How C stores it, without any header. The floats of 16 bits are stored as their bits."""
    opencl: str

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_dtype, (self.name,)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if not hasattr(np, self.numpy_name):
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.numpy_name))
        return np.dtype(self.numpy_name)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_narrow_float(self) -> bool:
        """Such a type is only stored: its arithmetic is fp32's."""
        return self.is_float and self.bytes < 4

    @property
    def is_byte(self) -> bool:
        """An integer of 8 bits, as quantised models have."""
        return self.bytes == 1 and self.kind != "bool"

    @property
    def widest(self) -> np.dtype[Any]:
        """What a reference computes it in."""
        return np.dtype(np.float64) if self.is_float else self.numpy

    @cached_property
    def limits(self) -> Any:
        """Its `min` and `max`, and a float's `eps`."""
        if hasattr(np, self.numpy_name):
            return np.finfo(self.numpy) if self.is_float else np.iinfo(self.numpy)
        import ml_dtypes

        return ml_dtypes.finfo(self.numpy)

    def holds(self, other: "DType") -> bool:
        """Whether it has every value of the other type. numpy says that of float64 and 64-bit integers too."""
        return np.can_cast(other.numpy, self.numpy) and (other.is_float or other.bytes < 8 or not self.is_float)

    def convert(self, values: Any) -> Any:
        """As `kernels/common/types.h` does. A fraction goes towards zero, an integer wraps round, and a number that no
        integer of 32 or of 64 bits holds becomes the lowest of them, as on x86."""
        values = np.asarray(values)
        with np.errstate(all="ignore"):
            if values.dtype.kind in "fV" and self.kind in ("signed", "unsigned"):
                x, limit = values.astype(np.float64), 2.0 ** (31 if self.bytes < 4 or self is INT32 else 63)
                x = np.where((x >= 2.0**63) & (x < 2.0**64) & (self.bytes > 4 or self is UINT32), x - 2.0**64, x)
                values = np.where((x >= -limit) & (x < limit), x, -limit).astype(np.int64)
            return values.astype(self.numpy, copy=False)


FP32 = DType("fp32", "float", 4, "float32", "float", "float")
FP16 = DType("fp16", "float", 2, "float16", "unsigned short", "half")
BF16 = DType("bf16", "float", 2, "bfloat16", "unsigned short", "ushort")
FP64 = DType("fp64", "float", 8, "float64", "double", "double")
INT8 = DType("int8", "signed", 1, "int8", "signed char", "char")
INT16 = DType("int16", "signed", 2, "int16", "short", "short")
INT32 = DType("int32", "signed", 4, "int32", "int", "int")
INT64 = DType("int64", "signed", 8, "int64", "long long", "long")
UINT8 = DType("uint8", "unsigned", 1, "uint8", "unsigned char", "uchar")
UINT16 = DType("uint16", "unsigned", 2, "uint16", "unsigned short", "ushort")
UINT32 = DType("uint32", "unsigned", 4, "uint32", "unsigned int", "uint")
UINT64 = DType("uint64", "unsigned", 8, "uint64", "unsigned long long", "ulong")
BOOL = DType("bool", "bool", 1, "bool", "unsigned char", "uchar")

DTYPES = {
    dtype.name: dtype
    for dtype in (FP32, FP16, BF16, FP64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, BOOL)
}
_BY_NAME = {dtype.numpy_name: dtype for dtype in DTYPES.values()} | DTYPES


def find_dtype(given: Any) -> DType:
    """The type for its name here or in numpy (`fp16`, `float16`), a numpy dtype or scalar type, or a torch dtype."""
    if isinstance(given, DType):
        return given
    try:
        return _named(given)
    except TypeError:  # not hashable
        raise InputError(f"{given!r} is not an element type; choose from {', '.join(DTYPES)}") from None


@cache
def _named(given: Any) -> DType:
    name = np.dtype(given).name if isinstance(given, type | np.dtype) else str(given).removeprefix("torch.")
    if name not in _BY_NAME:
        raise unknown_name("element type", name, DTYPES)
    return _BY_NAME[name]


@dataclass(frozen=True)
class Quantisation:
    """An integer q stands for the real number (q - zero point) * scale."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    """The axis that has one scale and zero point for each position. None if the whole tensor has one of each."""


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType = FP32
    quantisation: Quantisation | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.bytes
