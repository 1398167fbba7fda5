"""Random QDQ graphs give what onnxruntime gives node by node, once rewritten, and every layer has a kernel."""

import math
import random

import numpy as np
import pytest
from models.onnx_models import model_of, run_onnxruntime, saved

import autotune
from autotune.families.catalogue import families_for
from autotune.graph.rewrites import fuse
from autotune.graph.sites import kind_of
from autotune.models import read_model
from autotune.planning.model import Model


class RandomQdq:
    """`seed` decides the structure, and `values` the weights, scales and zero points. Tensors stay near 1 in size."""

    def __init__(self, seed, values=0):
        self.random, self.values = random.Random(seed), np.random.default_rng([seed, values])
        self.lines, self.constants, self.shapes, self.bytes, self.parameters = [], {}, {}, {}, {}
        pick = self.random.choice
        shape = (pick([1, 1, 2, 3]), pick([1, 2, 3, 4, 8, 12, 17, 36, 70]), pick([1, 4, 7, 9]), pick([1, 5, 6, 16]))
        self.shapes["x"], kind = shape, pick(["float", "float", "uint8", "int8"])
        x = self.rounded("x") if kind == "float" else self.dequantised("x", *self.scales(shape, kind))
        self.tensors = [x]
        for _ in range(self.random.randint(2, 7)):
            x = self.tensors[-1] if self.chance(0.75) else pick(self.tensors)
            step = pick(self.steps())
            y = (self.product if self.chance(0.12) else step)(x if len(self.shapes[x]) == 4 else self.image(x))
            is_kept = step in (self.move, self.concat) and x in self.parameters and self.chance(0.5)
            is_kept &= "linear" not in self.lines[-1]  # on its own steps, many values would be halves
            self.tensors.append(self.rounded(y, self.parameters[x] if is_kept else None) if self.chance(0.75) else y)
        extra = [name for name in (*self.tensors[:-1], *self.bytes) if self.chance(0.15)]
        outputs = ", ".join(f"{self.bytes.get(name, 'float')}[] {name}" for name in (self.tensors[-1], *extra))
        self.text = f"({kind}{list(shape)} x) => ({outputs}) {{\n{chr(10).join(self.lines)} }}"
        self.model = model_of(self.text, opset=19, **self.constants)

    def steps(self):
        return [self.conv] * 3 + [self.pool, self.binary, self.binary, self.concat, self.move, self.unary] * 2

    def chance(self, share):
        return self.random.random() < share

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value)
        return name

    def node(self, op, shape, *inputs, **attributes):
        self.shapes[name := f"t{len(self.shapes)}"] = tuple(shape)
        settings = ", ".join(f"{key}={value!r}".replace("'", '"') for key, value in attributes.items())
        operands = ", ".join(x if isinstance(x, str) else self.constant(x) for x in inputs)
        self.lines.append(f"{name} = {op}{f'<{settings}>' * bool(settings)}({operands})")
        return name

    def scales(self, shape, kind=None, axis=None, size=0.035):
        kind = kind or self.random.choice(["uint8", "int8"])
        if axis is None and self.chance(0.12):
            axis = self.random.randrange(len(shape))
        count, middle = () if axis is None else shape[axis], 128 * (kind == "uint8")
        zero = self.values.integers(middle - 40, middle + 40, count)
        zero = self.random.choice([zero, zero, zero * 0 + middle, zero * 0 + middle - 128 * (size == 0.035)])
        return self.values.uniform(0.6, 1.4, count) * size, np.asarray(zero, kind), axis or 0

    def dequantised(self, x, scale, zero, axis):
        y = self.node("DequantizeLinear", self.shapes[x], x, scale, zero, axis=axis)
        if not np.ndim(scale):
            self.parameters[y] = scale, zero, 0
        return y

    def rounded(self, x, parameters=None):
        scale, zero, axis = parameters or self.scales(self.shapes[x])
        q = self.node("QuantizeLinear", self.shapes[x], x, scale, zero, axis=axis)
        self.bytes[q] = zero.dtype.name
        return self.dequantised(q, scale, zero, axis)

    def weights(self, shape, axis=None, terms=1):
        scale, zero, axis = self.scales(shape, axis=axis if self.chance(0.6) else None, size=1 / 70 / terms**0.5)
        is_stored, limits = self.chance(0.8), np.iinfo(zero.dtype)
        values = self.values.integers(limits.min, limits.max + 1, shape)
        name = self.constant(values.astype(zero.dtype) if is_stored else self.values.normal(0, terms**-0.5, shape))
        self.shapes[name] = shape
        return self.dequantised(name, scale, zero, axis) if is_stored else self.rounded(name, (scale, zero, axis))

    def image(self, x):
        shape = (*self.shapes[x], 1, 1)[:4]
        return self.node("Reshape", shape, x, shape)

    def window(self, x, is_pool):
        pick, axes = self.random.choice, []
        for size in self.shapes[x][2:]:
            kernel, stride, dilation = pick([1, 2, 3, 3, 5]), pick([1, 1, 2, 3]), 1 if is_pool else pick([1, 1, 2])
            kernel = min(kernel, size) if is_pool else kernel
            before, after = (self.random.randrange(kernel if is_pool else pick([1, 3, 7])) for _ in "ba")
            after = max(after, (span := (kernel - 1) * dilation + 1) - size - before)
            axes.append((kernel, stride, dilation, before, after, (size + before + after - span) // stride + 1))
        kernel, strides, dilations, before, after, sizes = map(list, zip(*axes, strict=True))
        return sizes, {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": before + after}

    def conv(self, x):
        (batch, channels, *image), pick = self.shapes[x], self.random.choice
        groups = pick([1, 1, channels, pick([n for n in range(1, channels + 1) if channels % n == 0])])
        outputs = groups * pick([1, 1, 2, 3] if groups > 1 else [1, 4, 9, 33, channels])
        sizes, window = self.window(x, False) if self.chance(0.6) else (image, {"kernel_shape": [1, 1]})
        shape = (outputs, channels // groups, *window["kernel_shape"])
        bias = [pick([self.values.normal(0, 0.5, outputs), self.weights((outputs,))])] * self.chance(0.7)
        if groups == 1 and self.chance(0.15):
            w, sizes = self.weights((channels, outputs, 3, 2), 1, channels), (2 * image[0] + 1, 2 * image[1])
            return self.node("ConvTranspose", (batch, outputs, *sizes), x, w, *bias, strides=[2, 2])
        w = self.weights(shape, 0, math.prod(shape[1:]))
        return self.node("Conv", (batch, outputs, *sizes), x, w, *bias, group=groups, **window)

    def pool(self, x):
        (sizes, window), planes = self.window(x, True), self.shapes[x][:2]
        op = self.random.choice(["MaxPool", "AveragePool"])
        if self.chance(0.25):
            return self.node(f"Global{op}", (*planes, 1, 1), x)
        counts = {"count_include_pad": int(self.chance(0.5))} if op == "AveragePool" else {}
        return self.node(op, (*planes, *sizes), x, **window, **counts)

    def product(self, x):
        (*rows, depth), columns = self.shapes[x], self.random.choice([1, 5, 20])
        if self.chance(0.2):
            turned = self.node("Transpose", (*rows[:2], depth, rows[2]), x, perm=[0, 1, 3, 2])
            return self.node("MatMul", (*rows, rows[2]), x, turned)
        if self.chance(0.5):
            return self.node("MatMul", (*rows, columns), x, self.weights((depth, columns), 1, depth))
        depth, turns = math.prod(self.shapes[x][1:]), self.chance(0.5)
        w = self.weights((columns, depth) if turns else (depth, columns), int(not turns), depth)
        flat, alpha = self.node("Flatten", (rows[0], depth), x), self.random.choice([1.0, -0.7])
        return self.node("Gemm", (rows[0], columns), flat, w, self.weights((columns,)), transB=int(turns), alpha=alpha)

    def binary(self, x):
        shape, pick = self.shapes[x], self.random.choice
        smaller = tuple(pick([1, size]) for size in shape)[pick([0, 0, 1, 3]) :]
        fitting = [t for t in self.tensors if all(n in (1, m) for n, m in zip(self.shapes[t][::-1], shape[::-1]))]  # noqa: B905
        reduced = self.rounded(self.reduced(x))
        other = pick([pick([x, *fitting])] * 3 + [reduced, self.weights(smaller), self.values.normal(0, 1, smaller)])
        return self.node(pick(["Add", "Add", "Mul", "Sub"]), shape, *(x, other)[:: pick([1, -1])])

    def reduced(self, x):
        axes = self.random.sample(range(4), self.random.randint(1, 3))
        return self.node("ReduceMean", [1 if i in axes else n for i, n in enumerate(self.shapes[x])], x, axes)

    def concat(self, x):
        axis, shape = self.random.choice([0, 1, 1, 1, 2, 3]), self.shapes[x]
        rest = {t: (*self.shapes[t][:axis], *self.shapes[t][axis + 1 :]) for t in (x, *self.tensors)}
        fitting = [t for t in rest if rest[t] == rest[x] and len(self.shapes[t]) == 4]
        fitting += [self.rounded(self.node("Neg", shape, x)), self.weights(shape)]
        parts = [x, *self.random.choices(fitting, k=self.random.randint(0, 2))]
        self.random.shuffle(parts)
        size = sum(self.shapes[t][axis] for t in parts)
        return self.node("Concat", (*shape[:axis], size, *shape[axis + 1 :]), *parts, axis=axis)

    def move(self, x):
        shape, pick = self.shapes[x], self.random.choice
        order, axis = self.random.sample(range(4), 4), self.random.randrange(4)
        size, turned = shape[axis], [shape[i] for i in order]

        def resized(to):
            return (*shape[:axis], to, *shape[axis + 1 :])

        match pick(["Reshape", "Transpose", "Slice", "Split", "Pad", "Resize", "Gather", "Expand", "shuffle"]):
            case "Reshape":
                to = pick([turned, (shape[0], shape[1], shape[2] * shape[3]), (shape[0] * shape[1], 1, *shape[2:])])
                return self.node("Reshape", to, x, to)
            case "Slice":
                start, step = self.random.randrange(size), pick([1, 1, 2, -1, -2])
                count = len(range(size)[start::step])
                return self.node("Slice", resized(count), x, [start], [9999 * step], [axis], [step])
            case "Split" if size > 1:
                y = self.node("Split", resized(size - size // 2), x, [size // 2, size - size // 2], axis=axis)
                self.lines[-1] = f"{y}_first, {self.lines[-1]}"
                return y
            case "Pad":
                mode, before = pick(["constant", "constant", "edge"]), pick([0, 1, 2, -(size > 1)])
                return self.node("Pad", resized(size + before + 1), x, [before, 1], pick([0.0, 0.3]), [axis], mode=mode)
            case "Resize":
                to = (*shape[:2], 2 * shape[2], 2 * shape[3])
                return self.node("Resize", to, x, '""', [1.0, 1, 2, 2], mode=pick(["nearest", "linear"]))
            case "Gather":
                return self.node("Gather", resized(3), x, self.random.choices(range(-size, size), k=3), axis=axis)
            case "Expand" if size == 1:
                return self.node("Expand", resized(5), x, resized(5))
            case "shuffle" if groups := pick([n for n in (2, 3, 4) if shape[1] % n == 0] or [0]):
                split = self.node("Reshape", (), x, (shape[0], groups, -1, *shape[2:]))
                return self.node("Reshape", shape, self.node("Transpose", (), split, perm=[0, 2, 1, 3, 4]), shape)
        return self.node("Transpose", turned, x, perm=order)

    def unary(self, x):
        shape, pick = self.shapes[x], self.random.choice
        match op := pick(["Relu", "Relu", "Clip", "PRelu", "LeakyRelu", "BatchNormalization", "Softmax", "ReduceMean"]):
            case "Clip":
                return self.node(op, shape, x, pick([-9.0, -0.71, 0.0]), pick([0.93, 6.0]))
            case "PRelu":
                return self.node(op, shape, x, self.weights(pick([(1,), (shape[1], 1, 1)])))
            case "BatchNormalization":
                gain, bias, mean, spread = self.values.uniform([[pick([-1, 0.2])], [-1], [-1], [1]], 2, (4, shape[1]))
                return self.node(op, shape, x, gain, bias, mean, spread)
            case "Softmax":
                return self.node(op, shape, x, axis=self.random.randrange(4))
            case "ReduceMean":
                return self.reduced(x)
        return self.node(op, shape, x)


class RandomBlocks(RandomQdq):
    """The blocks that fusions look for, and near misses of them."""

    def steps(self):
        return [self.gated, self.branches, self.siblings, self.shuffled, self.excited, self.averaged, self.unary]

    def mostly_rounded(self, x):
        y = self.rounded(x) if self.chance(0.9) else x
        if self.chance(0.05):
            self.tensors.append(y)
        return y

    def filtered(self, x, outputs, kernel=1, groups=1, dilation=1, stride=1):
        batch, channels, *image = self.shapes[x]
        w = self.weights((outputs, channels // groups, kernel, kernel), 0, channels // groups * kernel**2)
        bias = [self.values.normal(0, 0.5, outputs)] * self.chance(0.4)
        window = {"pads": [kernel // 2 * dilation] * 4, "dilations": [dilation] * 2, "strides": [stride] * 2}
        shape = (batch, outputs, *(-(-size // stride) for size in image))
        return self.mostly_rounded(self.node("Conv", shape, x, w, *bias, group=groups, **window))

    def joined(self, *parts):
        batch, _, *image = self.shapes[parts[0]]
        return self.node("Concat", (batch, sum(self.shapes[x][1] for x in parts), *image), *parts, axis=1)

    def gated(self, x):
        gate = x = self.filtered(x, 9) if self.chance(0.7) else x
        forms = [[("Sigmoid",)], [("Add", 3.0), ("Clip", 0.0, 6.0), ("Mul", 1 / 6)], [("Erf",), ("Add", 1.0)]]
        for op, *operands in self.random.choice(forms):
            gate = self.mostly_rounded(self.node(op, self.shapes[x], gate, *operands))
        return self.node("Mul", self.shapes[x], *(x, gate)[:: self.random.choice([1, -1])])

    def branches(self, x):
        (channels, stride), is_cumulative = (self.shapes[x][1], self.random.choice([1, 2])), self.chance(0.7)
        dilations = self.random.choices([1, 2, 3], k=self.random.randint(2, 3))
        parts = [self.filtered(x, channels, 3, channels, dilation, stride) for dilation in dilations]
        for index in range(1, len(parts)) if is_cumulative else ():
            terms = parts[index - 1 : index + 1][:: self.random.choice([1, -1])]
            parts[index] = self.mostly_rounded(self.node("Add", self.shapes[parts[0]], *terms))
        return self.joined(*parts)

    def siblings(self, x):
        if self.chance(0.3):
            shape, depth = self.shapes[x], self.shapes[x][3]
            parts = (self.node("MatMul", shape, x, self.weights((depth, depth), 1, depth)) for _ in "ab")
            return self.node("Sub", shape, *map(self.mostly_rounded, parts))
        first, second, third = (self.filtered(self.filtered(x, size), 5) for size in (3, 8, 4))
        return self.joined(first, self.mostly_rounded(self.joined(second, third)))

    def shuffled(self, x):
        y = self.mostly_rounded(self.joined(x, self.filtered(x, self.shapes[x][1])))
        split = self.node("Reshape", (), y, (self.shapes[y][0], 2, -1, *self.shapes[y][2:]))
        y = self.node(
            "Reshape", self.shapes[y], self.node("Transpose", (), split, perm=[0, 2, 1, 3, 4]), self.shapes[y]
        )
        y = self.filtered(y, 6) if self.chance(0.5) else y
        return self.node("Neg", self.shapes[y], y)

    def excited(self, x):
        mean = self.mostly_rounded(self.node("GlobalAveragePool", (*self.shapes[x][:2], 1, 1), x))
        gate = self.filtered(mean, self.shapes[x][1])
        return self.node("Mul", self.shapes[x], x, self.mostly_rounded(self.node("Sigmoid", self.shapes[gate], gate)))

    def averaged(self, x):
        window = {"kernel_shape": [3, 3], "pads": [1] * 4}
        y = self.mostly_rounded(self.node("AveragePool", self.shapes[x], x, count_include_pad=1, **window))
        return self.node("MaxPool", self.shapes[x], self.node("Relu", self.shapes[x], y), **window)


def assert_alike(found, expected, text):
    """A value next to a half may round to the other side, and take a few later ones with it."""
    for name, values in expected.items():
        assert found[name].shape == values.shape, text
        is_off = ~np.isclose(found[name], values, rtol=1e-4, atol=1e-4)
        assert is_off.mean() < 0.01, f"{name} of {text}"


def check_rewritten(made, folder):
    graph = read_model(path := saved(made.model, folder))
    model, inputs = Model(graph), graph.random_inputs()
    assert_alike(fuse(model.graph).reference(inputs), run_onnxruntime(path, inputs, False), made.text)
    for layer in model.network().layers:
        assert layer.problem.op != "fallback" and families_for(layer.problem, "cpu"), layer.problem.text
    return model


def check_compiled(made, folder):
    inputs = read_model(path := saved(made.model, folder)).random_inputs()
    session = autotune.load(path, folder / "test.atc", device="cpu")
    assert_alike(session.run(inputs), run_onnxruntime(path, inputs, False), made.text)
    return session


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_rewrites_keep_a_random_graph(first, tmp_path):
    for seed in range(first, first + 25):
        check_rewritten(RandomQdq(seed), tmp_path)


def test_fusions_keep_random_blocks(tmp_path):
    models = [check_rewritten(RandomBlocks(seed), tmp_path) for seed in range(40)]
    texts = " ".join(layer.problem.text for model in models for layer in model.network().layers)
    kinds = {kind_of(site.id) for model in models for site in model.network().fusions}
    assert "mul:@" in texts and "interleave" in texts and {"siblings", "depthwise_branches"} <= kinds


@pytest.mark.parametrize("seed", range(4))
def test_kernels_keep_a_random_graph(seed, tmp_path):
    check_compiled(RandomQdq(seed), tmp_path)


def test_a_stored_plan_serves_other_scales_and_zero_points(tmp_path):
    tuned, other = (RandomQdq(164, values) for values in range(2))
    autotune.tune(saved(tuned.model, tmp_path), "cpu", budget=0.1, cache=tmp_path / "test.atc")
    digests = {Model(read_model(saved(made.model, tmp_path))).digest for made in (tuned, other)}
    assert len(digests) == 1 and "int8" in [layer.precision for layer in check_compiled(other, tmp_path).layers]
