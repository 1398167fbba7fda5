"""One of Dynamo's graphs, with a session for each size and each set of weights that it is called with."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from autotune.compiling.results import Results, bases_of, output_name, results_from
from autotune.compiling.watch import Watch, address_of
from autotune.errors import InputError, warn
from autotune.graph import Graph
from autotune.locks import ForkSafeLock, delays_forks
from autotune.models.pytorch.exporting import export, exported_of
from autotune.models.pytorch.inference import Inferred, blank_like, infer
from autotune.models.pytorch.reader import graph_of
from autotune.models.pytorch.trace import Ref, Trace
from autotune.recent import Recent
from autotune.runtime.load import load

KEPT = 64  # sessions: the blocks of one model may share a graph, each with its own weights
PATIENCE = 3  # calls in a row with changed weights, after which they are packed again only once they rest

Run = Callable[[Sequence[Any]], Any]


@dataclass(slots=True)
class _Entry:
    watch: Watch
    run: Run | None
    changes: int
    owners: Sequence[weakref.ref[Any]]


class CompiledGraph:
    """Nothing is built before the first call, when sizes are known even in a graph with dynamic shapes."""

    def __init__(
        self,
        module: Any,
        examples: Sequence[Any],
        weights: Sequence[int],
        settings: Mapping[str, Any],
        tuning: Mapping[str, Any] | None,
        most_sizes: int,
        samples: int,
    ) -> None:
        """A tune waits for `samples` calls at its size, which torch runs."""
        self._module, self._weights, self._settings, self._tuning = module, weights, settings, tuning
        self._tensors = [index for index, x in enumerate(examples) if isinstance(x, torch.Tensor)]
        self._inputs = [index for index in self._tensors if index not in weights]
        self._numbers = [index for index in range(len(examples)) if index not in self._tensors]
        self._traces: dict[Any, Trace | None] = {}
        """By size; None where torch runs the graph."""
        self._entries = Recent[_Entry](KEPT)
        self._most_sizes, self._tuned, self._lock = most_sizes, set[Any](), ForkSafeLock()
        self._wanted, self._calls = samples * (tuning is not None), dict[Any, list[list[Any]]]()

    def __call__(self, *args: Any) -> Any:
        size = (*[(args[i].shape, args[i].stride()) for i in self._inputs], *[args[i] for i in self._numbers])
        weights = list(map(args.__getitem__, self._weights))
        with self._lock:
            run = self._run_for(size, weights, args) if self._traces.get(size, True) else None
        return run(args) if run else self._module.forward(*args)

    def _run_for(self, size: Any, weights: Sequence[Any], args: Sequence[Any]) -> Run | None:
        entry = self._entries.get(key := (size, *map(address_of, weights)))
        if entry and not entry.watch.sees_change(weights):
            entry.run, entry.changes = entry.run or self._build(size, args), 0
            return entry.run
        if size not in self._traces and len(self._traces) >= self._most_sizes:
            warn(f"a graph has plans for {self._most_sizes} sizes, so others run in torch; raise the option sizes")
            return None
        if self._wanted and size not in self._tuned:
            if size not in self._calls and len(self._calls) >= self._most_sizes:
                del self._calls[min(self._calls, key=lambda other: len(self._calls[other]))]
            calls = self._calls.setdefault(size, [])
            calls.append([args[index].numpy(force=True).copy() for index in self._inputs])
            if len(calls) < self._wanted:
                return None
        changes = entry.changes + 1 if entry else 0
        self._entries.drop(key)
        run = self._build(size, args) if changes <= PATIENCE else None
        # Packed weights go with their module, or when it is given new memory.
        owners = [weakref.ref(weight.untyped_storage(), lambda _: self._entries.drop(key)) for weight in weights[:1]]
        self._entries.put(key, _Entry(Watch(weights), run, changes, owners))
        return run

    @delays_forks
    def _build(self, size: Any, args: Sequence[Any]) -> Run | None:
        try:
            inferred, examples = self._infer(size, args)
            bases, trace = bases_of(examples, inferred.results), inferred.trace
            made = [y if isinstance(y, Ref) and i not in (bases or ()) else None for i, y in enumerate(trace.outputs)]
            sizes = [args[index].numel() for index in self._inputs]
            # A session neither writes to its inputs nor does without them.
            if bases is None or inferred.writes_to_input or not any(made) or not min(sizes, default=0):
                self._traces[size] = None
                return None
            names = list(map(output_name, range(len(made))))
            graph = graph_of("compiled graph", replace(inferred, trace=replace(trace, outputs=tuple(made))), names)
        except InputError as error:
            warn(f"a graph runs in torch, since {error}")
            self._traces[size] = None
            return None
        if self._tuning is not None and size not in self._tuned:
            self._tune(graph, self._calls.pop(size, []))
            self._tuned.add(size)
        return self._runner(graph, results_from(inferred.results, bases))

    def _tune(self, graph: Graph, calls: Sequence[Sequence[Any]]) -> None:
        """A repeated input is one sample, and one with an infinity or a NaN is none."""
        from autotune.tuning.api import tune
        from autotune.tuning.samples import sample_cautions

        finite = (arrays for arrays in calls if all(np.isfinite(x).all() for x in arrays))
        distinct = {b"".join(x.tobytes() for x in arrays): arrays for arrays in finite}
        samples = [dict(zip(graph.inputs, arrays, strict=True)) for arrays in distinct.values()]
        for caution in sample_cautions(self._settings.get("precision", "fp32"), len(samples), "the option samples"):
            warn(caution)
        shapes = graph.input_shapes if samples else None
        tune(graph, input_shapes=shapes, inputs=samples, **self._settings, **self._tuning or {})

    def _infer(self, size: Any, args: Sequence[Any]) -> tuple[Inferred, list[Any]]:
        """With the example of each argument that is a tensor."""

        def of_tensors(*tensors: Any) -> Any:
            given = dict(zip(self._tensors, tensors, strict=True))
            return self._module.forward(*(given.get(index, value) for index, value in enumerate(args)))

        if not (trace := self._traces.get(size)):
            program = export(of_tensors, [blank_like(args[index]) for index in self._tensors], {})
            trace = self._traces[size] = exported_of(program, "compiled graph").trace
        names = dict(zip(self._tensors, trace.inputs, strict=True))
        constants = {**trace.constants, **{names[index]: args[index] for index in self._weights}}
        bound = replace(trace, inputs=tuple(names[index] for index in self._inputs), constants=constants)
        inferred = infer(bound, [args[index] for index in self._inputs])
        return inferred, [inferred.original[names[index]] if index in names else None for index in range(len(args))]

    def _runner(self, graph: Graph, results: Results) -> Run:
        session, inputs = load(graph, **self._settings), list(zip(graph.inputs, self._inputs, strict=True))

        def run(args: Sequence[Any]) -> Any:
            arrays = {name: args[index].numpy(force=True) for name, index in inputs}
            try:
                return results(session.run(arrays), args)
            except InputError:  # such as an index out of range, for which torch has an error of its own
                return self._module.forward(*args)

        return run
