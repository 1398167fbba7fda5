"""One problem that is called again and again on a caller's arrays, with as little as possible between them and C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from autotune.locks import ForkSafeLock
from autotune.native.bound import Bound, aligned_empty
from autotune.ops import Array, Problem
from autotune.recent import Recent
from autotune.runtime.builder import Builder

KEPT_CHOICES = 2

kept = Recent[Any](256 << 20, lambda value: value.bytes, least=8, most=256)
"""Patterns, their analyses and their problems. Two calls in alternation need 8, however large."""


class Binder(Protocol):
    def _bind_problem(self, problem: Problem) -> Bound: ...


Choose = Callable[[str, str], Binder]
Tools = Callable[[], Builder]
"""Gives the builder, to the few calls that need one."""


class BoundProblem:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.query = problem, (problem.op, problem.shape_text)
        self.bytes = problem.structure.bytes if problem.structure else 0
        self.last_choice: Binder | None = None
        self._bound, self._lock = Recent[tuple[Binder, Bound]](KEPT_CHOICES), ForkSafeLock()

    def run(self, choose: Choose, operands: Sequence[Array], out: Array | None = None) -> Array:
        """The operands are contiguous fp32 arrays of the problem's sizes, and so is `out`."""
        choice, result = choose(*self.query), aligned_empty(self.problem.result) if out is None else out
        self.last_choice, bound = choice, self.bound(choice)
        with self._lock:
            bound.steps.run([*operands, result])
        return result

    def bound(self, choice: Binder) -> Bound:
        return (self._bound.get(id(choice)) or self._bind(choice))[1]

    def _bind(self, choice: Binder) -> tuple[Binder, Bound]:
        bound = choice._bind_problem(self.problem)
        self.bytes = max(self.bytes, bound.working_bytes + sum(table.nbytes for table in bound.constants))
        for key, value in kept.items():
            if value is self:
                kept.put(key, self)
        return self._bound.put(id(choice), (choice, bound))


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
