"""Operators that compute nothing at run time: constants, shapes, casts and identities."""

import math

import numpy as np
from onnx import TensorProto

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import Call, UnsupportedError, converts
from autotune.models.onnx.file import type_name

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_PLAIN_TYPES = {TensorProto.FLOAT: np.float32, TensorProto.INT32: np.int32, TensorProto.INT64: np.int64}


@converts("Constant", any_type=True)
def _constant(build: Builder, call: Call) -> Value:
    ((name, value),) = call.attributes.items()
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


@converts("Shape", any_type=True)
def _shape(build: Builder, call: Call) -> Value:
    return np.array(build.shape(call[0])[call.get("start") : call.get("end")], np.int64)


@converts("Size", any_type=True)
def _size(build: Builder, call: Call) -> Value:
    return np.array(math.prod(build.shape(call[0])), np.int64)


@converts("Identity", any_type=True)
def _identity(build: Builder, call: Call) -> Value:
    return call[0]


@converts("Dropout")
def _dropout(build: Builder, call: Call) -> Value:
    if any(call.setting("training_mode", 2) or ()):
        raise UnsupportedError("in training mode")
    return call[0]


@converts("Cast", any_type=True)
def _cast(build: Builder, call: Call) -> Value:
    """A tensor stays in fp32 whichever float type is asked for."""
    x, to = call[0], call.attributes["to"]
    if isinstance(x, str) and to in _FLOATS:
        return x
    if not isinstance(x, str) and x.dtype.kind in "biuf" and to in _PLAIN_TYPES:
        with np.errstate(all="ignore"):
            return x.astype(_PLAIN_TYPES[to], copy=False)
    raise UnsupportedError(f"to {type_name(to)}")


@converts("CastLike", any_type=True)
def _cast_like(build: Builder, call: Call) -> Value:
    x, like = call.operands
    dtype = np.dtype(np.float32) if isinstance(like, str) else like.dtype
    if not isinstance(x, str):
        return x.astype(dtype)
    if dtype.kind != "f":
        raise UnsupportedError(f"to {dtype}")
    return x
