"""Measures each placement: its wall time from plain runs, and its parts from traced runs in the same rounds."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from autotune.backends.device import CPU
from autotune.explanation.roofs import Calls
from autotune.explanation.segments import StepTimer
from autotune.explanation.timeline import Span, StepRole, roles_of, segment_role, spans_of, without_clock
from autotune.explanation.timer import FEWEST_ROUNDS, PlanTimer, ReadyPlan
from autotune.explanation.verdict import Side, Split
from autotune.ops import Array
from autotune.tuning.race import paired_ratio

SECONDS, BRIEF = 1.5, 0.001
ATTEMPTS, AGREEMENT = 3, 0.06

Visit = tuple[float, tuple[float, Array]]
"""The seconds of a plain run, and the trace of another."""


@dataclass(frozen=True)
class Measured:
    runner: ReadyPlan
    side: Side
    layer_ms: list[float]
    timeline: list[Span]
    """Of the traced run of median length."""


def measure_sides(timer: PlanTimer, runners: Mapping[str, ReadyPlan], calls: Calls) -> dict[str, Measured]:
    target = timer.target

    def quickest(runner: ReadyPlan) -> float:
        return min(seconds() for seconds in [target.timed(runner.bound.steps) for _ in range(3)])

    is_brief = {r: not timer.interval and timer.call(partial(quickest, r)) < BRIEF for r in runners.values()}
    visited: Counter[ReadyPlan] = Counter()

    def visit(runner: ReadyPlan) -> Visit:
        """The two go first by turns, since on a busy machine the later is more often interrupted."""
        found: dict[object, Any] = {}
        visited[runner] += 1
        for run in (target.timed, target.traced)[:: 1 if visited[runner] // len(runners) % 2 else -1]:
            if timer.interval or not found:
                timer.make_ready(runner)
            if is_brief[runner]:  # in microseconds, it shows whether the processor has just been down this path
                run(runner.bound.steps)
            found[run] = run(runner.bound.steps)
        on_host = all(pick.backend == CPU for pick in runner.planned.decisions.picks)
        return found[target.timed](), without_clock(found[target.traced](), on_host * calls.tracing / 1e3)

    rounds: list[list[Visit]] = []
    for _ in range(ATTEMPTS):  # on a busy machine, the two kinds of run take more rounds to agree
        rounds += timer.in_turns(list(runners.values()), visit, SECONDS * (2 if timer.interval else 1))
        if all(abs(_traced_over_plain(visits) - 1) < AGREEMENT for visits in zip(*rounds, strict=True)):
            break
    samples = 1e3 * np.array([[plain for plain, _ in visits] for visits in rounds])
    found = {}
    for column, (name, runner) in enumerate(runners.items()):
        # Medians taken one by one could fall on different sides of a change of clock; ratios to one anchor cannot.
        wall = float(np.median(samples[:, 0])) * paired_ratio(samples[:, column], samples[:, 0]).median
        found[name] = _measured(name, runner, wall, [visits[column] for visits in rounds], _roles(timer, runner, calls))
    return found


def _traced_over_plain(visits: Sequence[Visit]) -> float:
    return paired_ratio([traced for _, (traced, _) in visits], [plain for plain, _ in visits]).median


def _roles(timer: PlanTimer, runner: ReadyPlan, calls: Calls) -> list[StepRole]:
    layers, bound = runner.planned.network.layers, runner.bound
    segments = {
        number: segment_role(segment, layers, *StepTimer(timer.target, segment).seconds(FEWEST_ROUNDS))
        for number, segment in runner.segments.items()
    }
    by_step = {step: (index, layers[index]) for index, passes in enumerate(bound.layer_steps) for step in passes}
    return roles_of(bound.program.steps, by_step, calls.by_threads, list(runner.planned.machine.devices)[-1], segments)


def _measured(name: str, runner: ReadyPlan, wall: float, visits: Sequence[Visit], roles: list[StepRole]) -> Measured:
    """The parts are means over the middle half of the traced runs, which leaves out those that were disturbed."""
    layers = runner.planned.network.layers
    plain, traces = [1e3 * seconds for seconds, _ in visits], [trace for _, trace in visits]
    traced_ms = wall * _traced_over_plain(visits)
    middle = sorted(traces, key=lambda trace: trace[0])[len(traces) // 4 : len(traces) - len(traces) // 4]
    timelines = [spans_of(roles, *trace) for trace in middle]
    scale = traced_ms / sum(1e3 * seconds for seconds, _ in middle)
    parts: defaultdict[str, float] = defaultdict(float)
    by_layer = np.zeros((len(timelines), len(layers)))
    for number, timeline in enumerate(timelines):
        for span in timeline:
            parts[span.part] += scale * span.ms
            if span.layer is not None:
                by_layer[number, span.layer] += span.ms
    typical = np.median(by_layer, axis=0)  # so that no layer is blamed for an interruption
    layer_ms = (typical * (parts["compute"] + parts["layout"]) / (typical.sum() or 1)).tolist()
    operators: defaultdict[str, float] = defaultdict(float)
    for layer, ms in zip(layers, layer_ms, strict=True):
        operators[layer.problem.op] += ms
    side = Side(name, wall, Split(**parts), dict(operators), plain)
    return Measured(runner, side, layer_ms, timelines[len(timelines) // 2])
