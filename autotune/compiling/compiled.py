"""One of Dynamo's graphs, with its plans for each set of weights that it is called with."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotune.compiling.arguments import Arguments
from autotune.compiling.reading import GraphReader, NotForUsError
from autotune.compiling.report import GraphRecord, PlanRecord
from autotune.compiling.results import Results, as_cache
from autotune.compiling.watch import Watch
from autotune.errors import InputError, warn
from autotune.graph import Graph
from autotune.locks import ForkSafeLock, delays_forks
from autotune.models.pytorch.regions import address_of
from autotune.ops import Array
from autotune.ops.dims import FixedSizeError
from autotune.planning.coverage import Coverage, coverage_of
from autotune.planning.model_source import Reading
from autotune.recent import Recent
from autotune.runtime.load import load
from autotune.runtime.runner import Runner
from autotune.runtime.varying import read_again_note

KEPT = 64  # sets of weights: the blocks of one model may share a graph, each with its own
PATIENCE = 3  # calls in a row with changed weights, after which they are packed again only once they rest


@dataclass(frozen=True)
class Options:
    settings: Mapping[str, Any]
    """For `load` and `tune`."""
    tuning: Mapping[str, Any] | None
    most_plans: int
    samples: int
    """How many calls at its size a tune waits for."""
    grows_caches: bool


@dataclass(frozen=True)
class _Plan:
    numbers: Any
    size: Any
    """None if it has open ones."""
    runner: Runner
    results: Results
    record: PlanRecord


@dataclass(slots=True)
class _Entry:
    watch: Watch
    changes: int
    owners: Sequence[weakref.ref[Any]]
    plans: list[_Plan] = field(default_factory=list)


class _InTorchError(Exception):
    """Torch has to run this call, for this reason."""


class CompiledGraph:
    """Nothing is built before the first call. If Dynamo left sizes open, that call's plan serves the others too, as
    far as its guards go."""

    def __init__(self, module: Any, examples: Sequence[Any], options: Options, record: GraphRecord) -> None:
        self._module, self._options, self._record = module, options, record
        self._arguments = Arguments(module.graph, examples)
        self._reader, self._is_open = GraphReader(module, self._arguments), any(self._arguments.open_axes)
        self._entries, self._lock = Recent[_Entry](KEPT), ForkSafeLock()
        self._refused: dict[Any, str] = {}
        """Why torch runs a size, or under None all of them."""
        self._tuned, self._calls = set[Any](), dict[Any, list[list[Array]]]()

    def __call__(self, *args: Any) -> Any:
        try:
            return self._run(args)
        except _InTorchError as reason:
            self._record.in_torch[str(reason)] += 1
        return self._module.forward(*args)

    def _run(self, args: Sequence[Any]) -> Any:
        numbers, size = self._arguments.numbers(args), self._arguments.size(args)
        if self._refused and (reason := self._refused.get(None) or self._refused.get((numbers, size))):
            raise _InTorchError(reason)
        with self._lock:
            entry = self._entry_for(list(map(args.__getitem__, self._arguments.weights)))
        tried = 0
        while True:
            if tried == len(entry.plans):
                with self._lock:
                    if tried == len(entry.plans):  # or another thread has made one
                        entry.plans.append(self._new_plan(len(entry.plans), (numbers, size), args))
            plan, tried = entry.plans[tried], tried + 1
            if plan.numbers == numbers and plan.size in (None, size) and (made := self._by(plan, args)) is not None:
                self._record.plans[plan.record] += 1
                return made

    def _inputs(self, args: Sequence[Any], *, as_caches: bool = False) -> list[Array]:
        tensors = map(args.__getitem__, self._arguments.inputs)
        return [as_cache(x) if as_caches else x.numpy(force=True) for x in tensors] + self._arguments.counts(args)

    def _by(self, plan: _Plan, args: Sequence[Any]) -> Any:
        """None if it does not serve them."""
        inputs = self._inputs(args, as_caches=self._options.grows_caches and not plan.results.has_views)
        sizes = plan.results.sizes(inputs)
        try:
            outputs = plan.runner.run(inputs) if plan.size is not None or plan.results.fit(args, sizes) else None
        except InputError as error:  # such as an index out of range, for which torch has an error of its own
            raise _InTorchError("an input was refused") from error
        return None if outputs is None else plan.results(outputs, args, sizes)

    def _entry_for(self, weights: Sequence[Any]) -> _Entry:
        """Its plans may read the weights where they are, since it serves only those at these addresses."""
        entry = self._entries.get(key := tuple(map(address_of, weights)))
        if entry and not entry.watch.sees_change(weights):
            entry.changes = 0
            return entry
        # Packed weights go with their module, or when it is given new memory.
        owners = [weakref.ref(weight.untyped_storage(), lambda _: self._entries.drop(key)) for weight in weights[:1]]
        entry = self._entries.put(key, _Entry(Watch(weights), entry.changes + 1 if entry else 0, owners))
        if entry.changes > PATIENCE:
            raise _InTorchError("its weights change at every call")
        return entry

    @delays_forks
    def _new_plan(self, count: int, key: Any, args: Sequence[Any]) -> _Plan:
        """One that serves this call."""
        if count + len(self._refused) >= (most := self._options.most_plans):
            if not count:
                raise _InTorchError(next(reversed(self._refused.values())))
            warn(reason := f"a graph has plans for {most} sizes, so others run in torch; raise the option sizes")
            raise _InTorchError(reason)
        self._wait_for_samples(key, args)
        return (self._is_open and self._open_plan(key, args)) or self._plan(key, args, *self._read(key, args))

    def _open_plan(self, key: Any, args: Sequence[Any]) -> _Plan | None:
        try:
            try:
                read = self._reader.read(args, is_open=True)
            except (NotForUsError, InputError):  # a reading at this size says why
                return None
            plan = self._plan(key, args, *read)
            return plan if plan.runner.serves([x.shape for x in self._inputs(args)]) else None
        except FixedSizeError as cause:
            self._is_open = False
            self._record.notes.append(note := read_again_note("a graph", cause))
            warn(note)
        return None

    def _read(self, key: Any, args: Sequence[Any]) -> tuple[Reading, Results]:
        """At the call's size."""
        try:
            return self._reader.read(args, is_open=False)
        except NotForUsError as error:
            self._refused[None] = reason = str(error)
        except InputError as error:
            self._refused[key] = reason = str(error)
            warn(f"a graph runs in torch, since {error}")
        raise _InTorchError(reason)

    def _plan(self, key: Any, args: Sequence[Any], reading: Reading, results: Results) -> _Plan:
        shapes, inputs = reading.graph.input_shapes, self._inputs(args)
        if reading.axes and not results.fit(args, results.sizes(inputs)):
            raise FixedSizeError("it returns a view of an input that has gaps")
        if self._options.tuning is not None and key not in self._tuned:
            given = {name: x.shape for name, x in zip(shapes, inputs, strict=True)}
            self._tune(reading.read(given), self._calls.pop(key, []))
            self._tuned.add(key)
        coverage: Coverage = {}
        reading.on_plan = lambda *planned: coverage.update(coverage_of(*planned))
        session = load(reading, **self._options.settings)
        record = PlanRecord.of(session, self._arguments.names, list(shapes.values()), coverage)
        return _Plan(key[0], None if reading.axes else key[1], session._runner, results, record)

    def _wait_for_samples(self, key: Any, args: Sequence[Any]) -> None:
        if self._options.samples and self._options.tuning is not None and key not in self._tuned:
            if key not in self._calls and len(self._calls) >= self._options.most_plans:
                del self._calls[min(self._calls, key=lambda other: len(self._calls[other]))]
            calls = self._calls.setdefault(key, [])
            calls.append([x.copy() for x in self._inputs(args)])
            if len(calls) < self._options.samples:
                raise _InTorchError("a tune waits for its samples")

    def _tune(self, graph: Graph, calls: Sequence[Sequence[Any]]) -> None:
        """A repeated input is one sample, and one with an infinity or a NaN is none."""
        from autotune.tuning.api import tune
        from autotune.tuning.samples import sample_cautions

        settings = self._options.settings
        finite = (arrays for arrays in calls if all(np.isfinite(x).all() for x in arrays))
        distinct = {b"".join(x.tobytes() for x in arrays): arrays for arrays in finite}
        samples = [dict(zip(graph.inputs, arrays, strict=True)) for arrays in distinct.values()]
        for caution in sample_cautions(settings.get("precision", "fp32"), len(samples), "the option samples"):
            warn(caution)
        shapes = graph.input_shapes if samples else None
        if tune(graph, input_shapes=shapes, inputs=samples, **settings, **self._options.tuning or {}).unfinished:
            warn(f"the budget ended before {graph.name} was checked, so it is not tuned; give a larger one")
