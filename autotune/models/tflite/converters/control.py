"""IF and WHILE. What is known at import picks a branch or unrolls the turns; the rest is decided in each run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.models import control
from autotune.models.builder import Builder, DataSizeError, Value, held, holds_sizes
from autotune.models.converters import UnsupportedError
from autotune.models.tflite.builder import TfliteBuilder
from autotune.models.tflite.call import Routine, TfliteCall, as_stored, converts
from autotune.ops.dims import agree

MOST_UNROLLED = 256
MOST_UNROLLED_LISTS = 2048
"""For a loop that slices a list at its turn's number, which only unrolling makes a known size."""


def _operands(call: TfliteCall) -> list[Value]:
    return [call.stored(index) for index in range(len(call.layer.inputs))]


def _is_known(x: Value) -> bool:
    return isinstance(x, np.ndarray) and not holds_sizes(x)


def _in_own_types(build: Builder, call: TfliteCall, values: Sequence[Value]) -> list[Value]:
    """Those of the layer's outputs."""
    dtypes = (call.tensors[name].dtype for name in call.layer.outputs)
    return [build.cast(build.as_tensor(x, dtype), held(dtype)) for x, dtype in zip(values, dtypes, strict=True)]


@converts(as_stored("IF"))
def _branch(build: Builder, call: TfliteCall) -> Sequence[Value]:
    (condition, *operands), layer = _operands(call), build.layer
    branches = [call.routine(call.get(f"{side}SubgraphIndex")) for side in ("Then", "Else")]
    if _is_known(condition):
        return branches[not np.asarray(condition).item()](operands)
    read = {}
    for gate, branch in zip(control.gates_of(build, condition), branches, strict=True):
        with control.behind(build, gate):
            read[gate] = _in_own_types(build, call, branch(operands))
    build.layer, pairs = layer, list(zip(*read.values(), strict=True))
    if any(len({len(build.shape(x)) for x in pair}) > 1 for pair in pairs):
        raise UnsupportedError("with branches of two ranks")
    return [control.chosen(build, list(zip(read, pair, strict=True))) for pair in pairs]


def _known_turns(test: Routine, body: Routine, values: Sequence[Value], most: int) -> int | None:
    """Runs only the counters. None if the data decide, or there are more than `most`."""
    counters = test.reads([0])
    while (more := counters | body.reads(counters)) != counters:
        counters = more
    for turn in range(most + 1):
        if not all(_is_known(values[place]) for place in counters):
            return None
        if not _is_known(goes_on := test(values)[0]) or not np.asarray(goes_on).item():
            return turn if _is_known(goes_on) else None
        nexts = dict(zip(sorted(counters), body(values, sorted(counters)), strict=True))
        if all(_is_known(x) and np.array_equal(x, values[place]) for place, x in nexts.items()):  # it never ends
            return None
        values = [nexts.get(place, x) for place, x in enumerate(values)]
    return None


@converts(as_stored("WHILE"))
def _loop(build: TfliteBuilder, call: TfliteCall) -> Sequence[Value]:
    test, body = (call.routine(call.get(f"{part}SubgraphIndex")) for part in ("Cond", "Body"))
    values, layer = _operands(call), build.layer
    if not len(values) == len(body.graph.outputs) == len(call.layer.outputs) or len(test.graph.outputs) != 1:
        raise call.layer.malformed("its subgraphs do not fit its inputs and outputs")
    turns = _known_turns(test, body, values, MOST_UNROLLED_LISTS if body.has_open_sizes else MOST_UNROLLED)
    if turns is not None:
        with build.unrolling():
            for _ in range(turns):
                values = body(values)
        build.layer = layer
        return [build.in_one_concat(x) for x in values]
    if not build.reads_sizes:
        raise DataSizeError
    (goes_on,), pairs = test(values), enumerate(zip(body.graph.inputs, body.graph.outputs, strict=True))
    carried = [place for place, (before, after) in pairs if before != after]
    own = replace(call, layer=replace(call.layer, outputs=tuple(call.layer.outputs[place] for place in carried)))

    def with_carried(news: Sequence[Value]) -> list[Value]:
        by_place = dict(zip(carried, news, strict=True))
        return [by_place.get(place, x) for place, x in enumerate(values)]

    build.layer = layer
    loop = control.Loop(build, None, goes_on, _in_own_types(build, own, [values[place] for place in carried]))
    with loop.body():
        nexts = _in_own_types(build, own, body(with_carried(loop.values), carried))
        for before, after in zip(map(build.shape, loop.values), map(build.shape, nexts), strict=True):
            if len(before) != len(after) or not all(map(agree, before, after)):
                raise UnsupportedError("with a value whose shape changes")
        loop.repeat(test(with_carried(nexts))[0], nexts)
    return with_carried(loop.results(None))
