"""One problem that is called again and again on a caller's arrays, with as little as possible between them and C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from autotune.families import default_pick
from autotune.graph.layers import Network, lone_layer
from autotune.locks import ForkSafeLock, delays_forks
from autotune.native.bound import Bound, Placer, aligned_empty
from autotune.ops import Array, Problem
from autotune.planning.binding import flatten
from autotune.planning.plan import Decisions, Planned
from autotune.runtime.builder import Builder
from autotune.runtime.start import built

if TYPE_CHECKING:
    from autotune.runtime.choice import Choice

KEPT_CHOICES = 2

Choose = Callable[[str, str], "Choice"]
Tools = Callable[[], Builder]
"""Gives the builder, to the few calls that need one."""


class BoundProblem:
    def __init__(self, problem: Problem) -> None:
        self.problem, self._query = problem, (problem.op, problem.shape_text)
        self.bytes = problem.structure.bytes if problem.structure else 0
        self._bound: dict[int, tuple[Choice, Bound]] = {}
        self._lock = ForkSafeLock()

    def run(self, choose: Choose, operands: Sequence[Array], out: Array | None = None) -> Array:
        """The operands are contiguous fp32 arrays of the problem's sizes, and so is `out`."""
        choice, result = choose(*self._query), aligned_empty(self.problem.result) if out is None else out
        with self._lock:
            _, bound = self._bound.get(id(choice)) or self._bind(choice)
            bound.steps.run([*operands, result])
        return result

    @delays_forks
    def _bind(self, choice: "Choice") -> tuple["Choice", Bound]:
        problem, machine, pick = self.problem, choice._machine, choice._pick
        device, layer = machine.devices[pick.backend], lone_layer(problem)
        inputs = {view.buffer: view for view in layer.operands}
        network = Network(problem.text, (replace(layer, sources=(*inputs,)),), inputs, {"result": layer.result}, {})
        picks = (pick.family.pick(problem, device, pick.config) or default_pick(problem, device),)
        planned = Planned(network, machine, Decisions(picks, (choice.origin,)))
        engine, _, plan = built(planned, planned.plan(), Builder(machine, choice._sources))
        flat = flatten(plan, {})
        placer = Placer(machine.context(engine, bool(plan.slots)), plan.arena_size)
        tables = [packed.compute({}) for packed in flat.packed]
        # On the host a table serves where the analysis left it.
        placed = [
            placer.place(t, True) if there else t for t, there in zip(tables, flat.program.on_device, strict=True)
        ]
        bound = Bound(flat.program, placer, placed)
        self.bytes = max(self.bytes, bound.device_bytes + sum(table.nbytes for table in tables))
        if len(self._bound) >= KEPT_CHOICES:
            del self._bound[next(iter(self._bound))]
        self._bound[id(choice)] = choice, bound
        return choice, bound


@dataclass(slots=True)
class OperatorCall:
    """A call whose operands have been checked."""

    site: BoundProblem | None
    """None where an operand is empty, and the one in `operands` is already the result."""
    operands: Sequence[Array]
    finish: Callable[[Array], Any]
    """Makes the result of the caller's kind."""
    out: Array | None = None

    def run(self, choose: Choose) -> Any:
        return self.finish(self.site.run(choose, self.operands, self.out) if self.site else self.operands[0])


def zeros(shape: tuple[int, ...], finish: Callable[[Array], Any]) -> OperatorCall:
    return OperatorCall(None, [np.zeros(shape, np.float32)], finish)
