"""The wiring of a file's layers: an order that can run, less the detection head and whatever no output needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from autotune.errors import InputError
from autotune.graph.cut import outputs_to_read
from autotune.memo import cached_property
from autotune.models.layered.layer import Layer, printable, quoted

_MOST_NAMED = 6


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


def in_order(layers: Sequence[Layer], inputs: Collection[str]) -> list[Layer]:
    """The layers with each after those that it reads from. That is the file's own order unless someone edited it."""
    makers: dict[str, int] = {}
    for position, layer in enumerate(layers):
        for blob in layer.outputs:
            if blob in makers or blob in inputs:
                raise InputError(f"layer {quoted(layer.name)} makes blob {quoted(blob)} a second time; rename one")
            makers[blob] = position
    needs = {at: [makers[blob] for blob in layer.inputs if blob in makers] for at, layer in enumerate(layers)}
    if all(maker < position for position, earlier in needs.items() for maker in earlier):
        return list(layers)
    try:
        return [layers[position] for position in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        names = listed(quoted(layers[position].name) for position in error.args[1][1:])
        raise InputError(f"the graph has a cycle through the layers {names}; correct their input blobs") from None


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
    return pruned(Net(net.name, net.layers, outputs_to_read(wanted, made, net.outputs), net.notes)) if wanted else net


def pruned(net: Net) -> Net:
    needed, kept = set(net.outputs), []
    for layer in reversed(net.layers):
        if needed.intersection(layer.outputs):
            needed.update(layer.inputs)
            kept.append(layer)
    return Net(net.name, kept[::-1], net.outputs, net.notes)


def listed(names: Iterable[str]) -> str:
    names = list(names)
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
