"""Random numbers."""

import zlib

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops.dtypes import FP32


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(build: Builder, call: OnnxCall) -> Value:
    """A node with a seed gives the same values in every run."""
    shape = build.shape(call[0]) if call.op.endswith("Like") else tuple(call.attributes["shape"])
    seed = None if call.get("seed") is None else zlib.crc32(np.float32(call.get("seed")).tobytes()) << 31
    build.arithmetic = FP32
    if "Normal" in call.op:
        return formulas.affine(build, formulas.normal(build, shape, seed), call.get("scale", 1), call.get("mean", 0))
    low, high = call.get("low", 0), call.get("high", 1)
    return formulas.affine(build, build.uniform(shape, seed)[0], high - low, low)
