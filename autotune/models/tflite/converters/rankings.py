"""The largest values, and the best of boxes that overlap. What LiteRT leaves unwritten in an output is 0 here."""

from collections.abc import Sequence

import numpy as np

from autotune.models import formulas
from autotune.models.builder import Builder, Span, Value
from autotune.models.converters import UnsupportedError
from autotune.models.layered.call import LayerBuilder
from autotune.models.tflite.call import TfliteCall, converts, moves
from autotune.models.tflite.flexible import FlexibleOptions
from autotune.ops.dims import is_likely, least
from autotune.ops.dtypes import FP32

_USUAL_PER_CLASS = 100


@converts(moves("TOPK_V2"))
def _top_k(build: Builder, call: TfliteCall) -> Sequence[Value]:
    x, count = call[0], call.number(1, "counts")
    if not is_likely(count, length := build.shape(x)[-1]):
        raise build.misfit(f"it takes {count} values from an axis of {length}")
    places = build.add("top_k", x, count=count)
    return build.gather(x, places, axis=len(build.shape(x)) - 1, elements=True), places


def _just_below(build: Builder, x: Value) -> Value:
    """So that "above" means "at least"."""
    if not isinstance(x, str):
        return np.nextafter(np.asarray(x, np.float32), np.float32(-np.inf))
    return build.add("sub", x, build.add("max", build.add("mul", build.add("abs", x), 2.0**-24 + 2.0**-47), 1e-37))


def _kept(build: Builder, scores: Value, boxes: Value, overlap: Value, lowest: Value, most: int) -> tuple[Value, Value]:
    """For each line of scores (C, N): the places of at most `most` boxes (N, 4), in fp32, and 1 where there is one."""
    limits = [build.reshape(limit, (1,)) for limit in (overlap, lowest, np.array(most, np.float32))]
    classes, count = build.shape(scores)
    lines, boxes = build.reshape(scores, (1, classes, count)), build.reshape(boxes, (1, count, 4))
    numbers = build.take(build.add("suppress", lines, boxes, build.concat(limits, 0)), 2, Span(0, least(count, most)))
    numbers = build.reshape(build.cast(numbers, FP32), (classes, -1))
    return build.add("relu", build.add("sub", numbers, 1)), build.add("greater", numbers, 0)


def _filled(build: Builder, x: Value, *shape: int) -> Value:
    """With zeros after its values, up to this shape."""
    after = [wanted - size for wanted, size in zip(shape, build.shape(x), strict=True)]
    return build.pad(x, [0] * len(shape), after, "constant", 0)


@converts("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def _suppress(build: Builder, call: TfliteCall) -> Sequence[Value]:
    build.arithmetic, has_scores, most = FP32, call.layer.kind.endswith("5"), call.number(2, "counts")
    if has_scores and call.constant(5, "softness").any():
        raise UnsupportedError("that lowers scores")
    first, second = (build.take(call[0], 1, Span(start, 2)) for start in (0, 2))
    boxes = build.concat([build.add(op, first, second) for op in ("min", "max")], 1)
    places, found = _kept(build, build.reshape(call[1], (1, -1)), boxes, _just_below(build, call[3]), call[4], most)
    places, found = build.reshape(places, (-1,)), build.reshape(found, (-1,))
    rows = [places, *([build.add("keep_if", build.gather(call[1], places), found)] if has_scores else [])]
    return [*(_filled(build, row, most) for row in rows), build.reshape(build.reduce(found, "sum", [0]), ())]


def _decoded(build: Builder, call: TfliteCall, options: FlexibleOptions) -> Value:
    """Boxes (N, 4) by their corners, from their offsets to anchors, which are centres and sizes."""
    scales = np.array([options.real(f"{name}_scale") for name in "yxhw"], np.float32)
    anchors, codes = call[2], build.take(build.reshape(call[0], build.shape(call[0])[1:]), 1, Span(0, 4))
    codes = build.add("div", codes, scales)
    (shift, growth), (centre, size) = ([build.take(x, 1, Span(at, 2)) for at in (0, 2)] for x in (codes, anchors))
    centre = build.add("add", build.add("mul", shift, size), centre)
    half = build.add("mul", build.add("exp", growth), build.add("mul", size, 0.5))
    return build.concat([build.add(op, centre, half) for op in ("sub", "add")], 1)


@converts("custom:TFLite_Detection_PostProcess")
def _detections(build: LayerBuilder, call: TfliteCall) -> Sequence[Value]:
    """SSD's head. It suppresses within each class, or by default among all boxes by their best class."""
    build.arithmetic, options = FP32, FlexibleOptions(call.layer)
    most, each, classes = map(options.count, ("max_detections", "max_classes_per_detection", "num_classes"))
    batch, count, width = build.shape(call[1])
    if batch != 1 or width - classes not in (0, 1):
        raise build.misfit(f"it takes one image, and for each box {classes} scores, perhaps after the background's")
    build.charge(8 * most * each)
    scores = build.take(build.reshape(call[1], (count, width)), 1, Span(width - classes, classes))
    boxes, overlap = _decoded(build, call, options), np.array(options.real("nms_iou_threshold"), np.float32)
    lowest = _just_below(build, np.array(options.real("nms_score_threshold")))
    if options.real("use_regular_nms", 0):
        lines, kept = (
            formulas.exchanged(build, scores),
            least(options.count("detections_per_class", _USUAL_PER_CLASS), count),
        )
        places, found = _kept(build, lines, boxes, overlap, lowest, kept)
        best = build.where(found, build.gather(lines, places, axis=1, elements=True), np.array(-np.inf, np.float32))
        order = build.add("top_k", build.reshape(best, (-1,)), count=least(most, classes * kept))
        labels = build.expand(build.cast(formulas.positions_along(build, classes, 1), FP32), (classes, kept))
        places, found, labels, best = (
            build.reshape(build.gather(build.reshape(x, (-1,)), order), (-1, 1)) for x in (places, found, labels, best)
        )
        slots = most * each, 1
    else:
        tops = build.reshape(build.reduce(scores, "max", [1]), (1, count))
        places, found = (build.reshape(x, (-1, 1)) for x in _kept(build, tops, boxes, overlap, lowest, most))
        rows = build.gather(scores, build.reshape(places, (-1,)))
        labels = build.add("top_k", rows, count=min(each, classes))
        best, slots = build.gather(rows, labels, axis=1, elements=True), (most, each)
    corners = build.expand(build.gather(boxes, places), (*build.shape(best), 4))
    columns = [corners, *(formulas.unsqueeze(build, build.cast(x, FP32), [2]) for x in (labels, best))]
    columns = [build.add("keep_if", x, formulas.unsqueeze(build, found, [2])) for x in columns]
    corners, labels, best = (_filled(build, x, *slots, build.shape(x)[2]) for x in columns)
    total = build.reshape(build.reduce(found, "sum", [0, 1]), (1,))
    return build.reshape(corners, (1, -1, 4)), build.reshape(labels, (1, -1)), build.reshape(best, (1, -1)), total
