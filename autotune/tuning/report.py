"""What a tune found."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Report:
    """Returned by `autotune.tune`. `autotune tune --json` prints the same fields."""

    model: str
    cache: str
    devices: dict[str, str]
    problems: int
    latency_ms: dict[str, float]
    """End to end: `tuned`, `untuned`, and each single backend."""
    max_error: float
    """The tuned plan's relative L2 error against the float64 reference, on its worst output and sample."""
    operators: list[dict[str, Any]]
    """For each type of operator: `op`, `layers`, `ms` on each backend, and the layers `placed` on each."""
    trials: int = 0
    """Candidates that this run measured."""
    failed: int = 0
    seconds: float = 0
    phases: dict[str, float] = field(default_factory=dict)
    """Where those seconds went."""
    notes: list[str] = field(default_factory=list)
    precision: str = "fp32"
    kept_in_fp32: dict[str, str] = field(default_factory=dict)
    """The layers that would lose too much in a narrow format, each with the reason."""
    interval_ms: float = 0
    """`latency_ms` is of one run in this time, idle in between; 0 is back to back."""
    fallback: list[dict[str, Any]] = field(default_factory=list)
    """What another framework runs: its `framework`, `operators`, `layers`, `ms`, and `share` of the tuned time."""
    families: list[dict[str, Any]] = field(default_factory=list)
    """Where a user's own competed, each family's best: `problem`, `backend`, `family`, `config` and `ms`; how many
    configurations were `tried` and `rejected`; and the `config` and `cause` of this run's first `failures`."""
    sizes: list[dict[str, Any]] = field(default_factory=list)
    """Where several were tuned, the `inputs` and `latency_ms` of each, and under a tolerance its `max_error`,
    `formats` and `plans_tried`. The times above are then their means."""
    rounding_error: float = 0
    """Of a quantised model, the `max_error` that its own rounding accounts for."""
    tolerance: float | None = None
    loss: float | None = None
    """What the `tolerance` bounds, on the worst sample: the user's metric, or else `max_error`."""
    formats: list[dict[str, Any]] = field(default_factory=list)
    """For each number `format` of the tuned plan: its `layers`, their `share` of the time, and their packed weights as
    `weights_mib`, beside the `fp32_mib` that they take when packed in fp32."""
    kept_wide: list[dict[str, Any]] = field(default_factory=list)
    """On the CPU, each `layer` that a narrower format would be faster for: the `format` it keeps, and the `reason`."""
    plans_tried: list[dict[str, Any]] = field(default_factory=list)
    """The plans that the formats were chosen among, with default kernels: `ms` by their layers' times, `error` and
    `loss` on the samples that each was run on, the `layers` in each narrow format, and whether it was `chosen`."""
    coverage: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `layers` of the tuned plan, and their `share` of its time, that were `searched`, are `pinned`, have only a
    `timed_default`, are `unmeasured`, or are a `fallback` to another framework."""
    useful_budget: float | None = None
    """Where the budget cut the search short, the seconds of one that would do: see `stages.effort`."""
    busy: bool = False
    """Other programs disturbed the tune. Its plan is verified and serves, but the times above are too long and were
    not stored, and the same call tunes again."""
    unfinished: dict[str, int] = field(default_factory=dict)
    """Where the budget ended before the whole model was checked: of its `kernels` so many are `built`, and so many of
    its problems are `timed`. No plan was stored, the times and the error are NaN, and the same call goes on."""


class Progress:
    """Hears how a tune is going. This one ignores it."""

    started: float | None = None
    """When the work began by `time.monotonic`, if before the call: a command's budget covers its start-up."""

    def note(self, message: str) -> None:
        """Something that the user should know now."""

    def update(self, stage: str, elapsed: float, allowed: float, trials: int) -> None:
        """`allowed` is the seconds that this run may take."""


class Notes(Progress):
    """Passes each note on once, and keeps them for the report."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self.started, self.given = progress, progress.started, list[str]()

    def note(self, message: str) -> None:
        if message not in self.given:
            self.given.append(message)
            self._progress.note(message)

    def update(self, stage: str, elapsed: float, allowed: float, trials: int) -> None:
        self._progress.update(stage, elapsed, allowed, trials)
