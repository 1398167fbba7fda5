"""The sequential part of a recurrent layer, one work-group for each direction of each sequence."""

import numpy as np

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
        terms, items = ceil_div(problem["hidden"], c["split_k"]), c["group_columns"] * c["split_k"]
        term = costs.vector_cycles(c, device) * 4
        if device.is_cpu:
            return vectors * c["split_k"] ** 2 * c["group_columns"] ** 0.1 * term * terms * problem.result[0]
        # One compute unit does it all, so only its own work-items hide each other's waits.
        turn = terms * np.maximum(term * items / 64, costs.LATENCY / 2) + 20 * c["split_k"]
        cycles = ceil_div(vectors, c["group_columns"]) * turn * costs.spilling(20 * c["lanes"] + 20, device)
        return cycles * problem.result[0] * np.where(items > 256, 4, 1) * costs.away_from(c["lanes"], 4, 0.1)

    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        padded = ceil_div(spec.problem["hidden"], spec.config["lanes"]) * spec.config["lanes"]
        describe_steps(spec, padded)
        facts, split = recurrent_facts(spec.problem), spec.config["split_k"]
        rows = SCRATCH_ROWS + split * facts["gates"] * (split > 1)
        return spec.on_grid(spec.config["group_columns"], facts["sequences"], rows * padded)
