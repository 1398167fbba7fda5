"""Decides how a model runs, from what a cache knows. It never measures."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from autotune.backends.device import CPU, Device
from autotune.backends.machine import Machine
from autotune.cache import StoredPlan, TransferCosts
from autotune.cache.records import NO_SITE
from autotune.families import Pick, find_family
from autotune.families.fallback import FALLBACK
from autotune.families.fingerprint import staleness
from autotune.graph.layers import Network
from autotune.graph.sites import Fusions, agreed
from autotune.ops import Problem
from autotune.planning import placement
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.plan import Decisions, Planned
from autotune.planning.precision import needing_fp32
from autotune.selection.lookup import Knowledge, key_of
from autotune.selection.plan_keys import nearest_keys

_RETRAINED = "its weights are not those that it was tuned with"
_UNTUNED = "it has not been tuned in narrow numbers here"


def cost_tables(
    network: Network, host: Sequence[float], device: Sequence[float], link: TransferCosts
) -> placement.Costs:
    tensors = []
    for source, layers in network.readers.items():
        view, maker = network.made_by(source), None if isinstance(source, str) else source
        is_output = source in network.output_layers
        size = view.size * view.dtype.bytes
        tensors.append(placement.Tensor(maker, tuple(layers), link.upload(size), link.download(size), is_output))
    return placement.Costs(host, device, tensors, link.wait_ms)


def has_own_memory(machine: Machine) -> bool:
    return bool(machine.beside and machine.beside.separate)


def usual_fusions(machine: Machine) -> Fusions:
    """Bands keep a few cores' caches warm; they are too small to share among many, or to fill a GPU. Joining siblings
    only saves reading an input again, so it waits for a measurement in its favour. Only the CPU has a kernel that
    is made for planes."""
    on_few_cores, on_many_cores, on_a_device = Model.usual_forms
    if has_own_memory(machine):
        return on_a_device
    return on_many_cores if machine.cpu.threads > 4 else on_few_cores


def stored_places(stored: StoredPlan, network: Network) -> list[int | None]:
    """For each layer, the place of its decision in `stored.layers`, if it has one."""
    if all(layer.site == NO_SITE for layer in stored.layers):
        fits = len(stored.layers) == len(network.layers)
        return [index if fits else None for index in range(len(network.layers))]
    places = {layer.site: place for place, layer in enumerate(stored.layers)}
    if places.keys() != set(network.kernel_sites):
        decided = {a.site: (a.family, a.config, place in stored.in_fp32) for place, a in enumerate(stored.layers)}
        places = {site: places[site] for site in agreed([decided])}
    return [places.get(site) for site in network.kernel_sites]


def stored_plan(model: Model, machine: Machine, side: str, knowledge: Knowledge, whole: bool = True) -> Planned | None:
    """The plan that a tune stored for this very machine, if its picks are still valid here. With `whole`, only if it
    has one for every layer."""
    stored = with_inherited(knowledge.contents, model).plans.get(model.key(machine, side))
    if not stored or not model.has_weights_of(stored):
        return None
    if whole and None in stored_places(stored, model.network(model.fusions_of(stored))):
        return None
    return _restored(stored, model, machine, side, knowledge, borrowed=False)


def _restored(
    stored: StoredPlan, model: Model, machine: Machine, side: str, knowledge: Knowledge, *, borrowed: bool
) -> Planned | None:
    """A borrowed plan keeps its kernels, so the binaries that came with it serve, and shares their work out anew.
    A layer that the plan does not have is looked up, and keeps full precision, since no tune has checked it."""
    options = {option.cpu.core_set: option for option in machine.core_sets()}
    if not (borrowed or stored.cores in options):
        return None
    fusions = model.fusions_of(stored)
    network, machine = model.network(fusions), options.get(stored.cores, machine.core_sets()[0])
    if set(places := stored_places(stored, network)) == {None}:
        return None

    @cache
    def restore(problem: Problem, key: str, items: tuple[tuple[str, Any], ...]) -> Pick | None:
        family = find_family(key)
        if problem.falls_back or not family or not (device := machine.devices.get(family.backend)):
            return FALLBACK if problem.falls_back else None
        if borrowed and device.backend == CPU:
            return Pick(family, items).relaunched(problem, device)
        return family.pick(problem, device, dict(items))

    picks, reasons, kept = [], [], set()
    for layer, place in zip(network.layers, places, strict=True):
        if machine.narrow and (place is None or place in stored.in_fp32):
            kept.add(layer.name)
        if place is None:
            known = knowledge.best(layer.problem, machine.devices.get(side, machine.cpu))
            picks.append(known.pick)
            reasons.append(known.origin)
            continue
        one = stored.layers[place]
        if not (pick := restore(layer.problem, one.family, tuple(one.config.items()))):
            return None
        picks.append(pick)
        device = machine.devices[pick.backend]
        if pick is not FALLBACK and borrowed and device.backend == CPU:
            reasons.append("near-device")
        else:
            is_stale = pick is not FALLBACK and staleness(one.source, pick.family, one.config, layer, device)
            reasons.append("stale" if is_stale else "exact")
    decisions = Decisions(tuple(picks), tuple(reasons), fusions, machine.cpu.core_set, stored.flush_period)
    return Planned(network, machine, decisions).deciding(in_fp32=frozenset(kept))


def with_pins(planned: Planned, side: str, knowledge: Knowledge) -> Planned:
    """A pin also decides the backend, unless the placement is forced."""
    if not knowledge.contents.pins:
        return planned
    picks, reasons = list(planned.decisions.picks), list(planned.decisions.reasons)
    devices = [device for backend, device in planned.machine.devices.items() if side in ("auto", backend)]
    for problem, layers in planned.network.distinct.items():
        for known in filter(None, (knowledge.pinned(problem, device) for device in devices)):
            for index in layers:
                picks[index], reasons[index] = known.pick, known.origin
    return planned.deciding(picks=tuple(picks), reasons=tuple(reasons))


def tuned_cores(machine: Machine, knowledge: Knowledge) -> Machine:
    """The set of cores that the cache knows most about."""
    options = machine.core_sets()
    if len(options) == 1:
        return options[0]
    keys = [key[:2] for key in knowledge.contents.records.rows]
    return max(options, key=lambda option: keys.count((option.cpu.key, option.cpu.core_set)))


def decide(model: Model, machine: Machine, side: str, knowledge: Knowledge) -> Planned:
    """The nearest stored plan, or else one made layer by layer. Narrow numbers need a plan that was checked with these
    very weights, but for fp16 beside the CPU, which also runs where it was never tuned."""
    own, plans = model.key(machine, side), with_inherited(knowledge.contents, model).plans
    asked, is_retrained, planned = machine.precision, False, None
    for key in nearest_keys(plans, own, machine, knowledge.contents):
        if not (stored := plans.get(key)) or not model.has_weights_of(stored):
            is_retrained |= bool(stored)
        elif not (is_retrained and key.precision == "fp32"):
            borrowed = key.threads != own.threads or key.devices[0] != machine.cpu.key
            if planned := _restored(
                stored, model, machine.in_precision(key.precision), side, knowledge, borrowed=borrowed
            ):
                planned = with_pins(_with_own_winners(planned, knowledge), side, knowledge)
                break
    runs_unchecked = asked == "fp16" and machine.narrow and side != CPU and not is_retrained
    if planned and (planned.machine.precision != "fp32" or asked == "fp32" or runs_unchecked):
        return planned
    if asked == "fp32" or runs_unchecked:
        return with_pins(_layer_by_layer(model, machine, side, knowledge), side, knowledge)
    planned = planned or decide(model, machine.in_precision("fp32"), side, knowledge)
    cause = _RETRAINED if is_retrained else _UNTUNED
    caution = f"{model.graph.name} runs in fp32, since {cause}; run `autotune tune --precision {asked}` on samples"
    return replace(planned, network=replace(planned.network, notes=[*planned.network.notes, caution]), caution=caution)


def _with_own_winners(planned: Planned, knowledge: Knowledge) -> Planned:
    """What this machine has measured since, alone or in another model, goes before a borrowed or a stale pick."""
    picks, reasons = list(planned.decisions.picks), list(planned.decisions.reasons)
    for index, layer in enumerate(planned.network.layers):
        device = planned.machine.devices[picks[index].backend]
        if reasons[index] == "exact" or _still_leads(picks[index], layer.problem, device, knowledge):
            continue
        known = next(knowledge.stored(layer.problem, device), None)
        # Lossy arithmetic has been checked only in the layers of a plan that had it.
        if (
            known
            and known.origin == "exact"
            and known.pick == known.pick.plain("lossy")
            and not known.pick.family.formats
        ):
            picks[index], reasons[index] = known.pick, known.origin
    return planned.deciding(picks=tuple(picks), reasons=tuple(reasons))


def _still_leads(pick: Pick, problem: Problem, device: Device, knowledge: Knowledge) -> bool:
    """Whether it is its problem's stale winner. The runner-up lost to it, and a bundle has no code for that one."""
    records = knowledge.contents.records.get(key_of(problem, device), ())
    is_first = any(
        pick.family.name == first.family and pick == pick.family.pick(problem, device, first.config)
        for first in records[:1]
    )
    return is_first and any(k.pick == pick and k.origin == "stale" for k in knowledge.stored(problem, device))


def _best_known_form(model: Model, machine: Machine, side: str, knowledge: Knowledge) -> Fusions:
    """An edited model, or a part of one, keeps what was decided at its sites. It finds its layers' winners only if it
    is fused as the tuned one was."""
    device, contents, own = machine.devices.get(side, machine.cpu), knowledge.contents, model.key(machine, side)

    def known(fusions: Fusions) -> float:
        problems = [problem for problem in model.network(fusions).distinct if not problem.falls_back]
        return sum(key_of(problem, device) in contents.records.rows for problem in problems) / max(len(problems), 1)

    plans = {key: contents.plans[key] for key in contents.plans if device.key in key.machine}
    usual = usual_fusions(machine)
    decided = Fusions.of(usual.declined, agreed(plan.fusions for key, plan in plans.items() if key[1:] == own[1:])).wide
    tuned = sorted({Fusions(plan.declined) for plan in plans.values()})
    return max([decided, usual, *tuned], key=known) if tuned and 0 < known(decided) < 1 else decided


def _layer_by_layer(model: Model, machine: Machine, side: str, knowledge: Knowledge) -> Planned:
    """A layer leaves the CPU only on the strength of measurements."""
    link = knowledge.contents.links.get(machine.beside.key) if machine.beside else None
    machine = tuned_cores(machine, knowledge)
    fusions = _best_known_form(model, machine, side, knowledge)
    network = model.network(fusions)
    backends = list(machine.devices) if side == "auto" and link else [CPU if side == "auto" else side]
    known = []
    for backend in backends:
        by_problem = {problem: knowledge.best(problem, machine.devices[backend]) for problem in network.distinct}
        known.append([by_problem[layer.problem] for layer in network.layers])
    chosen = known[0]
    if len(known) == 2 and link:
        pairs = list(zip(*known, strict=True))
        host = [first.time_ms or 0 for first, _ in pairs]
        device = [second.time_ms if first.time_ms and second.time_ms else math.inf for first, second in pairs]
        on_device = placement.solve(cost_tables(network, host, device, link))
        chosen = [pair[there] for pair, there in zip(pairs, on_device, strict=True)]
    decisions = Decisions(tuple(k.pick for k in chosen), tuple(k.origin for k in chosen), fusions, machine.cpu.core_set)
    kept = frozenset(needing_fp32(network, machine.narrow) if machine.narrow else ())
    return Planned(network, machine, replace(decisions, in_fp32=kept))
