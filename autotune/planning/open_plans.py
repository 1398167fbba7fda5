"""Plans a model once for all its sizes, with the decisions that hold at the sizes that were tuned."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from autotune.backends.device import CPU, Device
from autotune.backends.launch import Run
from autotune.errors import InputError
from autotune.graph.caches import with_caches
from autotune.graph.layers import Layer, Network
from autotune.graph.lowering import lower
from autotune.graph.rewrites import fuse
from autotune.graph.sites import Chooser
from autotune.native.program import When
from autotune.ops import Problem
from autotune.ops.dims import FixedSizeError, Scope, Sizes, typical
from autotune.ops.formats import has_formats, in_format
from autotune.ops.operators.loops import loops_of
from autotune.planning.anchors import anchor_sizes
from autotune.planning.gates import gated_steps
from autotune.planning.model import Model
from autotune.planning.plan import Plan, Planned, StepsOf, steps_of
from autotune.planning.ranges import Mark, RangePick, range_pick
from autotune.selection.lookup import Knowledge

HEAVY = 0.03  # of a model's operations, in all the layers that pose one problem


@dataclass(frozen=True)
class OpenPlanned(Planned):
    """Its picks are `RangePick`s."""

    def plan(self, runs: StepsOf = steps_of) -> Plan:
        plan, network = super().plan(runs), self.network
        steps = list(gated_steps(plan, network))
        for cache in network.caches:
            (copy,) = network.readers[cache.input]
            if network.layers[copy].result.buffer != network.outputs[cache.output].buffer:
                raise FixedSizeError(f"{cache.input!r} is not copied straight to {cache.output!r}")
        moves = {network.readers[cache.input][0]: -cache.stays for cache in network.caches}
        for place, step in enumerate(steps):
            if isinstance(step, Run) and step.layer in moves:
                steps[place] = replace(step, when=When((*step.when.holds, moves[step.layer]), step.when.unless))
        return replace(plan, steps=tuple(steps))

    @property
    def features(self) -> list[str]:
        picks = (option.mark.pick for pick in self._picks for option in pick.options)
        return sorted({name for pick in picks for name in pick.family.features(pick.config)})

    @property
    def is_stale_beside(self) -> bool:
        marks = (option.mark for pick in self._picks for option in pick.options)
        return any(mark.origin == "stale" and mark.pick.backend != CPU for mark in marks)

    @property
    def _picks(self) -> list[RangePick]:
        return [pick for pick in self.decisions.picks if isinstance(pick, RangePick)]

    def at(self, sizes: Sizes) -> Planned:
        """What runs at these sizes, to report. Its layers' views stay open."""
        marks, layers = [pick.at(sizes) for pick in self._picks], []
        problems = {problem: problem.at(sizes) for problem in self.network.distinct}
        for layer, mark in zip(self.network.layers, marks, strict=True):
            layers.append(replace(layer, problem=in_format(problems[layer.problem], mark.problem.arithmetic or "fp32")))
        decisions = replace(self.decisions, picks=tuple(m.pick for m in marks), reasons=tuple(m.origin for m in marks))
        return Planned(replace(self.network, layers=tuple(layers)), self.machine, decisions, self.caution)


def _roles(network: Network) -> Iterator[tuple[str, str, int]]:
    """What tells a layer at any size: its name, its operator, and how many such came before."""
    counts = Counter[tuple[str, str]]()
    for layer in network.layers:
        yield layer.name, layer.problem.op, counts[layer.name, layer.problem.op]
        counts[layer.name, layer.problem.op] += 1


def _other_sizes(axes: Scope) -> list[Sizes]:
    """Smaller and larger ones than the typical, and each axis by itself at 1, as a decoder's new tokens are."""
    usual = dict(axes.typical)
    lengths = [name for name in usual if name not in axes.batches] or list(usual)
    scaled = [usual | {name: max(int(usual[name] * factor), 1) for name in lengths} for factor in (1 / 16, 1 / 4, 4)]
    large = {name: max(value, 16 * (name in lengths)) * (4 if name in lengths else 1) for name, value in usual.items()}
    return [dict.fromkeys(usual, 1), *(usual | {name: 1} for name in lengths[:4]), *scaled, large]


def plan_open(
    model: Model, axes: Scope, anchors: Sequence[Planned], knowledge: Knowledge, *, caches: bool = True
) -> OpenPlanned:
    """`anchors` are plans of the model at fixed sizes. The largest decides the fusions, the placement and the cores.
    With `caches`, those of a decoder grow in place."""
    graph = model.graph
    anchors = sorted(
        anchors, key=lambda anchor: sum(layer.problem.flops + layer.result.size for layer in anchor.network.layers)
    )
    lead, known, sides = anchors[-1], defaultdict(list), {}
    for anchor in anchors:
        sizes = anchor_sizes(anchor, graph, axes)
        rows = zip(
            _roles(anchor.network), anchor.network.layers, anchor.decisions.picks, anchor.decisions.reasons, strict=True
        )
        for role, layer, pick, origin in rows:
            known[role].append(Mark(layer.problem, pick, origin, sizes))
            sides[role] = pick.backend
    fused = fuse(graph, Chooser(lead.decisions.fusions.wide))
    is_on_host = set(sides.values()) <= {CPU}
    network = lower(with_caches(fused, axes) if caches and is_on_host else fused)
    network = replace(
        network, types=graph.types, notes=lead.network.notes, head=graph.head, states=graph.states, axes=axes
    )

    work = {problem: typical(problem.flops) * len(layers) for problem, layers in network.distinct.items()}
    heavy, others, usual = HEAVY * sum(work.values()), _other_sizes(axes), Counter(sides.values()).most_common(1)
    picks, made = [], dict[object, RangePick]()
    has_loops = bool(loops_of(axes))  # transfers know nothing of memory that is written again
    for role, layer in zip(_roles(network), network.layers, strict=True):
        problem = layer.problem
        side = CPU if problem.falls_back or has_loops else sides.get(role, usual[0][0] if usual else CPU)
        device, marks = lead.machine.devices[side], [mark for mark in known[role] if mark.pick.backend == side]
        if (key := (problem, side, *marks)) not in made:
            own = [found for mark in marks if (found := _as_posed(mark, layer, device))]
            own = own or [_looked_up(problem, lead, side, axes, knowledge)]
            made[key] = range_pick(problem, own, others, device, axes, is_heavy=work[problem] > heavy)
        picks.append(made[key])
    decisions = replace(lead.decisions, picks=tuple(picks), reasons=("near-shape",) * len(picks))
    return OpenPlanned(network, lead.machine, decisions, lead.caution)


def _as_posed(mark: Mark, layer: Layer, device: Device) -> Mark | None:
    """At a fixed size a layer may have been cut into bands, or joined to others."""
    with suppress(InputError):
        problem = layer.problem.at(mark.sizes)
        problem = in_format(
            problem, mark.problem.arithmetic if has_formats(problem) and mark.problem.arithmetic else "fp32"
        )
        if problem.falls_back or (problem == mark.problem and math.prod(problem.result) > 0):
            return replace(mark, problem=problem)
        if math.prod(problem.result) > 0 and (pick := mark.pick.family.pick(problem, device, mark.pick.config)):
            is_as_tuned = problem.bare == mark.problem.bare or mark.origin != "exact"
            return Mark(problem, pick, mark.origin if is_as_tuned else "near-shape", mark.sizes)
    return None


def _looked_up(problem: Problem, lead: Planned, side: str, axes: Scope, knowledge: Knowledge) -> Mark:
    """At sizes where none of its tensors is empty. The rest of a slice has values only if one axis alone grows, and
    the padding of a list only if that is short."""
    usual, longer = dict(axes.typical), {name: 2 * value + 16 for name, value in axes.typical.items()}
    each_longer = (longer | {name: 4 * value} for name, value in longer.items())
    for sizes in (usual, longer, *each_longer, usual | dict.fromkeys(axes.read, 1)):
        with suppress(InputError):
            fixed = problem.at(sizes)
            if all(size > 0 for shape in (fixed.result, *fixed.operands) for size in shape):
                best = knowledge.best(fixed, lead.machine.devices[side])
                return Mark(fixed, best.pick, best.origin, sizes)
    raise FixedSizeError(f"its {problem.op} has nothing to do at the usual sizes")
