"""Long short-term memory. Gates are in torch's order: input, forget, cell, output."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import integer, option
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape


def directions(problem: Problem) -> tuple[bool, ...]:
    """For each direction, whether it runs backwards in time."""
    return {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}[problem["direction"]]


def _recur(problem: Problem, gates: Array, recurrent: Array, states: Array) -> Array:
    steps, batch, hidden = *gates.shape[:2], problem["hidden"]
    gates = gates.reshape(steps, batch, -1, 4 * hidden)
    result = np.empty((*gates.shape[:3], hidden), gates.dtype)
    for direction, backwards in enumerate(directions(problem)):
        h, c = states[:, direction]
        for t in reversed(range(steps)) if backwards else range(steps):
            i, f, g, o = np.split(gates[t, :, direction] + h @ recurrent[direction].T, 4, axis=-1)
            c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
            h = result[t, :, direction] = np.tanh(c) / (1 + np.exp(-o))
    return result.reshape(steps, batch, -1)


class LstmSteps(Operator):
    """The sequential part of an LSTM, after one product has made every step's input gates.

    With D directions and H hidden units, the operands are the gates (T, B, D·4H), the recurrent weights (D, 4H, H)
    and the first hidden and cell states (2, D, B, H). The result is (T, B, D·H).
    """

    attributes = {"hidden": integer(), "direction": option("forward", "reverse", "bidirectional")}
    weights: tuple[int, ...] = (1,)
    example = "67x1x2048 hidden=256 direction=bidirectional"

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 3, "takes one shape: steps, batch and features")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return (operands[0],), {"hidden": operands[-1][-1]}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        (_, batch, features), count, hidden = problem.shapes[0], len(directions(problem)), problem["hidden"]
        self.require(features == count * 4 * hidden, f"needs {count * 4 * hidden} gates for each step")
        return problem.shapes[0], (count, 4 * hidden, hidden), (2, count, batch, hidden)

    def result(self, problem: Problem) -> Shape:
        return (*problem.shapes[0][:2], len(directions(problem)) * problem["hidden"])

    def terms(self, problem: Problem) -> int:
        return problem["hidden"]

    def flops(self, problem: Problem) -> int:
        return 8 * math.prod(problem.result) * self.terms(problem)

    def reference(self, problem: Problem, *operands: Array) -> Array:
        return _recur(problem, *operands)


class Lstm(LstmSteps):
    """A whole LSTM layer.

    The operands are x (T, B, I), the input weights (D, 4H, I), the recurrent weights (D, 4H, H), the summed biases
    (D, 4H) and the first hidden and cell states (2, D, B, H). The result is (T, B, D·H).
    """

    weights = (1, 2, 3)
    example = "67x1x512 hidden=256 direction=bidirectional"

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        (_, batch, features), count, hidden = problem.shapes[0], len(directions(problem)), problem["hidden"]
        gates = (count, 4 * hidden)
        return problem.shapes[0], (*gates, features), (*gates, hidden), gates, (2, count, batch, hidden)

    def terms(self, problem: Problem) -> int:
        return problem["hidden"] + problem.shapes[0][2]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x, weights, recurrent, bias, states = operands
        return _recur(problem, x @ weights.reshape(-1, x.shape[2]).T + bias.reshape(-1), recurrent, states)
