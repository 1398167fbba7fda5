"""NEON's tile of floats is right at each depth that its pipeline treats apart, and the default tiles do not spill."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from kernels.test_other_targets import require, results_of_a_program

from autotune.backends.cpu.device import CpuDevice
from autotune.families import all_families, default_pick
from autotune.graph.layers import lone_layer
from autotune.ops.catalogue import parse_problem
from autotune.tuning.measure.expected import Expected, random_operands

LOOPS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "arm_tiles.py"))
ARM = replace(CpuDevice.baseline("neon"), target="aarch64-linux-gnu")
COMPILERS = ["gcc", "clang"]

# Depths of 1 to 7 have no turn, only the last, or both, with and without an odd step. The tiles have each length of the
# ring of weights, no register to spare, and too few for the pixels.
CASES = [
    ("pointwise", "matmul 15x1x9", {"mr": 9, "nv": 2}),
    ("pointwise", "matmul 15x2x21", {"mr": 7, "nv": 3}),
    ("pointwise", "matmul 15x7x9 layout=ba,ab", {"mr": 10, "nv": 2}),
    ("pointwise", "matmul 15x35x33", {"mr": 14, "nv": 2, "prefetch": 1}),
    ("pointwise", "matmul 1x35x37", {"mr": 1, "nv": 8, "prefetch": 1}),
    ("pointwise", "matmul 5x6x27", {"mr": 3, "nv": 6}),
    ("selected", "selected_conv2d 1x12x3x3 out_channels=9 runs=5,4,0,3", {"mr": 4, "nv": 2}),
    ("direct", "conv2d 1x3x5x4 out_channels=6 kernel=3 padding=1", {"mr": 6, "nv": 1}),
    ("banded", "conv2d 1x3x7x19 out_channels=9 kernel=3 stride=2 padding=1 layout=nchw,nhwc", {"mr": 7, "nv": 3}),
]
USUAL = [
    "conv2d 1x96x28x28 out_channels=192 kernel=1 post=add:c,clip:0:6",
    "conv2d 1x64x56x56 out_channels=128 kernel=3 stride=2 padding=1 post=add:c,relu",
    "conv2d 1x512x4x69 out_channels=512 kernel=3 padding=1 post=add:c,relu",
    "conv2d 1x960x7x7 out_channels=160 kernel=1 dtype=uint8,int8,uint8",
]


@pytest.mark.slow
@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_tile_at_the_edges_of_its_pipeline(compiler, tmp_path):
    require(*(command := LOOPS["compiler_named"](compiler))[:1])
    cases = []
    for index, (name, text, config) in enumerate(CASES):
        layer = lone_layer(parse_problem(text))
        pick = all_families()[f"cpu/{name}"].pick(layer.problem, ARM, config)
        cases.append((layer, pick, pick.launch(layer, ARM, open_sizes=index == 5)))
    given = [random_operands(layer.problem) for layer, _, _ in cases]
    results = results_of_a_program(cases, given, "neon", tmp_path, "cortex-a53", kernel_compiler=command)
    for (layer, _, _), operands, result in zip(cases, given, results, strict=True):
        assert not Expected.of(layer.problem, operands).mismatch(result, 1), layer.problem


@pytest.mark.slow
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("text", USUAL)
def test_a_default_tile_keeps_its_sums_in_registers(text, compiler):
    require(*(command := LOOPS["compiler_named"](compiler))[:1])
    layer = lone_layer(parse_problem(text))
    loop = LOOPS["inner_loop"](default_pick(layer.problem, ARM), layer, ARM, command)
    assert LOOPS["spills"](loop) == 0
    assert LOOPS["multiplications"](loop) > 0.55 * len(loop)
