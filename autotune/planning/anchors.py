"""Finds the sizes at which a cache has tuned a model, from the outlines that it holds."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile

from autotune.cache import Contents
from autotune.errors import InputError
from autotune.graph import Graph
from autotune.graph.outline import from_outline
from autotune.models.axes import fits
from autotune.ops import Shape
from autotune.ops.dims import are_fixed
from autotune.ops.operators.uniform import SEED
from autotune.planning.model import Model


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
