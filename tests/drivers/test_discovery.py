"""Python and C find the same drivers, in libraries that no loader has been told about."""

import ctypes
import struct
import subprocess

import pytest
from mock_driver import MockDriver, loaded_path

from autotune.backends.cpu import compiler
from autotune.remote.runner import Build, runner_program

FIND_IN_C = """
import ctypes
from autotune.backends.machine import find_machine
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources

found = ctypes.create_string_buffer(1 << 16)
Builder(find_machine("cpu"), Sources.of()).engine().native._library.at_cl_list(None, found, 8)
print(found.value.decode())
"""
FIND_AND_RUN = """
import numpy as np, autotune
from autotune.backends.machine import find_machine
from networks import Net

net = Net()
net.done(net.add("relu", net.add("transpose", net.input("x", (4, 8)), axes=(1, 0))))
x = net.random_inputs()["x"]
assert np.array_equal(autotune.load(net, placement="opencl").run({"x": x})["y"], x.T.clip(0))
print(find_machine("opencl").beside.library)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["libmali.so.1", "libOpenCL-pixel.so", "libnvidia-opencl.so.1"])
def test_a_driver_without_an_icd_file(name, tmp_path, installed_opencl, monkeypatch):
    """PoCL's own library stands for NVIDIA's: both export next to nothing, and expect a loader."""
    mock = MockDriver(tmp_path, name, *["-DAS_PIXEL", "-fvisibility=hidden"] * ("pixel" in name))
    (tmp_path / "libOpenCL.so.1").touch()
    (tmp_path / "libOpenCL.so").touch()
    if "nvidia" in name:
        linked = ["-Wl,--no-as-needed", loaded_path("libpocl.so")]
        subprocess.run(["cc", "-shared", *linked, "-o", mock.library], check=True)
        assert not hasattr(ctypes.CDLL(mock.library), "clCreateContext")
    assert [mock.python("-c", code).stdout.strip() for code in (FIND_IN_C, FIND_AND_RUN)] == [name, name]


def alignments(program):
    (start,), (count,) = struct.unpack_from("<Q", program, 32), struct.unpack_from("<H", program, 56)
    segments = struct.iter_unpack("<I44xQ", program[start : start + 56 * count])
    return {alignment for kind, alignment in segments if kind == 1}


@pytest.mark.slow
def test_the_runner_and_kernels_for_android_suit_pages_of_16_kb(monkeypatch):
    """This machine's compiler stands for the NDK's, and like it aligns for 4 KB unless it is told otherwise."""
    monkeypatch.setattr(compiler, "cross_compiler", lambda target: ["cc"])
    assert alignments(compiler.compile_library("int one = 1;", [], "x86_64-linux-android")) == {16384}
    assert alignments(runner_program(Build("x86_64-linux-android", ("cc",)))) == {16384}
