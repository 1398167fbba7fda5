"""A simplified graph, and its network under each choice of the optional fusions."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.device import digest
from autotune.backends.machine import Machine
from autotune.cache import ModelKey, StoredPlan
from autotune.graph import Graph
from autotune.graph.formats import with_formats
from autotune.graph.layers import Network
from autotune.graph.lowering import lower
from autotune.graph.rewrites import (
    ATTENTION,
    IN_BANDS,
    LAYER_BY_LAYER,
    ROTARY,
    SIBLINGS,
    fuse,
    simplify,
)
from autotune.graph.sites import ENDS, LATER_KINDS, Chooser, Fusions, kind_of
from autotune.memo import cached_property
from autotune.ops import Shape
from autotune.ops.dims import Sizes
from autotune.selection.plan_keys import plan_key


def _interface(graph: Graph) -> dict[str, Any]:
    """What rewrites neither read nor keep."""
    return {"types": graph.types, "notes": graph.notes, "head": graph.head, "states": graph.states}


class Model:
    at_size: "Callable[[Mapping[str, Shape]], Model] | None" = None
    """Reads the same model at other sizes."""
    has_weights = True
    """False where others stand in for them."""
    usual_forms = (Fusions((SIBLINGS,)), Fusions((*IN_BANDS, SIBLINGS)), Fusions.of((*IN_BANDS, ENDS, SIBLINGS), {}))

    def __init__(self, graph: Graph, *, simplified: bool = False) -> None:
        self.graph = graph if simplified else replace(simplify(graph), open_axes=graph.open_axes, **_interface(graph))
        self._networks: dict[Fusions, Network] = {}

    @cached_property
    def digest(self) -> str:
        """Equal for models that differ only in their weights and names."""
        graph = self.graph
        numbers = {name: i for i, name in enumerate((*graph.inputs, *(node.name for node in graph.nodes)))}
        nodes = [(node.problem.text, [numbers.get(tensor) for tensor in node.inputs]) for node in graph.nodes]
        return digest(nodes, list(graph.input_shapes.values()), [numbers.get(t) for t in graph.outputs.values()])

    @cached_property
    def checksum(self) -> str:
        """Of its weights, which a claim of accuracy rests on."""
        names = dict.fromkeys(tensor for node in self.graph.nodes for tensor in node.inputs)
        arrays = (self.graph.constants[name] for name in names if name in self.graph.constants)
        # In the order of their axes, however they lie in memory.
        return digest([zlib.crc32(np.ravel(values).view(np.uint8).data) for values in arrays])

    def has_weights_of(self, stored: StoredPlan) -> bool:
        """Whether that plan holds for this model: one in fp32 holds for any weights."""
        return not stored.weights or not self.has_weights or stored.weights == self.checksum

    def network(self, fusions: Fusions | None = None) -> Network:
        """By default with every site fused."""
        if (fusions := fusions or Fusions()) not in self._networks:
            if fusions.formats:
                return with_formats(self.network(fusions.wide), fusions.formats)
            network = lower(fuse(self.graph, chooser := Chooser(fusions)))
            self._networks[fusions] = replace(network, fusions=chooser.chosen, **_interface(self.graph))
        return self._networks[fusions]

    def fusions_of(self, stored: StoredPlan) -> Fusions:
        """With each kind of site declined that the plan is too old to know."""
        fusions = fusions_of(stored)
        known = set(map(kind_of, stored.fusions))
        for kind in LATER_KINDS:
            if kind not in known and any(kind_of(site.id) == kind for site in self.network(fusions.wide).fusions):
                fusions = Fusions.of({*fusions.declined, kind}, stored.fusions)
        return fusions

    def at(self, sizes: Sizes) -> "Model":
        """Of one with open sizes, as `Graph.at` has it."""
        return Model(self.graph.at(sizes), simplified=True)

    def give_up_weights(self, network: Network) -> None:
        """Leaves them to this network alone. The model cannot be planned again."""
        for constants in (self.graph.constants, *(other.constants for other in self._networks.values())):
            if constants is not network.constants:
                constants.clear()

    @property
    def layer_by_layer(self) -> Network:
        return self.network(LAYER_BY_LAYER)

    def key(self, machine: Machine, side: str) -> ModelKey:
        return plan_key(self.digest, machine, side)


def fusions_of(stored: StoredPlan) -> Fusions:
    """A plan from before attention was a site has its parts, and their kernels may be all that a bundle holds."""
    families = {layer.family.partition("/")[2] for layer in stored.layers}
    has_parts = "softmax" in families and not families.isdisjoint(("packing", "batched"))
    is_earlier = has_parts and {ATTENTION, ROTARY}.isdisjoint(map(kind_of, stored.fusions))
    return Fusions.of({*stored.declined, *(ATTENTION, ROTARY) * is_earlier}, stored.fusions)
