"""The best known way to run a problem on a device: pinned, exact, stale, nearest shape, nearest device, default."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.device import Device
from autotune.cache import Contents, Key, Record
from autotune.cache.codecs import config_text
from autotune.cache.records import LossKey
from autotune.cache.text import shipped_contents
from autotune.families import Pick, all_families, default_pick, find_family
from autotune.families.catalogue import lowest_estimate
from autotune.families.fingerprint import staleness
from autotune.memo import cached_property
from autotune.ops import Problem
from autotune.selection.similarity import ProblemIndex, distance

NEIGHBOURS = 3
NEAR_PLACES = 6  # devices, or sets of their cores, to borrow from
TOO_NEAR_TO_TELL = 1.1  # the ratio of two estimates
FEWEST_SAMPLES = 3  # of an operator's own, before the other operators' losses are left out
_Place = tuple[str, str, bool]
"""A device, its cores, and whether this cache measured it, rather than the package's own."""


@dataclass(frozen=True)
class Known:
    pick: Pick
    origin: str
    time_ms: float | None
    """Measured, or scaled from a neighbour on this device; None where this device has measured nothing like it."""
    pinned: bool = False
    stale_because: str = ""


def key_of(problem: Problem, device: Device) -> Key:
    return Key(device.key, device.core_set, problem.text)


def bare_text(text: str) -> str:
    return text.partition(" post=")[0].partition(" layout=")[0]


def _pick_of(record: Record, problem: Problem, device: Device) -> Pick | None:
    family = find_family(f"{device.backend}/{record.family}")
    return family.pick(problem, device, record.config) if family else None


def work(problem: Problem) -> float:
    """What a time that was not measured is taken to grow with."""
    return problem.flops + 4 * problem.bytes


class Knowledge:
    def __init__(self, contents: Contents, shipped: bool = True) -> None:
        self.contents, self._shipped = contents, shipped

    def under(self, overlay: Contents) -> "Knowledge":
        return Knowledge(self.contents.under(overlay), self._shipped)

    def learn(self, entries: Contents) -> None:
        """Puts entries in place of those of the contents, at a cost that does not grow with the records held."""
        indexes, relatives = self._own_indexes, self._relatives
        for device, cores, problem in (key for key in entries.records.rows if key not in self.contents.records.rows):
            indexes.setdefault(problem.partition(" ")[0], defaultdict(ProblemIndex))[device, cores, True].texts.append(
                problem
            )
            if (bare := bare_text(problem)) != problem:
                relatives.setdefault((device, cores, bare), []).append(problem)
        self.contents.update(entries)
        if entries.losses:
            vars(self).pop("_loss_samples", None)

    def _of(self, is_own: bool) -> Contents:
        return self.contents if is_own else shipped_contents()

    def _index(self, is_own: bool) -> dict[str, dict[_Place, ProblemIndex]]:
        indexes: defaultdict[str, defaultdict[_Place, ProblemIndex]] = defaultdict(lambda: defaultdict(ProblemIndex))
        for device, cores, problem in self._of(is_own).records.rows:
            indexes[problem.partition(" ")[0]][device, cores, is_own].texts.append(problem)
        return dict(indexes)

    @cached_property
    def _own_indexes(self) -> dict[str, dict[_Place, ProblemIndex]]:
        return self._index(True)

    @cached_property
    def _shipped_indexes(self) -> dict[str, dict[_Place, ProblemIndex]]:
        return self._index(False) if self._shipped else {}

    @cached_property
    def _relatives(self) -> dict[tuple[str, str, str], list[str]]:
        """The problems that have a fused tail or a layout, by their bare form."""
        index = defaultdict(list)
        for device, cores, problem in self.contents.records.rows:
            if (bare := bare_text(problem)) != problem:
                index[device, cores, bare].append(problem)
        return index

    def stored(self, problem: Problem, device: Device, key: Key | None = None) -> Iterator[Known]:
        """The problem's own records that are valid on this device: best first, and the stale ones last."""
        stale, key = [], key or key_of(problem, device)
        for record in self.contents.records.get(key, ()):
            if pick := _pick_of(record, problem, device):
                if because := staleness(record.source, pick.family, record.config, key.problem, device):
                    stale.append(Known(pick, "stale", record.time_ms or None, stale_because=because))
                else:
                    yield Known(pick, "exact", record.time_ms or None)
        yield from stale

    def was_searched(self, key: Key) -> bool:
        """Whether its winner has met a rival. Where a search found none that works, it notes the default's loss."""
        timed = {(record.family, config_text(record.config)) for record in self.contents.records.get(key, ())}
        return len(timed) > 1 or (bool(timed) and LossKey(*key, "default") in self.contents.losses)

    def pinned(self, problem: Problem, device: Device) -> Known | None:
        """A pin on a plain problem also holds for it with any tail or layout."""
        if not self.contents.pins:
            return None
        for pinned in (problem, problem.bare):
            pin = self.contents.pins.get(key_of(pinned, device))
            family = find_family(f"{device.backend}/{pin.family}") if pin else None
            if pin and family and (pick := family.pick(problem, device, pin.config)):
                times = (known.time_ms for known in self.stored(problem, device) if known.pick == pick)
                return Known(pick, "exact", next(times, None), pinned=True)
        return None

    def best(self, problem: Problem, device: Device) -> Known:
        if known := self.pinned(problem, device) or next(self.stored(problem, device), None):
            return known
        # The same layer with another fused tail or layout has the same best tile.
        bare = key_of(problem.bare, device)
        for text in (bare.problem, *sorted(self._relatives.get(bare, ()), key=len)):
            for known in self.stored(problem, device, bare._replace(problem=text)):
                return known if problem == problem.bare else Known(known.pick, "near-shape", known.time_ms)
        return self.borrowed(problem, device)

    def borrowed(self, problem: Problem, device: Device, *, leave_out: bool = False) -> Known:
        """With `leave_out`, as if no device had ever tuned this problem, with any tail."""
        for origin in ("near-shape", "near-device"):
            neighbours = self.neighbours(problem, device, origin, leave_out=leave_out)
            if neighbours and (pick := adapt(problem, device, [record for _, record in neighbours])):
                nearest, record = neighbours[0]
                time_ms = record.time_ms * work(problem) / work(nearest) if origin == "near-shape" else None
                return Known(_or_default(pick, problem, device, nearest, record), origin, time_ms or None)
        return Known(default_pick(problem, device), "default", None)

    def neighbours(
        self, problem: Problem, device: Device, origin: str, *, leave_out: bool = False
    ) -> list[tuple[Problem, Record]]:
        """The winners of the most similar problems of this width, on this device or else on the nearest others."""
        here, indexes = (device.key, device.core_set, True), self._own_indexes.get(problem.op, {})
        gaps = {here: 0.0} if here in indexes else {}
        if origin != "near-shape":
            indexes = {**indexes, **self._shipped_indexes.get(problem.op, {})}
            gaps = {place: gap for place in indexes if place != here and (gap := self._gap(device, place)) < math.inf}
        similar = [
            (gaps[place] + distance(problem, other), place, other)
            for place in sorted(gaps, key=gaps.__getitem__)[:NEAR_PLACES]
            for other in indexes[place].near(problem)
            if (other.dtype.bytes, other.arithmetic) == (problem.dtype.bytes, problem.arithmetic)
            and not (leave_out and other.bare == problem.bare)
        ]
        found: list[tuple[float, Problem, Record]] = []
        for gap, (key, cores, is_own), other in sorted(similar, key=lambda entry: entry[0]):
            if len(found) == NEIGHBOURS or (found and gap > 1.5 * found[0][0] + 0.02):
                break
            records = list(self._of(is_own).records.get(Key(key, cores, other.text), ()))
            if problem.operator.added:  # a runner-up has passed a check, and the default may never have
                records.sort(key=lambda record: not _pick_of(record, problem, device))
            for record in records[:1]:
                family = find_family(f"{device.backend}/{record.family}")
                found += [(gap, other, record)] if family and family.runs(problem) else []
        return [(other, record) for _, other, record in found]

    def _gap(self, device: Device, place: _Place) -> float:
        """Infinite where the other device's winners would be worse than the defaults."""
        key, cores, is_own = place
        other = self._of(is_own).devices.get(key, {})
        alike = key.startswith(device.backend) and other.get(device.resembles_by) == getattr(
            device, device.resembles_by
        )
        return 0.5 * (cores != device.core_set) + (key != device.key) if alike else math.inf

    def miss_reason(self, problem: Problem, device: Device, known: Known) -> str:
        if known.origin == "exact" or known.stale_because:
            return known.stale_because
        places = {place[:2] for indexes in self._own_indexes.values() for place in indexes}
        if key_of(problem, device) in self.contents.records.rows:
            return "the stored configurations are not valid on this device"
        if (device.key, device.core_set) in places:
            return "this shape is not tuned" if known.origin == "near-shape" else "this operator is not tuned"
        if others := sorted(cores for key, cores in places if key == device.key):
            return f"tuned for {' and '.join(others)} threads, not {device.core_set}"
        return "this device is not in the cache" if places else "the cache is missing or empty"

    def _losses(self, is_own: bool) -> dict[tuple[str, str, str], list[float]]:
        samples = defaultdict(list)
        for key in (losses := self._of(is_own).losses):
            for where in (key.device, key.device.partition("-")[0]):
                for op in (key.problem.partition(" ")[0], ""):
                    samples[where, key.origin, op].append(losses.get(key, 0))
        return samples

    @cached_property
    def _loss_samples(self) -> list[dict[tuple[str, str, str], list[float]]]:
        return [self._losses(True), *([self._losses(False)] if self._shipped else [])]

    def expected_loss(self, problem: Problem, device: Device, origin: str) -> float | None:
        """The mean of what such answers were measured to lose: on this device and operator, if there are enough."""
        if origin == "exact":
            return 0
        for kind in dict.fromkeys((origin, "near-shape", "near-device", "default")):
            for samples in self._loss_samples:
                for where in (device.key, device.backend):
                    if every := samples.get((where, kind, "")):
                        own = samples.get((where, kind, problem.op), [])
                        return fmean(own if len(own) >= FEWEST_SAMPLES else every)
        return None


def _or_default(pick: Pick, problem: Problem, device: Device, neighbour: Problem, record: Record) -> Pick:
    """A borrowed pick may be estimated to lose to the default only by as much as the neighbour's winner was, which
    the timings then overruled. They overruled nothing about a family that could not run the neighbour."""
    if neighbour.bare == problem.bare or pick.family.added or problem.operator.added:
        return pick
    default, overruled = default_pick(problem, device), 1.0
    if (behind := pick.estimate(problem, device) / default.estimate(problem, device)) <= TOO_NEAR_TO_TELL:
        return pick
    rival = default.family.runs(neighbour) and lowest_estimate(default.family, neighbour, device)
    if rival and (winner := _pick_of(record, neighbour, device)):
        overruled = winner.estimate(neighbour, device) / rival[0]
    return pick if behind <= TOO_NEAR_TO_TELL * overruled else default


def adapt(problem: Problem, device: Device, records: Sequence[Record]) -> Pick | None:
    """The valid configuration that best follows both the records, nearest first, and the family's own estimate."""
    family = all_families()[f"{device.backend}/{records[0].family}"]
    if family.added and (pick := family.pick(problem, device, records[0].config)):
        return pick  # a blend of several winners has never been checked
    points = family.points(problem, device)
    if not points:
        return None
    configs = [record.config for record in records if record.family == family.name]
    scores = np.log(family.estimate(problem, device, points.columns))
    for config in configs:
        for name, value in config.items():
            # Thread counts are left to the estimate: they follow the problem's size and this machine's cores.
            if (
                name in points.columns
                and name not in family.space.having("threads")
                and family.space.accepts(name, value)
            ):
                scores += backend_of(device).borrowed_worth / len(configs) * (points.columns[name] != value)
    return Pick.of(family, points.config(int(scores.argmin())))
