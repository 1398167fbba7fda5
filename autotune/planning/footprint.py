"""The memory that a plan holds, and trading speed for less of it."""

import re

from autotune.errors import InputError
from autotune.families import Pick, families_for
from autotune.families.catalogue import lowest_estimate
from autotune.ops.dims import magnitude
from autotune.planning.plan import Planned
from autotune.selection.lookup import Knowledge

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmg])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | str) -> int:
    """Bytes, from a number or from text such as `64MB` or `1.5GiB`."""
    match = _SIZE.fullmatch(str(size))
    if not match or not float(match[1]):
        raise InputError(f"malformed memory limit {size!r}; give a size such as 64MB or 1.5GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index((match[2] or " ").lower()))


def footprint(planned: Planned) -> int:
    """The bytes of its packed weights, its intermediate tensors on both sides, and its threads' scratch."""
    network, picks = planned.network, planned.decisions.picks
    plan = planned.plan()
    scratch = planned.machine.cpu.threads * plan.scratch
    weights = {  # bands of one layer share theirs
        (layer.operands[1:2], pick.family, floats := pick.family.weight_floats(layer.problem, pick.config)): floats
        for layer, pick in zip(network.layers, picks, strict=True)
        if not layer.problem.falls_back
    }
    return plan.arena_size + sum(plan.slot_sizes) + scratch + 4 * sum(weights.values())


def _own_bytes(planned: Planned, index: int, pick: Pick) -> int:
    """Of a layer's packed weights and its scratch."""
    layer, machine = planned.network.layers[index], planned.machine
    scratch = magnitude(pick.launch(layer, machine.devices[pick.backend]).scratch_bytes)
    return int(4 * pick.family.weight_floats(layer.problem, pick.config) + machine.cpu.threads * scratch)


def fit_memory(planned: Planned, limit: int, knowledge: Knowledge) -> Planned:
    """Replace picks by leaner ones, those that lose least time for each byte first, until the plan fits."""
    if (excess := footprint(planned) - limit) <= 0:
        return planned
    network, picks, swaps = planned.network, list(planned.decisions.picks), []
    for problem, layers in network.distinct.items():
        if not problem.weights or problem.falls_back:
            continue
        for pick in dict.fromkeys(picks[index] for index in layers):
            device, held = planned.machine.devices[pick.backend], _own_bytes(planned, layers[0], pick)
            measured = [known.pick for known in knowledge.stored(problem, device)]
            guessed = (lowest_estimate(family, problem, device) for family in families_for(problem, pick.backend))
            for other in (*measured, *(found[1] for found in guessed if found)):
                saved = held - _own_bytes(planned, layers[0], other)
                lost = other.estimate(problem, device) - pick.estimate(problem, device)
                swaps += [(lost / saved, saved, index, other) for index in layers if saved > 0 and picks[index] == pick]
    already: dict[int, int] = {}
    for _, saved, index, other in sorted(swaps, key=lambda swap: swap[0]):
        if excess > 0 and saved > already.get(index, 0):
            picks[index], excess, already[index] = other, excess - saved + already.get(index, 0), saved
            if excess <= 0:  # layers share their scratch, so less may have been saved
                excess = footprint(planned.deciding(picks=tuple(picks))) - limit
    fitted = planned.deciding(picks=tuple(picks))
    if (needed := footprint(fitted)) > limit:
        raise InputError(f"{network.name} needs at least {needed / 1e6:.1f} MB; raise --max-memory to that")
    return fitted
