"""Finds the layers that overflow or lose too much in a narrow float, by runs in numpy with some of them rounded.

Rounding errors of different layers are close to independent, so their squares add up. The network is split in halves,
and the part that loses most is split again, until leaving the worst parts in fp32 meets the tolerance.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from autotune.graph.layers import Network
from autotune.graph.view import View
from autotune.ops import Array
from autotune.ops.dtypes import DType
from autotune.planning.precision import narrowed, needing_fp32
from autotune.tuning.measure.expected import Sample, relative_error

HEADROOM = 2  # other inputs than the samples may be this much larger
MARGIN = 0.7  # of the tolerance: other inputs lose more or less than the samples
MOST_RUNS = 128


def simulate(
    network: Network, dtype: DType, inputs: Mapping[str, Array], narrow: Collection[str]
) -> tuple[dict[str, Array], set[str]]:
    """The outputs, and the names of the layers whose results come near the type's largest value."""
    others, large = {layer.name for layer in network.layers} - set(narrow), set()
    network = narrowed(network, dtype, [not layer.problem.falls_back for layer in network.layers], others)
    memory = {name: np.zeros(size, np.uint8) for name, size in network.buffer_sizes.items()}

    def read(view: View) -> Array:
        constant = network.constants.get(view.buffer)
        values = view.of(
            memory[view.buffer] if constant is None else np.ascontiguousarray(view.dtype.convert(constant))
        )
        return values.astype(np.float32) if view.dtype.is_narrow_float else values

    for name, view in network.inputs.items():
        view.of(memory[view.buffer])[...] = inputs.get(name, 0)  # a sample has no seed
    for layer in network.layers:
        result = layer.problem.reference(*map(read, layer.operands))
        if (
            result.dtype.kind == "f"
            and np.abs(result).max(initial=0, where=np.isfinite(result)) > dtype.limits.max / HEADROOM
        ):
            large.add(layer.name)
        layer.result.of(memory[layer.result.buffer])[...] = layer.result.dtype.convert(result)
    return {name: read(view) for name, view in network.outputs.items()}, large


class Sensitivity:
    def __init__(
        self, network: Network, dtype: DType, samples: Sequence[Sample], tolerance: float, has_time: Callable[[], bool]
    ) -> None:
        self._network, self._dtype, self._has_time = network, dtype, has_time
        self._floats: Counter[str] = Counter()
        for layer in network.layers:
            weights = sum(layer.operands[index].size for index in layer.problem.weights[:1])
            self._floats[layer.name] += layer.result.size + weights
        self.reasons = needing_fp32(network, dtype)
        """The layers that stay in fp32, by name."""
        checked: list[Sample] = []
        for inputs, outputs in samples:  # the device's own runs check those that there is no time for
            if not checked or has_time():
                in_fp32, large = simulate(network, dtype, inputs, ())
                self.reasons |= dict.fromkeys(large, f"its results come near {dtype}'s largest value")
                checked.append((inputs, outputs or in_fp32))
        names = dict.fromkeys(layer.name for layer in network.layers if not layer.problem.falls_back)
        rest = tuple(name for name in names if name not in self.reasons)
        in_time = (sample for number, sample in enumerate(checked) if not number or has_time())
        errors = [relative_error(simulate(network, dtype, inputs, rest)[0], outputs) for inputs, outputs in in_time]
        self._sample = checked[int(np.argmax(errors))]
        self._errors = {rest: max(errors)} if rest else {}
        self._locate(MARGIN * tolerance)

    def _error(self, names: Collection[str]) -> float:
        """On the sample that loses most."""
        return relative_error(simulate(self._network, self._dtype, self._sample[0], names)[0], self._sample[1])

    def _loss_per_float(self, part: tuple[str, ...]) -> float:
        return self._errors[part] ** 2 / sum(map(self._floats.__getitem__, part))

    def _worst(self, allowed: float) -> list[tuple[str, ...]]:
        """The parts that have to go for the others to add up to less than `allowed`: most loss per byte saved first."""
        parts, worst = sorted(self._errors, key=self._loss_per_float), []
        while parts and math.hypot(*map(self._errors.__getitem__, parts)) > allowed:
            worst.append(parts.pop())
        return worst

    def _locate(self, allowed: float) -> None:
        for _ in range(MOST_RUNS // 2):
            wide = [part for part in self._worst(allowed) if len(part) > 1]
            if not wide or not self._has_time():
                break
            del self._errors[part := max(wide, key=len)]
            self._errors |= {half: self._error(half) for half in (part[: len(part) // 2], part[len(part) // 2 :])}
        self._give_up(self._worst(allowed))

    def _give_up(self, parts: Sequence[tuple[str, ...]]) -> None:
        for part in parts:
            others = f" with {len(part) - 1} neighbours" * (len(part) > 1)
            self.reasons |= dict.fromkeys(
                part, f"in {self._dtype}{others} it changes the outputs by {self._errors.pop(part):.1e}"
            )

    def tighten(self) -> bool:
        """Halve what the narrow layers lose, after a device has lost more than numpy did. False if none is left."""
        parts = self._worst(min(math.hypot(*self._errors.values()), 1) / 2) or list(self._errors)
        self._give_up(parts)
        return bool(parts)
