"""The integer tile's instructions: Arm's under qemu, AMX against a scalar model, and the others on this processor."""

import os
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from contract import QUANTISED_PROBLEMS, draw_cases
from kernels.test_other_targets import results_of_a_program
from libraries import require
from marks import slow

from autotune.backends.backend import unit_source
from autotune.backends.cpu.compiler import compile_source, cross_compiler, kernel_flags
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.cpu.discovery import find_cpu
from autotune.families import all_families, default_pick
from autotune.families.constraints import parse_constraint
from autotune.graph.layers import lone_layer
from autotune.ops.catalogue import parse_problem
from autotune.tuning.measure.expected import Expected, random_operands

INTEGER = all_families()["cpu/integer"]
TARGETS = {
    "smlal": ("neon", (), "cortex-a53"),
    "sdot": ("neon", ("dotprod",), "neoverse-n1"),
    "usmmla": ("neon", ("dotprod", "i8mm"), "max"),
    "amx": ("avx512", ("vnni", "amx"), None),
    "bytes": ("avx2", ("vnni",), None),
    "pairs": ("avx2", (), None),
    "bounded": ("avx2", (), None),
    "widened": ("generic", (), None),
}
DEEP = parse_problem("matmul 33x2051x33 dtype=uint8,int8")
IN_PLACE = parse_problem("conv2d 1x96x5x7 out_channels=40 kernel=1 dtype=uint8,int8,uint8")
WINDOW = parse_problem("conv2d 1x24x3x11 out_channels=9 kernel=3 padding=1 dtype=uint8,int8,uint8")
# An instruction that takes a sign or a sum differently.
FAULTS = {
    "smlal": ('"smlal2 ', '"smlsl2 '),
    "sdot": ("0x4F80E000", "0x6F80E000"),
    "usmmla": ("0x4E80AC00", "0x4E80A400"),
    "amx": ("tdpbusd", "tdpbssd"),
}


def replaced(source, old, new):
    assert old in source
    return source.replace(old, new)


def cases_with(dot, problems, copies="patches", family=INTEGER):
    cpu = CpuDevice.baseline(TARGETS[dot][0], 4, TARGETS[dot][1])
    only = parse_constraint(f'dot == "{dot}"' + f' and copies == "{copies}"' * (family is INTEGER))
    space = replace(family.space, constraints=(*family.space.constraints, only))
    with mock.patch.object(type(family), "space", space):
        return draw_cases(family, cpu, [p for p in filter(family.runs, problems) if family.points(p, cpu)], 1)


def mismatches(dot, cases, given, folder, edit=str, compiler=None):
    instruction_set, _, core = TARGETS[dot]
    here = find_cpu()
    can_run = {"amx": here.instruction_set == "avx512" and "vnni" in here.features, "pairs": here.lanes > 4}
    can_run["bounded"], can_run["bytes"] = can_run["pairs"], "avx_vnni" in Path("/proc/cpuinfo").read_text()
    if not core and not can_run.get(dot, True):
        pytest.skip(f"this processor cannot run what {dot} needs")
    model = Path(__file__).with_name("amx_model.c").read_text() * (dot == "amx" and "amx" not in here.features)

    def edited(source):
        return replaced(edit(source), '"syscall"', '"xor %%eax, %%eax"') if model else edit(source)

    results = results_of_a_program(cases, given, instruction_set, folder, core, edited, compiler, model)
    return [
        f"{layer.problem} with {pick.config}: {mismatch}"
        for (layer, pick, _), operands, result in zip(cases, given, results, strict=True)
        if (mismatch := Expected.of(layer.problem, operands).mismatch(result))
    ]


def with_no_stand_in(source):
    return replaced(source, "? RIGHT : WRONG", "? RIGHT : (__builtin_trap(), 0)")


@pytest.mark.slow
@pytest.mark.parametrize(("dot", "by_zig"), [*product(TARGETS, [False]), *product(FAULTS, [True])])
def test_a_tile_is_exact_also_at_the_extremes(dot, by_zig, tmp_path):
    require(*["ziglang"] * by_zig)
    cases = cases_with(dot, [DEEP, IN_PLACE, *QUANTISED_PROBLEMS[: 3 if by_zig else None]])
    cases += cases_with(dot, [WINDOW, *QUANTISED_PROBLEMS[4:5]], "lines")
    cases += cases_with(
        dot, [WINDOW, *QUANTISED_PROBLEMS * (not by_zig)], family=all_families()["cpu/integer_winograd"]
    )
    given = [random_operands(layer.problem) for layer, _, _ in cases]
    for x, w in product((0, 255), (-128, 127)):
        cases.append(cases[0])
        given.append([np.full(DEEP.operands[0], x, np.uint8), np.full(DEEP.operands[1], w, np.int8)])
    compiler = by_zig and cross_compiler(f"{'aarch64' if TARGETS[dot][2] else 'x86_64'}-linux-gnu")
    assert mismatches(dot, cases, given, tmp_path, with_no_stand_in, compiler) == []


@pytest.mark.slow
@pytest.mark.parametrize("dot", FAULTS)
def test_a_tile_that_fails_its_check_is_not_used(dot, tmp_path):
    def faulty(source):
        return replaced(source, *FAULTS[dot])

    def unchecked(source):
        return replaced(faulty(source), "? RIGHT : WRONG", "? RIGHT : RIGHT")

    cases = cases_with(dot, [IN_PLACE])
    given = [random_operands(IN_PLACE)]
    assert mismatches(dot, cases, given, tmp_path, faulty) == []
    assert mismatches(dot, cases, given, tmp_path, unchecked) != []


@pytest.mark.parametrize("dot", FAULTS)
def test_the_default_is_the_processors_best_instruction(dot):
    instruction_set, features, _ = TARGETS[dot]
    problem = parse_problem("conv2d 1x256x14x14 out_channels=256 kernel=1 dtype=uint8,int8")
    config = default_pick(problem, CpuDevice.baseline(instruction_set, 2, features)).config
    assert config["dot"] == dot
    assert set(INTEGER.features(config)) <= set(features)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the compilers are for x86-64")
@pytest.mark.parametrize("compiler", [slow("gcc"), slow("clang"), slow("ziglang")])
def test_every_width_of_vector_compiles(compiler):
    require(compiler)
    tail = "post=cast:fp32,mul:c,add:t:int8,saturate"
    texts = [
        f"conv2d 1x40x2x2 out_channels=3 kernel=1 dtype=int8 {tail}:uint8",
        f"matmul 2x40x24 dtype=uint8,int16 {tail}:int16",
        f"matmul 2x40x20 dtype=uint8,int8 {tail}:int8",
        "max_pool2d 1x70x2x2 kernel=2 dtype=int8",
        "avg_pool2d 1x36x2x3 kernel=2 stride=1 dtype=uint8 post=saturate:uint8",
        f"conv2d 1x20x2x7 out_channels=20 kernel=3 padding=1 groups=20 dtype=uint8,int8 {tail}:uint8",
        "cast 3x200 to=fp32 dtype=int8 post=round_div:s,saturate:int8",
        "interleave 1x20x2x2 dtype=uint8",
    ]
    stems = ("byte_pool", "byte_average", "integer_depthwise", "integer", "elementwise", "interleave")
    families = [all_families()[f"cpu/{stem}"] for stem in stems]
    for name in ("avx512", "avx2", "generic", "neon"):
        kernels = {}
        for features, problem in product([(), ("vnni",)], map(parse_problem, texts)):
            cpu, family = CpuDevice.baseline(name, 1, features), next(f for f in families if f.runs(problem))
            points = family.points(problem, cpu)
            for config in map(points.config, range(len(points))):
                if (key := (problem, config["lanes"], config.get("dot"))) not in kernels:
                    kernels[key] = family.pick(problem, cpu, config).launch(lone_layer(problem), cpu).kernel
        target = f"{'aarch64' if name == 'neon' else 'x86_64'}-linux-gnu"
        commands = {"gcc": [f"{target}-gcc"], "clang": ["clang", f"--target={target}"]}
        require(*commands.get(compiler, [])[:1])
        command = commands.get(compiler) or cross_compiler(target)
        code = compile_source(unit_source(kernels.values()), [*command, "-c"], kernel_flags(name), 300)
        assert all(kernel.symbol.encode() in code for kernel in kernels.values())
