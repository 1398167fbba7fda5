"""One traced run as spans on the host's clock. They leave no gap and never overlap, so they split its wall time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autotune.backends.device import CPU
from autotune.backends.launch import Run, Segment
from autotune.graph.layers import Layer
from autotune.native.program import Copy, Enqueue, HostCall, Step
from autotune.ops import Array

MOVERS = ("copy", "interleave", "depth_to_space")
"""Without a fused tail, these only put values in another order."""


@dataclass(frozen=True)
class StepRole:
    """What a step of a program does."""

    name: str
    lane: str
    part: str
    """`compute`, `layout` or `transfer`."""
    layer: int | None = None
    launch_ms: float = 0
    """Of a CPU layer, what the same call takes when it has nothing to do."""
    inside: tuple[tuple["StepRole", float], ...] = ()
    """A segment's steps, each with the milliseconds that it takes by itself, and last the segment's own cost."""


@dataclass(frozen=True)
class Span:
    name: str
    lane: str
    part: str
    """A field of `Split`."""
    start_ms: float
    ms: float
    layer: int | None = None


def _of_transfer(to_device: bool, lane: str) -> StepRole:
    return StepRole("upload" if to_device else "download", lane, "transfer")


def _of_layer(index: int, layer: Layer, lane: str, launch_ms: float = 0) -> StepRole:
    part = "layout" if layer.problem.op in MOVERS and not layer.problem.post else "compute"
    return StepRole(layer.name, lane, part, index, launch_ms)


def segment_role(segment: Segment, layers: Sequence[Layer], seconds: Sequence[float], empty: float) -> StepRole:
    """From `StepTimer.seconds`."""
    device = segment.memory.device
    roles = [
        _of_layer(step.layer, layers[step.layer], device.backend)
        if isinstance(step, Run)
        else _of_transfer(step.to_device, device.backend)
        for step in segment.steps
    ]
    own = "waiting" if device.separate else "launch"
    inside = zip((*roles, StepRole(own, CPU, own)), (1e3 * value for value in (*seconds, empty)), strict=True)
    return StepRole("segment", CPU, "launch", inside=tuple(inside))


def roles_of(
    steps: Sequence[Step],
    layers: Mapping[int, tuple[int, Layer]],
    call_ms: Mapping[int, float],
    beside: str,
    segments: Mapping[int, StepRole],
) -> list[StepRole]:
    """`layers` has each layer, with its index, by its step. `call_ms` is an empty call's time by its threads."""
    roles = []
    for number, step in enumerate(steps):
        if number in segments:
            roles.append(segments[number])
        elif isinstance(step, Copy):
            roles.append(_of_transfer(step.to_device, beside))
        else:
            launch = call_ms.get(step.threads, 0) if isinstance(step, HostCall) else 0
            roles.append(_of_layer(*layers[number], beside if isinstance(step, Enqueue) else CPU, launch))
    return roles


def _shared_out(role: StepRole, ms: float) -> list[tuple[StepRole, float]]:
    """A segment's time, less its own cost, among its steps in proportion."""
    *steps, (own, own_ms) = role.inside
    own_ms = min(own_ms, ms / 2)
    scale = (ms - own_ms) / sum(step_ms for _, step_ms in steps)
    return [*((step, scale * step_ms) for step, step_ms in steps), (own, own_ms)]


def without_clock(trace: tuple[float, Array], each_step: float) -> tuple[float, Array]:
    """A trace less the seconds that its two readings of the clock add to each step, which a small layer notices."""
    wall, times = trace
    each_step = min(each_step, 0.9 * wall / max(len(times), 1))
    readings = np.arange(1, 2 * len(times) + 1).reshape(-1, 2)
    return wall - each_step * len(times), np.hstack([times[:, :2] - readings * each_step / 2, times[:, 2:]])


def spans_of(roles: Sequence[StepRole], wall: float, times: Array) -> list[Span]:
    """From `Steps.trace`. The device's idle time is launching while the host still queues commands or the driver moves
    from one to the next, and waiting before it starts and after it ends."""
    began, ended, queued, started, took = 1e3 * times.T
    wall, there = 1e3 * wall, np.array([role.lane != CPU for role in roles], bool)
    if there.any():  # what ties the clocks together: no command is queued before its call, or ends after the run
        started = started + min((began - queued)[there].max(), wall - (started + took)[there].max())
    spans: list[Span] = []
    now = 0.0

    def advance(until: float, name: str, lane: str, part: str, layer: int | None = None) -> None:
        nonlocal now
        if until > now:
            spans.append(Span(name, lane, part, now, float(until - now), layer))
            now = float(until)

    def idle(until: float, waits: bool) -> None:
        advance(until, *(("waiting", CPU, "waiting") if waits else ("launch", CPU, "launch")))

    on_host = np.append(np.flatnonzero(~there), len(roles))
    for number, role in enumerate(roles):
        follows_device = bool(number and there[number - 1])
        if role.inside:
            idle(began[number], waits=False)
            for step, ms in _shared_out(role, max(ended[number] - now, 0)):
                advance(now + ms, step.name, step.lane, step.part, step.layer)
            continue
        if role.lane == CPU:
            idle(began[number], waits=follows_device)
            advance(min(now + role.launch_ms, (now + ended[number]) / 2), "launch", CPU, "launch")
            advance(ended[number], role.name, CPU, role.part, role.layer)
            continue
        next_on_host = on_host[np.searchsorted(on_host, number)]
        done = began[next_on_host] if next_on_host < len(roles) else wall
        start = min(started[number], done - took[number])
        if follows_device:
            advance(start, "launch", role.lane, "launch")
        else:
            idle(min(start, ended[next_on_host - 1]), waits=False)
            idle(start, waits=True)
        advance(min(now + took[number], done), role.name, role.lane, role.part, role.layer)
    idle(wall, waits=bool(there[-1:].any()))
    return spans
