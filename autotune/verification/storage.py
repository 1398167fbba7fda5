"""The ways in which a caller may hold an operand: formats, types of index, transposes and padded rows."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from autotune.ops import Array
from autotune.ops.attributes import integer, option
from autotune.ops.operators.sparse import scipy_module
from autotune.ops.tensors import is_tensor
from autotune.verification.judging import Judgement
from autotune.verification.suite import Case, Generator, Settings, one_of

TYPES = {"fp32": np.float32, "fp16": np.float16, "fp64": np.float64}
DENSE = {"types": option(*TYPES), "padding": integer(0, least=0)}
SPARSE = {
    "library": option("scipy", "spmatrix", "torch"),
    "format": option("csr", "csc", "coo", "lil"),
    "indices": option("int32", "int64"),
    "order": option("sorted", "unsorted", "repeated"),
}
_FENCE = 16  # values on either side of an array


def draw_dense(generator: Generator) -> Settings:
    return {"types": one_of(generator, *["fp32"] * 4, "fp16", "fp64"), "padding": one_of(generator, 0, 0, 0, 1, 3, 16)}


def draw_sparse(generator: Generator) -> Settings:
    return {
        "library": one_of(generator, *["scipy"] * 4, "spmatrix", "torch"),
        "format": one_of(generator, *["csr"] * 6, "csc", "coo", "coo", "lil"),
        "indices": one_of(generator, "int32", "int32", "int64"),
        "order": one_of(generator, "sorted", "sorted", "unsorted", "repeated"),
    }


def random_values(generator: Generator, *shape: int, types: str = "fp32") -> Array:
    """In float64, but exact in their type and in fp32. None is small enough to be dropped unnoticed."""
    values = generator.random(shape, np.float32) * np.float32(2.5) - np.float32(1.25)
    values = np.asarray(values + np.copysign(np.float32(0.25), values))
    return values.astype(TYPES[types]).astype(np.float64)


def on_host(result: Any) -> Any:
    """An array, or a matrix of scipy."""
    if not is_tensor(result):
        return result
    from autotune.verification.tensors import of_tensor

    return of_tensor(result)


class Operands:
    """Makes the operands of one case, and notices if a call writes where it should not."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._matrices: dict[str, tuple[Any, Any]] = {}
        self._watched: dict[str, list[tuple[Array, bytes]]] = {}

    def dense(self, name: str, values: Array, *, transposed: bool = False, is_result: bool = False) -> Any:
        """Among NaNs, which also pad the leading dimension."""
        kind, shape = np.float32 if is_result else TYPES[self._case["types"]], values.shape[:: -1 if transposed else 1]
        *outer, width = shape or (1,)
        pitch = width + self._case["padding"]
        memory = np.full(int(np.prod(outer)) * pitch + 2 * _FENCE, np.nan, kind)
        rows = memory[_FENCE:-_FENCE].reshape(*outer, pitch)
        view = rows[..., :width].reshape(shape)
        view = view.T if transposed else view
        view[...] = values
        if is_result:
            self._watch(f"the memory around {name}", memory[:_FENCE], memory[-_FENCE:], rows[..., width:])
        else:
            self._watch(name, memory)
        return self._of_library(view)

    def sparse(self, name: str, matrix: Any, *, transposed: bool = False) -> Any:
        """With `transposed`, the transpose is what is stored, and the operand is a view of that."""
        held = self._held(name, matrix.T).T if transposed else self._held(name, matrix)
        if name in self._matrices and self._case["update"] == "in_place" and held.format != "lil":
            (before, operand), values = self._matrices[name], held.data
            before.data[:], held = values, before
        else:
            operand = self._of_library(held)
        self._matrices[name] = held, operand
        tables = {"lil": (), "coo": ("data", "row", "col")}.get(held.format, ("data", "indices", "indptr"))
        self._watch(name, *(getattr(held, table) for table in tables))
        return operand

    def blank(self) -> None:
        """Leaves the sparse operands their patterns alone."""
        for held, _ in self._matrices.values():
            if held.format != "lil":
                held.data[:] = np.nan

    def untouched(self) -> Judgement:
        changed = (name for name, parts in self._watched.items() if any(a.tobytes() != was for a, was in parts))
        return Judgement(next((f"{name} was overwritten" for name in changed), ""))

    def _watch(self, name: str, *arrays: Array) -> None:
        self._watched[name] = [(array, array.tobytes()) for array in arrays]

    def _held(self, name: str, matrix: Any) -> Any:
        """scipy's constructors would tidy the indices, so they are set afterwards."""
        case, generator, sparse = self._case, self._case.generator(name), scipy_module("sparse", "a sparse case")
        entries, form = matrix.tocoo(), case["format"]
        row, column, values = entries.row, entries.col, entries.data
        if case["order"] == "repeated":  # 2v and -v, whose sum is exact
            twice = generator.random(len(values)) < 0.3
            row, column = (np.concatenate([part, part[twice]]) for part in (row, column))
            values = np.concatenate([values * (1 + twice), -values[twice]])
        major, minor = (column, row) if form == "csc" else (row, column)
        keys = minor if case["order"] == "sorted" else generator.random(len(values))
        order = np.argsort(keys) if form == "coo" and case["order"] != "sorted" else np.lexsort((keys, major))
        major, minor = (part[order].astype(case["indices"]) for part in (major, minor))
        values = values[order].astype(np.float64 if case["types"] == "fp64" else np.float32)
        kind = f"{form.replace('lil', 'coo')}_{'matrix' if case['library'] == 'spmatrix' else 'array'}"
        held = getattr(sparse, kind)(matrix.shape, dtype=values.dtype)
        held.data = values
        if held.format == "coo":
            held.coords, held.has_canonical_format = (major, minor), False
            return held.asformat(form)
        held.indptr = np.searchsorted(major, np.arange(len(held.indptr))).astype(case["indices"])
        held.indices = minor
        return held

    def _of_library(self, value: Any) -> Any:
        """Where torch is not installed, scipy and numpy stand in for it."""
        if self._case["library"] != "torch" or not find_spec("torch"):
            return value
        from autotune.verification.tensors import as_tensor

        return as_tensor(value)
