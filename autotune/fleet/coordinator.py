"""`autotune tune --scheduler`: admits workers, sends what the dispatcher decides, and keeps each model's account."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from autotune.backends.backend import backend_named
from autotune.backends.machine import Machine
from autotune.cache import Contents, Job, ModelKey, Record
from autotune.errors import InputError
from autotune.fleet import parts
from autotune.fleet.cluster import Cluster
from autotune.fleet.dispatch import Dispatcher
from autotune.fleet.members import Member, release
from autotune.fleet.orders import (
    BaselineOrder,
    Done,
    Failed,
    LayersOrder,
    Message,
    Order,
    Problems,
    RefineDone,
    RefineOrder,
    SwapsOrder,
    WholeOrder,
    unsearched,
)
from autotune.fleet.outcome import FleetOutcome, Result, WorkerTotals, describe, just_stored
from autotune.fleet.request import FleetRequest, Subject
from autotune.fleet.shared_cache import Excerpt, SharedCache, with_winners
from autotune.fleet.work import Goal, Kind, Part, ProblemSearch, SearchShare, Stage, WorkerState, kind_of
from autotune.graph import sites
from autotune.graph.rewrites import OPTIONAL
from autotune.planning.coverage import coverage_of
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.planning.planner import stored_plan, usual_fusions
from autotune.selection.lookup import Knowledge
from autotune.tuning.api import with_cautions
from autotune.tuning.jobs import CONVERGED, NOTHING_TO_DO, JobStatus, shares_of_defaults, with_coverage
from autotune.tuning.report import Notes, Progress, Report
from autotune.tuning.results import Results
from autotune.tuning.samples import sample_cautions
from autotune.tuning.settings import Settings
from autotune.tuning.stages.baseline import cold_floats, make_tasks

WAIT_SECONDS = 15.0  # for a first worker
WRITE_SECONDS = 1.0
MOST_COPIED = 128 << 20  # bytes of weights: each worker with a part of the whole model gets them through the scheduler


@dataclass
class _Account:
    """Of a subject on a kind of machine."""

    subject: Subject
    machine: Machine
    status: JobStatus
    report: Report | None = None
    planned: Planned | None = None
    """What this tune has stored."""
    before_swaps: Excerpt | None = None
    """All the parts that time them get this one, so that they begin with one plan."""


class Coordinator:
    def __init__(self, request: FleetRequest, cluster: Cluster, progress: Progress) -> None:
        self._request, self._cluster, self._progress = request, cluster, Notes(progress)
        self._note = self._progress.note
        self._started = progress.started or cluster.now()
        self._cache = SharedCache(request.files, request.settings.retune)
        self._dispatcher = Dispatcher(self._started, self._note)
        self._accounts: dict[Goal, _Account] = {}
        self._unread: list[tuple[Goal, Subject, Machine]] = []
        self._kinds: set[Kind] = set()
        self._drivers: dict[str, str] = {}
        self._seen: set[str] = set()
        self._workers: list[WorkerState] = []
        self._phases: Any = Counter()
        self._next_write = 0.0

    @property
    def _elapsed(self) -> float:
        return self._cluster.now() - self._started

    def run(self) -> FleetOutcome:
        cluster, dispatcher = self._cluster, self._dispatcher
        self._await_workers()
        try:
            while dispatcher.stage is not Stage.OVER:
                if self._unread:
                    self._start_goal(*self._unread.pop(0))
                for worker, seconds in dispatcher.assign(cluster.now()):
                    cluster.send(worker.address, self._order(worker, seconds))
                trials = sum(worker.trials for worker in self._workers)
                self._progress.update(dispatcher.stage.value, self._elapsed, dispatcher.ends - self._started, trials)
                if cluster.now() >= self._next_write:
                    self._write()
                for address, message in cluster.receive(waits=not self._unread):
                    self._hear(address, message)
                self._update_members()
        finally:
            self._write()
        return self._outcome()

    # Workers

    def _await_workers(self) -> None:
        cluster = self._cluster
        ends = cluster.now() + WAIT_SECONDS
        while not (members := cluster.members()) or all(map(self._objection, members.values())):
            if cluster.now() > ends:
                remedy = f"start one with `autotune worker --scheduler {cluster}`"
                if members:
                    first = next(iter(members.values()))
                    raise InputError(f"no worker can take part ({first.name} {self._objection(first)}); {remedy}")
                others = f", only {cluster.strangers} of Dask's own" * bool(cluster.strangers)
                raise InputError(f"the scheduler at {cluster} has no workers{others}; {remedy}")
            cluster.receive()
        self._update_members()

    def _objection(self, member: Member) -> str:
        if member.release != release():
            return "runs another version of autotune, or other plug-ins"
        if not (machine := self._request.part_of(member.machine)):
            return f"has no {self._request.backend} device"
        for device in machine.devices.values():
            # The cache has one entry for both, and each would take the other's measurements for stale.
            if (usual := self._drivers.get(device.key, device.driver_build)) != device.driver_build:
                return f"has {device.driver_build}, where equal devices have {usual}"
        return ""

    def _update_members(self) -> None:
        cluster, dispatcher, members = self._cluster, self._dispatcher, self._cluster.members()
        for address in self._seen - members.keys():
            if address in dispatcher.workers:
                cluster.recall(address)
                dispatcher.lose(address, cluster.now())
        new = [address for address in members if address not in self._seen]
        self._seen = set(members)
        drivers = {address: tuple(d.driver_build for d in members[address].machine.devices.values()) for address in new}
        votes, is_first = Counter(drivers.values()), not self._kinds
        new.sort(key=lambda address: -votes[drivers[address]])
        admitted = [self._admit(address, members[address], is_first) for address in new]
        for worker in filter(None, admitted):
            self._workers.append(worker)
            dispatcher.join(worker, cluster.now())

    def _admit(self, address: str, member: Member, is_first: bool) -> WorkerState | None:
        objection, machine = self._objection(member), self._request.part_of(member.machine)
        is_late = not (is_first or self._unread) and self._elapsed > (self._dispatcher.ends - self._started) / 2
        if not objection and machine and kind_of(machine) not in self._kinds and is_late:
            objection = "came too late for a new kind of device; the same command will tune it"
        if objection or not machine:
            self._note(f"{member.name} is left out: it {objection}")
            return None
        if kind_of(machine) not in self._kinds:
            self._kinds.add(kind_of(machine))
            self._drivers |= {device.key: device.driver_build for device in machine.devices.values()}
            self._cache.open(machine)
            for subject in self._request.subjects:
                goal = Goal(f"{subject.name} on {describe(machine)}", kind_of(machine), Stage.READING)
                self._dispatcher.goals.append(goal)
                self._unread.append((goal, subject, machine))
            self._unread.sort(key=lambda entry: -entry[1].work)
        return WorkerState(address, replace(member, machine=machine))

    def _start_goal(self, goal: Goal, subject: Subject, machine: Machine) -> None:
        settings, dispatcher = self._request.settings, self._dispatcher
        started = (account.subject for other, account in self._accounts.items() if other.kind == goal.kind)
        if any(other.model.digest == subject.model.digest for other in started):
            dispatcher.goals.remove(goal)  # those that differ only in their weights have one plan
            return
        if goal.stage is Stage.OVER:  # its workers have left
            return
        settings.check_spaces(subject.model, machine)
        cautions = sample_cautions(settings.precision, len(subject.samples))
        for note in with_cautions(subject.notes, machine, settings.placement) + cautions:
            self._note(note)
        knowledge = Knowledge(self._cache.contents, settings.shipped)
        status = JobStatus.of(subject.model, machine, settings, knowledge, subject.values_digest)
        goal.stage = Stage.OVER if status.is_done else Stage.REFINE if status.repair else Stage.BASELINE
        self._accounts[goal] = account = _Account(subject, machine, status)
        if status.is_done:
            account.report = status.stored_report(model=subject.name, cache=str(self._cache.store.path))
            return
        dispatcher.allow(self._started + status.seconds_left, self._cluster.now())
        status.announce(self._progress)
        if not status.repair:
            kernel_seconds = {backend: backend_named(backend).trial_seconds for backend in machine.devices}
            dispatcher.pose(goal, likely_problems(subject.model, machine, settings, knowledge), kernel_seconds)
            goal.is_light, goal.usual = _copied_bytes(subject) <= MOST_COPIED, usual_fusions(machine)
            if goal.searches and goal.is_light:
                goal.unraced = fusion_kinds(subject.model, machine, settings, knowledge)

    # Orders and answers

    def _order(self, worker: WorkerState, seconds: float) -> Order:
        work, settings = worker.work, self._request.settings
        if isinstance(work, ProblemSearch | SearchShare):
            own = work.order if isinstance(work, ProblemSearch) else replace(work.search.order, share=work.share)
            key, op = own.key, own.layer.problem.op
            searched = (search.order for search in self._dispatcher.searches.values() if search.state.speed_up > 1)
            relatives = [other.key for other in searched if other.key[:2] == key[:2] and other.layer.problem.op == op]
            return Order(own, seconds, settings, *self._cache.for_search(key, relatives))
        assert isinstance(work, Goal | Part)
        goal = work.goal if isinstance(work, Part) else work
        if isinstance(work, Part) and work.searches:
            layers = LayersOrder([search.order for search in work.searches], work.stage is Stage.REFINE)
            excerpt = self._cache.for_problems([problem.key for problem in layers.problems])
            return Order(layers, seconds, settings, *excerpt, binaries=parts.binaries(goal, Stage.BASELINE))
        account, keys = self._accounts[goal], [search.order.key for search in goal.searches]
        subject, found = account.subject, goal.baseline
        excerpt = self._cache.for_model(subject.model.digest, worker.places, keys)
        whole: WholeOrder = BaselineOrder(subject.source, subject.samples)
        if isinstance(work, Part) and work.swaps and found:
            account.before_swaps = excerpt = account.before_swaps or excerpt
            whole = SwapsOrder(subject.source, subject.samples, found.form, work.swaps)
        elif goal.stage is Stage.REFINE:
            form, trade = (found.form, found.trade) if found else (None, {})
            whole = RefineOrder(subject.source, subject.samples, form, trade)
        (contents, trials), built = excerpt, parts.binaries(goal, Stage.BASELINE, Stage.REFINE)
        return Order(whole, seconds, settings, contents, trials, parts.delegated(work), built, subject.name_in_orders)

    def _hear(self, address: str, message: Message) -> None:
        if isinstance(message, str):
            self._note(message)
        elif isinstance(message, Results):
            is_old = partial(self._dispatcher.is_overtaken, worker := self._dispatcher.workers[address])
            records = {key: ranked for key, ranked in message.records.items() if not is_old(key)}
            if isinstance(worker.work, SearchShare):
                records = {key: _among_shares(worker.work, ranked) for key, ranked in records.items() if ranked}
            self._cache.add(replace(message, records=records, trials=[t for t in message.trials if not is_old(t[0])]))
        else:
            work = self._dispatcher.workers[address].work
            self._dispatcher.hear(address, message, self._cluster.now())
            if isinstance(message, Done):
                self._phases.update(message.phases)
            if isinstance(message, RefineDone) and isinstance(work, Goal):
                self._finish(work, message.report)

    # Accounts

    def _finish(self, goal: Goal, report: Report) -> None:
        account, placement = self._accounts[goal], self._request.settings.placement
        account.planned = just_stored(account.subject.model, account.machine, placement, self._cache.contents)
        account.report = replace(
            report,
            model=account.subject.name,
            cache=str(self._cache.store.path),
            trials=_trials(goal),
            failed=goal.failed + sum(search.failed for search in goal.searches),
            seconds=self._elapsed,
        )
        self._cache.write({account.status.key: account.status.finished(report, 0 if report.busy else self._elapsed)})
        if not goal.converged and not any(search.slices for search in goal.searches):
            self._note(f"there was only time to verify {goal.name}; give a larger --budget, or more workers, to search")

    def _write(self) -> None:
        jobs: dict[ModelKey, Job] = {}
        for goal, account in self._accounts.items():
            if goal.baseline and goal.stage is not Stage.OVER:
                timed = ((p.order.backend, n * p.state.seconds, p.state.speed_up) for p, n in goal.searches.items())
                shares = shares_of_defaults(timed)
                jobs[account.status.key] = account.status.unfinished(self._elapsed, _trials(goal), shares)
        self._cache.write(jobs)
        self._next_write = self._cluster.now() + WRITE_SECONDS

    def _covered(self, account: _Account, report: Report, contents: Contents) -> Report:
        model, settings = account.subject.model, self._request.settings
        if not account.planned:
            return with_coverage(report, model, account.machine, settings, contents)
        return replace(report, coverage=coverage_of(model, account.planned, Knowledge(contents, settings.shipped)))

    def _outcome(self) -> FleetOutcome:
        if all(account.status.is_done for account in self._accounts.values()):
            self._note(NOTHING_TO_DO)
        elif all(goal.baseline and goal.converged and isinstance(goal.outcome, RefineDone) for goal in self._accounts):
            self._note(CONVERGED)
        works = [*self._dispatcher.goals, *self._dispatcher.searches.values()]
        accounts = sorted(self._accounts.values(), key=lambda a: (a.subject.name, kind_of(a.machine)))
        contents = self._cache.read()
        return FleetOutcome(
            [Result(describe(a.machine), self._covered(a, a.report, contents)) for a in accounts if a.report],
            {goal.name: goal.outcome for goal in self._dispatcher.goals if isinstance(goal.outcome, Failed)},
            [
                WorkerTotals(w.member.name, describe(w.member.machine), w.orders, w.trials, w.busy_seconds)
                for w in self._workers
            ],
            sum(work.trials for work in works),
            sum(work.failed for work in works),
            self._elapsed,
            dict(self._phases),
            self._progress.given,
        )


def _trials(goal: Goal) -> int:
    return goal.trials + sum(search.trials for search in goal.searches)


def _among_shares(own: SearchShare, ranked: Sequence[Record]) -> list[Record]:
    own.winner = ranked[0]
    return with_winners(ranked, [share.winner for share in own.search.shares if share.winner])


def _copied_bytes(subject: Subject) -> int:
    is_named = isinstance(subject.source[0], str)
    return 0 if is_named else sum(value.nbytes for value in subject.model.graph.constants.values())


def likely_problems(model: Model, machine: Machine, settings: Settings, knowledge: Knowledge) -> Problems:
    """Those of the model's usual form. None where the baseline has more to decide: the cores, or what stays in fp32."""
    if settings.tolerance or len(machine.core_sets()) > 1:
        return []
    earlier = stored_plan(model, machine, settings.placement, knowledge)
    network = earlier.network if earlier else model.network(usual_fusions(machine))
    devices = [machine.devices[backend] for backend in settings.backends(machine)]
    tasks = [task for device in devices for task in make_tasks(model, network, device, 1) if task.count]
    return unsearched(tasks, cold_floats(model, machine))


def fusion_kinds(model: Model, machine: Machine, settings: Settings, knowledge: Knowledge) -> list[str]:
    """Those that have sites in the model, unless an earlier tune has chosen its form."""
    if stored_plan(model, machine, settings.placement, knowledge):
        return []
    found = {sites.kind_of(site.id) for site in model.network(usual_fusions(machine)).fusions}
    return [kind for kind in OPTIONAL if kind in found]
