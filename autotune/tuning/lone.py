"""Operators by themselves as a model, for `tune --op` and for a log of misses."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.backends.device import CPU, digest
from autotune.backends.machine import find_machine
from autotune.families.catalogue import runs_as_it_stands
from autotune.graph import Graph, Node
from autotune.graph.layers import Layer, Network, lone_layer
from autotune.graph.single import single_graph
from autotune.graph.sites import Fusions
from autotune.ops import Problem
from autotune.planning.model import Model
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.tuning.sample_patterns import with_sample


class LoneModel(Model):
    """The very problems that were asked for, side by side, each in its own layout, with no rewrite and no copy."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        name = problems[0].text if len(problems) == 1 else f"{len(problems)} problems"
        self.graph, self.digest = Graph(name), digest(*sorted(problem.text for problem in problems))
        network = Network(name, (), {}, {}, {})
        layers = [self._add(problem, f"{number}.", network) for number, problem in enumerate(problems)]
        self._network = replace(network, layers=tuple(layers))

    def _add(self, problem: Problem, prefix: str, network: Network) -> Layer:
        graph, own, layer = self.graph, single_graph(problem), lone_layer(problem)
        graph.inputs += [prefix + name for name in own.inputs]
        graph.shapes |= {prefix + name: shape for name, shape in own.shapes.items()}
        graph.dtypes |= {prefix + name: dtype for name, dtype in own.dtypes.items()}
        graph.constants |= {prefix + name: value for name, value in own.constants.items()}
        graph.nodes += [Node(prefix + n.name, n.problem, tuple(prefix + t for t in n.inputs)) for n in own.nodes]
        graph.outputs[prefix + "result"] = prefix + own.outputs["result"]
        *operands, result = (replace(view, buffer=prefix + view.buffer) for view in (*layer.operands, layer.result))
        network.inputs.update({view.buffer: view for view in operands if view.buffer in graph.inputs})
        network.constants.update({v.buffer: graph.constants[v.buffer] for v in operands if v.buffer in graph.constants})
        network.outputs[result.buffer] = result
        return Layer(layer.name, problem, tuple(operands), result, tuple(prefix + name for name in own.inputs))

    def network(self, fusions: Fusions | None = None) -> Network:
        return self._network


def _builder() -> Builder:
    return Builder(find_machine(CPU), Sources.of(None, None))


def lone_model(problems: Sequence[Problem]) -> tuple[Graph, Model]:
    """An operator that no kernel runs as it stands, such as a concat, is tuned as the layers that it becomes."""
    if len(problems) == 1 and not runs_as_it_stands(problems[0]):
        graph = single_graph(problems[0])
        return graph, Model(graph)
    runnable = (
        form
        for problem in problems
        for form in ([problem] if runs_as_it_stands(problem) else Model(single_graph(problem)).network().distinct)
    )
    model = LoneModel([with_sample(problem, _builder) for problem in dict.fromkeys(runnable)])
    return model.graph, model
