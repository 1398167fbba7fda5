"""Recognises layer and RMS normalisation where an exporter spells them out as means and arithmetic."""

from autotune.graph.editor import Editor, rounds
from autotune.graph.graph import Node


def _both_ways(node: Node | None) -> list[tuple[str, ...]]:
    return [node.inputs, node.inputs[::-1]] if node else []


def _mean(graph: Editor, tensor: str) -> Node | None:
    node = graph.maker(tensor, "reduce")
    return node if node and node.problem["kind"] == "mean" else None


def _divisor(graph: Editor, tensor: str) -> tuple[str, dict[str, object]] | None:
    """Where the tensor is sqrt(mean(x · x) + epsilon): x, and the attributes of its normalisation."""
    root = graph.maker(tensor, "sqrt")
    shifted = graph.maker(root.inputs[0], "add") if root else None
    epsilon = graph.constant_operand(shifted) if shifted else None
    mean = _mean(graph, shifted.inputs[0]) if shifted else None
    square = graph.maker(mean.inputs[0], "mul") if mean else None
    if not mean or not square or len(set(square.inputs)) > 1 or epsilon is None or epsilon.size > 1:
        return None
    return square.inputs[0], {"axes": mean.problem["axes"], "epsilon": epsilon.item(), "centred": False}


def _factor(graph: Editor, tensor: str) -> tuple[str, dict[str, object]] | None:
    """The same for the reciprocal."""
    node = graph.maker(tensor, "reciprocal", "rdiv")
    if node and node.op == "rdiv" and ((one := graph.constant_operand(node)) is None or (one != 1).any()):
        return None
    return _divisor(graph, node.inputs[0]) if node else None


@rounds
def divided_by_rms(graph: Editor, node: Node) -> str | None:
    for x, other in {"div": [node.inputs], "mul": _both_ways(node)}.get(node.op, ()):
        found = (_divisor if node.op == "div" else _factor)(graph, other)
        if found and found[0] == x:
            return graph.add("layer_norm", x, name=None, **found[1])
    return None


@rounds
def centred(graph: Editor, node: Node) -> str | None:
    difference = graph.maker(node.inputs[0], "sub") if node.op == "layer_norm" else None
    mean = _mean(graph, difference.inputs[1]) if difference else None
    if difference and mean and mean.inputs[0] == difference.inputs[0] and mean.problem["axes"] == node.problem["axes"]:
        return graph.repeat(node, mean.inputs[0], centred=True)
    return None


@rounds
def with_shared_gain(graph: Editor, node: Node) -> str | None:
    """TensorFlow's form: x · gain + (shift − mean · gain), where the gain is the factor times a scale."""
    for scaled, rest in _both_ways(node) if node.op == "add" else ():
        offset = graph.maker(rest, "sub", "rsub")
        if not offset:
            continue
        shift, moved = offset.inputs if offset.op == "sub" else offset.inputs[::-1]
        for x, gain in _both_ways(graph.maker(scaled, "mul")):
            for factor, scale in _both_ways(graph.maker(gain, "mul")):
                found = _factor(graph, factor)
                difference = graph.maker(found[0], "sub") if found else None
                if not found or not difference or difference.inputs[0] != x:
                    continue
                if (difference.inputs[1], gain) in _both_ways(graph.maker(moved, "mul")):
                    y = graph.add("layer_norm", found[0], name=None, **found[1])
                    return graph.add("add", graph.add("mul", y, scale), shift)
    return None


def in_groups(graph: Editor, node: Node) -> str | None:
    """Group normalisation flattens each group, which copies an image that is stored channels last. Splitting the
    channels does not."""
    is_last_axis = node.op == "layer_norm" and len(node.problem.result) == 3 and node.problem["axes"] == (2,)
    flattened = graph.maker(node.inputs[0], "reshape") if is_last_axis else None
    if not flattened or len(shape := flattened.problem.shapes[0]) != 4:
        return None
    batch, groups, _ = node.problem.result
    if batch != shape[0] or shape[1] % groups:
        return None
    split = graph.add("reshape", flattened.inputs[0], to=(batch, groups, shape[1] // groups, *shape[2:]))
    return graph.add("reshape", graph.repeat(node, split, axes=(2, 3, 4)), to=node.problem.result)


RULES = (divided_by_rms, centred, with_shared_gain, in_groups)
