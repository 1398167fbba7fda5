"""The picker's answer, which can also run the operator."""

import ctypes
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotune.backends.machine import Machine
from autotune.errors import InputError
from autotune.families import Pick, default_pick
from autotune.graph import Graph
from autotune.graph.layers import Layer, Network
from autotune.graph.single import single_graph
from autotune.locks import delays_forks
from autotune.ops import Array, Problem, make_problem
from autotune.ops.shapes import align
from autotune.ops.tensors import is_tensor, like
from autotune.planning.plan import Decisions, Planned
from autotune.planning.planner import Model
from autotune.runtime.builder import Builder
from autotune.runtime.session import as_operand
from autotune.runtime.sources import Sources
from autotune.runtime.sparse.calls import SPARSE_CALLS
from autotune.runtime.start import start

_LIBC = ctypes.CDLL("msvcrt" if os.name == "nt" else None)


def main_layer(network: Network) -> Layer | None:
    """Of the layers that one operator becomes, the one that is not just a change of layout."""
    return max(network.layers, key=lambda layer: (layer.problem.op != "copy", layer.problem.flops), default=None)


def planned_alone(graph: Graph, pick: Pick, machine: Machine) -> Planned:
    """One operator on a caller's arrays: the pick, and default kernels for the changes of layout around it."""
    network = Model(graph).network()
    main, device = main_layer(network), machine.devices[pick.backend]
    picks = tuple(
        (layer is main and pick.family.pick(layer.problem, device, pick.config)) or default_pick(layer.problem, device)
        for layer in network.layers
    )
    return Planned(network, machine, Decisions(picks, ("default",) * len(picks)))


@dataclass(frozen=True)
class Choice:
    backend: str
    family: str
    config: Mapping[str, Any]
    time_ms: float | None
    """Measured, or scaled from the nearest shape; None where this device has measured nothing like it."""
    origin: str
    """`exact`, `stale`, `near-shape`, `near-device` or `default`."""
    expected_loss: float | None
    """The share by which such a pick has been slower than the tuned one: 0 if it is exact, None with no evidence."""
    pinned: bool

    _problem: Problem = field(repr=False, compare=False)
    _pick: Pick = field(repr=False, compare=False)
    _machine: Machine = field(repr=False, compare=False)
    _sources: Sources = field(repr=False, compare=False)
    _last: list[tuple[list[Array], Callable[..., Array]]] = field(default_factory=list, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last": []}

    def __call__(self, *operands: Any, **options: Any) -> Any:
        """Run on numpy arrays or tensors, in torch's order and layout. A convolution or a product may take a bias last.

        Each call compares the weights with those that it last packed; `bind` does not need to. A sparse operator takes
        the operands and options of its function in `autotune.functional`.
        """
        if call := SPARSE_CALLS.get(self._problem.op):
            return call(lambda: Builder(self._machine, self._sources), *operands, **options).run(lambda *_: self)
        if options:
            raise InputError(f"{self._problem.op} takes its attributes in `choose`; give {min(options)} there")
        problem = self._taking(len(operands))
        if len(operands) != len(problem.operands):
            raise InputError(f"{problem} takes {len(problem.operands)} operands, not {len(operands)}; check the call")
        fixed = len(operands) - 1 if problem is not self._problem else len(problem.weights)
        weights, last = _checked(problem, operands[1 : 1 + fixed], first=1), self._last[:]
        if not last or len(weights) != len(last[0][0]) or not all(map(_same_bytes, weights, last[0][0])):
            weights = [np.array(weight) for weight in weights]
            self._last[:] = last = [(weights, self.bind(*weights))]
        return last[0][1](operands[0], *operands[1 + fixed :])

    def _taking(self, operands: int) -> Problem:
        problem = self._problem
        has_bias = problem.op in ("conv2d", "matmul", "dense") and not problem.post and operands == 3
        return make_problem(problem.op, problem.shape_text, post="add:c") if has_bias else problem

    @delays_forks
    def bind(self, *weights: Any) -> Callable[..., Array]:
        """A function of the other operands, with the operands that follow the first fixed and packed once."""
        if self._problem.op in SPARSE_CALLS:
            return lambda first, *rest, **options: self(first, *weights, *rest, **options)
        problem = self._taking(1 + len(weights))
        if not len(problem.weights) <= len(weights) < len(problem.operands):
            least, most = len(problem.weights), len(problem.operands) - 1
            raise InputError(f"{problem} binds {least} to {most} operands, not {len(weights)}; check the call")
        graph = single_graph(problem, dict(enumerate(_checked(problem, weights, first=1), start=1)))
        session = start(planned_alone(graph, self._pick, self._machine), self._sources)

        def run(x: Any, *rest: Any) -> Array:
            if len(rest) + 1 != len(session.inputs):
                raise InputError(f"{problem} takes {len(session.inputs)} operands after its weights")
            operands = _checked(problem, [x], first=0) + _checked(problem, rest, first=1 + len(weights))
            y = session.run(dict(zip(session.inputs, operands, strict=True)))["result"]
            return like(x, y) if is_tensor(x) else y

        return run


def _checked(problem: Problem, operands: Any, first: int) -> list[Array]:
    """An operand may lack leading axes of size 1, and one with a value per channel may be a plain vector."""
    arrays = []
    for index, operand in enumerate(operands, start=first):
        shape, given = problem.operands[index], getattr(operand, "shape", None)
        if given is not None and (
            align(given, len(shape)) == shape or given == (math.prod(shape),) == (max(shape, default=0),)
        ):
            operand = operand.reshape(shape)
        arrays.append(as_operand(f"operand {index}", operand, shape))
    return arrays


def _same_bytes(a: Array, b: Array) -> bool:
    return not _LIBC.memcmp(ctypes.c_void_p(a.ctypes.data), ctypes.c_void_p(b.ctypes.data), ctypes.c_size_t(a.nbytes))
