"""What the recurrent kernels of both backends are told."""

import numpy as np

from autotune.families.common.products import pack_panels
from autotune.families.space import Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.operators.recurrent import STEPS, directions

SCRATCH_ROWS = 4  # of hidden units, as cells.h lays them out


def recurrent_facts(problem: Problem) -> Facts:
    sequences = len(directions(problem)) * problem.result[1]
    return {"hidden": problem["hidden"], "gates": STEPS[problem.op].gates, "sequences": sequences}


def _pack(weights: Array, width: int) -> Array:
    """[direction][tile][k][gate][width]"""
    count, _, hidden = weights.shape
    by_gate = np.moveaxis(weights.reshape(count, -1, hidden, hidden), 3, 1)
    return pack_panels(by_gate.reshape(count, -1, hidden), width)


def _pack_bytes(weights: Array, width: int) -> Array:
    """The same, with no copy in floats."""
    count, _, hidden = weights.shape
    by_gate = np.pad(weights.reshape(count, -1, hidden, hidden), ((0, 0), (0, 0), (0, -hidden % width), (0, 0)))
    return by_gate.reshape(*by_gate.shape[:2], -1, width, hidden).transpose(0, 2, 4, 1, 3)


def describe_steps(spec: KernelSpec, width: int) -> None:
    """`width` is the hidden units in one tile of the packed weights."""
    problem, options = spec.problem, dict(spec.problem.attributes)
    gates, weights, *bias, states = spec.layer.operands[: len(problem.own_operands)]
    hidden, backwards = problem["hidden"], directions(problem)
    if problem.dtypes:
        spec.fix(NARROW_WEIGHTS=True)
        spec.read("scales", bias.pop(), (0,), (1,), unit=hidden)
    spec.read("x", gates, (0, 1), (2,), unit=hidden)
    spec.pack("w", _pack_bytes if problem.dtypes else _pack, weights, width)
    spec.pack("bias", np.ravel, bias[0] if bias else 0.0)
    spec.read("states", states, (0, 1, 2), (3,))
    spec.write((0, 1), (2,), unit=hidden)
    spec.define(DIRECTIONS=len(backwards), BACKWARD=backwards.index(True) if any(backwards) else -1)
    spec.define(GATES=STEPS[problem.op].gates, CELLS=options.get("cells", False))
    spec.define(RESETS_FIRST=not options.get("linear_before_reset", True), RELU=options.get("activation") == "relu")
    spec.sizes(STEPS=gates.shape[0], BATCH=gates.shape[1], HIDDEN=hidden)
