"""Holds a plan in a narrow float to its tolerance. In fp32 it changes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.backends.device import CPU
from autotune.ops.dtypes import DType
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.tuning.budget import Clock
from autotune.tuning.measure.expected import Sample
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.stages.sensitivity import Sensitivity
from autotune.tuning.stages.variants import with_picks


class Tolerance:
    def __init__(
        self, model: Model, dtype: DType | None, allowed: float | None, samples: Sequence[Sample], clock: Clock
    ) -> None:
        self._allowed, self._narrow = allowed, None
        if dtype and allowed:
            until = max(0.25 * clock.allowed, 5)
            with clock.phase(f"checking {dtype}"):
                self._narrow = Sensitivity(model.layer_by_layer, dtype, samples, allowed, lambda: clock.elapsed < until)

    def keeping_fp32(self, planned: Planned) -> Planned:
        names = frozenset(self._narrow.reasons if self._narrow else ())
        return replace(planned, decisions=replace(planned.decisions, in_fp32=names))

    def met(self, planned: Planned, whole: WholeModel) -> Planned:
        """The device has the last word on the tolerance. Half arithmetic goes first, and then the worst layers."""
        planned, tolerance = self.keeping_fp32(planned), self._allowed
        if not self._narrow or not tolerance or all(pick.backend == CPU for pick in planned.decisions.picks):
            return planned
        while whole.enter([planned])[0].error > tolerance:
            picks = [pick.plain("lossy") for pick in planned.decisions.picks]
            if tuple(picks) == planned.decisions.picks and not self._narrow.tighten():
                break
            planned = self.keeping_fp32(with_picks(planned, picks, planned.decisions.flush_period))
        return planned

    def kept(self, planned: Planned) -> dict[str, str]:
        reasons, kept = self._narrow.reasons if self._narrow else {}, planned.decisions.in_fp32
        return {layer.name: reasons[layer.name] for layer in planned.network.layers if layer.name in kept}
