"""Reductions, softmax and normalisations."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import require
from autotune.models.pytorch.call import TorchCall, converts
from autotune.models.pytorch.converters.elementwise import truth


def _axes(build: Builder, call: TorchCall) -> list[int]:
    rank, dims = len(build.shape(call[0])), call.get("dim", [])
    return [axis % rank for axis in np.ravel(dims).tolist() or range(rank)] if rank else []


@converts("mean sum amax amin")
def _reduce(build: Builder, call: TorchCall) -> Value:
    require(call.dtype != torch.bool or call.op != "sum")
    return build.reduce(call[0], call.op.removeprefix("a"), _axes(build, call))


@converts("any all")
def _any(build: Builder, call: TorchCall) -> Value:
    require(call.get("dim") != [])
    return build.reduce(truth(build, call[0], call.types[0]), "max" if call.op == "any" else "min", _axes(build, call))


@converts("max min argmax argmin")
def _extreme(build: Builder, call: TorchCall) -> Value | Sequence[Value]:
    x, kind, axes = call[0], call.op[-3:], _axes(build, call)
    if "other" in call.arguments:
        return build.add(kind, x, call[1])
    extreme = build.reduce(x, kind, axes)
    if call.op == kind and not any(call.wanted[1:]):
        return extreme
    found = build.add("equal", x, extreme)
    if call.types[0].is_floating_point:  # a NaN is the extreme, and equals nothing
        found = build.add("max", found, formulas.unary(build, "isnan", x))
    first = formulas.place_of(build, found, axes)
    return (extreme, first) if call.op == kind else first


@converts("var std var_mean std_mean")
def _spread(build: Builder, call: TorchCall) -> Sequence[Value]:
    x, axes = call[0], _axes(build, call)
    count = math.prod(build.shape(x)[axis] for axis in axes)
    correction = call.get("correction", call.get("unbiased", 1))
    require(count > correction)
    mean = build.reduce(x, "mean", axes)
    squares = formulas.unary(build, "square", build.add("sub", x, mean))
    y = build.reduce(squares, "sum" if correction else "mean", axes)
    y = build.add("div", y, count - correction) if correction else y
    return build.add("sqrt", y) if call.op.startswith("std") else y, mean


@converts("linalg_vector_norm norm")
def _norm(build: Builder, call: TorchCall) -> Value:
    x, order, axes = call[0], call.get("ord", call.get("p", 2)), _axes(build, call)
    require(order in (1, 2, math.inf))
    if order == math.inf:
        return build.reduce(build.add("abs", x), "max", axes)
    return formulas.reduction(build, f"L{order:.0f}", x, axes)


@converts("softmax _softmax")
def _softmax(build: Builder, call: TorchCall) -> Value:
    return build.add("softmax", call[0], axis=call["dim"])


@converts("log_softmax _log_softmax")
def _log_softmax(build: Builder, call: TorchCall) -> Value:
    return formulas.log_softmax(build, call[0], call["dim"])


def _weighted(build: Builder, call: TorchCall, y: Value, *, per_channel: bool) -> Value:
    for op, name in (("mul", "weight"), ("add", "bias")):
        if (values := call.get(name)) is not None:
            y = build.add(op, y, build.per_channel(values, y) if per_channel else values)
    return y


@converts("batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training instance_norm")
def _batch_norm(build: Builder, call: TorchCall) -> Value:
    x, rank, channels = call[0], len(call.shape), call.shape[1]
    if call.get("running_mean") is None:
        axes = [0] * (call.op != "instance_norm") + list(range(2, rank))
        return _weighted(build, call, build.standardise(x, axes, call["eps"]), per_channel=True)
    scale, shift = call.get("weight", np.ones(channels)), call.get("bias", np.zeros(channels))
    return build.add("batch_norm", x, scale, shift, call["running_mean"], call["running_var"], epsilon=call["eps"])


@converts("layer_norm native_layer_norm rms_norm")
def _layer_norm(build: Builder, call: TorchCall) -> Value:
    summed_in = torch.promote_types(call.dtype, torch.float32)
    axes, epsilon = range(-len(call["normalized_shape"]), 0), call.get("eps", torch.finfo(summed_in).eps)
    normalise = build.divide_by_rms if call.op == "rms_norm" else build.standardise
    return _weighted(build, call, normalise(call[0], axes, epsilon), per_channel=False)


@converts("group_norm native_group_norm")
def _group_norm(build: Builder, call: TorchCall) -> Value:
    groups = build.reshape(call[0], (call.shape[0], call.get("num_groups") or call["group"], -1))
    y = build.reshape(build.standardise(groups, [2], call["eps"]), call.shape)
    return _weighted(build, call, y, per_channel=True)
