"""Chooses each product's number format: the most time saved within the tolerance.

Every layer is timed in each format inside the model, so its conversions are charged. Errors of different layers are
close to independent, so their squares add up; they are measured for groups of layers, and the group that loses most is
split. That ranks every step from one format to a faster one, by the time it saves for the error it adds. The plan takes
as many of them as keep the tolerance in real runs on all the samples.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autotune.backends.device import CPU
from autotune.families import default_pick
from autotune.graph.formats import format_sites
from autotune.ops import Problem
from autotune.ops.formats import FORMATS, in_format
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.tuning.measure.whole_model import Contender
from autotune.tuning.stages.accuracy import Accuracy
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.variants import default_plan

STAGE = "choosing number formats"
NEEDS_SAMPLES = ("int8",)  # its error depends too much on the values to be judged on noise
WORTH_TIMING = 1.15  # of fp32's estimate
WORTH_TAKING = 0.97  # of the time of each format that is more exact
LOCATING_SHARE = 0.2  # of the budget
CHOOSING_SHARE = 0.6  # from there on, the rest of the tune needs it
ESTIMATE_ROUNDS = 2  # what a layer's estimate counts for, so that a disturbed round or two decide nothing
WORTH_SEARCHING = 0.005  # of the time
NEGLIGIBLE = 0.01  # of the tolerance's square

Assignment = Mapping[int, str]
"""The format of some layers, by index."""
_Group = tuple[str, tuple[int, ...]]


class _Step(NamedTuple):
    layer: int
    format: str
    seconds: float
    """Saved."""
    variance: float
    """What the square of the error grows by."""


@dataclass(frozen=True)
class Trade:
    """What the choice came to."""

    planned: Planned
    tried: list[dict[str, Any]] = field(default_factory=list)
    """As `Report.plans_tried`, but with each time as a `share` of fp32's."""
    kept_wide: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By name, the layers that a narrower format would be faster for: the format that each keeps, and why."""


def choose_formats(context: Context, model: Model, wide: Planned, accuracy: Accuracy) -> Trade:
    """`wide` has the fusions and the cores, in fp32."""
    context.checkpoint(STAGE, ())
    precision, note = context.settings.precision, context.progress.note
    allowed = [name for name in FORMATS if precision in ("auto", name)]
    formats = [name for name in allowed if accuracy.is_representative or name not in NEEDS_SAMPLES]
    with context.measurer.clock.phase("number formats"):
        choice = _Choice(context, model, wide, accuracy, formats)
        trade = choice.trade() if choice.options else Trade(wide)
    context.whole.keep([])
    if precision == "tf32" and not any(device.facts.get("allows_tf32") for device in context.machine.devices.values()):
        note("only torch's devices have tf32, so the plan is in fp32; for narrow numbers here, give --precision auto")
    elif formats and not choice.options:
        note(f"no layer is faster in {' or '.join(formats)} on this processor, so on the CPU the plan is in fp32")
    elif formats and not trade.planned.decisions.fusions.formats:
        note(f"no narrow format keeps the tolerance of {accuracy.tolerance:g}, so on the CPU the plan is in fp32")
    return trade


class _Choice:
    def __init__(
        self, context: Context, model: Model, wide: Planned, accuracy: Accuracy, formats: Sequence[str]
    ) -> None:
        self._whole, self._clock, self._accuracy = context.whole, context.measurer.clock, accuracy
        self._model, self._wide, self._sites = model, wide, format_sites(wide.network)
        self._estimates = {problem: self._promising(problem, formats) for problem in self._problems()}
        able = {name: [at for at in self._sites if name in self._estimates[self._problem(at)]] for name in formats}
        able = {name: layers for name, layers in able.items() if layers}
        self._tried: dict[Contender, Assignment] = {}
        self.options: dict[int, dict[str, float]] = {}
        """For each layer that has any, the seconds of the formats that gain, the most exact first."""
        if able:
            # These hold the packed weights that all the later plans share.
            self._held = self._whole.enter(
                [wide, *(self._plan(dict.fromkeys(able[name], name)) for name in able)], keep=True
            )
            self._time(able)

    def _has_time(self) -> bool:
        return self._clock.elapsed < CHOOSING_SHARE * self._clock.allowed

    def _problem(self, layer: int) -> Problem:
        return self._wide.network.layers[layer].problem

    def _problems(self) -> dict[Problem, list[int]]:
        return {problem: at for problem, at in self._wide.network.distinct.items() if at[0] in self._sites}

    def _promising(self, problem: Problem, formats: Sequence[str]) -> dict[str, float]:
        """By the estimates, so that the others need not be compiled. Each is a share of fp32's."""
        cpu, found, bar = self._wide.machine.cpu, {}, WORTH_TIMING
        wide = default_pick(problem, cpu).estimate(problem, cpu)
        for name in formats:
            pick = default_pick(narrow := in_format(problem, name), cpu)
            if pick.family.format_of(pick.config) == name and (cost := pick.estimate(narrow, cpu) / wide) < bar:
                found[name], bar = cost, WORTH_TAKING * cost
        return found

    def _plan(self, assignment: Assignment) -> Planned:
        fusions = self._wide.decisions.fusions.with_formats({self._sites[at]: name for at, name in assignment.items()})
        return default_plan(self._model.network(fusions), fusions, self._wide.machine, CPU)

    def _enter(self, assignment: Assignment) -> Contender:
        self._whole.keep(self._held)
        return self._whole.enter([self._plan(assignment)], keep=True)[0]

    def _time(self, able: Mapping[str, Sequence[int]]) -> None:
        running = {name: one for name, one in zip(("fp32", *able), self._held, strict=True) if one.error < math.inf}
        if "fp32" not in running:
            return
        contenders = list(running.values())
        rounds = self._whole.rounds_within(contenders, 0.05 * self._clock.allowed, 21)
        samples = np.stack(self._whole.profile(contenders, rounds), axis=1)
        self._wide_seconds = np.median(samples[:, 0], axis=0)
        for problem, layers in self._problems().items():
            totals, bar, estimates = samples[:, :, layers].sum(axis=2), WORTH_TAKING, self._estimates[problem]
            for name, ratios in zip(running, (totals / totals[:, :1]).T, strict=True):
                if name in estimates and (ratio := np.median([*ratios, *[estimates[name]] * ESTIMATE_ROUNDS])) < bar:
                    bar = WORTH_TAKING * ratio
                    for layer in layers:
                        self.options.setdefault(layer, {})[name] = ratio * self._wide_seconds[layer]

    def _loss(self, assignment: Assignment) -> float:
        """As a share of what a plan may lose."""
        self._tried[contender := self._enter(assignment)] = assignment
        return self._accuracy.share(contender, safely=True)

    def _most(self, steps: Sequence[_Step], loss: float) -> int:
        """How many of the steps keep the tolerance, where all together have too great a `loss`. Each plan's loss
        corrects the guess at the next; without time, the first that keeps it is taken."""
        expected = np.sqrt(np.cumsum([0, *(max(step.variance, 0) for step in steps)]))
        saved = np.cumsum([0, *(step.seconds for step in steps)]) / self._wide_seconds.sum()
        low, high, count = 0, len(steps), len(steps)
        while high - low > 1 and not (low and (saved[high - 1] - saved[low] < WORTH_SEARCHING or not self._has_time())):
            guess, room = (low + high) // 2, max((high - low) // 8, 1)
            if 0 < loss < math.inf:
                aim = expected[count] / loss * (1 if self._has_time() else 0.7)
                guess = int(np.searchsorted(expected, aim, "right")) - 1
            count = min(max(guess, low + room), high - room)
            loss = self._loss(_taking(steps[:count]))
            low, high = (count, high) if loss <= 1 else (low, count)
        return low

    def trade(self) -> Trade:
        chosen, left = {layer: list(seconds)[-1] for layer, seconds in self.options.items()}, list[_Step]()
        if (loss := self._loss(chosen)) > 1:
            steps = self._ranked(self._variances(self._accuracy.worst(next(iter(self._tried)))[0]))
            count = self._most(steps, loss)
            chosen, left = _taking(steps[:count]), steps[count:]
        rows = [self._row(contender, own, own == chosen) for contender, own in self._tried.items()]
        rows = [self._row(self._held[0], {}, not chosen), *(row for row in rows if row["error"] < math.inf)]
        return Trade(self._plan(chosen), sorted(rows, key=lambda row: -row["share"]), self._reasons(chosen, left))

    def _variances(self, most: float) -> dict[tuple[str, int], float]:
        """The square of the error that each layer makes in each of its formats. `most` is that of the fastest plan."""
        until = self._clock.elapsed + LOCATING_SHARE * self._clock.allowed
        small = NEGLIGIBLE * min(most, self._accuracy.tolerance) ** 2

        def variance(name: str, layers: Sequence[int]) -> float:
            (error,) = self._accuracy.errors(self._enter(dict.fromkeys(layers, name)), [0])
            return min(error, 1e3) ** 2

        # Layers that pose the same problem have the same role in their blocks, so they stay together longest.
        ordered = [layer for layers in self._problems().values() for layer in layers if layer in self.options]
        names = dict.fromkeys(name for seconds in self.options.values() for name in seconds)
        parts = [(name, tuple(layer for layer in ordered if name in self.options[layer])) for name in names]
        groups: dict[_Group, float] = {part: variance(*part) for part in parts}
        while self._clock.elapsed < until and self._has_time():
            if not (wide := [group for group, lost in groups.items() if len(group[1]) > 1 and lost > small]):
                break
            name, layers = group = max(wide, key=groups.__getitem__)
            del groups[group]
            for half in (layers[: len(layers) // 2], layers[len(layers) // 2 :]):
                groups[name, half] = variance(name, half)
        return {(name, layer): lost / len(layers) for (name, layers), lost in groups.items() for layer in layers}

    def _ranked(self, variances: Mapping[tuple[str, int], float]) -> list[_Step]:
        """Each layer goes from fp32 to the format that saves most for its error, and from there on likewise."""
        steps = []
        for layer, options in self.options.items():
            seconds, lost = self._wide_seconds[layer], 0.0
            while faster := [
                _Step(layer, name, seconds - own, variances[name, layer] - lost)
                for name, own in options.items()
                if own < seconds
            ]:
                steps.append(step := min(faster, key=_price))
                seconds, lost = options[step.format], variances[step.format, layer]
        return sorted(steps, key=_price)

    def _row(self, contender: Contender, assignment: Assignment, is_chosen: bool) -> dict[str, Any]:
        saved = sum(self._wide_seconds[layer] - self.options[layer][name] for layer, name in assignment.items())
        (error, loss), share = self._accuracy.worst(contender), float(1 - saved / self._wide_seconds.sum())
        return {
            "share": share,
            "error": error,
            "loss": loss,
            "layers": dict(Counter(assignment.values())),
            "chosen": is_chosen,
        }

    def _reasons(self, chosen: Assignment, left: Sequence[_Step]) -> dict[str, tuple[str, str]]:
        reasons = {}
        for _, step in sorted({step.layer: step for step in reversed(left)}.items()):
            saved, error = step.seconds / self._wide_seconds.sum(), math.sqrt(max(step.variance, 0))
            why = f"{step.format} would save {saved:.1%} of the time, and change the outputs by about {error:.1e}"
            reasons[self._wide.network.layers[step.layer].name] = chosen.get(step.layer, "fp32"), why
        return reasons


def _price(step: _Step) -> float:
    return max(step.variance, 0) / step.seconds


def _taking(steps: Sequence[_Step]) -> dict[int, str]:
    return {step.layer: step.format for step in steps}
