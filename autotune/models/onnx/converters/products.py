"""Matrix products."""

from autotune.models.builder import Builder, Value
from autotune.models.onnx.call import Call, converts


@converts("MatMul")
def _matmul(build: Builder, call: Call) -> Value:
    a, b = call.operands
    row, column = len(build.shape(a)) == 1, len(build.shape(b)) == 1
    y = build.add("matmul", build.reshape(a, (1, -1)) if row else a, build.reshape(b, (-1, 1)) if column else b)
    *batch, rows, columns = build.shape(y)
    return build.reshape(y, batch + [rows] * (not row) + [columns] * (not column))


@converts("Gemm")
def _gemm(build: Builder, call: Call) -> Value:
    a, b, c = call[0], call[1], call.optional(2)
    rank = len(build.shape(a))
    if not rank or len(build.shape(b)) != 2:
        raise build.misfit("Gemm multiplies rows by a matrix")
    if call.get("transA") and rank > 1:
        a = build.transpose(a, (*range(rank - 2), -1, -2))
    *leading, depth = build.shape(a)
    a, b = build.reshape(a, (-1, depth)), _scaled(build, b, call.get("alpha", 1))
    if not call.get("transB"):
        y = build.add("matmul", a, b)
    elif isinstance(b, str):
        y = build.add("matmul", a, build.transpose(b, (1, 0)))
    else:
        y = build.add("dense", a, b)
    y, beta = build.reshape(y, (*leading, -1)), call.get("beta", 1)
    return y if c is None or not beta else build.add("add", y, _scaled(build, c, beta))


def _scaled(build: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else build.add("mul", x, factor)
