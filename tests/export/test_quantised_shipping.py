"""Libraries and bundles of a quantised model, on processors with and without the instructions that it was tuned for."""

import platform
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from libraries import QEMU, build, export, require, require_emulation
from models.onnx_models import model_of, relative_error, run_onnxruntime, saved

import autotune
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.cpu.discovery import find_cpu
from autotune.backends.machine import Machine
from autotune.cache import Store
from autotune.cli.app import run
from autotune.families import all_families
from autotune.models import read_model
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.planning.stored import stored_device
from autotune.runtime import builder
from autotune.selection.lookup import Knowledge

TEXT = """(int8[1,8,9,7] x) => (int8[] y) {
    a = DequantizeLinear(x, s, z)  f = DequantizeLinear(w, ws)  c = Conv<pads=[1,1,1,1]>(a, f)
    q = QuantizeLinear(c, s, z)  d = DequantizeLinear(q, s, z)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d)  y = QuantizeLinear(p, s, z)
}"""
X = np.random.default_rng(0).integers(-128, 128, (1, 8, 9, 7), np.int8)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is built for x86-64")


@pytest.fixture
def path(tmp_path):
    weights = np.random.default_rng(1).integers(-128, 128, (20, 8, 3, 3), np.int8)
    return saved(model_of(TEXT, s=0.05, z=np.int8(-7), w=weights, ws=0.001), tmp_path)


def store_plan(path, cache, cpu):
    model, store, machine = Model(read_model(path)), Store(cache), Machine(cpu)
    planned = decide(model, machine, "cpu", Knowledge(store.open_for_tuning({cpu.key: cpu.description})))
    store.save(plans={model.key(machine, "cpu"): planned.stored()})
    assert stored_device(store.read(), cpu.key) == cpu
    return planned


def assert_right(path, y):
    expected = run_onnxruntime(path, {"x": X}, False)["y"]
    assert y.dtype == np.int8 and len(np.unique(expected)) > 20
    assert np.abs(y.astype(int) - expected).max() <= 1


def plan_of_example(path, *command):
    np.save(x := path.with_name("x.npy"), X)
    printed = subprocess.run([*command, x, y := path.with_name("y.npy")], capture_output=True, text=True, check=True)
    assert_right(path, np.load(y))
    return printed.stdout.partition("plan: ")[2].partition(";")[0]


def test_a_library_takes_and_gives_bytes(path, cache, tmp_path, cpu_machine):
    built = build(export(path, tmp_path / "out", cache))
    assert plan_of_example(path, built / "example") == cpu_machine.cpu.name


@on_x86
@pytest.mark.slow
def test_a_library_passes_over_a_plan_whose_instructions_are_missing(path, cache, tmp_path):
    require("qemu-x86_64")
    laptop = CpuDevice("laptop", "", "avx2", 1 << 15, 1 << 20, 2, features=("vnni",))
    assert store_plan(path, cache, laptop).features == ["vnni"]
    example = build(export(path, tmp_path / "out", cache, "--device", "laptop")) / "example"
    for processor, plan in (("Haswell", "avx2 baseline"), ("Nehalem", "generic baseline")):
        assert plan_of_example(path, "qemu-x86_64", "-cpu", processor, example) == plan


@pytest.mark.slow
def test_a_library_for_arm_uses_dot_products_where_they_are(path, cache, tmp_path):
    require_emulation()
    example = export(path, tmp_path / "out", cache, "--target", "aarch64-linux-gnu") / "aarch64-linux-gnu/example"
    for core, plan in (("cortex-a53", "neon baseline"), ("max", "neon dotprod baseline")):
        assert plan_of_example(path, *QEMU, "-cpu", core, example) == plan


@pytest.mark.slow
def test_a_bundle_needs_no_compiler_where_a_virtual_machine_hides_instructions(path, cache, tmp_path, monkeypatch):
    if not store_plan(path, cache, cpu := find_cpu()).features:
        pytest.skip("this processor has no optional instructions")
    bundle = tmp_path / "app.atc"
    assert (
        run([*map(str, ("cache", "export", "--cache", cache, "--output", bundle, "--model", path)), "--with-weights"])
        == 0
    )
    monkeypatch.setenv("CC", str(tmp_path / "no compiler"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "no kernels"))
    monkeypatch.setattr(builder, "_engine", None)
    for features in (cpu.features, ()):
        monkeypatch.setattr("autotune.backends.machine.find_cpu", lambda own=features: replace(cpu, features=own))
        session = autotune.load(shutil.copy(bundle, tmp_path / f"{len(features)}.atc"), device="cpu")
        assert_right(path, session.run({"x": X})["y"])
        (product,) = (layer for layer in session.layers if layer.family.startswith("integer"))
        assert bool(all_families()[f"cpu/{product.family}"].features(product.config)) == bool(features)


NARROW = """(float[3,1,40] x) => (float[] y) {
    a = com.microsoft.MatMulNBits<K=40, N=6, block_size=16>(x, codes, scales)
    y = com.microsoft.DynamicQuantizeLSTM<hidden_size=8>(a, w, r, "", "", "", "", "", s, z, s, z)
}"""


@pytest.mark.slow
def test_narrow_weights_ship_in_a_library_and_a_bundle(cache, tmp_path):
    generator, bundle = np.random.default_rng(2), tmp_path / "app.atc"
    given = {name: generator.integers(-64, 64, (1, depth, 32), np.int8) for name, depth in (("w", 6), ("r", 8))}
    given |= {"codes": generator.integers(0, 256, (6, 3, 8), np.uint8), "s": [0.003], "z": np.zeros(1, np.int8)}
    path = saved(model_of(NARROW, scales=(6, 3), **given), tmp_path)
    inputs = read_model(path).random_inputs()
    np.save(x := tmp_path / "x.npy", inputs["x"])
    subprocess.run([build(export(path, tmp_path / "out", cache)) / "example", x, y := tmp_path / "y.npy"], check=True)
    arguments = "cache", "export", "--cache", cache, "--output", bundle, "--model", path, "--with-weights"
    store_plan(path, cache, find_cpu())
    assert run(list(map(str, arguments))) == 0
    for found in (np.load(y), autotune.load(bundle, device="cpu").run(inputs)["y"]):
        assert relative_error(found, run_onnxruntime(path, inputs, False)["y"]) < 4e-3
