"""Seeded patterns with given features, for tuning a problem of which only the key is known, such as a logged miss."""

from dataclasses import replace

import numpy as np

from autotune.ops import Array, Problem
from autotune.ops.operators.sparse import Sparse
from autotune.ops.patterns import Pattern, Structure
from autotune.runtime.operator_call import Tools
from autotune.runtime.sparse.analysis import analyse_product, analyse_triangle


def _rows(generator: np.random.Generator, rows: int, nnz: int, skew: int) -> Array:
    """The row of each entry. Lengths fall as a power of the rank, from `skew` times the mean."""
    ranks, powers = np.arange(1.0, rows + 1), np.linspace(0, 2, 41)
    edges = np.geomspace(1, rows + 1, 200)
    totals = (np.diff(edges) * edges[:-1] ** -powers[:, None]).sum(axis=1)
    weights = generator.permutation(ranks ** -powers[np.abs(np.log(rows / totals / skew)).argmin()])
    ends = np.rint(np.cumsum(weights) * (nnz / weights.sum())).astype(np.int64)
    return np.repeat(np.arange(rows), np.diff(ends, prepend=0))


def _of_entries(rows: int, columns: int, row: Array, column: Array) -> Pattern:
    places = np.sort(row * columns + column)
    return Pattern.of_places(rows, columns, places[np.diff(places, prepend=-1) > 0])


def sample_pattern(rows: int, columns: int, nnz: int, skew: int = 1, band: int = 0, seed: int = 0) -> Pattern:
    generator = np.random.default_rng(seed)
    row = _rows(generator, rows, min(nnz, rows * columns), skew)
    spans = np.maximum(4 * band or columns, 4 * np.bincount(row)[row]).clip(max=columns)
    column = row * columns // rows + (spans * (generator.random(len(row)) - 0.5)).astype(np.int64)
    return _of_entries(rows, columns, row, column % columns)


def sample_triangle(rows: int, nnz: int, skew: int = 1, band: int = 0, levels: int = 1, seed: int = 0) -> Pattern:
    """Lower, with a full diagonal. Each level is a block of rows, which read the blocks before it."""
    generator, size = np.random.default_rng(seed), max(rows // levels, 1)
    row = size + _rows(generator, rows - size, max(nnz - rows, 1), skew) if size < rows else np.zeros(0, np.int64)
    before = row // size * size
    column = before - 1 - (np.minimum(2 * band or rows, before) * generator.random(len(row))).astype(np.int64)
    own = np.arange(rows)
    return _of_entries(rows, rows, np.concatenate([row, own, own[size:]]), np.concatenate([column, own, own[:-size]]))


def with_sample(problem: Problem, tools: Tools) -> Problem:
    """The problem with a structure, if it needs one and has none."""
    operator, shape = problem.operator, problem.shapes[0]
    if not isinstance(operator, Sparse) or problem.structure:
        return problem
    nnz, skew, band = problem["nnz"], 2 * problem["skew"] - 1, problem["band"]
    structure: Structure
    if problem.op == "spsm":
        structure = analyse_triangle(
            tools(), sample_triangle(shape[0], nnz, skew, band, problem["levels"]), True, False
        )
    else:
        structure = first = sample_pattern(shape[0], operator.columns(shape), nnz, skew, band)
    if problem.op == "spgemm":
        b = sample_pattern(shape[1], shape[2], problem["b_nnz"] or nnz, band=band, seed=1)
        c = sample_pattern(shape[0], shape[2], problem["c_nnz"], band=band, seed=2) if problem["c_nnz"] else None
        structure = analyse_product(tools(), first, b, c)
        structure = structure if structure.multiplications else operator.smallest
    return replace(problem, structure=structure)
