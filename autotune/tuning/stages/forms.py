"""Chooses a model's form, by timing the whole model with default kernels."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from autotune.graph.layers import Network
from autotune.graph.rewrites import IN_BANDS, OPTIONAL
from autotune.graph.sites import ENDS, Fusions, Site, kind_of
from autotune.ops import Problem
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.planning.planner import has_own_memory
from autotune.tuning.measure.whole_model import Contender, WholeModel
from autotune.tuning.race import SLOW, beats, paired_ratio
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.variants import race_plans

FORM_ROUNDS = 31
SITE_ROUNDS = 21
SHARE = 0.01  # of the budget, for each timing
STILL_TO_COME = 1.5  # building and checking the forms, the layers and the last plans, as a multiple of the time so far
RUNS_TO_COME = 100  # and timing them, in runs of the model at the multiply-add peak


@dataclass(frozen=True)
class Form:
    """What decides the problems that a model poses: its fusions, and the set of cores that it runs on."""

    fusions: Fusions
    cores: str


def best_form(
    context: Context, model: Model, untuned: Planned, defaults: Callable[[Form], Planned], peak: float
) -> Planned:
    """The set of cores, and then each kind of fusion that there is time for. `peak` is one core's."""
    whole, clock = context.whole, context.measurer.clock
    best, spent, seconds = untuned, clock.elapsed, SHARE * clock.allowed
    if context.delegated.fusions:
        best = defaults(Form(context.delegated.fusions, untuned.machine.cpu.core_set))
    for cores in context.machine.core_sets()[1:]:
        if clock.left > spent:
            field = whole.enter([best, defaults(Form(best.decisions.fusions, cores.cpu.core_set))], keep=True)
            best = race_plans(whole, field, seconds, FORM_ROUNDS).planned if _all_run(field) else best
            whole.keep([])
    known = {*untuned.network.distinct, *model.layer_by_layer.distinct}  # the next step builds these in any case
    flops = sum(layer.problem.flops for layer in untuned.network.layers)
    running = RUNS_TO_COME * flops / (peak * untuned.machine.cpu.threads)

    def has_time_for(problems: Iterable[Problem]) -> bool:
        """So far the time has mostly gone to building the untuned plan."""
        unbuilt = len(known - untuned.network.distinct.keys()) + 2 * len(set(problems) - known)
        return clock.left > running + spent * (STILL_TO_COME + unbuilt / max(len(untuned.network.distinct), 1))

    def with_fusions(fusions: Fusions) -> Planned:
        return defaults(Form(fusions, best.machine.cpu.core_set))

    for kind in (kind for kind in OPTIONAL if kind not in context.delegated.raced):
        is_offered = any(kind_of(site.id) == kind for site in best.network.fusions)
        # A device with its own memory would have to run the bands, or write planes, too.
        if is_offered and not (kind in (*IN_BANDS, ENDS) and has_own_memory(best.machine)) and has_time_for(()):
            other = with_fusions(best.decisions.fusions.flipped(kind))
            if other.network.distinct != best.network.distinct and has_time_for(other.network.distinct):
                best = _best_between(whole, best, other, with_fusions, seconds)
    whole.keep([])
    return best


def _all_run(field: Iterable[Contender]) -> bool:
    return all(contender.error < math.inf for contender in field)


def _best_between(
    whole: WholeModel, best: Planned, flipped: Planned, with_fusions: Callable[[Fusions], Planned], seconds: float
) -> Planned:
    """Each site takes the alternative with which its own layers are faster, which shows gains far smaller than a whole
    model's time does. The two pure forms may still beat that mix, by what they do to other layers."""
    if not _all_run(field := whole.enter([best, flipped], keep=True)):
        return best
    whole.keep(field)
    own, other = best.network, flipped.network
    own_times, other_times = whole.profile_within(field, seconds, SITE_ROUNDS)
    if whole.is_disturbed():
        return best
    gaining = {
        site.id: choice
        for site, choice in other.fusions.items()
        if own.fusions.get(site, choice) != choice and (there := _layers_at(other, site))
        if beats(other_times[:, there].sum(1), own_times[:, _layers_at(own, site)].sum(1))
    }
    is_hopeless = whole.is_plain(field) and paired_ratio(other_times.sum(1), own_times.sum(1)).low > SLOW
    pure = field[:1] if is_hopeless else field
    if not gaining:
        return race_plans(whole, pure, seconds, FORM_ROUNDS).planned
    if all(site.id in gaining or own.fusions.get(site, choice) == choice for site, choice in other.fusions.items()):
        mixed = field[1:]
    else:
        fusions = best.decisions.fusions
        mixed = whole.enter([with_fusions(Fusions.of(fusions.declined, dict(fusions.exceptions) | gaining))], keep=True)
    return race_plans(whole, [*mixed, *pure], seconds, FORM_ROUNDS).planned


def _layers_at(network: Network, site: Site) -> list[int]:
    return [index for index, layer in enumerate(network.layers) if layer.name in site.labels]
