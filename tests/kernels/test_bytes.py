"""Kernels on bytes other than products: the integer depthwise one on other processors, and stores that saturate."""

import re
from itertools import product

import numpy as np
import pytest
from contract import QUANTISED_PROBLEMS, a_few, draw_cases, failures
from kernels.test_other_targets import results_of_a_program
from marks import slow

from autotune import Picker
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.cpu.discovery import find_cpu
from autotune.families import all_families, default_pick
from autotune.graph.layers import lone_layer
from autotune.ops.catalogue import parse_problem
from autotune.tuning.measure.expected import Expected, random_operands
from autotune.tuning.measure.harness import isolated

DEPTHWISE = all_families()["cpu/integer_depthwise"]
PAIRS = "(x << 16 >> 16) * (w << 16 >> 16) + (x >> 16) * (w >> 16)"
FOURS = " + ".join(f"(x >> {bit} & 255) * (w << {24 - bit} >> 24)" for bit in range(0, 32, 8))
VNNI_IN_C = f"#define VNNI(name, sum, x, w) sum += name[4] == 'w' ? {PAIRS} : {FOURS}"


def in_plain_c(source):
    """With no instruction of x86, so that any width of vector runs here."""
    return "#undef __x86_64__\n" + re.sub(r"#define VNNI\(.*", VNNI_IN_C, source)


@pytest.mark.parametrize(
    ("instruction_set", "features"), [slow("neon", ()), slow("avx512", ()), slow("avx512", ("vnni",))], ids=str
)
def test_depthwise_sums_on_other_processors(instruction_set, features, tmp_path):
    cases = draw_cases(
        DEPTHWISE, CpuDevice.baseline(instruction_set, 4, features), a_few(DEPTHWISE, QUANTISED_PROBLEMS, 3), 1
    )
    given = [random_operands(layer.problem) for layer, _, _ in cases]
    where = (
        {"instruction_set": "neon"} if instruction_set == "neon" else {"instruction_set": "generic", "edit": in_plain_c}
    )
    results = results_of_a_program(cases, given, tmp_path=tmp_path, **where)
    for (layer, pick, _), operands, result in zip(cases, given, results, strict=True):
        assert Expected.of(layer.problem, operands).mismatch(result) == "", f"{layer.problem} with {pick.config}"


@pytest.mark.parametrize(
    ("instruction_set", "features", "dot"),
    [("avx2", (), "pairs"), ("avx512", ("vnni",), "bytes"), ("neon", (), None)],
)
def test_depthwise_layers_default_to_integers_on_x86(instruction_set, features, dot):
    pick = default_pick(
        parse_problem(DEPTHWISE.example + " post=cast:fp32"), CpuDevice.baseline(instruction_set, 2, features)
    )
    assert (pick.family.name, pick.config.get("dot")) == ("integer_depthwise" if dot else "depthwise", dot)


def test_a_lone_channel_has_room_for_a_vector_of_padding():
    problem, cpu = (
        parse_problem("conv2d 1x1x1x1 out_channels=1 kernel=1 dtype=uint8,int8"),
        CpuDevice.baseline("avx512"),
    )
    for _, pick, launch in draw_cases(DEPTHWISE, cpu, [problem], 5):
        assert launch.scratch_bytes >= pick.config["lanes"]


@pytest.mark.parametrize("to", ["uint8", "int8"])
@pytest.mark.parametrize("repeats", [1, 8])
def test_bytes_saturate_beyond_any_integer(to, repeats, cache):
    sizes = [0.5, 1.5, 2.5, 126.5, 127.5, 128.5, 254.5, 255.5, 32768, 65536, 2**31, 2**32, 3e38, np.inf]
    x = np.tile(np.array([*sizes, *np.negative(sizes), np.nan], np.float32), repeats)
    found = Picker(cache, "cpu").choose("saturate", x.shape, to=to)(x)
    limits, is_number = np.iinfo(to), ~np.isnan(x)
    np.testing.assert_array_equal(found[is_number], np.rint(x[is_number]).clip(limits.min, limits.max))
    assert find_cpu().instruction_set == "neon" or (found[~is_number] == limits.min).all()


@pytest.mark.parametrize(("dtype", "value"), [("uint8", 255), ("int8", -128)])
@pytest.mark.parametrize("rows", [16, 17])
def test_an_average_of_the_largest_bytes_does_not_overflow(dtype, value, rows, cpu_machine, cache, monkeypatch):
    problem = parse_problem(f"avg_pool2d 1x16x{rows}x17 kernel={rows},16 stride=1 dtype={dtype}")
    layer, pick = isolated(lone_layer(problem)), default_pick(problem, cpu_machine.cpu)
    given = [np.full(problem.operands[0], value, dtype)]
    monkeypatch.setattr("autotune.tuning.measure.harness.random_operands", lambda _: given)
    assert pick.family.name == ("byte_average" if rows == 16 else "pool")
    assert failures(cpu_machine, [(layer, pick, pick.launch(layer, cpu_machine.cpu))], cache) == []


def test_depthwise_tiles_of_several_vectors(cpu_machine, cache):
    texts = [
        "conv2d 2x67x3x7 out_channels=67 kernel=3 padding=1 groups=67 dtype=uint8,int8,uint8",
        "conv2d 1x67x3x7 out_channels=67 kernel=3 groups=67 dtype=int8,int8 post=cast:fp32,mul:c,add:t,saturate:int8",
        "depthwise_branches 1x67x3x4 kernel=3 dilations=1,2 cumulative=1 dtype=uint8,int8,uint8,fp32",
    ]
    cpu, cases = cpu_machine.cpu, []
    for problem, nv in product(map(parse_problem, texts), (2, 4)):
        first = DEPTHWISE.points(problem, cpu).config(0)
        layer, pick = isolated(lone_layer(problem)), DEPTHWISE.pick(problem, cpu, first | {"mr": 3, "nv": nv})
        cases.append((layer, pick, pick.launch(layer, cpu)))
    assert failures(cpu_machine, cases, cache) == []
