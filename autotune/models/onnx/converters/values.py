"""Constants, shapes, casts and identities."""

import math

import numpy as np

from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.models.onnx.types import is_number, result_type
from autotune.ops.dtypes import find_dtype


@converts("Constant", any_type=True)
def _constant(build: Builder, call: OnnxCall) -> Value:
    ((name, value),) = call.attributes.items()
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


@converts("Shape", any_type=True)
def _shape(build: Builder, call: OnnxCall) -> Value:
    return np.array(build.shape(call[0])[call.get("start") : call.get("end")], object)


@converts("Size", any_type=True)
def _size(build: Builder, call: OnnxCall) -> Value:
    return np.array(math.prod(build.shape(call[0])), object)


@converts("Identity", any_type=True)
def _identity(build: Builder, call: OnnxCall) -> Value:
    return call[0]


@converts("Dropout")
def _dropout(build: Builder, call: OnnxCall) -> list[Value]:
    if any(call.setting("training_mode", 2) or ()):
        raise UnsupportedError("in training mode")
    return [call[0], *(np.ones(build.shape(call[0]), bool) for wanted in call.wanted[1:] if wanted)]


@converts("Cast", "CastLike", any_type=True)
def _cast(build: Builder, call: OnnxCall) -> Value:
    x, source, target = call[0], call.type_of(0), result_type(call, 0)
    if not isinstance(x, str) and is_number(source) and is_number(target):
        with np.errstate(all="ignore"):
            return x.astype(target, copy=False)
    if not isinstance(x, str) or not (is_number(target) or target.name == "bfloat16"):
        raise UnsupportedError(f"to {target.name}")
    return build.convert(x, find_dtype(target))
