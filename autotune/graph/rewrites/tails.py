"""Fuses elementwise nodes (bias, residual add, activation, cast) into the store of the node before them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from autotune.graph.editor import Editor, for_any_type
from autotune.graph.graph import Graph, Node
from autotune.ops import Problem, Shape, TailOp
from autotune.ops.arithmetic import can_look_back, is_scalar, is_vector
from autotune.ops.operators.elementwise import SWAPPED, TAIL_OPERATORS
from autotune.ops.operators.loops import LOOPING
from autotune.ops.operators.recurrent import STEPS
from autotune.ops.shapes import align

LONGEST_TAIL = 8
"""And four times that in a quantised layer, where each of the model's own steps takes several."""
_WITHOUT_A_TAIL: tuple[str, ...] = (
    "reshape",
    "transpose",
    "slice",
    "expand",
    "concat",
    "shuffle",
    "bitcast",
    "fallback",
)
_WITHOUT_A_TAIL += (*STEPS, *LOOPING)


def _has_tail(node: Node) -> bool:
    """With a tail, a maximum of bytes would have to widen every tap, which costs more than another pass."""
    pools_bytes = node.op == "max_pool2d" and node.problem.dtype.is_byte
    return node.op not in _WITHOUT_A_TAIL and node.problem.operator.takes_tail and not pools_bytes


def _would_contract(graph: Editor, host: Node, node: Node) -> bool:
    """In one kernel a product and a sum become a fused multiply-add, which does not round the product.

    A sum that has a tail already was passed over before, and that tail may be what needs it exact."""
    steps = [op for op in (host.op, *(link.operator.name for link in host.problem.post)) if op not in ("neg", "copy")]
    is_exact = node.name in graph.exact or bool(node.problem.post)
    return is_exact and node.op in ("add", "sub", "rsub") and steps[-1:] == ["mul"]


def _with_steps(host: Problem, links: Sequence[TailOp], are_own: Iterable[bool]) -> Problem | None:
    """`are_own` tells for each operand of the steps whether it is the host's result, which they then look back at."""
    flags = iter(are_own)
    for place, link in enumerate(links):
        looks_back = link.operand is not None and next(flags)
        if looks_back and not (place and can_look_back(host, place)):
            return None
        host = replace(host, post=(*host.post, TailOp(link.operator, back=place) if looks_back else link))
    return host


@for_any_type
def tail(graph: Editor, node: Node) -> str | None:
    rule = node.problem.operator.precondition(node.problem)
    if node.op not in TAIL_OPERATORS or (rule and node.inputs[rule.operand] not in graph.constants):
        return None
    count = len(node.problem.own_operands)
    own, later = node.inputs[:count], node.inputs[count:]  # the node may have gained a tail of its own
    narrow = node.problem.dtypes[1] if len(set(node.problem.dtypes)) > 1 else None
    for op, (x, *operand) in [
        (node.op, own),
        *([(SWAPPED[node.op], own[::-1])] if node.op in SWAPPED and not rule and not narrow else []),
    ]:
        host = graph.private_maker(x, uses=node.inputs.count(x))
        if not host or not _has_tail(host) or host.problem.result != node.problem.result:
            continue
        if _would_contract(graph, host, node):
            continue
        longest = LONGEST_TAIL * (1 if host.problem.is_fp32 and node.problem.is_fp32 else 4)
        if len(host.problem.post) + len(node.problem.post) < longest:
            shape = align(graph.shapes[operand[0]], len(node.problem.result)) if operand else None
            link = TailOp(TAIL_OPERATORS[op], shape, tuple(value for _, value in node.problem.attributes), narrow)
            problem = _with_steps(host.problem, (link, *node.problem.post), [t == x for t in (*operand, *later)])
            if problem and (is_vector(problem) or is_scalar(problem)):
                inputs = (*host.inputs, *(tensor for tensor in (*operand, *later) if tensor != x))
                return graph.append(Node(host.name, problem, inputs, host.label or host.name))
    return None


@for_any_type
def in_parts(graph: Editor, node: Node) -> str | None:
    """A pass over a concat of bytes is shared out, where each part's maker can take its share as a tail."""
    concat = graph.private_maker(node.inputs[0], "concat") if node.op == "cast" and node.problem.dtype.is_byte else None
    hosts = [graph.private_maker(part) for part in concat.inputs] if concat else []
    if not concat or not node.problem.result_type.is_byte or not all(host and _has_tail(host) for host in hosts):
        return None
    axis, parts, start = concat.problem["axis"] - len(node.problem.result), [], 0
    for part in concat.inputs:
        shape = graph.shapes[part]
        operands = [part_of(graph, x, axis, start, start + shape[axis]) for x in node.inputs[1:]]
        post = with_operands(node.problem.post, [align(graph.shapes[x], len(shape)) for x in operands])
        parts.append(
            graph.append(Node(node.name, replace(node.problem, shapes=(shape,), post=post), (part, *operands)))
        )
        start += shape[axis]
    return graph.repeat(concat, *parts)


def part_of(graph: Graph, tensor: str, axis: int, first: int, end: int) -> str:
    """The axis counts from the last. An operand that is broadcast along it stays whole."""
    shape = graph.shapes[tensor]
    is_cut = len(shape) >= -axis and shape[axis] not in (1, end - first)
    return graph.add("slice", tensor, axis=axis, start=first, size=end - first) if is_cut else tensor


def with_operands(post: Sequence[TailOp], shapes: Iterable[Shape]) -> tuple[TailOp, ...]:
    rest = iter(shapes)
    return tuple(link if link.operand is None else replace(link, operand=next(rest)) for link in post)


RULES = (tail, in_parts)
