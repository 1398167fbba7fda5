"""Reads an ONNX file into a graph. What has no kernel here becomes layers, and a head, that onnxruntime runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.axes import OpenShapes
from autotune.models.builder import Builder, Value
from autotune.models.onnx.conversion import call_of, convert
from autotune.models.onnx.file import OnnxFile
from autotune.models.onnx.flow import Flow, Step
from autotune.models.onnx.onnxruntime_parts import INSTALL, OnnxHead, Part, Region, is_installed
from autotune.models.onnx.partition import partition
from autotune.models.onnx.subgraphs import NATIVE
from autotune.models.onnx.types import seen_as
from autotune.models.onnx.walk import Walk
from autotune.models.sizes import InputShapes, declared_open, resolve_shapes
from autotune.ops import Shape, TensorType
from autotune.ops.dims import FixedSizeError


def read_onnx(path: Path, input_shapes: InputShapes | OpenShapes | None = None, wanted: Sequence[str] = ()) -> Graph:
    file = OnnxFile(path)
    if wanted:
        file.end_at(wanted)
    if isinstance(input_shapes, OpenShapes):  # the file is parsed once, however often it is walked
        return input_shapes.settle(lambda: _read(file, input_shapes.resolve(file.inputs()), input_shapes))
    return _read(file, resolve_shapes(file.inputs(), input_shapes), None)


def _read(file: OnnxFile, shapes: Mapping[str, Shape], axes: OpenShapes | None, *, defers: bool = True) -> Graph:
    walk = Walk(file, shapes, axes, defers=defers and not axes)
    try:
        walk.read(file.graph)
    finally:  # if the walk failed too, this list is the more useful of the two
        _require_a_way_to_run(walk, shapes)
    if walk.has_deferred and not NATIVE.issuperset(walk.unsupported):  # axes would not help
        return _read(file, shapes, axes, defers=False)
    if walk.unsupported and axes:
        axes.without_read_sizes()
    outputs = list(declared := file.outputs())
    graph = (
        _with_fallback(walk, shapes, outputs)
        if walk.unsupported
        else _finish(walk.flow, walk.build, walk.tensors, outputs)
    )
    for name, shape in graph.output_shapes.items():
        for axis, size in zip(declared.get(name) or (), shape, strict=False):
            if axes:
                axes.suggest(axis, size)
    graph.open_axes = declared_open(file.inputs(), shapes)
    return graph


def _runs_with_axes(walk: Walk, shapes: Mapping[str, Shape]) -> bool:
    """Whether the model has a head only for want of axes for the sizes that depend on its data."""
    if walk.build.axes or not walk.flow.varying:
        return False
    file, axes = walk.flow.file, OpenShapes(shapes, open_axes=dict.fromkeys(shapes, ()))
    try:
        return not axes.settle(lambda: _read(file, axes.resolve(file.inputs()), axes)).head
    except (InputError, FixedSizeError):
        return False


def _require_a_way_to_run(walk: Walk, shapes: Mapping[str, Shape]) -> None:
    subject = repr(str(walk.flow.file.path))
    if walk.unsupported and not is_installed() and not _runs_with_axes(walk, shapes):
        raise InputError(f"{subject} needs onnxruntime for {_listed(walk.unsupported)}; {INSTALL}")
    if walk.refused:
        first = next(iter(walk.refused.values()))
        raise InputError(f"{subject} has operators that nothing here runs ({_listed(walk.refused)}): {first}")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _finish(flow: Flow, build: Builder, tensors: Mapping[str, Value], outputs: list[str]) -> Graph:
    types = {name: flow.type_of(name) for name in outputs}
    for name, dtype in types.items():
        if dtype.kind in "OSUc":
            raise InputError(f"output {name!r} does not hold real numbers; export the model without it")
    values = {name: tensors[name] if name in tensors else flow.constants[name] for name in outputs}
    return build.finish(values, {name: seen_as(dtype) for name, dtype in types.items()})


def _with_fallback(walk: Walk, shapes: Mapping[str, Shape], outputs: list[str]) -> Graph:
    """Builds the graph again, now that it is known which nodes go together."""
    flow, build = walk.flow, Builder(walk.build.graph.name, walk.build.axes)
    if not shapes:
        raise InputError(f"{str(flow.file.path)!r} has no inputs; export it with at least one")
    tensors = {name: build.input(name, shape, seen_as(flow.types[name])) for name, shape in shapes.items()}
    ours, head = [name for name in outputs if name not in flow.opaque], None
    if late := [name for name in outputs if name in flow.opaque]:
        head = OnnxHead(flow.part(flow.upstream(late), late), tuple(outputs))
        ours = list(dict.fromkeys([*ours, *(name for name, _ in head.part.inputs)])) or list(shapes)[:1]
    parts = []
    for work in partition(flow, ours):
        if isinstance(work, Step):
            results = convert(build, work.node, call_of(flow, work, tensors))
            tensors.update(zip(work.node.output, results, strict=False))
        else:
            parts.append(work)
            build.layer, made = work.outputs[0], tuple(flow.shapes[name] for name in work.outputs)
            region = partial(Region, work, made, work.operators)
            types = [TensorType(flow.shapes[name], seen_as(flow.types[name])) for name in work.outputs]
            results = build.fall_back([tensors[name] for name, _ in work.inputs], types, region)
            tensors.update(zip(work.outputs, results, strict=True))
    graph = _finish(flow, build, tensors, ours)
    graph.head = head
    graph.notes += _notes(walk, parts, head)
    return graph


def _notes(walk: Walk, parts: list[Part], head: OnnxHead | None) -> Iterator[str]:
    def reasons(operators: set[str]) -> str:
        causes = {cause for cause in walk.unsupported if cause.split()[0] in operators}
        others = len(operators - {cause.split()[0] for cause in causes})
        return _listed(causes) + f" and {others} other operator{'s' * (others > 1)} next to that" * (others > 0)

    if parts:
        inside = {operator for part in parts for operator in part.operators}
        yield f"onnxruntime runs {len(parts)} layer{'s' * (len(parts) > 1)} that cannot be tuned: {reasons(inside)}"
    if head:
        yield (
            f"onnxruntime makes {', '.join(map(repr, head.part.outputs))} after each run, outside the plan, since "
            f"no tensor of a fixed size can hold what it computes: {reasons(set(head.part.operators))}"
        )
