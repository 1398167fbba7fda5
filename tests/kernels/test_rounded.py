"""Products of floats in narrow formats: rows of any size, and the instructions that this processor lacks."""

import os
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from contract import relative_error
from kernels.test_integer_tiles import replaced, with_no_stand_in
from kernels.test_other_targets import results_of_a_program
from libraries import require
from marks import slow

from autotune import Picker
from autotune.backends.backend import unit_source
from autotune.backends.cpu.compiler import compile_source, kernel_flags
from autotune.backends.cpu.device import FEATURES, CpuDevice
from autotune.backends.cpu.discovery import find_cpu
from autotune.families import Pick, all_families, default_pick
from autotune.graph.layers import lone_layer
from autotune.ops.catalogue import parse_problem
from autotune.ops.formats import FORMATS, in_format
from autotune.tuning.measure.expected import Expected, random_operands
from autotune.tuning.measure.harness import isolated

ROUNDED = all_families()["cpu/rounded"]
ERRORS = {"bf16x3": 2e-5, "int16": 3e-4, "fp16": 2e-3, "bf16": 5e-3, "int8": 0.03}
MATMUL = parse_problem("matmul 33x203x35")
WINDOW = parse_problem("conv2d 1x7x4x35 out_channels=19 kernel=3 stride=2,1 padding=1 post=add:c,gelu")
# The format, the instruction set, its features, and the core that qemu plays.
TARGETS = {
    "smlal": ("int16", "neon", (), "cortex-a53"),
    "sdot": ("int8", "neon", ("dotprod",), "neoverse-n1"),
    "usmmla": ("int8", "neon", ("dotprod", "i8mm"), "max"),
    "halves": ("fp16", "neon", (), "cortex-a53"),
    "bfloats": ("bf16", "neon", (), "cortex-a53"),
    "fmla16": ("fp16", "neon", ("fp16",), "neoverse-n1"),
    "bfmmla": ("bf16", "neon", ("bf16",), "max"),
    "dpbf16": ("bf16", "avx512", ("bf16",), None),
    "amx_bf16": ("bf16", "avx512", ("bf16", "amx_bf16"), None),
}
DPBF16 = '__asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));'
DPBF16_MODEL = """
for (int at = 0; at < 2 * LANES; at++) {
    union { int bits; float value; } a = {x[at / 2] >> at % 2 * 16 << 16}, b = {w[at / 2] >> at % 2 * 16 << 16}, c;
    c.bits = sum[at / 2], c.value += a.value * b.value, sum[at / 2] = c.bits;
}"""
FAULTS = {"fmla16": ("0x4E400C00", "0x4EC00C00"), "bfmmla": ("0x6E40EC00", "0x6E40FC00")}  # fmls and bfdot


def hard_operands():
    """For MATMUL: rows of every size, and one that points along an output's weights, which makes the largest sum."""
    generator = np.random.default_rng(0)
    x, w = (generator.standard_normal(shape, np.float32) for shape in MATMUL.operands)
    x[:4] *= np.float32([[0], [1e-30], [1e30], [1e-20]])
    x[4], x[5], x[6], x[7] = w[:, 1], abs(x[5]), -abs(x[6]), 1
    x[8, 1:], w[:, 0], w[:, 2], w[:, 3] = 0, 0, 3, w[:, 3] * 1e6
    x[-3, 0], x[-2, -1], x[-1, 100] = np.inf, -np.inf, np.int32(-1).view(np.float32)
    return [x, w]


def check_hard_result(result, name):
    x, w = (operand.astype(np.float64) for operand in hard_operands())
    assert np.isnan(result[-3:]).all()
    assert not result[0].any()
    assert not result[:-3, 0].any()
    sizes = np.linalg.norm(w[:, 1:], axis=0)
    for found, row in zip(result[1:-3, 1:], x[1:-3], strict=True):
        assert relative_error(found / sizes, row @ w[:, 1:] / sizes) < 1.5 * ERRORS[name]


@pytest.mark.parametrize("name", FORMATS)
def test_rows_of_any_size_keep_their_digits_and_nan_stays(name, cache):
    choice = Picker(cache, "cpu").choose("matmul", MATMUL.shapes[0], arithmetic=name)
    assert choice._pick.family.format_of(choice._pick.config) == name
    check_hard_result(choice(*hard_operands()), name)


@pytest.mark.parametrize(("channels", "stride", "family"), [(32, 1, "rounded_winograd"), (3, 2, "rounded")])
def test_images_of_any_size_keep_their_digits_and_nan_stays(channels, stride, family, cache):
    problem = parse_problem(f"conv2d 4x{channels}x24x24 out_channels=32 kernel=3 stride={stride} padding=1")
    choice = Picker(cache, "cpu").choose("conv2d", *problem.shapes, **dict(problem.attributes), arithmetic="int16")
    assert choice._pick.family.name == family
    x, w = random_operands(problem)
    x *= np.float32([0, 1e-30, 1e30, 1]).reshape(4, 1, 1, 1)
    x[3, 1, 2, 2], x[3, 0, 20, 20], w[5] = np.nan, np.inf, 0
    found, expected = choice(x, w), problem.reference(np.nan_to_num(x).astype(np.float64), w.astype(np.float64))
    assert not found[0].any()
    assert not found[:3, 5].any()
    assert max(map(relative_error, found[1:3], expected[1:3])) < 1e-3
    assert np.isnan(found[3, :, [2 // stride, 20 // stride], [2 // stride, 20 // stride]]).all()


@pytest.mark.parametrize("name", FORMATS)
def test_the_slack_catches_a_missing_term(name):
    x, w = random_operands(problem := in_format(MATMUL, name))
    assert Expected.of(problem, [x, w]).mismatch(x[:, 1:] @ w[1:])


@pytest.mark.parametrize("dot", TARGETS)
def test_the_default_is_the_processors_best_instruction(dot):
    name, instruction_set, features, _ = TARGETS[dot]
    problem = parse_problem(f"matmul 196x256x256 arithmetic={name}")
    config = default_pick(problem, CpuDevice.baseline(instruction_set, 2, features)).config
    assert config["dot"] == dot
    assert set(ROUNDED.features(config)) <= set(features)


def case_with(dot, problem, copies="patches"):
    cpu, layer = CpuDevice.baseline(TARGETS[dot][1], 2, TARGETS[dot][2]), isolated(lone_layer(problem))
    points = ROUNDED.points(problem, cpu)
    fits = (points.columns["dot"] == dot) & (points.columns["copies"] == copies)
    costs = np.where(fits, ROUNDED.estimate(problem, cpu, points.columns), np.inf)
    assert fits.any()
    pick = Pick.of(ROUNDED, points.config(int(costs.argmin())))
    return layer, pick, pick.launch(layer, cpu)


def results_with(dot, cases, given, folder, edit):
    """A scalar model stands in for an instruction of x86 that is missing, and plain C for AVX-512."""
    (_, instruction_set, _, core), here, model = TARGETS[dot], find_cpu(), ""
    if not core and here.instruction_set == "neon":
        pytest.skip("the models are for x86-64")
    is_plain = not core and here.instruction_set != "avx512"
    if dot == "amx_bf16" and dot not in here.features:
        model = Path(__file__).with_name("amx_model.c").read_text()

    def edited(source):
        if dot == "dpbf16" and "bf16" not in here.features:
            source = replaced(source, DPBF16, DPBF16_MODEL)
        if model:
            source = replaced(source, '"syscall"', '"xor %%eax, %%eax"')
        return "#undef __x86_64__\n" * is_plain + edit(source)

    compiled_as = "generic" if is_plain else instruction_set
    return list(results_of_a_program(cases, given, compiled_as, folder, core, edited, model=model))


@pytest.mark.slow
@pytest.mark.parametrize("dot", TARGETS)
def test_another_processors_tile(dot, tmp_path):
    names = [TARGETS[dot][0], *["bf16x3"] * (dot in ("amx_bf16", "bfmmla"))]
    cases = [case_with(dot, in_format(WINDOW, names[0]), "lines")]
    cases += [case_with(dot, in_format(MATMUL, name)) for name in names]
    given = [random_operands(WINDOW), *(hard_operands() for _ in names)]
    window, *hard = results_with(dot, cases, given, tmp_path, with_no_stand_in)
    layer, pick, _ = cases[0]
    assert not Expected.of(layer.problem, given[0]).mismatch(window, ROUNDED.error_factor(pick.config))
    for result, name in zip(hard, names, strict=True):
        check_hard_result(result, name)


@pytest.mark.slow
@pytest.mark.parametrize("dot", FAULTS)
def test_a_tile_that_fails_its_check_is_not_used(dot, tmp_path):
    cases = [case_with(dot, in_format(MATMUL, TARGETS[dot][0]))]
    (result,) = results_with(dot, cases, [hard_operands()], tmp_path, lambda source: replaced(source, *FAULTS[dot]))
    check_hard_result(result, TARGETS[dot][0])


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the compilers are for x86-64")
@pytest.mark.parametrize("compiler", [slow("gcc"), slow("clang")])
def test_every_instruction_compiles(compiler):
    require(compiler)
    for name in ("avx512", "neon"):
        kernels = {}
        for features, each in product([(), tuple(FEATURES)], FORMATS):
            cpu, problem = CpuDevice.baseline(name, 1, features), parse_problem(f"matmul 14x40x24 arithmetic={each}")
            points = ROUNDED.points(problem, cpu)
            for config in map(points.config, range(len(points))):
                if (key := (config["lanes"], config["dot"])) not in kernels and config["mr"] in (4, 14):
                    kernels[key] = Pick.of(ROUNDED, config).launch(lone_layer(problem), cpu).kernel
        target = f"{'aarch64' if name == 'neon' else 'x86_64'}-linux-gnu"
        command = [f"{target}-gcc"] if compiler == "gcc" else ["clang", f"--target={target}"]
        require(command[0])
        code = compile_source(unit_source(kernels.values()), [*command, "-c"], kernel_flags(name), 300)
        assert all(kernel.symbol.encode() in code for kernel in kernels.values())
