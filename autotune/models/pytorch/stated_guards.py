"""The guards that a `.pt2` file states as Python, read without evaluating them."""

import ast
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv, Max, Min, PythonMod

from autotune.models.pytorch.trace import Port

_OPERATORS: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_OPERATORS |= {ast.FloorDiv: FloorDiv, ast.Mod: PythonMod, ast.USub: operator.neg, ast.Not: sympy.Not}
_OPERATORS |= {ast.Eq: sympy.Eq, ast.NotEq: sympy.Ne, ast.Lt: sympy.Lt, ast.LtE: sympy.Le, ast.Gt: sympy.Gt}
_OPERATORS |= {ast.GtE: sympy.Ge, ast.And: sympy.And, ast.Or: sympy.Or}
_SIZE = re.compile(r"L((?:\[[^]]*]|\.\w+)+)\.size\(\)\[(\d+)]")


def conditions_of(guards: Iterable[str], ports: Sequence[Port]) -> Iterator[Any]:
    """Those that are arithmetic on the inputs' sizes. The others are about strides, or fractions."""
    for guard in guards:
        with suppress(LookupError, SyntaxError, ZeroDivisionError):
            yield _formula(ast.parse(guard, mode="eval").body, {port.name: port for port in ports})


def _formula(node: ast.expr, ports: dict[str, Port]) -> Any:
    match node:
        case ast.Constant(int(value)):
            return sympy.Integer(value)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](_formula(left, ports), _formula(right, ports))
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_formula(operand, ports))
        case ast.BoolOp(op, parts):
            return _OPERATORS[type(op)](*(_formula(part, ports) for part in parts))
        case ast.Call(ast.Name("min" | "max" as name), parts):
            return (Min if name == "min" else Max)(*(_formula(part, ports) for part in parts))
    if not (size := _SIZE.fullmatch(ast.unparse(node))):
        raise LookupError
    path = re.findall(r"\w+", size[1].lower())
    port, axis = ports.get("_".join(path)) or ports["_".join(path[1:])], int(size[2])
    return port.symbols[axis] or sympy.Integer(port.example[axis])
