"""Spends the search's time where it is expected to gain most."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from autotune.backends.backend import backend_of
from autotune.backends.device import CPU
from autotune.families import Config, Pick
from autotune.runtime.builder import KERNELS_PER_UNIT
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
RUNS = 15  # of a layer, to verify and race one candidate
LAUNCH_SECONDS = 0.004  # what a trial takes besides those runs and its kernel
FEWEST_LAUNCHES, MOST_LAUNCHES = 2, 9  # for each task in a sweep
READYING = 1.25  # a sweep takes this much longer than its trials, since it also readies the tasks
SWEEP_TASKS = 8  # between two saves
FIRST_SWEEP, LAST_SWEEP = 0.55, 0.15  # the most that each may take of the search's time
TURNS_SHARE = 0.25  # of the time: if a kernel for each task that has had none costs less, those go first


def _launch_seconds(task: Task) -> float:
    return LAUNCH_SECONDS + RUNS * task.seconds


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
        """Search while there is time. Returns whether it stopped because nothing was left to gain.

        Other launch parameters need no compiler, so every task tries some before the search for kernels, and more
        after it."""
        clock = self._measurer.clock
        tasks = [task for task in self._tasks if task.winner and task.is_open]
        tasks = [task for task in tasks if not backend_of(task.device).compiles_at_launch(task.device)]
        try:
            unsearched = [task for task in tasks if not task.is_searched]
            self._catch_up(unsearched, time_left, after_round)
            started, seconds = clock.elapsed, time_left()
            self._sweep(unsearched, lambda: time_left() - (1 - FIRST_SWEEP) * seconds, after_round)
            kept = min(clock.elapsed - started, LAST_SWEEP * seconds)
            if self._search_kernels(lambda: time_left() - kept, after_round):
                return True
            self._sweep([task for task in tasks if not task.is_settled], time_left, after_round)
        except OutOfTimeError:
            pass
        finally:
            if any(task.unsaved for task in self._tasks):
                after_round()
        return False

    def _catch_up(self, tasks: Sequence[Task], time_left: Callable[[], float], after_round: Callable[[], None]) -> None:
        """A task that has not started from its lowest estimate, as where that is outside the usual spaces, tries it
        before anything else: launches of a poor kernel would be wasted. Those with most to gain go first."""
        offers = []
        for task in (task for task in tasks if task.backend == CPU and time_left() > 0):
            favourites = [
                (*search.favourite, search) for search in self._searches_of(task) if search.family.has_estimate
            ]
            if favourites and task.winner and task.winner.family.has_estimate:
                estimate, pick, search = min(favourites, key=lambda favourite: favourite[0])
                gain = 1 - estimate / task.winner.estimate(task.problem, task.device)
                if gain > LEAST_GAIN and task.twin(pick) not in task.costs:
                    offers.append((gain * task.total_seconds, search, pick))
        offers.sort(key=lambda offer: -offer[0])
        batch = KERNELS_PER_UNIT * self._measurer.compilers
        for first in range(0, len(offers), batch):
            with self._measurer.within(time_left() + 0.03 * self._measurer.clock.allowed):
                if time_left() > 0:
                    self._measure({search: [pick] for _, search, pick in offers[first : first + batch]})
                    after_round()

    def _sweep(self, tasks: Sequence[Task], time_left: Callable[[], float], after_round: Callable[[], None]) -> None:
        """Launches for each task's leading kernel, the largest task first, and so few that all tasks may get some."""
        waiting, clock = sorted(tasks, key=lambda task: task.total_seconds), self._measurer.clock
        each = time_left() / (READYING * sum(map(_launch_seconds, tasks)) or 1)
        count = int(min(max(each, FEWEST_LAUNCHES), MOST_LAUNCHES))
        while waiting and (left := time_left()) > 0:
            chosen: dict[FamilySearch, list[Pick]] = {}
            with clock.phase("searching"):
                while waiting and len(chosen) < SWEEP_TASKS:
                    task = waiting.pop()
                    seconds = count * _launch_seconds(task)
                    own = (s for s in self._searches_of(task) if task.winner and s.family is task.winner.family)
                    if seconds < left and (search := next(own, None)) and search.kernels_tried:
                        self._open(search)
                        chosen[search], left = search.new_launches(count), left - seconds
            with self._measurer.within(time_left() + 0.03 * clock.allowed):
                self._measure(chosen)
            after_round()

    def _open(self, search: FamilySearch) -> list[FamilySearch]:
        """Returns its relatives."""
        relatives = self._relatives(search)
        search.open([other.results() for other in relatives if len(other.results()) > 3])
        return relatives

    def _measure(self, chosen: Mapping[FamilySearch, Sequence[Pick]]) -> None:
        self._measurer.measure([(search.task, pick) for search, picks in chosen.items() for pick in picks])
        with self._measurer.clock.phase("searching"):
            for search, picks in chosen.items():
                search.task.had_turn |= bool(picks)
                search.update()

    def _search_kernels(self, time_left: Callable[[], float], after_round: Callable[[], None]) -> bool:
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
            with self._measurer.within(time_left() + 0.03 * clock.allowed):
                kernels = self._round(backend, affordable, totals[backend], least)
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
        return task.total_seconds * gain / (self._kernel_seconds[task.backend] + RUNS * task.seconds)

    def _first_turn(self, task: Task) -> list[FamilySearch]:
        """Its most promising search, however little that is. None if there is nothing to try."""
        best = heapq.nlargest(
            1, filter(FamilySearch.expected_gain, self._searches_of(task)), FamilySearch.expected_gain
        )
        task.had_turn = not best
        return best

    def _choose(
        self, tasks: Sequence[Task], slots: int, total: float, least: float, all_get_turns: bool
    ) -> dict[FamilySearch, int]:
        """How many new kernels each search gets."""
        chosen: defaultdict[FamilySearch, int] = defaultdict(int)
        for task in [task for task in tasks if all_get_turns and not task.is_searched][:slots]:
            chosen.update(dict.fromkeys(self._first_turn(task), 1))
        slots -= len(chosen)
        offers: list[tuple[float, int, FamilySearch]] = []
        # A task's spaces are enumerated only once it could be among the best.
        for task in sorted(tasks, key=lambda task: -self._rate(task, 1)):
            if not slots or (len(offers) >= slots and self._rate(task, 0.2) < -heapq.nsmallest(slots, offers)[-1][0]):
                break
            gains = {search: min(search.expected_gain(), self._room(search)) for search in self._searches_of(task)}
            floor = least * max(LEAST_GAIN, NEGLIGIBLE * total / task.total_seconds)
            worthy = {search: gain for search, gain in gains.items() if gain > floor}
            if not worthy and not task.is_searched:
                worthy = dict.fromkeys(self._first_turn(task), LEAST_GAIN)
            task.is_settled = not worthy
            for search, gain in worthy.items():
                heapq.heappush(offers, (-self._rate(task, gain), len(offers), search))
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
        compilers = min(measurer.compilers, 8) if backend == CPU else len(measurer.workers)
        waiting = [task for task in tasks if not task.is_searched]
        fits = len(waiting) <= TURNS_SHARE * affordable * compilers
        with measurer.clock.phase("searching"):
            chosen: dict[FamilySearch, int] = {}
            if backend == CPU:
                chosen = self._choose(tasks, compilers * min(affordable, 5), total, least, fits)
            else:
                for worker in range(compilers):
                    own = [task for task in tasks if task.worker == worker]
                    chosen |= self._choose(own, min(affordable, 6), total, least, fits)
            if not chosen:
                return None
            # Where a driver compiles at launch, a new work-group size is not free, though it needs no rebuild.
            launches = 1 if backend_of(tasks[0].device).compiles_at_launch(tasks[0].device) else 3
            entries: dict[FamilySearch, list[Pick]] = {}
            for search, count in chosen.items():
                relatives = self._open(search)
                picks = search.new_launches(launches) if search.kernels_tried else []
                entries[search] = picks + search.new_kernels(count, self._hints(search, relatives))
        self._measure(entries)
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
