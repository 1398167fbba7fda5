"""Each layer's problem as calls of torch. Tables go to the device beforehand, so that a call can be captured."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from autotune.backends.torch.fusions import elementwise_links
from autotune.backends.torch.scans import FUNCTIONS
from autotune.backends.torch.sparse import sparse_function
from autotune.backends.torch.tails import ELEMENTWISE, Function, in_one_kernel, in_steps
from autotune.ops import Problem
from autotune.ops.operators.attention import pair_parts
from autotune.ops.operators.fused import branch_slides, selected_channels
from autotune.ops.operators.recurrent import directions
from autotune.ops.operators.resize import resize_taps
from autotune.ops.operators.window import Slide, counted_taps, slides
from autotune.ops.problem import Elementwise

FORMATS = {"channels_last": torch.channels_last, "contiguous": torch.contiguous_format}


def function_for(problem: Problem, settings: Mapping[str, Any], device: str) -> Function:
    """From all the operands to the result, with the tail applied. That may be `into`, if it has been written there."""
    own, links, how = len(problem.own_operands), list(problem.post), settings.get("tail")
    per_channel = tuple(size if axis == 1 else 1 for axis, size in enumerate(problem.result))
    takes_bias = problem.op in ("conv2d", "matmul") and len(problem.shapes) == 1
    has_bias = takes_bias and bool(links) and (links[0].operator.name, links[0].operand) == ("add", per_channel)
    core, tail = _core(problem, settings, partial(torch.as_tensor, device=device)), in_steps(links[has_bias:])
    kernel = in_one_kernel(elementwise_links(problem)) if how == "kernel" else None
    memory_format = FORMATS[settings["memory_format"]] if problem.operator.spatial else None

    def run(x: Any, *operands: Any, into: Any = None) -> Any:
        x = x.contiguous(memory_format=memory_format) if memory_format else x
        if how == "cudnn":
            return _convolved(*slides(problem), problem["groups"], x, *operands, convolve=_with_relu)
        if kernel and isinstance(problem.operator, Elementwise):
            return kernel(x, *operands)
        if kernel:
            return kernel(core(x, *operands[: own - 1]), *operands[own - 1 :])
        bias = [operands[own - 1].reshape(-1)] if has_bias else []
        return tail(core(x, *operands[: own - 1], *bias), operands[own - 1 + has_bias :], into)

    return run


def _core(p: Problem, settings: Mapping[str, Any], table: Function) -> Function:
    if isinstance(p.operator, Elementwise):
        return lambda *operands: ELEMENTWISE[p.op](*operands, *(value for _, value in p.attributes))
    convolve = _as_product if settings["algorithm"] == "product" else functional.conv2d
    match p.op:
        case "conv2d":
            return convolve if convolve is _as_product else partial(_convolved, *slides(p), p["groups"])
        case "preact_conv2d":
            return lambda x, w, scale, shift: convolve(torch.addcmul(shift, x, scale).relu_(), w)
        case "selected_conv2d":
            channels = table(selected_channels(p["runs"]))
            return lambda x, w: convolve(x.index_select(1, channels), w)
        case "depthwise_branches":
            return partial(_branches, p)
        case "max_pool2d" | "avg_pool2d":
            return _pool(p, table)
        case "interleave":
            return lambda a, b: torch.stack((a, b), 2).flatten(1, 2)
        case "depth_to_space":
            return partial(_depth_to_space, p)
        case "matmul":
            return lambda a, b, bias=None: a @ b if bias is None else torch.addmm(bias, a, b)
        case "attention":
            return partial(attention, p)
        case "rotary":
            return partial(rotary, p)
        case "pad":
            return _pad(p, table)
        case "gather":
            return partial(_gather, p)
        case "cumsum" | "scatter" | "nonzero" | "top_k" | "suppress":
            return partial(FUNCTIONS[p.op], p)
        case "resize":
            return _resize(p, table)
        case "reduce":
            kind = getattr(torch, {"max": "amax", "min": "amin"}.get(p["kind"], p["kind"]))
            return partial(kind, dim=p["axes"], keepdim=True)
        case "byte_range":
            return partial(byte_range, p["apart"])
        case "dist":
            return partial(_dist, p["p"])
        case "spmm" | "sddmm" | "spgemm" | "spsm":
            return sparse_function(p, table)
        case "softmax":
            return partial(torch.softmax, dim=p["axis"])
        case "layer_norm":
            return layer_norm(p)
    return partial(_steps, p)


def attention(p: Problem, queries: Any, keys: Any, values: Any, scale: Any, mask: Any = None) -> Any:
    """Spelled out, since torch's own takes one number for a scale, and gives zeros for any query that sees no key."""
    length, count = p.result[-2], keys.shape[-2]

    def product(x: Any, shared: Any) -> Any:
        return (x.unflatten(-3, (shared.shape[-3], -1)) @ shared.unsqueeze(-3)).flatten(-4, -3)

    scores = product(queries, keys.mT).mul_(scale).masked_fill_(scale == 0, 0)
    scores = scores if mask is None else scores.add_(mask)
    if p["causal"]:
        scores.masked_fill_(scores.new_ones(length, count, dtype=torch.bool).triu_(count - length + 1), -math.inf)
    weights = scores.softmax(-1)
    return product(weights.nan_to_num_(0) if p["guarded"] else weights, values)


def rotary(p: Problem, *operands: Any) -> Any:
    (a, b), cos, sin = ([x[..., part] for part in pair_parts(p, x.shape[-1])] for x in operands)
    return torch.stack((a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]), -1 if p["interleaved"] else -2).flatten(-2)


def _dist(p: float, x: Any, y: Any) -> Any:
    """`torch.dist` keeps one running sum on the CPU, which is percents off after 10^7 terms; `sum` does not."""
    if math.isinf(p):
        return torch.dist(x, y, p)
    sizes = (x - y).abs_()
    if p == 0:
        return sizes.ne_(0).sum()
    return sizes.pow_(p).sum().pow_(1 / p)


def byte_range(apart: tuple[int, ...], x: Any) -> Any:
    rows = x.movedim(apart, tuple(range(len(apart)))).reshape(math.prod(x.shape[axis] for axis in apart), -1)
    low, high = rows.amin(1).clamp(max=0), rows.amax(1).clamp(min=0)
    if apart:
        return torch.stack([low, high], 1)
    step = (high - low) / low.new_full((), 255)  # a plain number would become a reciprocal
    return torch.stack([scale := step + (step == 0), low.abs() / scale], 1)


def _as_product(x: Any, w: Any, bias: Any = None) -> Any:
    return functional.linear(x.permute(0, 2, 3, 1), w.flatten(1), bias).permute(0, 3, 1, 2)


def _convolved(
    rows: Slide, columns: Slide, groups: int, x: Any, w: Any, *added: Any, convolve: Function | None = None
) -> Any:
    padding = rows.before, columns.before
    if padding != (rows.after, columns.after):
        x, padding = functional.pad(x, (columns.before, columns.after, rows.before, rows.after)), (0, 0)
    window = (rows.stride, columns.stride), padding, (rows.dilation, columns.dilation), groups
    return convolve(x, w, window, *added) if convolve else functional.conv2d(x, w, *added or [None], *window)


def _with_relu(x: Any, w: Any, window: tuple[Any, ...], bias: Any, residual: Any = None) -> Any:
    if residual is None:
        return torch.cudnn_convolution_relu(x, w, bias.reshape(-1), *window)
    return torch.cudnn_convolution_add_relu(x, w, residual, 1, bias.reshape(-1), *window)


def _branches(p: Problem, x: Any, weights: Any) -> Any:
    parts: list[Any] = []
    for w, dilation in zip(weights, p["dilations"], strict=True):
        y = _convolved(*branch_slides(p, dilation), len(w), x, w[:, None])
        parts.append(y.add_(parts[-1]) if p["cumulative"] and parts else y)
    return torch.cat(parts, 1)


def _pool(p: Problem, table: Function) -> Function:
    (rows, columns), (_, channels, height, width) = slides(p), p.result
    window = p["kernel"], p["stride"]
    if all(slide.before == slide.after <= slide.kernel // 2 for slide in (rows, columns)):
        if p.op == "max_pool2d":
            return lambda x: functional.max_pool2d(x, *window, p["padding"][:2], p["dilation"], p["ceil_mode"])
        if p["dilation"] == (1, 1) and all(slide.size >= slide.kernel for slide in (rows, columns)):
            return lambda x: functional.avg_pool2d(x, *window, p["padding"][:2], p["ceil_mode"], p["count_include_pad"])
    amounts = columns.before, columns.reach, rows.before, rows.reach
    if p.op == "max_pool2d":
        largest = partial(functional.max_pool2d, kernel_size=window[0], stride=window[1], dilation=p["dilation"])
        return lambda x: largest(functional.pad(x, amounts, value=-math.inf))[..., :height, :width]
    counts = table(np.outer(*(counted_taps(slide, p["count_include_pad"]) for slide in (rows, columns))).astype("f"))
    ones = table(np.ones((channels, 1, *p["kernel"]), np.float32))
    total = partial(functional.conv2d, weight=ones, stride=window[1], dilation=p["dilation"], groups=channels)
    return lambda x: (total(functional.pad(x.to(ones.dtype), amounts))[..., :height, :width] / counts).to(x.dtype)


def _depth_to_space(p: Problem, x: Any) -> Any:
    (top, left), (height, width) = p["start"], p["size"]
    if p["channels_first"]:
        y = x.unflatten(1, (-1, *p["block"])).permute(0, 1, 4, 2, 5, 3)
    else:
        y = x.unflatten(1, (*p["block"], -1)).permute(0, 3, 4, 1, 5, 2)
    return y.flatten(4).flatten(2, 3)[..., top : top + height, left : left + width]


def _pad(p: Problem, table: Function) -> Function:
    sides = list(zip(p["before"], p["after"], strict=True))
    if p["mode"] == "constant":
        return partial(functional.pad, pad=[amount for side in sides[::-1] for amount in side], value=p["value"])
    sources = {
        a: table(np.pad(np.arange(p.shapes[0][a]), side, p["mode"])) for a, side in enumerate(sides) if any(side)
    }

    def run(x: Any) -> Any:
        for axis, indices in sources.items():
            x = x.index_select(axis, indices)
        return x

    return run


def _gather(p: Problem, x: Any, values: Any) -> Any:
    size = x.shape[p["axis"]]
    indices = values.nan_to_num(0).clamp(-size, size - 1).long() % size
    if p["elements"]:
        return x.gather(p["axis"], indices)
    return x.index_select(p["axis"], indices.reshape(-1)).reshape(p.result)


def _resize(p: Problem, table: Function) -> Function:
    usual = p["coordinates"] in ("half_pixel", "align_corners") and not p["scales"] and not p["antialias"]
    if p["mode"] == "linear" and usual and max(p.shapes[0][2:]) <= 64:  # on longer axes its fp32 places drift
        corners = p["coordinates"] == "align_corners"
        return partial(functional.interpolate, size=p["size"], mode="bilinear", align_corners=corners)
    taps = [(table(i.astype(np.int64)), table(w.astype(np.float32))) for i, w in (resize_taps(p, a) for a in (0, 1))]

    def run(x: Any) -> Any:
        for indices, weights in taps:
            x = (x.movedim(2, -1)[..., indices] * weights).sum(-1)
        return x

    return run


def layer_norm(p: Problem) -> Function:
    axes = p["axes"]
    last, sizes = tuple(range(-len(axes), 0)), [p.result[axis] for axis in axes]
    function = functional.layer_norm if p["centred"] else functional.rms_norm
    return lambda x: function(x.movedim(axes, last), sizes, eps=p["epsilon"]).movedim(last, axes)


def _steps(p: Problem, gates: Any, *operands: Any) -> Any:
    """Both directions advance together, as a batch of two. Torch's own layers cannot start from the gates."""
    *weights, first = operands
    backwards = directions(p)

    def in_own_time(x: Any) -> Any:
        """Steps by directions by the rest, each direction in the order that it runs."""
        return torch.stack([x[:, d].flip(0) if back else x[:, d] for d, back in enumerate(backwards)], 1)

    states, shown = list(first), []
    for step in in_own_time(gates.unflatten(2, (len(backwards), -1)).transpose(1, 2)):
        states = _advance(p, step, states, weights[0].mT, *weights[1:])
        shown.append(torch.stack(states, 2) if p.op == "lstm_steps" and p["cells"] else states[0][:, :, None])
    return in_own_time(torch.stack(shown)).permute(0, 2, 3, 1, 4).flatten(2)


def _advance(p: Problem, gates: Any, states: list[Any], recurrent: Any, bias: Any = None) -> list[Any]:
    h, split = states[0], 2 * p["hidden"]
    if p.op == "gru_steps":
        reset, update = torch.baddbmm(gates[..., :split], h, recurrent[..., :split]).sigmoid_().chunk(2, 2)
        inner = partial(torch.baddbmm, bias[:, None], batch2=recurrent[..., split:])
        new = gates[..., split:] + (reset * inner(h) if p["linear_before_reset"] else inner(reset * h))
        return [torch.lerp(new.tanh_(), h, update)]
    total = torch.baddbmm(gates, h, recurrent)
    if p.op == "rnn_steps":
        return [total.tanh_() if p["activation"] == "tanh" else total.relu_()]
    entry, forget, _, output = total.sigmoid().chunk(4, 2)
    cell = torch.addcmul(forget * states[1], entry, total[..., split : split + p["hidden"]].tanh())
    return [output * cell.tanh(), cell]
