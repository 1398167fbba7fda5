"""`autotune tune --scheduler`: admits workers, sends what the dispatcher decides, and keeps each model's account."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from autotune.backends.machine import Machine
from autotune.cache import Job, ModelKey
from autotune.cache.records import now
from autotune.errors import InputError
from autotune.fleet.cluster import Cluster
from autotune.fleet.dispatch import Dispatcher, Goal, Kind, Piece, Stage, WorkerState, kind_of
from autotune.fleet.guesses import KERNEL_SECONDS, likely_problems
from autotune.fleet.ledger import Ledger
from autotune.fleet.members import Member, release
from autotune.fleet.orders import Closed, Closing, Done, Failed, Message, Opening, Order, Saved
from autotune.fleet.outcome import FleetOutcome, Result, Stint, describe
from autotune.fleet.request import FleetRequest, Subject
from autotune.selection.lookup import Knowledge
from autotune.tuning.api import check_spaces, with_cautions
from autotune.tuning.jobs import NOTHING_TO_DO, REPAIRING, JobStatus
from autotune.tuning.report import Progress, Report
from autotune.tuning.stages.history import with_point

WAIT_SECONDS = 15.0  # for a first worker
WRITE_SECONDS = 1.0


@dataclass
class _Account:
    """Of a subject on a kind of machine."""

    subject: Subject
    machine: Machine
    status: JobStatus
    history: list[list[Any]]
    report: Report | None = None


class Campaign:
    def __init__(self, request: FleetRequest, cluster: Cluster, progress: Progress) -> None:
        self._request, self._cluster, self._progress = request, cluster, progress
        self._started = progress.started or cluster.now()
        self._ledger = Ledger(request.files, request.retune)
        self._dispatcher = Dispatcher(self._started, self._note)
        self._accounts: dict[Goal, _Account] = {}
        self._kinds: set[Kind] = set()
        self._drivers: dict[str, str] = {}
        self._seen: set[str] = set()
        self._workers: list[WorkerState] = []
        self._notes: dict[str, None] = {}
        self._phases: defaultdict[str, float] = defaultdict(float)
        self._next_write = 0.0

    @property
    def _elapsed(self) -> float:
        return self._cluster.now() - self._started

    def run(self) -> FleetOutcome:
        cluster, dispatcher = self._cluster, self._dispatcher
        self._await_workers()
        try:
            while dispatcher.stage is not Stage.OVER:
                for worker, seconds in dispatcher.assign(cluster.now()):
                    cluster.send(worker.address, self._order(worker, seconds))
                trials = sum(worker.trials for worker in self._workers)
                self._progress.update(dispatcher.stage.value, self._elapsed, dispatcher.ends - self._started, trials)
                if cluster.now() >= self._next_write:
                    self._write()
                for address, message in cluster.receive():
                    self._hear(address, message)
                self._call_roll()
        finally:
            self._write()
        return self._outcome()

    def _note(self, message: str) -> None:
        if message not in self._notes:
            self._notes[message] = None
            self._progress.note(message)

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
        self._call_roll()

    def _objection(self, member: Member) -> str:
        if member.release != release():
            return "runs another version of autotune, or other plug-ins"
        if not (machine := self._request.part_of(member.machine)):
            return f"has no {self._request.backend} device"
        for device in machine.devices.values():
            # The cache has one entry for both, and each would take the other's measurements for stale.
            if (usual := self._drivers.get(device.key, device.driver)) != device.driver:
                return f"has {device.driver}, where equal devices have {usual}"
        return ""

    def _call_roll(self) -> None:
        cluster, dispatcher, members = self._cluster, self._dispatcher, self._cluster.members()
        for address in self._seen - members.keys():
            if address in dispatcher.workers:
                cluster.recall(address)
                dispatcher.lose(address, cluster.now())
        new = [address for address in members if address not in self._seen]
        self._seen = set(members)
        drivers = {address: tuple(d.driver for d in members[address].machine.devices.values()) for address in new}
        votes, is_first = Counter(drivers.values()), not self._kinds
        admitted = [
            self._admit(address, members[address], is_first)
            for address in sorted(new, key=lambda a: -votes[drivers[a]])
        ]
        for worker in filter(None, admitted):
            self._workers.append(worker)
            dispatcher.join(worker, cluster.now())

    def _admit(self, address: str, member: Member, is_first: bool) -> WorkerState | None:
        objection, machine = self._objection(member), self._request.part_of(member.machine)
        is_late = not is_first and self._elapsed > (self._dispatcher.ends - self._started) / 2
        if not objection and machine and kind_of(machine) not in self._kinds and is_late:
            objection = "came too late for a new kind of device; the same command will tune it"
        if objection or not machine:
            self._note(f"{member.name} is left out: it {objection}")
            return None
        if kind_of(machine) not in self._kinds:
            self._kinds.add(kind_of(machine))
            self._drivers |= {device.key: device.driver for device in machine.devices.values()}
            self._ledger.admit(machine)
            for subject in self._request.subjects:
                self._add_goal(subject, machine)
        return WorkerState(address, replace(member, machine=machine))

    def _add_goal(self, subject: Subject, machine: Machine) -> None:
        request, settings, dispatcher = self._request, self._request.settings, self._dispatcher
        check_spaces(subject.model, machine, settings.spaces, "--spaces")
        on_noise = bool(settings.tolerance and not subject.samples)
        for note in with_cautions(subject.notes, machine, settings.placement, on_noise=on_noise):
            self._note(note)
        knowledge = Knowledge(self._ledger.contents, settings.shipped)
        status = JobStatus.of(
            subject.model,
            machine,
            settings.placement,
            knowledge,
            budget=request.budget,
            spaces=settings.spaces,
            limits=(settings.max_memory, subject.precise, settings.interval_ms),
            interval_ms=settings.interval_ms,
            retune=request.retune,
        )
        stage = Stage.OVER if status.is_done else Stage.CLOSING if status.repair else Stage.OPENING
        goal = Goal(f"{subject.name} on {describe(machine)}", kind_of(machine), stage)
        self._accounts[goal] = account = _Account(subject, machine, status, status.job.history)
        dispatcher.goals.append(goal)
        if status.is_done:
            account.report = status.stored_report(model=subject.name, cache=str(self._ledger.store.path))
            return
        dispatcher.ends = max(dispatcher.ends, self._started + status.seconds_left)
        if status.repair:
            self._note(REPAIRING)
            return
        dispatcher.pose(goal, likely_problems(subject.model, machine, settings, knowledge), KERNEL_SECONDS)
        if status.job.spent_seconds:
            self._note(f"going on from {status.job.spent_seconds:.0f} s of earlier tuning")

    # Orders and answers

    def _order(self, worker: WorkerState, seconds: float) -> Order:
        work, settings = worker.work, self._request.settings
        if isinstance(work, Piece):
            key, op = work.search.key, work.search.layer.problem.op
            searched = (piece.search for piece in self._dispatcher.pieces.values() if piece.lead.speed_up > 1)
            relatives = [other.key for other in searched if other.key[:2] == key[:2] and other.layer.problem.op == op]
            return Order(work.search, seconds, settings, *self._ledger.for_search(work.search, relatives))
        assert isinstance(work, Goal)
        subject, keys = self._accounts[work].subject, [piece.search.key for piece in work.pieces]
        excerpt = self._ledger.for_model(subject.model.digest, worker.places, keys)
        if work.stage is Stage.OPENING:
            return Order(Opening(subject.source, subject.samples), seconds, settings, *excerpt)
        form = work.opened.form if work.opened else None
        return Order(Closing(subject.source, subject.samples, form), seconds, settings, *excerpt)

    def _hear(self, address: str, message: Message) -> None:
        if isinstance(message, str):
            self._note(message)
        elif isinstance(message, Saved):
            worker = self._dispatcher.workers[address]
            self._ledger.enter(message.without(partial(self._dispatcher.is_overtaken, worker)))
        else:
            work = self._dispatcher.workers[address].work
            self._dispatcher.hear(address, message, self._cluster.now())
            for phase, seconds in message.phases.items() if isinstance(message, Done) else ():
                self._phases[phase] += seconds
            if isinstance(message, Closed) and isinstance(work, Goal):
                self._finish(work, message.report)

    # Accounts

    def _finish(self, goal: Goal, report: Report) -> None:
        account = self._accounts[goal]
        account.report = replace(
            report,
            model=account.subject.name,
            cache=str(self._ledger.store.path),
            trials=_trials(goal),
            failed=goal.failed + sum(piece.failed for piece in goal.pieces),
            seconds=self._elapsed,
        )
        self._ledger.write({account.status.key: account.status.finished(report, account.history, self._elapsed)})
        if not goal.converged and not any(piece.slices for piece in goal.pieces):
            self._note(f"there was only time to verify {goal.name}; give a larger --budget, or more workers, to search")

    def _write(self) -> None:
        jobs: dict[ModelKey, Job] = {}
        for goal, account in self._accounts.items():
            if goal.opened and goal.stage is not Stage.OVER:
                job = account.status.job
                spent = min(job.spent_seconds + self._elapsed, self._request.budget)
                if (shares := _shares_of_defaults(goal)) != (account.history[-1][2] if account.history else None):
                    account.history = with_point(account.history, job, spent, _trials(goal), shares)
                jobs[account.status.key] = replace(
                    job, spent_seconds=spent, finished_budget=None, history=account.history, date=now()
                )
        self._ledger.write(jobs)
        self._next_write = self._cluster.now() + WRITE_SECONDS

    def _outcome(self) -> FleetOutcome:
        if all(account.status.is_done for account in self._accounts.values()):
            self._note(NOTHING_TO_DO)
        elif all(goal.opened and goal.converged and isinstance(goal.outcome, Closed) for goal in self._accounts):
            self._note("stopped before the budget: more trials are expected to gain nothing measurable")
        works = [*self._dispatcher.goals, *self._dispatcher.pieces.values()]
        accounts = sorted(self._accounts.values(), key=lambda a: (a.subject.name, kind_of(a.machine)))
        return FleetOutcome(
            [Result(describe(account.machine), account.report) for account in accounts if account.report],
            {goal.name: goal.outcome for goal in self._accounts if isinstance(goal.outcome, Failed)},
            [
                Stint(h.member.name, describe(h.member.machine), h.orders, h.trials, h.busy_seconds)
                for h in self._workers
            ],
            sum(work.trials for work in works),
            sum(work.failed for work in works),
            self._elapsed,
            dict(self._phases),
            list(self._notes),
        )


def _trials(goal: Goal) -> int:
    return goal.trials + sum(piece.trials for piece in goal.pieces)


def _shares_of_defaults(goal: Goal) -> dict[str, float]:
    best, defaults = defaultdict[str, float](float), defaultdict[str, float](float)
    for piece, count in goal.pieces.items():
        best[piece.search.backend] += count * piece.lead.seconds
        defaults[piece.search.backend] += count * piece.lead.seconds * piece.lead.speed_up
    return {backend: round(best[backend] / total, 4) for backend, total in defaults.items() if total}
