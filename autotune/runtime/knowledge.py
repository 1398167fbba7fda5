"""The best known way to run a problem on a device: exact, stale, nearest shape, nearest device, or the default."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from autotune.backends.device import CPU, CpuDevice, Device
from autotune.cache import Contents, Key, Record
from autotune.cache.shipped import shipped_contents
from autotune.errors import InputError
from autotune.families import Pick, all_families, default_pick
from autotune.ops import Problem
from autotune.ops.catalogue import parse_problem

NEIGHBOURS = 3
# What a borrowed value is worth beside the family's estimate, as a share of the time. The CPU's estimates know about
# remainders of tiles, which do not carry over from another shape; those for GPUs know too little to overrule much.
_TRUST = {CPU: 0.02, "opencl": 0.3}


@dataclass(frozen=True)
class Known:
    pick: Pick
    origin: str
    time_ms: float | None
    """Measured, or scaled from a neighbour on this device; None where this device has measured nothing like it."""


def key_of(problem: Problem, device: Device) -> Key:
    return Key(device.key, device.core_set, problem.text)


def _bare_text(text: str) -> str:
    return text.partition(" post=")[0].partition(" layout=")[0]


@lru_cache(maxsize=8192)
def _parsed(text: str) -> Problem | None:
    try:
        return parse_problem(text)
    except InputError:  # an operator of a later version
        return None


@lru_cache(maxsize=8192)
def _traits(problem: Problem) -> tuple[tuple[float, ...], tuple[object, ...]]:
    """Sizes on a log scale, and the attributes that change which algorithm suits."""
    first, result = problem.operands[0], problem.result
    channels = first[1] if len(first) == 4 else first[-1] if first else 1
    outputs = result[problem.channel_axis] if result else 1
    sizes = (math.prod(result) / outputs, outputs, channels, problem.operator.terms(problem))
    kinds = [value for name, value in problem.attributes if name in ("kernel", "stride", "mode", "axis", "axes")]
    depthwise = problem.op == "conv2d" and problem["groups"] == channels > 1
    return tuple(map(math.log2, sizes)), (depthwise, len(problem.shapes), problem.layout, *kinds)


def distance(a: Problem, b: Problem) -> float:
    (sizes, kinds), (other_sizes, other_kinds) = _traits(a), _traits(b)
    differing = sum(x != y for x, y in zip(kinds, other_kinds, strict=True))
    return math.dist(sizes, other_sizes) + 3 * differing + 0.01 * (a.post != b.post) + 0.01 * (a.bare != b.bare)


def _work(problem: Problem) -> float:
    return problem.flops + 4 * problem.bytes


class Knowledge:
    def __init__(self, contents: Contents, shipped: bool = True) -> None:
        self.contents, self._shipped = contents, shipped

    @cached_property
    def _by_operator(self) -> dict[str, list[tuple[Key, Record, bool]]]:
        """Each key's winner, and whether it was measured by this cache rather than shipped with the package."""
        index = defaultdict(list)
        for contents in (self.contents, *([shipped_contents()] if self._shipped else [])):
            for key, records in contents.records.items():
                index[key.problem.partition(" ")[0]].append((key, records[0], contents is self.contents))
        return index

    @cached_property
    def _by_bare_problem(self) -> dict[Key, list[Key]]:
        index = defaultdict(list)
        for key in self.contents.records:
            index[key._replace(problem=_bare_text(key.problem))].append(key)
        return index

    def stored(self, problem: Problem, device: Device, key: Key | None = None) -> Iterator[Known]:
        """The problem's own records that are valid on this device, best first."""
        for record in self.contents.records.get(key or key_of(problem, device), ()):
            family = all_families().get(f"{device.backend}/{record.family}")
            if family and (pick := family.pick(problem, device, record.config)):
                yield Known(pick, "exact" if record.source == family.source_digest(device) else "stale", record.time_ms)

    def best(self, problem: Problem, device: Device) -> Known:
        own = key_of(problem, device)
        # The same layer with another fused tail or layout has the same best tile.
        relatives = sorted(self._by_bare_problem.get(key_of(problem.bare, device), ()), key=lambda k: len(k.problem))
        for key in (own, *relatives):
            for known in self.stored(problem, device, key):
                exact = key == own or problem == problem.bare
                return known if exact else Known(known.pick, "near-shape", known.time_ms)
        for origin in ("near-shape", "near-device"):
            neighbours = self.neighbours(problem, device, origin)
            if neighbours and (pick := adapt(problem, device, [record for _, record in neighbours])):
                nearest, record = neighbours[0]
                time_ms = record.time_ms * _work(problem) / _work(nearest) if origin == "near-shape" else None
                return Known(pick, origin, time_ms)
        return Known(default_pick(problem, device), "default", None)

    def neighbours(self, problem: Problem, device: Device, origin: str) -> list[tuple[Problem, Record]]:
        """The winners of the most similar problems, on this very device or else on the most similar others."""
        scored = []
        for key, record, is_own in self._by_operator.get(problem.op, ()):
            here = is_own and key[:2] == (device.key, device.core_set)
            if here != (origin == "near-shape") or not key.device.startswith(device.backend):
                continue
            family, other = all_families().get(f"{device.backend}/{record.family}"), _parsed(key.problem)
            gap = 0 if here else self._device_gap(device, key, is_own)
            if family and other and family.applies(problem) and gap < math.inf:
                scored.append((gap + distance(problem, other), other, record))
        scored.sort(key=lambda entry: entry[0])
        return [(other, record) for gap, other, record in scored[:NEIGHBOURS] if gap <= 1.5 * scored[0][0] + 0.02]

    def _device_gap(self, device: Device, key: Key, is_own: bool) -> float:
        """Infinite where the other device's winners would be worse than the defaults."""
        other = (self.contents if is_own else shipped_contents()).devices.get(key.device, {})
        if isinstance(device, CpuDevice):
            alike = other.get("instruction_set") == device.instruction_set
        else:
            alike = other.get("kind") == device.kind
        return 0.5 * (key.cores != device.core_set) + (key.device != device.key) if alike else math.inf


def adapt(problem: Problem, device: Device, records: Sequence[Record]) -> Pick | None:
    """The valid configuration that best follows both the records, nearest first, and the family's own estimate."""
    family = all_families()[f"{device.backend}/{records[0].family}"]
    points = family.points(problem, device)
    if not points:
        return None
    configs = [record.config for record in records if record.family == family.name]
    scores = np.log(family.estimate(problem, device, points.columns))
    for config in configs:
        for name, value in config.items():
            # Thread counts are left to the estimate: they follow the problem's size and this machine's cores.
            if name in points.columns and name != "threads" and family.space.accepts(name, value):
                scores += _TRUST[device.backend] / len(configs) * (points.columns[name] != value)
    return Pick.of(family, points.config(int(scores.argmin())))
