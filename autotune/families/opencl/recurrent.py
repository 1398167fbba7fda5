"""The sequential part of a recurrent layer, one work-group for each direction of each sequence."""

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common import costs
from autotune.families.common.recurrent import SCRATCH_ROWS, describe_steps, recurrent_facts
from autotune.families.constraints import ceil_div
from autotune.families.family import Family
from autotune.families.space import Columns, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.operators.recurrent import STEPS


class Recurrent(Family[OpenclDevice]):
    operators = tuple(STEPS)

    def facts(self, problem: Problem) -> Facts:
        return recurrent_facts(problem)

    def estimate(self, problem: Problem, device: OpenclDevice, c: Columns) -> Array:
        vectors = ceil_div(problem["hidden"], c["lanes"])
        turns = (
            vectors * c["group_columns"] ** 0.1 if device.is_cpu else ceil_div(vectors, c["group_columns"].clip(1, 64))
        )
        return turns * costs.vector_cycles(c, device) * 4 * problem["hidden"] * problem.result[0]

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        padded = ceil_div(spec.problem["hidden"], spec.config["lanes"]) * spec.config["lanes"]
        describe_steps(spec, padded)
        return spec.on_grid(
            spec.config["group_columns"], recurrent_facts(spec.problem)["sequences"], SCRATCH_ROWS * padded
        )
