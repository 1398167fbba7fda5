"""The sparse operators as calls of torch, on values in the order of the problem's structure."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from autotune.ops import Problem
from autotune.ops.patterns import Pattern, Product, Triangle

Function = Callable[..., Any]


def sparse_function(problem: Problem, table: Function) -> Function:
    if problem.op == "spgemm":
        return _spgemm(problem.structure, table)
    if problem.op == "spsm":
        return _spsm(problem.structure, table)
    matrix = _matrix(problem.structure, table)
    if problem.op == "spmm":
        return lambda values, b: matrix(values) @ b

    def sddmm(c: Any, a: Any, b: Any, scales: Any) -> Any:
        (alpha, beta), b = scales.tolist(), b.T if problem["transposed"] else b
        return torch.sparse.sampled_addmm(
            matrix(c if beta else torch.zeros_like(c)), a, b, alpha=alpha, beta=beta
        ).values()

    return sddmm


def _matrix(pattern: Pattern, table: Function) -> Function:
    starts, indices, shape = (
        table(pattern.starts.copy()),
        table(pattern.indices.copy()),
        (pattern.rows, pattern.columns),
    )
    return lambda values: torch.sparse_csr_tensor(starts, indices, values[: pattern.nnz], shape, check_invariants=False)


def _spgemm(product: Product, table: Function) -> Function:
    """Torch's rows come in an order of its own, so each entry is looked up again only when that changes."""
    left, right, result = _matrix(product.a, table), _matrix(product.b, table), product.result
    places, of_c = (table(p.row_of_each * np.int64(p.columns) + p.indices) for p in (result, product.c))
    added, known = torch.searchsorted(places, of_c), list[Any]()

    def run(a: Any, b: Any, c: Any, scales: Any) -> Any:
        made = left(a * scales[0]) @ right(b)
        starts, columns = made.crow_indices(), made.col_indices()
        if not (known and torch.equal(known[0], starts) and torch.equal(known[1], columns)):
            rows = torch.repeat_interleave(starts.diff().long())
            known[:] = starts, columns, torch.searchsorted(places, rows * result.columns + columns)
        values = a.new_zeros(result.nnz).index_copy_(0, known[2], made.values())
        return values.index_add_(0, added, scales[1] * c[: len(added)])

    return run


def _spsm(triangle: Triangle, table: Function) -> Function:
    """Torch is given the one triangle alone, with its diagonal spelled out."""
    pattern, size = triangle.pattern, triangle.pattern.rows
    row, own = pattern.row_of_each.astype(np.int64), np.arange(size)
    kept = np.flatnonzero(pattern.indices < row if triangle.lower else pattern.indices > row)
    places = np.concatenate([row[kept] * size + pattern.indices[kept], own * (size + 1)])
    order, pivots = np.argsort(places), np.full(size, -1) if triangle.unit else triangle.diagonal
    matrix, sources = (
        _matrix(Pattern.of_places(size, size, places[order]), table),
        table(np.append(kept, pivots)[order]),
    )

    def run(a: Any, b: Any, scales: Any) -> Any:
        values = (torch.cat([a, a.new_ones(1)]) if triangle.unit else a)[sources]
        return torch.triangular_solve(scales[0] * b, matrix(values), upper=not triangle.lower).solution

    return run
