"""The first stage: chooses a model's form, makes a task for each problem, and verifies and times a kernel for each."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.device import CPU, Device
from autotune.backends.machine import Machine
from autotune.cache import TransferCosts
from autotune.custom.loading import copies_of
from autotune.errors import CheckError
from autotune.families import Family, Pick
from autotune.families.catalogue import lowest_estimate
from autotune.graph.layers import Layer, Network
from autotune.ops import Problem
from autotune.ops.dtypes import DTYPES
from autotune.planning.footprint import fit_memory
from autotune.planning.group_limits import MOST_ROUNDS, limit_in, pick_within
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.planning.planner import stored_plan, usual_fusions, with_pins
from autotune.planning.precision import narrowed
from autotune.tuning.added import failure_of
from autotune.tuning.budget import OutOfTimeError
from autotune.tuning.measure.harness import isolated
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.probes import peak_kernel
from autotune.tuning.results import Results
from autotune.tuning.stages.context import Context, Delegated
from autotune.tuning.stages.deadline import Deadline, closing_seconds
from autotune.tuning.stages.formats import Trade, choose_formats
from autotune.tuning.stages.forms import Form, best_form
from autotune.tuning.stages.reserve import Reserve, reserving
from autotune.tuning.stages.tolerance import Tolerance
from autotune.tuning.stages.variants import default_plan
from autotune.tuning.task import Task, Tasks

STAGE = "checking the defaults"
BATCH = 24
SPARE_PICKS = 4
MOST_BLIND_PICKS = 64
MOST_LATE_PICKS = 12  # even past the budget, where the tune would else end with nothing
RETIMED = 3  # of a problem's records, where they are stale or other machines have timed them


@dataclass(frozen=True)
class Baseline:
    model: Model
    untuned: Planned
    base: Planned
    """The form whose layers are searched."""
    stored: dict[str, list[Planned]]
    """By placement, the plan of an earlier tune if there is one."""
    tasks: Tasks
    tolerance: Tolerance
    trade: Trade
    peak: float
    link: TransferCosts | None
    kernel_seconds: dict[str, float]
    """What building one more kernel takes, by backend."""
    reserving: Callable[[], Reserve]
    repeat_seconds: float
    """What this stage would take again, with the form given and the kernels on disk."""

    @property
    def reserve(self) -> Reserve:
        return self.reserving()

    @property
    def all_tasks(self) -> list[Task]:
        return [task for tasks in self.tasks.values() for task in tasks.values()]


def baseline(context: Context, model: Model, form: Form | None = None, deadline: Deadline | None = None) -> Baseline:
    """A `form` comes from a fleet, which has chosen it, and searched, on other machines."""
    measurer, whole, clock = context.measurer, context.whole, context.measurer.clock
    deadline = deadline or Deadline(measurer)
    machine, backends = context.machine, context.settings.backends(context.machine)
    tolerance = Tolerance(context, model)
    context.checkpoint(STAGE, ())

    def defaults(form: Form) -> Planned:
        cores = next(option for option in machine.core_sets() if option.cpu.core_set == form.cores)
        network = model.network(form.fusions)
        return tolerance.keeping_fp32(default_plan(network, form.fusions, cores, backends[0], context.start))

    untuned = defaults(Form(usual_fusions(measurer.machine), measurer.machine.cpu.core_set))
    as_served(context, untuned)  # a limit that no plan can meet is refused before the search
    deadline.build([peak_kernel(measurer.machine.cpu), *untuned.plan().kernels])
    peak, link = measurer.peak(), measurer.link(backends)
    if (
        link
        and machine.beside
        and not (measurer.is_disturbed() and machine.beside.key in context.knowledge.contents.links)
    ):
        context.save(Results(tables={"links": {machine.beside.key: link}}))
    if any(problem.falls_back for problem in untuned.network.distinct):
        whole.enter([untuned])  # importing the other framework takes seconds, which the refine stage does not have
        whole.keep([])
    sides = (*backends, "auto")
    stored = {side: list(filter(None, [stored_plan(model, machine, side, context.knowledge)])) for side in sides}
    if (job := context.knowledge.contents.jobs.get(model.key(machine, context.settings.placement))) and job.report.get(
        "busy"
    ):
        stored = {side: [] for side in sides}  # they have proved nothing, and no other form has met them
    choosing = -clock.elapsed_but("compiling")
    base = defaults(form) if form else next((plans[0] for plans in stored.values() if plans), None)
    base = base or best_form(context, model, untuned, defaults, peak)
    measurer.use_cores(base.machine)
    trade = Trade(base)
    if tolerance.accuracy and CPU in backends and not form:
        wide = defaults(Form(base.decisions.fusions.wide, base.machine.cpu.core_set))
        trade = choose_formats(context, model, wide, tolerance.accuracy)
        base = tolerance.keeping_fp32(trade.planned)
    choosing += clock.elapsed_but("compiling")
    tasks, kernel_seconds = _measure_layers(context, model, base, RETIMED if form else 1, deadline)
    checks = len(whole.samples) if tolerance.accuracy else 0
    per_byte = measurer.seconds_per_byte
    reserve = reserving(base, tasks, kernel_seconds, clock, whole.interval, per_byte, checks, link)
    again = clock.elapsed_but("compiling") - choosing
    return Baseline(model, untuned, base, stored, tasks, tolerance, trade, peak, link, kernel_seconds, reserve, again)


def as_served(context: Context, planned: Planned) -> Planned:
    """With the pins on its backends, and within the memory limit."""
    limit, sides = context.settings.max_memory, {pick.backend for pick in planned.decisions.picks}
    planned = with_pins(planned, sides.pop() if len(sides) == 1 else "auto", context.knowledge)
    return fit_memory(planned, limit, context.knowledge) if limit else planned


def _measure_layers(
    context: Context, model: Model, base: Planned, retimed: int, deadline: Deadline
) -> tuple[Tasks, dict[str, float]]:
    """With the seconds that building a kernel takes on each backend."""
    measurer, clock = context.measurer, context.measurer.clock
    tasks: dict[str, dict[Problem, Task]] = {}
    kernel_seconds, so_far = {}, list[Task]()
    save = partial(context.checkpoint, STAGE, so_far)
    for backend in context.settings.backends(context.machine):
        workers, started = len(measurer.workers), clock.elapsed
        device, in_fp32 = base.machine.devices[backend], base.decisions.in_fp32
        own = make_tasks(model, base.network, device, workers if backend_of(device).builds_on_device else 1, in_fp32)
        so_far += own
        own, kernels = _measure_in_time(
            context, own, base, partial(measure_first_kernels, save=save, retimed=retimed), deadline
        )
        _check_working(context, own, required=not tasks)
        tasks[backend] = {task.problem: task for task in own}
        seconds, side_by_side = (clock.phases["compiling"], 1) if backend == CPU else (clock.elapsed - started, workers)
        kernel_seconds[backend] = max(seconds / max(kernels, 1), backend_of(device).least_trial_seconds) * side_by_side
    if files := copies_of({pick.family for task in so_far for pick in task.verified}):
        context.save(Results(binaries=files))
    return tasks, kernel_seconds


def _measure_in_time(
    context: Context,
    tasks: Sequence[Task],
    base: Planned,
    measure: Callable[[Context, Sequence[Task]], int],
    deadline: Deadline,
) -> tuple[list[Task], int]:
    """The tasks that are measured, and how many kernels that took. Those that no layer of the plan poses go first, so
    that the worker still holds the others for the search, or else last, where they may have to be left out."""
    deadline.tasks, kernels = tasks, 0
    used, unused = ([task for task in tasks if bool(task.count) == is_used] for is_used in (True, False))
    if deadline.earlier:
        context = replace(context, delegated=Delegated({task.key for task in tasks}))
    for part in deadline.in_parts(used if (is_near := deadline.is_near) else unused + used):
        with deadline.within():
            kernels += measure(context, part)
    if deadline.earlier:
        _as_if_measured(context.measurer, [task for task in used if task.is_taken_over])
    closing = closing_seconds(base, sum(task.total_seconds for task in used if task.winner))
    deadline.require(closing)
    with suppress(OutOfTimeError):
        for part in deadline.in_parts(unused * is_near, closing):
            with deadline.within(closing):
                kernels += measure(context, part)
    return [task for task in tasks if task.count or task.winner or not is_near], kernels


def _as_if_measured(measurer: Measurer, tasks: Sequence[Task]) -> None:
    """Of tasks with an earlier run's times. This one may search them, so it needs their code, and their playoffs."""
    for task in tasks:
        task.verified, task.is_taken_over = task.verified & {task.winner, task.default}, False
    measurer.compile((task.launch(pick).kernel for task in tasks for pick in task.verified), keep=True)


def _check_working(context: Context, tasks: Sequence[Task], *, required: bool) -> None:
    """An added family that does not work ends the tune only if it was asked for, or if nothing else works."""
    for task in tasks:
        for family in (family for family in task.families if family.added):
            if error := failure_of(task, family, context.measurer.broken):
                if family.key in task.invited or (required and not task.winner):
                    raise error
                context.progress.note(f"{family.key} is left out: {error}")
    for task in (task for task in tasks if not task.winner):
        message = f"no {task.backend} kernel for {task.problem} works ({next(iter(task.failures.values()))})"
        if required:
            raise CheckError(f"{message}; try another compiler or driver")
        context.progress.note(f"{message}, so it stays on the CPU")


def cold_floats(model: Model, machine: Machine) -> int:
    """The weights that push a layer's own out of the cache. One layer run again and again does keep its weights there,
    and so do models that fit in it."""
    weights = sum(value.size for value in model.graph.constants.values())
    return weights * (len(model.layer_by_layer.layers) > 1 and 4 * weights > machine.cpu.l2_bytes // 2)


def make_tasks(
    model: Model, network: Network, device: Device, workers: int, in_fp32: Collection[str] = ()
) -> list[Task]:
    """The largest first, dealt out to the workers in turn."""
    # Whichever form the network has, `choose` gets a measured answer for the layers that `inspect` lists.
    plain, layers = (_as_stored(form, device, in_fp32) for form in (model.layer_by_layer, network))
    listed = {} if network.has_formats else {layer.problem: (layer, 0) for layer in plain}
    listed |= {problem: (layers[at[0]], len(at)) for problem, at in network.distinct.items()}
    own = [entry for problem, entry in listed.items() if not problem.falls_back]
    ranked = sorted(own, key=lambda entry: -entry[1] * (entry[0].problem.flops + entry[0].problem.bytes))
    return [Task(isolated(layer), count, device, number % workers) for number, (layer, count) in enumerate(ranked)]


def _as_stored(network: Network, device: Device, in_fp32: Collection[str]) -> Sequence[Layer]:
    if device.precision == "fp32":
        return network.layers
    return narrowed(
        network, DTYPES[device.precision], [not layer.problem.falls_back for layer in network.layers], in_fp32
    ).layers


def measure_first_kernels(context: Context, tasks: Sequence[Task], save: Callable[[], None], retimed: int = 1) -> int:
    """The stored winner and the default of each task: on the CPU its best `retimed` records, and anywhere the best few
    where they are stale. Returns how many kernels that was."""
    measurer, knowledge, entries = context.measurer, context.knowledge, list[tuple[Task, Pick]]()
    for task in sorted(tasks, key=lambda task: task.count > 0):  # so the worker still holds those that are searched
        task.invited, task.start = context.settings.spaces.keys(), context.start
        task.resume(context.trials(task.key))
        stored, pinned = list(knowledge.stored(task.problem, task.device)), knowledge.pinned(task.problem, task.device)
        task.pin = pinned.pick if pinned else None
        task.is_stored = any(known.origin == "exact" and known.time_ms for known in stored[:1])
        if task.key in context.delegated.timed and task.take_over(knowledge.contents.records.get(task.key, ())):
            continue
        fresh = retimed if task.backend == CPU else 1
        wanted = 0 if pinned else RETIMED if stored and stored[0].origin == "stale" else fresh
        picks = [known.pick for known in stored[:wanted]]
        # A driver's builds are slow, so a winner that has already met the default does not meet it again.
        picks += [task.default] * (not picks or task.backend == CPU or picks[0] not in task.costs)
        picks += [] if pinned else _unestimated(task)
        entries += [(task, pick) for pick in dict.fromkeys(picks) if task.twin(pick) == pick]
    measurer.compile((task.launch(pick).kernel for task, pick in entries), keep=True)
    try:
        for first in range(0, len(entries), BATCH):
            measurer.measure(entries[first : first + BATCH])
            save()
        for task in (task for task in tasks if task.winner in task.doubted and not measurer.is_disturbed()):
            measurer.playoff(task, list(dict.fromkeys([*filter(None, [task.winner]), *task.doubted])), 3)
        for task in tasks:
            _rescue(measurer, task)
            for family in (family for family in task.families if family.added and not task.pin):
                _find_working(measurer, task, family)
    finally:
        if any(task.unsaved for task in tasks):
            save()
    return len(entries)


def _unestimated(task: Task) -> list[Pick]:
    """One candidate of each family that only a measurement can rank, unless an earlier run has made it."""
    tried = {pick.family for pick in task.costs}
    families = (f for f in task.families if not f.has_estimate and f not in tried)
    return [found[1] for family in families if (found := lowest_estimate(family, task.problem, task.device))]


def _rescue(measurer: Measurer, task: Task) -> None:
    """Where the default fails, as on a faulty driver, another configuration has to be the baseline."""
    for _ in range(MOST_ROUNDS):
        if not task.winner and (limits := list(filter(None, map(limit_in, task.failures.values())))):
            measurer.measure([(task, pick_within(min(limits), task.default, task.problem, task.device))])
    generator = np.random.default_rng(0)
    for family in [family for family in task.families if not family.added] * SPARE_PICKS:
        if not task.winner and (points := family.points(task.problem, task.device)):
            estimates = family.estimate(task.problem, task.device, points.columns)
            index = generator.choice(np.argsort(estimates)[: len(points) // 4 + 1])
            measurer.measure([(task, Pick.of(family, points.config(index)))])


def _find_working(measurer: Measurer, task: Task, family: Family[Any]) -> None:
    """Most of a user's configurations may be wrong. The same message from the compiler each time ends the search."""
    points = family.points(task.problem, task.device)
    drawn = np.random.default_rng(0).permutation(len(points))[:MOST_BLIND_PICKS]
    picks = sorted((Pick.of(family, points.config(index)) for index in drawn), key=lambda p: task.costs.get(p, 0))
    for pick in (pick for pick in picks if pick not in task.failures):
        if task.winner and any(other.family is family and cost < math.inf for other, cost in task.costs.items()):
            return
        failed = [task.launch(other).kernel.symbol for other in task.failures if other.family is family]
        hopeless = len({measurer.broken.get(symbol) for symbol in failed}) == 1 and failed[0] in measurer.broken
        late = measurer.clock.left < 0 and (task.winner or len(failed) >= MOST_LATE_PICKS)
        if len(failed) >= SPARE_PICKS and (hopeless or late):
            return
        measurer.measure([(task, pick)])
