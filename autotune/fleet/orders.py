"""What a worker is asked to do, and what it sends back. A worker keeps no cache: an order holds all that it needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from autotune.cache import Contents, Key, Trial
from autotune.cache.binaries import Binary
from autotune.graph import Graph
from autotune.graph.layers import Layer
from autotune.models import InputShapes
from autotune.ops import Array, Problem
from autotune.tuning.report import Report
from autotune.tuning.results import Results
from autotune.tuning.settings import Settings
from autotune.tuning.stages.context import Delegated
from autotune.tuning.stages.forms import Form
from autotune.tuning.stages.swaps import Step
from autotune.tuning.task import WHOLE, Share, Task

FLOPS, BYTES = 1e11, 3e10  # in a second, where nothing has been measured yet

Source = tuple[str | Graph | Sequence[Problem], InputShapes | None, Sequence[str] | None]
"""A model, its sizes and its outputs. Only the zoo's go by name, so a worker needs none of the user's files."""


@dataclass(frozen=True)
class BaselineOrder:
    """Choose a model's form, and verify and time one kernel for each of its problems."""

    source: Source
    samples: Sequence[Mapping[str, Array]]


@dataclass(frozen=True)
class SearchOrder:
    """Go on with one problem on one device."""

    key: Key
    backend: str
    layer: Layer
    cold_floats: int
    share: Share = WHOLE


@dataclass(frozen=True)
class LayersOrder:
    """Verify and time some of a model's problems on the CPU: their first kernels, or their finalists."""

    problems: Sequence[SearchOrder]
    finalists: bool


@dataclass(frozen=True)
class RefineOrder:
    """Refine a model's winners into its plan, and store it."""

    source: Source
    samples: Sequence[Mapping[str, Array]]
    form: Form | None
    trade: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SwapsOrder:
    """Time a share of the swaps in a model, and decide nothing."""

    source: Source
    samples: Sequence[Mapping[str, Array]]
    form: Form
    share: Share


WholeOrder = BaselineOrder | SwapsOrder | RefineOrder


@dataclass(frozen=True)
class Order:
    work: WholeOrder | SearchOrder | LayersOrder
    seconds: float
    settings: Settings
    contents: Contents
    trials: Mapping[Key, Sequence[Trial]]
    delegated: Delegated = field(default_factory=Delegated)
    binaries: Sequence[Binary] = ()
    """What equal devices have compiled of it."""
    subject: str = ""
    """Equal in orders with one source and the same samples."""


@dataclass(frozen=True)
class SearchState:
    """How a problem's search stands."""

    seconds: float
    """Of its best kernel."""
    speed_up: float
    """Over the default."""
    gain: float
    """The share of its time that more trials are expected to save; 0 where there is nothing to search."""


Problems = Sequence[tuple[SearchOrder, int, SearchState]]
"""Each with the number of layers that pose it."""


def unsearched(tasks: Iterable[Task], cold_floats: int) -> Problems:
    """The gain is guessed from the count of trials: enumerating the spaces is left to the worker that searches."""
    problems = []
    for task in tasks:
        seconds = task.seconds if task.winner else task.problem.flops / FLOPS + task.problem.bytes / BYTES
        gain = max(0.15 / max(len(task.costs), 1) ** 0.5, 0.02) * task.is_open
        order = SearchOrder(task.key, task.backend, task.layer, cold_floats)
        problems.append((order, task.count, SearchState(seconds, task.speed_up, gain)))
    return problems


@dataclass(frozen=True, kw_only=True)
class Done:
    trials: int
    failed: int
    phases: Mapping[str, float]
    binaries: Sequence[Binary] = ()
    """Machine code that did not come with the order, for an equal device."""


@dataclass(frozen=True)
class BaselineDone(Done):
    form: Form
    problems: Problems
    kernel_seconds: Mapping[str, float]
    """What one more candidate costs, by backend."""
    refine_seconds: float
    """What its `RefineOrder` would take on this machine, if no problem were searched."""
    trade: Mapping[str, Any] = field(default_factory=dict)
    """How the number formats were chosen, for the report: the fields of a `Trade`, but for its plan."""
    playoff_seconds: float = 0
    """The part of `refine_seconds` in which each problem's finalists race."""
    swap_seconds: float = 0
    """The part in which they are swapped in the model. 0 where the device has a driver, which builds on each worker."""
    start_seconds: float = 0
    """The part that every order with the whole model has: reading it, its reference, and binding a plan."""


@dataclass(frozen=True)
class SearchDone(Done):
    state: SearchState


@dataclass(frozen=True)
class LayersDone(Done):
    states: Mapping[Key, SearchState]
    """Of those that have a kernel that works."""
    kernel_seconds: float


@dataclass(frozen=True)
class SwapsDone(Done):
    steps: Sequence[Step]


@dataclass(frozen=True)
class RefineDone(Done):
    report: Report


@dataclass(frozen=True)
class Failed:
    message: str
    is_check: bool = False
    """Results were wrong, as opposed to input."""
    device_down: bool = False
    """The work is not to blame."""


@dataclass(frozen=True)
class MachineBusy:
    """Nothing was done, because a worker of another tune had the machine."""


Answer = BaselineDone | SearchDone | LayersDone | SwapsDone | RefineDone | Failed | MachineBusy
Message = Answer | Results | str
"""Text is a note for the user."""
