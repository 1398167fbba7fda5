"""A caller's sparse matrix as a checked pattern and its values, and a result as a matrix of the caller's kind.

Kernels only ever read a copy of the indices that was checked. Each call compares the caller's with it, so a matrix that
was changed in place is noticed, and an equal pattern in other arrays is recognised.
"""

import sys
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.memo import cached_property
from autotune.ops import Array, format_shape
from autotune.ops.patterns import Pattern
from autotune.ops.shapes import MAX_ELEMENTS
from autotune.ops.tensors import from_tensor, is_tensor
from autotune.runtime.operator_call import Tools, kept
from autotune.runtime.session import as_operand
from autotune.runtime.sparse.passes import Check, difference_from

_MARKS = 32  # indices that tell patterns of one size apart before they are compared


@dataclass(frozen=True)
class _Known:
    outer: bytes
    inner: bytes
    pattern: Pattern
    count: int
    """Of the caller's values that are in use."""
    order: Array | None = None
    """Where they are in another order, the one that each entry takes."""
    targets: Array | None = None
    """Where some repeat, the entry that each is added to."""
    as_given: bool = False
    """The caller's values are the pattern's, with none to spare."""

    @cached_property
    def bytes(self) -> int:
        tables = (self.order, self.targets)
        others = sum(table.nbytes + self.pattern.bytes for table in tables if table is not None)
        return len(self.outer) + len(self.inner) + others

    @cached_property
    def _differences(self) -> tuple[Check | None, Check | None]:
        return difference_from(self.outer), difference_from(self.inner)

    def has(self, tools: Tools, outer: Any, inner: Any) -> bool:
        """For contiguous arrays of the types and sizes that it was made from."""
        in_outer, in_inner = self._differences
        if in_outer.finds(tools, outer) if in_outer else not self.outer.startswith(outer):
            return False
        return not in_inner.finds(tools, inner) if in_inner else self.inner.startswith(inner)


def read_sparse(tools: Tools, name: str, matrix: Any) -> tuple[Pattern, Array]:
    """The pattern, and contiguous fp32 values in its order."""
    form, outer, inner, values = _parts(name, matrix)
    shape, size = matrix.shape, inner.shape
    if len(shape) != 2:
        raise _not_a_matrix(name, matrix)
    key = (form, shape, outer.dtype, inner.dtype, outer.shape, size, inner[:: len(inner) // _MARKS + 1].tobytes())
    known = kept.get(key)
    if known is None or not known.has(tools, outer, inner):
        known = kept.put(key, _analysed(name, form, tuple(shape), outer, inner))
    values = as_operand(name, values, None)
    if values.shape == size and known.as_given:
        return known.pattern, values
    if values.ndim != 1 or len(values) < known.count:
        raise InputError(f"{name} has {known.count} indices but {format_shape(values.shape)} values; give one for each")
    if known.targets is not None:
        return known.pattern, np.bincount(known.targets, values[: known.count]).astype(np.float32)
    return known.pattern, values[: known.count] if known.order is None else values.take(known.order)


def _not_a_matrix(name: str, matrix: Any) -> InputError:
    return InputError(f"{name} has the shape {format_shape(matrix.shape)}; give a matrix of two axes")


def _parts(name: str, matrix: Any) -> tuple[str, Array, Array, Any]:
    """The format, its two arrays of indices, and the values."""
    form = getattr(matrix, "format", None)
    if form == "csr" or form == "csc":
        return form, np.ascontiguousarray(matrix.indptr), np.ascontiguousarray(matrix.indices), matrix.data
    if of_torch := is_tensor(matrix):
        form = _torch_form(matrix.layout)
    if not form or not isinstance(form, str):
        kind = "a dense tensor" if of_torch else f"of the type {type(matrix).__name__}"
        raise InputError(f"{name} is {kind}; give a sparse matrix of scipy or torch")
    if matrix.ndim != 2:
        raise _not_a_matrix(name, matrix)
    if of_torch:
        return _torch_parts(form, matrix.detach() if matrix.requires_grad else matrix)
    matrix = matrix if form == "coo" else matrix.tocoo()
    return "coo", np.ascontiguousarray(matrix.row), np.ascontiguousarray(matrix.col), matrix.data


@cache
def _torch_form(layout: Any) -> str:
    return str(layout).partition("sparse_")[2]


def _torch_parts(form: str, matrix: Any) -> tuple[str, Array, Array, Any]:
    if form == "csr":
        indices, values = (matrix.crow_indices(), matrix.col_indices()), matrix.values()
    elif form == "csc":
        indices, values = (matrix.ccol_indices(), matrix.row_indices()), matrix.values()
    else:
        form, matrix = "coo", matrix if form == "coo" else matrix.to_sparse_coo()
        if matrix.dense_dim():
            matrix = matrix.to_dense().to_sparse_coo()
        indices, values = matrix._indices(), matrix._values()  # the public ones refuse repeated entries
    outer, inner = indices if matrix.is_cpu else (part.cpu() for part in indices)
    return form, np.ascontiguousarray(outer.numpy()), np.ascontiguousarray(inner.numpy()), from_tensor(values)


def _analysed(name: str, form: str, shape: tuple[int, ...], outer: Array, inner: Array) -> _Known:
    rows, columns = map(int, shape)
    if max(rows, columns, inner.size) > MAX_ELEMENTS:
        raise InputError(f"{name} is past the limit of 2^30 rows, columns or non-zeros; split it")
    if any(part.dtype.kind not in "iu" or part.ndim != 1 for part in (outer, inner)):
        raise InputError(f"the indices of {name} are not a list of whole numbers; build the matrix again")
    given = outer.tobytes(), inner.tobytes()
    outer, inner = (np.frombuffer(data, part.dtype) for data, part in zip(given, (outer, inner), strict=True))
    (major, majors), (minor, minors) = [("row", rows), ("column", columns)][:: -1 if form == "csc" else 1]
    if form == "coo":
        if len(outer) != len(inner):
            raise InputError(f"{name} has {len(outer)} row indices but {len(inner)} of columns; give equally many")
        _check_range(name, major, outer, majors)
    else:
        _check_starts(name, major, outer, majors, len(inner))
        inner = inner[: outer[-1]]
    _check_range(name, minor, inner, minors)
    if form == "csr" and _is_canonical(outer, inner):
        pattern = Pattern(rows, columns, np.asarray(outer, np.int32), np.asarray(inner, np.int32))
        return _Known(*given, pattern, len(inner), as_given=inner.nbytes == len(given[1]))
    if form != "coo":
        outer = np.repeat(np.arange(majors, dtype=np.int32), np.diff(outer).astype(np.int64))
    row, column = (inner, outer) if form == "csc" else (outer, inner)
    places = row.astype(np.int64) * columns + column.astype(np.int64)
    order = np.argsort(places).astype(np.int32)
    places = places[order]
    is_new = np.concatenate([[True], places[1:] != places[:-1]])[: len(places)]
    pattern = Pattern.of_places(rows, columns, places[is_new])
    if is_new.all():
        return _Known(*given, pattern, len(order), order if (order[1:] < order[:-1]).any() else None)
    targets = np.empty(len(order), np.intp)
    targets[order] = np.cumsum(is_new) - 1
    return _Known(*given, pattern, len(order), targets=targets)


def _check_starts(name: str, axis: str, starts: Array, size: int, count: int) -> None:
    remedy = "build the matrix again"
    if len(starts) != size + 1:
        raise InputError(f"{name} has {len(starts)} pointers for {size} {axis}s, not {size + 1}; {remedy}")
    if (falls := starts[1:] < starts[:-1]).any():
        raise InputError(f"{axis} {falls.argmax()} of {name} ends before it starts; {remedy}")
    if starts[0] or starts[-1] > count:
        raise InputError(f"the pointers of {name} run from {starts[0]} to {starts[-1]}, not 0 to {count}; {remedy}")


def _check_range(name: str, axis: str, indices: Array, size: int) -> None:
    if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) < size:
        entry = int(((indices < 0) | (indices >= size)).argmax())
        where = f"{axis} index {indices[entry]} at entry {entry}"
        raise InputError(f"{name} has the {where}, out of range for its {size} {axis}s; correct it or the shape")


def _is_canonical(starts: Array, indices: Array) -> bool:
    rises = np.ones(len(indices) + 1, bool)
    np.greater(indices[1:], indices[:-1], out=rises[1:-1])
    rises[starts] = True
    return bool(rises.all())


def sparse_like(matrix: Any, shape: tuple[int, int], starts: Array, indices: Array, values: Array) -> Any:
    """Compressed rows of the same library and kind as `matrix`, with indices of their own."""
    if is_tensor(matrix):
        torch = sys.modules["torch"]
        is_narrow = matrix.layout == torch.sparse_csr and matrix.col_indices().dtype == torch.int32
        parts = (*(part.astype(np.int32 if is_narrow else np.int64) for part in (starts, indices)), values)
        return torch.sparse_csr_tensor(*map(torch.from_numpy, parts), shape, check_invariants=False).to(matrix.device)
    # scipy's constructor takes longer than a small product.
    blank = _blank(isinstance(matrix, sys.modules["scipy.sparse"].sparray), shape)
    result = object.__new__(type(blank))
    vars(result).update(vars(blank))
    result.indptr, result.indices, result.data = starts.copy(), indices.copy(), values
    return result


@lru_cache(maxsize=64)
def _blank(is_array: bool, shape: tuple[int, int]) -> Any:
    sparse = sys.modules["scipy.sparse"]
    blank = (sparse.csr_array if is_array else sparse.csr_matrix)(shape, dtype=np.float32)
    blank.has_canonical_format, blank.indptr = True, None
    return blank
