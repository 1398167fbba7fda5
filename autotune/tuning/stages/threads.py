"""The same plan with its CPU kernels shared among another number of threads."""

from collections.abc import Collection
from functools import cache

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import CPU
from autotune.families import Pick
from autotune.ops import Problem
from autotune.planning.plan import Planned


def threads_of(pick: Pick) -> int:
    """1 for a layer that does not use the pool."""
    return max(pick.values("threads").values(), default=1) if pick.backend == CPU else 1


def _on_threads(pick: Pick, problem: Problem, cpu: CpuDevice, threads: int) -> Pick:
    counts = dict.fromkeys(pick.values("threads"), threads)
    options = (pick.family.pick(problem, cpu, one.config | counts) for one in (pick, pick.plain("sharing")))
    return next(filter(None, options), pick) if pick.backend == CPU and counts else pick


def with_threads(planned: Planned, threads: int, layers: Collection[int]) -> Planned:
    """These layers on this many threads, where their spaces allow it."""
    changed, picks = cache(_on_threads), list(planned.decisions.picks)
    for index in layers:
        picks[index] = changed(picks[index], planned.network.layers[index].problem, planned.machine.cpu, threads)
    return planned.deciding(picks=tuple(picks))


def with_fewer_threads(planned: Planned) -> dict[int, Planned]:
    """By the most threads that any layer then has: one, and the two largest powers of two below the plan's own."""
    used = [threads_of(pick) for pick in planned.decisions.picks]
    below = [1 << power for power in range((max(used, default=1) - 1).bit_length())]
    return {
        most: with_threads(planned, most, [index for index, threads in enumerate(used) if threads > most])
        for most in dict.fromkeys(below[:1] + below[-2:])
    }
