"""Writes a folder like `files/` with the autotune that Python finds. See the README."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import later_forms
import onnxruntime
from application import INPUTS

HERE = Path(__file__).resolve().parent
# The first two convolutions can run in bands, and `left` and `right` as siblings.
MODEL = """
<ir_version: 10, opset_import: ["": 17]>
tagger (float[1,3,96,96] image, int64[1,5] ids) => (float[1,6] scores, int64[1] label, int64[1,5] shifted) {
    stem = Conv <pads = [1,1,1,1]> (image, stem_w, stem_b)
    wide = Relu(stem)
    narrow = Conv <pads = [1,1,1,1], strides = [2,2], group = 32> (wide, narrow_w)
    pooled = MaxPool <kernel_shape = [4,4], strides = [4,4]> (narrow)
    left = Conv(pooled, left_w)
    right = Conv(pooled, right_w)
    mixed = Conv <pads = [1,1,1,1]> (left, mixed_w)
    joined = Add(mixed, right)
    seen = ReduceMean <axes = [2,3], keepdims = 0> (joined)
    words = Gather(table, ids)
    read = ReduceMean <axes = [1], keepdims = 0> (words)
    both = Add(seen, read)
    scores = MatMul(both, head_w)
    label = ArgMax <axis = 1, keepdims = 0> (scores)
    hundred = Constant <value = int64 {100}> ()
    shifted = Add(ids, hundred)
}
"""
WEIGHTS = {
    "stem_w": (32, 3, 3, 3),
    "stem_b": (32,),
    "narrow_w": (32, 1, 3, 3),
    "left_w": (8, 32, 1, 1),
    "right_w": (8, 32, 1, 1),
    "mixed_w": (8, 8, 3, 3),
    "table": (20, 8),
    "head_w": (8, 6),
}
# A step of 3 skips values, which leaves a failed trial in the cache.
KERNEL = {
    "twice.c": """void twice(float *y, const float *x, int n) {
    for (int i = 0; i < n; i += STEP) y[i] = 2 * x[i], y[i + (STEP > 1)] = 2 * x[i + (STEP > 1)];
}
""",
    "twice.yaml": """source: twice.c
sizes: {n: 96}
arguments: {y: "out[n]", x: "in[n]", n: int}
parameters: {STEP: [1, 2, 3]}
reference: 2 * x
""",
}
# A fusion has to beat the tuner's first plan by more than siblings gain in so small a model, so this starts with them.
WITH_SIBLINGS = """
import haswell
haswell.pose()
import autotune.cli, autotune.tuning.tuner
autotune.tuning.tuner.usually_declined = lambda machine: ()
autotune.cli.main()
"""


def write_model(folder):
    later_forms.write_model(folder / "tagger.onnx", MODEL, WEIGHTS)
    session = onnxruntime.InferenceSession(folder / "tagger.onnx")
    outputs = zip(session.get_outputs(), session.run(None, INPUTS), strict=True)
    (folder / "outputs.json").write_text(json.dumps({output.name: y.tolist() for output, y in outputs}) + "\n")


def write_tuning(folder, scratch):
    def autotune(*arguments, start=("haswell.py", "autotune")):
        command = [sys.executable, *start, *arguments, "--cache", folder / "cache.atc"]
        subprocess.run(command, cwd=HERE, env=os.environ | {"XDG_CACHE_HOME": str(scratch)}, check=True)

    for name, text in KERNEL.items():
        (scratch / name).write_text(text)
    model, tune = ("--model", folder / "tagger.onnx"), ("tune", "--no-shipped", "--threads", "1")
    autotune(*tune, *model, "--device", "cpu", "--budget", "25")
    autotune(*tune, *model, "--device", "opencl", "--budget", "30")
    autotune(*tune, *model, "--device", "opencl", "--budget", "20", "--precision", "fp16", "--placement", "opencl")
    autotune(*tune, "--op", "matmul", "--shape", "12x16x24", "--device", "cpu", "--budget", "8")
    autotune(*tune, "--kernel", scratch / "twice.yaml", "--device", "cpu", "--budget", "15")
    autotune(*tune[:-1], "2", *model, "--device", "cpu", "--budget", "8", start=("-c", WITH_SIBLINGS))
    autotune("cache", "pin", "--op", "matmul", "--shape", "12x16x24", "--threads", "1", "--config", "mr=3 nv=2")
    autotune("cache", "export", "--output", folder / "text.tsv")
    autotune("cache", "export", "--output", folder / "bundle.atc")
    autotune("cache", "export", "--output", folder / "weights.atc", *model, "--with-weights")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    write_model(target)
    with tempfile.TemporaryDirectory() as temporary:
        write_tuning(target, Path(temporary))
