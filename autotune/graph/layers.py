"""A graph as it runs: layers that read and write views of buffers."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field, replace

from autotune.graph.graph import Cache
from autotune.graph.sites import Site, site_id
from autotune.graph.view import View
from autotune.memo import cached_property
from autotune.ops import Array, Problem
from autotune.ops.dims import Scope, most
from autotune.ops.dtypes import FP32, DType
from autotune.ops.fallback import Head

CARRIED = "carried:"
"""Begins the name of a buffer that a loop writes again. Its first layer writes its last row, which gives its size."""


@dataclass(frozen=True)
class Layer:
    name: str
    problem: Problem
    operands: tuple[View, ...]
    result: View
    sources: tuple[int | str, ...] = ()
    """What it reads: earlier layers by index, and the model's inputs by name."""

    def stored_as(self, dtype: DType, buffers: Container[str], *, weights: bool) -> "Layer":
        """With these buffers of fp32, and perhaps its weights, in a narrower float. Biases and the like stay."""
        first = self.problem.weights[:1] if weights else ()
        *operands, result = (
            replace(view, dtype=dtype) if view.dtype is FP32 and (view.buffer in buffers or index in first) else view
            for index, view in enumerate((*self.operands, self.result))
        )
        return replace(self, operands=tuple(operands), result=result)


@dataclass(frozen=True)
class Network:
    name: str
    layers: tuple[Layer, ...]
    inputs: dict[str, View]
    outputs: dict[str, View]
    constants: dict[str, Array]
    """By buffer. Each is contiguous or is made so when it is used."""
    types: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    head: Head | None = None
    """These three as in the graph."""
    fusions: dict[Site, str] = field(default_factory=dict)
    """The sites that the optional fusions offered, each with the alternative that it took."""
    caches: tuple[Cache, ...] = ()
    axes: Scope | None = None
    """Of its open sizes."""
    states: dict[str, list[float]] = field(default_factory=dict)
    """As in the graph."""

    @cached_property
    def buffer_sizes(self) -> dict[str, int]:
        """The bytes in each buffer that is not a constant."""
        sizes: dict[str, int] = {}
        for view in (*self.inputs.values(), *self.outputs.values(), *(layer.result for layer in self.layers)):
            if not (view.buffer.startswith(CARRIED) and view.buffer in sizes):
                sizes[view.buffer] = most(sizes.get(view.buffer, 0), view.end * view.dtype.bytes)
        return sizes

    @cached_property
    def distinct(self) -> dict[Problem, list[int]]:
        """Each problem, with the indices of the layers that pose it."""
        indices: dict[Problem, list[int]] = {}
        for index, layer in enumerate(self.layers):
            indices.setdefault(layer.problem, []).append(index)
        return indices

    @cached_property
    def readers(self) -> dict[int | str, list[int]]:
        """The layers that read each input and each layer."""
        found: dict[int | str, list[int]] = {source: [] for source in (*self.inputs, *range(len(self.layers)))}
        for index, layer in enumerate(self.layers):
            for source in layer.sources:
                found[source].append(index)
        return found

    @cached_property
    def kernel_sites(self) -> list[str]:
        """The id of each layer as a site, whose alternatives are the kernels that can run it. Its subgraph is the
        layer, those that it reads and those that read it."""
        texts = [layer.problem.text for layer in self.layers]
        counts, sites = Counter[str](), []
        for index, layer in enumerate(self.layers):
            makers = sorted(texts[source] for source in layer.sources if isinstance(source, int))
            subgraph = str((texts[index], makers, sorted(texts[reader] for reader in self.readers[index])))
            sites.append(site_id("kernel", subgraph, counts[subgraph]))
            counts[subgraph] += 1
        return sites

    @property
    def has_formats(self) -> bool:
        return any(layer.problem.arithmetic for layer in self.layers)

    @cached_property
    def output_layers(self) -> list[int]:
        buffers = {view.buffer for view in self.outputs.values()}
        return [index for index, layer in enumerate(self.layers) if layer.result.buffer in buffers]

    def made_by(self, source: int | str) -> View:
        return self.inputs[source] if isinstance(source, str) else self.layers[source].result


def lone_layer(problem: Problem) -> Layer:
    """The problem on buffers of its own, stored as its layout says."""
    first, result = problem.orders
    weights = problem.weights
    operands = []
    for index, (shape, dtype) in enumerate(zip(problem.operands, problem.operand_types, strict=True)):
        own = index < len(problem.own_operands)
        order = first if own and len(shape) == len(first) else None if own else result
        operands.append(View.dense(f"operand{index}", shape, None if index in weights else order, dtype=dtype))
    return Layer(
        problem.op, problem, tuple(operands), View.dense("result", problem.result, result, dtype=problem.result_type)
    )
