"""Makes a session of a planned model, with generic kernels where the planned ones cannot be had."""

from dataclasses import replace
from functools import partial

from autotune.backends.backend import backend_of
from autotune.backends.cpu.compiler import BuildError, NoCompilerError
from autotune.backends.cpu.device import CpuDevice
from autotune.errors import counted, warn
from autotune.families import Pick
from autotune.families.fallback import BY_NUMPY
from autotune.families.generic import GenericPick, baseline_pick, generic_pick
from autotune.native.bound import Bound
from autotune.native.engine import Engine
from autotune.native.open_bound import OpenBound
from autotune.ops import Problem
from autotune.ops.dims import Sizes
from autotune.planning.binding import BoundPlan
from autotune.planning.group_limits import MOST_ROUNDS, P, within_limits
from autotune.planning.plan import Plan, Planned
from autotune.runtime.builder import Builder
from autotune.runtime.runner import Runner
from autotune.runtime.session import PlannedLayer, Session
from autotune.runtime.sources import Sources


def planned_layers(planned: Planned) -> list[PlannedLayer]:
    decisions, layers = planned.decisions, []
    rows = zip(planned.network.layers, decisions.picks, decisions.reasons, planned.formats, strict=True)
    for layer, pick, origin, precision in rows:
        what = (layer.name, layer.problem.op, layer.problem.shape_text)
        how = (pick.backend, pick.family.name, pick.config)
        layers.append(PlannedLayer(*what, *how, origin, isinstance(pick, GenericPick), precision))
    return layers


def _in_an_earlier_bundle(problem: Problem, cpu: CpuDevice) -> Pick:
    """It has no generic kernel for an operator that has come since."""
    return BY_NUMPY if problem.op in ("attention", "rotary") else generic_pick(problem, cpu)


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
        for stand_in in (baseline_pick, generic_pick, _in_an_earlier_bundle):
            for index in (index for index, launch in enumerate(plan.launches) if launch.kernel.symbol in lacking):
                # Without its pattern, which the pick's cache would hold.
                problem = replace(planned.network.layers[index].problem, structure=None)
                picks[index], reasons[index] = stand_in(problem, cpu), "default"
            planned = planned.deciding(picks=tuple(picks), reasons=tuple(reasons))
            if not (lacking := builder.lacking_in_any_version((plan := planned.plan()).kernels)):
                break
        else:
            raise
        if by_numpy := sum(picks[index] is BY_NUMPY for index in replaced):
            warn(
                f"numpy, which is far slower, runs {counted(by_numpy, 'layer')} that the cache has no code for: {error}"
            )
        elif were_tuned or isinstance(error, BuildError):
            warn(f"slower generic kernels stand in for some that the cache has no code for: {error}")
        return builder.engine(plan.kernels), planned, plan


def in_runnable_groups(planned: P, plan: Plan, builder: Builder) -> tuple[P, Plan]:
    """The plan's kernels are in the engine, before and after."""
    for _ in range(MOST_ROUNDS):
        device = planned.machine.beside
        limit_of = device and partial(backend_of(device).group_limit, builder.engine(), device)
        if not (limit_of and (changed := within_limits(planned, plan, limit_of))):
            break
        planned, plan = changed, changed.plan()
        builder.engine(plan.kernels)
    return planned, plan


def runner_of(planned: Planned, plan: Plan, bound: Bound | OpenBound) -> Runner:
    network = planned.network
    head = network.head.open(plan.machine.cpu.threads) if network.head else None
    return Runner(bound, network.types, head, is_reentrant=True)


def session_of(planned: Planned, runner: Runner, sizes: Sizes | None = None) -> Session:
    network = planned.network
    session = Session(runner, planned_layers(planned), network.types, network.notes, sizes, network.states)
    if network.head:
        session.outputs = {name: session.outputs.get(name) for name in network.head.outputs}
    return session


def started(planned: Planned, sources: Sources, **how: bool) -> tuple[Planned, Runner]:
    """With the plan as it can run here. `how` is as for `placed_constants`."""
    engine, planned, plan = built(planned, planned.plan(), builder := Builder(planned.machine, sources))
    planned, plan = in_runnable_groups(planned, plan, builder)
    return planned, runner_of(planned, plan, BoundPlan(engine, plan, planned.network.constants, None, **how))
