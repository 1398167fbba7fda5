"""Serves any size of a model's open axes.

The model is read again for each new size, since only its own file says how sizes follow from one another. What comes
of that is a small program. Sizes share their packed weights and one arena, and the least recently used programs go.
"""

import hashlib
import math
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise, product
from typing import Any

import numpy as np

from autotune.backends.cpu.compiler import BuildError, NoCompilerError
from autotune.errors import InputError
from autotune.families import Packed
from autotune.graph.layers import Network
from autotune.graph.outline import from_outline, to_outline
from autotune.locks import work_lock
from autotune.native.bound import Bound, Memory, Placer
from autotune.native.engine import Context
from autotune.native.memory import LINE, Heap
from autotune.native.program import Handoff, Program
from autotune.ops import Array, Shape
from autotune.planning.binding import flatten
from autotune.planning.open_plans import OpenPlanner
from autotune.planning.plan import Planned
from autotune.planning.planner import Model
from autotune.runtime.builder import Builder
from autotune.runtime.session import Finish, Shapes
from autotune.runtime.sources import Sources
from autotune.runtime.start import built

KEPT_BYTES = 48 << 20  # of programs, and of the constants that only one size reads
KEPT_BOUND = 4
PROBES = 8
KEPT_WITH_FALLBACK = 8  # each holds sessions of the other framework
STEP_BYTES = 1000

_Size = tuple[Shape, ...]


def _between(sizes: Sequence[Shapes], read: Callable[[Shapes], Model]) -> Iterator[Model]:
    """The model at sizes between the given ones, most of them odd: round numbers hide what else can change."""
    ordered = sorted(sizes, key=lambda shapes: sum(map(math.prod, shapes.values())))
    turns = -(-PROBES // (len(ordered) - 1))
    seen = {tuple(shapes.values()) for shapes in sizes}
    for (low, high), turn in list(product(pairwise(ordered), range(turns)))[:: 1 + len(ordered) // (PROBES + 1)]:
        for multiple in (1, 32):  # a network that halves its input may take no other
            share = (turn + 1) / (turns + 1)
            shapes = {
                name: tuple(_mixed(a, b, share, multiple) for a, b in zip(low[name], high[name], strict=True))
                for name in low
            }
            with suppress(InputError):
                if tuple(shapes.values()) not in seen:
                    seen.add(tuple(shapes.values()))
                    yield read(shapes)
                break


def _mixed(low: int, high: int, share: float, multiple: int) -> int:
    return low if low == high else max(round(low * (high / low) ** share / multiple), 1) * multiple


def open_forms(
    anchors: Sequence[Planned], models: Sequence[Model], read: Callable[[Shapes], Model]
) -> tuple[OpenPlanner, list[Planned]]:
    planner, sizes = OpenPlanner(anchors), [model.graph.input_shapes for model in models]
    probes = [*models, *map(_without_weights, _between(sizes, read) if len(models) > 1 else ())]
    return planner, planner.all_forms(probes)


def _without_weights(model: Model) -> Model:
    return Model(from_outline(to_outline(model.graph)), simplified=True)


@dataclass(frozen=True)
class _Prepared:
    placer: Placer
    program: Program
    constants: Sequence[Memory]
    head: Finish | None
    bytes: int


class _SharedPlacer(Placer):
    """One arena for all sizes. A small constant is by itself, so that it is freed with its size."""

    _arena: Array = np.empty(0, np.uint8)

    def arena(self, size: int) -> Array:
        if size > self._arena.size or not self._arena.size:
            self._arena = Heap().allocate(size + size // 4)
        return self._arena

    def place(self, values: Array, on_device: bool) -> Memory:
        if on_device or values.size >= 1 << 12:
            return super().place(values, on_device) if on_device else Heap(values.nbytes > 1 << 20).copy(values)
        memory = np.empty(values.nbytes + LINE, np.uint8)
        placed = np.ndarray(values.shape, values.dtype, memory, -memory.ctypes.data % LINE)
        placed[:] = values
        return placed


class Sizes:
    """Plans, builds and binds a model's sizes. Not for several threads at once."""

    def __init__(
        self,
        read: Callable[[Shapes], Model],
        tuned: Callable[[Model], Planned | None],
        decide: Callable[[Model], Planned],
        sizes: Sequence[Shapes],
        sources: Sources,
    ) -> None:
        self._read, self._tuned, self._decide, self._sizes, self._sources = read, tuned, decide, sizes, sources
        self._planner: OpenPlanner | None = None
        self._placers: dict[Context, _SharedPlacer] = {}
        self._shared: weakref.WeakValueDictionary[Any, Memory] = weakref.WeakValueDictionary()
        self._prepared: OrderedDict[_Size, _Prepared] = OrderedDict()
        self._bound: OrderedDict[_Size, Bound] = OrderedDict()
        self._pinned: list[_Prepared] = []

    def warm(self, models: Sequence[Model] = ()) -> list[Planned]:
        """Build the kernels of the given sizes, and those that serve the sizes between. Returns the former's plans."""
        models = models or [self._read(shapes) for shapes in self._sizes]
        anchors = list(map(self._decide, models))
        planner, forms = open_forms(anchors, models, self._read)
        with suppress(NoCompilerError, BuildError):  # generic kernels may still serve
            for planned in forms[:1] if len(models) > 1 else ():
                kernels = [kernel for form in (*anchors, *forms) for kernel in form.plan().kernels]
                Builder(planned.machine, self._sources).engine(kernels)
        for planned in anchors:
            size = tuple(view.shape for view in planned.network.inputs.values())
            self._prepared[size] = self._prepare(planned)
            self._pinned.append(self._prepared[size])  # so that the packed weights never go
        self._planner = planner
        return anchors

    def bound(self, shapes: Shapes) -> tuple[Bound, Finish | None]:
        size = tuple(shapes.values())
        if size not in self._prepared:
            with work_lock():
                if not self._planner:
                    self.warm()
                assert self._planner
                model = self._read(shapes)
                self._prepared[size] = self._prepare(self._tuned(model) or self._planner.plan(model))
        self._prepared.move_to_end(size)
        prepared = self._prepared[size]
        if size not in self._bound:
            placer = prepared.placer
            self._bound[size] = Bound(prepared.program, placer, prepared.constants)
            self._trim()
        self._bound.move_to_end(size)
        return self._bound[size], prepared.head

    def _trim(self) -> None:
        while len(self._bound) > KEPT_BOUND:
            self._bound.popitem(last=False)
        excess = sum(prepared.bytes for prepared in self._prepared.values()) - KEPT_BYTES
        while excess > 0 and len(self._prepared) > KEPT_BOUND:
            excess -= self._prepared.popitem(last=False)[1].bytes

    def _prepare(self, planned: Planned) -> _Prepared:
        engine, planned, plan = built(planned, planned.plan(), Builder(planned.machine, self._sources))
        network, machine = planned.network, planned.machine
        flat = flatten(plan, network.constants)
        context = machine.context(engine, bool(plan.slots))
        placer = self._placers.setdefault(context, _SharedPlacer(context, 0))
        identity, constants, own = _Identities(network), [], STEP_BYTES * len(flat.program.steps)
        for on_device, packed in zip(flat.program.on_device, flat.packed, strict=True):
            key = on_device, identity.of(packed)
            if (memory := self._shared.get(key)) is None:
                values = packed.compute(network.constants)
                memory = self._shared[key] = placer.place(values, on_device)
                own += values.nbytes * bool(self._planner)
            constants.append(memory)
        steps = tuple(replace(s, open=cache(s.open)) if isinstance(s, Handoff) else s for s in flat.program.steps)
        head = network.head.open(machine.cpu.threads) if network.head else None
        if head or steps != flat.program.steps:
            own += KEPT_BYTES // KEPT_WITH_FALLBACK
        return _Prepared(placer, replace(flat.program, steps=steps), constants, head, own)


def _digest(values: Array) -> Any:
    """In the order of memory, since transposing a matrix of weights takes longer than hashing it."""
    order = np.argsort(values.strides, kind="stable")[::-1]
    return (*order, hashlib.sha256(np.ascontiguousarray(values.transpose(order)).data).digest())


class _Identities:
    """Constants are named anew at each size, and a few change with it, so packed ones are known by their content."""

    def __init__(self, network: Network) -> None:
        self._digest = cache(lambda name: _digest(network.constants[name]))

    def of(self, packed: Packed) -> Any:
        return (
            packed.function,
            tuple((self._digest(v.buffer), v.shape) for v in packed.operands),
            packed.arguments,
            packed.dtype,
        )
