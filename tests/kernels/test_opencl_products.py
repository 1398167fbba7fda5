"""What the contract's random draws seldom meet: each way to read a product's factors, and the defaults of GPUs."""

from dataclasses import replace

import numpy as np
import pytest
from contract import failures, inside_a_larger_buffer
from models.onnx_models import model_of, saved
from open_models import assert_right

import autotune
from autotune.backends.opencl.stand_ins import STAND_INS
from autotune.families import all_families, default_pick
from autotune.families.common.opencl_factors import run_slices
from autotune.graph.layers import lone_layer
from autotune.native.library import DeviceError, Native
from autotune.ops.catalogue import parse_problem
from autotune.ops.dtypes import FP16
from autotune.ops.operators.fused import selected_channels
from autotune.planning.binding import flatten
from autotune.tuning.measure.harness import isolated

MALI, ADRENO, NVIDIA = (STAND_INS[name] for name in ("mali-g610", "adreno-660", "nvidia-h100"))
GPU_TILE = {"mr": 2, "nv": 2, "kv": 4, "group_columns": 4, "group_rows": 4}
WAYS = [
    {"input": "image", "weights": "plane", "split_k": 4},
    {"input": "plane", "weights": "image"},
    {"stage": 16},
    {"broadcast": 1, "group_columns": 8, "group_rows": 1},
]


def at_offset(layer, offset, row):
    """With its input as some channels of a wider tensor."""
    x = layer.operands[0]
    return replace(
        layer, operands=(replace(x.dense(x.buffer, x.shape, x.order, row), offset=offset), *layer.operands[1:])
    )


def case(family, layer, config, device, posing=None):
    pick = all_families()[f"opencl/{family}"].pick(layer.problem, posing or device, config)
    return (layer := isolated(layer)), pick, pick.launch(layer, device)


def constants(launch):
    return dict(launch.kernel.constants)


def test_slices_of_odd_channels_at_odd_offsets(opencl_machine, cache):
    """The values around the channels are NaN."""
    device, cases = opencl_machine.beside, []
    layer = lone_layer(parse_problem("conv2d 2x18x4x5 out_channels=37 kernel=3,2 padding=1"))
    for offset, way in enumerate(WAYS):
        own = at_offset(layer, 3 - offset, 24)
        cases.append(case("direct", own, GPU_TILE | way, device, replace(device, subgroups=True)))
    kinds = [launch.kernel.parameters[0].kind for _, _, launch in cases]
    assert (kinds, {constants(launch)["X_ALIGNED"] for _, _, launch in cases}) == (
        ["image", "plane", "in", "in"],
        {"1"},
    )
    assert failures(opencl_machine, cases, cache) == []


@pytest.mark.parametrize("skew", [None, 0, 1, 2, 3])
def test_slices_take_each_selected_channel_once(skew):
    runs, channels = (0, 1, 2, 7, 13, 4, 18, 3), 21
    slices = run_slices(runs, skew, channels).tolist()
    taken = [(step + i, at + i - (skew or 0)) for at, step, first, end in slices for i in range(first, end)]
    assert taken == list(enumerate(selected_channels(runs)))
    assert all(0 <= at <= channels - 4 if skew is None else at % 4 == 0 for at, *_ in slices)


@pytest.mark.parametrize(
    ("family", "text", "config"),
    [
        ("depthwise", "conv2d 1x8x6x6 out_channels=8 kernel=3 padding=1 groups=8", {"input": "image"}),
        ("direct", "conv2d 1x8x6x6 out_channels=8 kernel=3 padding=1", {"kv": 4, "input": "image"}),
        ("pointwise", "conv2d 1x8x6x6 out_channels=8 kernel=1", {"kv": 4, "input": "plane"}),
    ],
)
def test_no_image_is_read_while_its_buffer_is_written(family, text, config):
    apart = inside_a_larger_buffer(lone_layer(parse_problem(text)), 8)
    beside = replace(apart, result=replace(apart.result, buffer=apart.operands[0].buffer, offset=0))
    pick = all_families()[f"opencl/{family}"].pick(apart.problem, MALI, config)
    kinds = [pick.launch(layer, MALI).kernel.parameters[0].kind for layer in (apart, beside)]
    assert kinds == [config["input"], "in"]


@pytest.mark.parametrize(
    ("shape", "side", "size"),
    [
        ("1x64x56x56", 8192, (896, 56)),
        ("1x20x7x7", 8192, (320, 1)),
        ("4x64x56x56", 512, (512, 392)),
        ("4x64x56x56", 256, None),
    ],
)
def test_a_2d_image_keeps_to_the_devices_alignment_and_limits(shape, side, size):
    layer, device = lone_layer(parse_problem(f"conv2d {shape} out_channels=8 kernel=3")), replace(MALI, image_side=side)
    _, _, launch = case("direct", layer, {"kv": 4, "input": "plane"}, device)
    assert launch.planes == ((("x", *size),) if size else ())


def test_the_loops_of_half_arithmetic_with_floats_standing_in(opencl_machine, cache):
    device = replace(opencl_machine.beside, half_math=False, precision="fp16")
    layer = lone_layer(parse_problem("matmul 9x200x40")).stored_as(FP16, (), weights=True)
    posing = replace(device, half_math=True)
    cases = [case("pointwise", layer, GPU_TILE | way | {"math": "half"}, device, posing) for way in WAYS[1:3]]
    assert {constants(launch)["MATH_HALF"] for _, _, launch in cases} == {"1"}
    assert failures(opencl_machine, cases, cache) == []


@pytest.mark.parametrize("device", [MALI, ADRENO, NVIDIA], ids=lambda device: device.name)
@pytest.mark.parametrize("channels", [58, 116, 232])
def test_a_gpu_loads_odd_widths_in_aligned_slices(device, channels):
    problem = parse_problem(f"conv2d 1x{channels}x14x14 out_channels={channels} kernel=1")
    launch = default_pick(problem, device).launch(at_offset(lone_layer(problem), channels, 2 * channels + 12), device)
    assert (constants(launch)["KV"], constants(launch)["X_ALIGNED"]) == ("4", "1")


def test_defaults_follow_the_vendor():
    wide, late = map(
        parse_problem, ("matmul 1024x1024x1024", "conv2d 1x256x14x14 out_channels=512 kernel=3 stride=2 padding=1")
    )
    mali, adreno, nvidia = (default_pick(wide, device).config for device in (MALI, ADRENO, NVIDIA))
    assert (mali["stage"], adreno["stage"], nvidia["stage"] > 0) == (0, 0, True)
    assert [config["input"] == "buffer" for config in (mali, adreno, nvidia)] == [False, False, True]
    assert [config["weights"] for config in (mali, adreno, nvidia)] == ["steps", "plane", "steps"]
    assert mali["mr"] * mali["nv"] < adreno["mr"] * adreno["nv"]
    assert np.prod(default_pick(late, NVIDIA).launch(lone_layer(late), NVIDIA).grid) >= 128 * NVIDIA.compute_units
    early = parse_problem("conv2d 1x64x56x56 out_channels=64 kernel=3 padding=1")
    assert default_pick(early, MALI).family.name == "winograd"


@pytest.mark.slow
def test_the_defaults_of_each_vendor_are_right(opencl_machine, cache):
    texts = [
        "conv2d 1x64x20x20 out_channels=64 kernel=3 padding=1 post=add:c,add:t,relu",
        "matmul 196x116x116 post=add:c",
    ]
    cases = []
    for device in STAND_INS.values():
        for problem in map(parse_problem, texts):
            layer, pick = isolated(lone_layer(problem)), default_pick(problem, device)
            cases.append((layer, pick, pick.launch(layer, device)))
    assert failures(opencl_machine, cases, cache) == []


@pytest.mark.slow
def test_winograd_layers_share_workspaces_that_grow_with_open_sizes(opencl_machine, cache, tmp_path, monkeypatch):
    plans = []
    monkeypatch.setattr(
        "autotune.planning.binding.flatten", lambda plan, rest: plans.append(plan) or flatten(plan, rest)
    )
    text = """(float[1, 64, h, w] x) => (float[1, 8, h, w] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, first)
        b = Conv<pads=[1, 1, 1, 1]>(a, second)
        y = Conv(b, third)
    }"""
    generator = np.random.default_rng(0)
    first, second = (generator.normal(0, 0.04, (outputs, 64, 3, 3)) for outputs in (64, 96))
    path = saved(model_of(text, first=first, second=second, third=(8, 96, 1, 1)), tmp_path)
    session = autotune.load(path, cache, "opencl", placement="opencl", axes={"h": "40", "w": "40"})
    for size in ((23, 30), (61, 47), (1, 2)):  # the last has fewer pixels than a tile
        inputs = {"x": generator.normal(size=(1, 64, *size)).astype(np.float32)}
        assert_right(path, inputs, session.run(inputs))
    assert sum(name.startswith("workspace") for name in plans[-1].slots) == 2
    assert {launch.kernel.file.stem for launch in plans[-1].launches if launch.then} == {"winograd"}


def test_an_older_bundles_runtime_is_given_no_2d_image(opencl_machine, cache, monkeypatch):
    monkeypatch.setattr(Native, "has", lambda self, name: False)
    layer = lone_layer(parse_problem("matmul 4x8x4"))
    with pytest.raises(DeviceError, match="has no 2D images"):
        failures(opencl_machine, [case("pointwise", layer, {"weights": "plane"}, opencl_machine.beside)], cache)
