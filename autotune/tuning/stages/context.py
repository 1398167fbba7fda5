"""What every stage is given. A stage reaches devices, the time and the cache through this alone."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from autotune.backends.machine import Machine
from autotune.cache import Key, Trial
from autotune.cache.records import LossKey
from autotune.families import default_pick
from autotune.graph.sites import Fusions
from autotune.selection.lookup import Knowledge
from autotune.tuning.jobs import shares_of_defaults
from autotune.tuning.measure.measurer import Measurer
from autotune.tuning.measure.whole_model import WholeModel
from autotune.tuning.report import Progress
from autotune.tuning.results import Results
from autotune.tuning.settings import Settings
from autotune.tuning.stages.swaps import Step
from autotune.tuning.task import Start, Task


@dataclass(frozen=True)
class Delegated:
    """What the equal devices of a fleet have just done for this model, which a stage does not do again."""

    timed: Collection[Key] = ()
    """The problems whose records they have verified and timed."""
    raced: Collection[str] = ()
    """The kinds of fusion that they have decided."""
    fusions: Fusions | None = None
    """The result, if it is not the usual one."""
    swaps: Sequence[Step] | None = None
    """All the steps, if they have timed them."""


@dataclass(frozen=True)
class Context:
    settings: Settings
    machine: Machine
    knowledge: Knowledge
    trials: Callable[[Key], Sequence[Trial]]
    """Those of earlier runs."""
    measurer: Measurer
    """With the clock."""
    whole: WholeModel
    save: Callable[[Results], None]
    progress: Progress
    rounding_error: float = 0
    """What any plan of a quantised model may differ by from the reference."""
    real_samples: int = 0
    """How many the user gave."""
    start: Start = default_pick
    delegated: Delegated = field(default_factory=Delegated)

    def checkpoint(self, stage: str, tasks: Sequence[Task], *, everything: bool = False) -> None:
        """Save the tasks that have new trials, and say how far the tune has come."""
        changed, clock = [task for task in tasks if everything or task.unsaved], self.measurer.clock
        unrivalled = [task for task in tasks if task.had_turn and sum(map(math.isfinite, task.costs.values())) == 1]
        results = Results(
            {task.key: task.records() for task in changed if task.winner},
            [(task.key, trial) for task in changed for trial in task.take_unsaved()],
            {"losses": {LossKey(*task.key, "default"): 0 for task in unrivalled}},
            shares=shares_of_defaults((task.backend, task.total_seconds, task.speed_up) for task in tasks),
        )
        with clock.phase("saving"):
            self.save(results)
        self.progress.update(stage, clock.elapsed, clock.allowed, self.measurer.trials)
