"""Exports, builds and runs C libraries for tests."""

import os
import shutil
import subprocess
from importlib.util import find_spec

import numpy as np
import pytest
from networks import worst_error

from autotune.cli.app import run

QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def require(*programs):
    for program in programs:
        if not (find_spec(program) if program == "ziglang" else shutil.which(program)):
            pytest.skip(f"{program} is not installed")


def require_emulation():
    require("qemu-aarch64", "ziglang")
    if not os.path.isdir(QEMU[-1]):  # noqa: PTH112
        pytest.skip("libc6-arm64-cross is not installed")


def export(model, folder, cache, *options):
    assert run(["export", *map(str, ("--model", model, "--output", folder, "--cache", cache, *options))]) == 0
    return folder


def build(folder, *options, name="build"):
    """Returns the folder of the build."""
    require("cmake", "make")
    for command in (["-S", folder, "-B", folder / name, *options], ["--build", folder / name, "-j", "2"]):
        finished = subprocess.run(["cmake", *command], capture_output=True, text=True, check=False)
        assert finished.returncode == 0, finished.stdout + finished.stderr
    return folder / name


def run_example(command, graph, folder, **environment):
    """Checks its outputs against the float64 reference, and returns what it printed."""
    inputs = graph.random_inputs(3)
    files = [folder / f"tensor{index}.npy" for index in range(len(inputs) + len(graph.outputs))]
    for file in files:
        file.unlink(missing_ok=True)
    for file, values in zip(files, inputs.values(), strict=False):
        np.save(file, values)
    finished = subprocess.run(
        [*command, *files], capture_output=True, text=True, env=os.environ | environment, check=False, timeout=120
    )
    assert finished.returncode == 0, finished.stderr
    outputs = dict(zip(graph.outputs, map(np.load, files[len(inputs) :]), strict=True))
    assert worst_error(outputs, graph.reference(inputs)) < 1e-5
    return finished.stdout
