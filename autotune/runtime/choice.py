"""The picker's answer, which can also run the operator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.machine import Machine
from autotune.errors import InputError
from autotune.families import Pick, default_pick
from autotune.graph.layers import Layer, Network
from autotune.graph.single import single_graph
from autotune.ops import Array, Problem
from autotune.ops.shapes import align
from autotune.runtime.plan import Decisions, Planned
from autotune.runtime.planner import Model
from autotune.runtime.session import Session, as_operand


def main_layer(network: Network) -> Layer | None:
    """Of the layers that one operator becomes, the one that is not just a change of layout."""
    return max(network.layers, key=lambda layer: (layer.problem.op != "copy", layer.problem.flops), default=None)


@dataclass(frozen=True)
class Choice:
    backend: str
    family: str
    config: Mapping[str, Any]
    time_ms: float | None
    """Measured, or scaled from the nearest shape; None where this device has measured nothing like it."""
    origin: str
    """`exact`, `stale`, `near-shape`, `near-device` or `default`."""

    _problem: Problem = field(repr=False, compare=False)
    _pick: Pick = field(repr=False, compare=False)
    _machine: Machine = field(repr=False, compare=False)
    _cache: Path = field(repr=False, compare=False)
    _last: list[tuple[list[Array], Callable[..., Array]]] = field(default_factory=list, repr=False, compare=False)

    def __call__(self, *operands: Any) -> Array:
        """Run on numpy arrays, in torch's order and layout. Weights are packed again only if their values change."""
        problem = self._problem
        if len(operands) != len(problem.operands):
            raise InputError(f"{problem} takes {len(problem.operands)} operands, not {len(operands)}")
        weights = self._checked(operands[1:], first=1) if problem.weights else []
        last = self._last[:]
        if not last or not all(map(np.array_equal, weights, last[0][0])):
            weights = [np.array(weight) for weight in weights[: len(problem.weights)]]
            self._last[:] = last = [(weights, self.bind(*weights))]
        return last[0][1](operands[0], *operands[1 + len(problem.weights) :])

    def bind(self, *weights: Any) -> Callable[..., Array]:
        """A function of the other operands, with the operands that follow the first fixed and packed once."""
        problem = self._problem
        if not len(problem.weights) <= len(weights) < len(problem.operands):
            raise InputError(f"{problem} needs {len(problem.weights)} weights to bind, not {len(weights)}")
        network = Model(single_graph(problem, dict(enumerate(self._checked(weights, first=1), start=1)))).network()
        main, device = main_layer(network), self._machine.devices[self.backend]
        picks = tuple(
            (layer is main and self._pick.family.pick(layer.problem, device, self._pick.config))
            or default_pick(layer.problem, device)
            for layer in network.layers
        )
        session = Session(Planned(network, self._machine, Decisions(picks, (self.origin,) * len(picks))), self._cache)

        def run(x: Any, *rest: Any) -> Array:
            if len(rest) + 1 != len(session.inputs):
                raise InputError(f"{problem} takes {len(session.inputs)} operands after its weights")
            operands = self._checked([x], first=0) + self._checked(rest, first=1 + len(weights))
            return session.run(dict(zip(session.inputs, operands, strict=True)))["result"]

        return run

    def _checked(self, operands: Any, first: int) -> list[Array]:
        """An operand may lack leading axes of size 1, and one with a value per channel may be a plain vector."""
        arrays = []
        for index, operand in enumerate(operands, start=first):
            shape, given = self._problem.operands[index], np.shape(operand)
            vector = len(given) == 1 and given[0] == np.prod(shape) == max(shape, default=0)
            fits = vector or align(given, len(shape)) == shape
            arrays.append(as_operand(f"operand {index}", np.reshape(operand, shape) if fits else operand, shape))
        return arrays
