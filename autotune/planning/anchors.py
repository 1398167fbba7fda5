"""The fixed sizes whose plans an open plan is made from: those at which a cache has tuned the model, found by the
outlines that it holds, or else a usual one."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from autotune.backends.machine import Machine
from autotune.cache import Contents
from autotune.errors import InputError
from autotune.graph import Graph
from autotune.graph.outline import from_outline
from autotune.models.axes import fits
from autotune.ops import Shape
from autotune.ops.dims import FixedSizeError, Scope, are_fixed, at, axes_of
from autotune.ops.operators.uniform import SEED
from autotune.ops.shapes import volume
from autotune.planning.model import Model
from autotune.planning.model_source import ModelSource
from autotune.planning.plan import Planned


def tuned_shapes(contents: Contents) -> dict[str, dict[str, Shape]]:
    """The inputs of each graph in the cache, by its digest, from the smallest up."""
    found = {}
    for digest, outline in contents.graphs.items():
        with suppress(ValueError, TypeError):
            lines = takewhile(lambda line: line.startswith('["input"'), outline[1:])
            found[digest] = {name: tuple(map(int, shape)) for _, name, shape in map(json.loads, lines) if name != SEED}
    return dict(sorted(found.items(), key=lambda item: sum(map(sum, item[1].values()))))


def _frame(graph: Graph) -> list[object]:
    """The layers with weights, which are the same at every size."""
    nodes = (node for node in graph.nodes if node.problem.weights)
    return [(node.label or node.name, node.op, node.problem.operands[1]) for node in nodes] or [graph.name]


def tuned_sizes(graph: Graph, open_axes: Mapping[str, tuple[int, ...]], contents: Contents) -> Iterator[Model]:
    """The graph at each of them, with ones for its weights."""
    pattern = {
        name: tuple(
            size if are_fixed(size) and axis not in open_axes.get(name, ()) else None for axis, size in enumerate(shape)
        )
        for name, shape in graph.input_shapes.items()
    }
    frame = _frame(graph)
    for digest, shapes in tuned_shapes(contents).items():
        with suppress(InputError):
            if fits(shapes, pattern) and _frame(own := from_outline(contents.graphs[digest])) == frame:
                model = Model(own, simplified=True)
                model.has_weights, vars(model)["digest"] = False, digest
                yield model


def anchor_models(
    source: ModelSource,
    model: Model,
    axes: Scope,
    sizes: Sequence[Mapping[str, Shape]],
    machine: Machine,
    contents: Contents,
) -> Iterable[Model]:
    """Narrow numbers hold only for the weights that they were checked with, which an outline lacks, so for those the
    model is read at each size in turn."""
    devices = {
        key for key, own in contents.devices.items() if own.get("instruction_set") == machine.cpu.instruction_set
    }
    here = {key.model for key in contents.plans if key.devices[0] in devices}
    if not (tuned := [own for own in tuned_sizes(model.graph, model.graph.open_axes, contents) if own.digest in here]):
        return [_at_usual_size(model, axes, sizes)]
    return tuned if machine.precision == "fp32" else (source.to_tune(own.graph.input_shapes) for own in tuned)


def _at_usual_size(model: Model, axes: Scope, sizes: Sequence[Mapping[str, Shape]]) -> Model:
    largest = axes_of([*model.graph.input_shapes.values()], [*max(sizes, key=volume).values()]) if sizes else {}
    for values in (axes.typical | largest, axes.typical):
        with suppress(InputError):
            return model.at({name: max(value, 1) for name, value in values.items()})
    raise FixedSizeError("it has no usual size to choose its kernels at")


def as_anchor(planned: Planned, model: Model) -> Planned:
    """Without its weights, and with the open model's notes."""
    notes = [*model.graph.notes, *filter(None, [planned.caution])]
    return replace(planned, network=replace(planned.network, constants={}, notes=notes))


def anchor_sizes(anchor: Planned, graph: Graph, axes: Scope) -> dict[str, int]:
    """The values of the open graph's axes in a plan at a fixed size. One that depends on the data was a guess there,
    which only its layers tell."""
    pairs = [(shape, anchor.network.inputs[name].shape) for name, shape in graph.input_shapes.items()]
    if axes.read:
        fixed = {(layer.name, layer.problem.op): layer.problem.result for layer in anchor.network.layers}
        results = ((node.problem.result, fixed.get((node.label or node.name, node.op), ())) for node in graph.nodes)
        pairs += [(shape, own) for shape, own in results if len(shape) == len(own)]
    return axes.typical | axes_of([shape for shape, _ in pairs], [own for _, own in pairs])


def make_largest_typical(anchors: Sequence[Planned], model: Model, axes: Scope) -> None:
    """If the guards allow it."""
    names = model.graph.input_shapes
    largest = max(anchors, key=lambda anchor: volume({name: anchor.network.inputs[name].shape for name in names}))
    values = anchor_sizes(largest, model.graph, axes)
    if all(at(guard, values) >= 0 for guard in axes.guards):
        axes.typical = values
