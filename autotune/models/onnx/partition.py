"""Shares a model's nodes between our kernels and as few onnxruntime sessions as will do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from autotune.models.onnx.flow import Flow, Step
from autotune.models.onnx.onnxruntime_parts import Part


def partition(flow: Flow, outputs: Iterable[str]) -> list[Step | Part]:
    """What makes `outputs`, in an order that can run: steps for our converters, and parts for onnxruntime."""
    levels = _levels([step for step in flow.steps if flow.varying.isdisjoint(step.makes)])
    by_level = defaultdict(list)
    for step, level in levels.items():
        by_level[level].append(step)
    needed = set(outputs)
    work: list[Step | Part] = []
    for level, steps in sorted(by_level.items(), reverse=True):
        if level % 2 == 0:
            for step in reversed(steps):
                if not needed.isdisjoint(step.makes):
                    work.append(step)
                    needed.update(step.reads)
            continue
        made = dict.fromkeys(name for step in steps for name in step.makes)
        if results := [name for name in made if name in needed and name not in flow.opaque]:
            # A value that cannot cross from an earlier part is computed again in this one.
            work.append(part := flow.part(flow.upstream(results, made), results))
            needed.update(name for name, _ in part.inputs)
    return work[::-1]


def _levels(steps: Sequence[Step]) -> dict[Step, int]:
    """Levels run in turn: even ones in our kernels, and each odd one as one session.

    A step takes the lowest level that its inputs and its side allow. One that either side can run, and that multiplies
    nothing, stays in a session where that saves leaving it and coming back.
    """
    levels: dict[Step, int] = {}
    ready: dict[str, int] = {}
    for step in steps:
        level = max((ready.get(name, 0) for name in step.reads), default=0)
        levels[step] = level + level % 2 * step.multiplies if step.native else level | 1
        ready |= dict.fromkeys(step.makes, levels[step])
    read_inside: set[tuple[str, int]] = set()
    for step in reversed(steps):
        level = levels[step]
        if not step.native or any((name, level) in read_inside for name in step.makes):
            read_inside.update((name, level) for name in step.reads)
        else:
            levels[step] += level % 2
    return levels
