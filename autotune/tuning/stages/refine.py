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
from autotune.families.fallback import FALLBACK
from autotune.ops import Array
from autotune.planning import placement
from autotune.planning.plan import Planned
from autotune.planning.planner import cost_tables
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.whole_model import Contender, WholeModel
from autotune.tuning.race import paired_ratio
from autotune.tuning.stages.baseline import Baseline, as_served
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.reserve import PLAYOFF_ROUNDS, playoff_seconds
from autotune.tuning.stages.swaps import Step, swapped, timed_steps, with_steps
from autotune.tuning.stages.threads import with_fewer_threads
from autotune.tuning.stages.variants import MODEL_ROUNDS, race_plans, with_picks
from autotune.tuning.task import Share, Task, Tasks

STAGE = "timing the finalists"
SPOILT = 0.25  # of a tune, spent on a busy machine
MOST_LOSS = 0.02  # beside the untuned plan, that the last samples may leave possible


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
    # What the search has left over is worth more in the model than in playoffs.
    spare = min(max(measurer.clock.left - reserve.total + reserve.shipping, 0), reserve.swapping)
    settle_layers(measurer, baseline.all_tasks, baseline.link, reserve.deciding + reserve.swapping + spare)
    context.checkpoint("timing the whole model", baseline.all_tasks, everything=True)
    for worker in measurer.workers[1:]:
        worker.stop()
    layers = len(baseline.base.network.layers)
    tuned = {
        side: _by_site(context, baseline) if side == CPU else _winners(baseline, [side] * layers)
        for side in baseline.tasks
    }
    return _decide(context, baseline, tuned)


def settle_layers(measurer: Measurer, tasks: Sequence[Task], link: TransferCosts | None, reserve: float) -> None:
    """Time each task's finalists with the default, the largest tasks first. One that was taken over has had that."""
    for task in sorted((t for t in tasks if t.winner and not t.is_taken_over), key=lambda task: -task.total_seconds):
        if measurer.clock.left - reserve > playoff_seconds(task, link):
            built = [pick for pick, cost in task.costs.items() if cost < math.inf and pick in task.verified]
            picks = task.finalists(built) + [task.default] * (task.default in built)
            measurer.playoff(task, list(dict.fromkeys(picks)), PLAYOFF_ROUNDS)


def _by_site(context: Context, baseline: Baseline) -> list[Planned]:
    """The CPU's winners, with the swaps that the model itself favours. One that all of a problem's sites make changes
    its winner too."""
    clock, network, reserve = context.measurer.clock, baseline.base.network, baseline.reserve
    plans, seconds = _winners(baseline, [CPU] * len(network.layers)), clock.left - reserve.deciding
    steps = context.delegated.swaps
    planned = with_steps(plans[0], baseline.tasks, steps) if plans and steps is not None else None
    if not planned and not (plans and reserve.swapping and seconds > reserve.swapping / 2):
        return plans
    planned = planned or swapped(context.whole, plans[0], baseline.tasks, clock, seconds)
    for problem, layers in network.distinct.items():
        pick, *others = {planned.decisions.picks[layer] for layer in layers}
        if not others and (task := baseline.tasks[CPU].get(problem)) and pick not in task.doubted:
            task.set_winner(pick)
    return [planned]


def time_swaps(context: Context, baseline: Baseline, share: Share) -> list[Step]:
    """For an equal device to decide on."""
    plans, clock = _winners(baseline, [CPU] * len(baseline.base.network.layers)), context.measurer.clock
    return timed_steps(context.whole, plans[0], baseline.tasks, clock, share) if plans else []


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


def _decide(context: Context, baseline: Baseline, tuned: Mapping[str, list[Planned]]) -> Refined:
    """Time the plans end to end. In each field the first is the incumbent, which a tie keeps."""
    whole, clock, stored, sides = context.whole, context.measurer.clock, baseline.stored, list(baseline.tasks)
    fields = {side: stored[side] + tuned[side] for side in sides}
    fields[sides[0]] += [baseline.base] * baseline.base.network.has_formats + [baseline.untuned]
    fields["auto"] = stored["auto"] + _mixed(baseline)
    entered = {side: _enter(context, baseline, field) for side, field in fields.items()}
    (untuned,) = whole.enter([_without_failures(baseline.untuned, baseline.tasks)])
    if (least := min(contender.error for field in entered.values() for contender in field)) == math.inf:
        raise CheckError("no plan of the whole model could be built and run; check the compiler and the driver")
    admits = partial(baseline.tolerance.admits, least=least)
    entered = {side: list(filter(admits, field)) for side, field in entered.items()}
    whole.keep([untuned, *(contender for field in entered.values() for contender in field)])
    # With no stored plan, the untuned one meets the winner in the last timing, which so has all the time.
    racing = {side: [one for one in entered[side] if stored[side] or one is not untuned] for side in sides}
    plans = {side: race_plans(whole, racing[side] or entered[side], clock.left / 6) for side in sides if entered[side]}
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

    samples = _fresh_samples(whole, [plans["auto"], untuned, *plans.values()], 0.7 * clock.left)
    anchor = next(iter(samples.values()))  # paired ratios to one plan make the times comparable
    times = {one: 1e3 * float(np.median(anchor)) * paired_ratio(own, anchor).median for one, own in samples.items()}
    is_disturbed = whole.is_disturbed() or context.measurer.others.busy_seconds > SPOILT * clock.elapsed
    # A new plan that these samples do not bear out gives way. A stored one has proved itself before.
    if untuned in entered[sides[0]] and not stored[sides[0]]:
        plans[sides[0]] = plans[sides[0]] if _is_borne_out(samples[plans[sides[0]]], samples[untuned]) else untuned
    if not stored["auto"]:
        plans["auto"] = min(plans.values(), key=times.__getitem__)
    shown = {"tuned": plans["auto"], "untuned": untuned} | {side: plans[side] for side in sides if side in plans}
    return Refined(
        plans, {name: times[contender] for name, contender in shown.items() if contender in times}, is_disturbed
    )


def _fresh_samples(whole: WholeModel, contenders: Sequence[Contender], seconds: float) -> dict[Contender, Array]:
    field = [contender for contender in dict.fromkeys(contenders) if contender.error < math.inf]
    return dict(zip(field, whole.time(field, whole.rounds_within(field, seconds, MODEL_ROUNDS)).T, strict=True))


def _is_borne_out(tuned: Array, untuned: Array) -> bool:
    """It must lead. Where the samples leave room for a real loss, it must lead by as much as that loss."""
    ratio = paired_ratio(tuned, untuned)
    return ratio.median <= (1 if ratio.high < 1 + MOST_LOSS else 1 - MOST_LOSS)
