"""What a fleet has to do, and how each piece of it stands."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache import Record
from autotune.fleet.members import Member
from autotune.fleet.orders import BaselineDone, Done, Failed, RefineDone, SearchOrder, SearchState, SwapsDone
from autotune.graph.sites import Fusions
from autotune.memo import cached_property
from autotune.tuning.race import TIE
from autotune.tuning.stages.baseline import RETIMED
from autotune.tuning.stages.swaps import Step
from autotune.tuning.task import Share

SHORTEST, LONGEST = 10, 80  # a slice, in candidates: each slice first builds and times the incumbent again
SEARCH_RUNS = 20_000  # of a layer: roughly what its whole search takes, where the layer is large
SHARES = RETIMED  # of a divided search: so many records race again, so all their winners meet on one device
LEAST_SECONDS = 1.0

Kind = tuple[str, int, tuple[tuple[int, ...], ...], tuple[str, ...]]


def kind_of(machine: Machine) -> Kind:
    return machine.key, machine.cpu.threads, machine.cpu.clusters, machine.cpu.features


class Stage(Enum):
    READING = "reading the models"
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
    read_by: WorkerState | None = None
    """The last that had the whole model."""
    is_light: bool = True
    """Whether its weights may travel to several workers."""
    searches: "dict[ProblemSearch, int]" = field(default_factory=dict)
    """With the number of layers that pose each."""
    run_seconds: float = 0
    """Of the model once on each backend, by its problems' first times."""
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
        is_searched = self.stage is Stage.REFINE and not any(search.is_taken for search in self.searches)
        return not self.worker and (self.stage is Stage.BASELINE or is_searched)

    @property
    def is_ready(self) -> bool:
        """It is due, and waits for no part: of its own, or another model's that has its problems."""
        return self.is_due and all(p.is_over for p in self.parts) and not any(s.is_in_part for s in self.searches)

    @property
    def unsettled(self) -> "list[ProblemSearch]":
        return [search for search in self.searches if search.timed_for is not Stage.REFINE]

    @property
    def swaps(self) -> list[Step] | None:
        """What its parts have timed, if every one of them has."""
        answers = [part.answer for part in self.parts if part.swaps]
        done = [answer for answer in answers if isinstance(answer, SwapsDone)]
        return [step for answer in done for step in answer.steps] if 0 < len(done) == len(answers) else None

    @property
    def refine_seconds(self) -> float:
        """What is left of refining it."""
        if not self.baseline:
            return LEAST_SECONDS
        unsettled = self.unsettled
        playoffs = self.baseline.playoff_seconds * (1 - len(unsettled) / max(len(self.searches), 1))
        done = playoffs + self.baseline.swap_seconds * (self.swaps is not None)
        return self.baseline.refine_seconds - done + sum(s.retime_seconds for s in unsettled if s.slices)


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
    spent: float = 0
    """The seconds that they took."""
    shares: "list[SearchShare]" = field(default_factory=list)
    """Once it has these, workers take them in its place."""
    timed_for: Stage | None = None
    """The latest stage that can take over its records, since this tune has made them."""
    part: "Part | None" = None
    """The last that it was in."""

    @property
    def is_taken(self) -> bool:
        return bool(self.worker) or any(share.worker for share in self.shares)

    @property
    def waiting(self) -> "ProblemSearch | SearchShare | None":
        """What a worker could take of it."""
        if self.shares:
            free = (share for share in self.shares if share.gain and not share.worker)
            return min(free, key=lambda share: share.slices, default=None)
        return self if self.state.gain and not self.worker else None

    def divide(self) -> None:
        self.shares = [SearchShare(self, Share(number, SHARES), self.state.gain) for number in range(SHARES)]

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
    def likely_seconds(self) -> float:
        """What is left of it. One that has proved long is likely to need as much again."""
        return max(self.spent, SEARCH_RUNS * self.state.seconds)

    @property
    def most_seconds(self) -> float:
        """Any may take a whole slice."""
        return max(self.likely_seconds, LONGEST * self.kernel_seconds)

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
        for share in self.shares:
            share.gain = 0


@dataclass(eq=False)
class SearchShare(Work):
    """Some of a problem's kernels. Each slice starts from what all the shares have found."""

    search: ProblemSearch
    share: Share
    gain: float
    slices: int = 0
    winner: Record | None = None

    def after(self, state: SearchState) -> SearchState:
        """How its search stands after one more slice. A share that has ended, or was given up, stays so. Once one has,
        the others go on only for a gain that is more than a tie."""
        self.gain, self.slices = self.gain and state.gain, self.slices + 1
        if not all(share.gain for share in self.search.shares):
            for share in (share for share in self.search.shares if share.slices and not share.worker):
                share.gain *= share.gain > TIE
        return replace(state, gain=self.gain or max(share.gain for share in self.search.shares))


@dataclass(eq=False)
class Part(Work):
    """Of a goal's baseline or refining: some of its problems, a baseline that decides only one kind of fusion, or a
    share of its swaps. What no part has done, the goal's own worker does, so one that fails is dropped."""

    goal: Goal
    stage: Stage
    seconds: float
    """Roughly."""
    searches: Sequence[ProblemSearch] = ()
    fusion: str = ""
    swaps: Share | None = None
    is_over: bool = False
    answer: Done | None = None
    host: str = ""

    @property
    def baseline(self) -> BaselineDone | None:
        return self.answer if isinstance(self.answer, BaselineDone) else None

    def suits(self, worker: WorkerState) -> bool:
        return self.goal.suits(worker)


def count_machines(workers: Iterable[WorkerState]) -> int:
    return len({worker.member.measures_on for worker in workers})
