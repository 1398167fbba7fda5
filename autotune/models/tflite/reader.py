"""From a `.tflite` file to a graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models.axes import OpenShapes
from autotune.models.layered.net import Net, ending_at, pruned, without_head
from autotune.models.sizes import InputShapes, declared_open, resolve_shapes
from autotune.models.tflite.file import Subgraph, TfliteFile
from autotune.models.tflite.states import NEXT, with_states_outside
from autotune.models.tflite.tensors import QUANTISED, Tensor
from autotune.models.tflite.walk import TfliteWalk
from autotune.models.wiring import in_order, listed, quoted
from autotune.ops import Shape

_HEADS = ("custom:TFLite_Detection_PostProcess",)


def read_tflite(path: Path, input_shapes: InputShapes | OpenShapes | None = None, wanted: Sequence[str] = ()) -> Graph:
    file = TfliteFile(path)
    own = file.subgraph(0)
    main, notes = with_states_outside(file, own)
    net = pruned(without_head(ending_at(_wired(file, main), wanted), _HEADS, ()))
    if file.signature_count > 1:
        notes.append(f"The file has {file.signature_count} signatures, and only its first subgraph is read")
    if any(file.tensors[name].is_variable for layer in net.layers for name in layer.inputs if name):
        notes.append("Each run starts the LSTMs' states at zero, as LiteRT does after `reset_all_variables`")
    notes += _scales(file.tensors[name] for name in (*own.inputs, *net.outputs) if not name.endswith(NEXT))
    declared = {name: file.tensors[name].declared for name in main.inputs}

    def read(shapes: dict[str, Shape], axes: OpenShapes | None = None) -> Graph:
        graph = TfliteWalk(file, net, shapes, axes).run()
        graph.notes += notes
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


def _wired(file: TfliteFile, main: Subgraph) -> Net:
    if not main.inputs:
        raise InputError(f"{str(file.path)!r} has no inputs; convert it with at least one")
    stored = {name for name, tensor in file.tensors.items() if tensor.data is not None}
    if empty := next((name for name in main.inputs if 0 in (file.tensors[name].declared or ())), None):
        raise file.tensors[empty].fault("is an input with no values")
    made = {name for layer in main.operators for name in layer.outputs}
    for name in (*main.inputs, *made):  # some converters leave the values of a trial run there
        if name in stored:
            file.tensors[name] = replace(file.tensors[name], data=None)
    known = {"", *main.inputs, *made, *stored}
    for layer in main.operators:
        if "" in layer.outputs:
            raise layer.malformed("one of its outputs is no tensor")
        for place, name in enumerate(layer.inputs):
            if name not in known and not (file.tensors[name].is_variable and place):
                raise layer.malformed(f"it reads {quoted(name)}, which has no values and which no layer makes")
    for name in (name for name in main.outputs if name not in known):
        raise file.tensors[name].fault("is an output that no layer makes")
    ordered = in_order(main.operators, set(main.inputs))
    return Net(file.path.stem, [replace(layer, index=place) for place, layer in enumerate(ordered)], main.outputs)
