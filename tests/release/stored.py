"""Ways to use the files in `files/`, for the tests and for the record of what the release made of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

from release.surface import printed

import autotune

HERE = Path(__file__).parent
PLANS = {
    "bands": {"device": "cpu"},
    "bands and siblings": {"device": "cpu", "threads": 2},
    "opencl": {"device": "opencl", "placement": "opencl"},
    "fp16": {"device": "opencl", "placement": "opencl", "precision": "fp16"},
}
OPERATORS = {
    "pinned": {"choose": ["matmul", [12, 16, 24]], "operands": [[12, 16], [16, 24]]},
    "borrowed": {"choose": ["matmul", [12, 16, 32]], "operands": [[12, 16], [16, 32]]},
    "own kernel": {"choose": ["twice", [96]], "operands": [[96]]},
}


def application(*steps, compiler=True, haswell=True):
    """Runs `application.py` in a new process. With no compiler it has no home either, and so nothing built before."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), str(Path(autotune.__file__).parents[1])])}
    if not compiler:
        environment |= {"PATH": os.devnull, "CC": "", "XDG_CACHE_HOME": os.devnull}
    command = [sys.executable, "-m", *["haswell"] * haswell, "application", json.dumps(steps, default=str)]
    return json.loads(subprocess.check_output(command, env=environment))


def trials(cache):
    """How many candidates `explain` lists for one layer."""
    line = f"haswell explain --model tagger.onnx --layer mixed --device cpu --threads 1 --cache {cache}"
    return len(printed(line)["layers"][0]["candidates"])


def kernels(layers):
    """Each layer as a line. Those of whole numbers are left out: the release held them in floats, which may change."""
    return [
        " ".join(
            [layer["name"], layer["precision"], f"{layer['backend']}/{layer['family']}", *settings(layer["config"])]
        )
        for layer in of_floats(layers)
    ]


def of_floats(layers):
    return [layer for layer in layers if not layer["name"].startswith(("words", "label", "shifted"))]


def settings(config):
    return [f"{name}={value}" for name, value in sorted(config.items())]
