"""Leaves out of a run the layers that only empty tensors need. That is how it skips a branch, or a loop of no turns:
their results are read through a size that is then 0."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from autotune.backends.launch import Run, Transfer
from autotune.graph.layers import Network
from autotune.ops.dims import at, axes_in, stage_of
from autotune.planning.plan import Plan


def _emptying(size: int) -> frozenset[int]:
    """The axes from the data, any of which makes this size 0 by being so."""
    own = (axis for axis in axes_in(size) if axis.stage and at(size, {axis.name: 0}) == 0)
    return frozenset(axis.at({}) for axis in own)


def _gates(network: Network) -> dict[int, frozenset[int]]:
    """For each layer, those axes of its own result, and those that all its readers have. A check goes with the layer
    after it, whose operand it tests."""
    gates, emptying, outputs = dict[int, frozenset[int]](), cache(_emptying), set(network.output_layers)
    for index, layer in reversed(list(enumerate(network.layers))):
        readers = [gates[reader] for reader in network.readers[index] if index not in outputs]
        if layer.problem.op == "check" and layer.name.endswith(".check") and index in outputs:
            readers = [gates[index + 1]]
        gates[index] = emptying(layer.result.size).union(frozenset.intersection(*readers) if readers else ())
    return gates


def gated_steps(plan: Plan, network: Network) -> Iterator[Run | Transfer]:
    gates, firsts = _gates(network) if plan.stages[1:] else {}, [first for first, _ in plan.stages]
    for place, step in enumerate(plan.steps):
        if isinstance(step, Run) and gates.get(step.layer):
            known = sorted((x for x in gates[step.layer] if stage_of(x) < bisect_right(firsts, place)), key=stage_of)
            step = replace(step, when=replace(step.when, holds=(*step.when.holds, *(x - 1 for x in known))))
        yield step
