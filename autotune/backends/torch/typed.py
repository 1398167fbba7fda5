"""Problems with other types than fp32 as calls of torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from autotune.backends.torch.operators import function_for
from autotune.backends.torch.scans import uniform
from autotune.backends.torch.tails import ELEMENTWISE, Function
from autotune.ops import Problem, make_problem
from autotune.ops.dtypes import BF16, BOOL, UINT16, UINT32, UINT64, DType, find_dtype
from autotune.ops.operators.fused import activated_bytes, rounded_branches
from autotune.ops.problem import Elementwise

_DIVISIONS = {"div": "trunc", "floor_div": "floor", "mod": "floor", "fmod": "trunc"}
_OF_INTEGERS: dict[str, Function] = {
    **{f"bit_{name}": getattr(torch, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "shift_left": torch.bitwise_left_shift,
    "shift_right": torch.bitwise_right_shift,
}


def torch_type(dtype: DType) -> Any:
    return getattr(torch, dtype.numpy_name)


def typed_function(problem: Problem, settings: Mapping[str, Any], device: str) -> Function:
    """From all the operands to the result, with the tail applied."""
    if {UINT16, UINT32, UINT64} & {*problem.operand_types, *problem.step_types}:  # torch only stores these
        convert = problem.result_type.convert
        return lambda *operands, into=None: from_numpy(convert(problem.reference(*map(to_numpy, operands))).copy())
    own, core = len(problem.own_operands), _core(problem, settings, device)

    def run(*operands: Any, into: Any = None) -> Any:
        values, rest = problem.history(core(*operands[:own])), iter(operands[own:])
        for link in problem.post:
            values.append(step(link.operator.name, values[-1], *link.second(rest, values), *link.parameters))
        return values[-1]

    return run


def step(op: str, x: Any, *others: Any) -> Any:
    """An elementwise operator, as `autotune.ops.operators.elementwise` defines it for the type of `x`."""
    if op == "cast":
        return _cast(x, find_dtype(others[0]))
    if op == "saturate":
        low, high = (dtype := find_dtype(others[0])).limits.min, dtype.limits.max
        return x.nan_to_num(low).round_().clamp_(low, high).to(torch_type(dtype))
    if x.dtype == torch.bool:
        return step(op, x.byte(), *(other.byte() for other in others)).bool()
    if x.is_floating_point() or op not in _DIVISIONS:
        return (_OF_INTEGERS.get(op) or ELEMENTWISE[op])(x, *others).to(x.dtype)
    (y,) = others
    traps = (y == 0) | ((y == -1) & (y < 0))
    quotient = torch.where(traps, x * y, torch.div(x, y.masked_fill(traps, 1), rounding_mode=_DIVISIONS[op]))
    return quotient if op.endswith("div") else (x - quotient * y).masked_fill(traps, 0)


def _cast(x: Any, dtype: DType) -> Any:
    if x.is_floating_point() and not dtype.is_float and dtype is not BOOL:
        limit, x = 2.0 ** (63 if dtype.bytes == 8 else 31), x.to(torch.promote_types(x.dtype, torch.float32))
        x = torch.where((x >= -limit) & (x < limit), x, -limit).long()
    return x.to(torch_type(dtype))


def _core(p: Problem, settings: Mapping[str, Any], device: str) -> Function:
    if isinstance(p.operator, Elementwise):
        return lambda *operands: step(p.op, *operands, *(value for _, value in p.attributes))
    match p.op:
        case "check":
            return lambda x: (((x.long() >= p["first"]) & (x.long() <= p["last"])) != p["inside"]).any()
        case "preact_conv2d" if p.dtype.is_byte:
            return _preactivated(p, settings, device)
        case "conv2d" | "selected_conv2d" | "matmul" | "max_pool2d" | "avg_pool2d" if p.dtype.is_byte:
            return on_bytes(p, function_for(replace(p, post=(), dtypes=()), settings, device))
        case "uniform":
            return partial(uniform, p)
        case "positions":
            return lambda x: x + torch.arange(p["start"], p["start"] + p["count"], device=x.device)
        case "matmul_nbits":
            return partial(nbits_product, p["bits"])
        case "lstm_steps" if p.dtypes:
            steps = function_for(replace(p, dtypes=()), settings, device)
            return lambda gates, codes, scales, states: steps(gates, codes * scales[..., None], states)
        case "depthwise_branches":
            return _branches(p, settings, device)
        case "matmul" if not p.dtype.is_float:  # which GPUs lack
            return lambda a, b: (a[..., None] * b[..., None, :, :]).sum(-2).to(a.dtype)
        case "reduce" if not p.dtype.is_float and p["kind"] in ("sum", "mean"):
            count = p.operator.terms(p) if p["kind"] == "mean" else 1
            return lambda x: _mean(x, p["axes"], count)
    core = function_for(replace(p, post=()), settings, device)
    if p.op != "gather" or not p.dtypes:
        return core
    size = p.shapes[0][p["axis"]]
    return lambda x, indices: core(x, torch.where(((at := indices.long()) >= -size) & (at < size), at, 0))


def on_bytes(p: Problem, in_floats: Function) -> Function:
    """Torch has no products or pools of bytes for every device. Doubles hold their sums exactly, but MPS has none."""
    result = torch_type(p.step_types[0])

    def product(x: Any, w: Any, zero: Any = 0) -> Any:
        wide = torch.float32 if x.is_mps else torch.float64
        return in_floats(x.to(wide) - zero, w.to(wide)).round_().long().to(result)

    return product if p.flops else lambda x: in_floats(x.float()).to(result)


def nbits_product(bits: int, x: Any, codes: Any, scales: Any, zeros: Any = None) -> Any:
    """The weights are floats only during the call."""
    steps = torch.stack([codes >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1).flatten(2).float()
    steps.sub_(2 ** (bits - 1) if zeros is None else zeros[..., None]).mul_(scales[..., None])
    return x @ steps.flatten(1)[:, : x.shape[1]].T


def _to_bytes(x: Any) -> Any:
    return step("saturate", x, "uint8")


def _preactivated(p: Problem, settings: Mapping[str, Any], device: str) -> Function:
    plain = make_problem("conv2d", p.shapes, out_channels=p["out_channels"], kernel=1)
    product = on_bytes(p, function_for(plain, settings, device))
    return lambda x, w, zero, steps: product(activated_bytes(x, zero, steps, _to_bytes), w, zero)


def _branches(p: Problem, settings: Mapping[str, Any], device: str) -> Function:
    apart = make_problem(p.op, p.shapes, **dict(p.attributes) | {"cumulative": False})
    convolve = function_for(apart, settings, device)

    def run(x: Any, w: Any, zero: Any, steps: Any) -> Any:
        sums = convolve(x.float() - zero, w.float()).round_().chunk(len(w), 1)
        return torch.cat(rounded_branches(p, sums, steps, _to_bytes), 1)

    return run


def _mean(x: Any, axes: Sequence[int], count: int) -> Any:
    return torch.div(x.sum(axes, keepdim=True).to(x.dtype).long(), count, rounding_mode="trunc").to(x.dtype)


def to_numpy(x: Any) -> Any:
    return x.cpu().view(torch.int16).numpy().view(BF16.numpy) if x.dtype == torch.bfloat16 else x.cpu().numpy()


def from_numpy(values: Any) -> Any:
    """On the same memory. torch and numpy know each other's types, but for bf16."""
    is_bf16 = values.dtype.name == BF16.numpy_name
    return torch.from_numpy(values.view("i2")).view(torch.bfloat16) if is_bf16 else torch.from_numpy(values)
