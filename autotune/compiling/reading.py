"""Reads one of Dynamo's graphs as one of ours, for the weights and the sizes of a call."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from autotune.compiling.arguments import Arguments
from autotune.compiling.results import Results, bases_of, output_name
from autotune.graph import Graph
from autotune.models.axes import OpenShapes
from autotune.models.pytorch.exporting import export, holds_for
from autotune.models.pytorch.inference import Inferred, blank_like, infer, memories_of
from autotune.models.pytorch.reader import graph_of
from autotune.models.pytorch.symbols import Symbols
from autotune.models.pytorch.trace import Exported
from autotune.ops import Shape
from autotune.ops.dims import FixedSizeError, typical
from autotune.planning.model_source import Reading
from autotune.planning.packings import Packings
from autotune.recent import Recent

KEPT_TRACES = 16
_NAME = "compiled graph"


class NotForUsError(Exception):
    """At any size, and for a reason that needs no warning."""


def _packings_of(weights: Sequence[Any]) -> Packings:
    """They go with the weights' memory, which is how the graphs of one model find them."""
    storages = [weight.untyped_storage() for weight in weights]
    packings = next((own.autotune_packings for own in storages if hasattr(own, "autotune_packings")), Packings())
    for storage in storages:
        storage.autotune_packings = packings
    return packings


class GraphReader:
    def __init__(self, module: Any, arguments: Arguments) -> None:
        self._module, self._arguments = module, arguments
        self._traces = Recent[Exported](KEPT_TRACES)
        """They hold no weights. An open one has itself in its key, in place of a size."""

    def read(self, args: Sequence[Any], *, is_open: bool) -> tuple[Reading, Results]:
        """The graph reads the weights where they are. Raises FixedSizeError if its sizes cannot be open."""
        exported, tensors = self._exported(args, is_open), self._arguments.tensors(args)
        given = {port.name: tuple(x.shape) for port, x in zip(exported.ports, tensors, strict=False)}
        axes = OpenShapes(given) if is_open else None
        lent = {memory for index in self._arguments.weights for memory in memories_of(args[index])}

        def read_at(shapes: Mapping[str, Shape], lent: Any = ()) -> tuple[Graph, Results]:
            if not holds_for(exported, [*shapes.values(), *(port.example for port in exported.ports[len(shapes) :])]):
                raise FixedSizeError("torch has traced it for other sizes")
            inferred = self._infer(exported, shapes, args)
            originals = [inferred.original[port.name] for port in exported.ports]
            examples = dict(zip(self._arguments.inputs, originals, strict=False))
            examples |= zip(self._arguments.weights, originals[len(shapes) :], strict=True)
            arguments = [examples.get(index) for index in range(len(args))]
            if inferred.writes_to_input:
                raise NotForUsError("it writes to its input")
            if (bases := bases_of(arguments, inferred.results)) is None:
                raise NotForUsError("its results share memory in a way that cannot be made again")
            results = Results(inferred, list(shapes.values()), arguments, bases)
            made = tuple(y if i in results.computed else None for i, y in enumerate(inferred.trace.outputs))
            if not any(made):
                raise NotForUsError("it computes nothing")
            inferred = replace(inferred, trace=replace(inferred.trace, outputs=made))
            return graph_of(_NAME, inferred, list(map(output_name, range(len(made)))), lent), results

        if axes:
            graph, results = axes.settle(lambda: read_at(axes.resolve(self._declared(given)), lent))
            graph.open_axes = axes.open_axes
        else:
            graph, results = read_at(given, lent)
        packings = _packings_of([args[index] for index in self._arguments.weights])
        return Reading(graph, axes, lambda shapes: read_at(shapes)[0], packings), results

    def _declared(self, shapes: Mapping[str, Shape]) -> dict[str, tuple[int | str, ...]]:
        """Inputs of one shape share their axes, as a decoder's caches do. Each would cost a reading to find so."""
        names, declared = dict[tuple[Shape, int], str](), {}
        for (name, shape), axes in zip(shapes.items(), self._arguments.open_axes, strict=True):
            for axis in axes:
                names.setdefault((shape, axis), f"n{len(names)}")
            declared[name] = tuple(names[shape, axis] if axis in axes else size for axis, size in enumerate(shape))
        return declared

    def _exported(self, args: Sequence[Any], is_open: bool) -> Exported:
        arguments = self._arguments
        tensors = [*arguments.tensors(args), *(args[index] for index in arguments.weights)]
        numbers, size = arguments.numbers(args), arguments.size(args)
        for key, known in self._traces.items():
            is_like = key == (numbers, known) or (key == (numbers, size) and not is_open)
            with suppress(FixedSizeError):
                if is_like and holds_for(known, [tuple(x.shape) for x in tensors]):
                    return known

        def of_tensors(*tensors: Any) -> Any:
            return self._module.forward(*arguments.with_tensors(args, tensors))

        exported = export(of_tensors, list(map(blank_like, tensors)), {}, arguments.open_axes if is_open else ())
        return self._traces.put((numbers, exported if is_open else size), exported)

    def _infer(self, exported: Exported, shapes: Mapping[str, Shape], args: Sequence[Any]) -> Inferred:
        trace, symbols = exported.trace, Symbols(shapes.values())
        weights = zip(trace.inputs[len(shapes) :], map(args.__getitem__, self._arguments.weights), strict=True)
        blanks = [
            symbols.blank(shape, x.dtype, x if tuple(map(typical, shape)) == x.shape else None)
            for shape, x in zip(shapes.values(), self._arguments.tensors(args), strict=True)
        ]
        return infer(
            replace(trace, inputs=tuple(shapes), constants={**trace.constants, **dict(weights)}), blanks, symbols
        )
