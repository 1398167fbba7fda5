"""A finding, its gain, and the measurements that it starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autotune.explanation.layers import LayerRow
from autotune.explanation.sides import Measured
from autotune.explanation.timer import PlanTimer
from autotune.explanation.verdict import Verdict
from autotune.families import Pick
from autotune.ops import Array, Problem
from autotune.planning.plan import Planned
from autotune.tuning.race import TIE, paired_ratio

TRIAL_SECONDS = 0.4


@dataclass(frozen=True)
class Gain:
    before_ms: float
    after_ms: float
    saved_ms: float
    interval: tuple[float, float] | None
    """Of `before_ms / after_ms`, from interleaved runs. None for an estimate."""
    measured: bool
    of: str
    """What the two times are of."""

    @staticmethod
    def between(before: Sequence[float] | Array, after: Sequence[float] | Array, of: str) -> "Gain":
        """From paired samples in milliseconds."""
        ratio, ms = paired_ratio(before, after), float(np.median(before))
        return Gain(ms, ms / ratio.median, ms - ms / ratio.median, (ratio.low, ratio.high), True, of)

    @staticmethod
    def estimated(before_ms: float, after_ms: float, of: str) -> "Gain":
        return Gain(before_ms, after_ms, before_ms - after_ms, None, False, of)

    def reversed(self, of: str) -> "Gain":
        """Of the opposite change."""
        interval = (1 / self.interval[1], 1 / self.interval[0]) if self.interval else None
        return Gain(self.after_ms, self.before_ms, -self.saved_ms, interval, self.measured, of)

    @property
    def is_real(self) -> bool:
        return bool(self.interval and self.interval[0] > 1 and self.saved_ms > TIE * self.before_ms)


@dataclass(frozen=True)
class Finding:
    kind: str
    problem: str
    remedy: str
    gain: Gain | None
    """None where nothing that was tried helps."""
    layer: str | None = None


@dataclass(frozen=True)
class Profile:
    timer: PlanTimer
    inputs: Mapping[str, Array]
    sides: Mapping[str, Measured]
    served: str
    rows: Sequence[LayerRow]
    """Of the side that is served."""
    verdict: Verdict
    batches: Sequence[int]

    @property
    def planned(self) -> Planned:
        return self.sides[self.served].runner.planned

    @property
    def other_side(self) -> str:
        """The side that is compared with the CPU."""
        return list(self.timer.subject.machine.devices)[-1]

    def share_of(self, layers: Sequence[int]) -> float:
        return sum(self.rows[index].share for index in layers)

    def best_of(self, plans: Sequence[Planned]) -> tuple[int, Gain]:
        """The fastest of these in place of the served plan. Its gain is from other samples than those that chose it."""
        own, others = self.sides[self.served].runner, self.timer.enter(plans, self.inputs)
        best = 0
        if len(others) > 1:
            samples = self.timer.time(others, TRIAL_SECONDS)
            best = int(np.median(samples / samples[:, :1], axis=0).argmin())
        before, after = self.timer.time([own, others[best]], TRIAL_SECONDS).T
        return best, Gain.between(before, after, "the whole model")

    def beside(self, layer: int, others: Sequence[Problem]) -> Array:
        """Milliseconds, as rounds × problems, of a layer alone and then of other problems on its backend."""
        problem, pick = self.planned.network.layers[layer].problem, self.planned.decisions.picks[layer]
        device, knowledge = self.planned.machine.devices[pick.backend], self.timer.subject.knowledge
        field: list[tuple[Problem, Pick]] = [(other, knowledge.best(other, device).pick) for other in others]
        return self.timer.time_alone([(problem, pick), *field], self.planned)
