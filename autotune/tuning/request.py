"""What one run of the tuner is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass

from autotune.backends.machine import Machine
from autotune.cache import Job, Store
from autotune.families.space import Space
from autotune.planning.planner import Model
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.family_search import SearchSettings


@dataclass(frozen=True)
class Form:
    """The optional fusions that a model does without, and the set of cores that it runs on."""

    declined: tuple[str, ...]
    cores: str


@dataclass(frozen=True)
class Request:
    model: Model
    machine: Machine
    placement: str
    store: Store
    knowledge: Knowledge
    spaces: Mapping[str, Space]
    settings: SearchSettings
    job: Job
    """As this run finds it."""
    max_memory: int | None
    fresh: bool
    """Earlier trials are ignored; the stored winners still compete."""
    sources: Sources
    repair: bool = False
    """Only the stored best few are timed again."""
    tolerance: float | None = None
    """For fp16."""
    form: Form | None = None
    """Where it has been chosen already."""
    rivals: int = 1
    """How many of a problem's stored CPU records are timed again."""

    @property
    def backends(self) -> list[str]:
        return [backend for backend in self.machine.devices if self.placement in ("auto", backend)]
