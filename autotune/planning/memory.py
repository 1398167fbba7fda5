"""Shares memory between buffers whose lifetimes do not overlap."""

from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

from autotune.ops.dims import magnitude, most

ALIGNMENT = 64  # bytes: a cache line
MOST_GROWTH = 4 / 3  # of an arena, to keep its lines with their cores


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int
    last: int
    """The first and the last step that touch the buffer."""
    stage: int = 0
    """The one in which its size becomes known."""

    @property
    def steps(self) -> range:
        return range(self.first, self.last + 1)


def _in_lines(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def arena_offsets(lifetimes: dict[str, Lifetime]) -> tuple[dict[str, int], int]:
    """Each buffer's offset in one arena, and the arena's size. Largest first, each into the lowest gap that fits."""
    offsets: dict[str, int] = {}
    live_at: dict[int, list[tuple[int, int]]] = {}
    for name, lifetime in sorted(lifetimes.items(), key=lambda item: -item[1].size):
        steps, size, offset = lifetime.steps, _in_lines(lifetime.size), 0
        for start, end in sorted({span for step in steps for span in live_at.get(step, ())}):
            if start - offset >= size:
                break
            offset = max(offset, end)
        offsets[name] = offset
        for step in steps:
            live_at.setdefault(step, []).append((offset, offset + size))
    return offsets, max((offsets[name] + lifetime.size for name, lifetime in lifetimes.items()), default=0)


def shared_slots(lifetimes: dict[str, Lifetime]) -> tuple[dict[str, int], list[int]]:
    """Each buffer's slot, and the slots' sizes, for devices where a buffer is an object and not an address."""
    slots: dict[str, int] = {}
    tenants: list[list[Lifetime]] = []
    taken_at: dict[int, set[int]] = {}
    for name, lifetime in sorted(lifetimes.items(), key=lambda item: (item[1].stage, -magnitude(item[1].size))):
        taken = set[int]().union(*(taken_at.setdefault(step, set()) for step in lifetime.steps))
        free = (slot for slot, others in enumerate(tenants) if others[0].stage == lifetime.stage and slot not in taken)
        slots[name] = next(free, len(tenants))
        if slots[name] == len(tenants):
            tenants.append([])
        tenants[slots[name]].append(lifetime)
        for step in lifetime.steps:
            taken_at[step].add(slots[name])
    return slots, [reduce(most, dict.fromkeys(other.size for other in others)) for others in tenants]


def threaded_offsets(lifetimes: dict[str, Lifetime]) -> tuple[dict[str, int], int]:
    """As `arena_offsets`, but with each buffer in the middle of a slot where that takes little more memory.

    The first threads write the first half of a tensor, and the others the second. With one middle for all, a core
    writes where it wrote before, and does not have to take each line from another's cache.
    """
    packed, (slots, sizes) = arena_offsets(lifetimes), shared_slots(lifetimes)
    starts = [0, *accumulate(map(_in_lines, sizes))]
    if starts[-1] > MOST_GROWTH * packed[1]:
        return packed
    margins = {name: (sizes[slot] - lifetimes[name].size) // (2 * ALIGNMENT) for name, slot in slots.items()}
    return {name: starts[slot] + margins[name] * ALIGNMENT for name, slot in slots.items()}, starts[-1]


def open_offsets(lifetimes: dict[str, Lifetime], stages: int) -> tuple[dict[str, int], list[int]]:
    """Each buffer's offset in an arena of open sizes, and the arena's size in each stage. It is a row of slots, those
    whose sizes are known sooner first, so that nothing moves when a later size is read."""
    slots, sizes = shared_slots(lifetimes)
    starts = [0, *accumulate(_in_lines(most(size, 0)) for size in sizes)]
    ends = [1 + max((slots[x] for x in slots if lifetimes[x].stage <= stage), default=-1) for stage in range(stages)]
    return {name: starts[slot] for name, slot in slots.items()}, [starts[end] for end in ends]
