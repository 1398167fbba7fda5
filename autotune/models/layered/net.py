"""The wiring of a file's layers, less the detection head and whatever no output needs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from autotune.errors import InputError
from autotune.graph.cut import outputs_to_read
from autotune.memo import cached_property
from autotune.models.layered.layer import Layer
from autotune.models.wiring import listed, needed, printable, quoted


@dataclass(frozen=True)
class Net:
    name: str
    layers: Sequence[Layer]
    outputs: Sequence[str]
    notes: Sequence[str] = ()

    @cached_property
    def readers(self) -> defaultdict[str, list[Layer]]:
        readers = defaultdict(list)
        for layer in self.layers:
            for blob in layer.inputs:
                readers[blob].append(layer)
        return readers


def missing_blob(layer: Layer, blob: str) -> InputError:
    return InputError(f"layer {quoted(layer.name)} reads blob {quoted(blob)}, which no layer makes; correct the name")


def without_head(net: Net, heads: Collection[str], anchors: Collection[str]) -> Net:
    """Cut off layers of the `heads` kinds with all that follows them, and make outputs of the blobs that fed them.

    The `anchors` are heads too, but only look at the sizes of their inputs, which are therefore not outputs.
    """
    lost: set[str] = set()
    cut: list[Layer] = []
    feeding: list[str] = []
    for layer in net.layers:
        if layer.kind in heads or layer.kind in anchors or lost.intersection(layer.inputs):
            cut.append(layer)
            feeding += [blob for blob in layer.inputs if blob not in lost and layer.kind not in anchors]
            lost.update(layer.outputs)
    if not cut:
        return net
    outputs = list(dict.fromkeys([*(blob for blob in net.outputs if blob not in lost), *feeding]))
    if not outputs:
        raise InputError("nothing is left of the model once its detection head is cut off; give the whole model")
    by_kind = defaultdict(list)
    for layer in cut:
        by_kind[printable(layer.kind)].append(quoted(layer.name))
    named = "; ".join(f"{kind} {listed(names)}" for kind, names in by_kind.items())
    note = f"The detection head is cut off ({named}), so the outputs are {listed(map(quoted, outputs))}"
    gone = {layer.index for layer in cut}
    return Net(net.name, [layer for layer in net.layers if layer.index not in gone], outputs, [*net.notes, note])


def ending_at(net: Net, wanted: Sequence[str]) -> Net:
    made = {blob for layer in net.layers for blob in layer.outputs}
    return pruned(replace(net, outputs=outputs_to_read(wanted, made, net.outputs))) if wanted else net


def pruned(net: Net) -> Net:
    return replace(net, layers=needed(net.layers, net.outputs))
