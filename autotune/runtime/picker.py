"""Answers which backend and configuration run an operator fastest."""

import math
import os
import threading
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache import Store
from autotune.families import families_for
from autotune.graph.single import single_graph
from autotune.ops import Problem, make_problem
from autotune.paths import cache_path
from autotune.runtime.choice import Choice, main_layer
from autotune.runtime.knowledge import Knowledge, Known
from autotune.runtime.planner import Model, machine_for, tuned_cores

REMEMBERED = 65536

_pickers: "weakref.WeakSet[Picker]" = weakref.WeakSet()


def reload_pickers() -> None:
    """After a tune in this process, its pickers read their caches again."""
    for picker in list(_pickers):
        picker.reload()


class Picker:
    """Reads a cache into memory when it is first used. It never tunes, compiles or waits for a lock.

    choice = Picker("app.atc").choose("conv2d", (1, 64, 56, 56), out_channels=128, kernel=3, padding=1)
    y = choice(x, w)
    """

    def __init__(
        self,
        cache: str | os.PathLike[str] | None = None,
        device: str = "auto",
        threads: int | None = None,
        *,
        shipped: bool = True,
    ) -> None:
        self._cache, self._device, self._threads, self._shipped = cache, device, threads, shipped
        self._state: tuple[Path, Machine, Knowledge] | None = None
        self._answers: dict[Any, Choice] = {}
        self._lock = threading.Lock()
        _pickers.add(self)
        if cache is not None or device != "auto":
            self._open()  # a bad name or file is reported where it was given

    def choose(self, op: str, shape: str | Iterable[Any], **attributes: Any) -> Choice:
        """`shape` is a tuple, with the attributes by keyword, or the text that `autotune inspect` prints.

        Backends are ranked with the copies to and from the device; `resident=True` leaves those out.
        """
        if type(shape) is list:
            shape = tuple(shape)
        try:
            return self._answers[(op, shape, *attributes.items()) if attributes else (op, shape)]
        except (KeyError, TypeError):
            return self._choose(op, shape, attributes)

    def reload(self) -> None:
        """Read the cache again at the next `choose`."""
        self._state, self._answers = None, {}

    def _open(self) -> tuple[Path, Machine, Knowledge]:
        with self._lock:
            if self._state is None:
                path = cache_path(self._cache)
                knowledge = Knowledge(Store(path).read(), self._shipped)
                machine = machine_for(self._device, self._threads, "auto", knowledge)
                self._state = path, tuned_cores(machine, knowledge), knowledge
            return self._state

    def _choose(self, op: str, shape: Any, attributes: dict[str, Any]) -> Choice:
        answers = self._answers
        key = (_frozen(op), _frozen(shape), *((name, _frozen(value)) for name, value in attributes.items()))
        if key not in answers:
            resident = bool(attributes.pop("resident", False))
            choice = self._answer(make_problem(op, shape, **attributes), resident)
            if len(answers) >= REMEMBERED:
                answers.clear()
            answers[key] = choice
            return choice
        return answers[key]

    def _answer(self, problem: Problem, resident: bool) -> Choice:
        path, machine, knowledge = self._state or self._open()
        layer = None if families_for(problem, CPU) else main_layer(Model(single_graph(problem)).network())
        tuned_as = layer.problem if layer else problem
        best = knowledge.best(tuned_as, machine.cpu)
        if machine.opencl:
            known = knowledge.best(tuned_as, machine.opencl)
            link = knowledge.contents.links.get(machine.opencl.key)
            if known.time_ms is not None and link and not resident:
                sent = (math.prod(shape) for i, shape in enumerate(problem.operands) if i not in problem.weights)
                copies = sum(map(link.upload, sent)) + link.download(math.prod(problem.result))
                known = Known(known.pick, known.origin, known.time_ms + copies)
            # Without a time for either side, the CPU keeps it.
            best = min(best, known, key=lambda option: math.inf if option.time_ms is None else option.time_ms)
        pick = best.pick
        return Choice(
            pick.backend, pick.family.name, pick.config, best.time_ms, best.origin, problem, pick, machine, path
        )


def _frozen(value: Any) -> Any:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return value
    return tuple(map(_frozen, value.tolist() if hasattr(value, "tolist") else value))


picker = Picker()
"""On the default cache and device."""
