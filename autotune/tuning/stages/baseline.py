"""The start of a tune: a task for each problem, and one verified, timed kernel for each task."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from autotune.backends.device import CPU, Device, OpenclDevice
from autotune.backends.machine import Machine
from autotune.families import Family, Pick, default_pick
from autotune.families.catalogue import lowest_estimate
from autotune.graph.layers import Layer, Network
from autotune.planning.plan import Decisions, Planned
from autotune.planning.planner import Model
from autotune.planning.precision import in_halves
from autotune.selection.lookup import Knowledge
from autotune.tuning.measure.harness import isolated
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.task import Task

BATCH = 24
SPARE_PICKS = 4
MOST_BLIND_PICKS = 64
MOST_LATE_PICKS = 12  # even past the budget, where the tune would else end with nothing
RETIMED = 3  # of a problem's stale records


def default_plan(network: Network, declined: tuple[str, ...], machine: Machine, backend: str) -> Planned:
    picks = tuple(default_pick(layer.problem, machine.devices[backend]) for layer in network.layers)
    return Planned(network, machine, Decisions(picks, ("default",) * len(picks), declined, machine.cpu.core_set))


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
    listed = {layer.problem: (layer, 0) for layer in plain}
    listed |= {problem: (layers[at[0]], len(at)) for problem, at in network.distinct.items()}
    own = [entry for problem, entry in listed.items() if not problem.falls_back]
    ranked = sorted(own, key=lambda entry: -entry[1] * (entry[0].problem.flops + entry[0].problem.bytes))
    return [Task(isolated(layer), count, device, number % workers) for number, (layer, count) in enumerate(ranked)]


def _as_stored(network: Network, device: Device, in_fp32: Collection[str]) -> Sequence[Layer]:
    if not isinstance(device, OpenclDevice) or device.precision == "fp32":
        return network.layers
    return in_halves(network, [not layer.problem.falls_back for layer in network.layers], in_fp32)


def measure_baseline(
    measurer: Measurer, tasks: Sequence[Task], knowledge: Knowledge, after_batch: Callable[[], None], rivals: int = 1
) -> int:
    """The stored winner and the default of each task: with its `rivals` on the CPU, and the best few where they are
    stale. Returns how many kernels that was."""
    entries: list[tuple[Task, Pick]] = []
    for task in tasks:
        stored, pinned = list(knowledge.stored(task.problem, task.device)), knowledge.pinned(task.problem, task.device)
        task.pin = pinned.pick if pinned else None
        fresh = rivals if task.backend == CPU else 1
        wanted = 0 if pinned else RETIMED if stored and stored[0].origin == "stale" else fresh
        picks = [known.pick for known in stored[:wanted]]
        # OpenCL builds are slow, so a winner that has already met the default does not meet it again.
        picks += [task.default] * (not picks or task.backend == CPU or picks[0] not in task.costs)
        picks += [] if pinned else _unestimated(task)
        entries += [(task, pick) for pick in dict.fromkeys(picks) if task.twin(pick) == pick]
    measurer.compile((task.launch(pick).kernel for task, pick in entries), keep=True)
    for first in range(0, len(entries), BATCH):
        measurer.measure(entries[first : first + BATCH])
        after_batch()
    for task in tasks:
        _rescue(measurer, task)
        for family in (family for family in task.families if family.added and not task.pin):
            _find_working(measurer, task, family)
    return len(entries)


def _unestimated(task: Task) -> list[Pick]:
    """One candidate of each family that only a measurement can rank, unless an earlier run has made it."""
    tried = {pick.family for pick in task.costs}
    families = (f for f in task.families if not f.has_estimate and f not in tried)
    return [found[1] for family in families if (found := lowest_estimate(family, task.problem, task.device))]


def _rescue(measurer: Measurer, task: Task) -> None:
    """Where the default fails, as on a faulty driver, another configuration has to be the baseline."""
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
