"""Dense layers, matrix products and embeddings."""

import math

from autotune.models import formulas
from autotune.models.builder import Value
from autotune.models.formulas import exchanged
from autotune.models.layered.call import LayerBuilder, LayerCall
from autotune.models.ncnn.converters import quantised
from autotune.models.ncnn.converters.elementwise import add_bias, fused_activation
from autotune.models.ncnn.converters.table import converts, with_rank
from autotune.models.ncnn.layout import bias_shape
from autotune.ops.dims import agree


@converts("InnerProduct")
def _inner_product(build: LayerBuilder, call: LayerCall) -> Value:
    """A matrix whose rows fit the weights is taken row by row. Any other blob is flattened."""
    layer, x, shape = call.layer, call[0], build.shape(call[0])
    outputs = layer.positive(0)
    depth, rest = divmod(layer.positive(2), outputs)
    if rest:
        raise layer.malformed(f"{layer.integer(2)} weights do not make {outputs} rows")
    by_rows = len(shape) == 3 and shape[2] == depth
    if not by_rows and not agree(math.prod(shape[1:]), depth):
        raise build.misfit(f"its weights take {depth} values, not {math.prod(shape[1:])}")
    x, _ = quantised.rounded_input(build, call, x)
    y = build.add("dense", build.reshape(x, (-1, depth)), quantised.filters(build, call, (outputs, depth), x))
    y = fused_activation(build, call, add_bias(build, call, y, outputs) if layer.integer(1) else y)
    return build.reshape(y, (*shape[:2], outputs)) if by_rows else y


@converts("MatMul")
def _matmul(build: LayerBuilder, call: LayerCall) -> Value:
    a, b = call[0], call[1]
    row, column = len(build.shape(a)) == 2, len(build.shape(b)) == 2
    if column:
        b = build.reshape(b, (*build.shape(b), 1))
    elif call.layer.integer(0):
        b = exchanged(build, b)
    rank = max(len(build.shape(a)), len(build.shape(b)))
    y = build.add("matmul", with_rank(build, a, rank), with_rank(build, b, rank))
    *leading, rows, columns = build.shape(y)
    kept = leading + [rows] * (not row) + [columns] * (not column)
    return build.reshape(y, kept if len(kept) > 1 else (*kept, 1))


@converts("Gemm")
def _gemm(build: LayerBuilder, call: LayerCall) -> Value:
    """alpha · (A·B + beta · C). Each of the three is stored, or else is the next input."""
    layer, weights = call.layer, call.weights
    rows, columns, depth = (layer.integer(key) for key in (7, 8, 9))
    has_a, has_b = bool(layer.integer(4)), bool(layer.integer(5))
    needed = 2 - has_a - has_b
    a, b = (
        _stored(build, call, name, (count, depth), turned) if stored else _matrix(build, call[index], turned)
        for name, count, stored, index, turned in (
            ("A", rows, has_a, 0, bool(layer.integer(2))),
            ("B", columns, has_b, needed - 1, not layer.integer(3)),
        )
    )
    if build.shape(a)[-1] != build.shape(b)[-1]:
        raise build.misfit(f"cannot multiply rows of {build.shape(a)[-1]} by columns of {build.shape(b)[-1]}")
    y = formulas.dense(build, a, b[0]) if not isinstance(b, str) else build.add("matmul", a, exchanged(build, b))
    c: Value | None = None
    if shape := bias_shape(layer):
        c = weights.shifts("C", shape, None, activated=call.activated)
    elif not layer.integer(6) and len(call.inputs) > needed:
        c = with_rank(build, call[needed], 3)
        if len(build.shape(call[needed])) == 2 and build.shape(c)[2] != build.shape(y)[2]:
            c = exchanged(build, c)
    if c is not None:
        y = build.add("add", y, formulas.affine(build, c, layer.real(1, 1)))
    y = formulas.affine(build, y, layer.real(0, 1))
    y = exchanged(build, y) if layer.integer(14) else y
    return build.reshape(y, (*build.shape(y)[:2], 1, -1)) if layer.integer(11) else y


def _stored(build: LayerBuilder, call: LayerCall, name: str, shape: tuple[int, int], turned: bool) -> Value:
    """An operand of Gemm with the summed axis last. If `turned`, it is stored the other way round."""
    other = call.inputs[0] if call.inputs else None
    if turned:
        return call.weights.filters(name, shape[::-1], other, terms=shape[1]).T[None]
    return call.weights.filters(name, shape, other)[None]


def _matrix(build: LayerBuilder, x: Value, turned: bool) -> Value:
    """As `_stored`, for an input. An image of one row for each channel is a matrix too."""
    x = build.reshape(x, (build.shape(x)[0], -1, build.shape(x)[-1]))
    return exchanged(build, x) if turned else x


@converts("Embed")
def _embed(build: LayerBuilder, call: LayerCall) -> Value:
    layer, x = call.layer, call[0]
    width, words = layer.positive(0), layer.positive(1)
    table = call.weights.around("weights", (words, width), 0, math.sqrt(3))
    indices = build.add("clip", build.reshape(x, (build.shape(x)[0], -1)), min=0, max=words - 1)
    y = build.gather(table, indices, axis=0)
    return build.add("add", y, call.weights.around("bias", (width,), 0, 0.2)) if layer.integer(2) else y
