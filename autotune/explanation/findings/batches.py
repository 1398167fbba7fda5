"""The batch size at which the other side starts to win."""

import math
import time
from collections.abc import Iterator, Mapping

import numpy as np

from autotune.backends.device import CPU
from autotune.errors import InputError, counted
from autotune.explanation.findings import reshaping
from autotune.explanation.findings.finding import TRIAL_SECONDS, Finding, Gain, Profile
from autotune.explanation.timer import FEWEST_ROUNDS
from autotune.explanation.verdict import Side
from autotune.explanation.words import factor, side_name
from autotune.ops import Problem

KIND = "batch"
ALLOWED_SECONDS = 6.0
BUILD_SECONDS = 0.4  # for a problem's two kernels, nearly all of it the OpenCL driver's
DOUBLINGS = 5
SAMPLED_PROBLEMS, SAMPLED_SCALE, SAMPLED_MS = 6, 8, 20


def predicted_ms(side: Side, scale: float, slopes: Mapping[str, float]) -> float:
    """At `scale` times the batch: kernels and transfers grow with it, and launching and waiting do not. A side's
    slope is below 1 where its kernels get more efficient, as on a GPU that one sample does not fill."""
    return side.wall_ms + (scale - 1) * (slopes.get(side.name, 1) * side.kernel_ms + side.split.transfer)


def predicted_turn(leader: Side, other: Side, batch: int, slopes: Mapping[str, float]) -> int | None:
    """The nearest batch size at which `other` is predicted to be faster, if there is one."""
    lead = other.wall_ms - leader.wall_ms
    lead_at_twice = predicted_ms(other, 2, slopes) - predicted_ms(leader, 2, slopes)
    closing = (lead - lead_at_twice) / batch  # for each further sample
    if closing > 0:
        return math.floor(batch + lead / closing) + 1
    smaller = math.ceil(batch + lead / closing) - 1 if closing else 0
    return smaller if smaller >= 1 else None


def turning_batch(profile: Profile) -> Iterator[Finding]:
    """Every batch size needs new kernels on both sides, so unless it is asked for it is measured only if quick."""
    model = profile.timer.subject.model
    firsts = {shape[0] for shape in model.graph.input_shapes.values() if shape}
    if len(profile.sides) == 1 or not firsts:
        return
    batch = min(firsts)
    leader, other = sorted(
        (profile.sides[CPU].side, profile.sides[profile.other_side].side), key=lambda side: side.wall_ms
    )
    if leader.name == profile.other_side and batch == 1 and not profile.batches:
        return  # a larger batch only feeds a GPU better
    name = side_name(other.name)
    gains = {size: _measure(profile, batch, size, leader, other) for size in sorted(set(profile.batches))}
    why_not = "--batch N measures a size"
    try:
        gains = gains or _search(profile, batch, leader, other)
    except InputError:
        why_not = "this model cannot be read at another batch size to measure one"
    seen = ", ".join(f"{factor(gain.after_ms / gain.before_ms)} at {size}" for size, gain in sorted(gains.items()))
    seen = f"Its time over {side_name(leader.name)}'s is {factor(other.wall_ms / leader.wall_ms)} at {batch}, {seen}."
    if wins := [size for size, gain in gains.items() if gain.is_real]:
        size = min(wins, key=lambda size: abs(size - batch))
        found = f"{side_name(other.name, capital=True)} starts to win at a batch of {size}. {seen}"
        yield Finding(KIND, found, f"At that size, run on {name}; a tune at that size decides it.", gains[size])
    elif gains:
        size = max(gains, key=lambda size: abs(size - batch))
        found = f"{side_name(other.name, capital=True)} wins at none of the batch sizes that were measured. {seen}"
        kept = gains[size].reversed(f"a batch of {size}, moved from {name} to {side_name(leader.name)}")
        yield Finding(KIND, found, f"Stay on {side_name(leader.name)}.", kept)
    else:
        yield _estimate(profile, batch, leader, other, why_not)


def _estimate(profile: Profile, batch: int, leader: Side, other: Side, why_not: str) -> Finding:
    (slopes, sampled), name = _slopes(profile) if leader.name == CPU else ({}, 0), side_name(other.name)
    timed = f" and from {counted(sampled, 'layer')} timed at a batch of {SAMPLED_SCALE * batch}" if sampled else ""
    turn, basis = predicted_turn(leader, other, batch, slopes), f"That is an estimate from the split{timed}; {why_not}."
    if turn and (turn > batch or leader.name == profile.other_side):
        size = 2 * turn if turn > batch else turn
        found = f"{side_name(other.name, capital=True)} should start to win at a batch of {turn}. {basis}"
        remedy, before, after = f"From that size on, run on {name}.", leader, other
    else:
        size = batch * SAMPLED_SCALE
        found = f"{side_name(other.name, capital=True)} should win at no batch size. {basis}"
        remedy, before, after = f"Stay on {side_name(leader.name)}.", other, leader
    times = predicted_ms(before, size / batch, slopes), predicted_ms(after, size / batch, slopes)
    of = f"a batch of {size}, moved from {side_name(before.name)} to {side_name(after.name)}"
    return Finding(KIND, found, remedy, Gain.estimated(*times, of))


def _slopes(profile: Profile) -> tuple[dict[str, float], int]:
    """How each side's kernels grow with the batch, from the heaviest layers; and how many layers those are."""
    times: dict[Problem, dict[str, list[float]]] = {}
    for side in (CPU, profile.other_side):
        for problem, layers in profile.sides[side].runner.planned.network.distinct.items():
            times.setdefault(problem, {})[side] = [profile.sides[side].layer_ms[index] for index in layers]
    quick = [p for p, own in times.items() if len(own) == 2 and max(own[CPU] + own[profile.other_side]) < SAMPLED_MS]
    heaviest = sorted(quick, key=lambda problem: -sum(times[problem][profile.other_side]))[:SAMPLED_PROBLEMS]
    grown = {problem: large for problem in heaviest if (large := reshaping.with_batch(problem, SAMPLED_SCALE))}
    if not grown or time.monotonic() > profile.timer.opened + ALLOWED_SECONDS:
        return {}, 0
    planned, knowledge = profile.sides[profile.other_side].runner.planned, profile.timer.subject.knowledge
    field = [(p, knowledge.best(p, device).pick) for device in planned.machine.devices.values() for p in grown.values()]
    timed = np.median(profile.timer.time_alone(field, planned), axis=0).reshape(2, -1)
    counts, slopes = [len(times[problem][CPU]) for problem in grown], {}
    for side, own in zip((CPU, profile.other_side), timed, strict=True):
        growth = float(own @ counts) / max(sum(sum(times[problem][side]) for problem in grown), 1e-9)
        slopes[side] = max(growth - 1, 0) / (SAMPLED_SCALE - 1)
    return slopes, sum(counts)


def _search(profile: Profile, batch: int, leader: Side, other: Side) -> dict[int, Gain]:
    """The farthest size that there is time for, and if the other side wins there, a bisection of the doublings."""
    until, model = time.monotonic() + ALLOWED_SECONDS, profile.timer.subject.model
    if not model.at_size:
        raise InputError("a bundle holds its own sizes only")
    steps = range(1, DOUBLINGS + 1)
    sizes = [batch << n for n in steps] if leader.name == CPU else [batch >> n for n in steps if batch >> n]
    building = BUILD_SECONDS * len(profile.planned.network.distinct) + TRIAL_SECONDS

    def fits(size: int) -> bool:
        runs = 2 * (FEWEST_ROUNDS + 1) * (leader.wall_ms + other.wall_ms) / 1e3 * size / batch
        return time.monotonic() + building + runs < until

    gains: dict[int, Gain] = {}
    while sizes := list(filter(fits, sizes)):
        at = len(sizes) // 2 if gains else len(sizes) - 1
        gains[sizes[at]] = _measure(profile, batch, sizes[at], leader, other)
        sizes = sizes[:at] if gains[sizes[at]].is_real else sizes[at + 1 :]
    return gains


def _measure(profile: Profile, batch: int, size: int, leader: Side, other: Side) -> Gain:
    subject = profile.timer.subject
    if not subject.model.at_size:
        raise InputError("a bundle holds its own sizes only; for --batch, give the model's own file")
    shapes = subject.model.graph.input_shapes
    model = subject.model.at_size({n: (size, *s[1:]) if s[:1] == (batch,) else s for n, s in shapes.items()})
    plans = [subject.planned(side.name, model) for side in (leader, other)]
    before, after = profile.timer.time(profile.timer.enter(plans, model.graph.random_inputs()), TRIAL_SECONDS).T
    return Gain.between(before, after, f"a batch of {size}, moved to {side_name(other.name)}")
