"""The fixed sizes at which a model with open ones is tuned."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.graph.editor import pruned
from autotune.models import read_model, read_open
from autotune.models.axes import OpenShapes
from autotune.models.ranges import axis_values
from autotune.ops.dims import FixedSizeError
from autotune.ops.problem import FAULT, SIZE


def with_axes(model: Any, input_shapes: Any, axes: Any, outputs: Sequence[str] | None = None) -> Any:
    """`input_shapes`, or those that `axes` stand for.

    An axis that is not given is what the others make it, or as near 1 as the model takes."""
    if axes is None:
        return input_shapes
    if input_shapes:
        raise InputError("sizes are given both by axis and by input; keep either --axis or --input-shape")
    sizes = []
    for values in axis_values(axes):
        with suppress(FixedSizeError):
            read_open(model, scope := OpenShapes(values=values, usual=1), outputs)
        if not scope.typical:
            raise InputError("this model has no axes that are open by name; give its sizes with --input-shape")
        sizes.append(scope.typical_shapes)
    return {name: [size[name] for size in sizes] for name in sizes[0]}


def read_to_tune(model: Any, shapes: Any, outputs: Sequence[str] | None = None) -> Graph:
    """As `read_model`, but where a size depends on the data, with a typical one in place of the model's head, so that
    the layers after it are tuned too. Such a graph does the model's work, and does not give its answers."""
    graph = read_model(model, shapes, outputs)
    with suppress(FixedSizeError):
        fixed = dict.fromkeys(graph.inputs, ())
        if (
            graph.head
            and not (whole := read_open(model, axes := OpenShapes(graph.input_shapes, open_axes=fixed), outputs)).head
        ):
            named = {name: tensor for name, tensor in whole.outputs.items() if not name.startswith((FAULT, SIZE))}
            sized = pruned(replace(whole.at(axes.typical), outputs=named))
            return replace(sized, types=whole.types, notes=whole.notes, states=whole.states, open_axes=graph.open_axes)
    return graph
