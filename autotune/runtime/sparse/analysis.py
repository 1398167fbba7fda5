"""What is worked out once for a pattern, on the CPU whichever backend then runs: a product's pattern, and levels."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from autotune.backends.device import CPU
from autotune.backends.kernel import Kernel, Parameter
from autotune.errors import InputError
from autotune.native.program import HostCall
from autotune.native.steps import Steps
from autotune.ops import Array, Problem, make_problem
from autotune.ops.dtypes import INT32
from autotune.ops.operators.sparse import SPARSE
from autotune.ops.patterns import Pattern, Product, Structure, Triangle
from autotune.ops.shapes import MAX_ELEMENTS
from autotune.paths import DATA
from autotune.runtime.builder import Builder

_SHARED_FROM = 20_000  # multiplications


def _kernel(name: str, read: str, written: str, integers: str) -> Kernel:
    parameters = [Parameter(n, kind, INT32) for kind, names in (("in", read), ("out", written)) for n in names.split()]
    file = DATA / "kernels" / "analysis" / f"{name}.c"
    return Kernel(CPU, file, (("LANES", "4"),), tuple(parameters), tuple(integers.split()))


_PRODUCT = _kernel(
    "product",
    "a_starts a_indices b_starts b_indices c_starts c_indices",
    "y_starts y_indices",
    "ROWS COLUMNS MOST COUNTS",
)
_TRIANGLE = _kernel("triangle", "starts indices", "firsts ends diagonal levels", "ROWS LOWER")
DIFFER, PIVOTS = (_kernel(name, "given kept", "found", "COUNT") for name in ("differ", "pivots"))
WIDEN = _kernel("widen", "given", "wide", "COUNT")
ANALYSIS_KERNELS = (_PRODUCT, _TRIANGLE, DIFFER, PIVOTS, WIDEN)


def steps_of(builder: Builder, kernel: Kernel, *integers: int, shared: bool, scratch: int = 0, grain: int = 4) -> Steps:
    context = builder.machine.context(builder.engine(ANALYSIS_KERNELS))
    threads, tables = builder.machine.cpu.threads, len(kernel.parameters)
    call = HostCall(
        kernel.symbol, tuple((base, 0) for base in range(tables)), integers, threads if shared else 1, grain
    )
    return Steps(context, [call], [None] * tables, scratch=scratch)


def analyse_product(builder: Builder, a: Pattern, b: Pattern, c: Pattern | None) -> Product:
    c, columns = c or Pattern.empty(a.rows, b.columns), None
    lengths = b.lengths.take(a.indices)
    multiplications = int(lengths.sum(dtype=np.int64))
    if multiplications > MAX_ELEMENTS:  # a row of the result is no shorter than any that it sums
        _check_size(int(np.maximum.reduceat(lengths, a.starts[:-1][a.lengths > 0]).sum(dtype=np.int64)))
    del lengths
    if b.columns > b.nnz + c.nnz:  # so that no accumulator is larger than the operands
        columns = np.unique(np.concatenate([b.indices, c.indices]))
        b, c = (
            Pattern(p.rows, len(columns), p.starts, np.searchsorted(columns, p.indices).astype(np.int32))
            for p in (b, c)
        )
    given, starts = [a.starts, a.indices, b.starts, b.indices, c.starts, c.indices], np.zeros(a.rows + 1, np.int32)

    def run(counts: bool, indices: Array) -> None:
        sizes, shared = (a.rows, b.columns, MAX_ELEMENTS, counts), multiplications > _SHARED_FROM
        steps_of(builder, _PRODUCT, *sizes, shared=shared, scratch=4 * (b.columns // 31 + 16)).run(
            [*given, starts, indices]
        )

    run(True, np.empty(0, np.int32))
    _check_size(int(starts.sum(dtype=np.int64)))
    np.cumsum(starts, out=starts)
    run(False, indices := np.empty(starts[-1], np.int32))
    result = Pattern(a.rows, b.columns, starts, indices)
    return Product(a, b, c, result, multiplications, indices if columns is None else columns.take(indices))


def _check_size(least: int) -> None:
    if least > MAX_ELEMENTS:
        raise InputError(
            f"the product has at least {least:,} non-zeros, past the limit of 2^30; multiply fewer rows at a time"
        )


def analyse_triangle(builder: Builder, pattern: Pattern, lower: bool, unit: bool) -> Triangle:
    first, end, diagonal, levels = (np.empty(pattern.rows, np.int32) for _ in range(4))
    tables = [pattern.starts, pattern.indices, first, end, diagonal, levels]
    steps_of(builder, _TRIANGLE, pattern.rows, lower, shared=False).run(tables)
    counts = np.bincount(levels)
    order = np.argsort(levels.astype(np.min_scalar_type(len(counts))), kind="stable")  # a radix sort, on short types
    level_starts = np.concatenate([[0], np.cumsum(counts)])
    return Triangle(pattern, lower, unit, first, end, diagonal, order.astype(np.int32), level_starts.astype(np.int32))


def problem_of(op: str, shape: tuple[int, ...], structure: Structure, attributes: Mapping[str, int] = {}) -> Problem:
    features = next(operator for operator in SPARSE if operator.name == op).features(structure)
    return replace(make_problem(op, shape, **features, **attributes), structure=structure)
