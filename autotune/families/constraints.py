"""Constraints of a search space: small expressions that are parsed, never executed, and work on whole columns."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from autotune.memo import cached_property

LONGEST = 500


# Checking one configuration is most of a picker's first answer, and numpy takes a microsecond for each pair of bools.
def _both(a: Any, b: Any) -> Any:
    return a and b if type(a) is type(b) is bool else np.logical_and(a, b)


def _either(a: Any, b: Any) -> Any:
    return a or b if type(a) is type(b) is bool else np.logical_or(a, b)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: _both,
    ast.Or: _either,
    ast.Not: np.logical_not,
}


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def _ceil_div(a: Any, b: Any) -> Any:
    return -np.floor_divide(-a, b)


_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {"min": np.minimum, "max": np.maximum, "ceil_div": _ceil_div}
Evaluate = Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True, eq=False)
class Constraint:
    text: str
    names: frozenset[str]
    evaluate: Evaluate

    def holds(self, scope: Mapping[str, Any]) -> bool:
        """For one configuration. Most constraints see the same few values again, whatever the problem."""
        return self._verdict(*map(scope.__getitem__, self.names))

    @cached_property
    def _verdict(self) -> Callable[..., bool]:
        return lru_cache(256)(lambda *values: bool(self.evaluate(dict(zip(self.names, values, strict=True)))))

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_constraint, (self.text,)


def parse_constraint(text: str) -> Constraint:
    """Raises ValueError for anything but arithmetic, comparisons, and/or/not, min, max and ceil_div."""
    if len(text) > LONGEST:
        raise ValueError(f"it is longer than {LONGEST} characters")
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, RecursionError):
        raise ValueError("it is not an expression") from None
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - _FUNCTIONS.keys()
    return Constraint(text, frozenset(names), _translate(tree))


def _translate(node: ast.expr) -> Evaluate:
    match node:
        case ast.Constant(value=value) if isinstance(value, str) or (isinstance(value, int) and value < 2**40):
            return lambda _: value
        case ast.Name(id=name) if name not in _FUNCTIONS:
            return lambda scope: scope[name]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            inner = _translate(operand)
            return lambda scope: np.logical_not(inner(scope))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _translate(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS and not _has_text(left, right):
            return _fold(_OPERATORS[type(op)], [left, right])
        case ast.BoolOp(op=op, values=values):
            return _fold(_OPERATORS[type(op)], values)
        case ast.Call(func=ast.Name(id=name), args=[_, _, *_] as arguments, keywords=[]) if name in _FUNCTIONS:
            return _fold(_FUNCTIONS[name], arguments)
        case ast.Compare(left=left, ops=[ast.NotIn()], comparators=options):
            return _translate(ast.UnaryOp(ast.Not(), ast.Compare(left, [ast.In()], options)))
        case ast.Compare(
            left=left, ops=[ast.In()], comparators=[ast.List([_, *_] as options) | ast.Tuple([_, *_] as options)]
        ):
            return _fold(_either, [ast.Compare(left, [ast.Eq()], [option]) for option in options])
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
            return _fold(_OPERATORS[type(op)], [left, right])
        case ast.Compare(left=left, ops=[_, _, *_] as ops, comparators=rest):
            pairs = zip([left, *rest], ops, rest, strict=False)
            return _fold(_both, [ast.Compare(a, [op], [b]) for a, op, b in pairs])
    raise ValueError(f"{ast.unparse(node)!r} is not allowed in it")


def _has_text(*nodes: ast.expr) -> bool:
    return any(isinstance(node, ast.Constant) and isinstance(node.value, str) for node in nodes)


def _fold(function: Callable[[Any, Any], Any], nodes: list[Any]) -> Evaluate:
    parts = [_translate(node) for node in nodes]

    def pair(left: Evaluate, right: Evaluate) -> Evaluate:
        return lambda scope: function(left(scope), right(scope))

    return reduce(pair, parts)
