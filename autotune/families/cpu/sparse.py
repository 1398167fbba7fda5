"""The sparse operators."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.sparse import (
    SparseFamily,
    describe_sddmm,
    describe_spgemm,
    describe_spmm,
    describe_spmv,
    describe_spsm,
    reach,
    sizes_of,
)
from autotune.families.constraints import ceil_div
from autotune.families.python import PythonFamily
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.operators.sparse import SPARSE

_OUT_OF_ORDER = 2.2  # by levels, rows and their values come from anywhere in memory
_LEARNT_ROWS = 20_000
_UNCOMPARED = 0.75  # of a call's time, where the caller's indices need no comparison with a copy
_HAS_SCIPY = find_spec("scipy") is not None


def prefetching(c: Columns, misses: bool, best: int) -> Array:
    """A factor on the time. Prefetching costs a little, and pays only where the cache `misses`."""
    return np.where(c["ahead"] > 0, 0.8 * costs.away_from(c["ahead"], best, 0.02) if misses else 1.15, 1)


def row_sum_cycles(problem: Problem, device: CpuDevice, c: Columns) -> Array:
    """Of `row_sums.h`: sparse rows times a dense matrix."""
    rows, _, nnz, width = sizes_of(problem)
    tiles, rest = np.divmod(width, c["nv"] * c["lanes"])
    walks, vectors = tiles + ceil_div(rest, c["lanes"]), ceil_div(width, c["lanes"])
    cycles = nnz * (walks + vectors * (0.7 + 0.02 * c["lanes"])) + rows * (8 * walks + vectors)
    return cycles * prefetching(c, width > 1 and 4 * width * reach(problem) > 4 * device.l2_bytes, 16)


class Spmm(SparseFamily[CpuDevice]):
    """A sparse matrix times a dense one."""

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        longest = problem["skew"] / problem.shapes[0][0] * c["threads"]  # as a share of one thread's work
        uneven = np.select([c["split"] == "rows", c["split"] == "work"], [1.1 + longest, 1 + longest / 2], 1.02)
        return costs.when_called(c, row_sum_cycles(problem, device, c) * np.where(c["threads"] > 1, uneven, 1))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        describe_spmm(spec)
        carries = spec.config["split"] == "nonzeros"
        spec.workspace("carries", carries * spec.pieces * sizes_of(spec.problem)[3])
        spec.pass_at_launch(PARTS=spec.pieces, LAST=0)
        sums = spec.on_threads()
        spec.pass_at_launch(LAST=1)
        return Launch.of_passes([sums, spec.on_threads(alone=True)]) if carries else sums


class Spmv(SparseFamily[CpuDevice]):
    """A sparse matrix times one vector."""

    has_generic_kernels = False
    example = "spmm 64x32x1 nnz=512 skew=4"

    def __init__(self, backend: str, name: str) -> None:
        super().__init__(backend, name)
        self.operators = ("spmm",)

    def applies(self, problem: Problem) -> bool:
        return problem.op == "spmm" and sizes_of(problem)[3] == 1

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        """Rows of a mesh or a graph differ in length, and a processor learns the ends of only so many."""
        rows, _, nnz, _ = sizes_of(problem)
        is_scattered, is_skewed = 4 * reach(problem) > 2 * device.l1_bytes, problem["skew"] >= 4
        surprises = (rows > _LEARNT_ROWS) * (1 if is_skewed else 0.3)
        masked = nnz * (1.7 + 0.8 * is_scattered + 1 / c["lanes"]) + 2 * rows
        cycles = np.where(c["sums"] == "masked", masked, 1.4 * nnz + rows * (3 + 20 * surprises))
        longest = problem["skew"] / problem.shapes[0][0] * c["threads"]
        return _UNCOMPARED * costs.when_called(c, cycles * np.where(c["threads"] > 1, 1 + longest / 2, 1))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        describe_spmv(spec)
        return spec.on_threads()


class Sddmm(SparseFamily[CpuDevice]):
    """A dense product, sampled at the entries of a sparse matrix."""

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        rows, columns, nnz, depth = sizes_of(problem)
        vectors, by_rows = ceil_div(depth, c["lanes"]), c["split"] == "rows"
        each = np.where(c["pack"] | problem["transposed"], vectors * np.where(by_rows, 1.1, 1.5), 2 * depth)
        dots = (nnz + by_rows * 4 * rows) * (each + 3 + 0.05 * c["lanes"])
        dots *= prefetching(c, 4 * depth * reach(problem) > 4 * device.l2_bytes, 16)
        return costs.when_called(c, dots + c["pack"] * columns * vectors * 5)

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        depth, lanes, passes = sizes_of(spec.problem)[3], spec.config["lanes"], []
        describe_sddmm(spec, depth if depth < lanes else ceil_div(depth, lanes) * lanes)
        for turns in (1, 0) if spec.config["pack"] and not spec.problem["transposed"] else (0,):
            spec.pass_at_launch(TURNS=turns)
            passes.append(spec.on_threads())
        return Launch.of_passes(passes)


class Spgemm(SparseFamily[CpuDevice]):
    """The values of a product of two sparse matrices, with a dense, a hashed or a merging accumulator."""

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        (_, depth, columns), b_nnz = problem.shapes[0], problem["b_nnz"] or problem["nnz"]
        columns, products = min(columns, b_nnz + problem["c_nnz"]), problem["nnz"] * b_nnz / depth
        dense = 3 * products * (4 if columns > 4 * device.l2_bytes and not problem["band"] else 1)
        dense += columns / 8 * c["threads"] * c["grain"]  # each piece clears its row
        cycles = np.select(
            [c["accumulator"] == "dense", c["accumulator"] == "hash"], [dense, 10 * products], 20 * products
        )
        misses = 8 * b_nnz > 4 * device.l2_bytes and not problem["band"]
        cycles = (cycles + 10 * problem["nnz"]) * prefetching(c, misses, 4)
        return costs.when_called(c, cycles * np.where(c["split"] == "rows", 1.1, 1))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        result = describe_spgemm(spec).result
        floats = {"dense": result.columns, "hash": 8 * result.longest, "merge": 0}[spec.config["accumulator"]]
        return spec.on_threads(floats + spec.config["lanes"])


class Spsm(SparseFamily[CpuDevice]):
    """A sparse triangular solve: row after row, or level after level."""

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        cycles = row_sum_cycles(problem, device, c) + 10 * sizes_of(problem)[0]
        waits = problem["levels"] * costs.HANDOVER_CYCLES * costs.away_from(c["least"], 256, 0.01)
        by_levels = costs.when_called(c, cycles * _OUT_OF_ORDER) + waits
        return np.where(c["schedule"] == "levels", by_levels, costs.when_called(c, cycles * (1 + 0.1 * c["grain"])))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        triangle, passes = describe_spsm(spec), []
        by_levels = spec.config["schedule"] == "levels" and spec.config["threads"] > 1
        for first, end, wide in triangle.stretches(spec.config["least"]) if by_levels else [(0, -1, True)]:
            spec.pass_at_launch(FROM=triangle.level_starts[first], TO=triangle.level_starts[end])
            passes.append(spec.on_threads(alone=not wide))
        return Launch.of_passes(passes)


class Scipy(PythonFamily):
    """The sparse operators as scipy runs them, which compete only where a tune asks for them."""

    operators = tuple(operator.name for operator in SPARSE if _HAS_SCIPY)
    on_request = True

    def open(self, problem: Problem, config: Config) -> Callable[..., Array]:
        return partial(problem.operator.reference, problem)
