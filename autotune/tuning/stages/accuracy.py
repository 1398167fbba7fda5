"""What a plan in narrow numbers loses on the samples, by native runs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from autotune.errors import CheckError
from autotune.ops import Array
from autotune.planning.plan import Planned
from autotune.tuning.measure.expected import relative_error
from autotune.tuning.measure.whole_model import Contender, WholeModel
from autotune.tuning.samples import FEWEST_SAMPLES, Metric, loss_by

SPREAD = 1.75  # of a ResNet's errors on photographs, the worst of eight was up to twice the worst of eight others
DOUBTFUL_MARGIN = 3  # for noise, or a sample or two


class Accuracy:
    """A sample that has no reference in float64 gets the outputs of the plan `wide`, which is all in fp32."""

    def __init__(
        self, whole: WholeModel, wide: Callable[[], Planned], tolerance: float, metric: Metric | None, real: int
    ) -> None:
        """`real` counts the samples that are not noise."""
        self._whole, self._wide, self._metric, self.tolerance = whole, wide, metric, tolerance
        self.samples = range(len(whole.samples))
        self._order = list(self.samples)
        self.is_representative = real >= FEWEST_SAMPLES
        self._margin = 1 + SPREAD / math.sqrt(real) if self.is_representative else DOUBTFUL_MARGIN
        """The worst of other inputs may lose this much more than the worst sample."""
        self._references: dict[int, Mapping[str, Array]] = {}
        self._found: dict[tuple[Contender, int], tuple[float, float]] = {}

    def _reference(self, sample: int) -> Mapping[str, Array]:
        if not self._references:
            missing = [index for index in self.samples if not self._whole.samples[index][1]]
            wide = self._whole.enter([self._wide()] if missing else [])
            made = [self._whole.outputs(wide[0], index) for index in missing]
            if not all(made):
                raise CheckError("the plan in fp32 could not be built and run; check the compiler and the driver")
            self._references = {index: y for index, (_, y) in enumerate(self._whole.samples)}
            self._references |= dict(zip(missing, made, strict=True))
        return self._references[sample]

    def _measured(self, contender: Contender, sample: int) -> tuple[float, float]:
        """The relative error, and the user's loss."""
        if not self._metric and [at for at in self.samples if self._whole.samples[at][1]] == [sample]:
            self._found[contender, sample] = contender.error, contender.error  # it ran on that one as it was entered
        if (contender, sample) not in self._found:
            reference, error = self._reference(sample), math.inf
            if contender.error < math.inf and (outputs := self._whole.outputs(contender, sample)):
                error = relative_error(outputs, reference)
            loss = loss_by(self._metric, reference, outputs) if self._metric and error < math.inf else error
            self._found[contender, sample] = error, loss
        return self._found[contender, sample]

    def errors(self, contender: Contender, samples: Iterable[int]) -> list[float]:
        return [self._measured(contender, sample)[0] for sample in samples]

    def worst(self, contender: Contender) -> tuple[float, float]:
        """The largest relative error and the largest loss, on the samples that it has been run on."""
        known: Sequence[tuple[float, float]] = [found for (one, _), found in self._found.items() if one is contender]
        errors, losses = zip(*known or [(contender.error, contender.error)], strict=True)
        return max(errors), max(losses)

    def share(self, contender: Contender, *, safely: bool = False) -> float:
        """Its loss as a share of the tolerance; `safely`, of what leaves room for inputs that the tune has not seen.
        It stops at a sample that is past 1, which the next plan then meets first."""
        allowed, most = self.tolerance / (self._margin if safely else 1), 0.0
        for sample in self._order:
            if (most := max(most, self._measured(contender, sample)[1] / allowed)) > 1:
                self._order = [sample, *(other for other in self._order if other != sample)]
                break
        return most

    def keeps(self, contender: Contender, *, safely: bool = False) -> bool:
        return self.share(contender, safely=safely) <= 1
