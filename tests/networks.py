"""Small networks for tests."""

import numpy as np

from autotune.graph import Graph
from autotune.ops.fallback import Subgraph
from autotune.runtime.start import session_of, started


class Net(Graph):
    """A graph that draws its own weights."""

    def __init__(self, name="test", seed=0):
        super().__init__(name)
        self.rng = np.random.default_rng(seed)

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def channels(self, x):
        return self.shapes[x][1]

    def conv(self, x, outputs, kernel=1, groups=1, dilation=1, **attributes):
        inputs = self.channels(x) // groups
        weights = self.random(outputs, inputs, kernel, kernel, scale=(inputs * kernel * kernel) ** -0.5)
        attributes.setdefault("padding", dilation * (kernel // 2))
        return self.add("conv2d", x, weights, groups=groups, dilation=dilation, **attributes)

    def depthwise(self, x, **attributes):
        return self.conv(x, self.channels(x), 3, groups=self.channels(x), **attributes)

    def bias(self, x):
        return self.add("add", x, self.random(1, self.channels(x), 1, 1))

    def norm(self, x):
        scale, shift, mean, spread = (self.random(self.channels(x), scale=0.3) for _ in range(4))
        return self.add("batch_norm", x, 1 + scale, shift, mean, 0.5 + np.abs(spread))

    def done(self, *tensors):
        self.outputs = {f"y{index}" if index else "y": tensor for index, tensor in enumerate(tensors)}
        return self


def small_network(seed=0, size=12):
    net = Net("small", seed)
    x = net.add("relu", net.norm(net.conv(net.input("x", (1, 3, size, size)), 16, 3)))
    branch = net.conv(net.add("relu", net.depthwise(x)), 16)
    return net.done(net.add("relu", net.add("add", x, branch)))


def random_network(seed, layers=9):
    """Any wiring of the operators that make views, concats and fused tails hard to get right."""
    net = Net(f"random{seed}", seed)
    rng = net.rng
    pool = [net.input("x", (int(rng.integers(1, 3)), int(rng.choice([3, 4, 8, 18])), 6, int(rng.choice([5, 8]))))]

    def like(x):
        return [t for t in pool if net.shapes[t][::2] + net.shapes[t][3:] == net.shapes[x][::2] + net.shapes[x][3:]]

    def regrouped(x):
        n, c, h, w = net.shapes[x]
        groups = next(g for g in (3, 2, 1) if c % g == 0)
        split = net.add("reshape", x, to=(n, groups, c // groups, h, w))
        return net.add("reshape", net.add("transpose", split, axes=(0, 2, 1, 3, 4)), to=(n, c, h, w))

    makers = [
        lambda x: net.bias(net.conv(x, int(rng.choice([2, 8, 18])))),
        lambda x: net.add("relu", net.norm(net.conv(x, 8, 3))),
        lambda x: net.conv(net.add("relu", net.norm(x)), 8),
        lambda x: net.depthwise(x, dilation=int(rng.integers(1, 3))),
        lambda x: net.add("prelu", x, net.random(net.channels(x), 1, 1)),
        lambda x: net.add(
            str(rng.choice(["add", "sub", "mul", "max"])),
            str(rng.choice([t for t in pool if net.shapes[t] == net.shapes[x]])),
            x,
        ),
        lambda x: net.add("concat", *map(str, rng.choice(like(x), int(rng.integers(2, 4)))), axis=1),
        lambda x: net.add("concat", x, net.add("tanh", x), axis=int(rng.choice([0, 2, 3]))),
        lambda x: net.add("slice", x, axis=1, start=net.channels(x) // 2, size=(net.channels(x) + 1) // 2),
        lambda x: net.add("slice", x, axis=3, start=net.shapes[x][3] - 1, size=net.shapes[x][3], step=-1),
        lambda x: net.add("transpose", x, axes=(0, *map(int, rng.permutation([1, 2, 3])))),
        lambda x: net.add("reshape", x, to=(net.shapes[x][0], net.shapes[x][3], net.shapes[x][2], net.channels(x))),
        lambda x: net.add("avg_pool2d", x, kernel=3, stride=int(rng.integers(1, 3)), padding=1),
        lambda x: net.add("mul", x, net.add("sigmoid", net.add("reduce", x, axes=(2, 3)))),
        lambda x: net.add("softmax", x, axis=int(rng.integers(1, 4))),
        lambda x: net.add("resize", x, size=(6, 8)),
        lambda x: net.add("pad", x, before=(0, 0, 1, 0), after=(0, 0, 0, 1)),
        regrouped,
    ]
    for _ in range(layers):
        x = pool[-1] if rng.random() < 0.6 else str(rng.choice(pool))
        pool.append(makers[rng.integers(len(makers))](x))
    read = {tensor for node in net.nodes for tensor in node.inputs}
    return net.done(*[tensor for tensor in pool if tensor not in read], str(rng.choice(pool)))


def worst_error(outputs, expected):
    assert {name: array.shape for name, array in outputs.items()} == {name: a.shape for name, a in expected.items()}
    return np.max([np.linalg.norm(outputs[name] - y) / (np.linalg.norm(y) + 1e-30) for name, y in expected.items()])


class PythonLayer(Subgraph):
    """A fallback layer that calls `before` each time that it runs. `graph` has it between two convolutions."""

    framework, operators, result = "numpy", ("Sort",), (1, 16, 6, 6)

    def __init__(self):
        self.before, net = lambda: None, Net()
        self.graph = net.done(
            net.conv(net.add("fallback", net.conv(net.input("x", (1, 3, 6, 6)), 16, 3), runs=self), 8)
        )

    def open(self, threads):
        def run(x):
            self.before()
            return np.sort(x, axis=1)

        return run


def start(planned, sources):
    return session_of(*started(planned, sources, once=False))
