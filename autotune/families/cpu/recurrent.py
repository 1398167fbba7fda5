"""The sequential part of a recurrent layer, one thread for each direction of each sequence."""

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common import costs
from autotune.families.common.recurrent import SCRATCH_ROWS, describe_steps, recurrent_facts
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.operators.recurrent import STEPS


class Recurrent(Family[CpuDevice]):
    operators = tuple(STEPS)

    def facts(self, problem: Problem) -> Facts:
        return recurrent_facts(problem)

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        tiles = ceil_div(problem["hidden"], c["nv"] * c["lanes"]) * problem.result[0]
        jobs = ceil_div(recurrent_facts(problem)["sequences"], c["threads"] * c["grain"])
        sums = STEPS[problem.op].gates * c["nv"]
        return costs.on_threads(c, jobs * tiles * problem["hidden"] * sums * costs.away_from(sums, 8, 0.02))

    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        width = spec.config["nv"] * spec.config["lanes"]
        describe_steps(spec, width)
        return spec.on_threads(scratch=SCRATCH_ROWS * ceil_div(spec.problem["hidden"], width) * width)
