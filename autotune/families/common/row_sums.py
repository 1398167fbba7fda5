"""The cost of `row_sums.h`: sparse rows times a dense matrix, on the CPU."""

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.families.common import costs
from autotune.families.common.sparse import reach, sizes_of
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.ops import Array, Problem


def prefetching(c: Columns, misses: bool, best: int) -> Array:
    """A factor on the time. Prefetching costs a little, and pays only where the cache `misses`."""
    return np.where(c["ahead"] > 0, 0.8 * costs.away_from(c["ahead"], best, 0.02) if misses else 1.15, 1)


def row_sum_cycles(problem: Problem, device: CpuDevice, c: Columns) -> Array:
    rows, _, nnz, width = sizes_of(problem)
    tiles, rest = np.divmod(width, c["nv"] * c["lanes"])
    walks, vectors = tiles + ceil_div(rest, c["lanes"]), ceil_div(width, c["lanes"])
    cycles = nnz * (walks + vectors * (0.7 + 0.02 * c["lanes"])) + rows * (8 * walks + vectors)
    return cycles * prefetching(c, width > 1 and 4 * width * reach(problem) > 4 * device.l2_bytes, 16)
