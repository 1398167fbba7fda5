"""A layer's weights: those of a file, or else seeded random ones that keep a signal alive at any depth."""

import math
from collections.abc import Callable

import numpy as np

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.builder import Value
from autotune.models.layered.layer import Layer
from autotune.models.layered.spread import Spread, Spreads
from autotune.models.wiring import quoted
from autotune.ops import Array, Shape, format_shape

MAX_MADE_UP = 2**28
"""The most values that a reader may allocate on the word of a text alone: 1 GiB."""
_LONGEST_VECTOR = 2**24

_ACTIVE_SHIFT = 1.2
"""The mean ahead of an activation, in deviations. At 0, each ReLU magnifies the relative rounding error 1.21 times,
which is 10⁸ times over a hundred layers. Here that is 1.04, or 50 times, and a ninth of the values are still cut."""

Stored = Callable[[Layer, str], Array]
"""The flat array that a layer has under a name."""


class Weights:
    """Each method returns the stored array of that name, if the model has its weights."""

    def __init__(self, graph: Graph, stored: Stored | None, *, blank: bool = False) -> None:
        """With `blank` all weights are zero and cost nothing, for a reading that only tries whether shapes fit."""
        self.made_up = 0
        self._stored, self.is_blank = stored, blank
        self._spreads = None if stored or blank else Spreads(graph)

    def begin(self, layer: Layer) -> None:
        self._layer, self._draws = layer, 0

    def spread(self, x: Value | None) -> Spread:
        """None stands for values that are standard already."""
        return self._spreads.of(x) if self._spreads and x is not None else Spread(0, 1)

    def equate(self, y: Value, x: Value) -> Value:
        if self._spreads:
            self._spreads.equate(y, x)
        return y

    def around(self, name: str, shape: Shape, centre: float, reach: float) -> Array:
        values = self._take(name, shape)
        if self._spreads:
            values *= 2 * reach
            values += centre - reach
        return values

    def filters(self, name: str, shape: Shape, x: Value | None, *, terms: float | None = None) -> Array:
        """Weights whose products with `x`, summed over all axes but the first, have variance 1.

        Each filter sums to zero, or the mean of every ReLU would add up to a constant that drowns the input. That
        cannot be had where an output sums over some other set of weights, whose number is then given as `terms`.
        """
        (mean, deviation), row = self.spread(x), math.prod(shape[1:])
        if not self._spreads or terms or row < 4 or deviation <= 0.01 * abs(mean):
            reach = math.sqrt(3 / (terms or row or 1)) / (math.hypot(mean, deviation) or 1)
            values = self.around(name, shape, 0, reach)
            if deviation:
                return values
            # A constant input gives every output the same rounding error. On a binary grid there is none.
            step = 2.0 ** (math.floor(math.log2(reach)) - 8)
            return np.round(values / step) * step
        values = self._take(name, shape).reshape(-1, row)
        values -= values.mean(axis=1, keepdims=True)
        values *= math.sqrt(12 / (row - 1)) / deviation
        return values.reshape(shape)

    def scales(self, name: str, shape: Shape, x: Value) -> Array:
        """Factors that bring `x` to a deviation of about 1."""
        mean, deviation = self.spread(x)
        centre = 1 / (max(deviation, abs(mean) / 4) or 1)
        return self.around(name, shape, centre, 0.2 * centre)

    def int8_scales(self, name: str, largest: Array) -> Array:
        """Factors that bring values of these sizes to 127."""
        return self._stored(self._layer, name) if self._stored else 127 / np.where(largest > 0, largest, 1)

    def shifts(self, name: str, shape: Shape, x: Value | None, *, activated: bool) -> Array:
        """Addends that bring the mean of `x` to 0, or ahead of an activation to where it cuts few of the values."""
        return self.around(name, shape, _ACTIVE_SHIFT * activated - self.spread(x).mean, 0.2)

    def _take(self, name: str, shape: Shape) -> Array:
        """The stored values, or fresh ones between 0 and 1."""
        count = math.prod(shape)
        if min(shape, default=1) < 1:
            raise self._layer.malformed(f"its {name} would have the shape {format_shape(shape)}")
        if self._stored:
            return self._stored(self._layer, name).reshape(shape)
        self.made_up += count
        if count > _LONGEST_VECTOR and max(shape) == count:
            raise self._layer.malformed(f"its {name} would be past the limit of 2^24 values in a row")
        if self.made_up > MAX_MADE_UP:
            raise InputError(
                f"at layer {quoted(self._layer.name)} the model is past the limit of 2^28 random weights; "
                "check that layer's sizes, or split the model"
            )
        if self.is_blank:
            return np.zeros(shape, np.float32)
        self._draws += 1
        return np.random.default_rng((self._layer.index, self._draws)).random(shape, np.float32)
