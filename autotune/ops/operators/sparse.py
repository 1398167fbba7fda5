"""Operators on sparse matrices. An operand is a matrix's values; where they lie is the problem's `structure`.

The text holds only bucketed features of that, so similar matrices share a tuning. A problem that was made from its text
has no structure, and operands of the sizes that its buckets name.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.ops.attributes import flag, integer
from autotune.ops.patterns import Pattern, Product, Triangle, bucket
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import MAX_ELEMENTS, Shape

_BASES = {"nnz": 2, "b_nnz": 2, "c_nnz": 4, "band": 8, "levels": 4}
_FEATURES = {"nnz": integer(), "skew": integer(1), "band": integer(0, least=0)}
_ZERO = np.zeros(1, np.int32)
_ONE = Pattern(1, 1, np.array([0, 1], np.int32), _ZERO)


def scipy_module(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(f"scipy.{name}")
    except ImportError:
        raise InputError(f"{purpose} needs the sparse extra; pip install '.[sparse]', or scipy") from None


def as_scipy(pattern: Pattern, values: Array) -> Any:
    matrix = scipy_module("sparse", "checking a sparse kernel").csr_array
    return matrix((values[: pattern.nnz], pattern.indices, pattern.starts), (pattern.rows, pattern.columns))


def values_at(matrix: Any, pattern: Pattern) -> Array:
    """A scipy result's values in the order of a pattern that holds all of its own. scipy drops sums of zero."""
    matrix.sum_duplicates()
    if matrix.nnz == pattern.nnz:
        return matrix.data
    own = Pattern(pattern.rows, pattern.columns, matrix.indptr, matrix.indices)
    places, among = (p.row_of_each * np.int64(p.columns) + p.indices for p in (own, pattern))
    values = np.zeros(pattern.nnz, matrix.dtype)
    values[np.searchsorted(among, places)] = matrix.data
    return values


def _per_row(pattern: Pattern, power: float) -> Array:
    """For each entry, a power of its row's length."""
    return np.repeat(np.maximum(pattern.lengths, 1).astype(np.float32) ** power, pattern.lengths)


class Sparse(Operator):
    attributes = _FEATURES
    plain = True
    takes = "fp32"
    takes_tail = False
    axes = "MxKxN"
    width_axis: int | None = None
    """The size of the dense operand that stays exact in the key."""
    smallest: Any = _ONE
    """A structure that gives the same kernels as any other."""

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == self.axes.count("x") + 1, f"takes the shape {self.axes}")
        self.require(
            max(*shapes[0], *attributes.values()) <= MAX_ELEMENTS,
            "is past the limit of 2^30 rows, columns or non-zeros",
        )
        attributes["skew"] = 4 ** ((attributes["skew"].bit_length() - 1) // 2)  # down: chance alone makes it 2 or 3
        for name in _BASES.keys() & attributes.keys():
            attributes[name] = bucket(attributes[name], _BASES[name])
        shape = tuple(size if axis == self.width_axis else bucket(size) for axis, size in enumerate(shapes[0]))
        if attributes["band"] >= self.columns(shape) / 16:  # as wide as scattering makes it
            attributes["band"] = 0
        return (shape,)

    def columns(self, shape: Shape) -> int:
        return shape[1]

    def width(self, problem: Problem) -> int:
        return 1 if self.width_axis is None else problem.shapes[0][self.width_axis]

    def pattern(self, structure: Any) -> Pattern:
        return structure

    def sizes(self, problem: Problem) -> tuple[int, int, int]:
        """The rows, columns and non-zeros of the first sparse operand."""
        if problem.structure is None:
            return problem.shapes[0][0], self.columns(problem.shapes[0]), problem["nnz"]
        pattern = self.pattern(problem.structure)
        return pattern.rows, pattern.columns, pattern.nnz

    def features(self, structure: Any) -> dict[str, int]:
        """The attributes that follow from a structure, before their bucketing."""
        pattern = self.pattern(structure)
        return {"nnz": max(pattern.nnz, 1), "skew": round(pattern.skew), "band": round(pattern.band)}

    def flops(self, problem: Problem) -> int:
        return 2 * self.sizes(problem)[2] * self.width(problem)

    def terms(self, problem: Problem) -> int:
        return max(2 * problem["skew"] * problem["nnz"] // problem.shapes[0][0], 1)

    def measures(self, problem: Problem) -> tuple[float, ...]:
        """A dense width counts double, since the best tile follows it."""
        values = dict(problem.attributes) | {"band": problem["band"] or self.columns(problem.shapes[0])}
        return (*problem.shapes[0], self.width(problem) ** 2, *(1 + value for value in values.values()))


class Spmm(Sparse):
    """A sparse MxK matrix times a dense KxN one."""

    width_axis = 2
    example = "4096x4096x64 nnz=65536"

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        _, columns, nnz = self.sizes(problem)
        return (nnz,), (columns, self.width(problem))

    def result(self, problem: Problem) -> Shape:
        return self.sizes(problem)[0], self.width(problem)

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        return operands[0] * _per_row(problem.structure, -0.5), operands[1]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return as_scipy(problem.structure, operands[0]) @ operands[1]


class Sddmm(Sparse):
    """`alpha * (a @ b) + beta * c` at the entries of the MxN matrix c. The operands are c, a, b and the two scales."""

    attributes = {**_FEATURES, "transposed": flag(False)}  # b is stored NxK
    width_axis = 1
    example = "4096x64x4096 nnz=65536"

    def columns(self, shape: Shape) -> int:
        return shape[2]

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        (rows, columns, nnz), depth = self.sizes(problem), self.width(problem)
        return (nnz,), (rows, depth), (columns, depth) if problem["transposed"] else (depth, columns), (2,)

    def result(self, problem: Problem) -> Shape:
        return (self.sizes(problem)[2],)

    def terms(self, problem: Problem) -> int:
        return self.width(problem)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (c, a, b, (alpha, beta)), pattern = operands, problem.structure
        b, rows, step = b if problem["transposed"] else b.T.copy(), pattern.row_of_each, (1 << 18) // a.shape[1] + 1
        parts = (slice(first, first + step) for first in range(0, pattern.nnz, step))
        dots = np.concatenate([np.einsum("ik,ik->i", a[rows[part]], b[pattern.indices[part]]) for part in parts])
        return alpha * dots + beta * c if beta else alpha * dots


class Spgemm(Sparse):
    """`alpha * (a @ b) + beta * c`, all sparse. The operands are a, b, c and the two scales."""

    attributes = {**_FEATURES, "b_nnz": integer(0, least=0), "c_nnz": integer(0, least=0)}
    smallest = Product(_ONE, _ONE, _ONE, _ONE, 1, _ZERO)
    example = "4096x4096x4096 nnz=32768"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        shapes = super().canonical(shapes, attributes)
        if attributes["b_nnz"] == attributes["nnz"]:
            attributes["b_nnz"] = 0
        return shapes

    def pattern(self, structure: Product) -> Pattern:
        return structure.a

    def features(self, structure: Product) -> dict[str, int]:
        """The skew is that of the result's rows, which follow the work."""
        others = {"skew": round(structure.result.skew), "b_nnz": max(structure.b.nnz, 1), "c_nnz": structure.c.nnz}
        return super().features(structure) | others

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        counts = problem["nnz"], problem["b_nnz"] or problem["nnz"], problem["c_nnz"]
        if product := problem.structure:
            counts = product.a.nnz, product.b.nnz, product.c.nnz
        return (*((max(count, 1),) for count in counts), (2,))

    def result(self, problem: Problem) -> Shape:
        rows, _, columns = problem.shapes[0]
        likely = min(self.flops(problem) // 2 + problem["c_nnz"], rows * columns, MAX_ELEMENTS)
        return (problem.structure.result.nnz if problem.structure else likely,)

    def flops(self, problem: Problem) -> int:
        likely = problem["nnz"] * (problem["b_nnz"] or problem["nnz"]) // problem.shapes[0][1]
        return 2 * max(problem.structure.multiplications if problem.structure else likely, 1)

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        a = problem.structure.a
        return operands[0] * _per_row(a, -0.5) if a.nnz else operands[0], *operands[1:]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (a, b, c, (alpha, beta)), product = operands, problem.structure
        result = as_scipy(product.a, alpha * a) @ as_scipy(product.b, b)
        return values_at(result + as_scipy(product.c, beta * c) if product.c.nnz else result, product.result)


class Spsm(Sparse):
    """Solves `a @ x = alpha * b` for a triangle of the MxM matrix a, and MxN b. The operands are a, b and alpha."""

    attributes = {**_FEATURES, "levels": integer(1)}
    axes = "MxN"
    width_axis = 1
    smallest = Triangle(_ONE, True, True, _ZERO, _ZERO, _ZERO, _ZERO, _ONE.starts)
    example = "4096x8 nnz=32768 levels=64"

    def columns(self, shape: Shape) -> int:
        return shape[0]

    def pattern(self, structure: Triangle) -> Pattern:
        return structure.pattern

    def features(self, structure: Triangle) -> dict[str, int]:
        lengths = structure.lengths + 1
        own = {"nnz": int(lengths.sum()), "skew": round(lengths.max() / lengths.mean()), "levels": structure.levels}
        return super().features(structure) | own

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        return (max(self.sizes(problem)[2], 1),), self.result(problem), (1,)

    def result(self, problem: Problem) -> Shape:
        return self.sizes(problem)[0], self.width(problem)

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        """Random triangles are nearly singular. In these the diagonal outweighs the rest of its row."""
        triangle = problem.structure
        values = np.tanh(operands[0]) * _per_row(triangle.pattern, -1) if triangle.pattern.nnz else operands[0]
        own = triangle.diagonal[triangle.diagonal >= 0]
        values[own] += np.copysign(np.float32(1.5), values[own])
        return values, *operands[1:]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        (a, b, (alpha,)), triangle = operands, problem.structure
        sparse, linalg = (scipy_module(name, "checking a sparse kernel") for name in ("sparse", "sparse.linalg"))
        matrix = (sparse.tril if triangle.lower else sparse.triu)(as_scipy(triangle.pattern, a), format="csr")
        return linalg.spsolve_triangular(matrix, alpha * b, triangle.lower, unit_diagonal=triangle.unit)


SPARSE: tuple[Sparse, ...] = (Spmm("spmm"), Sddmm("sddmm"), Spgemm("spgemm"), Spsm("spsm"))
