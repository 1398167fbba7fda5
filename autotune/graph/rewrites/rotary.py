"""Recognises rotary embeddings, with the pairs half a row apart or interleaved."""

from itertools import product

from autotune.graph.editor import Editor
from autotune.graph.graph import Node
from autotune.graph.sites import Offer


def _before_reshapes(graph: Editor, tensor: str) -> str:
    while reshape := graph.maker(tensor, "reshape"):
        tensor = reshape.inputs[0]
    return tensor


def _factors(graph: Editor, tensor: str) -> list[tuple[str, ...]]:
    node = graph.private_maker(tensor, "mul")
    return [node.inputs, node.inputs[::-1]] if node and node.problem.is_fp32 else []


def _joined(graph: Editor, concat: Node | None) -> tuple[str, str, bool] | None:
    """Two tensors that are put side by side along the last axis, or else stacked after it."""
    if not concat or concat.op != "concat" or concat.problem["axis"] != len(concat.problem.result) - 1:
        return None
    shape, *others = concat.problem.shapes
    if others != [shape]:
        return None
    first, second = (_before_reshapes(graph, x) if shape[-1] == 1 else x for x in concat.inputs)
    is_stacked = graph.shapes[first] == graph.shapes[second] == shape[:-1]
    return (first, second, True) if is_stacked else (concat.inputs[0], concat.inputs[1], False)


def _paired(graph: Editor, first: str, second: str, interleaved: bool) -> str | None:
    """The tensor whose pairs these two hold, perhaps in another shape."""
    a, b = (graph.maker(_before_reshapes(graph, x), "slice") for x in (first, second))
    if not a or not b or a.inputs != b.inputs or not graph.shapes[first] or graph.shapes[first] != graph.shapes[second]:
        return None
    (*leading, width), half = a.problem.shapes[0], graph.shapes[first][-1]
    if interleaved and width == 2:
        wanted = [(0, 1, 1), (1, 1, 1)]
    else:
        wanted = [(0, half, 2), (1, half, 2)] if interleaved else [(0, half, 1), (half, half, 1)]
    found = [tuple(x.problem[name] for name in ("start", "size", "step")) for x in (a, b)]
    is_whole = width == 2 * found[0][1] and a.problem["axis"] == b.problem["axis"] == len(leading)
    return a.inputs[0] if is_whole and found == wanted else None


def _with_turned_copy(graph: Editor, node: Node) -> tuple[list[str], bool] | None:
    """x · cos + join(−b, a) · sin."""
    for straight, crossed in (node.inputs, node.inputs[::-1]):
        for (x, cos), (turned, sin) in product(_factors(graph, straight), _factors(graph, crossed)):
            parts = _joined(graph, graph.maker(_before_reshapes(graph, turned), "concat"))
            negation = graph.maker(parts[0], "neg") if parts else None
            if not parts or not negation or not (source := _paired(graph, parts[1], negation.inputs[0], parts[2])):
                continue
            (*leading, half), shape = graph.shapes[parts[1]], node.problem.result
            fits = graph.shapes[x] == graph.shapes[turned] == shape == (*leading, 2 * half)
            is_own = _before_reshapes(graph, x) == _before_reshapes(graph, source)
            if fits and is_own and graph.shapes[cos][-1:] == shape[-1:]:
                return [x, cos, sin], parts[2]
    return None


def _by_halves(graph: Editor, node: Node) -> tuple[list[str], bool] | None:
    """join(a · cos − b · sin, b · cos + a · sin)."""
    parts = _joined(graph, node)
    first, second = (
        (graph.private_maker(parts[0], "sub"), graph.private_maker(parts[1], "add")) if parts else (None, None)
    )
    if not parts or not first or not second:
        return None
    for (a, cos), (b, sin) in product(*(_factors(graph, x) for x in first.inputs)):
        left, right = (_factors(graph, x) for x in second.inputs)
        mirrors = ((b, cos) in left and (a, sin) in right) or ((a, sin) in left and (b, cos) in right)
        shape = first.problem.result
        fits = graph.shapes[a] == shape and graph.shapes[cos][-1:] == shape[-1:]
        if mirrors and fits and (source := _paired(graph, a, b, parts[2])):
            return [graph.add("reshape", source, to=(*shape[:-1], 2 * shape[-1])), cos, sin], parts[2]
    return None


def rotary(offer: Offer, graph: Editor, node: Node) -> str | None:
    match = {"add": _with_turned_copy, "concat": _by_halves}.get(node.op)
    if not match or not (found := match(graph, node)) or node.name in graph.exact:
        return None
    (x, cos, sin), interleaved = found
    if graph.shapes[cos] != graph.shapes[sin] or not offer([node]):
        return None
    y = graph.add("rotary", x, cos, sin, interleaved=interleaved)
    return y if graph.shapes[y] == node.problem.result else graph.add("reshape", y, to=node.problem.result)
