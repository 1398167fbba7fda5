"""Recipes give what the families' own packing gives, in numpy and in C, from weights that are stored once."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from contract import PROBLEMS, a_few, draw_cases
from networks import Net

from autotune.backends.cpu.device import FEATURES, CpuDevice
from autotune.backends.launch import Packed
from autotune.backends.opencl.stand_ins import machine_like
from autotune.bundles.weights.recipes import Recipes
from autotune.export.library import library_sources
from autotune.export.tables import array, braces, weights_tables
from autotune.export.weights import WeightsWriter
from autotune.families import Pick, all_families
from autotune.graph.layers import lone_layer
from autotune.graph.view import View
from autotune.native.recipe import Operation, follow, steps_of
from autotune.ops.catalogue import parse_problem
from autotune.ops.dtypes import INT16
from autotune.planning.model import Model

GENERATOR = np.random.default_rng(0)
GPU = machine_like("adreno-660", "opencl")
WIDE, ARM = (
    CpuDevice.baseline(name, 2, tuple(f for f in FEATURES if name in FEATURES[f])) for name in ("avx512", "neon")
)
DEVICES = [
    replace(WIDE, chip="AuthenticAMD 26 2"),
    ARM,
    CpuDevice.baseline("avx2", 2, ()),
    GPU.beside,
    GPU.in_precision("fp16").beside,
]
LARGE = [
    f"{text}{types}"
    for text in ("conv2d 1x160x9x9 out_channels=90 kernel=3 padding=1", "matmul 40x300x70")
    for types in (
        "",
        " dtype=uint8,int8",
        " dtype=uint8,int16",
        *(f" arithmetic={x}" for x in ("int8", "int16", "bf16", "fp16")),
    )
] + ["matmul 128x256x160", "conv2d 1x128x28x28 out_channels=88 kernel=3 stride=2 padding=1"]


def noise(*shape):
    return GENERATOR.standard_normal(shape, np.float32)


def whole(low, high, *shape, dtype=np.float32):
    return GENERATOR.integers(low, high, shape).astype(dtype)


def weights_for(packed):
    """Those of int16 are bytes less a zero point."""
    return {
        view.buffer: (
            noise(*view.shape)
            if view.dtype.is_float
            else whole(-128, 128, *view.shape, dtype=int) - 60 * (view.dtype is INT16)
        ).astype(view.dtype.numpy)
        for view in packed.operands
    }


def packings(launches):
    return dict.fromkeys(x for launch in launches for x in launch.arguments if isinstance(x, Packed) and x.operands)


def stored_bytes(recipes):
    return sum(map(len, {values.tobytes() for recipe in recipes for values in recipe.arrays}))


@pytest.fixture(scope="module")
def of_large_layers():
    """With each family and each way in which it packs."""
    launches = []
    for device in DEVICES:
        for family in (family for family in all_families().values() if family.backend == device.backend):
            for problem in map(parse_problem, LARGE):
                if family.runs(problem) and len(points := family.points(problem, device)):
                    ways = (points.columns.get(name, [0]) for name in ("dot", "terms", "slice"))
                    firsts = {int(at) for values in ways for at in np.unique(values, return_index=True)[1]}
                    configs = map(points.config, sorted(firsts))
                    launches += [Pick.of(family, config).launch(lone_layer(problem), device) for config in configs]
    return [(packed, weights_for(packed)) for packed in packings(launches)]


@pytest.fixture(scope="module")
def of_every_family():
    launches = []
    for device in DEVICES[::2]:
        for family in (family for family in all_families().values() if family.backend == device.backend):
            own = [p for p in a_few(family, [p for p in PROBLEMS if p.weights], 4) if len(family.points(p, device))]
            launches += [launch for _, _, launch in draw_cases(family, device, own, 1)]
    return [(packed, weights_for(packed)) for packed in packings(launches)]


def narrow_forms():
    """Each with the bytes that a value may take."""
    scales, halves = np.exp(noise(24, 1, 1)), noise(24, 40, 9).astype(np.float16).astype(np.float32)
    halves[0, 0, :4] = 0, -0.0, 2.0**-24, -65504
    return {
        "halves": (halves, 2),
        "halves and a folded scale": (halves[1:] * -scales[1:], 2),
        "bf16": (((noise(24, 360) * 1e20).view(np.uint32) & 0xFFFF0000).view(np.float32), 2),
        "a scale for each row": (whole(-127, 128, 24, 40, 9) * scales * (scales > 0.5), 1),
        "a scale for each column": (whole(-128, 100, 360, 24) * -scales.ravel(), 1),
        "a zero point": ((whole(0, 256, 24, 360) - 91) * np.float32(0.0123), 1),
        "zero points and scales": ((whole(0, 256, 24, 40, 9) - whole(0, 256, 24, 1, 1)) * scales, 1),
        "nibbles": (whole(-8, 8, 24, 40, 9) * scales, 0.5),
        "centred bytes": (whole(0, 256, 24, 360, dtype=np.int16) - whole(0, 256, 24, 1, dtype=np.int16), 1),
        "indices": (whole(-1, 30000, 5000, dtype=np.int64), 2),
        "offsets": (np.pad(np.arange(0, 10**6, 100, np.int32), 500, "reflect"), 0.15),
        "pruned": (np.where(noise(24, 40, 9) > 0.7, halves, 0), 0.65),
        "repeated": (np.repeat(noise(50, 1, 9), 20, 1), 0.2),
        "transposed": (halves.transpose(2, 0, 1), 2),
        "noise": (noise(24, 360), 4),
        "one value that is no half": (np.append(halves, np.float32(0.1)), 4),
        "not finite": (np.append(halves, np.float32([np.inf, np.nan, 1e-42])), 4),
        "bytes": (whole(-128, 128, 24, 360, dtype=np.int8), 1),
        "doubles": (noise(500).astype(float), 8),
    }


@pytest.mark.parametrize(("values", "width"), narrow_forms().values(), ids=narrow_forms())
def test_a_weight_is_stored_in_its_narrowest_exact_form(values, width):
    recipe = Recipes([values]).of_constant(values)
    assert follow(*recipe).tobytes() == values.tobytes()
    assert stored_bytes([recipe]) <= 1.04 * width * values.size


def test_no_family_needs_its_packed_weights_stored(of_large_layers, of_every_family):
    described = set()
    for packed, constants in (*of_large_layers, *of_every_family):
        (recipes := Recipes(constants.values())).of_packed(packed, constants)
        described |= set() if recipes.notes else {packed.function}
    assert described == {packed.function for packed, _ in (*of_large_layers, *of_every_family)}
    assert len(described) >= 20


def test_a_large_layer_stores_little_besides_its_weights(of_large_layers):
    for packed, constants in of_large_layers:
        (values,), recipes = constants.values(), Recipes(constants.values())
        recipe = recipes.of_packed(packed, constants)
        assert follow(*recipe).tobytes() == packed.compute(constants).tobytes(), packed
        narrowest = values.size * (4 if values.dtype.kind == "f" else 1)
        assert stored_bytes([recipe]) <= 1.1 * narrowest, packed
        assert not recipes.notes


def test_c_gives_the_same_bytes_and_no_contents_lead_it_astray(of_large_layers, of_every_family, tmp_path):
    cases = [*of_large_layers, *of_every_family]
    recipes = [Recipes(constants.values()).of_packed(packed, constants) for packed, constants in cases]
    recipes += [Recipes([values]).of_constant(values) for values, _ in narrow_forms().values()]
    assert {step.operation for recipe in recipes for step in steps_of(recipe.words)} == set(Operation)
    with (tmp_path / "weights").open("wb") as file:
        writer = WeightsWriter(file)
        constants = array("stored_constant", "CONSTANTS", [braces(*writer.add(recipe), 0) for recipe in recipes])
    for path, text in (library_sources("model") | {"src/table.h": weights_tables(writer) + constants}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    options = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-pthread", "-ldl", "-lm"]
    source = __file__.replace("test_recipes.py", "recipes.c")
    subprocess.run(["cc", source, "-I", tmp_path / "src", *options, "-o", tmp_path / "recipes"], check=True)
    found = np.frombuffer(subprocess.check_output([tmp_path / "recipes", tmp_path / "weights", "1"]), np.uint8)
    for recipe, case in zip(recipes, [*cases, *narrow_forms()], strict=True):
        expected = follow(*recipe)
        own, found = np.split(found, [len(expected)])
        if np.array_equal(own, expected):
            continue
        # A BLAS may add a product's terms in another order, which moves a last bit, or one that is rounded to fewer.
        assert Operation.PRODUCT in {step.operation for step in steps_of(recipe.words)}, case
        if case[0].dtype.bytes == 4 and case[0].dtype.is_float:
            np.testing.assert_allclose(own.view(np.float32), expected.view(np.float32), rtol=1e-5, atol=1e-5)
        else:
            assert (own != expected).mean() < 0.02, case
    assert not found.size


def test_a_packing_that_no_recipe_describes_is_stored_and_reported():
    constants = {"w": noise(64, 64)}
    recipes, packed = Recipes(constants.values()), Packed(np.sort, (View.dense("w", (64, 64)),), ())
    assert follow(*recipes.of_packed(packed, constants)).tobytes() == np.sort(constants["w"]).tobytes()
    assert "stored packed" in recipes.notes[0]
    assert "sort" in recipes.notes[0]


def test_fusions_share_the_weights_that_they_join_and_reorder():
    net = Net("fused")
    x = net.add("shuffle", net.add("relu", net.input("x", (1, 64, 6, 6))), groups=2)
    x = net.add("conv2d", net.add("slice", x, start=16, size=48), noise(96, 48, 1, 1))
    for width in (40, 24):
        net.outputs[f"y{width}"] = net.add("max_pool2d", net.add("conv2d", x, noise(width, 96, 1, 1)), kernel=2)
    model = Model(net)
    recipes, networks = Recipes(model.graph.constants.values()), (model.network(), model.layer_by_layer)
    kept, joined = ({values.tobytes() for values in network.constants.values()} for network in networks)
    assert not kept & joined
    made = [(recipes.of_constant(x), x) for network in networks for x in network.constants.values()]
    assert all(follow(*recipe).tobytes() == values.tobytes() for recipe, values in made)
    assert stored_bytes(recipe for recipe, _ in made) == sum(map(len, kept))
