"""From a `.tflite` file to a graph."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.axes import OpenShapes
from autotune.models.layered.net import ending_at, pruned, without_head
from autotune.models.sizes import InputShapes, declared_open, resolve_shapes
from autotune.models.tflite.file import TfliteFile
from autotune.models.tflite.states import with_states_outside
from autotune.models.tflite.tensors import QUANTISED, Tensor
from autotune.models.tflite.walk import TfliteWalk
from autotune.models.tflite.wiring import wired
from autotune.models.wiring import listed, quoted
from autotune.ops import Shape
from autotune.ops.problem import NEXT

_HEADS = ("custom:TFLite_Detection_PostProcess",)


def read_tflite(path: Path, input_shapes: InputShapes | OpenShapes | None = None, wanted: Sequence[str] = ()) -> Graph:
    file = TfliteFile(path)
    own = file.subgraph(0)
    if not own.inputs:
        raise InputError(f"{str(path)!r} has no inputs; convert it with at least one")
    (main, states), notes = with_states_outside(file, own), []
    net = pruned(without_head(ending_at(wired(file, main), wanted), _HEADS, ()))
    if states:
        notes.append(f"A session carries {listed(map(quoted, states))} from each run to the next, until its `reset`")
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
    return read(resolve_shapes(declared, input_shapes))


def _scales(tensors: Iterable[Tensor]) -> list[str]:
    """The note that an application needs to make and to read quantised tensors."""
    meanings = [
        f"{quoted(x.name)} is (q - {x.zero_points[0]}) * {x.scales[0]!s}".replace("(q - -", "(q + ")
        for x in tensors
        if x.type in QUANTISED and x.scales is not None and x.zero_points is not None and x.scales[0]
    ]
    return [f"In real numbers, {listed(meanings)}"] if meanings else []
