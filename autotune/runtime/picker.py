"""Answers which backend and configuration run an operator fastest."""

import math
import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from autotune.backends.backend import backend_names
from autotune.backends.device import CPU, Device
from autotune.backends.machine import Machine, find_machine
from autotune.cache.misses import MissLog
from autotune.errors import InputError, warn
from autotune.families import families_for
from autotune.families.catalogue import runs_as_it_stands
from autotune.graph.layers import lone_layer
from autotune.graph.single import single_graph
from autotune.locks import ForkSafeLock, delays_forks
from autotune.ops import Problem, make_problem
from autotune.ops.formats import NO_FORMAT_ALONE
from autotune.paths import PathLike
from autotune.planning.coverage import miss_log
from autotune.planning.model import Model
from autotune.planning.planner import tuned_cores
from autotune.runtime.builder import Builder
from autotune.runtime.choice import Choice, main_layer
from autotune.runtime.driver_check import has_new_driver
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge, Known
from autotune.selection.plan_keys import machine_for

if TYPE_CHECKING:
    from autotune.runtime.syncing import Follower

REMEMBERED = 65536
LISTED_MISSES = 1000

_pickers: "weakref.WeakSet[Picker]" = weakref.WeakSet()


def reload_pickers() -> None:
    """After a tune in this process, its pickers read their caches again."""
    for picker in list(_pickers):
        picker.reload()


@dataclass(slots=True)
class _Answer:
    choice: Choice
    problem: str
    reason: str
    """Why it is a miss; empty for a hit."""
    calls: int = 0


@dataclass(frozen=True)
class _State:
    sources: Sources
    machine: Machine
    knowledge: Knowledge
    log: MissLog | None
    placement: str = "auto"
    tag: str = ""
    """Of the server's decisions that it holds."""


class Picker:
    """Reads a cache or a bundle into memory when it is first used. It never tunes, compiles or waits for a lock.

    choice = Picker("app.atc").choose("conv2d", (1, 64, 56, 56), out_channels=128, kernel=3, padding=1)
    y = choice(x, w)
    """

    @delays_forks
    def __init__(
        self,
        cache: PathLike | None = None,
        device: str = "auto",
        threads: int | None = None,
        *,
        placement: str = "auto",
        precision: str = "fp32",
        shipped: bool = True,
        overlay: PathLike | None = None,
        binaries: bool = True,
        misses: PathLike | None = None,
        server: str | None = None,
    ) -> None:
        self._files, self._misses = (cache, overlay, binaries), misses
        self._device, self._threads, self._precision, self._shipped = device, threads, precision, shipped
        self._placement = placement
        self._state: _State | None = None
        self._answers: dict[Any, _Answer] = {}
        self._earlier_calls: Counter[tuple[str, str, str]] = Counter()
        self._lock = ForkSafeLock()
        _pickers.add(self)
        if cache is not None or overlay is not None or (device, placement) != ("auto", "auto"):
            self._open()  # a bad name or file is reported where it was given
        self._follower: Follower | None = None
        if server is not None:
            from autotune.runtime import syncing

            self._follower = syncing.Follower(server, Sources.of(*self._files))
            self._follower.start(self.sync)

    def choose(self, op: str, shape: str | Iterable[Any], **attributes: Any) -> Choice:
        """`shape` is a tuple, with the attributes by keyword, or the text that `autotune inspect` prints.

        Backends are ranked with the copies to and from the device; `resident=True` leaves those out.
        """
        if type(shape) is list:
            shape = tuple(shape)
        try:
            answer = self._answers[(op, shape, *attributes.items()) if attributes else (op, shape)]
        except (KeyError, TypeError):
            answer = self._choose(op, shape, attributes)
        answer.calls += 1
        return answer.choice

    def stats(self) -> dict[str, Any]:
        """Counts of calls: `hits`, `misses`, and the misses by their `reasons`. `missed` lists the problems that were
        missed most, each with its `problem`, `origin`, `reason` and `calls`."""
        with self._lock:
            calls = self._calls()
        reasons: Counter[str] = Counter()
        for (_, _, reason), count in calls.items():
            reasons[reason] += count
        hits, fields = reasons.pop("", 0), ("problem", "origin", "reason", "calls")
        missed = [dict(zip(fields, (*what, count), strict=True)) for what, count in calls.most_common() if what[0]]
        return {"hits": hits, "misses": reasons.total(), "reasons": dict(reasons), "missed": missed[:LISTED_MISSES]}

    def reload(self) -> None:
        """Read the cache again at the next `choose`."""
        with self._lock:
            self._start_over(None)

    def sync(self) -> None:
        """Take the `server`'s decisions and report the misses now, as a thread does every minute."""
        if not (follower := self._follower):
            raise InputError("this picker has no server; make it with Picker(..., server=URL)")
        with follower.lock:
            state, held = self._state or self._open(), follower.client.devices()
            try:
                if (tag := follower.pull(held, state.machine, self._device, state.tag)) != state.tag:
                    state = replace(self._read(), log=state.log, tag=tag)  # with no lock, so `choose` goes on
                    with self._lock:
                        self._start_over(state)
            finally:  # a device that cannot store anything can still report
                devices = [d for backend, d in state.machine.devices.items() if self._placement in ("auto", backend)]
                follower.report(devices, self.stats()["missed"])

    def _calls(self) -> Counter[tuple[str, str, str]]:
        """By problem, origin and reason. Only misses have a problem."""
        calls = self._earlier_calls.copy()
        for answer in self._answers.values():
            calls[answer.problem if answer.reason else "", answer.choice.origin, answer.reason] += answer.calls
        return calls

    def _start_over(self, state: _State | None) -> None:
        calls: Counter[tuple[str, str, str]] = Counter()
        for rank, ((problem, *why), count) in enumerate(self._calls().most_common()):
            calls[problem if rank <= LISTED_MISSES else "", why[0], why[1]] += count
        self._earlier_calls, self._answers, self._state = calls, {}, state  # at once, so no interrupt comes between

    @delays_forks
    def _open(self) -> _State:
        with self._lock:
            if self._state is None:
                self._state = self._read()
            return self._state

    @delays_forks
    def _read(self) -> _State:
        sources = Sources.of(*self._files)
        knowledge = Knowledge(sources.read(), self._shipped)
        machine = machine_for(self._device, self._threads, self._placement, knowledge.contents, sources.brings_code)
        machine = tuned_cores(machine.unchecked_in(self._precision), knowledge)
        if machine.precision != self._precision:
            warn(NO_FORMAT_ALONE)
        return _State(sources, machine, knowledge, miss_log(self._misses), self._placement)

    def _builder(self) -> Builder:
        state = self._state or self._open()
        return Builder(state.machine, state.sources)

    def _reaching(self, state: _State, problem: Problem) -> _State:
        """`auto` leaves out a device that is no GPU, but not for an operator that runs nowhere else."""
        asked = (self._device, self._placement) == ("auto", "auto") and not state.machine.beside
        if not asked or _runs_on(problem, state.machine.cpu):
            return state
        for name in (name for name in backend_names()[1:] if families_for(problem, name)):
            machine = replace(state.machine, beside=find_machine(name).beside)
            return replace(state, machine=machine.unchecked_in(self._precision))
        return state

    @delays_forks
    def _choose(self, op: str, shape: Any, attributes: dict[str, Any]) -> _Answer:
        key = (_frozen(op), _frozen(shape), *((name, _frozen(value)) for name, value in attributes.items()))
        if known := self._answers.get(key):
            return known
        resident, state = bool(attributes.pop("resident", False)), self._state or self._open()
        problem = make_problem(op, shape, **attributes)
        answer = _answer(self._reaching(state, problem), problem, resident)
        with self._lock:
            if answer.reason and state.log:
                state.log.add(answer.problem, answer.reason)
            if len(self._answers) >= REMEMBERED:
                self._start_over(self._state)
            return self._answers.setdefault(key, answer) if state is self._state else answer


@lru_cache(maxsize=16)
def tuned_form(problem: Problem) -> Problem:
    """The problem that a cache holds for a query: a `dense` is tuned as its matmul, for one."""
    if runs_as_it_stands(problem):
        return problem
    # Weights that take no memory, of a value that no rewrite treats specially.
    weights = {
        index: np.broadcast_to(problem.dtype.convert(1.75), problem.operands[index]) for index in problem.weights
    }
    layer = main_layer(Model(single_graph(problem, weights)).network())
    return layer.problem if layer else problem


def best_known(
    problem: Problem, machine: Machine, knowledge: Knowledge, resident: bool = False, side: str = "auto"
) -> Known:
    tuned_as = tuned_form(problem)
    if not machine.beside or side == CPU or (side == "auto" and not _runs_on(tuned_as, machine.beside)):
        return knowledge.best(tuned_as, machine.cpu)
    known = knowledge.best(tuned_as, machine.beside)
    link = knowledge.contents.links.get(machine.beside.key)
    if known.time_ms is not None and link and not resident:
        layer = lone_layer(problem)
        sent = (view.type.bytes for index, view in enumerate(layer.operands) if index not in problem.weights)
        copies = sum(map(link.upload, sent)) + link.download(layer.result.type.bytes) + link.wait_ms
        known = replace(known, time_ms=known.time_ms + copies)
    if side != "auto" or not _runs_on(tuned_as, machine.cpu):
        return known
    return min(knowledge.best(tuned_as, machine.cpu), known, key=_rank)


def _runs_on(problem: Problem, device: Device) -> bool:
    """A built-in operator runs everywhere."""
    return not problem.operator.added or any(f.points(problem, device) for f in families_for(problem, device.backend))


def _answer(state: _State, problem: Problem, resident: bool) -> _Answer:
    machine, knowledge = state.machine, state.knowledge
    tuned_as, best = tuned_form(problem), best_known(problem, machine, knowledge, resident, state.placement)
    pick, device = best.pick, machine.devices[best.pick.backend]
    loss = knowledge.expected_loss(tuned_as, device, best.origin)
    how = (pick.backend, pick.family.name, pick.family.shown(pick.config), best.time_ms, best.origin, loss, best.pinned)
    is_new = best.origin == "stale" or has_new_driver(machine, knowledge.contents)
    choice = Choice(*how, problem, pick, machine, state.sources, is_new)
    return _Answer(choice, tuned_as.text, knowledge.miss_reason(tuned_as, device, best))


def _rank(known: Known) -> tuple[bool, float]:
    """Without a time for either side, the CPU keeps it."""
    return not known.pinned, math.inf if known.time_ms is None else known.time_ms


def _frozen(value: Any) -> Any:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return value
    return tuple(map(_frozen, value.tolist() if hasattr(value, "tolist") else value))


picker = Picker()
"""On the default cache and device."""
