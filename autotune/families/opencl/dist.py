"""dist, as a tree: each pass leaves one vector for each of its work-groups."""

from itertools import accumulate

import numpy as np

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.dist import describe_dist, rows_and_width, work_of
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Dist(Family[OpenclDevice]):
    operators = ("dist",)
    open_sizes = True

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        """One group size and block suit every size well enough, and untuned shapes then share a build."""
        _, width, _ = work_of(problem)
        lanes = min(width, max(device.lanes, 4) if device.is_cpu else 4)
        group, block = (1, 256) if device.is_cpu else (128, 16)
        shape = costs.away_from(c["group_columns"], group, 0.1) * costs.away_from(c["block"], block, 0.1)
        return shape * costs.away_from(c["lanes"], lanes, 0.2) * np.where(c["adjacent"] == device.is_cpu, 1, 2)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        describe_dist(spec)
        (rows, width), lanes, group = rows_and_width(spec.layer), spec.config["lanes"], spec.config["group_columns"]
        counts = [rows * ceil_div(width, lanes)]
        while len(counts) == 1 or counts[-1] > 1:
            counts.append(ceil_div(counts[-1], group * spec.config["block"]))
        spec.workspace("partials", sum(counts[1:]) * lanes)
        places, passes = [-1, 0, *accumulate(counts[1:])], []
        for number, count in enumerate(counts[:-1]):
            spec.pass_at_launch(COUNT=count, FROM=places[number], TO=places[number + 1])
            passes.append(spec.on_grid(counts[number + 1] * group, 1, group * lanes))
        return Launch.of_passes(passes)
