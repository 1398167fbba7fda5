"""The picker's answer, which can also run the operator."""

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from autotune.backends.machine import Machine
from autotune.errors import InputError
from autotune.families import Pick, default_pick
from autotune.graph import Graph
from autotune.graph.layers import Layer, Network, lone_layer
from autotune.graph.single import single_graph
from autotune.locks import delays_forks
from autotune.native.bound import Bound, Memory, Placer
from autotune.native.program import Handoff
from autotune.ops import Array, Problem, make_problem
from autotune.ops.shapes import align
from autotune.ops.tensors import is_tensor, like
from autotune.planning.binding import flatten
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned
from autotune.recent import Recent
from autotune.runtime.builder import Builder
from autotune.runtime.driver_check import is_trusted
from autotune.runtime.runner import Runner
from autotune.runtime.session import as_operand
from autotune.runtime.sources import Sources
from autotune.runtime.sparse.calls import SPARSE_CALLS
from autotune.runtime.start import built, session_of, started

KEPT_BYTES = 128 << 20
_is_copy_of: Any = bytes.startswith  # a memcmp, for an array of the same length


class _Run(NamedTuple):
    choice: object
    """Held, since it is found by its `id`."""
    call: Callable[..., Array]
    constants: Sequence[Memory]
    working_bytes: int
    new_bytes: int


class _Weights:
    """A copy of the weights that calls were given, and a run for each choice that last had them."""

    def __init__(self, content: tuple[bytes, ...]) -> None:
        self.content = content
        self.runs = Recent[_Run](KEPT_BYTES // 2, lambda run: run.working_bytes + run.new_bytes, least=2, most=256)

    def packed(self) -> dict[int, int]:
        """The bytes of each constant, however many runs share it."""
        return {id(memory): memory.nbytes for _, run in self.runs.items() for memory in run.constants}

    def size(self) -> int:
        working = sum(run.working_bytes for _, run in self.runs.items())
        return sum(map(len, self.content)) + sum(self.packed().values()) + working


_kept = Recent[_Weights](KEPT_BYTES, _Weights.size, least=2, most=1024)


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
    _has_new_driver: bool = field(default=False, repr=False, compare=False)
    _last: list[weakref.ref[_Weights]] = field(default_factory=list, repr=False, compare=False)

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
        weights, last = _checked(problem, operands[1 : 1 + fixed], first=1), self._last[0]() if self._last else None
        is_same = last and len(last.content) == fixed and all(map(_is_copy_of, last.content, weights))
        run = (last and is_same and _kept.get(last.content) and last.runs.get(id(self))) or self._keep(weights, last)
        return run.call(operands[0], *operands[1 + fixed :])

    def _keep(self, weights: Sequence[Array], last: _Weights | None) -> _Run:
        content = tuple(weight.tobytes() for weight in weights)
        held = (known := _kept.get(content)) or _Weights(content)
        if last and last is not held:
            last.runs.drop(id(self))
            if not last.runs.items():
                _kept.drop(last.content)
        copies = (np.frombuffer(data, w.dtype).reshape(w.shape) for data, w in zip(held.content, weights, strict=True))
        # Weights that change at each call are not worth hashing again.
        (call, bound), packed = self._bind(*copies, share=bool(known or not last)), held.packed()
        new = sum(memory.nbytes for memory in bound.constants if id(memory) not in packed)
        # Another framework makes its own copy.
        own = sum(map(len, content)) * any(isinstance(step, Handoff) for step in bound.program.steps)
        run = held.runs.put(id(self), _Run(self, call, bound.constants, bound.working_bytes + own, new))
        self._last[:] = [weakref.ref(_kept.put(held.content, held))]
        return run

    def _taking(self, operands: int) -> Problem:
        problem = self._problem
        has_bias = problem.op in ("conv2d", "matmul", "dense") and not problem.post
        has_bias &= operands == len(problem.operands) + 1
        return make_problem(problem.op, problem.shape_text, post="add:c") if has_bias else problem

    def bind(self, *weights: Any) -> Callable[..., Array]:
        """A function of the other operands, with the operands that follow the first fixed and packed once."""
        if self._problem.op in SPARSE_CALLS:
            return lambda first, *rest, **options: self(first, *weights, *rest, **options)
        return self._bind(*weights)[0]

    @delays_forks
    def _bind(self, *weights: Any, share: bool = True) -> tuple[Callable[..., Array], Bound]:
        problem, fixed = self._taking(1 + len(weights)), len(weights)
        if not len(problem.weights) <= fixed < len(problem.operands):
            least, most = len(problem.weights), len(problem.operands) - 1
            raise InputError(f"{problem} binds {least} to {most} operands, not {fixed}; check the call")
        graph = single_graph(problem, dict(enumerate(_checked(problem, weights, first=1), start=1)))
        planned = planned_alone(graph, self._pick, self._machine)
        session = session_of(*self._started(planned, partial(started, sources=self._sources, once=share)))

        def run(x: Any, *rest: Any) -> Array:
            if len(rest) + 1 != len(session.inputs):
                raise InputError(f"{problem} takes {len(session.inputs)} operands after its weights")
            operands = _checked(problem, [x], first=0) + _checked(problem, rest, first=1 + fixed)
            y = session.run(dict(zip(session.inputs, operands, strict=True)))["result"]
            return like(x, y) if is_tensor(x) else y

        return run, cast(Bound, session._runner.bound)

    @delays_forks
    def _bind_problem(self, problem: Problem) -> Bound:
        """With every operand given at each run, as it lies."""
        machine, pick = self._machine, self._pick
        device, layer = machine.devices[pick.backend], lone_layer(problem)
        inputs = {view.buffer: view for view in layer.operands}
        network = Network(problem.text, (replace(layer, sources=(*inputs,)),), inputs, {"result": layer.result}, {})
        picks = (
            pick.family.pick(problem, device, pick.config) or default_pick(replace(problem, structure=None), device),
        )
        planned = Planned(network, machine, Decisions(picks, (self.origin,)))
        return cast(Bound, self._started(planned, self._with_tables)[1].bound)

    def _with_tables(self, planned: Planned) -> tuple[Planned, Runner]:
        machine = planned.machine
        engine, planned, plan = built(planned, planned.plan(), Builder(machine, self._sources))
        flat, placer = flatten(plan, {}), Placer(machine.context(engine, bool(plan.slots)), plan.arena_size)
        tables = zip((packed.compute({}) for packed in flat.packed), flat.program.on_device, strict=True)
        # On the host a table serves where the analysis left it.
        placed = [placer.place(table, True) if there else table for table, there in tables]
        return planned, Runner(Bound(flat.program, placer, placed), {})

    def _started(self, planned: Planned, start: Callable[[Planned], tuple[Planned, Runner]]) -> tuple[Planned, Runner]:
        """With the CPU's default kernels, if a driver that is new to the cache gives wrong values."""

        @cache
        def on_cpu() -> tuple[Planned, Runner]:
            problems = (replace(layer.problem, structure=None) for layer in planned.network.layers)
            return start(planned.deciding(picks=tuple(default_pick(own, planned.machine.cpu) for own in problems)))

        found = start(planned)
        return found if is_trusted(*found, self._sources, on_cpu, is_new=self._has_new_driver) else on_cpu()


def _checked(problem: Problem, operands: Any, first: int) -> list[Array]:
    """An operand may lack leading axes of size 1, and one with a value per channel may be a plain vector."""
    arrays = []
    for index, operand in enumerate(operands, start=first):
        shape, given = problem.operands[index], getattr(operand, "shape", None)
        if given is not None and (
            align(given, len(shape)) == shape or given == (math.prod(shape),) == (max(shape, default=0),)
        ):
            operand = operand.reshape(shape)
        arrays.append(as_operand(f"operand {index}", operand, shape, problem.operand_types[index].numpy))
    return arrays
