"""What a worker is asked to do, and what it sends back. A worker keeps no cache: an order holds all that it needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache import Contents, Key, Record, Trial
from autotune.cache.binaries import Binary
from autotune.families.space import Space
from autotune.graph import Graph
from autotune.graph.layers import Layer
from autotune.models import InputShapes
from autotune.ops import Array, Problem
from autotune.tuning.family_search import SearchSettings
from autotune.tuning.report import Report
from autotune.tuning.request import Form

RIVALS = 3  # of a CPU problem's records meet again in the finals, since other machines may have timed them

Source = tuple[str | Graph | Sequence[Problem], InputShapes | None, Sequence[str] | None]
"""A model, its sizes and its outputs. Only the zoo's go by name, so a worker needs none of the user's files."""


@dataclass(frozen=True)
class Settings:
    """What the user has asked of every device."""

    placement: str = "auto"
    threads: int | None = None
    precision: str = "fp32"
    tolerance: float | None = None
    max_memory: int | None = None
    interval_ms: float = 0
    spaces: Mapping[str, Space] = field(default_factory=dict)
    search: SearchSettings = field(default_factory=SearchSettings)
    shipped: bool = True

    def narrowed(self, machine: Machine) -> Machine:
        """The part of a worker's machine that is to be used."""
        cpu = replace(machine.cpu, threads=min(self.threads or machine.cpu.threads, machine.cpu.threads))
        machine = replace(machine, opencl=None, torch=None) if self.placement == CPU else machine
        return replace(machine, cpu=cpu).in_precision(self.precision)


@dataclass(frozen=True)
class Opening:
    """Choose a model's form, and verify and time one kernel for each of its problems."""

    source: Source
    samples: Sequence[Mapping[str, Array]]


@dataclass(frozen=True)
class Search:
    """Go on with one problem on one device."""

    key: Key
    backend: str
    layer: Layer
    cold_floats: int


@dataclass(frozen=True)
class Closing:
    """The finals of a model, and its plan."""

    source: Source
    samples: Sequence[Mapping[str, Array]]
    form: Form | None


@dataclass(frozen=True)
class Order:
    work: Opening | Search | Closing
    seconds: float
    settings: Settings
    contents: Contents
    trials: Mapping[Key, Sequence[Trial]]


@dataclass(frozen=True)
class Saved:
    """Sent after every round, so that little dies with a worker."""

    records: Mapping[Key, Sequence[Record]] = field(default_factory=dict)
    trials: Sequence[tuple[Key, Trial]] = ()
    tables: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)
    binaries: Sequence[Binary] = ()

    def without(self, unwanted: Callable[[Key], bool]) -> "Saved":
        records = {key: ranked for key, ranked in self.records.items() if not unwanted(key)}
        return replace(self, records=records, trials=[entry for entry in self.trials if not unwanted(entry[0])])


@dataclass(frozen=True)
class Lead:
    """How a problem's search stands."""

    seconds: float
    """Of its best kernel."""
    speed_up: float
    """Over the default."""
    gain: float
    """The share of its time that more trials are expected to save; 0 where there is nothing to search."""


Problems = Sequence[tuple[Search, int, Lead]]
"""Each with the number of layers that pose it."""


@dataclass(frozen=True, kw_only=True)
class Done:
    trials: int
    failed: int
    phases: Mapping[str, float]


@dataclass(frozen=True)
class Opened(Done):
    form: Form
    problems: Problems
    kernel_seconds: Mapping[str, float]
    """What one more candidate costs, by backend."""
    closing_seconds: float
    """What the finals would take on this machine, if no problem were searched."""


@dataclass(frozen=True)
class Searched(Done):
    lead: Lead


@dataclass(frozen=True)
class Closed(Done):
    report: Report


@dataclass(frozen=True)
class Failed:
    message: str
    is_check: bool = False
    """Results were wrong, as opposed to input."""
    device_down: bool = False
    """The work is not to blame."""


@dataclass(frozen=True)
class Taken:
    """Nothing was done, because a worker of another tune had the machine."""


Answer = Opened | Searched | Closed | Failed | Taken
Message = Answer | Saved | str
"""Text is a note for the user."""
