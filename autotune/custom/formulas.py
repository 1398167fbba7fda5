"""A reference as one line of numpy, which is parsed and never executed."""

import ast
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from keyword import iskeyword
from typing import Any

import numpy as np

from autotune.backends.device import digest
from autotune.errors import InputError, unknown_name
from autotune.ops import Array
from autotune.ops.operators.elementwise import ELEMENTWISE

LONGEST = 1000

_Evaluate = Callable[[Mapping[str, Any]], Any]
# Ufuncs rather than Python's operators, which would repeat a text or raise whole numbers to any power.
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.MatMult: np.matmul,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_NUMPY = """abs sign floor ceil round sqrt square exp expm1 log log1p log2 sin cos tan arctan arctan2 tanh hypot power
    minimum maximum clip where sum prod mean var std min max cumsum diff sort dot outer matmul einsum convolve correlate
    transpose reshape flip roll tril triu concatenate stack pad arange"""
FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _NUMPY.split()}
FUNCTIONS["erf"] = ELEMENTWISE["erf"].apply
_CONSTANTS = {"pi": np.pi, "inf": np.inf}
_KEYWORDS = ("axis", "axes", "keepdims", "mode", "k", "ddof")


@dataclass(frozen=True)
class Formula:
    text: str
    inputs: tuple[str, ...]

    @staticmethod
    def checked(text: str, inputs: Sequence[str], numbers: Collection[str]) -> "Formula":
        """`numbers` are the sizes and the attributes."""
        renamed = {name: f"{name}_" for name in inputs if iskeyword(name)}  # C allows an input called `in`
        text = re.sub(r"\w+", lambda word: renamed.get(word[0], word[0]), re.sub(r"\b(?:np|numpy)\.", "", text))
        formula = Formula(" ".join(text.split()), tuple(renamed.get(name, name) for name in inputs))
        formula._translated({*formula.inputs, *numbers})
        return formula

    @property
    def digest(self) -> str:
        return digest(self.text, self.inputs)

    def __call__(self, operands: Sequence[Array], attributes: Mapping[str, Any], sizes: Mapping[str, int]) -> Any:
        scope = {**_CONSTANTS, **sizes, **attributes, **dict(zip(self.inputs, operands, strict=True))}
        return self._translated(scope)(scope)

    def _translated(self, known: Collection[str]) -> _Evaluate:
        if len(self.text) > LONGEST:
            raise InputError(f"it is longer than {LONGEST} characters; name a function, such as reference.py:expected")
        try:
            return _translate(ast.parse(self.text, mode="eval").body, {*known, *_CONSTANTS})
        except (SyntaxError, RecursionError, MemoryError):
            remedy = "write one such as `a * x + y`, or name a function, such as reference.py:expected"
            raise InputError(f"{self.text[:60]!r} is not an expression; {remedy}") from None


def _translate(node: ast.expr | None, known: Collection[str]) -> _Evaluate:
    def applied(function: Callable[..., Any], *nodes: ast.expr | None, **named: ast.expr) -> _Evaluate:
        parts, keywords = [_translate(n, known) for n in nodes], {k: _translate(n, known) for k, n in named.items()}
        return lambda scope: function(*(p(scope) for p in parts), **{k: p(scope) for k, p in keywords.items()})

    match node:
        case None:
            return lambda _: None
        case ast.Constant(value=value):
            return lambda _: value
        case ast.Name(id=name):
            if name not in known:
                raise unknown_name("name", name, known)
            return lambda scope: scope[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return applied(_OPERATORS[type(op)], operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return applied(_OPERATORS[type(op)], left, right)
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
            return applied(_OPERATORS[type(op)], left, right)
        case ast.Attribute(value=tensor, attr="T"):
            return applied(np.transpose, tensor)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return applied(lambda *values: values, *items)
        case ast.Slice(lower=lower, upper=upper, step=step):
            return applied(slice, lower, upper, step)
        case ast.Subscript(value=tensor, slice=index):
            return applied(lambda values, at: np.asarray(values)[at], tensor, index)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name) as called, args=arguments, keywords=keywords):
            if name not in FUNCTIONS:
                raise unknown_name("function", name, FUNCTIONS)
            for keyword in (keyword for keyword in keywords if keyword.arg not in _KEYWORDS):
                raise unknown_name("keyword", keyword.arg, _KEYWORDS)
            if isinstance(called, ast.Attribute):  # x.sum(axis=1) is sum(x, axis=1), and x.reshape(2, 3) takes a tuple
                spread = name in ("reshape", "transpose") and len(arguments) > 1
                arguments = [called.value, *([ast.Tuple(arguments)] if spread else arguments)]
            return applied(FUNCTIONS[name], *arguments, **{str(keyword.arg): keyword.value for keyword in keywords})
    raise InputError(f"{ast.unparse(node)[:60]!r} is not allowed; name a function, such as reference.py:expected")
