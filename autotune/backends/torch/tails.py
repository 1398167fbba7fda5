"""Elementwise operators as calls of torch, and a layer's tail in as few of them as may be."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from autotune.backends.torch.fusions import Link, cuda_source
from autotune.ops import TailOp

Function = Callable[..., Any]

_OF_TORCH = (
    "relu sigmoid tanh erf exp log sqrt abs neg reciprocal sin cos sign round floor ceil trunc add sub mul div pow"
)
_COMPARISONS = {"equal": "eq", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
ELEMENTWISE: dict[str, Function] = {
    **{name: getattr(torch, name) for name in _OF_TORCH.split()},
    **{
        name: getattr(functional, name)
        for name in ("leaky_relu", "elu", "silu", "hardswish", "gelu", "mish", "softplus")
    },
    **{name: lambda x, y, own=own: getattr(x, own)(y).float() for name, own in _COMPARISONS.items()},
    "copy": lambda x: x,
    "clip": torch.clamp,
    "hardsigmoid": lambda x, alpha, beta: (x * alpha).add_(beta).clamp_(0, 1),
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "rsub": lambda x, y: y - x,
    "rdiv": lambda x, y: y / x,
    "round_div": lambda x, y: (x / y).round_(),
    "rpow": lambda x, y: y**x,
    "max": torch.maximum,
    "min": torch.minimum,
    "prelu": lambda x, slope: _prelu(x, slope),
    "keep_if": lambda x, condition: torch.where(condition != 0, x, 0),
    "keep_unless": lambda x, condition: torch.where(condition != 0, 0, x),
}
_WRITING: dict[str, Function] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "sigmoid", "tanh")},
    "relu": partial(torch.clamp, min=0),
    "clip": torch.clamp,
}
"""Those that take `out`."""


def _prelu(x: Any, slope: Any) -> Any:
    """Torch's own is one kernel in place of three, for a slope that varies along the second axis at most."""
    is_by_channel = x.ndim == slope.ndim > 1 and slope.numel() == slope.shape[1] <= x.shape[1]
    if is_by_channel and x.is_floating_point():
        return functional.prelu(x, slope.reshape(-1))
    return torch.where(x < 0, x * slope, x)


def in_steps(links: Sequence[TailOp]) -> Function:
    """A kernel for each link, but one for a product and the sum after it. The last writes to `into` if it can."""
    names = [link.operator.name if not link.back else "" for link in links]
    looks_back = "" in names

    def run(y: Any, operands: Sequence[Any], into: Any) -> Any:
        values, rest, at = [y], iter(operands), 0
        while at < len(links):
            name, others = links[at].operator.name, (*links[at].second(rest, values), *links[at].parameters)
            function, writing = ELEMENTWISE[name], _WRITING.get(name)
            if names[at : at + 2] == ["mul", "add"] and not looks_back:
                function = writing = _scaled_and_shifted
                others, at = (*others, next(rest)), at + 1
            at += 1
            fits = into is not None and (values[-1].shape, values[-1].dtype) == (into.shape, into.dtype)
            if at == len(links) and writing and fits:
                return writing(values[-1], *others, out=into)
            values = [*values[: len(values) * looks_back], function(values[-1], *others)]
        return values[-1]

    return run


def _scaled_and_shifted(x: Any, scale: Any, shift: Any, out: Any = None) -> Any:
    return torch.addcmul(shift, x, scale, out=out)


def in_one_kernel(links: Sequence[Link]) -> Function:
    """CUDA compiles it at its first call."""
    from torch.cuda import jiterator

    return jiterator._create_jit_fn(cuda_source(links))
