"""Recognises attention: a product, a scale and masks, a softmax and a second product.

Scales and masks stay operands, so that the form depends on no weight and on no mask's contents.
"""

import math
from typing import NamedTuple

from autotune.graph.editor import Editor
from autotune.graph.graph import Node
from autotune.graph.sites import Offer
from autotune.ops import Shape
from autotune.ops.shapes import align

_SCALING = ("mul", "div", "keep_if", "keep_unless")
"""These apply to the scale and to the mask so far alike."""
_LONGEST_CHAIN = 12
_LOWEST = -1e38  # no score moves a sum away from this


class _Step(NamedTuple):
    node: Node
    operand: str = ""


def _number(graph: Editor, tensor: str) -> float:
    value = graph.constants.get(tensor)
    return value.item() if value is not None and value.size == 1 else math.nan


def _regroups(node: Node) -> bool:
    """Whether it changes only how matrices are arranged in batches."""
    before, after = node.problem.shapes[0], node.problem.result
    return node.op == "reshape" and len(before) > 2 and len(after) > 2 and before[-2:] == after[-2:]


def _is_batched(node: Node | None) -> bool:
    return node is not None and node.op == "matmul" and len(node.problem.shapes) == 2 and node.problem.is_fp32


def _scores(graph: Editor, tensor: str, left: int = _LONGEST_CHAIN) -> list[_Step]:
    """The steps from a product to this tensor, the product first. Nothing else reads what they make."""
    node = graph.private_maker(tensor, "matmul", "reshape", "add", "sub", "max", *_SCALING)
    if not node or not left or not node.problem.is_fp32:
        return []
    if node.op == "matmul":
        return [_Step(node)] * _is_batched(node)
    if node.op == "max" and not _number(graph, node.inputs[1]) < _LOWEST:
        return []
    for x, *operand in (node.inputs, node.inputs[::-1])[: 1 + (node.op in ("add", "mul"))]:
        fits = _regroups(node) if node.op == "reshape" else graph.shapes[x] == node.problem.result
        if fits and (before := _scores(graph, x, left - 1)):
            return [*before, _Step(node, *operand)]
    return []


def _guard(graph: Editor, tensor: str) -> list[Node]:
    """The nodes of where(isnan(x), 0, x), if they make this tensor."""
    keep = graph.private_maker(tensor, "keep_unless")
    negation = graph.private_maker(keep.inputs[1], "equal") if keep else None
    test = graph.private_maker(negation.inputs[0], "less_equal") if negation else None
    if not keep or not negation or not test or test.inputs[0] != keep.inputs[0]:
        return []
    is_nan = (_number(graph, test.inputs[1]), _number(graph, negation.inputs[1])) == (math.inf, 0)
    return [test, negation, keep] * is_nan


def _reshaped(graph: Editor, tensor: str, to: Shape) -> str:
    while graph.shapes[tensor] != to and (maker := graph.maker(tensor, "reshape")):
        tensor = maker.inputs[0]
    return tensor if graph.shapes[tensor] == to else graph.add("reshape", tensor, to=to)


def _in_batch(graph: Editor, tensor: str, own: Shape, batch: Shape) -> str:
    """An operand that broadcasts to matrices in the batch `own`, for the same matrices in `batch`."""
    shape = align(graph.shapes[tensor], len(own) + 2)
    if own == batch:
        return tensor
    if all(size == 1 for size in shape[:-2]):
        return _reshaped(graph, tensor, shape[-2:])
    whole = tensor if shape[:-2] == own else graph.add("expand", tensor, to=(*own, *shape[-2:]))
    return _reshaped(graph, whole, (*batch, *shape[-2:]))


def _factor(graph: Editor, product: Node, index: int, batch: Shape, scales: list[_Step] | None) -> str:
    """A product's operand as it was before heads were repeated or merged with the batch, and before the scales that
    then go to `scales`. With those, the second operand is the keys, and is turned back."""
    tensor, own, is_turned = product.inputs[index], product.problem.result[:-2], index == 1 and scales is not None
    shape, heads = align(graph.shapes[tensor], len(own) + 2), batch[-1]
    if shape[:-2] != own:
        tensor = graph.add("expand", tensor, to=(*own, *shape[-2:]))
    while node := graph.maker(tensor, "mul", "div", "reshape", "transpose", "expand"):
        before, after = graph.shapes[node.inputs[0]], node.problem.result
        if node.op in ("mul", "div"):
            is_scale = before == after and all(size == 1 for size in graph.shapes[node.inputs[1]])
            if scales is None or not is_scale or not node.problem.is_fp32:
                break
            scales.append(_Step(node, node.inputs[1]))
        elif node.op == "transpose":
            if node.problem["axes"] != _turn(len(after)):
                break
            is_turned = not is_turned
        elif node.op == "expand":
            if not index or before != (*after[:-3], 1, *after[-2:]) or heads % after[-3] != 0:
                break
            heads //= after[-3]
        elif not _regroups(node):
            break
        tensor = node.inputs[0]
    tensor = _reshaped(graph, tensor, (*batch[:-1], heads, *graph.shapes[tensor][-2:]))
    return graph.add("transpose", tensor, axes=_turn(len(batch) + 2)) if is_turned else tensor


def _turn(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _batch(graph: Editor, nodes: list[Node]) -> Shape:
    """The most finely divided one, so that heads which were merged with the batch need not be copied to be so."""
    merging = graph.maker(nodes[0].inputs[0], "reshape")
    shapes = [node.problem.result for node in nodes]
    if merging and _regroups(merging) and merging.problem.result[:-2] == shapes[0][:-2]:
        shapes.append(merging.problem.shapes[0])
    return max(shapes, key=len)[:-2]


def _scale_and_mask(graph: Editor, steps: list[_Step], batch: Shape) -> list[str]:
    scale, mask = "", ""
    for node, given in (step for step in steps if step.operand):
        is_one = all(size == 1 for size in graph.shapes[given])
        operand = _reshaped(graph, given, ()) if is_one else _in_batch(graph, given, node.problem.result[:-2], batch)
        if node.op in _SCALING:
            scale = operand if node.op == "mul" and not scale else graph.add(node.op, scale or 1, operand)
        if mask:
            mask = graph.add(node.op, mask, operand)
        elif node.op in ("add", "sub"):
            mask = operand if node.op == "add" else graph.add("neg", operand)
    return [scale or graph.constant(1), *[mask] * bool(mask)]


def attention(offer: Offer, graph: Editor, node: Node) -> str | None:
    if not _is_batched(node) or graph.shapes[node.inputs[0]][:-2] != node.problem.result[:-2]:
        return None
    weights, after = node.inputs[0], [node]
    while (reshape := graph.private_maker(weights, "reshape")) and _regroups(reshape):
        weights, after = reshape.inputs[0], [reshape, *after]
    guard = _guard(graph, weights)
    softmax = graph.private_maker(guard[0].inputs[0] if guard else weights, "softmax", uses=1 + bool(guard))
    if not softmax or softmax.problem["axis"] != len(softmax.problem.result) - 1:
        return None
    steps = _scores(graph, softmax.inputs[0])
    nodes = [*(step.node for step in steps), softmax, *guard, *after]
    if not steps or not offer(nodes):
        return None
    graph.label, batch, scales = softmax.label or softmax.name, _batch(graph, nodes), list[_Step]()
    queries, keys = (_factor(graph, nodes[0], index, batch, scales) for index in (0, 1))
    operands = queries, keys, _factor(graph, node, 1, batch, None), *_scale_and_mask(graph, scales + steps, batch)
    return _reshaped(graph, graph.add("attention", *operands, guarded=bool(guard)), node.problem.result)
