"""One operator as a model, for `tune --op`."""

from collections.abc import Collection
from dataclasses import replace

from autotune.backends.device import CPU, digest
from autotune.families import families_for
from autotune.graph import Graph
from autotune.graph.layers import Network, lone_layer
from autotune.graph.single import single_graph
from autotune.ops import Problem
from autotune.runtime.planner import Model


class _LoneModel(Model):
    """The very problem that was asked for, in its own layout, with no rewrite and no copy around it."""

    def __init__(self, graph: Graph, problem: Problem) -> None:
        self.graph, self.digest = graph, digest(problem.text)
        layer = lone_layer(problem)
        views = {f"operand{index}": view for index, view in enumerate(layer.operands)}
        self._network = Network(
            graph.name,
            (replace(layer, sources=tuple(graph.inputs)),),
            inputs={name: views[name] for name in graph.inputs},
            outputs={"result": layer.result},
            constants={views[name].buffer: value for name, value in graph.constants.items()},
        )

    def network(self, declined: Collection[str] = ()) -> Network:
        return self._network


def lone_model(problem: Problem) -> tuple[Graph, Model]:
    """An operator that no kernel runs as it stands, such as a concat, is tuned as the layers that it becomes."""
    graph = single_graph(problem)
    return graph, _LoneModel(graph, problem) if families_for(problem, CPU) else Model(graph)
