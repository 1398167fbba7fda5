"""Plans a model from what a cache knows, and starts a session of it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from autotune.backends.cpu.compiler import NoCompilerError
from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.errors import warn
from autotune.models.axes import OpenShapes
from autotune.models.ranges import several_sizes
from autotune.models.sizes import OpenSizesError
from autotune.native.library import DeviceError
from autotune.ops.dims import FixedSizeError, axes_of
from autotune.ops.shapes import volume
from autotune.paths import PathLike
from autotune.planning.anchors import anchor_models, as_anchor, make_largest_typical, tuned_shapes, tuned_sizes
from autotune.planning.binding import bound_open
from autotune.planning.coverage import log_misses
from autotune.planning.footprint import fit_memory, parse_size
from autotune.planning.group_limits import P
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.model_source import ModelSource, Reading
from autotune.planning.open_plans import OpenPlanned, plan_open
from autotune.planning.packings import Packings
from autotune.planning.plan import Planned
from autotune.planning.planner import decide
from autotune.runtime.builder import Builder
from autotune.runtime.driver_check import has_new_driver, is_trusted
from autotune.runtime.runner import Runner
from autotune.runtime.session import Session, Shapes, open_axes, with_open_axes
from autotune.runtime.sources import Sources
from autotune.runtime.start import in_runnable_groups, runner_of, session_of, started
from autotune.runtime.varying import OtherSizes, read_again_note
from autotune.selection.lookup import Knowledge


@dataclass(frozen=True)
class SessionFactory:
    machine: Machine
    side: str
    sources: Sources
    knowledge: Knowledge
    max_memory: int | str | None
    misses: PathLike | None
    share: bool
    """False if the models were read for this session alone."""
    is_in_memory: bool = False
    packings: Packings | None = None

    def session(self, start: Callable[["SessionFactory"], Session]) -> Session:
        """On the CPU, if the device beside it refuses."""
        try:
            return start(self)
        except DeviceError as error:
            if not self.machine.beside or self.side == self.machine.beside.backend:
                raise
            cause = str(error).splitlines()[0]
            warn(f"the model runs on the CPU, since {self.machine.beside.name} refused its plan: {cause}")
            return start(replace(self, side=CPU))

    def of_model(self, model: Model) -> Session:
        """At its one size."""
        return session_of(*self._start(model, once=self.share))

    def of_reading(self, reading: Reading) -> Session:
        """Raises FixedSizeError if its sizes are open, and no plan can leave them so."""
        own, model, axes = replace(self, packings=reading.packings), Model(reading.graph), reading.axes
        if axes:
            opened, runner = own._start_open(reading, model, axes, [], as_tuned=False)
            planned = opened.at(axes.typical)
        else:
            planned, runner = own._start(model, once=True)
        reading.packings.add(planned)
        reading.on_plan(model, planned, self.knowledge)
        return session_of(planned, runner, axes.typical if axes else None)

    def of_source(self, source: ModelSource, input_shapes: Any) -> Session:
        """A model that is given one size, and was tuned at no others, gets the plan for that size alone, which is the
        fastest. Most only ever see it, and pay nothing for the plan that serves the rest until one of those comes."""
        given = several_sizes(input_shapes)
        first = None
        with suppress(*[OpenSizesError] * (not input_shapes)):
            (first,) = source.sizes(given[0])
        if not first:
            return self.of_open(source, OpenShapes(guesses=list(tuned_shapes(self.knowledge.contents).values())))
        graph, declared = first.graph, first.graph.open_axes
        sizes = [graph.input_shapes, *(source.input_shapes(size) for size in given[1:])]
        free = open_axes(sizes, declared)
        if not any(free.values()) and not graph.head:
            return self.of_model(first)
        has_others = len(sizes) > 1 or any(
            m.digest != first.digest for m in tuned_sizes(graph, free, self.knowledge.contents)
        )
        notes = []
        if has_others or graph.head:
            try:
                axes = OpenShapes(max(sizes, key=volume), open_axes=free)
                model = source.open(axes)
                if has_others or not model.graph.head:
                    del first, graph
                    return self._opened(source, model, axes, sizes)
            except FixedSizeError as cause:
                notes = [read_again_note(source.name, cause)] * any(free.values())
                first = source(sizes[0])
        return self._with_others(session_of(*self._start(first, once=True)), source, free, notes)

    def of_open(self, source: ModelSource, axes: OpenShapes, sizes: Sequence[Shapes] = ()) -> Session:
        try:
            return self._opened(source, source.open(axes), axes, sizes)
        except FixedSizeError as cause:
            notes = [read_again_note(source.name, cause)]
        session = session_of(*self._start(source(sizes[0] if sizes else axes.typical_shapes), once=True))
        return self._with_others(session, source, axes.open_axes, notes)

    def _opened(self, source: ModelSource, model: Model, axes: OpenShapes, sizes: Sequence[Shapes]) -> Session:
        free, shapes = model.graph.open_axes, list(model.graph.input_shapes.values())
        values = axes.typical | (axes_of(shapes, list(sizes[0].values())) if sizes else {})
        planned, runner = self._start_open(source, model, axes, sizes)
        if sizes and not runner.serves(list(sizes[0].values())):
            return self._with_others(session_of(*self._start(source(sizes[0]), once=True)), source, free, [], runner)
        return self._with_others(session_of(planned.at(values), runner, values), source, free, [])

    def _with_others(
        self,
        session: Session,
        source: ModelSource,
        free: Mapping[str, tuple[int, ...]],
        notes: list[str],
        *known: Runner,
    ) -> Session:
        return with_open_axes(session, free, self.other_sizes(session, source, free, notes, *known))

    def other_sizes(
        self,
        session: Session,
        source: ModelSource,
        free: Mapping[str, tuple[int, ...]],
        notes: list[str],
        *known: Runner,
    ) -> OtherSizes:
        """`notes` say why its sizes cannot be open, if that is known."""
        first = [] if session._runner.bound.program.opening else [session._shapes]

        def plan_open(shapes: Shapes) -> Runner:
            axes = OpenShapes(shapes, open_axes=free)
            model = source.open(axes)
            return self._start_open(source, model, axes, [*first, shapes], as_tuned=False)[1]

        def plan_fixed(shapes: Shapes) -> Runner:
            return self._start(source(shapes), once=True)[1]

        session.notes += notes
        return OtherSizes(source.name, None if notes else plan_open, plan_fixed, session.notes, session._runner, *known)

    def planned_open(
        self, source: ModelSource, model: Model, axes: OpenShapes, sizes: Sequence[Shapes], *, as_tuned: bool = True
    ) -> OpenPlanned:
        """With `as_tuned` the largest tuned size becomes the typical one, so the kernels are the same whichever sizes
        were given, and a bundle has them."""
        models = anchor_models(source, model, axes, sizes, self.machine, self.knowledge.contents)
        anchors = [as_anchor(self._decide(own), model) for own in models]
        if as_tuned:
            make_largest_typical(anchors, model, axes)
        return plan_open(model, axes, anchors, self.knowledge)

    def _start_open(
        self, source: ModelSource, model: Model, axes: OpenShapes, sizes: Sequence[Shapes], *, as_tuned: bool = True
    ) -> tuple[OpenPlanned, Runner]:
        planned = self.planned_open(source, model, axes, sizes, as_tuned=as_tuned)
        plan, constants, builder = planned.plan(), planned.network.constants, Builder(planned.machine, self.sources)
        try:
            engine = builder.engine(plan.kernels)
        except NoCompilerError:
            raise FixedSizeError("there is no compiler for the kernels that take any size") from None
        planned, plan = in_runnable_groups(planned, plan, builder)
        if consumes := not self.share and not plan.slots:
            model.give_up_weights(planned.network)
        runner = runner_of(planned, plan, bound_open(engine, plan, constants, consumes=consumes, once=True))
        return self._or_on_cpu(planned, runner, lambda cpu: cpu._start_open(source, model, axes, sizes, as_tuned=False))

    def _start(self, model: Model, *, once: bool) -> tuple[Planned, Runner]:
        """A plan that a device may yet refuse has to keep the weights for the next."""
        planned = self._decide(model)
        if consumes := not self.share and all(pick.backend == CPU for pick in planned.decisions.picks):
            model.give_up_weights(planned.network)
        planned, runner = started(planned, self.sources, once=once, consumes=consumes)
        return self._or_on_cpu(planned, runner, lambda cpu: cpu._start(model, once=once))

    def _or_on_cpu(
        self, planned: P, runner: Runner, start: Callable[["SessionFactory"], tuple[P, Runner]]
    ) -> tuple[P, Runner]:
        """The same, or what `start` gives on the CPU, if a driver that is new to the cache gives wrong values."""
        wide = replace(self, machine=self.machine.in_precision("fp32"), side=CPU, share=True, max_memory=None)
        is_new = has_new_driver(planned.machine, self.knowledge.contents)
        if is_trusted(planned, runner, self.sources, lambda: start(wide), is_new=is_new):
            return planned, runner
        return start(replace(self, side=CPU))

    def _caution(self, message: str) -> None:
        """Its advice is a command, which cannot take a model that is in memory."""
        calls = "call `autotune.tune` on samples, or give torch.compile the options tune and samples"
        warn(f"{message.rpartition('; ')[0]}; {calls}" if self.is_in_memory else message)

    def _decide(self, model: Model) -> Planned:
        planned, machine = decide(model, self.machine, self.side, self.knowledge), self.machine
        if planned.caution:
            self._caution(planned.caution)
        elif (
            (dtype := planned.machine.narrow)
            and machine.precision != "auto"
            and any(pick.backend != CPU for pick in planned.decisions.picks)
        ):
            checked = {key[:2] for key in with_inherited(self.knowledge.contents, model).plans}
            if (model.digest, machine.key) not in checked:
                self._caution(
                    f"{model.graph.name} has not been checked in {dtype}; `autotune tune --precision {dtype}` does that"
                )
        log_misses(planned, self.knowledge, self.misses)
        planned = self.packings.followed(planned, self.knowledge) if self.packings else planned
        return planned if self.max_memory is None else fit_memory(planned, parse_size(self.max_memory), self.knowledge)
