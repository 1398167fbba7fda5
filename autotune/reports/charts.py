"""The geometry of the page's charts. Every position is a percentage, so a chart fits any width with its text intact."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from autotune.explanation.explanation import Explanation
from autotune.explanation.words import LABELS, duration
from autotune.reports.explanation import PARTS, narrow_layers, parts_of

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[float]
    logarithmic: bool = False

    def at(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        value = min(max(value, self.low), self.high)
        return round(100 * (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low)), 3)

    @staticmethod
    def linear(title: str, most: float) -> "Axis":
        """From 0, with at most five round steps."""
        most = most or 1
        power = 10 ** math.floor(math.log10(most / 5))
        step = next(power * unit for unit in (1, 2, 5, 10) if most <= 5 * power * unit)
        return Axis(title, 0, most, [step * count for count in range(int(most / step + 1e-9) + 1)])

    @staticmethod
    def decades(title: str, values: Sequence[float]) -> "Axis":
        first, last = math.floor(math.log10(min(values) / 1.1)), math.ceil(math.log10(1.1 * max(values)))
        return Axis(title, 10.0**first, 10.0**last, [10.0**power for power in range(first, last + 1)], True)


@dataclass(frozen=True)
class Block:
    left: float
    width: float
    style: str
    tip: str


@dataclass(frozen=True)
class Bar:
    label: str
    blocks: list[Block]
    total: str = ""


@dataclass
class Plot:
    x: Axis
    y: Axis
    lines: list[tuple[str, Point, Point]] = field(default_factory=list)
    dots: list[tuple[str, Point, float, str]] = field(default_factory=list)
    """Each with its style, radius and tip."""

    def place(self, point: Point) -> Point:
        return self.x.at(point[0]), round(100 - self.y.at(point[1]), 3)

    def line(self, style: str, points: Sequence[Point]) -> None:
        self.lines += [(style, a, b) for a, b in pairwise(map(self.place, points))]


def split_bars(found: Explanation) -> list[Bar]:
    """A rest below zero has no block; the table shows it."""
    longest, bars = max(side.wall_ms - min(side.rest_ms, 0) for side in found.sides), []
    for side in found.sides:
        left, blocks = 0.0, []
        for part, ms in parts_of(side).items():
            if ms > 0:
                blocks.append(Block(left, 100 * ms / longest, part, f"{PARTS[part]}: {duration(ms)}"))
                left += blocks[-1].width
        bars.append(Bar(LABELS[side.name], blocks, duration(side.wall_ms)))
    return bars


def timelines(found: Explanation) -> dict[str, Any]:
    """Each side's lanes, on one axis."""
    axis = Axis.linear("ms", max(spans[-1].start_ms + spans[-1].ms for spans in found.timelines.values()))
    sides = {}
    for side, spans in found.timelines.items():
        lanes: dict[str, list[Block]] = {lane: [] for lane in LABELS}
        for span in spans:
            tip = f"{span.name}: {duration(span.ms)}"
            lanes[span.lane].append(Block(axis.at(span.start_ms), 100 * span.ms / axis.high, span.part, tip))
        sides[LABELS[side]] = [Bar(LABELS[lane], blocks) for lane, blocks in lanes.items() if blocks]
    return {"axis": axis, "sides": sides}


def roofline(found: Explanation) -> Plot | None:
    """Layers without multiply-adds have no place on it."""
    rows = [row for side in found.roofs for row in found.layers[side] if row.flops and row.time_ms and row.roofline]
    if not rows:
        return None
    points = [(row.flops / row.bytes, row.flops / row.time_ms / 1e6) for row in rows]
    tops = {backend: roof.integer_gops or roof.gflops for backend, roof in found.roofs.items()}
    ridges = [tops[backend] / roof.gb_per_s[-1][1] for backend, roof in found.roofs.items()]
    plot = Plot(
        Axis.decades("FLOP per byte", [*(x for x, _ in points), *ridges]),
        Axis.decades("GFLOP/s", [*(y for _, y in points), *tops.values(), *(r.gflops for r in found.roofs.values())]),
    )
    for backend, roof in found.roofs.items():
        for style, (_, rate) in (("cache", roof.gb_per_s[0]), ("memory", roof.gb_per_s[-1])):
            start = max(plot.x.low, plot.y.low / rate)
            if start < (ridge := tops[backend] / rate):
                plot.line(f"{backend} {style}", [(start, start * rate), (ridge, tops[backend])])
        for level in sorted({roof.gflops, tops[backend]}):
            plot.line(backend, [(level / roof.gb_per_s[0][1], level), (plot.x.high, level)])
    for row, point in zip(rows, points, strict=True):
        tip = f"{row.name} on {LABELS[row.backend]}: {point[1]:.3g} GFLOP/s, {row.roofline:.0%} of its roofline"
        plot.dots.append((row.backend, plot.place(point), round(2 + 9 * row.share**0.5, 1), tip))
    return plot


def trade(found: Explanation) -> Plot | None:
    """A loss of 0 lies on the left edge, and an infinite one on the right."""
    if not (own := found.trade) or not own.plans_tried:
        return None
    losses = [plan["loss"] for plan in own.plans_tried if 0 < plan["loss"] < math.inf]
    slowest = max(plan["ms"] for plan in own.plans_tried)
    plot = Plot(Axis.decades(own.measure, [own.tolerance, *losses]), Axis.linear("ms", 1.1 * slowest))
    plot.line("limit cache", [(own.tolerance, 0), (own.tolerance, plot.y.high)])
    for plan in sorted(own.plans_tried, key=lambda plan: plan["chosen"]):
        style = "chosen" if plan["chosen"] else "past" if plan["loss"] > own.tolerance else "within"
        tip = f"{duration(plan['ms'])}, {own.measure} {plan['loss']:.1e}; narrow layers: {narrow_layers(plan)}"
        plot.dots.append((style, plot.place((plan["loss"], plan["ms"])), 7 if plan["chosen"] else 4, tip))
    return plot


def progress(found: Explanation) -> Plot | None:
    if not found.history:
        return None
    highest = max(100 * share for _, _, shares in found.history for share in shares.values())
    plot = Plot(Axis.linear("seconds of tuning", found.history[-1][0]), Axis.linear("% of defaults", max(highest, 105)))
    for backend in found.devices:
        own = [(at, trials, 100 * shares[backend]) for at, trials, shares in found.history if backend in shares]
        plot.line(backend, [(at, percent) for at, _, percent in own])
        for at, trials, percent in own:
            tip = f"{LABELS[backend]} after {at:g} s and {trials} trials: {percent:.1f}%"
            plot.dots.append((backend, plot.place((at, percent)), 2.5, tip))
    return plot
