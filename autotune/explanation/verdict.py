"""Which placement wins, by how much, and why. It takes plain cost tables, in milliseconds."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field

from autotune.explanation.words import LABELS, MIXED, duration, factor, side_name, span
from autotune.tuning.race import TIE, Ratio, paired_ratio

KERNELS, OUTSIDE = "kernels", "outside the kernels"


@dataclass(frozen=True)
class Split:
    compute: float = 0
    launch: float = 0
    transfer: float = 0
    layout: float = 0
    waiting: float = 0


@dataclass(frozen=True)
class Side:
    """One placement of a model: `cpu`, `opencl` or `mixed`."""

    name: str
    wall_ms: float
    split: Split
    """Parts that nobody measured stay 0, and show in the rest."""
    operators: Mapping[str, float] = field(default_factory=dict)
    """Kernel time by type."""
    samples_ms: Sequence[float] = ()
    """Wall times, one from each round of runs that were interleaved with the other sides'."""

    @property
    def rest_ms(self) -> float:
        return self.wall_ms - sum(astuple(self.split))

    @property
    def kernel_ms(self) -> float:
        return self.split.compute + self.split.layout

    @property
    def outside_ms(self) -> float:
        return self.wall_ms - self.kernel_ms


@dataclass(frozen=True)
class Verdict:
    winner: str
    """In a tie, the plainer of the two."""
    runner_up: str | None
    tie: bool
    speedup: float | None
    """The runner-up's time over the winner's."""
    interval: tuple[float, float] | None
    """Holds the true speed-up nine times in ten. None without interleaved runs."""
    cause: str | None
    """Where the slower of the CPU and OpenCL loses most: `kernels`, or `outside the kernels`."""
    sentences: list[str]


def time_ratio(a: Side, b: Side) -> Ratio:
    if a.samples_ms and b.samples_ms:
        return paired_ratio(a.samples_ms, b.samples_ms)
    return Ratio(*[a.wall_ms / b.wall_ms] * 3)


def is_slower(ratio: Ratio) -> bool:
    """By more than a tie, and by more than chance."""
    return ratio.median > 1 + TIE and ratio.low > 1


def judge(sides: Sequence[Side]) -> Verdict:
    """Wall time decides. Kernel time only explains."""
    ordered = sorted(sides, key=lambda side: list(LABELS).index(side.name))
    if len(ordered) == 1:
        return Verdict(ordered[0].name, None, False, None, None, None, _alone(ordered[0]))
    fastest = min(ordered, key=lambda side: side.wall_ms)
    winner = next(side for side in ordered if not is_slower(time_ratio(side, fastest)))
    second = min((side for side in ordered if side is not winner), key=lambda side: side.wall_ms)
    ratio, rounds = time_ratio(second, winner), min(len(winner.samples_ms), len(second.samples_ms))
    tie, first, other = not is_slower(ratio), side_name(winner.name), side_name(second.name)
    spread = f" (90% interval {factor(ratio.low)} to {factor(ratio.high)}, from {rounds} interleaved rounds)"
    times = f"{duration(winner.wall_ms)} against {duration(second.wall_ms)}"
    if tie:
        opening = f"It is a tie between {first} and {other}: {times}, a ratio of {factor(ratio.median)}"
    else:
        opening = f"{side_name(winner.name, capital=True)} wins: {times} for {other}, {factor(ratio.median)} as fast"
    sentences = [f"{opening}{spread if rounds else ''}.", *([f"Keep {first}."] if tie else [])]
    cause, singles = None, sorted((side for side in ordered if side.name != MIXED), key=lambda side: side.wall_ms)
    if len(singles) == 2 and is_slower(time_ratio(singles[1], singles[0])):
        cause, why = _blame(*singles)
        sentences += why
    interval = (ratio.low, ratio.high) if rounds else None
    return Verdict(winner.name, second.name, tie, ratio.median, interval, cause, sentences)


def _alone(side: Side) -> list[str]:
    sentence = f"{side_name(side.name, capital=True)} is the only placement here: a run takes {duration(side.wall_ms)}"
    if rounds := len(side.samples_ms):
        _, low, high = paired_ratio(side.samples_ms, [1] * rounds)
        sentence += f" (90% interval {span(low, high)}, from {rounds} rounds)"
    share = f"Its layers take {min(side.kernel_ms / side.wall_ms, 1):.0%} of that"
    if side.operators:
        op = max(side.operators, key=side.operators.__getitem__)
        share += f", and {op} has {side.operators[op] / (sum(side.operators.values()) or 1):.0%} of their time"
    return [f"{sentence}.", f"{share}."]


def _blame(fast: Side, slow: Side) -> tuple[str, list[str]]:
    name, kernels = side_name(slow.name, capital=True), f"{duration(slow.kernel_ms)} against {duration(fast.kernel_ms)}"
    outside = " against ".join(duration(side.outside_ms - min(side.rest_ms, 0)) for side in (slow, fast))
    if slow.outside_ms - fast.outside_ms > slow.kernel_ms - fast.kernel_ms:
        split = slow.split
        most, part = max((split.launch, "launching"), (split.transfer, "transfers"), (split.waiting, "waiting"))
        detail = f" The largest part is {part}, at {duration(most)}." if most > slow.rest_ms else ""
        trap = slow.kernel_ms < fast.kernel_ms
        closing = f"Its kernels alone are faster, {kernels}, so kernel time would pick the wrong side."
        return OUTSIDE, [
            f"{name} loses outside the kernels, where it spends {outside}.{detail}",
            closing if trap else f"Its kernels take {kernels}.",
        ]
    gaps = {op: ms - fast.operators[op] for op, ms in slow.operators.items() if op in fast.operators}
    worst = max(gaps, key=gaps.__getitem__, default="")
    detail = f" The largest gap is in {worst}, at {duration(gaps[worst])}." if gaps.get(worst, 0) > 0 else ""
    return KERNELS, [
        f"{name} loses in its kernels, which take {kernels}.{detail}",
        f"Outside them it spends {outside}.",
    ]
