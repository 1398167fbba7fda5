"""One problem on one device: what has been measured of it, and which candidate leads."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autotune.backends.device import Device
from autotune.cache import Key, Record, Trial
from autotune.families import Family, Launch, Pick, default_pick, families_for, find_family
from autotune.graph.layers import Layer
from autotune.ops import Problem
from autotune.selection.lookup import key_of
from autotune.tuning.race import Timing

FINALISTS = 4

Start = Callable[[Problem, Device], Pick]
"""What a problem runs before any search."""


class Share(NamedTuple):
    """One of so many, where equal devices divide a piece of work."""

    number: int = 0
    among: int = 1


WHOLE = Share()


@dataclass(eq=False)
class Task:
    layer: Layer
    """The first layer that poses the problem, on buffers of its own."""
    count: int
    """How many layers of the plan pose it."""
    device: Device
    worker: int = 0
    start: Start = default_pick
    share: Share = WHOLE
    """Of each family's kernels, what this device searches."""
    invited: Collection[str] = ()
    """The keys of the families that were asked for by name."""
    pin: Pick | None = None
    winner: Pick | None = None
    seconds: float = math.inf
    costs: dict[Pick, float] = field(default_factory=dict)
    """Times as multiples of the default's, chained through races with the incumbent; inf for a failure."""
    timings: dict[Pick, Timing] = field(default_factory=dict)
    """From the last playoff, whose samples picked nothing."""
    verified: set[Pick] = field(default_factory=set)
    """Those that this run has built and checked."""
    failures: dict[Pick, str] = field(default_factory=dict)
    had_turn: bool = False
    """This run's search has tried a candidate, or found that there is none."""
    is_settled: bool = False
    """More trials are expected to gain nothing measurable."""
    is_stored: bool = False
    """The cache has a current winner with a time."""
    is_taken_over: bool = False
    """An equal device has done this run's checking and timing of it."""
    doubted: set[Pick] = field(default_factory=set)
    """Those that this run has timed only on a busy machine. Their figures guide it, and are not stored."""
    unsaved: list[Pick] = field(default_factory=list)
    _launches: dict[Pick, Launch] = field(default_factory=dict)
    _first_with: dict[Launch, Pick] = field(default_factory=dict)

    @property
    def problem(self) -> Problem:
        return self.layer.problem

    @property
    def backend(self) -> str:
        return self.device.backend

    @property
    def key(self) -> Key:
        return key_of(self.problem, self.device)

    @property
    def families(self) -> list[Family[Any]]:
        applying = families_for(self.problem, self.backend, added=True)
        return [f for f in applying if not f.on_request or f.key in self.invited]

    @property
    def is_open(self) -> bool:
        """Whether a search could make the model faster."""
        return bool(self.count) and not self.pin

    @property
    def is_timed(self) -> bool:
        """Whether an idle machine has chosen a winner, which a busy one must not overrule."""
        return self.is_stored or bool(self.winner and self.winner not in self.doubted)

    @property
    def is_searched(self) -> bool:
        return self.had_turn or sum(cost < math.inf for cost in self.costs.values()) > 1

    @property
    def default(self) -> Pick:
        return self.pin or self.start(self.problem, self.device)

    @property
    def total_seconds(self) -> float:
        return self.count * self.seconds

    @property
    def speed_up(self) -> float:
        """Of the winner over the default, from costs, which are paired ratios: the machine's drift is no progress."""
        ratio = self.costs.get(self.default, math.inf) / self.costs[self.winner] if self.winner else 1
        return ratio if math.isfinite(ratio) else 1

    def rank(self, pick: Pick) -> tuple[float, str]:
        """For sorting measured picks, the fastest first, in the same order in every run."""
        return self.costs[pick], repr(pick.items)

    def launch(self, pick: Pick) -> Launch:
        if pick not in self._launches:
            self._launches[pick] = pick.launch(self.layer, self.device)
        return self._launches[pick]

    def twin(self, pick: Pick) -> Pick:
        """The first configuration that gave the same code and the same launch as this one: often itself."""
        return self._first_with.setdefault(self.launch(pick), pick)

    def note(self, pick: Pick, cost: float, failure: str = "") -> None:
        self.costs[pick] = cost
        self.unsaved.append(pick)
        if failure:
            self.failures[pick] = failure
            self.doubted.discard(pick)

    def set_winner(self, pick: Pick) -> None:
        """One of the last playoff, or else one that has met the winner in a race."""
        if pick in self.timings:
            self.seconds = self.timings[pick].seconds
        elif self.winner:
            self.seconds *= self.costs[pick] / self.costs[self.winner]
        self.winner = pick

    def resume(self, trials: Iterable[Trial]) -> None:
        """Take up earlier runs' trials, but for those of other source or another compiler."""
        for trial in trials:
            family = find_family(f"{self.backend}/{trial.family}")
            if not family or trial.source != family.source_digest(self.device):
                continue
            if pick := family.pick(self.problem, self.device, trial.config):
                self.costs[pick] = trial.cost if isinstance(trial.cost, float) and trial.cost > 0 else math.inf

    def take_over(self, records: Iterable[Record]) -> bool:
        """Adopt the winner and the times that an equal device has just stored. False unless it had an idle machine
        and a default that works."""
        families, timings = {family.name: family for family in self.families}, {}
        for record in records:
            family = families.get(record.family)
            pick = family.pick(self.problem, self.device, record.config) if family else None
            if not (pick and record.time_ms and self.costs.get(pick, math.inf) < math.inf):
                return False
            timings[pick] = Timing(record.time_ms / 1e3, record.spread)
        if not timings or self.costs.get(self.default, math.inf) == math.inf:
            return False
        self.timings, self.verified, self.is_taken_over = timings, {*timings, self.default}, True
        self.set_winner(next(iter(timings)))
        return True

    def finalists(self, among: Sequence[Pick]) -> list[Pick]:
        """The winner, then the best of each way of sharing the work, since that is what a model changes most."""
        assert self.winner
        limit = 1.25 * self.costs[self.winner]
        ranked = sorted((pick for pick in among if self.costs[pick] < limit), key=self.costs.__getitem__)
        kinds: dict[object, Pick] = {}
        for pick in (self.winner, *ranked):
            kinds.setdefault((pick.family, *pick.values("threads", "variant").items()), pick)
        distinct: dict[Launch, Pick] = {}
        for pick in (*kinds.values(), *ranked[:FINALISTS]):
            distinct.setdefault(self.launch(pick), pick)
        return list(distinct.values())[:FINALISTS]

    def records(self) -> list[Record]:
        """The winner first, then the other finalists, or at least a runner-up, and the best on one thread."""
        if not self.winner or (self.is_stored and self.winner in self.doubted):
            return []
        is_timed, working = self.winner not in self.doubted, sorted(self.costs, key=self.costs.__getitem__)
        working = [pick for pick in working if self.costs[pick] < math.inf and not (is_timed and pick in self.doubted)]
        alone = [pick for pick in working if 1 in pick.values("threads").values()][:1]
        picks = [self.winner, *(self.timings or working[: FINALISTS - 1]), *working[:2], *alone]
        records = []
        for pick in dict.fromkeys(picks):
            timing = self.timings.get(pick) or Timing(self.seconds * self.costs[pick] / self.costs[self.winner], 0)
            timing = timing if is_timed else Timing(0, 0)
            digest = pick.family.source_digest(self.device)
            records.append(Record(pick.family.name, pick.config, 1e3 * timing.seconds, timing.spread, digest))
        return records

    def take_unsaved(self) -> list[Trial]:
        picks, self.unsaved = [pick for pick in dict.fromkeys(self.unsaved) if pick not in self.doubted], []
        return [
            Trial(
                pick.family.name,
                pick.config,
                self.costs[pick] if self.costs[pick] < math.inf else None,
                self.failures.get(pick, ""),
                pick.family.source_digest(self.device),
            )
            for pick in picks
        ]


Tasks = Mapping[str, Mapping[Problem, Task]]
"""By backend."""
