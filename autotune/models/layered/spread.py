"""Estimates how each tensor's values are spread, with no trial run, so that random weights can be scaled to them.

A tensor is stood for by a few hundred values. Elementwise operators are applied to those, which covers any activation
however it is spelled. A product gives fresh normal values, because its weights were scaled to make that so.
No rule looks at the size of an image, so a network has the same weights at every size.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from autotune.graph import Graph, Node
from autotune.models.builder import Value
from autotune.ops import Array
from autotune.ops.problem import Elementwise

_COUNT = 512
_NORMAL = np.array([NormalDist().inv_cdf((index + 0.5) / _COUNT) for index in range(_COUNT)], np.float32)
_PLACES = np.random.default_rng(0).permutation(_COUNT) / _COUNT
_FRESH = {"conv2d": 1, "dense": 1, "matmul": 1, "layer_norm": 1, "gather": 1, "lstm": 0.25, "gru": 0.45}
_FRESH |= {"rnn": 0.6}
"""The deviation of the results that owe nothing to their operand's."""


class Spread(NamedTuple):
    mean: float
    deviation: float


class Spreads:
    """Follows a graph while it grows."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._random = np.random.default_rng(0)
        self._samples = {name: self._random.permutation(_NORMAL) for name in graph.inputs}
        self._seen = 0

    def of(self, x: Value) -> Spread:
        self._catch_up()
        sample = self._sample(x).astype(np.float64)
        sample = sample[np.abs(sample) < 1e15]
        return Spread(float(sample.mean()), float(sample.std())) if sample.size else Spread(0, 1)

    def equate(self, y: Value, x: Value) -> None:
        """Take `y` to be spread like `x`: for a layer whose nodes differ from one size to another."""
        self._catch_up()
        if isinstance(y, str):
            self._samples[y] = self._sample(x)

    def _catch_up(self) -> None:
        with np.errstate(all="ignore"):
            for node in self._graph.nodes[self._seen :]:
                self._samples[node.name] = self._result(node)
        self._seen = len(self._graph.nodes)

    def _sample(self, x: Value) -> Array:
        if isinstance(x, str) and x in self._samples:
            return self._samples[x]
        values = self._graph.constants[x] if isinstance(x, str) else x
        return values.flat[(_PLACES * values.size).astype(np.intp)]

    def _result(self, node: Node) -> Array:
        problem, x = node.problem, self._sample(node.inputs[0])
        if node.op in _FRESH:
            return self._random.permutation(_NORMAL) * _FRESH[node.op]
        if isinstance(problem.operator, Elementwise):
            return problem.operator.apply(*map(self._sample, node.inputs), *dict(problem.attributes).values())
        match node.op:
            case "batch_norm":
                scale, shift, mean, variance = map(self._sample, node.inputs[1:])
                return (x - mean) * scale / np.sqrt(variance + problem["epsilon"]) + shift
            case "max_pool2d":
                return np.max([np.roll(x, tap) for tap in range(min(math.prod(problem["kernel"]), 16))], axis=0)
            case "avg_pool2d":  # between independent neighbours and equal ones
                return x.mean() + (x - x.mean()) * math.prod(problem["kernel"]) ** -0.25
            case "reduce":
                return x.mean() + (x - x.mean()) / 3
            case "concat":
                by_channel = len(problem.result) == 4 and problem["axis"] == 1
                shares = np.cumsum([shape[1] if by_channel else 1 for shape in problem.shapes])
                parts = np.searchsorted(shares, _PLACES * shares[-1], side="right")
                return np.stack([self._sample(part) for part in node.inputs])[parts, np.arange(_COUNT)]
        return x
