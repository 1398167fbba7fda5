"""The contract on targets that are emulated: NEON under qemu, and OpenCL under Oclgrind's memory and race checks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from contract import OPERATOR_PROBLEMS, PROBLEMS, a_few, draw_cases, failures
from marks import slow

from autotune.backends.backend import unit_source
from autotune.backends.cpu.compiler import compile_library, kernel_flags
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.machine import find_machine
from autotune.backends.opencl.device import OpenclDevice
from autotune.families import Packed, all_families
from autotune.families.python import PythonFamily
from autotune.native.library import runtime_source
from autotune.tuning.measure.expected import Expected, random_operands

HERE = Path(__file__).parent
CPU_FAMILIES = [f for f in all_families().values() if f.backend == "cpu" and not isinstance(f, PythonFamily)]
OPENCL_FAMILIES = [key for key, family in all_families().items() if family.backend == "opencl"]


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def cases_for(instruction_set, most, others=()):
    cpu = CpuDevice("emulated", "", instruction_set, 1 << 16, 1 << 19, 4)
    return [case for f in CPU_FAMILIES for case in draw_cases(f, cpu, [*a_few(f, PROBLEMS, most), *others], 1, seed=2)]


def buffers_of(layer, launch, operands):
    values = {view.buffer: operand for view, operand in zip(layer.operands, operands, strict=True)}
    for argument in launch.arguments:
        if isinstance(argument, Packed):
            yield np.ravel(argument.compute(values)).view(np.uint8), 0
            continue
        whole = next((view for view in (*layer.operands, layer.result) if view.buffer == argument.buffer), argument)
        memory = np.full((whole.end + 64) * whole.dtype.bytes, 0xFF, np.uint8)  # a NaN in every float
        if whole.buffer in values:
            whole.of(memory)[...] = values[whole.buffer]
        yield memory, argument.offset * whole.dtype.bytes


def results_of_a_program(cases, given, instruction_set, tmp_path, core="max", edit=str, kernel_compiler=None, model=""):
    """Runs each case on its operands, outside this process and its instruction set. `edit` changes the kernels' source,
    and `model` is C that stands in for instructions."""
    is_arm = instruction_set == "neon"
    compiler, *emulator = ("aarch64-linux-gnu-gcc", "qemu-aarch64", "-cpu", core) if is_arm else ("gcc",)
    require(compiler, *emulator[:1])
    symbols = [launch.kernel.symbol for _, _, launch in cases]
    declared = "".join(f"void {symbol}(void *const *, const int *, void *, int, int);\n" for symbol in symbols)
    main = f"{runtime_source()}{declared}#define KERNELS {', '.join(symbols)}\n{(HERE / 'harness.c').read_text()}"
    (tmp_path / "main.c").write_text(model + main)
    (tmp_path / "kernels.c").write_text(edit(unit_source({launch.kernel for _, _, launch in cases})))
    for command in (
        [*(kernel_compiler or [compiler]), "-c", "kernels.c", "-o", "kernels.o", *kernel_flags(instruction_set)],
        [compiler, "-O2", "-static", "main.c", "kernels.o", "-lm"],
    ):
        finished = subprocess.run(command, cwd=tmp_path, check=False, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr

    request, sent = [], []
    for (layer, _, launch), operands in zip(cases, given, strict=True):
        sent.append(list(buffers_of(layer, launch, operands)))
        passes = (launch, *launch.then)
        request.append(np.array([len(launch.arguments), len(passes), max(p.scratch for p in passes)], np.int32))
        for memory, offset in sent[-1]:
            request += [np.array([memory.size, offset], np.int32), memory]
        request += [np.array([p.threads, p.grain, len(p.integers), *p.integers], np.int32) for p in passes]
    reply = subprocess.run([*emulator, tmp_path / "a.out"], input=b"".join(request), capture_output=True, check=True)
    returned = np.frombuffer(reply.stdout, np.uint8)
    for (layer, _, launch), buffers in zip(cases, sent, strict=True):
        *after, returned = np.split(returned, np.cumsum([memory.size for memory, _ in buffers]))
        yield layer.result.of(after[launch.arguments.index(layer.result)])


@pytest.mark.slow
def test_neon_kernels_under_qemu(tmp_path):
    cases, wrong = cases_for("neon", 12, OPERATOR_PROBLEMS), []
    given = [random_operands(layer.problem) for layer, _, _ in cases]
    results = results_of_a_program(cases, given, "neon", tmp_path)
    for (layer, pick, _), operands, result in zip(cases, given, results, strict=True):
        if mismatch := Expected.of(layer.problem, operands).mismatch(result, pick.family.error_factor(pick.config)):
            wrong.append(f"{layer.problem} with {pick.family} {pick.config}: {mismatch}")
    assert wrong == []


@pytest.mark.parametrize("compiler", ["gcc", slow("clang")])
def test_avx512_kernels_compile_whatever_this_processor_has(compiler, monkeypatch):
    require(compiler)
    if os.uname().machine != "x86_64":
        pytest.skip("the compiler is not for x86-64")
    monkeypatch.setenv("CC", compiler)
    kernels = {launch.kernel for _, _, launch in cases_for("avx512", 3)}
    library = compile_library(unit_source(kernels), kernel_flags("avx512"))
    assert all(kernel.symbol.encode() in library for kernel in kernels)


def test_half_arithmetic_compiles_for_a_device_that_has_it():
    require("clang")
    mali = OpenclDevice(
        "GPU", "", "", "GPU", 4, 256, (256,) * 3, 32768, 4, 1 << 16, "", half_math=True, precision="fp16"
    )
    families = [
        all_families()[f"opencl/{name}"] for name in ("pointwise", "direct", "preactivated", "selected", "winograd")
    ]
    kernels = {launch.kernel for family in families for _, _, launch in draw_cases(family, mali, PROBLEMS, 2)}
    assert sum(("MATH_HALF", "1") in kernel.constants for kernel in kernels) > 10
    command = ["clang", "-x", "cl", "-cl-std=CL1.2", "-target", "spir64", "-fsyntax-only", "-"]
    finished = subprocess.run(command, input=unit_source(kernels), capture_output=True, text=True, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("key", OPENCL_FAMILIES)
def test_opencl_family_under_oclgrind(key, tmp_path):
    require("oclgrind")
    # Oclgrind cannot run the `llvm.abs` that its optimiser makes of integers, and does not wrap its sums of two bits.
    options = ["--data-races", *["--build-options", "-cl-opt-disable"] * (key in ("opencl/scalar", "opencl/pointwise"))]
    command = ["oclgrind", *options, "--log", tmp_path / "log", sys.executable, __file__, key, tmp_path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    finished = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert (finished.returncode, finished.stdout) == (0, "Oclgrind Simulator []\n"), finished.stderr
    assert (tmp_path / "log").read_text() == ""


if __name__ == "__main__":
    simulated = find_machine("opencl")
    small = [problem for problem in PROBLEMS if problem.flops < 400_000]
    draws = int(os.environ.get("AUTOTUNE_CONTRACT_DRAWS", "1"))
    drawn = draw_cases(all_families()[sys.argv[1]], simulated.beside, small, draws, seed=3)
    drawn += draw_cases(all_families()[sys.argv[1]], simulated.in_precision("fp16").beside, small, draws, seed=4)
    print(simulated.beside.name, failures(simulated, drawn, Path(sys.argv[2], "none.atc")))
