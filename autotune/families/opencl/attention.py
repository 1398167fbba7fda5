"""Attention, with each query's sums in one work-item's registers."""

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.attention import AttentionOperands
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem


class Attention(AttentionOperands, Family[OpenclDevice]):
    def tile_room(self, problem: Problem, config: Config) -> int:
        return problem.result[-2]

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        matrices, length, count, depth, width = self.facts(problem).values()
        mr, kr, nv = c["mr"], c["kr"], c["nv"]
        vectors = ceil_div(depth, c["lanes"]) * (mr * kr + mr + kr) + nv * (mr * kr + mr + kr)
        step = vectors * costs.vector_cycles(c, device) + mr * (kr + 1) * (c["lanes"] + 12)
        if device.is_cpu:
            spills = 1 + (mr * (nv + kr) * costs.vector_cycles(c, device) > 12) * 0.3
        else:
            spills = costs.spilling((mr * (nv + kr + 1) + 2) * c["lanes"] + mr * (kr + 2) + 2 * kr + 16, device)
        cycles = ceil_div(count, kr * c["split_k"]) * step * spills + (c["split_k"] - 1) * (nv * c["lanes"] + 20)
        return costs.on_grid(c, device, ceil_div(width, nv * c["lanes"]), matrices * ceil_div(length, mr), cycles)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        self.describe_operands(spec)
        config, facts = spec.config, self.facts(spec.problem)
        columns, rows = config["nv"] * config["lanes"], facts["matrices"] * ceil_div(facts["length"], config["mr"])
        items = config["group_columns"] * config["group_rows"] * config["split_k"]
        return spec.on_grid(ceil_div(facts["width"], columns), rows, items * (columns + 2) * (config["split_k"] > 1))
