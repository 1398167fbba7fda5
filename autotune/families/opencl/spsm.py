"""A sparse triangular solve: a launch for each wide level, and one for each run of thin ones."""

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.sparse import SparseFamily, describe_spsm, sizes_of
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Spsm(SparseFamily[OpenclDevice]):
    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        """A processor runs a group as a loop, so there one work-item for each stretch of columns wastes least."""
        width = sizes_of(problem)[3]
        lanes = min(width, max(device.lanes, 4) if device.is_cpu else 4)
        columns, rows, least = (1, 1, 65536) if device.is_cpu else (min(ceil_div(width, lanes), 4), 64, 256)
        group = costs.away_from(c["group_columns"], columns, 0.1) * costs.away_from(c["group_rows"], rows, 0.1)
        return group * costs.away_from(c["lanes"], lanes, 0.2) * costs.away_from(c["least"], least, 0.05)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        triangle, config, passes = describe_spsm(spec), spec.config, []
        columns = ceil_div(sizes_of(spec.problem)[3], config["lanes"])
        for first, end, wide in triangle.stretches(config["least"]):
            spec.pass_at_launch(FROM=first, TO=end)
            rows = int(triangle.level_starts[end] - triangle.level_starts[first]) if wide else config["group_rows"]
            passes.append(spec.on_grid(columns, rows, fixed_group=True))
        return Launch.of_passes(passes)
