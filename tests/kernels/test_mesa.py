"""Kernels on Mesa: what its compilers for phones make of the defaults, and on its CPU driver what PoCL lacks."""

import sys
from dataclasses import replace
from pathlib import Path

import mesa
import pytest
from contract import PROBLEMS, a_few, draw_cases, failures

from autotune.backends.backend import unit_source
from autotune.backends.machine import find_machine
from autotune.backends.opencl.stand_ins import STAND_INS
from autotune.families import all_families, default_pick
from autotune.graph.layers import lone_layer
from autotune.ops.catalogue import parse_problem
from autotune.tuning.measure.harness import isolated

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not mesa.is_installed(), reason="tests/mesa.py has not been run")]

SAMPLE = [
    # On Adreno, a long tail tempts Mesa to leave its loop rolled, and a short sum to unroll its own.
    "conv2d 1x24x56x56 out_channels=58 kernel=1 post=add:c,relu",
    "conv2d 1x3x224x224 out_channels=32 kernel=3 stride=2 padding=1 post=add:c,prelu:c",
    "conv2d 1x3x64x64 out_channels=64 kernel=1 post=add:c,add:t,prelu:c",
    "conv2d 1x128x28x28 out_channels=128 kernel=1 groups=4 post=add:c,add:t,prelu:c",
    "conv2d 1x128x28x28 out_channels=128 kernel=3 padding=1 post=add:c,relu",
    "depthwise_branches 1x64x14x14 kernel=3 dilations=1,2 cumulative=1 post=prelu:c",
    "max_pool2d 1x64x112x112 kernel=3 stride=2 padding=1",
    "reduce 1x1024x7x7 axes=2,3",
    "layer_norm 1x128x768",
    "gelu 1x128x3072",
    "lstm_steps 70x1x2048 hidden=256 direction=bidirectional",
]


@pytest.mark.parametrize("gpu", mesa.GPUS)
def test_default_kernels_stay_in_registers(gpu):
    device, kernels = STAND_INS[gpu], {}
    for problem in map(parse_problem, SAMPLE):
        launch = default_pick(problem, device).launch(lone_layer(problem), device)
        kernels |= {one.kernel: problem.text for one in (launch, *launch.then)}
    built = mesa.build(gpu, list(kernels))
    assert ([kernels[kernel] for kernel, size in built.private_bytes.items() if size], built.spills) == ([], 0)


def test_half_arithmetic_and_subgroups(tmp_path):
    done = mesa.on_llvmpipe(sys.executable, __file__, tmp_path / "cache.atc")
    assert (done.returncode, done.stdout) == (0, "[]\n"), done.stdout + done.stderr


def cases_with(names, device, words, most, **values):
    """Of each family, a few whose source has these words, with these values in their configurations."""
    for family in (all_families()[f"opencl/{name}"] for name in names):
        problems = [problem for problem in a_few(family, PROBLEMS) if problem.is_fp32]
        found = []
        for layer, pick, _ in draw_cases(family, device, problems, 3):
            if (own := family.pick(layer.problem, device, pick.config | values)) and len(found) < most:
                launch = own.launch(layer, device)
                found += [(layer, own, launch)] * (words in unit_source([launch.kernel]))
        assert found, family
        yield from found


if __name__ == "__main__":
    machine = find_machine("opencl").in_precision("fp16")
    assert "llvmpipe" in machine.beside.name and machine.beside.half_math, machine.beside
    halved = ("pointwise", "direct", "depthwise", "pool", "elementwise")
    in_buffers = replace(machine.beside, image_texels=0, image_side=0)  # `read_imageh` ends this Mesa's process
    cases = list(cases_with(halved, in_buffers, "cl_khr_fp16", 4, math="half"))
    # It has subgroups as a feature of OpenCL C 3.0, and not as the extension.
    machine = replace(machine, beside=replace(machine.beside, subgroups=True))
    one_row = {"subgroup": 1, "along": "folded", "split_k": 32, "group_columns": 1, "group_rows": 1, "block": 1}
    cases += cases_with(("reduce", "softmax", "layer_norm"), machine.beside, "sub_group_reduce", 2, **one_row)
    shared = {"broadcast": 1, "group_columns": 16, "group_rows": 1, "mr": 2, "kv": 4}
    for name, text in (
        ("pointwise", "matmul 5x70x75"),
        ("direct", "conv2d 1x41x4x5 out_channels=66 kernel=3 padding=1"),
    ):
        layer = isolated(lone_layer(parse_problem(text)))
        pick = all_families()[f"opencl/{name}"].pick(layer.problem, machine.beside, shared)
        cases.append((layer, pick, pick.launch(layer, machine.beside)))
        assert "sub_group_broadcast" in unit_source([cases[-1][2].kernel])
    print(failures(machine, cases, Path(sys.argv[1])))
