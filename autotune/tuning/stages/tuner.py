"""One run of tuning: a baseline, the search, and the finals, with every result saved as it comes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from autotune.backends.device import CPU, OPENCL
from autotune.backends.machine import Machine
from autotune.cache.records import now
from autotune.custom.loading import copies_of
from autotune.errors import CheckError
from autotune.families import Pick
from autotune.graph.outline import to_outline
from autotune.graph.rewrites import BANDS, OPTIONAL
from autotune.ops import Problem
from autotune.planning.footprint import fit_memory
from autotune.planning.plan import Planned
from autotune.planning.planner import has_own_memory, stored_plan, usually_declined, with_pins
from autotune.runtime.builder import Builder
from autotune.tuning.added import failure_of
from autotune.tuning.budget import Clock
from autotune.tuning.lone import LoneModel
from autotune.tuning.measure.expected import Sample
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.report import Progress, Report
from autotune.tuning.request import Request
from autotune.tuning.scheduler import Scheduler
from autotune.tuning.stages.baseline import cold_floats, default_plan, make_tasks, measure_baseline
from autotune.tuning.stages.fallback_shares import fallback_shares
from autotune.tuning.stages.finals import Finals, Outcome, choose_plan
from autotune.tuning.stages.history import extended
from autotune.tuning.stages.losses import Answers, left_out_answers, losses, measure_answers
from autotune.tuning.stages.opening import probe_machine
from autotune.tuning.stages.reserve import Reserve
from autotune.tuning.stages.summary import report_of
from autotune.tuning.stages.tolerance import Tolerance
from autotune.tuning.task import Task

LOSSES_SHARE = 0.04  # of the search's time


class Tuner:
    def __init__(self, request: Request, clock: Clock, progress: Progress) -> None:
        self._request, self._clock, self._progress = request, clock, progress
        cold = cold_floats(request.model, request.machine)
        builder = Builder(request.machine, request.sources)
        self._measurer = Measurer(request.machine.core_sets()[0], builder, clock, cold, self._note)
        self._tasks: dict[str, dict[Problem, Task]] = {}
        self._notes: list[str] = []
        self._tolerance: Tolerance
        self._stage = "checking the defaults"
        self.history = request.job.history

    @property
    def _all_tasks(self) -> list[Task]:
        return [task for tasks in self._tasks.values() for task in tasks.values()]

    def run(self, samples: Sequence[Sample]) -> Report:
        try:
            self._tolerance = Tolerance(self._request, samples, self._clock)
            return self._run(WholeModel(self._measurer, samples, self._request.job.interval_ms / 1e3))
        finally:
            self._measurer.close()
            self._save()

    def _run(self, whole: WholeModel) -> Report:
        request, clock, measurer = self._request, self._clock, self._measurer
        self._save()
        untuned = self._defaults(usually_declined(measurer.machine), measurer.machine)
        self._fit(untuned)  # a limit that no plan can meet is refused before the search
        peak, link = probe_machine(measurer, request, untuned)
        if any(problem.falls_back for problem in untuned.network.distinct):
            whole.enter([untuned])  # importing the other framework takes seconds, which the finals do not have
            whole.keep([])
        earlier = {side: self._earlier(side) for side in (*request.backends, "auto")}
        base = self._given_form() or next((plans[0] for plans in earlier.values() if plans), None)
        base = base or self._best_form(untuned, whole)
        measurer.use_cores(base.machine)
        kernel_seconds = {backend: self._baseline(base, backend) for backend in request.backends}
        checked = measurer.trials
        if files := copies_of({pick.family for task in self._all_tasks for pick in task.verified}):
            request.store.save_binaries(files)

        reserve = Reserve.estimate(base, self._tasks, kernel_seconds, clock, whole.interval, measurer.seconds_per_byte)
        self._after_baseline(base, self._all_tasks, kernel_seconds, reserve)

        self._stage = "searching"
        converged, answers = (
            (True, self._stale_winners()) if request.repair else self._search(reserve, kernel_seconds, peak)
        )
        searched = measurer.trials > checked
        self._stage = "timing the finalists"
        self._save()
        finals = Finals(measurer, whole, base, self._tasks, link)
        finals.settle_layers(reserve.deciding + reserve.confirming)
        self._stage = "timing the whole model"
        self._save(self._all_tasks)
        for worker in measurer.workers[1:]:
            worker.stop()
        if reserve.confirming and clock.left > reserve.deciding + reserve.confirming / 2:
            finals.confirm_in_model(reserve.timing)
        untuned = self._without_failures(untuned)
        earlier = {side: list(map(self._without_failures, plans)) for side, plans in earlier.items()}
        outcome = finals.decide(
            untuned, earlier, lambda planned: self._tolerance.met(self._fit(planned), whole), request.tolerance
        )
        self._store(outcome, answers)
        if whole.overflows:
            self._note("on random input some outputs overflow fp32, so only the others were checked")
        if not searched and not converged:
            had = f"the {clock.allowed:.0f} s left of the budget" if request.job.spent_seconds else "the budget"
            verdict = "was too small to verify" if clock.left < 0 else "was only enough to verify"
            took = f"one kernel per layer and the whole model, which took {clock.elapsed:.1f} s"
            self._note(f"{had} {verdict} {took}; give a larger --budget to search")
        return replace(
            report_of(request, self._tasks, outcome),
            trials=measurer.trials,
            notes=self._notes,
            precision="fp16" if request.tolerance else "fp32",
            kept_in_fp32=self._tolerance.kept(outcome.plans.get(OPENCL, outcome.plans["auto"]).planned),
            fallback=fallback_shares(whole, outcome),
        )

    def _after_baseline(
        self, base: Planned, tasks: Sequence[Task], kernel_seconds: Mapping[str, float], reserve: Reserve
    ) -> None:
        """Where a fleet takes the search over."""

    def _search(self, reserve: Reserve, kernel_seconds: Mapping[str, float], peak: float) -> tuple[bool, Answers]:
        """Returns whether nothing was left to gain, and the answers that show what a borrowed pick loses."""
        request, clock, measurer, checked = self._request, self._clock, self._measurer, self._measurer.trials
        share = LOSSES_SHARE * max(clock.left - reserve.total, 0) / len(self._tasks)
        scheduler = Scheduler(measurer, self._all_tasks, request.knowledge, request.spaces, request.settings, peak)
        if converged := scheduler.run(lambda: clock.left - reserve.total - share * len(self._tasks), self._save):
            self._note("stopped before the budget: more trials are expected to gain nothing measurable")
        answers: list[tuple[Task, str, Pick]] = []
        for backend, tasks in self._tasks.items() if measurer.trials > checked else ():
            searched = [task for task in tasks.values() if task.winner and task.is_open and len(task.costs) > 1]
            answers += [(task, "default", task.default) for task in searched]
            if not request.spaces:  # a borrowed pick may lie outside them, and must not win
                left_out = left_out_answers(searched, request.knowledge, math.ceil(share / kernel_seconds[backend]))
                measure_answers(measurer, left_out, clock.left - reserve.total + 0.03 * clock.allowed)
                answers += left_out
        return converged, answers

    def _stale_winners(self) -> Answers:
        best = ((task, self._request.knowledge.best(task.problem, task.device)) for task in self._all_tasks)
        return [(task, known.origin, known.pick) for task, known in best if known.origin == "stale"]

    def _note(self, message: str) -> None:
        self._notes.append(message)
        self._progress.note(message)

    def _defaults(self, declined: tuple[str, ...], machine: Machine) -> Planned:
        network = self._request.model.network(declined)
        return self._tolerance.keeping_fp32(default_plan(network, declined, machine, self._request.backends[0]))

    def _fit(self, planned: Planned) -> Planned:
        """A plan is timed as it would be served: with the pins on its backends, and within the memory limit."""
        limit, sides = self._request.max_memory, {pick.backend for pick in planned.decisions.picks}
        planned = with_pins(planned, sides.pop() if len(sides) == 1 else "auto", self._request.knowledge)
        return fit_memory(planned, limit, self._request.knowledge) if limit else planned

    def _earlier(self, side: str) -> list[Planned]:
        request = self._request
        return list(filter(None, [stored_plan(request.model, request.machine, side, request.knowledge)]))

    def _given_form(self) -> Planned | None:
        form, options = self._request.form, {m.cpu.core_set: m for m in self._request.machine.core_sets()}
        return self._defaults(form.declined, options[form.cores]) if form else None

    def _best_form(self, untuned: Planned, whole: WholeModel) -> Planned:
        """The set of cores, and then each optional fusion, by timing the whole model with default kernels."""
        best, spent = untuned, self._clock.elapsed
        changes: list[Machine | str] = [*self._request.machine.core_sets()[1:], *OPTIONAL]
        for change in changes:
            declined, machine = best.decisions.declined, best.machine
            if isinstance(change, Machine):
                other = self._defaults(declined, change)
            elif (
                change == BANDS and change in declined and has_own_memory(machine)
            ):  # the device would have to run this form too
                continue
            else:
                other = self._defaults(tuple(sorted({*declined} ^ {change})), machine)
            same = other.machine == machine and other.network.distinct == best.network.distinct
            if not same and self._clock.left > (8 if isinstance(change, str) else 1) * spent:
                field = whole.enter([best, other], keep=True)
                if all(contender.error < math.inf for contender in field):
                    best = choose_plan(whole, field, whole.rounds_within(field, 0.01 * self._clock.allowed, 31)).planned
                whole.keep([])
        return best

    def _baseline(self, base: Planned, backend: str) -> float:
        """Verify and time one kernel for each problem. Returns the seconds that building a kernel takes."""
        request, measurer, device = self._request, self._measurer, base.machine.devices[backend]
        trials = {} if request.fresh else request.store.trials(device.key, device.core_set)
        tasks = make_tasks(
            request.model,
            base.network,
            device,
            len(measurer.workers) if backend == OPENCL else 1,
            base.decisions.in_fp32,
        )
        self._tasks[backend] = {task.problem: task for task in tasks}
        for task in tasks:
            task.invited = request.spaces.keys()
            task.resume(trials.get(task.problem.text, ()))
        started = self._clock.elapsed
        kernels = measure_baseline(measurer, tasks, request.knowledge, self._save, request.rivals)
        for task in tasks:
            self._judge_added(task)
        for task in (task for task in tasks if not task.winner):
            message = f"no {backend} kernel for {task.problem} works ({next(iter(task.failures.values()))})"
            if backend == request.backends[0]:
                raise CheckError(f"{message}; try another compiler or driver")
            self._note(f"{message}, so it stays on the CPU")
        # The floors are for kernels that were found on disk, and so took no time.
        if backend == CPU:
            return max(self._clock.phases["compiling"] / max(kernels, 1), 0.04)
        return max((self._clock.elapsed - started) / max(kernels, 1), 0.15 if backend == OPENCL else 0.01) * len(
            measurer.workers
        )

    def _judge_added(self, task: Task) -> None:
        """An added family that does not work ends the tune only if it was asked for, or if nothing else works."""
        for family in (family for family in task.families if family.added):
            if error := failure_of(task, family, self._measurer.broken):
                if family.key in task.invited or (not task.winner and task.backend == self._request.backends[0]):
                    raise error
                self._note(f"{family.key} is left out: {error}")

    def _without_failures(self, planned: Planned) -> Planned:
        """A pick that has failed alone is not run in a plan too, where it could hang or write anywhere."""
        pairs = zip(planned.network.layers, planned.decisions.picks, strict=True)
        tasks = ((self._tasks.get(pick.backend, {}).get(layer.problem), pick) for layer, pick in pairs)
        picks = tuple((task.winner if task and pick in task.failures else None) or pick for task, pick in tasks)
        return replace(planned, decisions=replace(planned.decisions, picks=picks))

    def _save(self, tasks: Sequence[Task] | None = None) -> None:
        request, changed = self._request, [task for task in self._all_tasks if task.unsaved]
        spent = request.job.spent_seconds + self._clock.elapsed
        self.history = extended(self.history, request.job, spent, self._measurer.trials, self._tasks)
        job = replace(request.job, spent_seconds=spent, finished_budget=None, history=self.history, date=now())
        with self._clock.phase("saving"):
            request.store.save(
                records={task.key: task.records() for task in tasks or changed if task.winner},
                trials=[(task.key, trial) for task in changed for trial in task.take_unsaved()],
                jobs={request.model.key(request.machine, request.placement): job},
            )
        self._progress.update(self._stage, self._clock.elapsed, self._clock.allowed, self._measurer.trials)

    def _store(self, outcome: Outcome, answers: Answers) -> None:
        """The plans, and the binaries that let them start with no compiler."""
        request, measurer = self._request, self._measurer
        sides = [side for side in outcome.plans if side != "auto" or len(request.backends) > 1]
        model = request.model
        request.store.save(
            records={task.key: task.records() for task in self._all_tasks if task.winner},
            plans={model.key(request.machine, side): outcome.plans[side].planned.stored() for side in sides},
            graphs={} if isinstance(model, LoneModel) else {model.digest: to_outline(model.graph)},
            losses=losses(answers),
        )
        kernels = [kernel for contender in outcome.plans.values() for kernel in contender.plan.kernels]
        request.store.save_binaries(measurer.binaries(kernels))
