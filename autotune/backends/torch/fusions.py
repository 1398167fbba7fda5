"""The tails that CUDA can apply in fewer kernels than they have steps. Torch is not imported here."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotune.backends.device import digest
from autotune.ops import Problem
from autotune.ops.problem import Elementwise, operand_shorthand

MOST_OPERANDS = 7  # torch's compiler of elementwise kernels takes eight tensors

_SIGMOID = "T(1) / (T(1) + ::exp(-x))"
_CLIPPED = "x < {0} ? {0} : x > {1} ? {1} : x"
IN_CUDA = {
    "add": "x + y",
    "sub": "x - y",
    "rsub": "y - x",
    "mul": "x * y",
    "div": "x / y",
    "relu": "x < T(0) ? T(0) : x",
    "clip": _CLIPPED,
    "prelu": "x < T(0) ? x * y : x",
    "leaky_relu": "x < T(0) ? x * {0} : x",
    "hardsigmoid": "x * {0} + {1}; x = " + _CLIPPED.format("T(0)", "T(1)"),
    "hardswish": "x * (x < T(-3) ? T(0) : x > T(3) ? T(1) : (x + T(3)) / T(6))",
    "sigmoid": _SIGMOID,
    "silu": f"x * ({_SIGMOID})",
    "tanh": "::tanh(x)",
    "gelu": "T(0.5) * x * (T(1) + ::erf(x * T(0.7071067811865476)))",
}
"""The value `x` after each step, given its operand `y` and its parameters."""


class Link(NamedTuple):
    op: str
    has_operand: bool
    parameters: tuple[Any, ...]


def elementwise_links(problem: Problem) -> list[Link]:
    """Its tail, after the operator itself if that is elementwise too."""
    links = [Link(link.operator.name, link.operand is not None, link.parameters) for link in problem.post]
    if not isinstance(problem.operator, Elementwise):
        return links
    return [Link(problem.op, len(problem.shapes) > 1, tuple(value for _, value in problem.attributes)), *links]


def fits_one_kernel(problem: Problem) -> bool:
    """And would else take several."""
    links = elementwise_links(problem)
    is_plain = problem.is_fp32 and not any(link.back for link in problem.post)
    is_spelled = all(link.op in IN_CUDA and not any(map(math.isnan, link.parameters)) for link in links)
    return is_plain and is_spelled and len(links) > 1 and sum(link.has_operand for link in links) <= MOST_OPERANDS


def cuda_source(links: Sequence[Link]) -> str:
    """A function of one value and each link's operand, in the form that `torch.cuda.jiterator` compiles."""

    def number(value: float) -> str:
        return f"T({float(value)!r})" if math.isfinite(value) else f"(T({math.copysign(1, value)}) / T(0))"

    names = [f"operand{at}" for at, link in enumerate(links) if link.has_operand]
    body = "".join(
        f"y = operand{at}; " * link.has_operand + f"x = {IN_CUDA[link.op].format(*map(number, link.parameters))}; "
        for at, link in enumerate(links)
    )
    parameters = ", ".join(f"T {name}" for name in ("x", *names))
    return f"template <typename T> T tail_{digest(body)}({parameters}) {{ T y = x; {body}return x; }}"


def cudnn_takes_tail(problem: Problem) -> bool:
    """cuDNN's own is a bias, perhaps a whole tensor added, and a ReLU."""
    if problem.op != "conv2d" or not problem.is_fp32:
        return False
    shapes, tail = operand_shorthand(problem.result, 1), [(link.operator.name, link.operand) for link in problem.post]
    bias, residual, relu = ("add", shapes["c"]), ("add", shapes["t"]), ("relu", None)
    return tail in ([bias, relu], [bias, residual, relu])
