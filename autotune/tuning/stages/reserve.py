"""How much of the budget the search must leave for the refine stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from autotune.backends.backend import backend_named
from autotune.backends.device import CPU
from autotune.cache import TransferCosts
from autotune.planning.plan import Planned
from autotune.tuning.budget import Clock
from autotune.tuning.measure.harness import WAITS_PER_SAMPLE
from autotune.tuning.measure.target import LONG_PLAN
from autotune.tuning.measure.whole_model import FEWEST_PROFILES
from autotune.tuning.stages.swaps import STEPS, has_neighbours
from autotune.tuning.stages.variants import default_plan
from autotune.tuning.task import Task, Tasks

PLAYOFF_ROUNDS = 7
SWAPS_SHARE = 0.09  # of the budget
PACED_RUNS = 250  # for each backend: a few fields of plans, and enough rounds to tell 5% on a waking machine


def playoff_seconds(task: Task, link: TransferCosts | None) -> float:
    wait = link.wait_ms / 1e3 if link and task.backend != CPU else 0
    sample = max(task.seconds, backend_named(task.backend).sample_seconds, WAITS_PER_SAMPLE * wait)
    return 0.01 + 2.5 * PLAYOFF_ROUNDS * 4 * (sample + task.seconds)


@dataclass(frozen=True)
class Reserve:
    """Seconds for each step of the refine stage."""

    settling: float
    swapping: float
    """0 where the search would lose too much of its time to it."""
    deciding: float
    shipping: float
    """For a driver to build the winners without the other candidates."""
    binding: float
    """Of one plan, which the steps above include."""

    @property
    def total(self) -> float:
        return self.settling + self.swapping + self.deciding + self.shipping


def reserving(
    base: Planned,
    tasks: Tasks,
    kernel_seconds: Mapping[str, float],
    clock: Clock,
    interval: float = 0,
    link: float = 0,
    samples: int = 0,
    costs: TransferCosts | None = None,
) -> Callable[[], Reserve]:
    """The reserve at the tasks' times when it is asked for, so a search that makes the model faster gets more time.

    Whole plans take time to build, to bind to their weights, and to run. `link` is the seconds that a byte takes to a
    remote device. Two plans in narrow numbers may have to be checked on all the `samples`."""
    building = {side: _unbuilt(base, side, len(tasks[side])) * kernel_seconds[side] for side in tasks}
    weights, allowed, left = sum(value.size for value in base.network.constants.values()), clock.allowed, clock.left
    binding = 0.1 + 0.001 * len(base.network.layers) + (1e-8 + 4 * link) * weights
    measured = {side: [task for task in own.values() if task.winner] for side, own in tasks.items()}
    shipping = min(sum(_to_ship(base, side) * kernel_seconds[side] for side in tasks), 0.25 * max(left, 0))

    def reserve() -> Reserve:
        runs = {side: sum(task.total_seconds for task in own) for side, own in measured.items()}
        slowest = max(runs.values())
        count = 32 if slowest > LONG_PLAN and list(tasks) == [CPU] else 80
        timing = min(max(0.03 * allowed, count * slowest), 0.1 + 2500 * slowest)
        deciding = sum(building.values()) + 2 * len(tasks) * binding + timing + 2 * samples * slowest
        deciding += min(PACED_RUNS * len(tasks) * interval, 0.4 * allowed)
        swapping, settling = 0.0, sum(playoff_seconds(task, costs) for own in measured.values() for task in own)
        if CPU in tasks and has_neighbours(base.network):
            # A step's four plans share most of their packed weights, and have one round more to be sized by.
            step = binding + 4 * (FEWEST_PROFILES + 1) * runs[CPU]
            swapping = building[CPU] + min(STEPS * 1.5 * step, max(SWAPS_SHARE * allowed, step))
            swapping *= swapping < 0.3 * (left - deciding)
            deciding -= (building[CPU] + binding) * bool(swapping)  # the tuned plan is bound by then
        settling = min(settling, (0.03 if swapping and len(tasks) == 1 else 0.1) * allowed)
        return Reserve(settling, swapping, deciding, shipping, binding)

    return reserve


def _to_ship(base: Planned, backend: str) -> float:
    """Half a kernel's cost for each problem, since nothing is verified or timed."""
    own, device = backend_named(backend), base.machine.devices[backend]
    return len(base.network.distinct) / 2 if own.builds_on_device and not own.compiles_at_launch(device) else 0


def _unbuilt(base: Planned, backend: str, tasks: int) -> int:
    """Layers of one problem need a kernel each where their strides differ; on the CPU, only the half or so that do not
    keep their default. Loading what another worker's driver has built costs about an eighth of building them."""
    plan = default_plan(base.network, base.decisions.fusions, base.machine, backend).plan()
    loading = tasks // 8 if backend_named(backend).builds_on_device else 0
    return max(len(set(plan.kernels)) - len(base.network.distinct), 0) // (2 if backend == CPU else 1) + loading
