"""What a fleet has to do, and how each piece of it stands."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache.binaries import Binary
from autotune.fleet.members import Member
from autotune.fleet.orders import BaselineDone, Failed, RefineDone, SearchOrder, SearchState
from autotune.graph.sites import Fusions
from autotune.memo import cached_property
from autotune.tuning.stages.baseline import RETIMED

SHORTEST, LONGEST = 10, 80  # a slice, in candidates: each slice first builds and times the incumbent again
LEAST_SECONDS = 1.0

Kind = tuple[str, int, tuple[tuple[int, ...], ...], tuple[str, ...]]


def kind_of(machine: Machine) -> Kind:
    return machine.key, machine.cpu.threads, machine.cpu.clusters, machine.cpu.features


class Stage(Enum):
    BASELINE = "checking the defaults"
    SEARCH = "searching"
    REFINE = "timing the finalists"
    OVER = "done"


@dataclass(eq=False)
class WorkerState:
    address: str
    member: Member
    """With the part of its machine that this tune uses."""
    work: "Work | None" = None
    since: float = 0
    busy_seconds: float = 0
    orders: int = 0
    trials: int = 0
    failures_in_a_row: int = 0

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.member.machine)

    @cached_property
    def places(self) -> set[tuple[str, str]]:
        """The devices, and sets of their cores, whose records it can measure."""
        return {(d.key, d.core_set) for option in self.member.machine.core_sets() for d in option.devices.values()}


@dataclass(eq=False, kw_only=True)
class Work:
    worker: WorkerState | None = None
    deaths: int = 0
    failed_on: set[str] = field(default_factory=set)
    trials: int = 0
    failed: int = 0


@dataclass(eq=False)
class Goal(Work):
    name: str
    kind: Kind
    stage: Stage = Stage.BASELINE
    baseline: BaselineDone | None = None
    compiled_on: str = ""
    """The host that has the kernels of its baseline on disk."""
    searches: "dict[ProblemSearch, int]" = field(default_factory=dict)
    """With the number of layers that pose each."""
    serial_seconds: float = 0
    """Roughly the seconds of refining it, which only one worker can do."""
    outcome: RefineDone | Failed | None = None
    converged: bool = True
    """Whether the search ended before its time did."""
    attended: float = 0
    """When it last had a worker."""
    parts: "list[Part]" = field(default_factory=list)
    offered: set[Stage] = field(default_factory=set)
    """The stages whose problems have been considered for parts."""
    unraced: list[str] = field(default_factory=list)
    """The kinds of fusion that parts may decide."""
    usual: Fusions | None = None
    """What they race against."""

    def suits(self, worker: WorkerState) -> bool:
        return worker.kind == self.kind and worker.address not in self.failed_on

    @property
    def is_searching(self) -> bool:
        return self.stage in (Stage.BASELINE, Stage.SEARCH)

    @property
    def is_due(self) -> bool:
        """For its baseline, or to be refined."""
        is_searched = self.stage is Stage.REFINE and not any(search.worker for search in self.searches)
        return not self.worker and (self.stage is Stage.BASELINE or is_searched)

    @property
    def is_ready(self) -> bool:
        """It is due, and waits for no part: of its own, or another model's that has its problems."""
        return self.is_due and all(p.is_over for p in self.parts) and not any(s.is_in_part for s in self.searches)

    @property
    def unsettled(self) -> "list[ProblemSearch]":
        return [search for search in self.searches if search.timed_for is not Stage.REFINE]

    @property
    def refine_seconds(self) -> float:
        """What is left of refining it."""
        if not self.baseline:
            return LEAST_SECONDS
        unsettled = self.unsettled
        playoffs = self.baseline.playoff_seconds * (1 - len(unsettled) / max(len(self.searches), 1))
        return self.baseline.refine_seconds - playoffs + sum(s.retime_seconds for s in unsettled if s.slices)


@dataclass(eq=False)
class ProblemSearch(Work):
    """A problem on a device."""

    order: SearchOrder
    state: SearchState
    kernel_seconds: float
    weights: dict[Goal, float] = field(default_factory=dict)
    """The share of each goal's time that one second of this problem is."""
    slices: int = 0
    answered: float = -math.inf
    """When the last of them ended."""
    timed_for: Stage | None = None
    """The latest stage that can take over its records, since this tune has made them."""
    part: "Part | None" = None
    """The last that it was in."""

    @property
    def is_in_part(self) -> bool:
        return bool(self.part and not self.part.is_over)

    def suits(self, worker: WorkerState) -> bool:
        return self.order.key[:2] in worker.places and worker.address not in self.failed_on

    @property
    def promise(self) -> float:
        """The shares of their time that a slice is expected to save the goals that are still searching."""
        weight = sum(weight for goal, weight in self.weights.items() if goal.is_searching)
        return weight * self.state.seconds * self.state.gain

    @property
    def shortest(self) -> float:
        """Where candidates take seconds each, two of them are worth a slice."""
        return max(min(SHORTEST * self.kernel_seconds, 3 + 2 * self.kernel_seconds), LEAST_SECONDS)

    @property
    def retime_seconds(self) -> float:
        """What building and checking its finalists adds to refining."""
        return self.kernel_seconds * (RETIMED if self.order.backend == CPU else 1)

    def give_up(self) -> None:
        self.state = replace(self.state, gain=0)


@dataclass(eq=False)
class Part(Work):
    """Of a goal's baseline or refining: some of its problems, or a baseline that decides only one kind of fusion.
    What no part has done, the goal's own worker does, so one that fails is dropped."""

    goal: Goal
    stage: Stage
    seconds: float
    """Roughly."""
    searches: Sequence[ProblemSearch] = ()
    fusion: str = ""
    is_over: bool = False
    kernel_seconds: float = 0
    binaries: Sequence[Binary] = ()
    baseline: BaselineDone | None = None
    host: str = ""

    def suits(self, worker: WorkerState) -> bool:
        return self.goal.suits(worker)


def count_machines(workers: Iterable[WorkerState]) -> int:
    return len({worker.member.measures_on for worker in workers})
