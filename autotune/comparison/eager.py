"""A graph as eager torch calls, one for each that the module it came from would make."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from autotune.backends.torch.operators import attention, byte_range, layer_norm, rotary
from autotune.backends.torch.scans import FUNCTIONS
from autotune.backends.torch.tails import ELEMENTWISE
from autotune.backends.torch.typed import from_numpy, nbits_product, on_bytes, step, to_numpy, torch_type
from autotune.graph import Graph, Node
from autotune.ops.operators.elementwise import TAIL_OPERATORS
from autotune.ops.operators.uniform import SEED

_AS_THE_BACKEND = """relu sigmoid tanh exp log sqrt abs neg erf add sub mul div silu gelu gelu_tanh hardswish softplus
    mish sin cos sign round floor ceil trunc pow reciprocal max min equal less less_equal greater greater_equal"""
_PLAIN: dict[str, Callable[..., Any]] = {name: ELEMENTWISE[name] for name in _AS_THE_BACKEND.split()}
_PLAIN |= {"keep_if": lambda x, y: x.masked_fill(y == 0, 0), "keep_unless": lambda x, y: x.masked_fill(y != 0, 0)}
_PLAIN |= {
    "matmul": torch.matmul,
    "dense": functional.linear,
    "copy": torch.clone,
    "round_div": ELEMENTWISE["round_div"],
}


def _window(node: Node, fill: float, function: Callable[..., Any]) -> Callable[..., Any]:
    top, left, bottom, right = node.problem["padding"]
    if (top, left) == (bottom, right):
        return partial(function, stride=node.problem["stride"], padding=(top, left))
    return lambda x, *rest: function(
        functional.pad(x, (left, right, top, bottom), value=fill), *rest, stride=node.problem["stride"]
    )


def _recurrent(node: Node, constants: Mapping[str, Any]) -> Callable[..., Any]:
    (weights, recurrent, bias), options = (constants[name] for name in node.inputs[1:4]), dict(node.problem.attributes)
    if options["direction"] == "reverse" or options.get("cells") or not options.get("linear_before_reset", True):
        raise NotImplementedError(f"torch has no {node.op.upper()} of this form")
    extra = {"nonlinearity": options["activation"]} if node.op == "rnn" else {}
    kind, rows = getattr(torch.nn, node.op.upper()), weights.shape[1]
    layer = kind(
        weights.shape[2], options["hidden"], bidirectional=len(weights) == 2, device=weights.device, **extra
    ).eval()
    inner = functional.pad(bias[:, rows:], (2 * rows - bias.shape[1], 0))
    for direction, parameters in enumerate(layer.all_weights):
        for parameter, values in zip(parameters, (weights, recurrent, bias[:, :rows], inner), strict=True):
            parameter.data.copy_(values[direction])
    return lambda x, *rest: layer(x, tuple(rest[-1]) if node.op == "lstm" else rest[-1][0])[0]


def _function(node: Node, constants: Mapping[str, Any]) -> Callable[..., Any]:
    p = node.problem
    match node.op:
        case "conv2d" | "matmul" | "dense" | "max_pool2d" | "avg_pool2d" if p.dtype.is_byte:
            return on_bytes(p, _function(replace(node, problem=replace(p, dtypes=())), constants))
        case "matmul_nbits":
            return partial(nbits_product, p["bits"])
        case "attention" | "rotary":
            return partial(attention if node.op == "attention" else rotary, p)
        case "byte_range":
            return partial(byte_range, p["apart"])
        case "quantize":
            return lambda x, scale, zero: step("saturate", (x / scale).round_() + zero, p["to"])
        case "dequantize":
            return lambda x, scale, zero: (x.float() - zero) * scale
        case "conv2d":
            return _window(node, 0, partial(functional.conv2d, dilation=p["dilation"], groups=p["groups"]))
        case "max_pool2d":
            pool = partial(
                functional.max_pool2d, kernel_size=p["kernel"], dilation=p["dilation"], ceil_mode=p["ceil_mode"]
            )
            return _window(node, -torch.inf, pool)
        case "avg_pool2d":
            options = {"ceil_mode": p["ceil_mode"], "count_include_pad": p["count_include_pad"]}
            return _window(node, 0, partial(functional.avg_pool2d, kernel_size=p["kernel"], **options))
        case "batch_norm":
            return lambda x, w, b, mean, variance: functional.batch_norm(x, mean, variance, w, b, eps=p["epsilon"])
        case "prelu":
            return lambda x, slope: functional.prelu(x, slope.flatten())
        case "leaky_relu":
            return partial(functional.leaky_relu, negative_slope=p["alpha"])
        case "hardsigmoid":
            return lambda x: torch.clamp(x * p["alpha"] + p["beta"], 0, 1)
        case "clip":
            return partial(torch.clamp, min=p["min"], max=p["max"])
        case "concat":
            return lambda *parts: torch.cat(parts, p["axis"])
        case "slice":
            span = slice(p["start"], p["start"] + p["size"] * p["step"], p["step"])
            return lambda x: x[(slice(None),) * p["axis"] + (span,)]
        case "reshape":
            return lambda x: x.reshape(p["to"])
        case "transpose":
            return lambda x: x.permute(p["axes"])
        case "shuffle":
            return partial(functional.channel_shuffle, groups=p["groups"])
        case "resize":
            corners = p["coordinates"] == "align_corners"
            how = {"mode": f"bi{p['mode']}", "align_corners": corners, "antialias": p["antialias"]}
            return partial(functional.interpolate, size=p["size"], **({} if p["mode"] == "nearest" else how))
        case "reduce":
            reduction = getattr(torch, {"max": "amax", "min": "amin"}.get(p["kind"], p["kind"]))
            return partial(reduction, dim=p["axes"], keepdim=True)
        case "softmax":
            return partial(torch.softmax, dim=p["axis"])
        case "lstm" | "gru" | "rnn":
            return _recurrent(node, constants)
        case "layer_norm":
            return layer_norm(p)
        case "gather" if p["elements"]:
            return lambda x, indices: x.gather(p["axis"], indices.long() % x.shape[p["axis"]])
        case "gather":
            return lambda x, indices: x[(slice(None),) * p["axis"] + (indices.long(),)]
        case "cumsum" | "scatter" | "nonzero" | "top_k" | "suppress" | "uniform":
            return partial(FUNCTIONS[p.op], p)
        case "fallback":
            run = p["runs"].open(torch.get_num_threads())
            return lambda *xs: torch.tensor(run(*(x.cpu().numpy() for x in xs)), device=xs[0].device)
        case "expand":
            return lambda x: x.expand(p["to"])
        case "bitcast":
            return lambda x: x.clone().view(torch_type(p.result_type))
        case op if op in TAIL_OPERATORS and not p.is_fp32:
            return lambda *operands: step(op, *operands, *(value for _, value in p.attributes))
        case op if op in _PLAIN:
            return _PLAIN[op]
    raise NotImplementedError(f"there is no eager form of {node.op}")


def eager_function(graph: Graph, device: str) -> Callable[[Mapping[str, Any]], list[Any]]:
    """With tensors on the device in and out."""
    constants = {name: from_numpy(value.copy()).to(device) for name, value in graph.constants.items()}
    seed = {SEED: torch.zeros((), dtype=torch.int64, device=device)}
    readers, outputs, calls = graph.readers(), list(graph.outputs.values()), []
    biases = {}  # a module's convolution adds its own bias
    for node in graph.nodes:
        add = readers[node.name][0] if len(readers[node.name]) == 1 and node.name not in outputs else None
        has_bias = add and add.op == "add" and add.inputs[1] in constants and node.op in ("conv2d", "dense")
        has_bias = has_bias and node.problem.dtype.is_float
        if add and has_bias and constants[add.inputs[1]].numel() == node.problem.result[1] == add.problem.shapes[-1][1]:
            biases[add.name] = constants[f"{add.name} bias"] = constants[add.inputs[1]].flatten()
            calls.append((add.name, _function(node, constants), (*node.inputs, f"{add.name} bias")))
        elif constants.keys() >= set(node.inputs):  # quantised weights
            constants[node.name] = _function(node, constants)(*map(constants.get, node.inputs))
        elif node.name not in biases:
            calls.append((node.name, _function(node, constants), node.inputs))
    last_use = {tensor: name for name, _, inputs in calls for tensor in inputs if tensor not in outputs}

    @torch.inference_mode()
    def run(inputs: Mapping[str, Any]) -> list[Any]:
        values = constants | seed | dict(inputs)
        for name, function, operands in calls:
            values[name] = function(*[values[tensor] for tensor in operands])
            for tensor in operands:
                if last_use.get(tensor) == name:
                    values.pop(tensor, None)
        return [values[tensor].contiguous() for tensor in outputs]

    return run


def eager_runner(graph: Graph, threads: int, device: str = "cpu") -> Callable[[Mapping[str, Any]], list[Any]]:
    """With host arrays in and out, whatever the device."""
    torch.set_num_threads(threads)
    run = eager_function(graph, device)
    return lambda inputs: list(map(to_numpy, run({name: from_numpy(x).to(device) for name, x in inputs.items()})))
