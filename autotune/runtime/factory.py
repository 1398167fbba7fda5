"""Plans a model from what a cache knows, and starts a session of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.errors import warn
from autotune.native.library import DeviceError
from autotune.paths import PathLike
from autotune.planning.coverage import log_misses
from autotune.planning.footprint import fit_memory, parse_size
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.planning.planner import decide
from autotune.runtime.session import Session, open_axes, with_open_axes
from autotune.runtime.sources import Sources
from autotune.runtime.start import session_of, start
from autotune.runtime.varying import Sizes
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

    def session(self, models: Sequence[Model]) -> Session:
        """`models` are the sizes of one model."""
        try:
            return self._session(models)
        except DeviceError as error:
            if not self.machine.beside or self.side == self.machine.beside.backend:
                raise
            cause = str(error).splitlines()[0]
            warn(f"the model runs on the CPU, since {self.machine.beside.name} refused its plan: {cause}")
            return replace(self, side=CPU)._session(models)

    def _session(self, models: Sequence[Model]) -> Session:
        first, shapes = models[0], [model.graph.input_shapes for model in models]
        axes = open_axes(shapes, first.graph.open_axes)
        if not first.at_size or not any(axes.values()):
            return self._start(first, self.share)
        sizes = Sizes(first.at_size, self._tuned, self._decide, shapes, self.sources)
        if len(models) == 1:  # most such models only ever see this size, and pay nothing for the others
            return with_open_axes(self._start(first, False), axes, sizes.bound)
        return with_open_axes(session_of(sizes.warm(models)[0], *sizes.bound(shapes[0])), axes, sizes.bound)

    def _start(self, model: Model, share: bool) -> Session:
        """A plan that a device may yet refuse has to keep the weights for the next."""
        planned = self._decide(model)
        if consumes := not self.share and all(pick.backend == CPU for pick in planned.decisions.picks):
            model.give_up_weights(planned.network)
        return start(planned, self.sources, share, consumes=consumes)

    def _decide(self, model: Model) -> Planned:
        planned, machine = decide(model, self.machine, self.side, self.knowledge), self.machine
        if planned.caution:
            warn(planned.caution)
        elif (
            (dtype := planned.machine.narrow)
            and machine.precision != "auto"
            and any(pick.backend != CPU for pick in planned.decisions.picks)
        ):
            checked = {key[:2] for key in with_inherited(self.knowledge.contents, model).plans}
            if (model.digest, machine.key) not in checked:
                warn(
                    f"{model.graph.name} has not been checked in {dtype}; `autotune tune --precision {dtype}` does that"
                )
        log_misses(planned, self.knowledge, self.misses)
        return planned if self.max_memory is None else fit_memory(planned, parse_size(self.max_memory), self.knowledge)

    def _tuned(self, model: Model) -> Planned | None:
        is_tuned = (model.digest,) in with_inherited(self.knowledge.contents, model).graphs.rows
        return self._decide(model) if is_tuned else None
