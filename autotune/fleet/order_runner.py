"""Carries out orders on a worker's device, by calling the stages of a tune."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from threadpoolctl import threadpool_limits

from autotune.backends.cpu.compiler import require_compiler
from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache.binaries import Binary
from autotune.errors import AutotuneError, CheckError, InputError
from autotune.fleet import orders
from autotune.fleet.machine_lock import MachineBusyError, machine_lock
from autotune.fleet.members import Member
from autotune.fleet.orders import (
    Answer,
    BaselineOrder,
    LayersOrder,
    Message,
    Order,
    SearchOrder,
    SwapsOrder,
    WholeOrder,
)
from autotune.fleet.request import narrowed
from autotune.planning.model import Model
from autotune.plugins import load_plugins
from autotune.remote.board import Board, check_runs_on, reach_machine
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.api import is_checked_natively, read_subject
from autotune.tuning.budget import Clock
from autotune.tuning.measure.expected import Sample
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.report import Progress
from autotune.tuning.samples import rounding_error, with_references
from autotune.tuning.stages.baseline import RETIMED, Baseline, baseline, cold_floats, measure_first_kernels
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.forms import Form
from autotune.tuning.stages.pipeline import finish, measuring
from autotune.tuning.stages.refine import settle_layers, time_swaps
from autotune.tuning.stages.search import search_task
from autotune.tuning.task import Task

LOCK_SECONDS = 5  # the wait for a machine that another tune is using, before the order goes back
IDLE_SECONDS = 20  # after which the device is let go
QUICKEST_BUILD = 0.05  # seconds for a kernel, where those of a baseline were found on disk
MOST_KERNELS = 2000  # a measurer never unloads one

Post = Callable[[Message], None]


@dataclass(frozen=True)
class _Reading:
    subject: str
    model: Model
    checks: Sequence[Sample]
    rounding_error: float


class _PostedNotes(Progress):
    def __init__(self, post: Post) -> None:
        self._post = post

    def note(self, message: str) -> None:
        self._post(message)


def _context(order: Order, machine: Machine, measurer: Measurer, whole: WholeModel, post: Post) -> Context:
    """The order stands for the cache, and what is saved goes back to the tune."""
    knowledge, trials = Knowledge(order.contents, order.settings.shipped), lambda key: order.trials.get(key, ())
    notes = _PostedNotes(post)
    return Context(order.settings, machine, knowledge, trials, measurer, whole, post, notes, delegated=order.delegated)


def _kernel_seconds(measurer: Measurer, kernels: int) -> tuple[float, float]:
    """What checking a candidate has taken, and compiling one of so many for the CPU."""
    phases = measurer.clock.phases
    checking = (phases.get("verifying", 0) + phases.get("timing", 0)) / max(measurer.trials, 1)
    return checking, max(phases.get("compiling", 0) / max(kernels, 1), QUICKEST_BUILD)


def _take_binaries(measurer: Measurer, order: Order) -> None:
    measurer.units = {symbol: binary for binary in order.binaries for symbol in binary.symbols} | measurer.units


def _compiled(measurer: Measurer, order: Order, symbols: Iterable[str]) -> list[Binary]:
    """The machine code of those that did not come with the order, for an equal device."""
    given = {symbol for binary in order.binaries for symbol in binary.symbols}
    units = dict.fromkeys(measurer.units[one] for one in symbols if one in measurer.units and one not in given)
    return [unit for unit in units if isinstance(unit.code, bytes)]


def _summary(found: Baseline, measurer: Measurer, order: Order) -> orders.BaselineDone:
    base, (checking, compiling) = found.base, _kernel_seconds(measurer, len(measurer.units))
    reserve = found.reserve
    return orders.BaselineDone(
        Form(base.decisions.fusions, base.machine.cpu.core_set),
        orders.unsearched([task for task in found.all_tasks if task.winner], cold_floats(found.model, base.machine)),
        {side: checking + (compiling if side == CPU else cost) for side, cost in found.kernel_seconds.items()},
        found.repeat_seconds + reserve.total,
        {name: value for name, value in vars(found.trade).items() if name != "planned"},
        reserve.settling,
        reserve.swapping if list(found.tasks) == [CPU] else 0,
        found.repeat_seconds + reserve.binding,
        trials=measurer.trials,
        failed=sum(len(task.failures) for task in found.all_tasks),
        phases=dict(measurer.clock.phases),
        binaries=_compiled(measurer, order, measurer.units),
    )


class OrderRunner:
    def __init__(self, device: str, threads: int | None, machine_name: str | None, note: Callable[[str], None]) -> None:
        self._device, self._threads, self._note = device, threads, note
        machine = reach_machine(device, threads, "auto", note)
        if isinstance(machine, Board):
            machine.connection.close()
        require_compiler(machine.cpu.target)
        load_plugins()
        self.member = Member.here(device, machine, machine_name)
        self._sources = Sources(Sources.of().built, binaries=False)
        self._measurer: Measurer | None = None
        """Kept between searches, since starting one takes about as long as a short search."""
        self._reading: _Reading | None = None
        """Kept for the very next order: a model's last one follows a part of it at once."""
        self._working, self._used, self._peak = threading.Lock(), 0.0, 0.0

    def fulfil(self, order: Order, post: Post) -> Answer:
        clock = Clock()
        clock.allowed = order.seconds
        with self._working:
            if self._reading and self._reading.subject != order.subject:
                self._reading = None
            try:
                with machine_lock(self.member, LOCK_SECONDS), threadpool_limits(1):
                    if isinstance(order.work, SearchOrder):
                        return self._search(order, order.work, clock, post)
                    if isinstance(order.work, LayersOrder):
                        return self._layers(order, order.work, clock, post)
                    return self._whole(order, order.work, clock, post)
            except MachineBusyError:
                return orders.MachineBusy()
            except (AutotuneError, MemoryError, OSError) as error:
                self._release()
                return orders.Failed(str(error) or "out of memory", isinstance(error, CheckError), self._is_down())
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
                self._reading = None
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

    def _read(self, order: Order, work: WholeOrder, clock: Clock) -> _Reading:
        settings, (graph, model) = order.settings, read_subject(*work.source)
        check_runs_on(model, self.member.machine)
        with clock.phase("whole model"):
            natively = is_checked_natively(narrowed(self.member.machine, settings), settings)
            checks = with_references(graph, work.samples, settings.tolerance, only_first=natively)
            return _Reading(order.subject, model, checks, rounding_error(graph, checks))

    def _whole(self, order: Order, work: WholeOrder, clock: Clock, post: Post) -> Answer:
        reading = self._reading or self._read(order, work, clock)
        self._reading = reading if order.subject else None
        settings, model, checks, rounding = order.settings, reading.model, reading.checks, reading.rounding_error
        if isinstance(self.member.machine, Board):
            self._release()  # it has little memory
        machine, notes = narrowed(self._reach(), settings), _PostedNotes(post)
        with measuring(model, machine, checks, self._sources, clock, settings.interval_ms, notes) as (measurer, whole):
            _take_binaries(measurer, order)
            context = replace(
                _context(order, machine, measurer, whole, post), rounding_error=rounding, real_samples=len(work.samples)
            )
            if isinstance(work, BaselineOrder):
                return _summary(baseline(context, model), measurer, order)
            found = baseline(context, model, work.form)
            if isinstance(work, SwapsOrder):
                steps, built = time_swaps(context, found, work.share), _compiled(measurer, order, measurer.units)
                return orders.SwapsDone(
                    steps, trials=measurer.trials, failed=0, phases=dict(clock.phases), binaries=built
                )
            report = finish(context, replace(found, trade=replace(found.trade, **work.trade)), searching=False)
        return orders.RefineDone(report, trials=report.trials, failed=report.failed, phases=dict(clock.phases))

    def _measurer_for(self, order: Order, work: SearchOrder) -> Measurer:
        """With its counts at zero."""
        settings = order.settings
        options = narrowed(self.member.machine, settings).core_sets()
        places = [(option.cpu.key, option.cpu.core_set) for option in options]
        index = places.index(work.key[:2]) if work.key[:2] in places else 0
        if not self._measurer or self._measurer.machine != options[index] or len(self._measurer.units) > MOST_KERNELS:
            self._release()
            machine = narrowed(self._reach(), settings).core_sets()[index]
            self._measurer = Measurer(machine, Builder(machine, self._sources), Clock(), 0, self._note)
            self._peak = self._measurer.peak()
        measurer = self._measurer
        measurer.workers[0].use_cold_floats(work.cold_floats)
        # A round is cut short, and lost, when it runs over by 3% of this.
        measurer.trials, measurer.clock.allowed = 0, max(15 * order.seconds, 60)
        measurer.clock.settle()
        measurer.clock.phases.clear()
        return measurer

    def _search(self, order: Order, work: SearchOrder, clock: Clock, post: Post) -> Answer:
        measurer = self._measurer_for(order, work)
        task = Task(work.layer, 1, measurer.machine.devices[work.backend], share=work.share)
        with measurer.clock.phase("other"):
            context = _context(order, measurer.machine, measurer, WholeModel(measurer, ()), post)
            gain = search_task(context, task, self._peak, clock, work.share.among)
        state, phases = orders.SearchState(task.seconds, task.speed_up, gain), dict(measurer.clock.phases)
        return orders.SearchDone(state, trials=measurer.trials, failed=len(task.failures), phases=phases)

    def _layers(self, order: Order, work: LayersOrder, clock: Clock, post: Post) -> Answer:
        measurer = self._measurer_for(order, work.problems[0])
        _take_binaries(measurer, order)
        tasks, known = [Task(one.layer, 1, measurer.machine.cpu) for one in work.problems], len(measurer.units)
        with measurer.clock.phase("other"):
            context = _context(order, measurer.machine, measurer, WholeModel(measurer, ()), post)
            save = partial(context.checkpoint, "", tasks)
            measure_first_kernels(context, tasks, save, RETIMED if work.finalists else 1)
            seconds = sum(_kernel_seconds(measurer, len(measurer.units) - known))
            if work.finalists:
                settle_layers(measurer, tasks, None, measurer.clock.left - clock.left)
                save(everything=True)
        symbols = (task.launch(pick).kernel.symbol for task in tasks for pick in task.verified)
        return orders.LayersDone(
            {one.key: state for one, _, state in orders.unsearched((task for task in tasks if task.winner), 0)},
            seconds,
            trials=measurer.trials,
            failed=sum(len(task.failures) for task in tasks),
            phases=dict(measurer.clock.phases),
            binaries=_compiled(measurer, order, symbols),
        )
