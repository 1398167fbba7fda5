"""A model with each pattern that has got a rewrite since the release, which must not hide the release's plan.

python later_forms.py CACHE    tunes it with the autotune that Python finds. See the README.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

MODEL = """
<ir_version: 10, opset_import: ["": 17]>
later (float[1,3,224,224] image, float[1,1,1,800] sound, float[1,32,56,56] planes)
    => (float[1,64,1,1] seen, float[1,24,1,1] kept, float[1,1,1,400] heard, float[1,16,56,56] mixed) {
    stem = Conv <strides = [2,2], pads = [3,3,3,3]> (image, stem_w)
    pooled = MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (stem)
    seen = GlobalAveragePool(pooled)
    wide = Conv(image, wide_w)
    inner = Conv <pads = [1,1,1,1], group = 24> (wide, inner_w)
    outer = Conv(inner, outer_w)
    joined = Add(outer, wide)
    kept = GlobalMaxPool(joined)
    filtered = Conv <strides = [1,2], pads = [0,20,0,20]> (sound, filtered_w)
    voices = Conv <pads = [0,1,0,1]> (filtered, voices_w)
    heard = Conv <pads = [0,3,0,3]> (voices, heard_w)
    first = Conv(planes, first_w)
    between = Conv <pads = [1,1,1,1], group = 16> (first, between_w)
    mixed = Conv(between, mixed_w)
}
"""
WEIGHTS = {
    "stem_w": (64, 3, 7, 7),
    "wide_w": (24, 3, 1, 1),
    "inner_w": (24, 1, 3, 3),
    "outer_w": (24, 24, 1, 1),
    "filtered_w": (1, 1, 1, 41),
    "voices_w": (16, 1, 1, 3),
    "heard_w": (1, 16, 1, 7),
    "first_w": (16, 32, 1, 1),
    "between_w": (16, 1, 3, 3),
    "mixed_w": (16, 16, 1, 1),
}


def write_model(path, text=MODEL, weights=WEIGHTS):
    """A plan in fp32 holds for any weights."""
    model, rng = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in weights.items():
        values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_model(file := Path(scratch, "later.onnx"))
        tune = ["tune", "--no-shipped", "--threads", "1", "--device", "cpu", "--budget", "25", "--model", file]
        command = [sys.executable, Path(__file__).with_name("haswell.py"), "autotune", *tune, "--cache", sys.argv[1]]
        subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": scratch}, check=True)
