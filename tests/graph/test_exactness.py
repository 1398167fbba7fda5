"""The rule for rewrites: graphs with masks, casts and comparisons give what onnxruntime does with no optimisation."""

import random

import numpy as np
import pytest
from models.onnx_models import model_of, run_onnxruntime, saved
from networks import Net

import autotune
from autotune.graph.rewrites import fuse, simplify
from autotune.models import read_model

X = np.arange(-256, 512, dtype=np.float32).reshape(1, 8, 8, 12)
MASK = np.arange(X.size).reshape(X.shape) % 3 > 0
SIGNATURE = f"(float{list(X.shape)} x, bool{list(X.shape)} m)"
LOWEST = float(np.finfo(np.float32).min)


class Program:
    """Chains of ONNX nodes, each with an output of its own."""

    def __init__(self):
        self.lines, self.weights, self.outputs = [], {}, []

    def __call__(self, op, *operands):
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        self.lines.append(f"t{len(self.lines)} = {op} ({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def _constant(self, value):
        self.weights[name := f"c{len(self.weights)}"] = np.asarray(value, np.float32)
        return name

    def chain(self, x, *steps):
        for op, *operands in steps:
            x = self(op, x, *operands)
        return x

    def path(self, folder):
        text = f"{SIGNATURE} => ({', '.join(self.outputs)}) {{ {' '.join(self.lines)} }}"
        return saved(model_of(text, **self.weights), folder)


def draw_product(program, draw, x):
    """Of whole numbers, so that every order of summation agrees."""
    op, shape = draw.choice([("MatMul", (12, 12)), ("Conv", (8, 8, 1, 1))])
    return program(op, x, np.reshape(draw.choices([-1, 0, 0, 0, 1], k=np.prod(shape)), shape))


def draw_step(program, draw, x):
    numbers = [41, 255, 3, 7, 6, 10, 0.1, 0.5, -49, 1.0000001, 1 / 41]
    c = draw.choice(numbers) if draw.random() < 0.8 else np.reshape(draw.choices(numbers, k=8), (8, 1, 1))
    flip = ("Transpose <perm = [0, 2, 1, 3]>",)
    steps = [
        *([(op, c)] for op in ("Div", "Div", "Mul", "Mul", "Add", "Sub")),
        [("Div", c), ("Mul", c)],
        [("Mul", c), ("Neg",), ("Add", "x")],
        [("Add", 12582912), ("Sub", 12582912)],
        [("Add", 3), ("Clip", 0, 6), ("Div", 6)],
        [("Relu",)],
        [flip, ("Div", c), flip],
        [("Mul", 1e-25), ("Mul", 1e25)],
    ]
    return program("Where", "m", x, c) if draw.random() < 0.1 else program.chain(x, *draw.choice(steps))


def draw_decision(program, draw, x):
    op = draw.choice(["Cast <to = 7>", "Floor", "Ceil", "Round", "Sign", "Greater", "LessOrEqual", "Equal"])
    x = program("Clip", x, -1e6, 1e6)
    return program(op, x, *[draw.choice([0, 1, 0.2, 3])] * (op in ("Greater", "LessOrEqual", "Equal")))


def draw_masked(program, draw, x):
    hidden = program("Sub", 1, program("Cast <to = 1>", "m"))
    hidden = program("Mul", hidden, draw.choice([LOWEST, -1e30, -1e9]))
    for _ in range(draw.randrange(3)):
        hidden = program(*draw.choice([("Div", hidden, 0.5), ("Mul", hidden, 1e10), ("Div", hidden, 8)]))
    scores = program("Add", program("Div", x, draw.choice([64, 410])), hidden)
    return program(draw.choice(["Softmax", "Sigmoid", "Softplus"]), program("Mul", scores, draw.choice([1, 3, 0.3])))


def random_program(seed, chains):
    program, draw, decided = Program(), random.Random(seed), []
    for _ in range(chains):
        x = draw_product(program, draw, "x") if draw.random() < 0.4 else "x"
        decided.append(draw.random() < 0.75)
        for _ in range(draw.randint(1, 4) if decided[-1] else 0):
            x = draw_step(program, draw, x)
        program.outputs.append((draw_decision if decided[-1] else draw_masked)(program, draw, x))
    return program, decided


def assert_agrees(found, path, decided):
    expected = run_onnxruntime(path, {"x": X, "m": MASK}, optimise=False)
    for (name, values), is_decided in zip(expected.items(), decided, strict=True):
        np.testing.assert_allclose(found[name], values, *(0, 0) if is_decided else (1e-4, 1e-6), err_msg=name)


def in_fp32(graph):
    """Node by node, rounding each result."""
    values = {**graph.constants, "x": X, "m": MASK.astype(np.float32)}
    for node in graph.nodes:
        values[node.name] = node.problem.reference(*(values[tensor] for tensor in node.inputs))
    return {name: values[tensor] for name, tensor in graph.outputs.items()}


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_keep_their_decisions_and_masks(seed, tmp_path):
    program, decided = random_program(seed, 10)
    path = program.path(tmp_path)
    assert_agrees(in_fp32(fuse(simplify(read_model(path)))), path, decided)


@pytest.mark.parametrize("device", ["cpu", pytest.param("opencl", marks=pytest.mark.slow)])
def test_so_do_their_kernels(device, request, tmp_path):
    request.getfixturevalue(f"{device}_machine")
    program, decided = random_program(100, 20)
    program.outputs.append(program.chain("x", ("Mul", 0.1), ("Sub", 3), ("Ceil",)))  # a fused multiply-add differs
    path = program.path(tmp_path)
    session = autotune.load(path, device=device, placement=device, threads=1)
    assert_agrees(session.run({"x": X, "m": MASK}), path, [*decided, True])


@pytest.mark.parametrize(
    "steps",
    [
        [("Div", 7), ("Add", 12582912), ("Sub", 12582912)],
        [("Div", 14), ("Add", 12582912), ("Sub", 12582912)],
        [("Sub", 500), ("Add", 1e-3)],
        [("MatMul", np.eye(12) / 4), ("Add", 1e8), ("Sub", 1e8)],
        [("MatMul", np.eye(12) * 1e30), ("Mul", 1e9)],
        [("Mul", 1e-20), ("Mul", 1e30), ("Mul", 1e-30), ("Mul", 1e-10), ("Mul", 1e30)],
        [("Div", 41), ("Sub", 1), ("Mul", 1e9)],
        [("Div", 41), ("Add", -1), ("Abs",), ("Reciprocal",)],
        [("Div", 1.1e-4), ("Sin",)],
        [("Div", 41), ("Mod <fmod = 1>", 1)],
        [("Div", 41), ("Sub", 1), ("NonZero",)],
    ],
)
def test_nothing_magnifies_what_a_rewrite_rounds(steps, tmp_path):
    program = Program()
    program.outputs.append(program.chain("x", *steps))
    path = program.path(tmp_path)
    (found,) = autotune.load(path, device="cpu", threads=1).run({"x": X, "m": MASK}).values()
    (expected,) = run_onnxruntime(path, {"x": X, "m": MASK}, optimise=False).values()
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=2e-7 * (steps[-1] == ("Sin",)))


def test_a_decision_holds_back_only_what_follows_the_last_product():
    net = Net()
    x = net.add("relu", net.norm(net.conv(net.input("x", (1, 8, 6, 6)), 8)))
    y = net.add("greater", net.add("div", net.conv(x, 8), 41.0), 1.0)
    tails = [[link.operator.name for link in node.problem.post] for node in fuse(simplify(net.done(y))).nodes]
    assert tails == [["add", "relu"], ["div", "greater"]]
