"""Measures a model, and gathers all that a report says of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from autotune.backends.device import CPU
from autotune.errors import AutotuneError, counted, first_line
from autotune.explanation.findings import Finding, Profile, find_all
from autotune.explanation.layers import LayerRow, layer_rows
from autotune.explanation.price import Price, price_of
from autotune.explanation.roofs import Calls, Roof, cpu_roof, device_roof
from autotune.explanation.sides import measure_sides
from autotune.explanation.subject import Subject
from autotune.explanation.timeline import Span
from autotune.explanation.timer import PlanTimer, ReadyPlan
from autotune.explanation.trade import Trade, trade_of
from autotune.explanation.verdict import Side, Verdict, judge
from autotune.explanation.words import LABELS, MIXED, side_name, span
from autotune.native.library import DeviceError
from autotune.ops import Array, Shape
from autotune.planning.coverage import Coverage, tally
from autotune.planning.plan import Planned
from autotune.remote.board import Board
from autotune.tuning.stages.threads import threads_of

NOISY = 0.3


@dataclass(frozen=True)
class Explanation:
    model: str
    inputs: dict[str, Shape]
    devices: dict[str, str]
    interval_ms: float
    notices: list[str]
    """What must be read before the verdict."""
    verdict: Verdict
    served: str
    """The side that `load` would run, which the findings are about."""
    sides: list[Side]
    layers: dict[str, list[LayerRow]]
    timelines: dict[str, list[Span]]
    """These two by side."""
    roofs: dict[str, Roof]
    findings: list[Finding]
    price: Price | None
    history: list[list[Any]]
    """As in `Job`."""
    notes: list[str]
    trade: Trade | None = None
    coverage: Coverage = field(default_factory=dict)
    """Of the side that is served, by the times that were just measured."""
    busy: bool = False


def explain(
    subject: Subject, inputs: Mapping[str, Array], interval: float | None = None, batches: Sequence[int] = ()
) -> Explanation:
    """With no `interval`, plans are timed as their tune judged them. `batches` are measured whatever they cost."""
    tuned = subject.job.interval_ms / 1e3 if subject.job else 0
    with closing(PlanTimer(subject, tuned if interval is None else interval)) as timer:
        return _explained(timer, inputs, interval, batches)


def _explained(
    timer: PlanTimer, inputs: Mapping[str, Array], interval: float | None, batches: Sequence[int]
) -> Explanation:
    subject = timer.subject
    job, machine, graph = subject.job, subject.machine, subject.model.graph
    notices, notes = subject.notices, [*(machine.notes if isinstance(machine, Board) else ()), *graph.notes]
    runners, served = _runners(timer, inputs, notices)
    roofs, calls = _roofs(timer, runners, notes)
    timer.others.is_busy()  # so that the next look covers just the runs
    measured = measure_sides(timer, runners, calls)
    busy = timer.busy_notices()
    later = _roofs(timer, runners, [])[0]  # a machine drifts, and its roof is that of its best moment
    roofs = {backend: roof.or_higher(later.get(backend, roof)) for backend, roof in roofs.items()}
    factors = [pick.family.peak_factor(pick.config) for pick in runners[CPU].planned.decisions.picks]
    if CPU in roofs and max(factors, default=1) > 1:
        roofs[CPU] = replace(roofs[CPU], integer_gops=roofs[CPU].gflops * max(factors))
    layers = {name: layer_rows(one, subject.knowledge, roofs, calls.by_threads) for name, one in measured.items()}
    verdict = judge(sides := [one.side for one in measured.values()])
    coverage = tally(subject.model, [row.tuning for row in layers[served]], [row.time_ms for row in layers[served]])
    notices += _untuned(subject, layers)
    if job and 1e3 * timer.interval != job.interval_ms and interval:
        command = subject.tune_command("--interval", f"{1e3 * interval:g}ms")
        notes.append(f"the plans were not tuned for these idle gaps; `{command}` does that")
    low, typical, high = np.quantile(measured[served].side.samples_ms, [0.25, 0.5, 0.75])
    if high - low > NOISY * typical:
        notes.append(f"the middle half of the runs took {span(low, high)}; on a quieter machine more can be told")
    if graph.head:
        notes.append("the end of the model runs outside the plan, in its own framework, and is not in these times")
    if not machine.beside and not subject.is_remote:
        notes.append("to compare the CPU with an OpenCL device, add --device opencl")
    if machine.beside and machine.beside.separate and any(runner.segments for runner in runners.values()):
        name = LABELS[machine.beside.backend]
        notes.append(f"{name} runs its layers in one call, whose time is shared out by what each takes by itself")
    findings = (
        [] if busy else find_all(Profile(timer, inputs, measured, served, layers[served], verdict, batches), notes)
    )
    busy = busy or timer.busy_notices()
    narrow = next((one.planned.machine.narrow for side, one in runners.items() if side != CPU), None)
    return Explanation(
        model=graph.name,
        inputs=graph.input_shapes,
        devices={CPU: f"{machine.cpu.name}, {counted(runners[CPU].planned.machine.cpu.threads, 'thread')}"}
        | ({machine.beside.backend: machine.beside.name + f", {narrow}" * bool(narrow)} if machine.beside else {}),
        interval_ms=1e3 * timer.interval,
        notices=[*busy, *notices],
        verdict=verdict,
        served=served,
        sides=sides,
        layers=layers,
        timelines={name: one.timeline for name, one in measured.items()},
        roofs=roofs,
        findings=[] if busy else findings,
        price=price_of(job, subject.request.placement if machine.beside else CPU, coverage) if job else None,
        history=job.history if job else [],
        notes=notes,
        trade=trade_of(job) if job else None,
        coverage=coverage,
        busy=bool(busy),
    )


def _side_of(planned: Planned) -> str:
    """Layers that fall back are on the host under any placement."""
    pairs = zip(planned.network.layers, planned.decisions.picks, strict=True)
    backends = {pick.backend for layer, pick in pairs if not layer.problem.falls_back} or {CPU}
    return backends.pop() if len(backends) == 1 else MIXED


def _runners(timer: PlanTimer, inputs: Mapping[str, Array], notices: list[str]) -> tuple[dict[str, ReadyPlan], str]:
    """Each side's plan, and the side that is served."""
    subject, placement = timer.subject, timer.subject.request.placement
    plans = {side: subject.planned(side) for side in subject.machine.devices}
    if len(plans) == 1:
        return {CPU: timer.serve(plans[CPU], inputs)}, CPU
    served = placement
    if (side := _side_of(automatic := subject.planned("auto"))) == MIXED or placement == "auto":
        plans[side], served = automatic, side if placement == "auto" else placement
    runners = {CPU: timer.serve(plans[CPU], inputs)}
    try:
        return runners | {side: timer.serve(plans[side], inputs) for side in plans if side != CPU}, served
    except DeviceError as error:
        if placement not in ("auto", CPU):
            raise
        refusal = f"The {LABELS[list(plans)[1]]} device refused its plan"
        notices.append(f"{refusal}, so the model runs on the CPU: {first_line(error)}.")
        return runners, CPU


def _roofs(timer: PlanTimer, runners: Mapping[str, ReadyPlan], notes: list[str]) -> tuple[dict[str, Roof], Calls]:
    device = timer.subject.machine.beside
    counts = {1, *(threads_of(pick) for runner in runners.values() for pick in runner.planned.decisions.picks)}
    roofs: dict[str, Roof] = {}
    calls = Calls()
    try:
        roofs[CPU], calls = timer.call(partial(cpu_roof, timer, runners[CPU].planned, counts))
    except AutotuneError as error:
        notes.append(f"the CPU's roofline is not measured, and its launches count as compute: {first_line(error)}")
    if device and device.backend in runners:
        try:
            planned = runners[device.backend].planned
            roofs[device.backend] = timer.call(partial(device_roof, timer, planned, planned.machine.beside or device))
        except AutotuneError as error:
            notes.append(f"{LABELS[device.backend]}'s roofline is not measured: {first_line(error)}")
    return roofs, calls


def _untuned(subject: Subject, layers: Mapping[str, Sequence[LayerRow]]) -> list[str]:
    origins = {side: Counter(r.origin for r in rows if r.op != "fallback") for side, rows in layers.items()}
    lacking = {side: own for side, own in origins.items() if own.keys() - {"exact"} and side != MIXED}
    if not lacking:
        return []
    remedy = f"To tune it: {subject.tune_command()}"
    if not any(own["exact"] or own["stale"] for own in origins.values()):
        is_borrowed = any(own.keys() != {"default"} for own in lacking.values())
        borrowed = ", some of them borrowed from similar layers" * is_borrowed
        return [f"This model is not tuned on this machine, so these are the defaults{borrowed}. {remedy}"]
    parts = [
        f"on {side_name(side)}, {own.total() - own['exact']} of {counted(own.total(), 'layer')} "
        f"({', '.join(origin for origin in own if origin != 'exact')})"
        for side, own in lacking.items()
    ]
    return [f"Some layers are not tuned for this machine as it is now: {'; '.join(parts)}. {remedy}"]
