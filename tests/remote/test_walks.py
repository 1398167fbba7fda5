"""From an ONNX file to a library, on each kind of device."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from boards import Phone, Sshd
from libraries import QEMU, build, export, require, require_emulation, run_example
from mock_driver import recorded_seconds
from networks import Net, small_network, worst_error
from open_models import tiny_lstm
from simulation import make_narrow_faster
from tuning.test_formats import network, samples

import autotune
from autotune.backends.cpu import compiler
from autotune.backends.opencl.device import OpenclDevice
from autotune.cache import Store
from autotune.remote.address import Address
from autotune.remote.runner import Build, runner_program

GRAPH = small_network()


def assert_runs_there(call, device, model, cache, *options, tolerance=1e-5):
    inputs, folder = GRAPH.random_inputs(1), cache.parent
    np.savez(folder / "in.npz", **inputs)
    files = ["--input", folder / "in.npz", "--output", folder / "out.npz"]
    report = call("run", "--model", model, "--device", device, "--cache", cache, *files, *options)
    assert worst_error(dict(np.load(folder / "out.npz")), GRAPH.reference(inputs)) < tolerance
    assert report["origins"].keys() == {"exact"}
    assert report["latency_ms"] > 0
    return report


@pytest.mark.slow
def test_over_ssh_on_the_cpu_and_opencl(attach, call, model, cache, tmp_path, installed_opencl):
    board = attach()
    here, there = call("devices")["devices"], call("devices", "--device", board.name)["devices"]
    assert [row["device"] for row in there] == [f"{board.name}#cpu", f"{board.name}#opencl:0"]
    assert [row | {"device": ""} for row in there] == [row | {"device": ""} for row in here[:2]]

    tune = ["tune", "--model", model, "--device", board.name, "--cache", cache, "--budget", "8s"]
    report = call(*tune)
    assert board.is_clean()
    assert report["latency_ms"].keys() == {"tuned", "untuned", "cpu", "opencl"}
    assert (report["failed"], report["max_error"] < 1e-5, report["trials"] >= 8) == (0, True, True)
    assert call(*tune)["trials"] == 0
    assert assert_runs_there(call, board.name, model, cache, "--placement", "opencl")["backends"] == {"opencl": 4}
    assert assert_runs_there(call, f"{board.name}#cpu", model, cache)["backends"] == {"cpu": 4}
    (result,) = call("bench", "--model", model, "--device", board.name, "--cache", cache, "--rounds", 2)["results"]
    assert (result["status"], result["ms"] > 0) == ("ok", True)

    # The board is this machine, so the cache must serve it like one that was tuned here.
    assert {layer.origin for layer in autotune.load(model, cache, device="opencl").layers} == {"exact"}
    library = export(model, tmp_path / "out", cache, "--device", board.name)
    assert "; tuned here" in run_example([build(library) / "example"], GRAPH, tmp_path)


@pytest.mark.slow
def test_a_gpus_binaries_come_back_and_serve(attach, call, model, cache, tmp_path, monkeypatch, installed_opencl):
    monkeypatch.setattr(OpenclDevice, "is_cpu", False)  # PoCL is otherwise not asked for binaries
    monkeypatch.setattr("autotune.backends.opencl.backend.OpenclBackend.attached", lambda self, device: None)
    phone, side = attach(Phone, {"getprop": "true"}), ["--placement", "opencl"]  # Linux boards have adb too
    call("tune", "--model", model, "--device", phone.name, "--cache", cache, "--budget", "1s", *side)
    assert_runs_there(call, phone.name, model, cache, *side)
    example = build(export(model, tmp_path / "out", cache)) / "example"
    assert "from binaries" in run_example([example], GRAPH, tmp_path)


@pytest.mark.slow
def test_fp16_is_verified_on_the_device(attach, call, model, cache, installed_opencl):
    board, options = attach(), ["--precision", "fp16", "--placement", "opencl"]
    report = call("tune", "--model", model, "--device", board.name, "--cache", cache, "--budget", "1s", *options)
    assert (report["failed"], 1e-5 < report["max_error"] < 1e-2) == (0, True)
    assert_runs_there(call, board.name, model, cache, *options, tolerance=1e-2)


@pytest.mark.slow
def test_number_formats_are_chosen_on_the_device(attach, call, cache, tmp_path, monkeypatch):
    make_narrow_faster(monkeypatch)
    monkeypatch.setattr("autotune.tuning.stages.formats.FORMATS", ("int8",))
    for seed in (0, 1):
        autotune.save_onnx(network(seed), tmp_path / f"{seed}.onnx")
    device, options = f"{attach().name}#cpu", {"budget": 30, "only_retime": True, "precision": "auto"}
    report = autotune.tune(tmp_path / "0.onnx", device, cache=cache, tolerance=0.05, inputs=samples(4), **options)
    assert 1e-5 < report.max_error < 0.05
    own, retrained = (
        call("run", "--model", tmp_path / name, "--device", device, "--cache", cache, "--precision", "auto")
        for name in ("0.onnx", "1.onnx")
    )
    assert (own["formats"]["fp32"], retrained["formats"]["fp32"]) == (1, 3)
    assert "its weights are not those" in retrained["said"]


@pytest.mark.slow
def test_the_dynamic_aarch64_runner_under_qemu(attach, call, model, cache, tmp_path):
    require_emulation()
    board = attach(Sshd, {"uname": "echo aarch64"}, AUTOTUNE_LAUNCHER=" ".join(QEMU))
    report = call("tune", "--model", model, "--device", board.name, "--cache", cache, "--budget", "8s")
    assert (report["failed"], report["max_error"] < 1e-5, report["trials"] >= 4) == (0, True, True)
    (described,) = Store(cache).read().devices.values()
    assert (described["instruction_set"], described["target"]) == ("neon", "aarch64-linux-gnu")
    assert described["features"] == ["dotprod", "i8mm", "bf16", "fp16"]
    library = export(model, tmp_path / "out", cache, "--target", "aarch64-linux-gnu")
    assert "; tuned here; neon" in run_example([*QEMU, library / "aarch64-linux-gnu/example"], GRAPH, tmp_path)

    runner = runner_program(Build.choose(Address.parse(board.name), "aarch64", "glibc 2.17"))
    assert b"ld-linux-aarch64.so.1" in runner
    assert set(re.findall(rb"GLIBC_(2\.\d+)", runner)) == {b"2.17"}


@pytest.mark.slow
def test_a_board_runs_integer_tiles_that_keep_their_verdict(attach, call, cache):
    require_emulation()
    board = attach(Sshd, {"uname": "echo aarch64"}, AUTOTUNE_LAUNCHER=" ".join(QEMU))
    problem = ["--op", "matmul", "--shape", "8x64x16 dtype=uint8,int8"]
    assert call("tune", *problem, "--device", f"{board.name}#cpu", "--cache", cache, "--budget", "3s")["failed"] == 0
    ((best, *_),) = Store(cache).read().records.values()
    assert best.config["dot"] in ("sdot", "usmmla")


@pytest.mark.slow
def test_a_phone_without_the_ndk_tunes_its_cpu_and_says_what_is_missing(attach, call, model, cache, tmp_path):
    require_emulation()
    phone = attach(Phone, {"uname": "echo aarch64"}, {"AUTOTUNE_LAUNCHER": "qemu-aarch64"})
    report = call("tune", "--model", model, "--device", phone.name, "--cache", cache, "--budget", "4s")
    assert phone.is_clean()
    assert "ANDROID_NDK_HOME" in report["notes"][0]
    assert (report["latency_ms"].keys(), report["max_error"] < 1e-5) == ({"tuned", "untuned", "cpu"}, True)
    assert_runs_there(call, "adb://", model, cache)
    assert "NDK is missing" in call("run", "--model", model, "--device", f"{phone.name}#opencl", status=2)
    library = export(model, tmp_path / "out", cache, "--target", "aarch64-linux-musl")
    assert "; tuned here; neon" in run_example(
        ["qemu-aarch64", library / "aarch64-linux-musl/example"], GRAPH, tmp_path
    )


def test_a_board_without_the_c_library_gets_the_static_runner(attach, call):
    board = attach(
        Sshd, {"launch": 'readelf -l "$1" | grep -q INTERP && exit 127; exec "$1"'}, AUTOTUNE_LAUNCHER="launch"
    )
    found = call("devices", "--device", board.name)
    assert [row["backend"] for row in found["devices"]] == ["cpu"]
    assert "is static" in found["said"]


def test_with_an_ndk_the_runner_reaches_opencl(attach, call, tmp_path, monkeypatch, installed_opencl):
    """This NDK's clang is the machine's compiler, so it shows only that the NDK is found and used."""
    clang = tmp_path / "sdk/ndk/27.0.1/toolchains/llvm/prebuilt/linux-x86_64/bin/clang"
    clang.parent.mkdir(parents=True)
    clang.write_text('#!/bin/sh\ncase $1 in --target=*-linux-android24) shift; exec cc "$@";; esac\nexit 1\n')
    clang.chmod(0o755)
    monkeypatch.undo()
    for name in compiler.NDK_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ANDROID_HOME", str(tmp_path / "sdk"))
    found = call("devices", "--device", attach(Phone).name)["devices"]
    assert [row["key"] for row in found] == [device.key for device in installed_opencl.devices.values()]


def test_a_driver_in_an_unusual_place(attach, call, tmp_path, installed_opencl):
    loaded = Path("/proc/self/maps").read_text()
    (library := tmp_path / "lib #1 $(Mali)?.so").symlink_to(re.findall(r"/\S*libOpenCL\S*", loaded)[0])
    board = attach()
    assert call("devices", "--device", board.name, "--opencl-library", library)["devices"][1]["backend"] == "opencl"
    assert "absent.so" in call("devices", "--device", board.name, "--opencl-library", tmp_path / "absent.so", status=2)


@pytest.mark.slow
def test_the_set_of_cores_is_searched_stored_and_served(attach, call, cache, tmp_path, cpu_machine):
    require("strace")
    if cpu_machine.cpu.threads < 2:
        pytest.skip("it needs two cores")
    big, shim, net, model = max(os.sched_getaffinity(0)), tmp_path / "shim.so", Net(), tmp_path / "tiny.onnx"
    source = Path(__file__).with_name("big_and_little.c")
    subprocess.run(["cc", "-shared", "-fPIC", f'-DBIG="cpu{big}"', source, "-o", shim, "-ldl"], check=True)
    board = attach(
        Sshd,
        AUTOTUNE_LAUNCHER=f"strace -f -qq -e signal=none -o {tmp_path}/calls -e sched_setaffinity -E LD_PRELOAD={shim}",
    )
    autotune.save_onnx(net.done(net.add("relu", net.input("x", (1, 8)))), model)  # too small to gain from more cores
    call("tune", "--model", model, "--device", f"{board.name}#cpu", "--cache", cache, "--budget", "30s")
    (plan,) = Store(cache).read().plans.values()
    assert plan.cores.startswith(f"1@{big}") or plan.cores.startswith(f"{cpu_machine.cpu.threads}@")
    assert f"[{big}]" in (tmp_path / "calls").read_text()

    cores = plan.cores.partition("@")[2].replace(",", " ")
    call("run", "--model", model, "--device", f"{board.name}#cpu", "--cache", cache)
    assert f"[{cores}]" in (tmp_path / "calls").read_text().splitlines()[0]
    example = build(export(model, tmp_path / "out", cache)) / "example"
    traced = subprocess.run(["strace", "-e", "sched_setaffinity", example], capture_output=True, text=True, check=True)
    assert f"[{cores}]" in traced.stderr.splitlines()[0]


def test_an_application_imports_no_remote_code():
    code = "import sys, autotune; autotune.picker.choose('matmul', (4, 4, 4)); print('autotune.remote' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.slow
def test_a_layer_on_a_board_is_recorded_without_the_wait(attach, mock_driver):
    board = attach(Sshd, **mock_driver.environment(wait_us=3000, launch_us=100))
    assert 70e-6 < recorded_seconds(board.name) < 200e-6


@pytest.mark.slow
def test_an_untuned_run_on_a_board_stays_within_its_kernels_limits(attach, call, mock_driver, cache, tmp_path):
    board, model = attach(Sshd, **mock_driver.environment(kernel_group=2)), tiny_lstm(tmp_path)
    options = ["--input-shape", "3x1x8", "--placement", "opencl", "--cache", cache]
    assert call("run", "--model", model, "--device", board.name, *options)["latency_ms"] > 0
