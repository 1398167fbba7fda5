"""Serves any size of a model's open axes.

The model is read again for each new size, since only its own file says how sizes follow from one another. What comes
of that is a small program. Sizes share their packed weights and one arena, and the least recently used programs go.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise, product

import numpy as np

from autotune.backends.cpu.compiler import BuildError, NoCompilerError
from autotune.errors import InputError
from autotune.graph.outline import from_outline, to_outline
from autotune.locks import delays_forks
from autotune.native.bound import Bound, Placer
from autotune.native.memory import Heap
from autotune.native.program import Handoff
from autotune.ops import Array
from autotune.ops.operators.uniform import SEED
from autotune.planning.binding import SharedPlan
from autotune.planning.model import Model
from autotune.planning.open_plans import OpenPlanner
from autotune.planning.plan import Planned
from autotune.recent import Recent
from autotune.runtime.builder import Builder
from autotune.runtime.session import Finish, Shapes
from autotune.runtime.sources import Sources
from autotune.runtime.start import built

KEPT_BYTES = 48 << 20  # of programs, and of the constants that only one size reads
KEPT_BOUND = 4
PROBES = 8
KEPT_WITH_FALLBACK = 8  # each holds sessions of the other framework
STEP_BYTES = 1000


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
    plan: SharedPlan
    head: Finish | None
    bytes: int


class _SharedArena(Placer):
    _arena: Array = np.empty(0, np.uint8)

    def arena(self, size: int) -> Array:
        if size > self._arena.size or not self._arena.size:
            self._arena = Heap().allocate(size + size // 4)
        return self._arena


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
        self._arenas = cache(lambda context: _SharedArena(context, 0))
        self._prepared = Recent[_Prepared](KEPT_BYTES, lambda prepared: prepared.bytes, least=KEPT_BOUND)
        self._bound = Recent[Bound](KEPT_BOUND)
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
            size = tuple(view.shape for name, view in planned.network.inputs.items() if name != SEED)
            self._pinned.append(self._prepared.put(size, self._prepare(planned)))  # so that the packed weights never go
        self._planner = planner
        return anchors

    def bound(self, shapes: Shapes) -> tuple[Bound, Finish | None]:
        size = tuple(shapes.values())
        prepared = self._prepared.get(size) or self._prepared.put(size, self._prepare_new(shapes))
        plan = prepared.plan
        return self._bound.get(plan) or self._bound.put(plan, plan.bound(self._arenas(plan.context))), prepared.head

    @delays_forks
    def _prepare_new(self, shapes: Shapes) -> _Prepared:
        if not self._planner:
            self.warm()
        assert self._planner
        model = self._read(shapes)
        return self._prepare(self._tuned(model) or self._planner.plan(model))

    def _prepare(self, planned: Planned) -> _Prepared:
        engine, planned, plan = built(planned, planned.plan(), Builder(planned.machine, self._sources))
        network, shared = planned.network, SharedPlan(engine, plan, planned.network.constants)
        steps = tuple(replace(s, open=cache(s.open)) if isinstance(s, Handoff) else s for s in shared.program.steps)
        head = network.head.open(planned.machine.cpu.threads) if network.head else None
        own = STEP_BYTES * len(steps) + shared.new_bytes * bool(self._planner)
        if head or steps != shared.program.steps:
            own += KEPT_BYTES // KEPT_WITH_FALLBACK
        shared.program = replace(shared.program, steps=steps)
        return _Prepared(shared, head, own)
