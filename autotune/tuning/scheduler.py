"""Spends the search's time where it is expected to gain most."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence

from autotune.backends.backend import backend_of
from autotune.backends.device import CPU
from autotune.families import Config, Pick
from autotune.selection.lookup import Knowledge, adapt
from autotune.selection.similarity import distance
from autotune.tuning.budget import OutOfTimeError
from autotune.tuning.family_search import FamilySearch
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.settings import Settings
from autotune.tuning.task import Task

LEADER_SHARE = 2  # the backend that is ahead gets this many seconds for each second of the other
NEAR_ROOF = 0.95
NEGLIGIBLE = 1e-4  # of the model's time, for a budget of two minutes
LEAST_GAIN = 3e-3  # of a problem's own time: less than can be measured
RELATIVES = 2


class Scheduler:
    def __init__(
        self, measurer: Measurer, tasks: Sequence[Task], knowledge: Knowledge, settings: Settings, peak: float
    ) -> None:
        self._measurer, self._tasks, self._knowledge = measurer, tasks, knowledge
        self._settings, self._peak = settings, peak
        self._searches: dict[Task, list[FamilySearch]] = {}
        self._spent: defaultdict[str, float] = defaultdict(float)
        self._kernel_seconds = {task.backend: backend_of(task.device).trial_seconds for task in tasks}
        """What one more kernel costs a round, on one compiler."""
        self._stored_hints: dict[FamilySearch, list[Config]] = {}

    def run(self, time_left: Callable[[], float], after_round: Callable[[], None]) -> bool:
        """Search while there is time. Returns whether it stopped because nothing was left to gain."""
        clock, backends = self._measurer.clock, list(self._kernel_seconds)
        patience, converged = 120 / max(clock.allowed, 120), True
        while backends:
            totals = {b: sum(t.total_seconds for t in self._tasks if t.backend == b and t.winner) for b in backends}
            leader = min(backends, key=totals.__getitem__)
            backend = min(backends, key=lambda b: self._spent[b] / (LEADER_SHARE if b == leader else 1))
            affordable = int(time_left() / self._kernel_seconds[backend] / 1.5)
            if affordable < 1:
                backends.remove(backend)
                converged = False
                continue
            started = clock.elapsed
            # The first round runs whatever it may gain: a larger budget was asked for in order to go on.
            least = patience * bool(self._spent[backend])
            try:
                with self._measurer.within(time_left() + 0.03 * clock.allowed):
                    kernels = self._round(backend, affordable, totals[backend], least)
            except OutOfTimeError:
                return False
            finally:
                after_round()
            self._spent[backend] += clock.elapsed - started
            if kernels is None:
                backends.remove(backend)
            elif kernels:
                each = (clock.elapsed - started) / kernels
                self._kernel_seconds[backend] = (self._kernel_seconds[backend] + each) / 2
        return converged

    def expected_gain(self, task: Task) -> float:
        """The share of its time that a few more trials are expected to save."""
        return max((min(search.expected_gain(), self._room(search)) for search in self._searches_of(task)), default=0)

    def _searches_of(self, task: Task) -> list[FamilySearch]:
        if task not in self._searches:
            searches = [FamilySearch(task, family, self._settings) for family in task.families]
            self._searches[task] = [search for search in searches if search.size]
            for search in self._searches[task]:
                search.update()
        return self._searches[task]

    def _room(self, search: FamilySearch) -> float:
        """The share of its time that a task would save at the multiply-add peak. Winograd can pass that peak."""
        task = search.task
        if task.backend != CPU or not search.family.does_every_multiplication:
            return 1
        return 1 - task.problem.flops / (NEAR_ROOF * self._peak * self._measurer.machine.cpu.threads * task.seconds)

    def _rate(self, task: Task, gain: float) -> float:
        """Seconds saved in each run of the model, for each second of tuning."""
        return task.total_seconds * gain / (self._kernel_seconds[task.backend] + 30 * task.seconds)

    def _choose(self, tasks: Sequence[Task], slots: int, total: float, least: float) -> dict[FamilySearch, int]:
        """How many new kernels each search gets."""
        offers: list[tuple[float, int, FamilySearch]] = []
        # A task's spaces are enumerated only once it could be among the best.
        for task in sorted(tasks, key=lambda task: -self._rate(task, 1)):
            if len(offers) >= slots and self._rate(task, 0.2) < -heapq.nsmallest(slots, offers)[-1][0]:
                break
            gains = {search: min(search.expected_gain(), self._room(search)) for search in self._searches_of(task)}
            floor = least * max(LEAST_GAIN, NEGLIGIBLE * total / task.total_seconds)
            worthy = {search: gain for search, gain in gains.items() if gain > floor}
            if not worthy and not task.is_searched:  # every problem gets a turn, however little it promises
                worthy = dict.fromkeys(
                    heapq.nlargest(1, filter(FamilySearch.expected_gain, gains), gains.__getitem__), LEAST_GAIN
                )
                task.had_turn = not worthy
            task.is_settled = not worthy
            for search, gain in worthy.items():
                heapq.heappush(offers, (-self._rate(task, gain), len(offers), search))
        chosen: defaultdict[FamilySearch, int] = defaultdict(int)
        for _ in range(slots if offers else 0):
            rate, order, search = offers[0]
            chosen[search] += 1
            # A second kernel shares the first one's race, but is drawn without knowing its result.
            heapq.heapreplace(offers, (rate * (0.9 if chosen[search] == 1 else 0.5), order, search))
        return chosen

    def _round(self, backend: str, affordable: int, total: float, least: float) -> int | None:
        """One batch. Returns how many kernels each compiler built, or None if no task is worth another."""
        measurer = self._measurer
        tasks = [task for task in self._tasks if task.backend == backend and task.winner and task.is_open]
        with measurer.clock.phase("searching"):
            chosen: dict[FamilySearch, int] = {}
            if backend == CPU:
                compilers = min(measurer.compilers, 8)
                chosen = self._choose(tasks, compilers * min(affordable, 5), total, least)
            else:
                compilers = len(measurer.workers)
                for worker in range(compilers):
                    own = [task for task in tasks if task.worker == worker]
                    chosen |= self._choose(own, min(affordable, 6), total, least)
            if not chosen:
                return None
            # Where a driver compiles at launch, a new work-group size is not free, though it needs no rebuild.
            launches = 1 if backend_of(tasks[0].device).compiles_at_launch(tasks[0].device) else 3
            entries: list[tuple[Task, Pick]] = []
            for search, count in chosen.items():
                relatives = self._relatives(search)
                search.open([other.results() for other in relatives if len(other.results()) > 3])
                picks = search.new_launches(launches) if search.kernels_tried else []
                picks += search.new_kernels(count, self._hints(search, relatives))
                entries += [(search.task, pick) for pick in picks]
        measurer.measure(entries)
        for task, _ in entries:
            task.had_turn = True
        with measurer.clock.phase("searching"):
            for search in chosen:
                search.update()
        return -(-sum(chosen.values()) // compilers)

    def _relatives(self, search: FamilySearch) -> list[FamilySearch]:
        """The same family's searches on the most similar problems of this run."""
        others = [
            other
            for task, searches in self._searches.items()
            for other in searches
            if other.family is search.family and other is not search and other.kernels_tried > 2
            if task.problem.op == search.task.problem.op
        ]
        return heapq.nsmallest(RELATIVES, others, key=lambda other: distance(search.task.problem, other.task.problem))

    def _hints(self, search: FamilySearch, relatives: Sequence[FamilySearch]) -> list[Config]:
        """The winners of this problem before a change of source, of similar ones, and of this one on other devices."""
        task, knowledge = search.task, self._knowledge
        if search not in self._stored_hints:
            picks = [known.pick for known in knowledge.stored(task.problem, task.device) if known.origin == "stale"]
            for origin in ("near-shape", "near-device"):
                neighbours = knowledge.neighbours(task.problem, task.device, origin)
                if records := [record for _, record in neighbours if record.family == search.family.name]:
                    picks += filter(None, [adapt(task.problem, task.device, records)])
            self._stored_hints[search] = [pick.config for pick in picks if pick.family is search.family]
        winners = [other.task.winner for other in relatives]
        valid = (
            search.family.pick(task.problem, task.device, w.config) for w in winners if w and w.family is search.family
        )
        return [*self._stored_hints[search], *(pick.config for pick in valid if pick)]
