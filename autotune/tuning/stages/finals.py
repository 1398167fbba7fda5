"""The end of a tune: from the tasks' winners to the plans that are measured to be fastest."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autotune.backends.device import CPU, OPENCL
from autotune.cache import TransferCosts
from autotune.errors import CheckError
from autotune.families import Pick
from autotune.families.fallback import FALLBACK
from autotune.ops import Problem
from autotune.planning import placement
from autotune.planning.plan import Planned
from autotune.planning.planner import cost_tables
from autotune.tuning.measure.harness import SAMPLE_SECONDS
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.whole_model import Contender, WholeModel
from autotune.tuning.race import TIE, beats, paired_ratio
from autotune.tuning.stages.threads import with_fewer_threads
from autotune.tuning.task import Task

PLAYOFF_ROUNDS = 7
MODEL_ROUNDS = 81
FLUSH_PERIODS = (0, 4, 16)
TOLERANCE = 1e-4  # or a few times the error of the best plan, where the model itself loses more in fp32

Fit = Callable[[Planned], Planned]
"""Brings a plan within the memory limit and the tolerance."""
Tasks = Mapping[str, Mapping[Problem, Task]]


@dataclass(frozen=True)
class Outcome:
    plans: dict[str, Contender]
    """The winner under each placement: `auto`, and each single backend."""
    latency_ms: dict[str, float]


def with_picks(base: Planned, picks: Sequence[Pick], flush_period: int = 0) -> Planned:
    decisions = replace(base.decisions, picks=tuple(picks), reasons=("exact",) * len(picks), flush_period=flush_period)
    return replace(base, decisions=decisions)


def playoff_seconds(task: Task) -> float:
    sample = max(task.seconds, SAMPLE_SECONDS[task.backend])
    return 0.01 + 2.5 * PLAYOFF_ROUNDS * 4 * (sample + task.seconds)


class Finals:
    """Each optional step looks at the clock first; only the last, the end-to-end check, always runs."""

    def __init__(
        self, measurer: Measurer, whole: WholeModel, base: Planned, tasks: Tasks, link: TransferCosts | None
    ) -> None:
        self._measurer, self._whole, self._base, self._tasks, self._link = measurer, whole, base, tasks, link

    def settle_layers(self, reserve: float) -> None:
        """Time each task's finalists with the default, the largest tasks first."""
        measurer = self._measurer
        tasks = [task for tasks in self._tasks.values() for task in tasks.values() if task.winner]
        for task in sorted(tasks, key=lambda task: -task.total_seconds):
            if measurer.clock.left - reserve > playoff_seconds(task):
                built = [pick for pick, cost in task.costs.items() if cost < math.inf and pick in task.verified]
                picks = task.finalists(built) + [task.default] * (task.default in built)
                measurer.playoff(task, list(dict.fromkeys(picks)), PLAYOFF_ROUNDS)

    def _winner(self, backend: str, problem: Problem) -> Pick | None:
        return FALLBACK if problem.falls_back else self._tasks[backend][problem].winner

    def winners(self, backend: str) -> Planned | None:
        picks = [self._winner(backend, layer.problem) for layer in self._base.network.layers]
        return with_picks(self._base, list(filter(None, picks))) if all(picks) else None

    def confirm_in_model(self, seconds: float) -> None:
        """Alone, a layer finds its input in every core's cache. In the model another core may just have written it,
        so the close calls are timed again there: plan k runs each problem's k-th finalist."""
        tasks, network = self._tasks[CPU], self._base.network
        fields = {
            problem: _close_calls(tasks[problem]) if problem in tasks else [FALLBACK] for problem in network.distinct
        }
        ranks = range(max(map(len, fields.values()), default=0))
        if len(ranks) < 2 or not any(isinstance(s, int) for layer in network.layers for s in layer.sources):
            return
        picks = {
            problem: [field[rank if rank < len(field) else 0] for rank in ranks] for problem, field in fields.items()
        }
        plans = [with_picks(self._base, [picks[layer.problem][rank] for layer in network.layers]) for rank in ranks]
        contenders = self._whole.enter(plans)
        if any(contender.error == math.inf for contender in contenders):
            return
        samples = self._whole.profile(contenders, self._whole.rounds_within(contenders, seconds, MODEL_ROUNDS))
        for problem, layers in network.distinct.items():
            times = samples[:, :, layers].sum(axis=2)
            ratios = [paired_ratio(times[:, rank], times[:, 0]) for rank in range(len(fields[problem]))]
            best = min(range(len(ratios)), key=lambda rank: ratios[rank].median)
            if best and beats(times[:, best], times[:, 0]):
                tasks[problem].crown(fields[problem][best])

    def mixed(self) -> Planned | None:
        """The placement that the measured costs favour."""
        if not self._link or len(self._tasks) < 2:
            return None
        problems, on_cpu, beside = [layer.problem for layer in self._base.network.layers], *self._tasks.values()
        host = [0 if problem.falls_back else 1e3 * on_cpu[problem].seconds for problem in problems]
        device = [math.inf if problem.falls_back else 1e3 * beside[problem].seconds for problem in problems]
        on_device = placement.solve(cost_tables(self._base.network, host, device, self._link))
        picks = [self._winner(list(self._tasks)[there], p) for p, there in zip(problems, on_device, strict=True)]
        return with_picks(self._base, list(filter(None, picks))) if any(on_device) else None

    def decide(
        self, untuned: Planned, earlier: Mapping[str, Sequence[Planned]], fit: Fit, tolerance: float | None = None
    ) -> Outcome:
        """Time the plans end to end. In each field the first is the incumbent, which a tie keeps."""
        whole, clock, first = self._whole, self._measurer.clock, next(iter(self._tasks))
        fields = {side: [*earlier.get(side, ()), *filter(None, [self.winners(side)])] for side in self._tasks}
        fields[first].append(untuned)
        fields["auto"] = [*earlier.get("auto", ()), *filter(None, [self.mixed()])]
        entered = {side: whole.enter(list(map(fit, field))) for side, field in fields.items()}
        baseline = whole.enter([untuned])[0]
        least = min(contender.error for field in entered.values() for contender in field)
        if least == math.inf:
            raise CheckError("no plan of the whole model could be built and run; check the compiler and the driver")
        allowed = max(TOLERANCE, 3 * least) if tolerance is None else max(tolerance, least)
        entered = {s: [e for e in field if e.error <= allowed] for s, field in entered.items()}
        whole.keep([baseline, *(contender for field in entered.values() for contender in field)])
        plans = {side: self._best(entered[side], clock.left / 3) for side in self._tasks if entered[side]}
        whole.keep([baseline, *plans.values(), *entered["auto"]])
        if CPU in plans and whole.interval:  # a thread that has gone to sleep may cost more than it gives
            fewer = whole.enter([fit(planned) for planned in with_fewer_threads(plans[CPU].planned).values()])
            plans[CPU] = self._best([plans[CPU], *(e for e in fewer if e.error <= allowed)], clock.left / 3)
        if OPENCL in plans and clock.left > 1:
            best = plans[OPENCL].planned
            variants = [with_picks(best, best.decisions.picks, flush_period=period) for period in FLUSH_PERIODS]
            plans[OPENCL] = self._best([plans[OPENCL], *whole.enter(variants)], clock.left / 5)
        plans["auto"] = self._best(
            [*entered["auto"][: len(earlier.get("auto", ()))], *plans.values(), *entered["auto"]], clock.left / 3
        )

        times = self._fresh_times([plans["auto"], baseline, *plans.values()])
        # A new plan that these samples do not bear out gives way. A stored one has proved itself before.
        if baseline in entered[first] and not earlier.get(first) and times[baseline] < times[plans[first]]:
            plans[first] = baseline
        if not earlier.get("auto"):
            plans["auto"] = min(plans.values(), key=times.__getitem__)
        shown = {"tuned": plans["auto"], "untuned": baseline} | {s: plans[s] for s in self._tasks if s in plans}
        return Outcome(plans, {name: times[contender] for name, contender in shown.items() if contender in times})

    def _fresh_times(self, contenders: Sequence[Contender]) -> dict[Contender, float]:
        """Milliseconds, each through its paired ratio to the first, so that they can be compared."""
        field = [contender for contender in dict.fromkeys(contenders) if contender.error < math.inf]
        samples = self._whole.time(
            field, self._whole.rounds_within(field, 0.7 * self._measurer.clock.left, MODEL_ROUNDS)
        )
        anchor = 1e3 * float(np.median(samples[:, 0]))
        return {
            contender: anchor * paired_ratio(samples[:, i], samples[:, 0]).median for i, contender in enumerate(field)
        }

    def _best(self, field: Sequence[Contender], seconds: float) -> Contender:
        field = [contender for contender in dict.fromkeys(field) if contender.error < math.inf]
        if len(field) == 1:
            return field[0]
        return choose_plan(self._whole, field, self._whole.rounds_within(field, seconds / 2, MODEL_ROUNDS))


def choose_plan(whole: WholeModel, field: Sequence[Contender], rounds: int) -> Contender:
    """The first, unless another leads and then beats it again on fresh samples."""
    samples = whole.time(field, rounds)
    ratios = [paired_ratio(samples[:, index], samples[:, 0]).median for index in range(len(field))]
    if min(ratios) > 1 - TIE:
        return field[0]
    leader = field[int(np.argmin(ratios))]
    return leader if beats(*whole.time([leader, field[0]], max(rounds, 7)).T) else field[0]


def _close_calls(task: Task) -> list[Pick]:
    assert task.winner
    near = [pick for pick, timing in task.timings.items() if timing.seconds < 1.3 * task.seconds]
    return list(dict.fromkeys([task.winner, *near]))[:4]
