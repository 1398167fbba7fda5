import os
import subprocess
import sys
from pathlib import Path

import pytest

import autotune
from autotune.cli.app import run

SCALE_C = """\
void scale(float *y, const float *x, int n, float by) {
    for (int i = 0; i < n; i++) y[i] = by * x[i];
}
"""
SCALE = {
    "source": "scale.c",
    "sizes": "{n: 1000}",
    "arguments": "\n  y: out[n]\n  x: in[n]\n  n: int\n  by: float = 2",
    "reference": "by * x",
}


@pytest.fixture(autouse=True)
def new_process(only_built_in_families):
    """Makes this process know as little as a new one."""
    return only_built_in_families


@pytest.fixture
def kernel_file(tmp_path):
    """Writes a kernel that scales a vector, with these keys changed; None leaves one out."""

    def write(code=SCALE_C, stem="scale", **changes):
        keys = SCALE | changes
        (tmp_path / (keys["source"] or "scale.c")).write_text(code)
        path = tmp_path / f"{stem}.yaml"
        path.write_text("".join(f"{key}: {value}\n" for key, value in keys.items() if value is not None))
        return path

    return write


@pytest.fixture
def tune(cache, capsys):
    """Runs `autotune tune`. Returns the status, and the output or else the line of the error."""

    def command(*arguments):
        status = run(["tune", "--cache", str(cache), "--budget", "60", *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, err.splitlines()[-1] if status else out

    return command


@pytest.fixture
def python(tmp_path):
    def call(*arguments, path=()):
        folders = [Path(autotune.__file__).parents[1], *path]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    return call
