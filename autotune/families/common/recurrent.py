"""What the recurrent kernels of both backends are told."""

import numpy as np

from autotune.families.call import Call
from autotune.families.common.products import pack_panels
from autotune.families.space import Facts
from autotune.ops import Array, Problem
from autotune.ops.recurrent import STEPS, directions

SCRATCH_ROWS = 4  # of hidden units, as cells.h lays them out


def recurrent_facts(problem: Problem) -> Facts:
    sequences = len(directions(problem)) * problem.result[1]
    return {"hidden": problem["hidden"], "gates": STEPS[problem.op].gates, "sequences": sequences}


def _pack(weights: Array, width: int) -> Array:
    """[direction][tile][k][gate][width]"""
    count, _, hidden = weights.shape
    by_gate = np.moveaxis(weights.reshape(count, -1, hidden, hidden), 3, 1)
    return pack_panels(by_gate.reshape(count, -1, hidden), width)


def describe_steps(call: Call, width: int) -> None:
    """`width` is the hidden units in one tile of the packed weights."""
    problem, options = call.problem, dict(call.problem.attributes)
    gates, weights, *bias, states = call.layer.operands[: len(problem.own_operands)]
    hidden, backwards = problem["hidden"], directions(problem)
    call.read("x", gates, (0, 1), (2,), unit=hidden)
    call.pack("w", _pack, weights, width)
    call.pack("bias", np.ravel, bias[0] if bias else 0.0)
    call.read("states", states, (0, 1, 2), (3,))
    call.write((0, 1), (2,), unit=hidden)
    call.define(DIRECTIONS=len(backwards), BACKWARD=backwards.index(True) if any(backwards) else -1)
    call.define(GATES=STEPS[problem.op].gates, CELLS=options.get("cells", False))
    call.define(RESETS_FIRST=not options.get("linear_before_reset", True), RELU=options.get("activation") == "relu")
    call.sizes(STEPS=gates.shape[0], BATCH=gates.shape[1], HIDDEN=hidden)
