"""Applies rewrite rules to a graph, keeping count of who reads each tensor."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from autotune.graph.exactness import exact_tensors
from autotune.graph.graph import Graph, Node
from autotune.memo import cached_property
from autotune.ops import Array

Rule = Callable[["Editor", Node], str | None]
"""Adds the nodes that replace a node and returns their result, or returns None to keep the node."""


def for_any_type(rule: Rule) -> Rule:
    """Other rules see only nodes that are fp32 throughout."""
    vars(rule)["for_any_type"] = True
    return rule


def rounds(rule: Rule) -> Rule:
    """For a rule whose result is rounded differently, which it then never is where that could decide an answer."""
    return lambda graph, node: None if node.name in graph.exact else rule(graph, node)


class Editor(Graph):
    """The graph being rebuilt, as a rule sees it: everything before the current node."""

    def __init__(self, source: Graph) -> None:
        super().__init__(source.name, list(source.inputs), shapes=dict(source.shapes), constants=dict(source.constants))
        self.dtypes = dict(source.dtypes)
        self._makers: dict[str, Node] = {}
        self._uses = Counter([*source.outputs.values(), *(t for node in source.nodes for t in node.inputs)])
        self._source = source
        self.label = ""
        """Given to the nodes that a rule adds. A rule that absorbs a node into an earlier one sets that one's."""

    @cached_property
    def exact(self) -> set[str]:
        """The tensors that no rule may round differently."""
        return exact_tensors(self._source)

    def maker(self, tensor: str, *ops: str) -> Node | None:
        """The node that makes a tensor, if it is one of `ops` and has no fused tail."""
        node = self._makers.get(tensor)
        return node if node and node.op in ops and not node.problem.post else None

    def private_maker(self, tensor: str, *ops: str, uses: int = 1) -> Node | None:
        """Like `maker`, if nothing else reads the tensor. With no `ops`, any node, fused tail or not."""
        if self._uses[tensor] != uses:
            return None
        return self.maker(tensor, *ops) if ops else self._makers.get(tensor)

    def uses(self, tensor: str) -> int:
        return self._uses[tensor]

    def constant_operand(self, node: Node) -> Array | None:
        """The second operand of a binary node, if it is a constant that does not enlarge the first."""
        fits = len(node.inputs) == 2 and self.shapes[node.inputs[0]] == node.problem.result
        return self.constants.get(node.inputs[1]) if fits else None

    def repeat(self, node: Node, *operands: str | Array, **changes: object) -> str:
        """The operator of an unfused `node`, under its label, on other operands."""
        self.label, label = node.label or node.name, self.label
        result = self.add(node.op, *operands, name=None, **dict(node.problem.attributes) | changes)
        self.label = label
        return result

    def append(self, node: Node) -> str:
        name = super().append(replace(node, label=node.label or self.label))
        if name not in self.constants:
            self._makers[name] = self.nodes[-1]
            self._uses.update(node.inputs)
        return name

    def _release(self, tensors: Sequence[str]) -> None:
        pending = list(tensors)
        while pending:
            tensor = pending.pop()
            self._uses[tensor] -= 1
            if not self._uses[tensor]:
                self.constants.pop(tensor, None)
                if tensor in self._makers:
                    pending += self._makers.pop(tensor).inputs

    def _rebuild(self, source: Graph, rules: Sequence[Rule]) -> Graph | None:
        renamed: dict[str, str] = {}
        typed_rules = [rule for rule in rules if hasattr(rule, "for_any_type")]
        for node in source.nodes:
            if any(tensor in renamed for tensor in node.inputs):
                node = replace(node, inputs=tuple(renamed.get(tensor, tensor) for tensor in node.inputs))
            self.label = node.label or node.name
            own = rules if node.problem.is_fp32 else typed_rules
            result = next((made for rule in own if (made := rule(self, node))), None)
            if result is None:
                self._makers[node.name] = node
                continue
            renamed[node.name] = result
            self._uses[result] += self._uses.pop(node.name)
            self._release(node.inputs)
        if not renamed:
            return None
        outputs = {name: renamed.get(tensor, tensor) for name, tensor in source.outputs.items()}
        origins = {renamed.get(tensor, tensor): origin for tensor, origin in source.origins.items()}
        rebuilt = Graph(self.name, self.inputs, outputs, list(self._makers.values()), self.shapes, self.constants)
        return pruned(replace(rebuilt, head=source.head, origins=origins, dtypes=self.dtypes))


def pruned(graph: Graph) -> Graph:
    """The graph without what no output depends on."""
    needed, nodes = {*graph.outputs.values(), *graph.inputs}, []
    for node in reversed(graph.nodes):
        if node.name in needed:
            nodes.append(node)
            needed.update(node.inputs)
    shapes = {name: shape for name, shape in graph.shapes.items() if name in needed}
    constants = {name: value for name, value in graph.constants.items() if name in needed}
    origins = {name: origin for name, origin in graph.origins.items() if name in needed}
    dtypes = {name: dtype for name, dtype in graph.dtypes.items() if name in needed}
    kept = Graph(graph.name, graph.inputs, graph.outputs, nodes[::-1], shapes, constants)
    return replace(kept, head=graph.head, origins=origins, dtypes=dtypes)


def without_repeats(graph: Graph) -> Graph:
    """The graph with nodes that repeat an earlier one merged into it."""
    first: dict[object, str] = {}

    @for_any_type
    def earlier(_: Editor, node: Node) -> str | None:
        if node.op == "cast" and node.problem.dtype.is_byte:  # each reader widens bytes for itself
            return None
        operands: Sequence[object] = node.inputs
        if node.op in ("quantize", "dequantize"):  # a quantiser gives each its own constants
            values = (graph.constants[x].tobytes() if x in graph.constants else x for x in node.inputs[1:])
            operands = (node.inputs[0], *values)
        name = first.setdefault((node.problem, operands), node.name)
        return name if name != node.name else None

    return Editor(graph)._rebuild(graph, [earlier]) or graph


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Apply the first rule that matches to each node, until none matches."""
    while changed := Editor(graph)._rebuild(graph, rules):
        graph = changed
    return graph
