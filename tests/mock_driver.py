"""Builds `drivers/mock.c`, and runs programs on it. Its first lines list its settings."""

import ctypes
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import autotune
from autotune.graph.layers import lone_layer
from autotune.native.library import runtime_source
from autotune.ops.catalogue import parse_problem
from autotune.remote.board import reach_machine
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.tuning.budget import Clock
from autotune.tuning.measure.harness import isolated
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.task import Task

SOURCE = Path(__file__).parent / "drivers/mock.c"


def loaded_path(name):
    """Of a library that this process has open."""
    return re.search(rf"/\S*/{re.escape(name)}\S*", Path("/proc/self/maps").read_text())[0]


class MockDriver:
    def __init__(self, folder, name="libOpenCL.so.1", *options):
        ctypes.CDLL("libOpenCL.so.1")
        self.folder, self.library, self._log = folder, folder / name, folder / "log"
        self.settings = {"log": self._log}
        used = {f"cl{name}" for name in re.findall(r"\bF\([\w *]+, (\w+),", runtime_source())} | {"clGetPlatformInfo"}
        own = re.findall(r"^(?:word |WAITING\()(cl\w+)", SOURCE.read_text(), re.MULTILINE)
        (folder / "forwarded.h").write_text("".join(f"FORWARDED({name})\n" for name in sorted(used.difference(own))))
        real = f'-DREAL_LIBRARY="{loaded_path("libOpenCL.so.1")}"'
        command = ["cc", "-O1", "-shared", "-fPIC", real, f"-I{folder}", *options, SOURCE, "-o", self.library, "-ldl"]
        subprocess.run(command, check=True)

    def environment(self, **settings):
        """In which it stands in for the system's loader."""
        settings = {f"MOCK_CL_{name.upper()}": str(value) for name, value in (self.settings | settings).items()}
        return {"LD_LIBRARY_PATH": str(self.folder), **settings}

    def python(self, *arguments, **settings):
        """Returns the finished process."""
        path = os.pathsep.join(str(Path(file).parents[up]) for file, up in ((autotune.__file__, 1), (__file__, 0)))
        environment = os.environ | self.environment(**settings) | {"PYTHONPATH": path}
        command = [sys.executable, *map(str, arguments)]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished

    def events(self):
        """The lines of its log since the last call."""
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        self._log.unlink(missing_ok=True)
        return lines


def recorded_seconds(device="opencl", problem="relu 1x16x32x32"):
    """What a tune records for the default kernel of a small layer, after the device has idled."""
    machine = reach_machine(device, None, "opencl")
    task = Task(isolated(lone_layer(parse_problem(problem))), 1, machine.beside)
    with closing(Measurer(machine, Builder(machine, Sources.of()), Clock(), 0)) as measurer:
        measurer.measure([(task, task.default)])
        time.sleep(0.35)
        measurer.playoff(task, [task.default], 7)
    return task.records()[0].time_ms / 1e3
