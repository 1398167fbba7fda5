"""Runs the stages in turn on one machine."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from threadpoolctl import threadpool_limits

from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.planning.coverage import budget_advice
from autotune.planning.model import Model
from autotune.planning.planner import usual_fusions
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.tuning.budget import Clock
from autotune.tuning.lone import LoneModel
from autotune.tuning.measure.expected import Sample
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.other_load import IGNORE
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.report import Progress, Report
from autotune.tuning.results import Results
from autotune.tuning.stages.baseline import Baseline, cold_floats
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.deadline import Deadline
from autotune.tuning.stages.effort import budget_guessed, budget_needed
from autotune.tuning.stages.refine import refine
from autotune.tuning.stages.search import search, stale_answers
from autotune.tuning.stages.store import store

LEAST_HELD_SECONDS = 10  # a smaller budget asks for the least that gives a plan
DISTURBED = (
    "the plan is verified and will serve, but a busy machine's times are not kept; run the same command when it is "
    f"idle, or set {IGNORE}=1 to tune for this load"
)


@contextmanager
def measuring(
    model: Model,
    machine: Machine,
    samples: Sequence[Sample],
    sources: Sources,
    clock: Clock,
    interval_ms: float,
    progress: Progress,
) -> Iterator[tuple[Measurer, WholeModel]]:
    """The real measurer, for single layers and for whole plans."""
    with threadpool_limits(1), clock.phase("other"):  # BLAS threads would spin on while the worker is timing
        builder, cold = Builder(machine, sources), cold_floats(model, machine)
        with closing(Measurer(machine.core_sets()[0], builder, clock, cold, progress.note)) as measurer:
            measurer.workers[0].start()
            yield measurer, WholeModel(measurer, samples, interval_ms / 1e3)


def deadline_for(context: Context, model: Model, earlier: Mapping[str, int] | None) -> Deadline:
    """`earlier` is what a run that was stopped had done. Other tunes than these overrun, and end with a plan."""
    settings = context.settings
    is_plain = settings.backends(context.machine) == [CPU] and not (settings.tolerance or isinstance(model, LoneModel))
    if not is_plain or settings.budget < LEAST_HELD_SECONDS:
        return Deadline(context.measurer)
    return Deadline(context.measurer, settings.budget, earlier)


def stop(context: Context, model: Model, deadline: Deadline) -> Report:
    """In place of the later stages, where the deadline came first."""
    measurer, done = context.measurer, deadline.progress
    context.save(Results(binaries=list(dict.fromkeys(measurer.units.values()))))
    problems = len(deadline.tasks or model.network(usual_fusions(measurer.machine)).distinct)
    useful = context.settings.shares * budget_guessed(deadline, problems, measurer.clock.elapsed)
    context.progress.note(
        f"the budget ended before the whole model was checked, with {done['built']} of {done['kernels']} kernels built "
        f"and {done['timed']} of {problems} problems timed; the same command goes on, and {budget_advice(useful)}"
    )
    return Report(
        model=model.graph.name,
        cache="",
        devices={CPU: context.machine.cpu.name},
        problems=problems,
        latency_ms=dict.fromkeys(("tuned", "untuned", CPU), math.nan),
        max_error=math.nan,
        operators=[],
        trials=measurer.trials,
        failed=sum(len(task.failures) for task in deadline.tasks),
        interval_ms=context.settings.interval_ms,
        useful_budget=useful,
        unfinished=done,
    )


def finish(context: Context, baseline: Baseline, *, searching: bool, spent: float = 0) -> Report:
    """The stages that follow the baseline. Earlier runs have `spent` so many seconds of the budget."""
    clock, checked = context.measurer.clock, context.measurer.trials
    converged, answers = search(context, baseline) if searching else (True, stale_answers(context, baseline))
    searched = context.measurer.trials > checked
    with clock.saving(baseline.reserve.shipping):
        refined = refine(context, baseline)
    report = store(context, baseline, refined, answers)
    given = "the samples" if context.real_samples else "random input"
    if context.whole.overflows:
        context.progress.note(f"on {given} some outputs overflow fp32, so only the others were checked")
    if names := ", ".join(map(repr, context.whole.unchecked)):
        context.progress.note(
            f"on {given} no value of {names} is finite, so it is not checked; give suitable samples with --input"
        )
    if report.busy:
        context.progress.note(DISTURBED)
        return report
    useful = None if converged else budget_needed(baseline, spent + max(clock.elapsed, clock.allowed))
    useful = useful and useful * context.settings.shares
    if not searched and not converged:
        had = f"the {clock.allowed:.0f} s left of the budget" if spent else "the budget"
        verdict = "was too small to verify" if clock.left < 0 else "was only enough to verify"
        took = f"one kernel per layer and the whole model, which took {clock.elapsed:.1f} s"
        context.progress.note(f"{had} {verdict} {took}, so nothing was searched; {budget_advice(useful)}")
    return replace(report, useful_budget=useful)
