"""The largest values, and the best of boxes that overlap."""

from collections.abc import Sequence

import numpy as np

from autotune.models.builder import Builder, Span, Value
from autotune.models.onnx.call import OnnxCall, converts
from autotune.ops.dims import is_likely, least
from autotune.ops.dtypes import FP32, INT32, INT64


@converts("TopK")
def _top_k(build: Builder, call: OnnxCall) -> Sequence[Value]:
    x, shape, (count,) = call[0], build.shape(call[0]), call.numbers("k", 1)
    axis = build.axis(call.get("axis", -1), len(shape))
    if not is_likely(count, shape[axis]):
        raise build.misfit(f"it takes {count} values from an axis of {shape[axis]}")
    places = build.add("top_k", x, axis=axis, count=count, largest=bool(call.get("largest", 1)))
    return build.gather(x, places, axis=axis, elements=True), places


@converts("NonMaxSuppression")
def _suppress(build: Builder, call: OnnxCall) -> Value:
    first, second = (build.take(call[0], 2, Span(start, 2)) for start in (0, 2))
    if call.get("center_point_box"):
        corners = [build.add(op, first, build.add("mul", second, 0.5)) for op in ("sub", "add")]
    else:
        corners = [build.add(op, first, second) for op in ("min", "max")]
    overlap, lowest, most = (
        np.array([usual], np.float32) if (given := call.optional(place)) is None else build.reshape(given, (1,))
        for place, usual in ((3, 0), (4, np.nan), (2, 0))
    )
    if not isinstance(overlap, str) and not 0 <= overlap.item() <= 1:
        raise ValueError("its iou_threshold is outside 0 to 1")
    limits = build.concat([build.cast(limit, FP32) for limit in (overlap, lowest, most)], 0)
    numbers = build.add("suppress", call[1], build.concat(corners, 2), limits)
    images, classes, count = build.shape(numbers)
    with build.computing_in(INT32):
        if not isinstance(most, str):
            count = least(count, int(np.clip(most.item(), 0, 2**30)))
        numbers = build.reshape(build.take(numbers, 2, Span(0, count)), (images * classes * count,))
        places = build.reshape(build.nonzero(numbers), (-1, 1))
        found = build.gather(numbers, places)
    with build.computing_in(INT64):
        lines = build.add("div", places, np.array(count or 1, object))
        line = [build.add(op, lines, np.array(classes, object)) for op in ("div", "mod")]
        return build.concat([*line, build.add("sub", found, 1)], 1)
