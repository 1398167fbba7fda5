"""Seeded random ONNX graphs: each step applies an operator to earlier tensors, and any tensor may be an output."""

import math
import random

import numpy as np
from models.onnx_models import model_of, run_onnxruntime

UNARY = "Relu Sigmoid Tanh HardSwish HardSigmoid LeakyRelu Elu Softplus Softsign Abs Neg Erf Sin Cos Mish Identity"


class RandomGraph:
    """Steps are smooth, or decide on the input alone, so that rounding cannot flip a choice."""

    def __init__(self, seed, foreign=False):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.weights = [], {}
        shape = (self.random.choice([1, 1, 2]), self.random.choice([1, 3, 4, 8, 18]), *self.sizes(2, 1, 9))
        self.shapes = {"x": shape}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_unary, self.step_binary, self.step_constant, self.step_conv] * 3
        steps += [self.foreign] * 8 * foreign
        while len(self.shapes) < 14:
            x = self.random.choice(list(self.shapes)[-self.random.choice([1, 1, 3]) :])
            self.random.choice(steps)(x, self.shapes[x])
        made = list(self.shapes)[1:]
        outputs = ", ".join(f"float[] {name}" for name in dict.fromkeys([made[-1], *self.random.sample(made, 1)]))
        self.text = f"(float{list(shape)} x) => ({outputs}) {{\n" + "\n".join(self.lines) + "\n}"
        self.model = model_of(self.text, 20, **self.weights)

    def expected(self, inputs):
        return run_onnxruntime(self.model.SerializeToString(), inputs, optimise=False)

    def sizes(self, count, low, high):
        return [self.random.randint(low, high) for _ in range(count)]

    def value(self, array):
        self.weights[name := f"c{len(self.weights)}"] = np.asarray(array)
        return name

    def noise(self, *shape, scale=1.0):
        return self.value(self.numbers.uniform(-scale, scale, shape))

    def node(self, op, *inputs, shape=None, **attributes):
        """With a shape, later steps may read it."""
        name = f"t{len(self.lines)}"
        listed = ", ".join(f"{key}={value!r}".replace("'", '"') for key, value in attributes.items())
        self.lines.append(f"{name} = {op}{f'<{listed}>' if listed else ''}({', '.join(inputs)})")
        if shape is not None and math.prod(shape) <= 8000:
            self.shapes[name] = tuple(shape)
        return name

    def broadcasting(self, shape):
        kept = self.random.choice([[1], [len(shape) - 1], [], range(len(shape)), [self.random.randrange(len(shape))]])
        return [size if axis in kept else 1 for axis, size in enumerate(shape)]

    def step_unary(self, x, shape):
        self.node(self.random.choice(UNARY.split()), x, shape=shape)

    def step_binary(self, x, shape):
        fits = [
            n
            for n, s in self.shapes.items()
            if len(s) == len(shape) and all(a in (1, b) for a, b in zip(s, shape, strict=True))
        ]
        operands = self.random.sample([x, self.random.choice(fits)], 2)
        self.node(self.random.choice(["Add", "Add", "Mul", "Sub", "Max", "Min"]), *operands, shape=shape)

    def step_constant(self, x, shape):
        operands = self.random.sample([x, self.noise(*self.broadcasting(shape))], 2)
        self.node(self.random.choice(["Add", "Mul", "Sub"]), *operands, shape=shape)

    def step_where(self, x, shape):
        if shape == self.shapes["x"]:
            condition = self.node(self.random.choice(["Less", "GreaterOrEqual"]), "x", self.noise())
        else:
            condition = self.value(self.numbers.random(self.broadcasting(shape)) < 0.5)
        self.node("Where", condition, *self.random.sample([x, self.noise()], 2), shape=shape)

    def step_conv(self, x, shape):
        if len(shape) in (3, 4):
            count, groups = len(shape) - 2, self.random.choice([1, 1, shape[1]])
            kernel, strides = [self.random.choice([1, 1, 3])] * count, self.sizes(count, 1, 2)
            outputs = self.random.choice([2, 8, 20, shape[1]]) if groups == 1 else groups
            weights = self.noise(outputs, shape[1] // groups, *kernel, scale=(shape[1] // groups) ** -0.5)
            result = (shape[0], outputs, *(-(-size // step) for size, step in zip(shape[2:], strides, strict=True)))
            pads = [kernel[0] // 2] * 2 * count
            self.node("Conv", x, weights, self.noise(outputs), shape=result, strides=strides, pads=pads, group=groups)

    def step_conv_transpose(self, x, shape):
        if len(shape) in (3, 4):
            (kernel, pad), count = self.random.choice([(2, 0), (4, 1), (3, 0)]), len(shape) - 2
            groups = self.random.choice([1, 1, shape[1]])
            outputs = self.random.choice([1, 6]) if groups == 1 else 1
            result = (shape[0], outputs * groups, *(2 * size - 2 + kernel - 2 * pad for size in shape[2:]))
            weights = self.noise(shape[1], outputs, *[kernel] * count, scale=0.5)
            self.node(
                "ConvTranspose", x, weights, shape=result, strides=[2] * count, pads=[pad] * 2 * count, group=groups
            )

    def step_pool(self, x, shape):
        if len(shape) == 4:
            op, result = self.random.choice(["MaxPool", "AveragePool"]), (*shape[:2], *(-(-n // 2) for n in shape[2:]))
            self.node(op, x, shape=result, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def step_resize(self, x, shape):
        if len(shape) == 4:
            result, mode = [*shape[:2], *(2 * n for n in shape[2:])], self.random.choice(["nearest", "linear", "cubic"])
            self.node("Resize", x, '""', '""', self.value(result), shape=result, mode=mode)

    def step_pixel_shuffle(self, x, shape):
        if len(shape) == 4 and shape[1] % 4 == 0:
            result = (shape[0], shape[1] // 4, 2 * shape[2], 2 * shape[3])
            self.node("DepthToSpace", x, shape=result, blocksize=2, mode=self.random.choice(["CRD", "DCR"]))

    def step_matmul(self, x, shape):
        columns = self.random.choice([1, 5, 16])
        self.node("MatMul", x, self.noise(shape[-1], columns, scale=shape[-1] ** -0.5), shape=(*shape[:-1], columns))

    def step_attention(self, x, shape):
        if len(shape) > 1 and shape[-2] < 40:
            x, rank = self.node("Tanh", x), len(shape)
            keys = self.node("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
            scores = self.node("Mul", self.node("MatMul", x, keys), self.value(1 / shape[-1]))
            self.node("MatMul", self.node("Softmax", scores), x, shape=shape)

    def step_softmax(self, x, shape):
        op = self.random.choice(["Softmax", "LogSoftmax"])
        self.node(op, x, shape=shape, axis=self.random.randrange(len(shape)))

    def step_norm(self, x, shape):
        if len(shape) > 2 and self.random.random() < 0.5:
            groups = self.random.choice([n for n in range(1, shape[1] + 1) if shape[1] % n == 0])
            y = self.node("Reshape", x, self.value([0, groups, -1]))
            y = self.node("InstanceNormalization", y, self.noise(groups), self.noise(groups), epsilon=0.1)
            self.node("Reshape", y, self.value(list(shape)), shape=shape)
        else:
            self.node("LayerNormalization", x, self.noise(shape[-1]), self.noise(shape[-1]), shape=shape, epsilon=0.1)

    def step_reduce(self, x, shape):
        axes = self.random.sample(range(len(shape)), min(len(shape), self.random.randint(1, 2)))
        result = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self.node(self.random.choice(["ReduceMean", "ReduceMax"]), x, self.value(axes), shape=result)

    def step_transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        self.node("Transpose", x, shape=[shape[axis] for axis in order], perm=order)

    def step_reshape(self, x, shape):
        axis = self.random.randrange(len(shape))
        if len(shape) < 4 or (len(shape) == 4 and self.random.random() < 0.3):
            part = self.random.choice([n for n in range(1, 5) if shape[axis] % n == 0])
            result = [*shape[:axis], part, shape[axis] // part, *shape[axis + 1 :]]
        else:
            result = [*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :]]
        self.node("Reshape", x, self.value(result), shape=result)

    def _along(self, shape):
        axis = self.random.randrange(len(shape))
        return axis, shape[axis], lambda size: (*shape[:axis], size, *shape[axis + 1 :])

    def step_slice(self, x, shape):
        axis, size, resized = self._along(shape)
        start, step = self.random.randrange(size), self.random.choice([1, 1, 2, -1])
        end = size if step > 0 else -size - 1
        bounds = (self.value([number]) for number in (start, end, axis, step))
        self.node("Slice", x, *bounds, shape=resized(len(range(size)[start:end:step])))

    def step_concat(self, x, shape):
        axis, size, resized = self._along(shape)
        other = self.random.choice(
            [n for n, s in self.shapes.items() if len(s) == len(shape) and s == resized(s[axis])]
        )
        self.node("Concat", x, other, shape=resized(size + self.shapes[other][axis]), axis=axis)

    def step_gather(self, x, shape):
        axis, size, resized = self._along(shape)
        indices = self.sizes(self.random.randint(1, 5), -size, size - 1)
        self.node("Gather", x, self.value(indices), shape=resized(len(indices)), axis=axis)

    def step_pad(self, x, shape):
        axis, size, resized = self._along(shape)
        amounts, mode = self.sizes(2, 0, min(size - 1, 2)), self.random.choice(["constant", "reflect", "edge", "wrap"])
        self.node(
            "Pad", x, self.value(amounts), '""', self.value([axis]), shape=resized(size + sum(amounts)), mode=mode
        )

    def foreign(self, x, shape):
        """Operators without a kernel, one of them through integers that fp32 cannot hold."""
        if self.random.random() < 0.7:
            self.node(self.random.choice(["Atan", "Asinh"]), x, shape=shape)
        elif shape == self.shapes["x"]:
            large = self.node("Add", self.node("Cast", "x", to=7), self.value(2**40 + 1))
            self.node("Add", x, self.node("Cast", self.node("Mod", large, self.value(3)), to=1), shape=shape)
