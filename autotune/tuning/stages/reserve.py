"""How much of the budget the search must leave for the refine stage."""

from collections.abc import Mapping
from dataclasses import dataclass

from autotune.backends.backend import backend_named
from autotune.backends.device import CPU
from autotune.cache import TransferCosts
from autotune.planning.plan import Planned
from autotune.tuning.budget import Clock
from autotune.tuning.measure.executor import LONG_PLAN
from autotune.tuning.measure.harness import WAITS_PER_SAMPLE
from autotune.tuning.stages.variants import default_plan
from autotune.tuning.task import Task, Tasks

PLAYOFF_ROUNDS = 7
PACED_RUNS = 250  # for each backend: a few fields of plans, and enough rounds to tell 5% on a waking machine


def playoff_seconds(task: Task, link: TransferCosts | None) -> float:
    wait = link.wait_ms / 1e3 if link and task.backend != CPU else 0
    sample = max(task.seconds, backend_named(task.backend).sample_seconds, WAITS_PER_SAMPLE * wait)
    return 0.01 + 2.5 * PLAYOFF_ROUNDS * 4 * (sample + task.seconds)


@dataclass(frozen=True)
class Reserve:
    """Seconds for each step of the refine stage."""

    settling: float
    confirming: float
    """0 where the search would lose too much of its time to it."""
    deciding: float
    timing: float
    """The part of each of the last two in which whole plans run."""
    shipping: float
    """For a driver to build the winners without the other candidates."""

    @property
    def total(self) -> float:
        return self.settling + self.confirming + self.deciding + self.shipping

    @staticmethod
    def estimate(
        base: Planned,
        tasks: Tasks,
        kernel_seconds: Mapping[str, float],
        clock: Clock,
        interval: float = 0,
        link: float = 0,
        samples: int = 0,
        costs: TransferCosts | None = None,
    ) -> "Reserve":
        """Whole plans take time to build, to bind to their weights, and to run. `link` is the seconds that a byte
        takes to a remote device. Two plans in narrow numbers may have to be checked on all the `samples`."""
        building = {side: _unbuilt(base, side, len(tasks[side])) * kernel_seconds[side] for side in tasks}
        weights = sum(value.size for value in base.network.constants.values())
        binding = 0.1 + 0.001 * len(base.network.layers) + (1e-8 + 4 * link) * weights
        measured = [[task for task in side.values() if task.winner] for side in tasks.values()]
        slowest = max(sum(task.total_seconds for task in side) for side in measured)
        runs = 32 if slowest > LONG_PLAN and list(tasks) == [CPU] else 80
        timing = min(max(0.025 * clock.allowed, runs * slowest), 0.1 + 2500 * slowest)
        deciding = sum(building.values()) + 2 * len(tasks) * binding + timing + 2 * samples * slowest
        deciding += min(PACED_RUNS * len(tasks) * interval, 0.4 * clock.allowed)
        # Its four plans share most of their packed weights.
        confirming = 2 * building[CPU] + 2 * binding + timing if CPU in tasks else 0
        settling = min(sum(playoff_seconds(task, costs) for side in measured for task in side), 0.1 * clock.allowed)
        confirming = confirming if confirming < 0.25 * (clock.left - deciding) else 0
        shipping = sum(_to_ship(base, side) * kernel_seconds[side] for side in tasks)
        return Reserve(settling, confirming, deciding, timing, min(shipping, 0.25 * max(clock.left, 0)))


def _to_ship(base: Planned, backend: str) -> float:
    """Half a kernel's cost for each problem, since nothing is verified or timed."""
    own, device = backend_named(backend), base.machine.devices[backend]
    return len(base.network.distinct) / 2 if own.builds_on_device and not own.compiles_at_launch(device) else 0


def _unbuilt(base: Planned, backend: str, tasks: int) -> int:
    """Layers of one problem need a kernel each where their strides differ. Loading what another worker's driver
    has built costs about an eighth of building them."""
    plan = default_plan(base.network, base.decisions.fusions, base.machine, backend).plan()
    loading = tasks // 8 if backend_named(backend).builds_on_device else 0
    return max(len(set(plan.kernels)) - len(base.network.distinct), 0) + loading
