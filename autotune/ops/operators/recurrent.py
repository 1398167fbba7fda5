"""Recurrent layers. Gates are in torch's order: an LSTM's input, forget, cell, output; a GRU's reset, update, new.

Below, a sequence has T steps, a batch of B and I features; a layer has D directions, H hidden units and G gates.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotune.ops.attributes import Attribute, flag, integer, option
from autotune.ops.dtypes import FP32, INT8, DType
from autotune.ops.problem import Array, Operator, Problem
from autotune.ops.shapes import Shape

DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
"""For each direction, whether it runs backwards in time."""
_COMMON = {"hidden": integer(), "direction": option(*DIRECTIONS)}
_NARROW = (FP32, INT8, FP32, FP32)


def directions(problem: Problem) -> tuple[bool, ...]:
    return DIRECTIONS[problem["direction"]]


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


class Steps(Operator):
    """The sequential part of a layer, after one product has made every step's input gates.

    The operands are the gates (T, B, D·G·H), the recurrent weights (D, G·H, H), a GRU's inner bias (D, H), and the
    first states (S, D, B, H). The result is (T, B, D·H).
    """

    attributes: Mapping[str, Attribute] = _COMMON
    weights: tuple[int, ...] = (1,)
    gates = 1
    states = 1
    inner_biases = 0
    """Biases that cannot be added to the input gates."""

    def canonical(self, shapes: tuple[Shape, ...], attributes: dict[str, Any]) -> tuple[Shape, ...]:
        self.require(len(shapes) == 1 and len(shapes[0]) == 3, "takes one shape: steps, batch and features")
        return shapes

    def given(self, operands: Sequence[Shape]) -> tuple[tuple[Shape, ...], dict[str, Any]]:
        return (operands[0],), {"hidden": operands[-1][-1]}

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        (_, batch, features), count, hidden = problem.shapes[0], len(directions(problem)), problem["hidden"]
        rows = self.gates * hidden
        self.require(features == count * rows, f"needs {count * rows} gates for each step")
        inner = [(count, hidden)] * self.inner_biases
        return problem.shapes[0], (count, rows, hidden), *inner, (self.states, count, batch, hidden)

    def shown_states(self, problem: Problem) -> int:
        """How many of the states are in the result."""
        return 1

    def result(self, problem: Problem) -> Shape:
        return (*problem.shapes[0][:2], self.shown_states(problem) * len(directions(problem)) * problem["hidden"])

    def terms(self, problem: Problem) -> int:
        return problem["hidden"]

    def flops(self, problem: Problem) -> int:
        return 2 * self.gates * math.prod(problem.result) // self.shown_states(problem) * self.terms(problem)

    def advance(self, problem: Problem, gates: Array, states: Sequence[Array], *weights: Array) -> Sequence[Array]:
        """The states after one step of one direction."""
        raise NotImplementedError

    def reference(self, problem: Problem, *operands: Array) -> Array:
        gates, *weights, first = operands
        steps, batch, hidden, shown = *gates.shape[:2], problem["hidden"], self.shown_states(problem)
        gates = gates.reshape(steps, batch, -1, self.gates * hidden)
        result = np.empty((steps, batch, shown, gates.shape[2], hidden), gates.dtype)
        for direction, backwards in enumerate(directions(problem)):
            states: Sequence[Array] = list(first[:, direction])
            for t in reversed(range(steps)) if backwards else range(steps):
                states = self.advance(problem, gates[t, :, direction], states, *(w[direction] for w in weights))
                result[t, :, :, direction] = np.stack(states[:shown], axis=1)
        return result.reshape(steps, batch, -1)


class LstmSteps(Steps):
    """The states are the hidden one and the cell. With `cells`, a step's D·H cell states follow its hidden ones.

    With `dtype=fp32,int8,fp32,fp32` the weights are bytes, and the scales of their rows (D, G·H) follow them.
    """

    attributes = _COMMON | {"cells": flag(False)}
    gates, states = 4, 2
    example = "67x1x2048 hidden=256 direction=bidirectional"

    def check_types(self, dtypes: Sequence[DType]) -> None:
        if tuple(dtypes) != _NARROW:
            super().check_types(dtypes)

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        gates, weights, states = super().operands(problem)
        return (gates, weights, weights[:2], states) if problem.dtypes == _NARROW else (gates, weights, states)

    def suited(self, problem: Problem, operands: Sequence[Array]) -> Sequence[Array]:
        if problem.dtypes != _NARROW:
            return operands
        return *operands[:2], operands[2] / (128 * problem["hidden"] ** 0.5), operands[3]

    def shown_states(self, problem: Problem) -> int:
        return 1 + problem["cells"]

    def advance(self, problem: Problem, gates: Array, states: Sequence[Array], *weights: Array) -> Sequence[Array]:
        i, f, g, o = np.split(gates + math.prod(weights[1:], start=states[0] @ weights[0].T), 4, axis=-1)
        cell = _sigmoid(f) * states[1] + _sigmoid(i) * np.tanh(g)
        return _sigmoid(o) * np.tanh(cell), cell


class GruSteps(Steps):
    """With `linear_before_reset`, as in torch and ncnn, the reset gate scales the new gate's product and inner bias.
    Without it, it scales the state that goes into the product."""

    attributes = _COMMON | {"linear_before_reset": flag(True)}
    weights = (1, 2)
    gates, inner_biases = 3, 1
    example = "67x1x1536 hidden=256 direction=bidirectional"

    def advance(self, problem: Problem, gates: Array, states: Sequence[Array], *weights: Array) -> Sequence[Array]:
        (h,), (recurrent, bias), split = states, weights, 2 * problem["hidden"]
        reset, update = np.split(_sigmoid(gates[:, :split] + h @ recurrent[:split].T), 2, axis=-1)
        matrix = recurrent[split:].T
        inner = reset * (h @ matrix + bias) if problem["linear_before_reset"] else (reset * h) @ matrix + bias
        return [(1 - update) * np.tanh(gates[:, split:] + inner) + update * h]


class RnnSteps(Steps):
    attributes = _COMMON | {"activation": option("tanh", "relu")}
    example = "67x1x512 hidden=256 direction=bidirectional"

    def advance(self, problem: Problem, gates: Array, states: Sequence[Array], *weights: Array) -> Sequence[Array]:
        total = gates + states[0] @ weights[0].T
        return [np.tanh(total) if problem["activation"] == "tanh" else np.maximum(total, 0)]


class Recurrent(Steps):
    """A whole layer.

    The operands are x (T, B, I), the input weights (D, G·H, I), the recurrent weights (D, G·H, H), the summed biases
    (D, G·H) and the first states (S, D, B, H). A GRU's biases are (D, 4H): the sums for reset and update, then the new
    gate's input bias and its recurrent one.
    """

    weights = (1, 2, 3)
    example = "67x1x512 hidden=256 direction=bidirectional"

    def __init__(self, name: str, steps: Steps) -> None:
        super().__init__(name)
        self.steps, self.attributes, self.gates = steps, steps.attributes, steps.gates

    def operands(self, problem: Problem) -> tuple[Shape, ...]:
        (_, batch, features), count, hidden = problem.shapes[0], len(directions(problem)), problem["hidden"]
        rows, biases = (count, self.gates * hidden), (count, (self.gates + self.steps.inner_biases) * hidden)
        return problem.shapes[0], (*rows, features), (*rows, hidden), biases, (self.steps.states, count, batch, hidden)

    def shown_states(self, problem: Problem) -> int:
        return self.steps.shown_states(problem)

    def terms(self, problem: Problem) -> int:
        return problem["hidden"] + problem.shapes[0][2]

    def reference(self, problem: Problem, *operands: Array) -> Array:
        x, weights, recurrent, biases, states = operands
        outer, inner = np.split(biases, [weights.shape[1]], axis=1)
        gates = x @ weights.reshape(-1, x.shape[2]).T + outer.reshape(-1)
        return self.steps.reference(problem, gates, recurrent, *[inner] * self.steps.inner_biases, states)


STEPS = {steps.name: steps for steps in (LstmSteps("lstm_steps"), GruSteps("gru_steps"), RnnSteps("rnn_steps"))}
RECURRENT = [Recurrent(name.removesuffix("_steps"), steps) for name, steps in STEPS.items()]
