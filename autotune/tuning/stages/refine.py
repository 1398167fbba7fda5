"""The third stage: from the tasks' winners to the plans that are measured to be fastest.

Each optional step looks at the clock first; only the last, the end-to-end check, always runs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from autotune.backends.backend import backend_named
from autotune.backends.device import CPU
from autotune.cache import TransferCosts
from autotune.errors import CheckError
from autotune.families import Pick
from autotune.families.fallback import FALLBACK
from autotune.ops import Array
from autotune.planning import placement
from autotune.planning.plan import Planned
from autotune.planning.planner import cost_tables
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.whole_model import Contender, WholeModel
from autotune.tuning.race import beats, paired_ratio
from autotune.tuning.stages.baseline import Baseline, as_served
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.reserve import PLAYOFF_ROUNDS, playoff_seconds
from autotune.tuning.stages.threads import with_fewer_threads
from autotune.tuning.stages.variants import MODEL_ROUNDS, race_plans, with_picks
from autotune.tuning.task import Task, Tasks

STAGE = "timing the finalists"
SPOILT = 0.25  # of a tune, spent on a busy machine


@dataclass(frozen=True)
class Refined:
    plans: dict[str, Contender]
    """The winner under each placement: `auto`, and each single backend."""
    latency_ms: dict[str, float]
    is_disturbed: bool
    """Other programs had the cores during those times, or during much of the tune."""


def refine(context: Context, baseline: Baseline) -> Refined:
    measurer, reserve = context.measurer, baseline.reserve
    context.checkpoint(STAGE, baseline.all_tasks)
    _settle_layers(measurer, baseline.all_tasks, baseline.link, reserve.deciding + reserve.confirming)
    context.checkpoint("timing the whole model", baseline.all_tasks, everything=True)
    for worker in measurer.workers[1:]:
        worker.stop()
    has_time = reserve.confirming and measurer.clock.left > reserve.deciding + reserve.confirming / 2
    return _decide(context, baseline, _confirm_in_model(context.whole, baseline) if has_time else {})


def _settle_layers(measurer: Measurer, tasks: Sequence[Task], link: TransferCosts | None, reserve: float) -> None:
    """Time each task's finalists with the default, the largest tasks first."""
    for task in sorted((task for task in tasks if task.winner), key=lambda task: -task.total_seconds):
        if measurer.clock.left - reserve > playoff_seconds(task, link):
            built = [pick for pick, cost in task.costs.items() if cost < math.inf and pick in task.verified]
            picks = task.finalists(built) + [task.default] * (task.default in built)
            measurer.playoff(task, list(dict.fromkeys(picks)), PLAYOFF_ROUNDS)


def _confirm_in_model(whole: WholeModel, baseline: Baseline) -> dict[int, Pick]:
    """Alone, a layer finds its input in every core's cache. In the model another core may just have written it,
    so the close calls are timed again there: plan k runs each problem's k-th finalist.

    Returns, by index, the layers whose neighbours make another of them faster than their problem's winner."""
    tasks, network = baseline.tasks[CPU], baseline.base.network
    fields = {problem: _close_calls(tasks[problem]) if problem in tasks else [FALLBACK] for problem in network.distinct}
    ranks = range(max(map(len, fields.values()), default=0))
    if len(ranks) < 2 or not any(isinstance(s, int) for layer in network.layers for s in layer.sources):
        return {}
    picks = {problem: [field[rank if rank < len(field) else 0] for rank in ranks] for problem, field in fields.items()}
    plans = [with_picks(baseline.base, [picks[layer.problem][rank] for layer in network.layers]) for rank in ranks]
    contenders = whole.enter(plans)
    if any(contender.error == math.inf for contender in contenders):
        return {}
    samples = whole.profile(contenders, whole.rounds_within(contenders, baseline.reserve.timing, MODEL_ROUNDS))
    if whole.is_disturbed():
        return {}
    by_site: dict[int, Pick] = {}
    for problem, layers in network.distinct.items():
        field, times = fields[problem], samples[:, : len(fields[problem]), layers]
        if best := _fastest(times.sum(axis=2), 0):
            tasks[problem].set_winner(field[best])
        own = {layer: _fastest(times[:, :, place], best) for place, layer in enumerate(layers)}
        by_site |= {layer: field[rank] for layer, rank in own.items() if rank != best}
    return by_site


def _fastest(times: Array, incumbent: int) -> int:
    """Of samples as rounds × rivals."""
    leader = int(np.argmin([paired_ratio(own, times[:, incumbent]).median for own in times.T]))
    return leader if beats(times[:, leader], times[:, incumbent]) else incumbent


def _close_calls(task: Task) -> list[Pick]:
    assert task.winner
    near = [pick for pick, timing in task.timings.items() if timing.seconds < 1.3 * task.seconds]
    return list(dict.fromkeys([task.winner, *near]))[:4]


def _winners(baseline: Baseline, backends: Sequence[str]) -> list[Planned]:
    """The plan with each layer's winner on the backend that is given for it, if they all have one."""
    pairs = zip(baseline.base.network.layers, backends, strict=True)
    picks = [FALLBACK if a.problem.falls_back else baseline.tasks[backend][a.problem].winner for a, backend in pairs]
    return [with_picks(baseline.base, list(filter(None, picks)))] if all(picks) else []


def _mixed(baseline: Baseline) -> list[Planned]:
    """The placement that the measured costs favour, if it uses the device."""
    if not baseline.link or len(baseline.tasks) < 2:
        return []
    network, (on_cpu, beside) = baseline.base.network, baseline.tasks.values()
    host = [0 if a.problem.falls_back else 1e3 * on_cpu[a.problem].seconds for a in network.layers]
    device = [math.inf if a.problem.falls_back else 1e3 * beside[a.problem].seconds for a in network.layers]
    on_device = placement.solve(cost_tables(network, host, device, baseline.link))
    return _winners(baseline, [list(baseline.tasks)[there] for there in on_device]) if any(on_device) else []


def _without_failures(planned: Planned, tasks: Tasks) -> Planned:
    """A pick that has failed alone is not run in a plan too, where it could hang or write anywhere."""
    pairs = zip(planned.network.layers, planned.decisions.picks, strict=True)
    found = ((tasks.get(pick.backend, {}).get(layer.problem), pick) for layer, pick in pairs)
    picks = tuple((task.winner if task and pick in task.failures else None) or pick for task, pick in found)
    return planned.deciding(picks=picks)


def _enter(context: Context, baseline: Baseline, plans: Sequence[Planned]) -> list[Contender]:
    """As they would be served, and within the tolerance."""
    safe = (as_served(context, _without_failures(planned, baseline.tasks)) for planned in plans)
    return context.whole.enter([baseline.tolerance.met(planned) for planned in safe])


def _decide(context: Context, baseline: Baseline, by_site: Mapping[int, Pick]) -> Refined:
    """Time the plans end to end. In each field the first is the incumbent, which a tie keeps."""
    whole, clock, stored, sides = context.whole, context.measurer.clock, baseline.stored, list(baseline.tasks)
    fields = {side: stored[side] + _winners(baseline, [side] * len(baseline.base.network.layers)) for side in sides}
    if by_site:
        picks = fields[CPU][-1].decisions.picks
        fields[CPU].append(with_picks(baseline.base, [by_site.get(at, pick) for at, pick in enumerate(picks)]))
    fields[sides[0]] += [baseline.base] * baseline.base.network.has_formats + [baseline.untuned]
    fields["auto"] = stored["auto"] + _mixed(baseline)
    entered = {side: _enter(context, baseline, field) for side, field in fields.items()}
    (untuned,) = whole.enter([_without_failures(baseline.untuned, baseline.tasks)])
    if (least := min(contender.error for field in entered.values() for contender in field)) == math.inf:
        raise CheckError("no plan of the whole model could be built and run; check the compiler and the driver")
    admits = partial(baseline.tolerance.admits, least=least)
    entered = {side: list(filter(admits, field)) for side, field in entered.items()}
    whole.keep([untuned, *(contender for field in entered.values() for contender in field)])
    plans = {side: race_plans(whole, entered[side], clock.left / 6) for side in sides if entered[side]}
    whole.keep([untuned, *plans.values(), *entered["auto"]])
    if CPU in plans and whole.interval:  # a thread that has gone to sleep may cost more than it gives
        fewer = _enter(context, baseline, list(with_fewer_threads(plans[CPU].planned).values()))
        plans[CPU] = race_plans(whole, [plans[CPU], *filter(admits, fewer)], clock.left / 6)
    for side in plans:
        best, periods = plans[side].planned, backend_named(side).flush_periods
        if periods and clock.left > 1:
            variants = [with_picks(best, best.decisions.picks, flush_period=period) for period in periods]
            plans[side] = race_plans(whole, [plans[side], *whole.enter(variants)], clock.left / 10)
    incumbent = entered["auto"][: len(stored["auto"])]
    plans["auto"] = race_plans(whole, [*incumbent, *plans.values(), *entered["auto"]], clock.left / 6)

    times = _fresh_times(whole, [plans["auto"], untuned, *plans.values()], 0.7 * clock.left)
    is_disturbed = whole.is_disturbed() or context.measurer.others.busy_seconds > SPOILT * clock.elapsed
    # A new plan that these samples do not bear out gives way. A stored one has proved itself before.
    if untuned in entered[sides[0]] and not stored[sides[0]] and times[untuned] < times[plans[sides[0]]]:
        plans[sides[0]] = untuned
    if not stored["auto"]:
        plans["auto"] = min(plans.values(), key=times.__getitem__)
    shown = {"tuned": plans["auto"], "untuned": untuned} | {side: plans[side] for side in sides if side in plans}
    return Refined(
        plans, {name: times[contender] for name, contender in shown.items() if contender in times}, is_disturbed
    )


def _fresh_times(whole: WholeModel, contenders: Sequence[Contender], seconds: float) -> dict[Contender, float]:
    """Milliseconds, each through its paired ratio to the first, so that they can be compared."""
    field = [contender for contender in dict.fromkeys(contenders) if contender.error < math.inf]
    samples = whole.time(field, whole.rounds_within(field, seconds, MODEL_ROUNDS))
    anchor = 1e3 * float(np.median(samples[:, 0]))
    return {contender: anchor * paired_ratio(samples[:, i], samples[:, 0]).median for i, contender in enumerate(field)}
