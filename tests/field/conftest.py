import json
import os
import shutil
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
from networks import small_network

import autotune
from autotune.cli.app import run


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    """A model, its tuned cache, a bundle with weights, and an input with its output. Not to be changed."""
    folder, graph = tmp_path_factory.mktemp("tuned"), small_network(size=20)
    files = SimpleNamespace(**{name: folder / name for name in ("cache", "bundle", "arrays")}, model=folder / "m.onnx")
    autotune.save_onnx(graph, files.model)
    autotune.tune(files.model, "cpu", budget=6, cache=files.cache, shipped=False)
    export = ["cache", "export", "--cache", files.cache, "--output", files.bundle, "--model", files.model]
    assert run([*map(str, export), "--with-weights"]) == 0
    files.inputs = graph.random_inputs()
    files.expected = graph.reference(files.inputs)
    with files.arrays.open("wb") as file:
        np.savez(file, **files.inputs, **files.expected)
    return files


@pytest.fixture
def own_cache(tuned, cache):
    shutil.copy(tuned.cache, cache)
    return cache


@pytest.fixture
def call(capsys):
    """Runs a command, and returns its standard output: as JSON with --json, and with the error output if it fails."""

    def call(*arguments, status=0):
        capsys.readouterr()
        returned, (out, err) = run(list(map(str, arguments))), capsys.readouterr()
        assert returned == status, err
        return json.loads(out) if "--json" in arguments else out + err * bool(status)

    return call


@pytest.fixture
def application(tuned, tmp_path):
    """Runs a program in a new process with no home and no compiler, and returns what it prints, as JSON."""
    prelude = f"""
import json, os, sys, warnings, numpy as np, autotune
x, y = (np.load({str(tuned.arrays)!r})[name] for name in "xy")
def is_right(session): return bool(np.allclose(session.run({{"x": x}})["y"], y, atol=1e-4))
def say(value): print(json.dumps(value))
"""

    def application(program, *arguments, emulator=(), **environment):
        kept = {name: value for name, value in os.environ.items() if name in ("PYTHONPATH", "LD_LIBRARY_PATH")}
        environment = {**kept, "PATH": str(tmp_path / "none"), "XDG_CACHE_HOME": os.devnull, **environment}
        command = [*emulator, sys.executable, "-c", prelude + textwrap.dedent(program), *map(str, arguments)]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout)

    return application
