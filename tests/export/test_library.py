import json
import os
import platform
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from libraries import QEMU, build, export, require, require_emulation, run_example
from networks import Net, random_network, small_network

import autotune
from autotune.backends.cpu import compiler
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.machine import Machine
from autotune.cache import Store
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.export.library import check_request, write_library
from autotune.export.weights import checksum
from autotune.models.builder import Builder
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.selection.lookup import Knowledge

GRAPH = small_network(size=24)
HOSTILE = 'x"); system("??/ \\ */ %n é'


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A model's file, a cache that is tuned for it, and its library, built."""
    folder = tmp_path_factory.mktemp("export")
    model, cache = folder / "small.onnx", folder / "small.atc"
    autotune.save_onnx(GRAPH, model)
    autotune.tune(model, device="cpu", budget=2, cache=cache)
    return model, cache, build(export(model, folder / "a library", cache))


def write(graph, folder, cache, **settings):
    return write_library(folder, Model(graph), cache, Knowledge(Store(cache).read()), **settings)


def store_plan(cache, machine, side):
    """As if the machine had been tuned."""
    model, store = Model(GRAPH), Store(cache)
    contents = store.open_for_tuning({device.key: device.description for device in machine.devices.values()})
    store.save(plans={model.key(machine, side): decide(model, machine, side, Knowledge(contents)).stored()})


@pytest.mark.slow
def test_each_run_draws_other_noise(tmp_path, cache):
    builder = Builder("noise")
    y = builder.add("add", builder.input("x", (64,)), *builder.uniform((64,), None))
    write(builder.finish({"y": y}), tmp_path / "library", cache)
    example = build(tmp_path / "library") / "example"
    np.full(64, 5, np.float32).tofile(tmp_path / "x")
    for name in "ab":
        subprocess.run([example, tmp_path / "x", tmp_path / name], check=True)
    a, b = (np.fromfile(tmp_path / name, np.float32) for name in "ab")
    assert abs(np.stack([a, b]) - 5.5).max() <= 0.5
    assert abs(a - b).mean() > 0.15


@pytest.mark.slow
def test_it_runs_the_tuned_plan_on_as_many_cores_as_there_are(tuned, tmp_path, cpu_machine):
    cpu, example = cpu_machine.cpu, tuned[2] / "example"
    printed = run_example([example], GRAPH, tmp_path)
    assert f"plan: {cpu.name}; tuned here; {cpu.instruction_set}; threads: {cpu.threads}" in printed
    assert "input x: float32 (1, 3, 24, 24)" in printed
    require("taskset")
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0))), example]
    assert f"tuned here; {cpu.instruction_set}; threads: 1" in run_example(one_core, GRAPH, tmp_path)


def test_raw_files_give_what_the_session_gives(tuned, tmp_path):
    model, cache, built = tuned
    x = GRAPH.random_inputs()["x"]
    x.tofile(tmp_path / "x")
    subprocess.run([built / "example", tmp_path / "x", tmp_path / "y"], check=True)
    subprocess.run([built / "example", "--in-memory", tmp_path / "x", tmp_path / "z"], check=True)
    expected = autotune.load(model, cache, device="cpu").run({"x": x})["y"]
    assert np.array_equal(np.fromfile(tmp_path / "y", np.float32), expected.ravel())
    assert (tmp_path / "z").read_bytes() == (tmp_path / "y").read_bytes()
    x[0, :2].tofile(tmp_path / "x")
    assert b"input's size" in subprocess.run([built / "example", tmp_path / "x"], capture_output=True).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("processor", "instruction_set"), [("Haswell", "avx2"), ("Nehalem", "generic")])
def test_an_older_processor_gets_code_that_it_can_execute(processor, instruction_set, tuned, tmp_path):
    require("qemu-x86_64")
    if platform.machine() != "x86_64":
        pytest.skip("the library is not for x86-64")
    printed = run_example(["qemu-x86_64", "-cpu", processor, tuned[2] / "example"], GRAPH, tmp_path)
    assert f"; {instruction_set}; " in printed


def test_every_name_that_could_clash_is_refused_or_compiles(cache, tmp_path):
    def preprocessed(folder, *options):
        command = ["cc", *options, f"-I{folder}", folder / "src/library.c", folder / "example.c"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    write(GRAPH, tmp_path / "model", cache)
    words = set(re.findall(r"\b[A-Za-z]\w+", preprocessed(tmp_path / "model", "-E", "-dD", "-P")))
    endings = {word[5:] for word in words if word.lower().startswith("model_")}
    names = {word.removesuffix(ending).lower() for word in words for ending in endings if word.endswith(ending)}
    assert {"model", "pthread"} <= names
    for name in sorted(names - {"model"} | {"weights"}):
        try:
            check_request(tmp_path / name, name, None)
        except InputError:
            assert name != "weights"
        else:
            write(GRAPH, tmp_path / name, cache, name=name)
            preprocessed(tmp_path / name, "-fsyntax-only")


def test_missing_truncated_and_damaged_weights_give_their_codes(tuned, tmp_path):
    whole, path = (tuned[2] / "model.weights").read_bytes(), tmp_path / "weights"

    def status(content):
        if content is not None:
            path.write_bytes(content)
        return subprocess.run([tuned[2] / "example", "--weights", path], capture_output=True, check=False).returncode

    assert [status(content) for content in (None, b"", whole[:-1], whole + b"\0", whole)] == [2, 3, 3, 3, 0]
    assert status(whole[::-1]) == 3


def test_damaged_weights_are_refused_from_a_file_and_from_memory(tuned, tmp_path):
    built, program = tuned[2], tmp_path / "damaged"
    sources = [Path(__file__).with_name("damaged_weights.c"), built / "libmodel.a", "-I", built.parent]
    subprocess.run(["cc", *sources, "-fsanitize=address", "-pthread", "-ldl", "-lm", "-o", program], check=True)
    refused = subprocess.check_output([program, built / "model.weights", tmp_path / "weights", "1", "600"])
    assert int(refused) > 500


def test_the_weights_are_stored_once_unless_they_are_wanted_packed(tuned, tmp_path):
    model, cache, built = tuned
    packed = export(model, tmp_path / "packed", cache, "--packed-weights")
    lean, own = (built / "model.weights").stat().st_size, sum(x.nbytes for x in GRAPH.constants.values())
    assert lean < min(1.05 * own, (packed / "model.weights").stat().st_size)


def test_a_child_that_is_forked_in_the_middle_of_a_run_gives_the_same_outputs(tuned, tmp_path):
    built = tuned[2]
    sources = [Path(__file__).with_name("forks.c"), built / "libmodel.a"]
    subprocess.run(
        ["cc", *sources, "-I", built.parent, "-pthread", "-ldl", "-lm", "-o", tmp_path / "forks"], check=True
    )
    subprocess.run([tmp_path / "forks", built / "model.weights"], check=True, timeout=120)


def test_the_checksum_spans_its_pieces():
    words = np.random.default_rng(0).integers(0, 2**64, 2**20 + 5, np.uint64)
    low, high = (
        (words ^ np.arange(1, len(words) + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15).view("<u4").reshape(-1, 2).T
    )
    assert checksum(words.tobytes()) == (int(words.sum()), int((low.astype(np.uint64) * high).sum()))


def test_two_models_in_one_program_leak_nothing_and_show_only_their_interface(tuned, tmp_path, cache):
    net, built = Net(HOSTILE), tuned[2]
    net.outputs[HOSTILE] = net.add("relu", net.input(HOSTILE, (2, 3)), name=HOSTILE)
    write(net, tmp_path / "eyes", cache, name="eyes")
    second = build(tmp_path / "eyes", "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror")
    sources = [Path(__file__).with_name("two_models.c"), built / "libmodel.a", second / "libeyes.a"]
    options = ["-fsanitize=address", "-I", built.parent, "-I", second.parent, "-pthread", "-ldl", "-lm"]
    subprocess.run(["cc", *sources, *options, "-o", tmp_path / "both"], check=True)
    subprocess.run([tmp_path / "both", built / "model.weights", second / "eyes.weights"], check=True)
    assert "output x" in subprocess.run([second / "example"], capture_output=True, text=True, check=True).stdout

    symbols = subprocess.run(["nm", "-D", "--defined-only", second / "libeyes.so"], capture_output=True, text=True)
    declared = re.findall(r"^[a-z].*\b(eyes_\w+)\(", (second.parent / "eyes.h").read_text(), re.MULTILINE)
    assert sorted(symbols.stdout.split()[2::3]) == sorted(declared)


@pytest.mark.slow
def test_opencl_steps_from_binaries_from_source_and_not_at_all(tmp_path, cache, installed_opencl):
    store_plan(cache, installed_opencl, "opencl")
    write(GRAPH, tmp_path / "out", cache)
    example, device = [build(tmp_path / "out") / "example"], installed_opencl.beside
    assert f"opencl: {device.name}, from binaries" in run_example(example, GRAPH, tmp_path)
    assert "opencl:" not in run_example([*example, "--cpu"], GRAPH, tmp_path)
    assert "no OpenCL driver offers it" in run_example(example, GRAPH, tmp_path, OCL_ICD_VENDORS=str(tmp_path))
    assert "absent.so" in run_example([*example, "--opencl-library", tmp_path / "absent.so"], GRAPH, tmp_path)

    tables = tmp_path / "out/src/plans.h"
    original = tables.read_text()
    new_driver = original.replace('.driver = "', '.driver = "older ')
    damaged = re.sub(r'(_binary0\[\] =\n".*\n".*\n")', r"\1x", original)
    refused = new_driver.replace('_source[] =\n"', '_source[] =\n"not OpenCL ')
    for text, expected in ((new_driver, "from source"), (damaged, "from source"), (refused, "is not used: OpenCL")):
        assert text != original
        tables.write_text(text)
        build(tmp_path / "out")
        assert expected in run_example([*example, "--keep-in", ""], GRAPH, tmp_path)


@pytest.mark.slow
def test_devices_that_are_not_attached(tuned, tmp_path, cache, capsys, opencl_machine):
    require("aarch64-linux-gnu-gcc")
    require_emulation()
    shutil.copy(tuned[1], cache)
    clusters = ((4, 5, 6, 7), (0, 1, 2, 3))
    cpu = CpuDevice("RK3588", "0x41 0xd05 0xd0b", "neon", 1 << 16, 1 << 19, 8, clusters, target="aarch64-linux-gnu")
    store_plan(cache, Machine(cpu, replace(opencl_machine.beside, name="Mali-G610", kind="GPU")), "opencl")
    export(tuned[0], tmp_path / "out", cache, "--device", "mali", "--json")
    plans = json.loads(capsys.readouterr().out)["plans"]
    assert [(plan["name"], plan["cores"]) for plan in plans[:2]] == [
        ("RK3588 + Mali-G610", "4@4,5,6,7"),
        ("RK3588", "4@4,5,6,7"),
    ]
    assert all("baseline" in plan["name"] for plan in plans[2:])
    built = build(tmp_path / "out", "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc")
    printed = run_example([*QEMU, built / "example"], GRAPH, tmp_path)
    assert "plan: RK3588; not tuned here; neon" in printed
    assert "Mali-G610 is not used" in printed


@pytest.mark.slow
def test_cross_compiling_an_untuned_model_with_several_outputs(tmp_path, cache):
    require_emulation()
    graph = random_network(4)
    library = write(graph, tmp_path / "out", cache, target="aarch64-linux-gnu")
    assert "is not tuned" in library.notes[0]
    built = tmp_path / "out/aarch64-linux-gnu"
    assert "neon baseline" in run_example([*QEMU, built / "example"], graph, tmp_path)
    versions = re.findall(rb"GLIBC_(2\.\d+)", (built / "libmodel.so").read_bytes())
    assert set(versions) == {b"2.17"}


def test_equal_weights_are_stored_once(tmp_path, cache, cpu_machine):
    store_plan(cache, cpu_machine, "cpu")
    one = write(GRAPH, tmp_path / "one", cache, devices=["cpu"])
    store_plan(cache, Machine(replace(cpu_machine.cpu, name="its twin")), "cpu")
    two = write(GRAPH, tmp_path / "two", cache, devices=["cpu"])
    assert (len(two.plans), two.weights_bytes) == (len(one.plans) + 1, one.weights_bytes)


def test_the_folder_loses_nothing(tuned, tmp_path, capsys):
    model, cache, _ = tuned
    folder = tmp_path / "out"
    (folder / "src").mkdir(parents=True)
    (folder / "src/mine.c").write_text("mine")
    export(model, folder, cache)
    export(model, folder, cache, "--name", "other")
    assert (folder / "src/mine.c").read_text() == "mine"
    assert [path.name for path in folder.glob("*.h")] == ["other.h"]

    for changed in ("example.c", "src/plans.h"):
        original = (folder / changed).read_bytes()
        (folder / changed).write_text("my changes")
        before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        assert run(["export", "--model", str(model), "--output", str(folder)]) == 2
        assert changed in capsys.readouterr().err
        assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
        (folder / changed).write_bytes(original)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--name", "2fast; rm"], "cannot start a C function"),
        (["--name", "time"], "is taken"),
        (["--target", "arm64-linux-gnu"], "did you mean 'aarch64-linux-gnu'"),
        (["--target", "aarch64-linux-gnu"], "pip install '.[cross]'"),
        (["--target", "aarch64-linux-android"], "needs the Android NDK"),
        (["--device", "adreno"], "unknown device 'adreno'"),
        (["--outputs", "nothing"], "unknown tensor or layer 'nothing'"),
        (["--placement", "gpu"], "unknown placement"),
        (["--output", __file__], "is a file"),
        (["--output", f"{__file__}/below"], "another --output"),
    ],
)
def test_bad_input(options, expected, tuned, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(compiler, "_zig", lambda: None)
    monkeypatch.setattr(compiler, "_ndk_clang", lambda: None)
    usual = ["--model", str(tuned[0]), "--cache", str(tuned[1]), "--output", str(tmp_path / "out")]
    assert run(["export", *usual, *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_fp16_only_when_it_is_asked_for(tmp_path, cache, installed_opencl):
    store_plan(cache, installed_opencl.in_precision("fp16"), "opencl")
    plain = write(GRAPH, tmp_path / "out", cache)
    assert {plan["precision"] for plan in plain.plans} == {"fp32"}
    assert "--precision fp16" in plain.notes[-1]
    write(GRAPH, tmp_path / "out", cache, precision="fp16", binaries=False)
    x = GRAPH.random_inputs()["x"]
    np.save(tmp_path / "x.npy", x)
    printed = subprocess.check_output([build(tmp_path / "out") / "example", tmp_path / "x.npy", tmp_path / "y.npy"])
    assert b"in fp16" in printed
    session = autotune.load(GRAPH, cache, device="opencl", placement="opencl", precision="fp16")
    assert np.array_equal(np.load(tmp_path / "y.npy"), session.run({"x": x})["y"])
