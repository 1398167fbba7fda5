"""Makes a session of a planned model, with generic kernels where the planned ones cannot be had."""

from dataclasses import replace

from autotune.backends.cpu.compiler import BuildError, NoCompilerError
from autotune.errors import warn
from autotune.families.generic import GenericPick, baseline_pick, generic_pick
from autotune.native.bound import Bound
from autotune.native.engine import Engine
from autotune.planning.binding import BoundPlan, SharedPlan
from autotune.planning.plan import Plan, Planned
from autotune.runtime.builder import Builder
from autotune.runtime.session import Finish, PlannedLayer, Session
from autotune.runtime.sources import Sources


def planned_layers(planned: Planned) -> list[PlannedLayer]:
    decisions, layers = planned.decisions, []
    rows = zip(planned.network.layers, decisions.picks, decisions.reasons, planned.formats, strict=True)
    for layer, pick, origin, precision in rows:
        what = (layer.name, layer.problem.op, layer.problem.shape_text)
        how = (pick.backend, pick.family.name, pick.config)
        layers.append(PlannedLayer(*what, *how, origin, isinstance(pick, GenericPick), precision))
    return layers


def built(planned: Planned, plan: Plan, builder: Builder) -> tuple[Engine, Planned, Plan]:
    """The engine with the plan's kernels in it, and the plan as it can then run."""
    try:
        return builder.engine(plan.kernels), planned, plan
    except (NoCompilerError, BuildError) as error:
        cpu, picks, reasons = planned.machine.cpu, list(planned.decisions.picks), list(planned.decisions.reasons)
        lacking = builder.lacking_in_any_version(plan.kernels)
        replaced = [index for index, launch in enumerate(plan.launches) if launch.kernel.symbol in lacking]
        if any(planned.network.layers[index].problem.operator.added for index in replaced):
            raise
        were_tuned = any(reasons[index] == "exact" for index in replaced)
        for stand_in in (baseline_pick, generic_pick):
            for index in (index for index, launch in enumerate(plan.launches) if launch.kernel.symbol in lacking):
                # Without its pattern, which the pick's cache would hold.
                problem = replace(planned.network.layers[index].problem, structure=None)
                picks[index], reasons[index] = stand_in(problem, cpu), "default"
            planned = planned.deciding(picks=tuple(picks), reasons=tuple(reasons))
            if not (lacking := builder.lacking_in_any_version((plan := planned.plan()).kernels)):
                break
        else:
            raise
        if were_tuned or isinstance(error, BuildError):
            warn(f"slower generic kernels stand in for some that the cache has no code for: {error}")
        return builder.engine(plan.kernels), planned, plan


def session_of(planned: Planned, bound: Bound, head: Finish | None) -> Session:
    network = planned.network
    session = Session(bound, planned_layers(planned), network.types, network.notes, head)
    if network.head:
        session.outputs = {name: session.outputs.get(name) for name in network.head.outputs}
    return session


def start(planned: Planned, sources: Sources, share: bool = False, *, consumes: bool = False) -> Session:
    """With `share`, equal weights are packed once for all such sessions, at the cost of hashing them.
    `consumes` is as for `BoundPlan`."""
    engine, planned, plan = built(planned, planned.plan(), Builder(planned.machine, sources))
    head = planned.network.head.open(plan.machine.cpu.threads) if planned.network.head else None
    parts = engine, plan, planned.network.constants
    return session_of(planned, SharedPlan(*parts).bound() if share else BoundPlan(*parts, consumes=consumes), head)
