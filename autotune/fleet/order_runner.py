"""Carries out orders on a worker's device, with the parts of the local tuner."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from autotune.backends.cpu.compiler import require_compiler
from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache import Contents, Job, Key, Record, Store, Trial
from autotune.cache.binaries import Binary
from autotune.errors import AutotuneError, CheckError, InputError
from autotune.fleet.guesses import first_gain
from autotune.fleet.members import Member
from autotune.fleet.orders import (
    RIVALS,
    Answer,
    Closed,
    Closing,
    Failed,
    Lead,
    Message,
    Opened,
    Opening,
    Order,
    Saved,
    Search,
    Searched,
    Settings,
    Taken,
)
from autotune.fleet.turns import TakenError, turn
from autotune.planning.plan import Planned
from autotune.plugins import load_plugins
from autotune.remote.board import Board, check_runs_on, reach_machine
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.api import read_subject
from autotune.tuning.budget import Clock
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.report import Progress
from autotune.tuning.request import Form, Request
from autotune.tuning.scheduler import Scheduler
from autotune.tuning.stages.baseline import cold_floats, measure_baseline
from autotune.tuning.stages.history import speed_up
from autotune.tuning.stages.reserve import Reserve
from autotune.tuning.stages.tuner import Tuner
from autotune.tuning.task import Task

TURN_SECONDS = 5  # the wait for a machine that another tune is using, before the order goes back
IDLE_SECONDS = 20  # after which the device is let go
QUICKEST_BUILD = 0.05  # seconds for a kernel, where those of an opening were found on disk
MOST_KERNELS = 2000  # a measurer never unloads one

Post = Callable[[Message], None]


class _Outbox(Store, Progress):
    """The cache and the user, as a tuner on a worker sees them."""

    def __init__(self, order: Order, post: Post) -> None:
        super().__init__(Path())
        self._order, self._post = order, post

    def trials(self, device: str, cores: str) -> dict[str, list[Trial]]:
        return {key.problem: list(held) for key, held in self._order.trials.items() if key[:2] == (device, cores)}

    def save(
        self,
        *,
        records: Mapping[Key, Sequence[Record]] | None = None,
        trials: Iterable[tuple[Key, Trial]] = (),
        **tables: Mapping[Any, Any],
    ) -> None:
        tables.pop("jobs", None)  # the account of time is the whole fleet's
        self._post(Saved(records or {}, list(trials), tables))

    def save_binaries(self, binaries: Collection[Binary]) -> None:
        self._post(Saved(binaries=list(binaries)))

    def note(self, message: str) -> None:
        self._post(message)


class _BaselineDone(Exception):
    pass


class _Opener(Tuner):
    """Stops where the search would begin."""

    _choosing = 0.0

    @property
    def _uncompiled(self) -> float:
        """The seconds so far, but for compiling, whose results stay on this machine's disk."""
        return self._clock.elapsed - self._clock.phases.get("compiling", 0)

    def _best_form(self, untuned: Planned, whole: WholeModel) -> Planned:
        before, best = self._uncompiled, super()._best_form(untuned, whole)
        self._choosing = self._uncompiled - before
        return best

    def _after_baseline(
        self, base: Planned, tasks: Sequence[Task], kernel_seconds: Mapping[str, float], reserve: Reserve
    ) -> None:
        clock, cold = self._clock, cold_floats(self._request.model, self._request.machine)
        problems = [
            (Search(task.key, task.backend, task.layer, cold), task.count, _lead(task, first_gain(task)))
            for task in tasks
            if task.winner
        ]
        checking = (clock.phases.get("verifying", 0) + clock.phases.get("timing", 0)) / max(self._measurer.trials, 1)
        compiling = max(clock.phases.get("compiling", 0) / len(self._measurer.units), QUICKEST_BUILD)
        raise _BaselineDone(
            Opened(
                Form(base.decisions.declined, base.machine.cpu.core_set),
                problems,
                {side: checking + (compiling if side == CPU else cost) for side, cost in kernel_seconds.items()},
                self._uncompiled - self._choosing + reserve.total,
                trials=self._measurer.trials,
                failed=sum(len(task.failures) for task in tasks),
                phases=dict(clock.phases),
            )
        )


def _lead(task: Task, gain: float) -> Lead:
    return Lead(task.seconds, speed_up(task), max(gain, 0))


class OrderRunner:
    def __init__(self, device: str, threads: int | None, site: str | None, note: Callable[[str], None]) -> None:
        self._device, self._threads, self._note = device, threads, note
        machine = reach_machine(device, threads, "auto", note)
        if isinstance(machine, Board):
            machine.connection.close()
        require_compiler(machine.cpu.target)
        load_plugins()
        self.member = Member.here(device, machine, site)
        self._sources = Sources(Sources.of().built, binaries=False)
        self._measurer: Measurer | None = None
        """Kept between searches, since starting one takes about as long as a short search."""
        self._working, self._used, self._peak = threading.Lock(), 0.0, 0.0

    def fulfil(self, order: Order, post: Post) -> Answer:
        clock = Clock(time.monotonic())
        clock.allowed = order.seconds
        with self._working:
            try:
                with turn(self.member, TURN_SECONDS), threadpool_limits(1):
                    if isinstance(order.work, Search):
                        return self._search(order, order.work, clock, _Outbox(order, post))
                    return self._whole(order, order.work, clock, _Outbox(order, post))
            except TakenError:
                return Taken()
            except (AutotuneError, MemoryError, OSError) as error:
                self._release()
                return Failed(str(error) or "out of memory", isinstance(error, CheckError), self._is_down())
            except BaseException:
                self._release()
                raise
            finally:
                self._used = time.monotonic()

    def rest(self, after: float = IDLE_SECONDS, patience: float = 0) -> bool:
        """Let the device go, if it has been idle for so long. False if an order is under way."""
        if not self._working.acquire(timeout=patience):
            return False
        try:
            if time.monotonic() - self._used >= after:
                self._release()
        finally:
            self._working.release()
        return True

    def _release(self) -> None:
        if measurer := self._measurer:
            self._measurer = None
            measurer.close()

    def _reach(self) -> Machine:
        """A measurer closes its link to a board, so each gets a new one."""
        if not isinstance(known := self.member.machine, Board):
            return known
        machine = reach_machine(self._device, self._threads, "auto", self._note)
        if machine != known:
            raise InputError(f"{self._device} is no longer the device that it was; start its worker again")
        return machine

    def _is_down(self) -> bool:
        with suppress(AutotuneError):
            if isinstance(machine := self._reach(), Board):
                machine.connection.close()
            return False
        return True

    def _whole(self, order: Order, work: Opening | Closing, clock: Clock, outbox: _Outbox) -> Opened | Closed:
        settings, (graph, model) = order.settings, read_subject(*work.source)
        check_runs_on(model, self.member.machine)
        if isinstance(self.member.machine, Board):
            self._release()  # it has little memory
        with clock.phase("whole model"):
            inputs = work.samples or map(graph.random_inputs, range(3 if settings.tolerance else 1))
            checks = [(x, graph.reference(x)) for x in inputs]
        request = Request(
            model,
            settings.narrowed(self._reach()),
            settings.placement,
            outbox,
            Knowledge(order.contents, settings.shipped),
            settings.spaces,
            settings.search,
            Job(graph.name, interval_ms=settings.interval_ms),
            settings.max_memory,
            fresh=False,
            sources=self._sources,
            repair=True,
            tolerance=settings.tolerance,
            form=work.form if isinstance(work, Closing) else None,
            rivals=RIVALS if isinstance(work, Closing) else 1,
        )
        try:
            with clock.phase("other"):
                report = (Tuner if isinstance(work, Closing) else _Opener)(request, clock, outbox).run(checks)
        except _BaselineDone as stop:
            return stop.args[0]
        return Closed(report, trials=report.trials, failed=report.failed, phases=dict(clock.phases))

    def _measurer_for(self, settings: Settings, work: Search) -> Measurer:
        options = settings.narrowed(self.member.machine).core_sets()
        index = next(
            (i for i, option in enumerate(options) if work.key[:2] == (option.cpu.key, option.cpu.core_set)), 0
        )
        if not self._measurer or self._measurer.machine != options[index] or len(self._measurer.units) > MOST_KERNELS:
            self._release()
            machine = settings.narrowed(self._reach()).core_sets()[index]
            self._measurer = Measurer(machine, Builder(machine, self._sources), Clock(time.monotonic()), 0, self._note)
            self._peak = self._measurer.peak()
        self._measurer.workers[0].use_cold_floats(work.cold_floats)
        return self._measurer

    def _search(self, order: Order, work: Search, clock: Clock, outbox: _Outbox) -> Searched:
        settings, measurer, peak = order.settings, self._measurer_for(order.settings, work), self._peak
        task = Task(work.layer, 1, measurer.machine.devices[work.backend], invited=settings.spaces.keys())
        task.resume(order.trials.get(work.key, ()))

        def save() -> None:
            outbox.save(records={task.key: task.records()}, trials=[(task.key, t) for t in task.take_unsaved()])

        # A round is cut short, and lost, when it runs over by 3% of this.
        measurer.trials, measurer.clock.allowed = 0, max(15 * order.seconds, 60)
        measurer.clock.settle()
        measurer.clock.phases.clear()
        with measurer.clock.phase("other"):
            measure_baseline(measurer, [task], Knowledge(order.contents, settings.shipped), save)
            if not task.winner:
                raise CheckError(f"no kernel works ({next(iter(task.failures.values()))})")
            # Its own records would be its nearest neighbours, and hide the others' hints.
            others = Contents({name: dict(rows) for name, rows in order.contents.rows.items()})
            others.records.pop(work.key, None)
            scheduler = Scheduler(
                measurer, [task], Knowledge(others, settings.shipped), settings.spaces, settings.search, peak
            )
            clock.allowed = max(clock.allowed, clock.elapsed + order.seconds / 2)  # whatever the start has cost
            gain = 0 if scheduler.run(lambda: clock.left, save) else scheduler.expected_gain(task)
        return Searched(
            _lead(task, gain), trials=measurer.trials, failed=len(task.failures), phases=dict(measurer.clock.phases)
        )
