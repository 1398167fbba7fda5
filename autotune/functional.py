"""Operators beyond networks, as plain functions. Each asks a picker for the fastest kernel, and runs it.

from autotune import functional as F
F.dist(x, y, p=2)
F.spmm(A, B)

Dense operands are numpy arrays or torch tensors. Sparse ones are matrices of scipy or torch, in any format, with their
indices in any order; repeated entries add up. All arithmetic is fp32, and no gradient is recorded. A pattern is
analysed at its first call, and that is reused whenever it comes again, with whatever values.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.ops import Problem, make_problem
from autotune.ops.shapes import broadcast
from autotune.ops.tensors import from_tensor, is_tensor, like
from autotune.runtime.operator_call import BoundProblem, OperatorCall, Tools, kept, zeros
from autotune.runtime.picker import Picker
from autotune.runtime.picker import picker as _default_picker
from autotune.runtime.session import as_number, as_operand
from autotune.runtime.sparse.calls import SPARSE_CALLS
from autotune.runtime.sparse.vectors import times_vector

__all__ = ["dist", "problem", "sddmm", "spgemm", "spmm", "spsm"]


def dist(x: Any, y: Any, p: float = 2, *, picker: Picker | None = None) -> Any:
    """The p-norm of `x - y` after broadcasting, as `torch.dist`: a float32, or a tensor if an operand is one."""
    return _run("dist", picker, x, y, p)


def spmm(A: Any, B: Any, *, out: Any = None, picker: Picker | None = None) -> Any:
    """`A @ B` for a sparse A and a dense matrix or vector B."""
    if out is None and (result := times_vector(A, B, _checked(picker).choose)) is not None:
        return result
    return _run("spmm", picker, A, B, out)


def sddmm(C: Any, A: Any, B: Any, alpha: float = 1, beta: float = 0, *, picker: Picker | None = None) -> Any:
    """`alpha * (A @ B) + beta * C` at the entries of the sparse C, as CSR. A and B are dense, and may be fp16.

    Where beta is 0, C's values are not read.
    """
    return _run("sddmm", picker, C, A, B, alpha, beta)


def spgemm(A: Any, B: Any, C: Any = None, alpha: float = 1, beta: float = 0, *, picker: Picker | None = None) -> Any:
    """`alpha * (A @ B) + beta * C`, all sparse, as CSR with sorted indices. A sum that cancels keeps its entry.

    Where beta is 0, C takes no part.
    """
    return _run("spgemm", picker, A, B, C, alpha, beta)


def spsm(
    A: Any,
    B: Any,
    lower: bool = True,
    unit_diagonal: bool = False,
    alpha: float = 1,
    *,
    out: Any = None,
    picker: Picker | None = None,
) -> Any:
    """The X for which `A @ X = alpha * B`. Only one triangle of the sparse A is read. `out` may be B itself."""
    return _run("spsm", picker, A, B, lower, unit_diagonal, alpha, out)


def problem(op: str, *operands: Any, picker: Picker | None = None, **options: Any) -> Problem:
    """What a call with these operands poses: `autotune.tune` takes it, and `choose` its `op` and `shape_text`.

    autotune.tune(F.problem("spmm", A, B), budget=20)
    """
    if op not in _CALLS:
        raise unknown_name("operator", op, _CALLS)
    if not (site := _CALLS[op](_checked(picker)._builder, *operands, **options).site):
        raise InputError(f"this {op} has nothing to compute, and so no kernel to tune; give operands with non-zeros")
    return site.problem


def _checked(picker: Picker | None) -> Picker:
    if picker is not None and not isinstance(picker, Picker):
        raise InputError(f"picker is of the type {type(picker).__name__}; give an autotune.Picker")
    return picker or _default_picker


def _run(op: str, picker: Picker | None, *arguments: Any) -> Any:
    picker = _checked(picker)
    return _CALLS[op](picker._builder, *arguments).run(picker.choose)


def _dist(tools: Tools, x: Any, y: Any, p: float = 2) -> OperatorCall:
    p, finish = as_number("p", p), _scalar
    if is_tensor(x) or is_tensor(y):
        finish = partial(like, x if is_tensor(x) else y)
        x, y = (from_tensor(v) if is_tensor(v) and not v.is_sparse and not v.is_sparse_csr else v for v in (x, y))
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and x.ndim == y.ndim and not x.flags.c_contiguous:
        order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
        if x.transpose(order).flags.c_contiguous and y.transpose(order).flags.c_contiguous:
            x, y = x.transpose(order), y.transpose(order)  # stored alike, so neither need be copied
    operands = as_operand("x", x, None), as_operand("y", y, None)
    site = kept.get(key := ("dist", operands[0].shape, operands[1].shape, p))
    if site is None:
        if 0 in broadcast(*key[1:3]) and not math.isnan(p):
            if p < 0 or p == math.inf:
                raise InputError(f"dist of empty operands has no value at p = {p:g}; give some elements, or another p")
            return zeros((), finish)
        site = kept.put(key, BoundProblem(make_problem("dist", key[1:3], p=p)))
    return OperatorCall(site, operands, finish)


def _scalar(result: Any) -> Any:
    return result[()]


_CALLS: dict[str, Callable[..., OperatorCall]] = {"dist": _dist, **SPARSE_CALLS}
