"""Holds a plan in narrow numbers to its tolerance. In fp32 it changes nothing."""

from dataclasses import replace
from functools import partial

from autotune.backends.device import CPU
from autotune.families import Pick, default_pick
from autotune.families.fallback import FALLBACK
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.planning.planner import usual_fusions
from autotune.tuning.measure.whole_model import Contender
from autotune.tuning.stages.accuracy import Accuracy
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.sensitivity import Sensitivity
from autotune.tuning.stages.variants import default_plan, with_picks

IN_FP32 = 1e-4  # or a few times the error of the best plan, where the model itself loses more in fp32


class Tolerance:
    def __init__(self, context: Context, model: Model) -> None:
        settings, clock, dtype = context.settings, context.measurer.clock, context.machine.narrow
        self._whole, self._rounding, self._narrow, self.accuracy = context.whole, context.rounding_error, None, None
        if settings.tolerance:
            allowed = settings.tolerance if settings.metric else max(settings.tolerance, context.rounding_error)
            usual, machine = usual_fusions(context.measurer.machine), context.measurer.machine
            wide = partial(default_plan, model.network(usual), usual, machine, CPU)
            self.accuracy = Accuracy(context.whole, wide, allowed, settings.metric, context.real_samples)
            if dtype and settings.placement != CPU:
                share = 0.1 if CPU in settings.backends(context.machine) else 0.25  # the CPU's formats need time too
                until, samples = clock.elapsed + max(share * clock.allowed, 4), context.whole.samples
                with clock.phase(f"checking {dtype}"):
                    self._narrow = Sensitivity(
                        model.layer_by_layer, dtype, samples, allowed, lambda: clock.elapsed < until
                    )

    def keeping_fp32(self, planned: Planned) -> Planned:
        names = frozenset(self._narrow.reasons if self._narrow else ())
        return replace(planned, decisions=replace(planned.decisions, in_fp32=names))

    def met(self, planned: Planned) -> Planned:
        """The device has the last word on the tolerance. Kernels that round more than the defaults go first, and then,
        beside the CPU, the worst layers."""
        if not (accuracy := self.accuracy):
            return planned
        careful = _as_exact_as_the_defaults(planned := self.keeping_fp32(planned))
        may_lose_more = careful != planned.decisions.picks
        if may_lose_more and not accuracy.keeps(self._whole.enter([planned])[0], safely=not self._narrow):
            planned = with_picks(planned, careful, planned.decisions.flush_period)
        if self._narrow and any(pick.backend != CPU for pick in planned.decisions.picks):
            while not accuracy.keeps(self._whole.enter([planned])[0]) and self._narrow.tighten():
                planned = self.keeping_fp32(planned)
        return planned

    def admits(self, contender: Contender, least: float) -> bool:
        """`least` is the error of the most exact plan. One that is as exact is admitted whatever the tolerance."""
        if self.accuracy and contender.planned.is_narrow:
            has_formats = bool(contender.planned.decisions.fusions.formats)
            return self.accuracy.keeps(contender) or (contender.error <= least and not has_formats)
        return contender.error <= max(IN_FP32, 3 * least, self._rounding)

    def kept(self, planned: Planned) -> dict[str, str]:
        reasons, kept = self._narrow.reasons if self._narrow else {}, planned.decisions.in_fp32
        return {layer.name: reasons[layer.name] for layer in planned.network.layers if layer.name in kept}


def _as_exact_as_the_defaults(planned: Planned) -> tuple[Pick, ...]:
    def rounding(pick: Pick) -> tuple[str, float]:
        return pick.family.format_of(pick.config), pick.family.error_factor(pick.config)

    picks = [pick if pick is FALLBACK else pick.plain("lossy") for pick in planned.decisions.picks]
    for index, layer in enumerate(planned.network.layers):
        if layer.problem.arithmetic and picks[index].backend == CPU:
            default = default_pick(layer.problem, planned.machine.cpu)
            (name, factor), (usual_name, usual_factor) = rounding(picks[index]), rounding(default)
            picks[index] = default if name != usual_name or factor > usual_factor else picks[index]
    return tuple(picks)
