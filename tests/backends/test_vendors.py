"""Vendors' traits, and the GPUs of `--like`."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from libraries import build, export, run_example
from networks import small_network

import autotune
from autotune.backends.backend import described_device
from autotune.backends.opencl.device import OpenclDevice
from autotune.backends.opencl.stand_ins import STAND_INS, machine_like
from autotune.backends.opencl.vendors import VENDORS
from autotune.cache import Contents
from autotune.cli.app import run
from autotune.families import default_pick
from autotune.graph.layers import lone_layer
from autotune.ops.catalogue import parse_problem
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.selection.lookup import Knowledge

GRAPH = small_network()
GPU = OpenclDevice("gpu", "v", "OpenCL 3.0", "GPU", 8, 256, (256,) * 3, 32768, 4, 0, "1")


@pytest.fixture
def model(tmp_path):
    autotune.save_onnx(GRAPH, tmp_path / "small.onnx")
    return str(tmp_path / "small.onnx")


@pytest.mark.parametrize(
    ("name", "vendor", "kind", "expected"),
    [
        ("Mali-LODX r0p0", "ARM", "GPU", "Mali"),
        ("Mali-G715-Immortalis MC11 r0p0", "ARM", "GPU", "Mali"),
        ("QUALCOMM Adreno(TM)", "QUALCOMM", "GPU", "Adreno"),
        ("FD660", "Qualcomm", "GPU", "Adreno"),
        ("PowerVR B-Series BXE-4-32", "Imagination Technologies", "GPU", "PowerVR"),
        ("Tesla T4", "NVIDIA Corporation", "GPU", "NVIDIA"),
        ("gfx1100", "Advanced Micro Devices, Inc.", "GPU", "AMD"),
        ("Intel(R) Arc(TM) A770 Graphics", "Intel(R) Corporation", "GPU", "Intel"),
        ("Apple M2", "Apple", "GPU", "Apple"),
        ("pthread-skylake-avx512-AMD EPYC", "AuthenticAMD", "CPU", "CPU"),
        ("Vivante OpenCL Device GC7000UL", "Vivante Corporation", "GPU", "other"),
    ],
)
def test_a_driver_names_its_vendor(name, vendor, kind, expected):
    assert replace(GPU, name=name, vendor=vendor, kind=kind).traits.name == expected


def test_each_vendor_has_a_stand_in_that_no_cache_can_name():
    assert {device.traits for device in STAND_INS.values()} == set(VENDORS)
    assert not described_device(STAND_INS["mali-g610"].description | {"name": "Mali"}).is_stand_in


def test_an_lstms_states_may_fill_the_local_memory():
    problem, gpu = parse_problem("lstm_steps 9x1x1024 hidden=256"), STAND_INS["powervr-ge8320"]
    assert 4 * default_pick(problem, gpu).launch(lone_layer(problem), gpu).kernel.local_floats == gpu.local_bytes


def test_an_untuned_plan_has_its_vendors_flush_period():
    def planned(like, side="opencl"):
        return decide(Model(GRAPH), machine_like(like), side, Knowledge(Contents()))

    mali = planned("mali-g610")
    assert mali.plan().flush_period == mali.stored().flush_period == 4
    assert mali.deciding(flush_period=0).plan().flush_period == 0
    assert planned("nvidia-h100").plan().flush_period == planned("mali-g610", "cpu").plan().flush_period == 0


def test_inspect_and_export_need_no_driver(model, tmp_path):
    lines = [
        ["inspect", "--model", model, "--like", "Adreno-660", "--emit", str(tmp_path / "cl"), "--json"],
        ["export", "--model", model, "--like", "mali-g610", "--like", "nvidia-h100", "--output", str(tmp_path / "c")],
    ]
    script = f"""
from autotune.backends.opencl import backend
from autotune.cli.app import run
backend.find_opencl = None
assert not any(map(run, {lines}))"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    found, end = json.JSONDecoder().raw_decode(printed)
    assert found["flush_period"] == 16 and all(layer["kernel"].startswith("opencl/") for layer in found["layers"])
    assert {file[-3:] for file in found["files"]} == {".cl"}
    assert "Mali GPUs like Mali-G610" in printed[end:] and "NVIDIA GPUs like NVIDIA H100" in printed[end:]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--like", "mali-g61"], "mali-g610"),
        (["--like", "mali-g610", "--placement", "cpu"], "leave out --placement"),
        (["--like", "mali-g610", "--device", "cuda"], "leave out --device"),
    ],
)
def test_what_like_cannot_mean(model, capsys, options, expected):
    assert run(["inspect", "--model", model, *options]) == 2
    assert expected in capsys.readouterr().err


@pytest.mark.slow
def test_an_export_runs_on_any_gpu_of_its_vendor(model, tmp_path, cache, mock_driver):
    example = [build(export(model, tmp_path / "out", cache, "--like", "mali-g610")) / "example"]
    assert "Mali-G610 is not used: no OpenCL driver offers it" in run_example(example, GRAPH, tmp_path)
    another_mali = mock_driver.environment(name="Mali-G52 r1p0")
    assert "opencl: Mali-G610, from source" in run_example(example, GRAPH, tmp_path, **another_mali)
