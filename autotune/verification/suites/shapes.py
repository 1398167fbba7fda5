"""Draws the shapes and attributes of the operators of networks. A draw may be invalid, and is then repeated."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from autotune.ops import Shape, make_problem
from autotune.ops.dtypes import DTYPES, FP32, INT8, INT16, INT64, UINT8
from autotune.ops.operators.elementwise import TAIL_OPERATORS, Binary
from autotune.ops.operators.products import Product
from autotune.ops.operators.recurrent import RECURRENT, STEPS, Recurrent, Steps
from autotune.ops.problem import Operator
from autotune.verification.suite import Generator, one_of, size

Drawn = tuple[list[Shape], dict[str, Any]]

_TAILS = ("add:c", "add:c,relu", "add:t", "mul:c,add:c,prelu:c", "add:c,add:t,clip:0:6", "mul:s", "add:c,hardswish")
_TYPED_TAILS = ("add:c", "mul:s,max:t", "mod:c", "less:t,cast:bool", "cast:fp32,mul:c,add:c", "cast:int64,bit_xor:t")
_REQUANTISED = "mul:c,add:c,saturate:uint8"
_QUANTISED_TAILS = ("mul:c,add:c", _REQUANTISED, "mul:s,saturate:int8", f"{_REQUANTISED},cast:fp32,add:t:uint8")
_ELEMENTS = 40_000


def _whole(g: Generator, least: int, most: int) -> int:
    return int(g.integers(least, most + 1))


def _pair(g: Generator, *options: int) -> tuple[int, int]:
    first = one_of(g, *options)
    return first, first if g.random() < 0.7 else one_of(g, *options)


def _image(g: Generator, channels: int = 0) -> Shape:
    return one_of(g, 1, 1, 1, 2, 3), channels or size(g, 96), size(g, 33), size(g, 33)


def _tensor(g: Generator, least_rank: int = 1) -> Shape:
    rank = max(one_of(g, 1, 2, 2, 3, 3, 4, 4, 4, 5), least_rank)
    return _image(g) if rank == 4 else tuple(size(g, round(2 * _ELEMENTS ** (1 / rank))) for _ in range(rank))


def _shrunk(g: Generator, shape: Shape) -> Shape:
    return tuple(1 if g.random() < 0.4 else n for n in shape)


def _with(shape: Shape, axis: int, n: int) -> Shape:
    return (*shape[:axis], n, *shape[axis + 1 :])


def _window(g: Generator, most_padding: Callable[[int], int]) -> dict[str, Any]:
    kernel, dilation = _pair(g, 1, 1, 2, 3, 3, 3, 3, 5, 7), _pair(g, 1, 1, 1, 1, 2, 3)
    padding = one_of(g, [k // 2 for k in kernel], [0], [_whole(g, 0, most_padding(k)) for k in kernel * 2])
    return {"kernel": kernel, "stride": _pair(g, 1, 1, 1, 2, 2, 3), "padding": padding, "dilation": dilation}


def _conv2d(g: Generator) -> Drawn:
    groups = one_of(g, 1, 1, 1, 1, 1, 2, 4, 0, 0) or -size(g, 65)
    channels = (
        (-groups, -groups * one_of(g, 1, 1, 1, 2)) if groups < 0 else [groups * size(g, 96 // groups) for _ in "io"]
    )
    window = one_of(g, {"kernel": 1}, {"kernel": 3, "padding": 1}, *(_window(g, lambda k: k) for _ in range(3)))
    return [_image(g, channels[0])], {"out_channels": channels[1], "groups": abs(groups), **window}


def _pool(g: Generator) -> Drawn:
    return [_image(g)], {**_window(g, lambda k: k // 2), "ceil_mode": g.random() < 0.3}


def _average_pool(g: Generator) -> Drawn:
    shapes, attributes = _pool(g)
    return shapes, attributes | {"count_include_pad": g.random() < 0.5}


def _branches(g: Generator) -> Drawn:
    dilations = sorted(_whole(g, 1, 4) for _ in range(_whole(g, 1, 4)))
    window = {"kernel": _pair(g, 3, 3, 3, 1, 5), "stride": _pair(g, 1, 1, 2)}
    return [_image(g)], {**window, "dilations": dilations, "cumulative": g.random() < 0.5}


def _selected(g: Generator) -> Drawn:
    shape = _image(g)
    edges = sorted(g.choice(shape[1] + 1, 2 * min(_whole(g, 1, 3), (shape[1] + 1) // 2), replace=False).tolist())
    runs = [n for first, end in zip(edges[::2], edges[1::2], strict=True) for n in (first, end - first)]
    return [shape], {"out_channels": size(g, 96), "runs": runs}


def _depth_to_space(g: Generator) -> Drawn:
    block, start = _pair(g, 1, 2, 2, 3, 4), _pair(g, 0, 0, 1, 2)
    shape = _image(g, math.prod(block) * size(g, 17))
    sizes = [n * b - s - one_of(g, 0, 0, 1) for n, b, s in zip(shape[2:], block, start, strict=True)]
    return [shape], {"block": block, "start": start, "size": sizes, "channels_first": g.random() < 0.5}


def _dense(g: Generator) -> Drawn:
    return [(size(g, 129), size(g, 1025), size(g, 513))], {}


def _matmul(g: Generator) -> Drawn:
    if g.random() < 0.65:
        return _dense(g)
    batch, (m, k, n) = tuple(size(g, 4) for _ in range(_whole(g, 1, 2))), (size(g, 65) for _ in range(3))
    return [(*_shrunk(g, batch), m, k), (*_shrunk(g, batch)[_whole(g, 0, 1) :], k, n)], {}


def _nbits(g: Generator) -> Drawn:
    shape = one_of(g, 1, size(g, 17), size(g, 129)), size(g, 1025), size(g, 513)
    dtype = [FP32, UINT8, FP32, *one_of(g, [], [UINT8], [FP32])]
    return [shape], {"bits": one_of(g, 2, 4, 4, 8), "block": one_of(g, 16, 32, 32, 48, 128), "dtype": dtype}


def _attention(g: Generator) -> Drawn:
    batch, groups, depth = [size(g, 3) for _ in range(_whole(g, 0, 1))], size(g, 3), size(g, 65)
    length, count = one_of(g, 1, size(g, 9), size(g, 97), size(g, 97)), size(g, 300)
    queries, keys = (*batch, groups * one_of(g, 1, 1, 2, 3), length, depth), (*batch, groups, count, depth)
    scores, values = (*queries[:-1], count), _with(keys, len(keys) - 1, one_of(g, depth, size(g, 129)))
    others = [one_of(g, (1,), (1,), _shrunk(g, scores)), *[_shrunk(g, scores)] * _whole(g, 0, 1)]
    causal = g.random() < 0.4
    return [queries, keys, values, *others], {"causal": causal, "guarded": g.random() < 0.4 or length > count}


def _rotary(g: Generator) -> Drawn:
    leading, half = _tensor(g, 2)[:-1], size(g, 65)
    angles = (*_shrunk(g, leading), half * _whole(g, 1, 2))
    return [(*leading, 2 * half), angles], {"interleaved": g.random() < 0.5}


def _recurrent(operator: Steps) -> Callable[[Generator], Drawn]:
    def draw(g: Generator) -> Drawn:
        hidden, direction = size(g, 129), one_of(g, "forward", "reverse", "bidirectional")
        gates = hidden * operator.gates * (1 + (direction == "bidirectional"))
        own = {
            "cells": g.random() < 0.3,
            "linear_before_reset": g.random() < 0.6,
            "activation": one_of(g, "tanh", "relu"),
        }
        own = {name: value for name, value in own.items() if name in operator.attributes}
        shape = size(g, 17), size(g, 5), size(g, 129) if isinstance(operator, Recurrent) else gates
        return [shape], {"hidden": hidden, "direction": direction, **own}

    return draw


def _reshape(g: Generator) -> Drawn:
    shape = _tensor(g)
    sizes, cut = g.permutation(shape).tolist(), _whole(g, 0, len(shape))
    return [shape], {
        "to": one_of(g, sizes, [math.prod(sizes[:cut]), *sizes[cut:]], [*shape[:cut], math.prod(shape[cut:])])
    }


def _expand(g: Generator) -> Drawn:
    shape = _tensor(g)
    return [_shrunk(g, shape)[_whole(g, 0, len(shape) > 1) :]], {"to": shape}


def _transpose(g: Generator) -> Drawn:
    shape = _tensor(g, 2)
    return [shape], {"axes": g.permutation(len(shape)).tolist()}


def _slice(g: Generator) -> Drawn:
    shape, step = _tensor(g), one_of(g, 1, 1, 1, 2, 3, -1, -2)
    axis = _whole(g, 0, len(shape) - 1)
    start = _whole(g, 0, shape[axis] - 1)
    room = len(range(start, shape[axis] if step > 0 else -1, step))
    return [shape], {"axis": axis, "start": start, "size": _whole(g, 1, room), "step": step}


def _concat(g: Generator) -> Drawn:
    shape = _tensor(g)
    axis = _whole(g, 0, len(shape) - 1)
    return [_with(shape, axis, size(g, 33)) for _ in range(_whole(g, 2, 3))], {"axis": axis}


def _shuffle(g: Generator) -> Drawn:
    groups = one_of(g, 2, 2, 3, 4, 8)
    return [_image(g, groups * size(g, 33))], {"groups": groups}


def _pad(g: Generator) -> Drawn:
    shape, mode = _tensor(g), one_of(g, "constant", "reflect", "edge", "wrap")
    amounts = {side: [one_of(g, 0, 0, 1, 2, 5) for _ in shape] for side in ("before", "after")}
    return [shape], {**amounts, "mode": mode, "value": one_of(g, 0, 1.5)}


def _gather(g: Generator) -> Drawn:
    shape = _tensor(g)
    axis = _whole(g, 0, len(shape) - 1)
    if g.random() < 0.4:
        return [shape, _with(shape, axis, size(g, 33))], {"axis": axis, "elements": True}
    return [shape, tuple(size(g, 9) for _ in range(_whole(g, 0, 2)))], {"axis": axis}


def _cumsum(g: Generator) -> Drawn:
    shapes, attributes = _softmax(g)
    return shapes, attributes | {name: g.random() < 0.4 for name in ("exclusive", "reverse")}


def _top_k(g: Generator) -> Drawn:
    (shape,), attributes = _softmax(g)
    return [shape], attributes | {"count": _whole(g, 1, shape[attributes["axis"]]), "largest": g.random() < 0.7}


def _scatter(g: Generator) -> Drawn:
    (shape,), attributes = _softmax(g)
    attributes |= {"reduction": one_of(g, "none", "none", "add", "mul", "max", "min"), "dtype": [FP32, INT64, FP32]}
    return [shape, _with(shape, attributes["axis"], size(g, 9))], attributes


def _resize(g: Generator) -> Drawn:
    shape, usual = _image(g), ("half_pixel", "align_corners", "asymmetric")
    coordinates = one_of(g, *usual, *usual, "pytorch_half_pixel", "tf_crop_and_resize")
    return [shape], {
        "size": one_of(g, [2 * n for n in shape[2:]], [size(g, 48), size(g, 48)]),
        "mode": one_of(g, "linear", "linear", "nearest", "cubic"),
        "coordinates": coordinates,
        "rounding": one_of(g, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "antialias": g.random() < 0.3,
        "exclude_outside": g.random() < 0.3,
        "region": (0.25, 0, 0.75, 0.9) if coordinates == "tf_crop_and_resize" else (),
    }


def _axes(g: Generator) -> Drawn:
    shape = _tensor(g)
    return [shape], {"axes": [axis for axis in range(len(shape)) if g.random() < 0.4] or [-1]}


def _reduce(g: Generator) -> Drawn:
    shapes, attributes = _axes(g)
    return shapes, attributes | {"kind": one_of(g, "mean", "sum", "max", "min")}


def _layer_norm(g: Generator) -> Drawn:
    shapes, attributes = _axes(g)
    return shapes, attributes | {"epsilon": one_of(g, 1e-5, 1e-5, 0.1), "centred": g.random() < 0.7}


def _softmax(g: Generator) -> Drawn:
    shape = _tensor(g)
    return [shape], {"axis": _whole(g, 0, len(shape) - 1)}


def _elementwise(operator: Operator) -> Callable[[Generator], Drawn]:
    values = {"alpha": (0.2, 1.5), "beta": (0.25, 0.6), "min": (0, -0.5), "max": (6, 0.75)}

    def draw(g: Generator) -> Drawn:
        shapes = [() if g.random() < 0.03 else _tensor(g)]
        if isinstance(operator, Binary) and g.random() < 0.6:
            shapes = [one_of(g, shapes[0], _shrunk(g, shapes[0])), _shrunk(g, shapes[0])][:: one_of(g, 1, 1, -1)]
        if operator.name == "cast":
            return shapes, {"to": one_of(g, *DTYPES)}
        if operator.name == "saturate":
            return shapes, {"to": one_of(g, "uint8", "int8", "uint16", "int16")}
        return shapes, {name: one_of(g, *values[name]) for name in operator.attributes if g.random() < 0.7}

    return draw


_DRAWS: dict[str, Callable[[Generator], Drawn]] = {
    "conv2d": _conv2d,
    "max_pool2d": _pool,
    "avg_pool2d": _average_pool,
    "depthwise_branches": _branches,
    "preact_conv2d": lambda g: ([_image(g)], {"out_channels": size(g, 96)}),
    "selected_conv2d": _selected,
    "interleave": lambda g: ([_image(g)], {}),
    "depth_to_space": _depth_to_space,
    "matmul": _matmul,
    "dense": _dense,
    "matmul_nbits": _nbits,
    "attention": _attention,
    "rotary": _rotary,
    **{operator.name: _recurrent(operator) for operator in (*RECURRENT, *STEPS.values())},
    "batch_norm": lambda g: ([_tensor(g, 2)], {"epsilon": one_of(g, 1e-5, 1e-3)}),
    "reshape": _reshape,
    "expand": _expand,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "shuffle": _shuffle,
    "pad": _pad,
    "gather": _gather,
    "cumsum": _cumsum,
    "scatter": _scatter,
    "nonzero": lambda g: ([_tensor(g)], {"count": size(g, 96)}),
    "top_k": _top_k,
    "suppress": lambda g: ([(size(g, 3), size(g, 19), size(g, 200))], {}),
    "resize": _resize,
    "reduce": _reduce,
    "byte_range": lambda g: ([_tensor(g, 2)], {"apart": one_of(g, (), (0,), (1,), (0, 1))}),
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    **{name: _elementwise(operator) for name, operator in TAIL_OPERATORS.items()},
}


def like(shapes: Sequence[Shape], g: Generator) -> list[Shape]:
    """Other sizes, mostly below these. Sizes that are equal here often have to stay so."""
    together, new = g.random() < 0.2, dict[int, int]()

    def changed(n: int) -> int:
        own = max(one_of(g, n, n - 1, n + 1, n // 2, n // 4), 1) if g.random() < 0.3 else size(g, max(n, 33))
        return new.setdefault(n, own) if together else own

    return [tuple(map(changed, shape)) for shape in shapes]


def _bytes(operator: Operator, g: Generator) -> dict[str, Any]:
    """A layer of a quantised model."""
    x = one_of(g, UINT8, INT8)
    others = [one_of(g, INT8, INT8, UINT8, INT16), *[x] * _whole(g, 0, 1)] if isinstance(operator, Product) else []
    return {"dtype": [x, *others], "post": one_of(g, "", *(f"cast:fp32,{tail}" for tail in _QUANTISED_TAILS))}


def _types(operator: Operator, g: Generator, has_tail: bool) -> dict[str, Any]:
    """Most cases of an operator that fp32 has are in fp32."""
    if operator.name in ("conv2d", "matmul", "dense", "max_pool2d", "avg_pool2d") and g.random() < 0.2:
        return _bytes(operator, g)
    if operator.name == "lstm_steps" and g.random() < 0.25:
        return {"dtype": [FP32, INT8, FP32, FP32]}
    is_typed = operator.takes == "integers" or operator.name == "cast"
    if not is_typed and (operator.takes != "any type" or g.random() < 0.75):
        return {}
    dtypes = [one_of(g, *filter(operator.is_defined_for, DTYPES.values()))]
    if operator.name in ("gather", "scatter"):
        dtypes = [one_of(g, FP32, *dtypes), one_of(g, *(d for d in DTYPES.values() if d.kind.endswith("signed")))]
        dtypes += dtypes[: operator.name == "scatter"]
    return {"dtype": dtypes, "post": one_of(g, *_TYPED_TAILS) * has_tail}


def draw_shape(operator: Operator, generator: Generator) -> str:
    """As `--shape` takes it. Raises InputError for a draw that the operator refuses."""
    if operator.name not in _DRAWS:
        example = make_problem(operator.name, operator.example)
        shapes, attributes = like(example.shapes, generator), dict(example.attributes)
    else:
        shapes, attributes = _DRAWS[operator.name](generator)
        if generator.random() < (0.15 if operator.name in TAIL_OPERATORS else 0.4) and operator.takes_tail:
            attributes["post"] = one_of(generator, *_TAILS)
        attributes |= _types(operator, generator.spawn(1)[0], "post" in attributes)
    return make_problem(operator.name, shapes, **attributes).shape_text
