"""From a `.tflite` file to a graph."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autotune.errors import InputError
from autotune.graph import Graph, editor
from autotune.models.axes import OpenShapes
from autotune.models.builder import DataSizeError
from autotune.models.layered.net import Net, ending_at, pruned
from autotune.models.sizes import InputShapes, declared_open, resolve_shapes
from autotune.models.tflite.file import TfliteFile
from autotune.models.tflite.head import LitertHead
from autotune.models.tflite.states import with_states_outside
from autotune.models.tflite.tensors import QUANTISED, Tensor
from autotune.models.tflite.walk import TfliteWalk
from autotune.models.tflite.wiring import wired
from autotune.models.wiring import listed, quoted
from autotune.ops import Shape
from autotune.ops.dims import FixedSizeError
from autotune.ops.problem import NEXT


def read_tflite(path: Path, input_shapes: InputShapes | OpenShapes | None = None, wanted: Sequence[str] = ()) -> Graph:
    file = TfliteFile(path)
    own = file.subgraph(0)
    if not own.inputs:
        raise InputError(f"{str(path)!r} has no inputs; convert it with at least one")
    if empty := next((name for name in own.inputs if 0 in (file.tensors[name].declared or ())), None):
        raise file.tensors[empty].fault("is an input with no values")
    (main, states), notes = with_states_outside(file, own), []
    net = pruned(ending_at(wired(file, main), wanted))
    notes += _carried(states)
    if file.signature_count > 1:
        notes.append(f"The file has {file.signature_count} signatures, and only its first subgraph is read")
    if any(file.tensors[name].is_variable for layer in net.layers for name in layer.inputs if name):
        notes.append("Each run starts the LSTMs' states at zero, as LiteRT does after `reset_all_variables`")
    notes += _scales(file.tensors[name] for name in (*own.inputs, *net.outputs) if not name.endswith(NEXT))
    declared = {name: file.tensors[name].declared for name in main.inputs}

    def read(shapes: dict[str, Shape], axes: OpenShapes | None = None) -> Graph:
        graph = TfliteWalk(file, net, shapes, axes).run()
        graph.notes += notes
        graph.states = states
        graph.open_axes = declared_open(declared, shapes)
        return graph

    if isinstance(input_shapes, OpenShapes):  # the file is parsed once, however often it is walked
        return input_shapes.settle(lambda: read(input_shapes.resolve(declared), input_shapes))
    shapes = resolve_shapes(declared, input_shapes)
    with suppress(DataSizeError):
        return read(shapes)
    axes = OpenShapes(shapes, open_axes=dict.fromkeys(shapes, ()))
    try:
        whole = axes.settle(lambda: read(axes.resolve(declared), axes))
    except FixedSizeError as cause:
        raise InputError(
            f"{net.name!r} computes sizes from its data, and {cause}; convert it with fixed ones"
        ) from None
    return _left_to_litert(file, net, whole.at(axes.typical), declared_open(declared, shapes))


def _left_to_litert(file: TfliteFile, net: Net, typical: Graph, open_axes: dict[str, tuple[int, ...]]) -> Graph:
    """It keeps the layers of a typical run, for `inspect` to list."""
    inputs, results = ({name: file.tensors[name].number for name in side} for side in (open_axes, net.outputs))
    outputs = {name: name for name in inputs} | {f"{name} (typical)": typical.outputs[name] for name in results}
    head = LitertHead(file.content, inputs, results, tuple(results))
    graph = editor.pruned(replace(typical, outputs=outputs, head=head))
    note = "The data decide some of its sizes or its path. These are the layers of a typical run"
    return replace(graph, types=typical.types, notes=[*typical.notes, note], open_axes=open_axes)


def _carried(states: Mapping[str, Sequence[float]]) -> list[str]:
    """The note that an exported library's caller needs to start a stream."""
    by_start = defaultdict(list)
    for name, (first, *others) in ((name, values) for name, values in states.items() if values):
        by_start["values that the file sets" if others else f"{first:g}"].append(quoted(name))
    starts = ", and ".join(f"{', '.join(names)} at {first}" for first, names in by_start.items())
    return [f"A session carries the model's variables from run to run. It starts {starts}"] * bool(states)


def _scales(tensors: Iterable[Tensor]) -> list[str]:
    """The note that an application needs to make and to read quantised tensors."""
    meanings = [
        f"{quoted(x.name)} is (q - {x.zero_points[0]}) * {x.scales[0]!s}".replace("(q - -", "(q + ")
        for x in tensors
        if x.type in QUANTISED and x.scales is not None and x.zero_points is not None and x.scales[0]
    ]
    return [f"In real numbers, {listed(meanings)}"] if meanings else []
