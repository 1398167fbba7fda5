"""The search on a recorded space: a look-up stands in for the device."""

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.errors import InputError
from autotune.tuning.candidates import Value
from autotune.tuning.recorded import RecordedSpace, read_space
from autotune.tuning.search import search

__all__ = ["RecordedSpace", "ReplayResult", "read_space", "replay"]


@dataclass(frozen=True)
class ReplayResult:
    config: dict[str, Value]
    cost: float  # milliseconds
    share: float  # the space's optimum ÷ `cost`
    trials: tuple[tuple[dict[str, Value], float], ...]  # in order; a failure costs inf


def replay(
    space: RecordedSpace,
    *,
    trials: int = 30,
    seed: int = 0,
    sampler: str = "model",
    warm_start: Sequence[RecordedSpace] = (),
    storage: str | None = None,
) -> ReplayResult:
    """Searches `space`, knowing all results of the spaces in `warm_start`."""
    for other in warm_start:
        if not set(other.candidates.names) & set(space.candidates.names):
            raise InputError(f"{other.name} shares no parameter with {space.name}; warm start from the same kernel")
    results = space.results()
    cost_of = {id(config): cost for config, cost in results}
    found = search(
        [config for config, _ in results],
        lambda config: cost_of[id(config)],
        trials,
        seed,
        sampler=sampler,
        hints=[other.candidates.config(int(other.costs.argmin())) for other in warm_start],
        priors=[other.results() for other in warm_start],
        storage=storage,
        name=space.name,
    )
    return ReplayResult(found.config, found.cost, space.optimum / found.cost, found.trials)
