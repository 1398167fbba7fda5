"""Matrix products."""

import math

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops.dims import agree


@converts("MatMul")
def _matmul(build: Builder, call: OnnxCall) -> Value:
    return formulas.matmul(build, call[0], call[1])


@converts("Gemm")
def _gemm(build: Builder, call: OnnxCall) -> Value:
    a, b, c = call[0], call[1], call.optional(2)
    if not build.shape(a) or len(build.shape(b)) != 2:
        raise build.misfit("Gemm multiplies rows by a matrix")
    a = formulas.exchanged(build, a) if call.get("transA") else a
    *leading, depth = build.shape(a)
    a, b = build.reshape(a, (-1, depth)), formulas.affine(build, b, call.get("alpha", 1))
    if not call.get("transB"):
        y = build.add("matmul", a, b)
    elif isinstance(b, str):
        y = build.add("matmul", a, build.transpose(b, (1, 0)))
    else:
        y = build.add("dense", a, b)
    y, beta = build.reshape(y, (*leading, -1)), call.get("beta", 1)
    return y if c is None or not beta else build.add("add", y, formulas.affine(build, c, beta))


@converts("Einsum")
def _einsum(build: Builder, call: OnnxCall) -> Value:
    """Of one or two operands: sums, transposes and one batched product."""
    terms, result = _subscripts(call.attributes["equation"], [len(build.shape(x)) for x in call.operands])
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError("with a diagonal or three operands")
    operands, sizes = [], dict[str, int]()
    for x, term in zip(call.operands, terms, strict=True):
        for letter, size in zip(term, build.shape(x), strict=True):
            if (first := sizes.setdefault(letter, size)) != size and (1 in (first, size) or not agree(first, size)):
                raise UnsupportedError("with broadcasting")
        lone = [axis for axis, letter in enumerate(term) if letter not in result and "".join(terms).count(letter) == 1]
        kept = "".join(letter for axis, letter in enumerate(term) if axis not in lone)
        operands.append((build.reshape(build.reduce(x, "sum", lone), [sizes[letter] for letter in kept]), kept))

    def arranged(x: Value, term: str, *groups: str) -> Value:
        """With one axis for each group of letters."""
        x = build.transpose(x, [term.index(letter) for letter in "".join(groups)])
        return build.reshape(x, [math.prod(sizes[letter] for letter in group) for group in groups])

    if len(operands) == 1:
        return arranged(*operands[0], *result)
    (a, left), (b, right) = operands
    batch = "".join(letter for letter in left if letter in right and letter in result)
    summed = "".join(letter for letter in left if letter not in result)
    rows, columns = ("".join(c for c in term if c not in batch + summed) for term in (left, right))
    y = build.add("matmul", arranged(a, left, *batch, rows, summed), arranged(b, right, *batch, summed, columns))
    made = batch + rows + columns
    return arranged(build.reshape(y, [sizes[letter] for letter in made]), made, *result)


def _subscripts(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Each operand's letters and the result's, with digits for the axes of an ellipsis."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for term, rank in zip(inputs.split(","), ranks, strict=True):
        dots = "76543210"[8 - (rank - len(term) + 3) :] if "..." in term else ""
        terms.append(term.replace("...", dots))
        widest = max(widest, dots, key=len)
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))
    return terms, result.replace("...", widest)
