"""Which worker does what next, and for how long. It knows nothing of Dask, files or the wall clock.

A model on a kind of machine is a goal. One worker takes its baseline, every worker with the right device searches its
problems, a slice of time at once, and one worker refines it. Equal workers first take parts of that baseline and that
refining, and divide a search that proves long. Goals that pose the same problem share its search.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from autotune.backends.device import CPU
from autotune.cache import Key
from autotune.fleet import parts
from autotune.fleet.orders import (
    Answer,
    BaselineDone,
    Failed,
    LayersDone,
    MachineBusy,
    Problems,
    RefineDone,
    SearchDone,
)
from autotune.fleet.work import (
    LONGEST,
    SHARES,
    Goal,
    Kind,
    Part,
    ProblemSearch,
    SearchShare,
    Stage,
    Work,
    WorkerState,
    count_machines,
)
from autotune.tuning.scheduler import LEADER_SHARE, NEGLIGIBLE

HEAD_START = 0.25  # of the time left, that a slice may take while the cost of refining is not known
AMPLE = 3  # times what the searches may need: with so much time, their order no longer decides their results
DEATHS = {"problem": 2, "model": 3}  # of workers, before the work that they held is given up
FAILURES = 3  # of one order on different workers, or of one worker's searches in a row
ABSENCE_SECONDS = 15.0  # for which a goal waits when its last worker has gone
OVERTIME_SECONDS = 60.0  # past the budget, for which a machine that another tune holds is waited for

Places = Collection[tuple[str, str]]


@dataclass(frozen=True)
class _Queue:
    """The searches that wait for a kind of worker."""

    seconds: Mapping[ProblemSearch, float]
    """That each may have, the first to go first."""
    late: Collection[ProblemSearch]
    """Those that are divided unless a short slice ends them. Shares make trials that one search would not."""


class Dispatcher:
    def __init__(self, ends: float, note: Callable[[str], None]) -> None:
        self.ends, self._note = ends, note
        self.goals: list[Goal] = []
        self.searches: dict[Key, ProblemSearch] = {}
        self.workers: dict[str, WorkerState] = {}
        self._neighbours: dict[WorkerState, list[WorkerState]] = {}
        """Those that cannot work while a worker does, itself included."""
        self._least = NEGLIGIBLE

    @property
    def stage(self) -> Stage:
        return next(stage for stage in Stage if stage is Stage.OVER or any(g.stage is stage for g in self.goals))

    # Workers come and go

    def join(self, worker: WorkerState, now: float) -> None:
        self.workers[worker.address] = worker
        self._neighbours[worker] = [other for other in self.workers.values() if other.member.disturbs(worker.member)]
        for other in self._neighbours[worker][:-1]:
            self._neighbours[other].append(worker)
        self.allow(self.ends, now)

    def allow(self, ends: float, now: float) -> None:
        """As on one machine, a longer search looks for smaller gains."""
        self.ends = max(self.ends, ends)
        seconds = (self.ends - now) * count_machines(self.workers.values())
        self._least = min(self._least, NEGLIGIBLE * 120 / max(seconds, 120))

    def lose(self, address: str, now: float) -> None:
        worker = self._dismiss(address)
        work = self._take_back(worker, now)
        self._note(f"lost the worker {worker.member.name}" + (f" during {_title(work)}" if work else ""))
        if isinstance(work, Part):
            work.is_over = True
            parts.drop(work := work.goal)
        if work:
            work.deaths += 1
            if work.deaths >= DEATHS["model" if isinstance(work, Goal) else "problem"]:
                self._give_up(work, Failed(f"{work.deaths} workers died on it; see their logs, and their memory"))

    def _dismiss(self, address: str) -> WorkerState:
        worker = self.workers.pop(address)
        for other in self._neighbours.pop(worker):
            if other is not worker:
                self._neighbours[other].remove(worker)
        return worker

    def _take_back(self, worker: WorkerState, now: float) -> Work | None:
        """For a share, its search."""
        work, worker.work = worker.work, None
        if work:
            work.worker = None
            worker.busy_seconds += now - worker.since
        return work.search if isinstance(work, SearchShare) else work

    def _give_up(self, work: Work, why: Failed) -> None:
        if isinstance(work, Goal):
            work.stage, work.outcome = Stage.OVER, why
            parts.drop(work)
        elif isinstance(work, ProblemSearch):
            work.give_up()
            self._note(f"{_title(work)} is searched no further, and keeps its best so far: {why.message}")

    # Answers

    def hear(self, address: str, answer: Answer, now: float) -> None:
        worker = self.workers[address]
        given, work = worker.work, self._take_back(worker, now)
        assert isinstance(work, Goal | ProblemSearch | Part)
        if isinstance(answer, MachineBusy):
            self._note(f"{worker.member.name} waits for its machine, on which another tune is measuring")
            if now > self.ends + OVERTIME_SECONDS:
                self._set_aside(worker, "another worker keeps its machine")
        elif isinstance(answer, Failed):
            self._failed(worker, work, answer)
        else:
            worker.orders, worker.trials, worker.failures_in_a_row = worker.orders + 1, worker.trials + answer.trials, 0
            owner = work.goal if isinstance(work, Part) else work
            owner.trials, owner.failed = owner.trials + answer.trials, owner.failed + answer.failed
            if isinstance(owner, Goal) and not isinstance(answer, LayersDone):
                owner.read_by = worker
            if isinstance(work, Part):
                parts.take(work, answer, worker.member.host)
                if (part := parts.deciding(work.goal)) and part.baseline:
                    self._start_search(work.goal, part.baseline, part.host)
            elif isinstance(work, ProblemSearch) and isinstance(answer, SearchDone):
                work.state = given.after(answer.state) if isinstance(given, SearchShare) else answer.state
                work.slices, work.spent, work.answered = work.slices + 1, work.spent + now - worker.since, now
                work.timed_for = Stage.BASELINE
            elif isinstance(work, Goal) and isinstance(answer, BaselineDone):
                self._start_search(work, answer, worker.member.host)
            elif isinstance(work, Goal) and isinstance(answer, RefineDone):
                work.stage, work.outcome = Stage.OVER, answer

    def _set_aside(self, worker: WorkerState, why: str) -> None:
        self._dismiss(worker.address)
        self._note(f"the worker {worker.member.name} gets no more work: {why}")

    def _failed(self, worker: WorkerState, work: Goal | ProblemSearch | Part, why: Failed) -> None:
        worker.failures_in_a_row += isinstance(work, ProblemSearch)
        if why.device_down or worker.failures_in_a_row >= FAILURES:
            self._set_aside(worker, why.message)
            return
        if isinstance(work, Part):
            work.is_over = True
            parts.drop(work.goal)
            self._note(f"{_title(work)} failed on {worker.member.name}, and is left to one worker: {why.message}")
            return
        work.failed_on.add(worker.address)
        if len(work.failed_on) >= FAILURES or not any(map(work.suits, self.workers.values())):
            self._give_up(work, why)
        else:
            self._note(f"{_title(work)} failed on {worker.member.name}, and goes to another worker: {why.message}")

    def _start_search(self, goal: Goal, baseline: BaselineDone, host: str) -> None:
        baseline = parts.with_their_costs(goal, baseline)
        goal.stage, goal.baseline, goal.compiled_on = Stage.SEARCH, baseline, host
        self.pose(goal, baseline.problems, baseline.kernel_seconds)

    def pose(self, goal: Goal, problems: Problems, kernel_seconds: Mapping[str, float]) -> None:
        """A goal's problems: as its baseline found them, or before that as guessed, for workers that would be idle."""
        for search in goal.searches:
            del search.weights[goal]
        goal.searches, totals = {}, defaultdict[str, float](float)
        for order, count, state in problems:
            totals[order.backend] += count * state.seconds
        for order, count, state in problems:
            search = self.searches.setdefault(order.key, ProblemSearch(order, state, kernel_seconds[order.backend]))
            if goal.baseline and count and not (search.slices or search.deaths or search.failed_on):
                search.order, search.state, search.kernel_seconds = order, state, kernel_seconds[order.backend]
            behind = totals[order.backend] > min(totals.values())
            search.weights[goal] = count / max(totals[order.backend], 1e-9) / (LEADER_SHARE if behind else 1)
            goal.searches[search] = count
        goal.run_seconds = sum(totals.values())
        whole = goal.baseline.refine_seconds if goal.baseline else parts.REFINE_RUNS * goal.run_seconds
        goal.serial_seconds = whole + sum(search.retime_seconds for search in goal.searches)

    def is_overtaken(self, worker: WorkerState, key: Key) -> bool:
        """Whether another worker has gone on with this problem since the worker got its order."""
        search = self.searches.get(key)
        if not search or worker.work in (search, *search.shares):
            return False
        return search.is_taken or search.answered > worker.since

    # Orders

    def assign(self, now: float) -> list[tuple[WorkerState, float]]:
        """Gives work to the workers that are free. Returns them, each with the seconds that it has."""
        self._give_up_the_unattended(now)
        if not any(map(self._is_free, self.workers.values())):
            return []
        spans = self._refine_spans()
        time_left = {goal: self.ends - now - spans[goal.kind] for goal in self.goals if goal.stage is Stage.SEARCH}
        self._end_searches(time_left)
        time_left |= {goal: HEAD_START * (self.ends - now) for goal in self.goals if goal.stage is Stage.BASELINE}
        # Those that have worked least go first, so that workers on one machine take turns.
        workers, orders = sorted(self.workers.values(), key=lambda worker: worker.busy_seconds), []
        for goal in sorted(self.goals, key=lambda goal: (goal.stage is Stage.REFINE, -goal.serial_seconds)):
            orders += self._assign_goal(goal, workers, spans, now)
        queues: dict[Kind, _Queue] = {}
        for worker in filter(self._is_free, workers):
            if worker.kind not in queues:
                queues[worker.kind] = self._queue(time_left, worker.places)
            queue = queues[worker.kind]
            if search := next((one for one in queue.seconds if one.waiting and one.suits(worker)), None):
                if (is_late := search in queue.late) and search.slices and not search.shares:
                    search.divide()
                search.timed_for = search.timed_for and Stage.BASELINE  # its finalists may change
                seconds = self._slice(search, queue.seconds, is_late)
                orders.append(self._give(worker, search.waiting or search, seconds, now))
        return orders

    def _assign_goal(
        self, goal: Goal, workers: Sequence[WorkerState], spans: Mapping[Kind, float], now: float
    ) -> list[tuple[WorkerState, float]]:
        if goal.is_due:
            parts.offer(goal, *self._resources(goal.kind))
        orders = []
        for work in [goal] if goal.is_ready else [p for p in goal.parts if not (p.worker or p.is_over)]:
            if free := [worker for worker in workers if work.suits(worker) and self._is_free(worker)]:
                worker = max(free, key=lambda one: (one is goal.read_by, one.member.host == goal.compiled_on))
                seconds = self._whole_seconds(goal, now, spans)
                if isinstance(work, Part) and work.stage is Stage.REFINE:
                    span = parts.refine_span(goal, self._each(goal.kind))
                    seconds = max(seconds * work.seconds / span, seconds - span + work.seconds)  # with any slack
                orders.append(self._give(worker, work, seconds, now))
        return orders

    def _resources(self, kind: Kind) -> tuple[int, int]:
        """A kind's machines, and its unfinished goals."""
        machines = count_machines(worker for worker in self.workers.values() if worker.kind == kind)
        return machines, sum(goal.kind == kind and goal.stage is not Stage.OVER for goal in self.goals)

    def _each(self, kind: Kind) -> float:
        """The machines for each goal."""
        machines, goals = self._resources(kind)
        return machines / max(goals, 1)

    def _is_free(self, worker: WorkerState) -> bool:
        return not any(other.work for other in self._neighbours[worker])

    def _give(self, worker: WorkerState, work: Work, seconds: float, now: float) -> tuple[WorkerState, float]:
        worker.work, work.worker, worker.since = work, worker, now
        return worker, seconds

    def _give_up_the_unattended(self, now: float) -> None:
        for goal in self.goals:
            if not goal.attended or any(map(goal.suits, self.workers.values())):
                goal.attended = now
            elif goal.stage is not Stage.OVER and now - goal.attended > ABSENCE_SECONDS:
                self._give_up(goal, Failed("no worker is left for it; start one, and the same command resumes"))

    def _refine_spans(self) -> Mapping[Kind, float]:
        """How long refining each kind's goals would take, the longest first and each on the least loaded machine."""
        loads, spans = dict.fromkeys(self.workers.values(), 0.0), defaultdict[Kind, float](float)
        goals = (goal for goal in self.goals if goal.stage in (Stage.SEARCH, Stage.REFINE) and not goal.worker)
        each = {kind: self._each(kind) for kind in {goal.kind for goal in self.goals}}
        waiting = {goal: parts.refine_span(goal, each[goal.kind]) for goal in goals}
        for goal in sorted(waiting, key=waiting.__getitem__, reverse=True):
            if worker := min(filter(goal.suits, loads), key=loads.__getitem__, default=None):
                for other in self._neighbours[worker]:
                    loads[other] += waiting[goal]
        for worker, load in loads.items():
            spans[worker.kind] = max(spans[worker.kind], load)
        return spans

    def _is_promising(self, search: ProblemSearch) -> bool:
        return search.promise > self._least and any(map(search.suits, self.workers.values()))

    def _end_searches(self, time_left: Mapping[Goal, float]) -> None:
        for goal, seconds in time_left.items():
            if not any(map(goal.suits, self.workers.values())):
                continue
            if not any(search.shortest <= seconds and self._is_promising(search) for search in goal.searches):
                goal.stage, goal.converged = Stage.REFINE, not any(map(self._is_promising, goal.searches))

    def _queue(self, time_left: Mapping[Goal, float], places: Places) -> _Queue:
        """A search that a goal's refining waits for is not in it."""
        refining = (goal for goal in self.goals if goal.stage is Stage.REFINE and not goal.worker)
        awaited, found, rates, after = {search for goal in refining for search in goal.searches}, {}, {}, {}
        each = {kind: self._each(kind) for kind in {goal.kind for goal in time_left}}
        tails = {goal: parts.tail_seconds(goal, each[goal.kind]) for goal in time_left}
        for key, search in self.searches.items():
            is_open = search.state.gain and key[:2] in places and search.waiting and search not in awaited
            if is_open and (promise := search.promise) > self._least:
                goals = search.weights.keys() & time_left.keys()
                if (seconds := min(map(time_left.__getitem__, goals))) >= search.shortest:
                    found[search], after[search] = seconds, max(map(tails.__getitem__, goals))
                    rates[search] = promise / (search.kernel_seconds + 30 * search.state.seconds)
        ranked, machines = sorted(found, key=rates.__getitem__, reverse=True), self._machines_with(places)
        running = (search for key, search in self.searches.items() if search.is_taken and key[:2] in places)
        needed = sum(search.most_seconds for search in {*found, *running}) / machines
        # With time for all, the longest path goes first: what may be left of a search, and the refining after it.
        if has_time := AMPLE * needed < min(found.values(), default=0):
            ranked.sort(key=lambda search: search.most_seconds + after[search], reverse=True)
        late = self._late(after, places) if machines > 1 and (has_time or len(found) < machines) else ()
        return _Queue({search: found[search] for search in ranked}, late)

    def _late(self, after: Mapping[ProblemSearch, float], places: Places) -> set[ProblemSearch]:
        """Those that, with the seconds of refining `after` them, would end when the rest of the work has long been
        done. Only on the CPU do the winners of a search's shares race again."""
        kinds = {worker.kind for worker in self.workers.values() if not worker.places.isdisjoint(places)}
        work = sum(parts.tail_seconds(g, 1) for g in self.goals if g.kind in kinds and g.stage is not Stage.OVER)
        work += sum(search.most_seconds for search in after)
        ends = work / self._machines_with(places) + min(after.values(), default=0)
        return {s for s, seconds in after.items() if s.order.backend == CPU and s.likely_seconds + seconds > ends}

    def _machines_with(self, places: Places) -> int:
        return count_machines(worker for worker in self.workers.values() if not worker.places.isdisjoint(places))

    def _slice(self, search: ProblemSearch, searches: Mapping[ProblemSearch, float], is_late: bool) -> float:
        """Long slices waste less on starting; short ones reach more problems. The last takes all that is left."""
        left = searches[search]
        fair = left * self._machines_with([search.order.key[:2]]) / (2 * len(searches))
        longest = (
            LONGEST * search.kernel_seconds / (SHARES if is_late or search.shares else 1)
        )  # shares meet only between slices
        seconds = max(min(fair, longest), search.shortest)
        return left if left < seconds + search.shortest else seconds

    def _whole_seconds(self, goal: Goal, now: float, spans: Mapping[Kind, float]) -> float:
        """Refining gets its share of what is left. A baseline paces itself by its goal's share of the whole tune."""
        left = max(self.ends - now, 0)
        if goal.stage is Stage.REFINE:
            span = goal.refine_seconds if goal.is_ready else parts.refine_span(goal, self._each(goal.kind))
            share = left * min(span / max(spans[goal.kind], 1e-9), 1)
            return min(share, 1.5 * span) if goal.baseline else share
        rivals = Counter(g.kind for g in self.goals if g.stage is not Stage.OVER)
        workers = [worker for worker in self.workers.values() if worker.kind == goal.kind]
        sharing = {other.kind for worker in workers for other in self._neighbours[worker]}
        return left * min(count_machines(workers) / sum(rivals[kind] for kind in sharing), 1)


def _title(work: Work) -> str:
    if isinstance(work, Part):
        return f"a part of {work.goal.name}"
    return work.name if isinstance(work, Goal) else work.order.key.problem if isinstance(work, ProblemSearch) else ""
