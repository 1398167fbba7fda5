"""The options of `autotune run`, for those who need the plan that `load` would run, and no session of it here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.backends.machine import Machine
from autotune.cache.bundle import reading_bundle
from autotune.planning.bundled_source import bundled_model
from autotune.planning.footprint import fit_memory, parse_size
from autotune.planning.model import Model
from autotune.planning.model_source import ModelSource
from autotune.planning.plan import Planned
from autotune.planning.planner import decide
from autotune.runtime.bundled import held_entry
from autotune.runtime.load import holds_model, sources_for
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge


@dataclass(frozen=True)
class RunOptions:
    model: Any
    cache: str | None = None
    overlay: str | None = None
    device: str = "auto"
    placement: str = "auto"
    precision: str = "fp32"
    threads: int | None = None
    input_shapes: Mapping[Any, Any] | None = None
    outputs: Sequence[str] = ()
    max_memory: int | str | None = None
    binaries: bool = True
    shipped: bool = True

    @property
    def sources(self) -> Sources:
        return sources_for(self.model, self.cache, self.overlay, self.binaries, self.outputs)

    def models(self) -> Sequence[Model]:
        """The model at each of its sizes."""
        if not holds_model(self.model):
            return ModelSource(self.model, outputs=self.outputs).sizes(self.input_shapes)
        with reading_bundle(self.sources.cache) as bundle:
            return [bundled_model(bundle, held_entry(bundle, self.input_shapes)["digest"])]

    def planned(self, model: Model, machine: Machine, side: str, knowledge: Knowledge) -> Planned:
        planned = decide(model, machine, side, knowledge)
        return planned if self.max_memory is None else fit_memory(planned, parse_size(self.max_memory), knowledge)
