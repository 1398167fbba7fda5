"""C for single values of any element type, in the words of `kernels/common/types.h`."""

from autotune.ops.dtypes import BOOL, INT32, DType


def c_type(dtype: DType) -> str:
    """What holds such a value while it is computed with."""
    return "float" if dtype.is_narrow_float else dtype.c.replace("long long", "long")


def loaded(address: str, dtype: DType) -> str:
    if dtype.is_narrow_float:
        return f"load_{dtype}({address})"
    return f"(*({address}) != 0)" if dtype is BOOL else f"*({address})"


def saved(address: str, value: str, dtype: DType) -> str:
    return f"save_{dtype}({address}, {value})" if dtype.is_narrow_float else f"*({address}) = {value}"


def converted(value: str, source: DType, target: DType) -> str:
    """`value` is a name, or has no effects and costs little."""
    if target is BOOL:
        return f"(({value}) != 0)"
    if source.is_float and not target.is_float:
        value = f"{'THROUGH_INT' if target.bytes < 4 or target is INT32 else 'THROUGH_LONG'}({value})"
    return f"({c_type(target)})({value})"


def step(name: str, operands: list[str], dtype: DType) -> str:
    """An operator of `kernels/common/arithmetic.h`."""
    wide = c_type(dtype) if dtype.is_float else "WORD"
    return converted(f"scalar_{name}({', '.join([wide, *operands])})", dtype, dtype)
