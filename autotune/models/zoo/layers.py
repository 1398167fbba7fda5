"""Layers with random weights that keep a signal alive at any depth, with no trial run.

Each tensor's mean and variance are estimated from those of its operands, and weights are scaled to give unit variance.
Every filter sums to zero: otherwise the positive mean of each ReLU would add up to a constant that drowns the input.
The estimates ignore the size of the image, so that a network has the same weights at every size.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from autotune.graph import Graph
from autotune.ops import Array, Shape

ACTIVE_SHIFT = 0.8
"""The mean ahead of an activation, in standard deviations. At 0, each ReLU magnifies the relative rounding error 1.21
times, which is 8000 times over Inception's depth. At 0.8 that is 1.08, and a fifth of the values are still cut."""


class Moments(NamedTuple):
    mean: float
    variance: float


def _rectified(moments: Moments, slope: float) -> Moments:
    """The moments of a normal variable after a leaky ReLU."""
    mean, deviation = moments.mean, math.sqrt(moments.variance)
    positive = (1 + math.erf(mean / deviation / math.sqrt(2))) / 2
    density = deviation * math.exp(-((mean / deviation) ** 2) / 2) / math.sqrt(2 * math.pi)
    square = mean**2 + moments.variance
    first, second = mean * positive + density, square * positive + mean * density
    first, second = first + slope * (mean - first), second + slope**2 * (square - second)
    return Moments(first, second - first**2)


class Layers:
    """Adds layers to a graph. Each method takes and returns the names of tensors."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._random = np.random.default_rng(0)
        self._moments: dict[str, Moments] = {}
        self._by_channel: dict[str, Array] = {}
        """The means and variances of each channel of a concatenation, whose parts may differ widely."""

    def shape(self, x: str) -> Shape:
        return self.graph.shapes[x]

    def channels(self, x: str) -> int:
        return self.graph.shapes[x][1]

    def input(self, name: str, shape: Shape) -> str:
        return self._note(self.graph.input(name, shape), Moments(0, 1))

    def apply(self, op: str, x: str, name: str, **attributes: Any) -> str:
        """An operator with no weights that leaves the moments much as they are."""
        return self._note(self.graph.add(op, x, name=name, **attributes), self._moments[x])

    def conv(
        self,
        x: str,
        name: str,
        channels: int,
        kernel: int | tuple[int, int] = 1,
        *,
        stride: int = 1,
        padding: int | None = None,
        dilation: int = 1,
        groups: int = 1,
    ) -> str:
        """A convolution with no bias. Unless told otherwise, it pads to keep the size."""
        window = (kernel, kernel) if isinstance(kernel, int) else kernel
        pads = tuple(dilation * (size - 1) // 2 for size in window) if padding is None else padding
        weights = self._filters(x, f"{name}.weight", (channels, self.channels(x) // groups, *window))
        y = self.graph.add(
            "conv2d", x, weights, name=name, stride=stride, padding=pads, dilation=dilation, groups=groups
        )
        return self._note(y, Moments(0, 1))

    def bias(self, x: str, name: str, shift: float = 0) -> str:
        shape = (1, self.channels(x), 1, 1) if len(self.shape(x)) == 4 else self.shape(x)[-1:]
        bias = self.graph.constant(self._around(shift, 0.2, shape), f"{name}.bias")
        mean, variance = self._moments[x]
        return self._note(self.graph.add("add", x, bias, name=f"{name}.add"), Moments(mean + shift, variance))

    def conv_bias_relu(self, x: str, name: str, channels: int, kernel: int = 1, **geometry: Any) -> str:
        y = self.bias(self.conv(x, name, channels, kernel, **geometry), name, ACTIVE_SHIFT)
        return self.relu(y, f"{name}.relu")

    def conv_norm(
        self, x: str, name: str, channels: int, kernel: int | tuple[int, int] = 1, *, gain: float = 1, **geometry: Any
    ) -> str:
        """Convolution and batch normalisation, with no activation straight after."""
        return self.norm(self.conv(x, name, channels, kernel, **geometry), f"{name}.bn", gain=gain, shift=0)

    def conv_norm_relu(
        self, x: str, name: str, channels: int, kernel: int | tuple[int, int] = 1, **geometry: Any
    ) -> str:
        return self.relu(self.norm(self.conv(x, name, channels, kernel, **geometry), f"{name}.bn"), f"{name}.relu")

    def norm(self, x: str, name: str, *, gain: float = 1, shift: float = ACTIVE_SHIFT, epsilon: float = 1e-5) -> str:
        """Batch normalisation whose result has about the mean `shift` and the deviation `gain`."""
        mean, variance = self._by_channel.get(x, self._moments[x])
        noise = self._around(0, 1, (4, self.channels(x)))
        spread = 1 + 0.4 * noise[0]  # in both the scale and the variance, where it cancels
        parameters = {
            "weight": gain * spread * (1 + 0.1 * noise[1]),
            "bias": shift + 0.1 * gain * noise[2],
            "running_mean": mean + 0.1 * np.sqrt(variance) * noise[3],
            "running_var": variance * spread**2,
        }
        operands = [self.graph.constant(value, f"{name}.{role}") for role, value in parameters.items()]
        y = self.graph.add("batch_norm", x, *operands, name=name, epsilon=epsilon)
        return self._note(y, Moments(shift, gain**2))

    def relu(self, x: str, name: str) -> str:
        return self._note(self.graph.add("relu", x, name=name), _rectified(self._moments[x], 0))

    def relu6(self, x: str, name: str) -> str:
        return self._note(self.graph.add("clip", x, name=name, min=0, max=6), _rectified(self._moments[x], 0))

    def prelu(self, x: str, name: str) -> str:
        slopes = self.graph.constant(self._around(0.25, 0.15, (1, self.channels(x), 1, 1)), f"{name}.weight")
        return self._note(self.graph.add("prelu", x, slopes, name=name), _rectified(self._moments[x], 0.25))

    def add(self, x: str, y: str, name: str) -> str:
        a, b = self._moments[x], self._moments[y]
        return self._note(self.graph.add("add", x, y, name=name), Moments(a.mean + b.mean, a.variance + b.variance))

    def concat(self, parts: list[str], name: str) -> str:
        y = self.graph.add("concat", *parts, name=name, axis=1)
        self._by_channel[y] = np.repeat([self._moments[x] for x in parts], list(map(self.channels, parts)), axis=0).T
        means, variances = self._by_channel[y]
        return self._note(y, Moments(float(means.mean()), float(variances.mean() + means.var())))

    def max_pool(self, x: str, name: str, **geometry: Any) -> str:
        y = self.graph.add("max_pool2d", x, name=name, **geometry)
        (mean, variance), taps = self._moments[x], math.prod(self.graph.nodes[-1].problem["kernel"])
        # A fit to the largest of 2 to 9 rectified normal values.
        return self._note(y, Moments(mean + 0.72 * math.sqrt(variance) * math.log(taps), variance * taps**-0.28))

    def avg_pool(self, x: str, name: str, kernel: int, *, stride: int, padding: int = 0) -> str:
        y = self.graph.add("avg_pool2d", x, name=name, kernel=kernel, stride=stride, padding=padding)
        mean, variance = self._moments[x]
        # Between independent neighbours, which would divide by kernel², and equal ones, which would not divide.
        return self._note(y, Moments(mean, variance / kernel))

    def pool_to_vector(self, x: str) -> str:
        y = self.apply("reduce", x, "pool", axes=(2, 3), kind="mean")
        y = self.apply("reshape", y, "flatten", to=self.shape(x)[:2])
        return self._note(y, Moments(self._moments[x].mean, self._moments[x].variance / 8))

    def linear(self, x: str, name: str, features: int) -> str:
        weights = self._filters(x, f"{name}.weight", (features, self.channels(x)))
        return self.bias(self._note(self.graph.add("dense", x, weights, name=name), Moments(0, 1)), name)

    def classifier(self, x: str) -> str:
        return self.linear(self.pool_to_vector(x), "classifier", 1000)

    def bidirectional_lstm(self, x: str, name: str, hidden: int) -> str:
        _, batch, features = self.shape(x)
        operands = (
            self._filters(x, f"{name}.weight_ih", (2, 4 * hidden, features), leading=2),
            self.graph.constant(self._around(0, math.sqrt(3 / hidden), (2, 4 * hidden, hidden)), f"{name}.weight_hh"),
            self.graph.constant(self._around(0, 0.2, (2, 4 * hidden)), f"{name}.bias"),
            self.graph.constant(np.zeros((2, 2, batch, hidden)), f"{name}.states"),
        )
        y = self.graph.add("lstm", x, *operands, name=name, direction="bidirectional")
        return self._note(y, Moments(0, 0.05))  # what gates of unit variance give

    def _note(self, tensor: str, moments: Moments) -> str:
        self._moments[tensor] = moments
        return tensor

    def _around(self, centre: float, reach: float, shape: Shape) -> Array:
        return self._random.random(shape, np.float32) * (2 * reach) + (centre - reach)

    def _filters(self, x: str, name: str, shape: Shape, leading: int = 1) -> str:
        """Weights whose products with `x`, over all but the `leading` axes, have mean 0 and variance 1."""
        terms = math.prod(shape[leading:])
        weights = self._random.random((math.prod(shape[:leading]), terms), np.float32)
        weights -= weights.mean(axis=1, keepdims=True)
        weights *= math.sqrt(12 / (terms - 1) / self._moments[x].variance)
        return self.graph.constant(weights.reshape(shape), name)
