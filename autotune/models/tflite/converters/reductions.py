"""Reductions, softmax and normalisations."""

from functools import partial, reduce
from typing import cast

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import TfliteCall, any_order, converts, spatial

_KINDS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max"}
_KINDS |= {"REDUCE_ALL": "min"}
_LEAST_NORM = 1e-6


@converts(any_order(*_KINDS), "REDUCE_PROD")
def _reduce(build: Builder, call: TfliteCall) -> Value:
    x, stated = call[0], call.numbers(1, "axes")
    axes = sorted({call.axis(axis, x) for axis in stated}) if build.shape(x) else []
    if call.layer.kind in _KINDS:
        y = build.reduce(x, _KINDS[call.layer.kind], axes)
    elif isinstance(x, str):
        y = reduce(partial(formulas.product_along, build), axes, cast(Value, x))
    else:
        y = np.asarray(x.prod(tuple(axes), keepdims=True))
    return y if call.get("KeepDims") or not axes else formulas.squeeze(build, call.in_file_order(y), stated)


@converts("ARG_MAX ARG_MIN")
def _place_of_extreme(build: LayerBuilder, call: TfliteCall) -> Value:
    x = call[0]
    axis = call.axis(call.number(1, "axes"), x)
    build.charge(4 * build.shape(x)[axis])
    y = formulas.place_of_extreme(build, x, call.layer.kind[4:].lower(), axis, has_nan=call.tensor(0).dtype.is_float)
    return formulas.squeeze(build, y, [axis])


@converts(any_order("SOFTMAX"))
def _softmax(build: Builder, call: TfliteCall) -> Value:
    x = formulas.affine(build, call[0], call.layer.options["Beta"])
    return build.add("softmax", x, axis=call.axis(-1, x))


@converts(any_order("LOG_SOFTMAX"))
def _log_softmax(build: Builder, call: TfliteCall) -> Value:
    x = call[0]
    return formulas.log_softmax(build, x, call.axis(-1, x))


@converts(any_order("L2_NORMALIZATION"))
def _unit_length(build: Builder, call: TfliteCall) -> Value:
    x = call[0]
    return build.add(
        "div", x, build.add("clip", formulas.reduction(build, "L2", x, [call.axis(-1, x)]), min=_LEAST_NORM)
    )


@converts(spatial("LOCAL_RESPONSE_NORMALIZATION"))
def _response_norm(build: Builder, call: TfliteCall) -> Value:
    if (radius := call.get("Radius")) < 0:
        raise UnsupportedError(f"with the radius {radius}")
    alpha = call.get("Alpha") * (2 * radius + 1)  # of a sum, not of a mean
    return formulas.response_norm(build, call[0], (radius, radius), alpha, call.get("Beta"), call.get("Bias"))


@converts("CUMSUM")
def _running_sum(build: Builder, call: TfliteCall) -> Value:
    flags = {name.lower(): bool(call.get(name)) for name in ("Exclusive", "Reverse")}
    return build.add("cumsum", call[0], axis=call.number(1, "axes"), **flags)
