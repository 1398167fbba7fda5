"""The sparse operators' calls. Each checks all of its operands before any kernel sees one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.native.bound import aligned_empty
from autotune.ops import Array, Problem, Shape, format_shape
from autotune.ops.patterns import Pattern, Triangle
from autotune.ops.shapes import check_size
from autotune.ops.tensors import from_tensor, is_tensor, like
from autotune.runtime.operator_call import BoundProblem, OperatorCall, Tools, kept, zeros
from autotune.runtime.session import as_number
from autotune.runtime.sparse.analysis import analyse_product, analyse_triangle, problem_of
from autotune.runtime.sparse.matrices import read_sparse, sparse_like
from autotune.runtime.sparse.passes import as_floats, zero_among
from autotune.runtime.sparse.vectors import note_vector_product

_UNREAD = np.zeros(1, np.float32)


def _shape(pattern: Pattern) -> tuple[int, int]:
    return pattern.rows, pattern.columns


def _misfit(op: str, remedy: str, **shapes: Shape) -> InputError:
    listed = " and ".join(f"{name} is {format_shape(shape)}" for name, shape in shapes.items())
    return InputError(f"the shapes of {op} do not fit: {listed}; {remedy}")


def _dense_result(
    site: BoundProblem | None, operands: Sequence[Array], shape: Shape, A: Any, B: Any, out: Any
) -> OperatorCall:
    """With no site, the result is zero."""
    if out is not None:
        return _into(out, site, operands, shape)
    finish = partial(like, B) if is_tensor(B) else partial(like, A) if is_tensor(A) else np.asarray
    return OperatorCall(site, operands, finish, aligned_empty(shape)) if site else zeros(shape, finish)


def _into(out: Any, site: BoundProblem | None, operands: Sequence[Array], shape: Shape) -> OperatorCall:
    """The kernel writes straight into `out` where that can take it."""
    on_host = not is_tensor(out) or (out.is_cpu and str(out.dtype) == "torch.float32")
    target = from_tensor(out) if is_tensor(out) and on_host else out
    if not isinstance(target, np.ndarray) or target.dtype != np.float32 or not target.flags.writeable:
        raise InputError("out is not a writable array of float32 in this machine's memory; give one")
    if target.shape != shape:
        raise InputError(f"out has the shape {format_shape(target.shape)}; give {format_shape(shape)}")

    def finish(result: Array) -> Any:
        if result is not target:
            target[...] = result.reshape(shape)
        return out

    is_direct = target.flags.carray and not any(np.may_share_memory(target, operand) for operand in operands)
    return OperatorCall(site, operands, finish, target if is_direct else None) if site else zeros(shape, finish)


def _right_hand(tools: Tools, op: str, a: Pattern, given: Any) -> tuple[Array, int]:
    """The dense operand, a matrix or a vector, and its width."""
    b = as_floats(tools, "B", given)
    if b.ndim not in (1, 2) or len(b) != a.columns:
        raise _misfit(op, f"give a B of {a.columns} rows", A=_shape(a), B=b.shape)
    return b, b.shape[1] if b.ndim == 2 else 1


def spmm(tools: Tools, A: Any, B: Any, out: Any = None) -> OperatorCall:
    a, values = read_sparse(tools, "A", A)
    b, width = _right_hand(tools, "spmm", a, B)
    site = kept.get(key := ("spmm", a.token, width))
    if site is None:
        check_size(b.shape)
        check_size((a.rows, width))
        if a.nnz and width:
            site = kept.put(key, BoundProblem(problem_of("spmm", (a.rows, a.columns, width), a)))
    if site and b.ndim == 1:
        note_vector_product(site, A, B)
    return _dense_result(site, (values, b), (a.rows, width)[: b.ndim], A, B, out)


class _Solve(BoundProblem):
    def __init__(self, problem: Problem, triangle: Triangle) -> None:
        super().__init__(problem)
        self.zero_pivot = zero_among(triangle.diagonal)


def spsm(
    tools: Tools, A: Any, B: Any, lower: bool = True, unit_diagonal: bool = False, alpha: float = 1, out: Any = None
) -> OperatorCall:
    a, values = read_sparse(tools, "A", A)
    if a.rows != a.columns:
        raise _misfit("spsm", "give a square matrix", A=_shape(a))
    (b, width), scales = _right_hand(tools, "spsm", a, B), np.array((as_number("alpha", alpha),), np.float32)
    kind = ("triangle", a.token, bool(lower), bool(unit_diagonal))
    site = kept.get(key := (kind, width))
    if site is None and b.size:
        check_size(b.shape)
        triangle = kept.get(kind) or kept.put(kind, analyse_triangle(tools(), a, *kind[2:]))
        if not unit_diagonal and triangle.diagonal.min() < 0:
            raise _singular((triangle.diagonal < 0) | (np.append(values, 0).take(triangle.diagonal) == 0))
        site = kept.put(key, _Solve(problem_of("spsm", (a.rows, width), triangle), triangle))
    if site and not unit_diagonal and site.zero_pivot.finds(tools, values):
        raise _singular(values.take(site.problem.structure.diagonal) == 0)
    return _dense_result(site, (values if a.nnz else _UNREAD, b, scales), b.shape, A, B, out)


def _singular(is_zero: Array) -> InputError:
    return InputError(
        f"A has a zero on its diagonal in row {is_zero.argmax()}, counting from 0; correct it, or set unit_diagonal"
    )


def _scales(alpha: float, beta: float) -> Array:
    return np.array((as_number("alpha", alpha), as_number("beta", beta)), np.float32)


def sddmm(tools: Tools, C: Any, A: Any, B: Any, alpha: float = 1, beta: float = 0) -> OperatorCall:
    (c, values), a, scales = read_sparse(tools, "C", C), as_floats(tools, "A", A), _scales(alpha, beta)
    B = from_tensor(B) if is_tensor(B) and not B.is_sparse and not B.is_sparse_csr else B
    transposed = isinstance(B, np.ndarray) and B.ndim == 2 and abs(B.strides[0]) < abs(B.strides[1])
    b = as_floats(tools, "B", B.T if transposed else B)
    b_shape = b.shape[::-1] if transposed else b.shape
    if a.ndim != 2 or len(a) != c.rows or b_shape != (a.shape[1], c.columns):
        raise _misfit("sddmm", "give C as MxN, A as MxK and B as KxN", C=_shape(c), A=a.shape, B=b_shape)
    finish, depth = partial(sparse_like, C, _shape(c), c.starts, c.indices), a.shape[1]
    if not (c.nnz and depth):
        return OperatorCall(None, [scales[1] * values], finish) if scales[1] else zeros((c.nnz,), finish)
    site = kept.get(key := ("sddmm", c.token, depth, transposed))
    if site is None:
        check_size(a.shape)
        check_size(b.shape)
        site = kept.put(
            key, BoundProblem(problem_of("sddmm", (c.rows, depth, c.columns), c, {"transposed": transposed}))
        )
    return OperatorCall(site, (values, a, b, scales), finish)


def spgemm(tools: Tools, A: Any, B: Any, C: Any = None, alpha: float = 1, beta: float = 0) -> OperatorCall:
    (a, a_values), scales = read_sparse(tools, "A", A), _scales(alpha, beta)
    b, b_values = (a, a_values) if B is A else read_sparse(tools, "B", B)
    shape = a.rows, b.columns
    if a.columns != b.rows:
        raise _misfit("spgemm", f"give a B of {a.columns} rows", A=_shape(a), B=_shape(b))
    c, c_values = (None, _UNREAD) if C is None else read_sparse(tools, "C", C)
    if c and _shape(c) != shape:
        raise _misfit("spgemm", f"give a C of {format_shape(shape)}", A=_shape(a), B=_shape(b), C=_shape(c))
    if not (c and c.nnz and scales[1]):
        c, c_values = None, _UNREAD
    site = kept.get(key := ("spgemm", a.token, b.token, c and c.token))
    if site is None:
        product = analyse_product(tools(), a, b, c) if a.nnz and b.nnz else None
        if not product or not product.multiplications:
            c = c or Pattern.empty(*shape)
            return OperatorCall(
                None, [scales[1] * c_values[: c.nnz]], partial(sparse_like, A, shape, c.starts, c.indices)
            )
        site = kept.put(key, BoundProblem(problem_of("spgemm", (a.rows, a.columns, b.columns), product)))
    product = site.problem.structure
    finish = partial(sparse_like, A, shape, product.result.starts, product.indices)
    return OperatorCall(site, (a_values, b_values, c_values, scales), finish)


SPARSE_CALLS: dict[str, Callable[..., OperatorCall]] = {call.__name__: call for call in (spmm, sddmm, spgemm, spsm)}
