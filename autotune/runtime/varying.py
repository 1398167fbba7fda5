"""Serves the sizes that a session's first plan does not.

A plan with open sizes serves all that keep to its guards, which for most models is all that they take. Another size
gets another such plan, from a new reading of the model, which also names what is wrong with a size that it cannot take.
Only a model whose sizes cannot be expressed is planned for each size by itself.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from autotune.errors import InputError, warn
from autotune.locks import ForkSafeLock, delays_forks
from autotune.models.axes import ConflictError
from autotune.ops.dims import FixedSizeError
from autotune.recent import Recent
from autotune.runtime.runner import Runner
from autotune.runtime.session import Shapes

KEPT_OPEN = 6
KEPT_FIXED = 8


def read_again_note(name: str, cause: FixedSizeError) -> str:
    return f"{name} is read and planned again for each new size, since {cause}"


class OtherSizes:
    def __init__(
        self,
        name: str,
        plan_open: Callable[[Shapes], Runner] | None,
        plan_fixed: Callable[[Shapes], Runner],
        notes: list[str],
        first: Runner,
        *known: Runner,
    ) -> None:
        self._name, self._plan_open, self._plan_fixed, self._notes = name, plan_open, plan_fixed, notes
        self._open, self._fixed = Recent[Runner](KEPT_OPEN), Recent[Runner](KEPT_FIXED)
        self._first, self._lock = first, ForkSafeLock()
        self._limits = set[str]()
        for runner in known:
            self._open.put(runner, runner)

    def __call__(self, shapes: Shapes) -> Iterator[Runner]:
        """One that serves the inputs' sizes may yet meet one that it does not, among those that depend on the data."""
        size = tuple(shapes.values())
        if not self._fixed.get(size) and (runner := self._known(shapes) or self._unless_too_long(shapes)):
            yield runner
        yield self._fixed.get(size) or self._new_fixed(shapes)

    def _known(self, shapes: Shapes) -> Runner | None:
        given = list(shapes.values())
        return next((self._open.get(key) for key, runner in self._open.items() if runner.serves(given)), None)

    def _unless_too_long(self, shapes: Shapes) -> Runner | None:
        """A limit that the model has been read again for, in vain, is known to be its own from then on."""
        runners = (self._first, *(runner for _, runner in self._open.items()))
        message = next(filter(None, (runner.refusal(shapes) for runner in runners)), "")
        if (limit := re.sub(r" is \d+;", "", message) if " at most " in message else None) in self._limits:
            raise InputError(message)
        try:
            return self._new_open(shapes)
        except ConflictError as error:
            if not limit or not limit.endswith(f" {error.constant}"):
                raise
            self._limits.add(limit)
            raise InputError(message) from None

    @delays_forks
    def _new_open(self, shapes: Shapes) -> Runner | None:
        with self._lock:
            if (runner := self._known(shapes)) or not self._plan_open or self._first.serves(list(shapes.values())):
                return runner
            try:
                runner = self._plan_open(shapes)
            except FixedSizeError:
                if not self._open.items() and not self._first.bound.program.opening:
                    self._open_at_first_size(self._plan_open, shapes)
                return None
            return self._open.put(tuple(shapes.values()), runner) if runner.serves(list(shapes.values())) else None

    def _open_at_first_size(self, plan_open: Callable[[Shapes], Runner], names: Iterable[str]) -> None:
        """One odd size, as where a slice is empty, does not show that no plan can leave the sizes open."""
        try:
            self._open.put(runner := plan_open(dict(zip(names, self._first.shapes, strict=True))), runner)
        except FixedSizeError as cause:
            self._plan_open = None
            self._notes.append(note := read_again_note(self._name, cause))
            warn(note)

    @delays_forks
    def _new_fixed(self, shapes: Shapes) -> Runner:
        with self._lock:
            size = tuple(shapes.values())
            return self._fixed.get(size) or self._fixed.put(size, self._plan_fixed(shapes))
