"""One suite over every family that scanning finds. AUTOTUNE_CONTRACT_DRAWS asks for more configurations per case."""

import os
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from contract import (
    OPERATOR_PROBLEMS,
    PROBLEMS,
    QUANTISED_PROBLEMS,
    TYPED_PROBLEMS,
    a_few,
    draw_cases,
    failures,
    inside_a_larger_buffer,
)
from marks import slow

from autotune import Picker
from autotune.families import Pick, all_families, default_pick
from autotune.families.common import toom_cook
from autotune.families.generic import generic_kernels, generic_pick
from autotune.graph.layers import lone_layer
from autotune.ops import make_problem
from autotune.ops.catalogue import parse_problem
from autotune.runtime.builder import Builder
from autotune.tuning.measure.harness import isolated

DRAWS = int(os.environ.get("AUTOTUNE_CONTRACT_DRAWS", "1"))
FAMILIES = list(all_families().values())
CPU_FAMILIES = [family for family in FAMILIES if family.backend == "cpu"]
OPENCL_FAMILIES = [family for family in FAMILIES if family.backend == "opencl"]
QUICK_ON_OPENCL = ("pointwise", "elementwise", "gather", "reduce")
NARROWER = {"avx512": ["avx2", "generic"], "avx2": ["generic"]}


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_every_family_has_cases(family):
    assert sum(map(family.runs, PROBLEMS)) >= 3


@pytest.mark.parametrize("family", CPU_FAMILIES, ids=str)
def test_cpu_family(family, cpu_machine, cache):
    # More threads than this machine may have, so that uneven and empty pieces occur.
    machine = replace(cpu_machine, cpu=replace(cpu_machine.cpu, threads=4))
    assert failures(machine, draw_cases(family, machine.cpu, PROBLEMS, 2 * DRAWS), cache) == []


@pytest.mark.slow
@pytest.mark.parametrize("instruction_set", ["avx2", "generic"])
def test_narrower_instruction_sets(instruction_set, cpu_machine, cache):
    if instruction_set not in NARROWER.get(cpu_machine.cpu.instruction_set, ()):
        pytest.skip(f"this processor's own instruction set is {cpu_machine.cpu.instruction_set}")
    machine = replace(cpu_machine, cpu=replace(cpu_machine.cpu, instruction_set=instruction_set, features=()))
    drawn = (
        draw_cases(f, machine.cpu, a_few(f, PROBLEMS, 12 * DRAWS) + OPERATOR_PROBLEMS, DRAWS, 1) for f in CPU_FAMILIES
    )
    cases = [case for own in drawn for case in own]
    assert failures(machine, cases, cache) == []


def at_extremes(x, w):
    """In place of `random_operands`: one end of each factor's range throughout, and a zero point at the other end."""

    def operands(problem):
        factors = zip((x, w, {"min": "max", "max": "min"}[x]), problem.operands, problem.operand_types, strict=False)
        return [np.full(shape, np.clip(getattr(t.limits, end), -255, 255), t.numpy) for end, shape, t in factors]

    return operands


def with_every_instruction(device, problems):
    """A case for each problem with each family, and with each value of its `dot` that the device has."""
    for family, problem in product(FAMILIES, problems):
        if family.backend == device.backend and family.runs(problem) and len(points := family.points(problem, device)):
            dots = points.columns.get("dot", np.zeros(len(points)))
            costs, layer = family.estimate(problem, device, points.columns), isolated(lone_layer(problem))
            for dot in np.unique(dots):
                pick = Pick.of(family, points.config(int(np.where(dots == dot, costs, np.inf).argmin())))
                yield layer, pick, pick.launch(layer, device)


@pytest.mark.parametrize("side", ["cpu", "plain cpu", "opencl"])
def test_sums_of_bytes_never_saturate(side, request, cache, monkeypatch):
    machine = request.getfixturevalue(f"{side.split()[-1]}_machine")
    machine = replace(machine, cpu=replace(machine.cpu, features=())) if side == "plain cpu" else machine
    texts = [
        "conv2d 1x256x4x4 out_channels=17 kernel=3 padding=1 dtype=uint8,int8",
        "conv2d 1x452x8x8 out_channels=8 kernel=3 dtype=int8,int16,int8",
        "matmul 17x2051x33 dtype=int8,int8,int8",
        "conv2d 1x1030x2x3 out_channels=5 kernel=1 dtype=uint8,int16,uint8",
        "conv2d 1x17x5x6 out_channels=17 kernel=5 padding=2 groups=17 dtype=uint8,int8,uint8",
        "conv2d 1x8x3x4 out_channels=8 kernel=3 padding=1 groups=8 dtype=int8,int16,int8",
    ]
    cases = list(with_every_instruction(machine.beside or machine.cpu, list(map(parse_problem, texts))))
    assert {str(layer.problem) for layer, _, _ in cases} == set(texts)
    for ends in product(("min", "max"), repeat=2):
        monkeypatch.setattr("autotune.tuning.measure.harness.random_operands", at_extremes(*ends))
        assert failures(machine, cases, cache) == []


def test_bytes_are_added_in_16_bits_only_where_they_fit(cpu_machine, cache, monkeypatch):
    """Terms in line with their weights, so that sums of two and of four lie on either side of the limit."""
    machine = replace(cpu_machine, cpu=replace(cpu_machine.cpu, features=()))
    problems = [parse_problem(f"matmul 61x{depth}x19 dtype=uint8,int8") for depth in (40, 1052)]
    cases = [case for case in with_every_instruction(machine.cpu, problems) if "bounded" in case[1].config.values()]
    assert len(cases) == len(problems)
    generator = np.random.default_rng(0)

    def operands(problem):
        x, w = np.zeros(problem.operands[0], np.uint8), np.zeros(problem.operands[1], np.int8)
        for first in range(0, len(w) - 7, 8):
            terms = first + 2 * generator.integers(2) + np.array([0, 1, 4, 5][: generator.choice([2, 4])])
            sizes = generator.integers(64, 128, len(terms))
            w[terms, generator.integers(w.shape[1])] = sizes * generator.choice([-1, 1])
            aim = 32767 * generator.uniform(0.95, 1.03) / (sizes @ sizes)
            x[generator.integers(len(x)), terms] = np.minimum(aim * sizes, 255)
        return [x, w]

    monkeypatch.setattr("autotune.tuning.measure.harness.random_operands", operands)
    assert failures(machine, cases, cache) == []


def test_whole_winograd_transforms_fit_in_16_bits(cpu_machine):
    family, seen = all_families()["cpu/integer_winograd"], 0
    for kernel in product(range(1, 8), repeat=2):
        problem = make_problem("conv2d", (1, 8, 32, 32), out_channels=8, kernel=kernel, dtype="uint8,int16")
        columns = family.points(problem, cpu_machine.cpu).columns if family.runs(problem) else {"ah": (), "aw": ()}
        for points in set(zip(columns["ah"], columns["aw"], strict=True)):
            down, across = map(toom_cook.whole_transforms, map(int, points), kernel)
            assert 128 * abs(np.kron(down.input, across.input)).sum(1).max() < 2**15
            assert 255 * abs(np.kron(down.weights, across.weights)).sum(1).max() < 2**15
            seen += 1
    assert seen > 30


def test_quantised_layers_without_the_processors_optional_instructions(cpu_machine, cache):
    if not cpu_machine.cpu.features:
        pytest.skip("this processor has none, so `test_cpu_family` has run these")
    machine = replace(cpu_machine, cpu=replace(cpu_machine.cpu, features=(), threads=4))
    families = [family for family in CPU_FAMILIES if "dot" in family.space.parameters]
    cases = [case for family in families for case in draw_cases(family, machine.cpu, QUANTISED_PROBLEMS, DRAWS)]
    assert failures(machine, cases, cache) == []


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_large_transposes_turn_in_registers(lanes, cpu_machine, cache):
    machine, cases = replace(cpu_machine, cpu=replace(cpu_machine.cpu, threads=3)), []
    for text in ("2x21x19x23 layout=nchw,nhwc post=add:c", "2x37x14x17 layout=nhwc,nchw post=mul:s,relu"):
        problem, config = make_problem("copy", text), {"along": "result", "lanes": lanes, "threads": 3, "grain": 1}
        if not (pick := all_families()["cpu/elementwise"].pick(problem, machine.cpu, config)):
            pytest.skip(f"this processor has no vectors of {lanes} floats")
        for layer in map(isolated, (lone_layer(problem), inside_a_larger_buffer(lone_layer(problem), 3))):
            cases.append((layer, pick, pick.launch(layer, machine.cpu)))
    assert all("square" in pick.family.reach(launch.kernel, machine.cpu) for _, pick, launch in cases)
    assert failures(machine, cases, cache) == []


def test_winograd_of_dilated_windows_and_of_a_streamed_line(cpu_machine, cache):
    machine, cases = replace(cpu_machine, cpu=replace(cpu_machine.cpu, threads=3)), []
    for text, config in (
        ("2x9x11x14 kernel=3 padding=2,3,1,4 dilation=2,3", {"ah": 4, "aw": 6}),
        ("2x8x1x203 kernel=1,5 padding=0,12 dilation=1,6", {"aw": 10, "prefetch": 2}),
    ):
        problem = make_problem("conv2d", f"{text} out_channels=19 post=add:c,add:t")
        pick = all_families()["cpu/winograd"].pick(
            problem, machine.cpu, config | {"mr": 4, "nv": 2, "threads": 3, "tiles": 2}
        )
        cases.append((layer := isolated(lone_layer(problem)), pick, pick.launch(layer, machine.cpu)))
    assert failures(machine, cases, cache) == []


@pytest.mark.parametrize("window", range(3, 8))
def test_winograds_matrices_for_a_stride_give_the_convolution(window):
    x, w = np.random.default_rng(window).standard_normal((2, 11))
    for count in range(window + 2, 12, 2):
        matrices = toom_cook.by_phase(count, window, 2)
        found = matrices.output @ (matrices.weights @ w[:window] * (matrices.input @ x[:count]))
        np.testing.assert_allclose(found, np.correlate(x[:count], w[:window])[::2], atol=1e-9)


def test_a_few_generic_kernels_run_every_problem(cpu_machine, cache):
    machine = replace(cpu_machine, cpu=replace(cpu_machine.cpu, threads=4))
    kernels, cases = generic_kernels(machine.cpu), []
    for problem in PROBLEMS + OPERATOR_PROBLEMS:
        for layer in map(isolated, (lone_layer(problem), inside_a_larger_buffer(lone_layer(problem), 3))):
            pick = generic_pick(problem, machine.cpu)
            cases.append((layer, pick, pick.launch(layer, machine.cpu)))
    assert [str(layer.problem) for layer, _, launch in cases if launch.is_native and launch.kernel not in kernels] == []
    Builder(machine, cache).binaries(machine.cpu, kernels, per_unit=False)
    assert failures(machine, cases, cache) == []


@pytest.mark.parametrize("family", [f if f.name in QUICK_ON_OPENCL else slow(f) for f in OPENCL_FAMILIES], ids=str)
def test_opencl_family(family, opencl_machine, cache):
    assert failures(opencl_machine, draw_cases(family, opencl_machine.beside, PROBLEMS, DRAWS), cache) == []


@pytest.mark.parametrize("family", OPENCL_FAMILIES, ids=str)
@pytest.mark.slow
def test_opencl_family_in_fp16(family, opencl_machine, cache):
    """With half arithmetic too, on a device that has it."""
    machine, problems = opencl_machine.in_precision("fp16"), list(filter(family.runs, PROBLEMS))
    assert failures(machine, draw_cases(family, machine.beside, problems[:: 1 if DRAWS > 1 else 3], DRAWS), cache) == []


@pytest.mark.parametrize("op", ["exp", "log", "tanh", "erf", "sigmoid", "silu", "gelu", "softplus", "elu"])
def test_elementary_functions_over_their_range(op, cache):
    x = np.concatenate([-np.geomspace(1e-6, 1e6, 500), [0, np.nan], np.geomspace(1e-6, 1e6, 500)]).astype(np.float32)
    with np.errstate(over="ignore"):
        expected = make_problem(op, x.shape).reference(x.astype(np.float64)).astype(np.float32)
    found = Picker(cache, "cpu").choose(op, x.shape)(x)
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=1e-36 if op in ("exp", "tanh", "erf") else 4e-7)


@pytest.mark.parametrize("op", ["sin", "cos", "mish", "gelu_tanh", "round", "floor", "ceil", "trunc", "sign"])
def test_periodic_and_stepped_functions(op, cache):
    sizes = np.concatenate([np.geomspace(1e-6, 1e4, 500), np.arange(0, 9, 0.5), [np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    found = Picker(cache, "cpu").choose(op, x.shape)(x)
    np.testing.assert_allclose(found, make_problem(op, x.shape).reference(x.astype(np.float64)), rtol=4e-7, atol=6e-7)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize(
    "problems", [OPERATOR_PROBLEMS, TYPED_PROBLEMS[::9], slow(TYPED_PROBLEMS)], ids=["fp32", "some", "all"]
)
def test_every_elementwise_operator(backend, problems, request, cache):
    machine = request.getfixturevalue(f"{backend}_machine")
    device, cases = machine.devices[backend], []
    for problem in problems:
        layer, pick = isolated(lone_layer(problem)), default_pick(problem, device)
        cases.append((layer, pick, pick.launch(layer, device)))
    assert failures(machine, cases, cache) == []
