"""ONNX's element types. A tensor need not be held in its own, so the reader keeps track of them."""

import numpy as np

from autotune.models.onnx import messages as onnx
from autotune.models.onnx.call import OnnxCall
from autotune.ops.dtypes import FP32, DType, find_dtype

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
NUMPY_TYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
"""The usual ones, by ONNX's numbers."""

_TESTS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf")
_FIXED: dict[str, np.dtype] = dict.fromkeys(_TESTS, BOOL)
_FIXED |= dict.fromkeys(("ArgMax", "ArgMin", "Shape", "Size", "NonZero", "NonMaxSuppression"), INT64)
_FIXED |= dict.fromkeys(("MatMulInteger", "ConvInteger"), np.dtype(np.int32))
_LIKE_INPUT = dict.fromkeys(("CastLike", "Where", "DequantizeLinear", "QLinearConcat", "QLinearWhere"), 1)
_LIKE_INPUT |= {"OneHot": 2, "GatherBlockQuantized": 2, "MatMulIntegerToFloat": 2, "QLinearConv": 7, "QLinearMatMul": 7}
_QUANTISED = ("Quantize", "Dequantize", "QLinear", "QGemm", "MatMulInteger", "ConvInteger", "GatherBlockQuantized")


def type_name(element: int) -> str:
    types = onnx.TensorProto.DataType
    return types.Name(element).lower() if element in types.values() else "unknown"


def numpy_type(element: int) -> np.dtype:
    return np.dtype(NUMPY_TYPES.get(element) or onnx.helper.tensor_dtype_to_np_dtype(element))


def is_number(dtype: np.dtype) -> bool:
    """One of numpy's own real types: not text, complex, bfloat16 or a type of 8 bits or fewer from ml_dtypes."""
    return dtype.kind in "biuf" and dtype.type.__module__ == "numpy"


def is_half(dtype: np.dtype) -> bool:
    """Held in fp32 from node to node, as onnxruntime holds it, even where it is a constant."""
    return dtype.name in ("float16", "bfloat16")


def is_whole(dtype: np.dtype) -> bool:
    return dtype.kind in "biu"


def seen_as(dtype: np.dtype) -> DType:
    """By the application, and by our operators. numpy has no bfloat16 and no float of 8 bits."""
    return find_dtype(dtype) if is_number(dtype) else FP32


def arithmetic(call: OnnxCall) -> DType:
    """The type that a node with a converter computes in."""
    if call.kind.startswith(_QUANTISED):
        return FP32
    dtype = call.types[{"Where": 1, "OneHot": 2}.get(call.op, 0)] if call.types else None
    return FP32 if dtype is None else seen_as(dtype)


def result_type(call: OnnxCall, index: int) -> np.dtype:
    """The type of an output of a node that has a converter."""
    match call.kind:
        case "Cast":
            return numpy_type(call.attributes["to"])
        case "RandomNormal" | "RandomUniform":
            return numpy_type(call.get("dtype", onnx.TensorProto.FLOAT))
        case "RandomNormalLike" | "RandomUniformLike" if call.get("dtype"):
            return numpy_type(call.attributes["dtype"])
        case "ConstantOfShape":
            return np.asarray(call.get("value", np.float32(0))).dtype
        case "QuantizeLinear" | "DequantizeLinear" if call.get("output_dtype"):
            return numpy_type(call.attributes["output_dtype"])
        case "QuantizeLinear":
            return np.dtype(np.uint8) if call.optional(2) is None else call.type_of(2)
        case "QGemm" if call.optional(7) is None:
            return np.dtype(np.float32)
        case "QGemm" if call.optional(8) is not None:
            return call.type_of(8)
        case "DynamicQuantizeLinear" if index != 1:
            return np.dtype(np.uint8)
        case "LayerNormalization" if index:
            return numpy_type(call.get("stash_type", onnx.TensorProto.FLOAT))
        case "TopK" if index:
            return INT64
        case "Dropout" if index:
            return BOOL
    return _FIXED.get(call.op) or call.type_of(_LIKE_INPUT.get(call.kind, 0))
