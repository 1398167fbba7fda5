"""What the LSTM kernels of both backends are told."""

import numpy as np

from autotune.families.call import Call
from autotune.families.common.products import pack_panels
from autotune.families.space import Facts
from autotune.ops import Array, Problem
from autotune.ops.recurrent import directions


def lstm_facts(problem: Problem) -> Facts:
    return {"hidden": problem["hidden"], "sequences": len(directions(problem)) * problem.result[1]}


def _pack(weights: Array, width: int) -> Array:
    """[direction][tile][k][gate][width]"""
    count, _, hidden = weights.shape
    by_gate = np.moveaxis(weights.reshape(count, 4, hidden, hidden), 3, 1)
    return pack_panels(by_gate.reshape(count, 4 * hidden, hidden), width)


def describe_lstm(call: Call, width: int) -> None:
    """`width` is the hidden units in one tile of the packed weights."""
    (gates, weights, states, *_), backwards = call.layer.operands, directions(call.problem)
    hidden = call.problem["hidden"]
    call.read("x", gates, (0, 1), (2,), unit=hidden)
    call.pack("w", _pack, weights, width)
    call.read("states", states, (0, 1, 2), (3,))
    call.write((0, 1), (2,), unit=hidden)
    call.define(DIRECTIONS=len(backwards), BACKWARD=backwards.index(True) if any(backwards) else -1)
    call.sizes(STEPS=gates.shape[0], BATCH=gates.shape[1], HIDDEN=hidden)
