"""Every elementwise function over the whole range of floats, and the folds at their edges, on each kind of target."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
from contract import draw_cases
from kernels.test_other_targets import results_of_a_program
from marks import slow

import autotune
from autotune.backends.cpu.device import CpuDevice
from autotune.families import families_for
from autotune.families.generic import generic_pick
from autotune.graph import Graph, Node
from autotune.graph.layers import lone_layer
from autotune.ops import Problem
from autotune.ops.catalogue import parse_problem
from autotune.ops.operators.elementwise import ELEMENTWISE, Binary

INF, NAN, FLOAT = np.inf, np.nan, np.finfo(np.float32)
VANISHING = 2e-36  # x e^x is about this small where e^x is no longer a normal float
ROUNDED = "copy relu leaky_relu clip abs neg sign round floor ceil trunc add sub rsub mul div rdiv reciprocal"
BOUNDS = dict.fromkeys(ROUNDED.split(), 0.0) | {"gelu": 4e-5, "gelu_tanh": 4e-5}
"""Relative, and otherwise 10^-6. A GELU's exponent reaches -87, and multiplies its own rounding by that."""
FLOORS = {"sin": 1e-11, "cos": 1e-11, "hardsigmoid": 6e-8, "hardswish": 2e-7}
"""Absolute, for the functions that pass through zero away from the origin."""


@dataclass
class Case:
    problem: Problem
    operands: list
    bound: float = 0
    floor: float = VANISHING

    def fault(self, found):
        """A denormal operand may count as zero."""
        right = np.zeros(found.shape, bool)
        for operands in (
            self.operands,
            [np.where(np.abs(x) < FLOAT.tiny, np.copysign(0, x), x) for x in self.operands],
        ):
            with np.errstate(over="ignore"):
                expected = self.problem.reference(*(x.astype(np.float64) for x in operands)).astype(np.float32)
                right |= np.isclose(found, expected, self.bound, self.floor, equal_nan=True)
        at = [x[~right][:4] for x in self.operands if x.shape == right.shape]
        return "" if right.all() else f"{self.problem}: {found[~right][:4]} for {expected[~right][:4]} at {at}"


def case(text, *operands, **tolerance):
    operands = [np.asarray(x, np.float32) for x in operands]
    op, _, attributes = text.partition(" ")
    return Case(parse_problem(f"{op} {'x'.join(map(str, operands[0].shape))} {attributes}"), operands, **tolerance)


def signed(*sizes):
    sizes = np.concatenate(sizes)
    return np.concatenate([sizes, -sizes, [NAN]])


def functions():
    edges = [0, 1e-45, 1e-40, FLOAT.tiny, FLOAT.max, INF]
    scattered = np.random.default_rng(0).integers(0, 0x7F800000, 6000, np.int32).view(np.float32)
    near_zeros = np.pi / 2 * np.arange(1, 9000, 7)
    x = signed(edges, scattered, np.geomspace(1e-4, 110, 6000), np.arange(0, 110, 0.5), near_zeros)
    few = signed(edges, [0.5, 1, 1.0001, 2, 3, 7.3, 41, 1e-20, 1e20], np.geomspace(1e-3, 130, 25))
    pairs = [grid.ravel() for grid in np.meshgrid(few, few)]
    for name, operator in ELEMENTWISE.items():
        text = name + " min=-0.5 max=6" * (name == "clip") + " alpha=0.25" * (name == "leaky_relu")
        operands = pairs if isinstance(operator, Binary) else [x]
        if name == "prelu":
            operands = [pairs[0], np.nan_to_num(pairs[1], posinf=1, neginf=-1)]
        yield case(text, *operands, bound=BOUNDS.get(name, 1e-6), floor=FLOORS.get(name, VANISHING))


def whole_results():
    powers = [(base, n) for base in (2, 3, -3, 7, 10) for n in range(25) if abs(base) ** n <= 2**24]
    yield case("pow", *np.transpose(powers + [(2, n) for n in range(-119, 128)]))
    yield case("sqrt", np.arange(4096) ** 2)
    yield case("sin", np.pi / 2 * np.arange(1, 99, 2))
    yield case("reduce axes=1", np.full((4, 41), [[1], [3], [7], [255]]))
    for window in ("kernel=1,41 stride=1", "kernel=7 stride=1 padding=3 count_include_pad=0"):
        yield case(f"avg_pool2d {window}", np.full((1, 5, 7, 43), np.reshape([1, 3, 7, 15, 255], (5, 1, 1))))
    rows = np.full((5, 771), [[3], [0.3], [-1e4], [1e-3], [1e15]])
    yield case("layer_norm epsilon=1e-12", rows)
    yield case("layer_norm axes=0 epsilon=1e-12", rows.T)


def masked_and_undefined():
    for width in (5, 37, 300):
        rows = np.random.default_rng(0).standard_normal((width + 4, width))
        rows[np.arange(width), np.arange(width)] = NAN
        rows[-1], rows[-2, 1:], rows[-3, ::2] = -INF, -INF, FLOAT.min
        for axis, x in ((1, rows), (0, rows.T)):
            yield case(f"softmax axis={axis}", x, bound=2e-6)
            yield from (case(f"reduce axes={axis} kind={kind}", x) for kind in ("max", "min") if width < 300)
    image = np.random.default_rng(0).standard_normal((1, 19, 9, 9))
    image[0, np.arange(18), np.arange(18) // 2, np.arange(18) % 9], image[0, 18] = NAN, -INF
    yield case("max_pool2d kernel=3 stride=2 padding=1", image)
    ones = np.ones((1, 18, 1, 1))
    yield case("preact_conv2d out_channels=1", image[:, :18], ones, ones, ones, bound=1e-5)


CASES = [*functions(), *whole_results(), *masked_and_undefined()]


def assert_right(cases, results):
    faults = [fault for one, found in zip(cases, results, strict=True) if (fault := one.fault(found))]
    assert not faults, "\n".join(faults)


def results_of_a_session(cases, **where):
    graph, inputs = Graph("edges"), {}
    for index, one in enumerate(cases):
        tensors = []
        for place, x in enumerate(one.operands):
            tensors.append(
                graph.constant(x) if place in one.problem.weights else graph.input(f"x{index}_{place}", x.shape)
            )
            inputs[tensors[-1]] = x
        graph.outputs[f"y{index}"] = graph.append(Node(f"node{index}", one.problem, tuple(tensors)))
    return autotune.load(graph, threads=1, **where).run({name: inputs[name] for name in graph.inputs}).values()


def test_on_the_processor_at_hand():
    assert_right(CASES, results_of_a_session(CASES, device="cpu"))


@pytest.mark.slow
@pytest.mark.usefixtures("opencl_machine")
def test_on_opencl():
    assert_right(CASES, results_of_a_session(CASES, device="opencl", placement="opencl"))


def test_on_torch():
    """But for the functions whose edges are torch's own, as docs/kernels.md lists them."""
    pytest.importorskip("torch")
    cases = [one for one in CASES if one.problem.op not in ("gelu", "gelu_tanh", "hardswish", "sign")]
    assert_right(cases, results_of_a_session(cases, device="torch", placement="torch"))


@pytest.mark.parametrize("instruction_set", [slow("avx512"), slow("avx2"), slow("generic"), slow("neon")])
def test_tuned_and_generic_kernels_of_each_instruction_set(instruction_set, cpu_machine, tmp_path):
    order = ["neon", "generic", "avx2", "avx512"]
    if os.uname().machine != "x86_64" or order.index(instruction_set) > order.index(cpu_machine.cpu.instruction_set):
        pytest.skip(f"this processor cannot run {instruction_set}")
    cpu, cases, launches = CpuDevice("emulated", "", instruction_set, 1 << 16, 1 << 19, 1), [], []
    for one in CASES:
        layer, pick = lone_layer(one.problem), generic_pick(one.problem, cpu)
        drawn = draw_cases(
            families_for(one.problem, "cpu")[0], cpu, [one.problem], 1 if one.problem.op in ELEMENTWISE else 3
        )
        launches += [*drawn, (layer, pick, pick.launch(layer, cpu))]
        cases += [one] * (len(drawn) + 1)
    results = results_of_a_program(launches, [one.operands for one in cases], instruction_set, tmp_path)
    assert_right(cases, results)
