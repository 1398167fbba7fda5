"""Works out what is constant in an expression, and writes the rest with few brackets.

Only plain integers are constants. Of `constant ? a : b` just one side is left, so both must have the same type.
"""

import operator
import re
from collections import deque
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import NamedTuple

from autotune.backends.opencl.source.tokens import CLOSING, Group, Item, UnreadableError, nested, tokens_of

_ROWS = (",", "= += -= *= /= %= &= |= ^= <<= >>=", "?", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>")
_LEVELS = {sign: level for level, row in enumerate((*_ROWS, "+ -", "* / %")) for sign in row.split()}
_COMMA, _ASSIGNMENT, _CHOICE, _OR, _AND, _EQUALITY, _ORDER = map(
    _LEVELS.__getitem__, (",", "=", "?", "||", "&&", "==", "<")
)
_UNARY, _PRIMARY = _LEVELS["*"] + 1, _LEVELS["*"] + 2
_BITWISE = {_LEVELS[sign] for sign in ("|", "^", "&", "<<")}
_TYPE_WORD = re.compile(
    r"(?:u?(?:char|short|int|long)|half|float|double)(?:[2348]|16)?|(?:un)?signed|void|bool|const|volatile|size_t"
    r"|(?:__)?(?:global|local|constant|private)|image[123]d\w*_t|sampler_t"
)
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: int(a / b),
    "%": lambda a, b: a - int(a / b) * b,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}
_IDENTITIES = {"+": 0, "-": 0, "*": 1, "/": 1}


class Expression(NamedTuple):
    text: str
    level: int = _PRIMARY
    """Of its outermost operator. Higher ones bind more tightly."""
    value: int | None = None

    def within(self, level: int, *, needs_brackets: bool = False) -> str:
        """As an operand that must have at least this level."""
        return f"({self.text})" if self.level < level or (needs_brackets and self.level < _UNARY) else self.text


def _number(value: int) -> Expression:
    return Expression(str(int(value)), _UNARY if value < 0 else _PRIMARY, int(value))


def has_effects(text: str) -> bool:
    """Whether it assigns, or calls a function that might."""
    return bool(re.search(r"\+\+|--| (?:[-+*/%&|^]|<<|>>)?= |\b(?!get_(?:global|local|group)_)\w+\(", text))


def _binary(sign: str, left: Expression, right: Expression) -> Expression:
    level = _LEVELS[sign]
    if left.value is not None and right.value is not None and sign in _OPERATIONS and (right.value or sign not in "/%"):
        if abs(value := _OPERATIONS[sign](left.value, right.value)) < 2**31:
            return _number(value)
    elif sign in _IDENTITIES and _IDENTITIES[sign] in (right.value, left.value if sign in "+*" else None):
        return left if right.value == _IDENTITIES[sign] else right
    elif level in (_OR, _AND) and (left.value, right.value) != (None, None):
        constant, other = (right, left) if left.value is None else (left, right)
        if bool(constant.value) != (level == _OR):
            return other if other.level in (_OR, _AND, _EQUALITY, _ORDER) else _binary("!=", other, _number(0))
        if constant is left or not has_effects(left.text):
            return _number(level == _OR)

    def operand(own: Expression, least: int) -> str:
        """With the brackets that compilers ask for, too."""
        is_mixed = own.level != level and ({own.level, level} & _BITWISE or (level, own.level) == (_OR, _AND))
        is_chained = {own.level, level} <= {_EQUALITY, _ORDER}
        if level in (_EQUALITY, _ORDER) and own.text.startswith("!"):
            return f"({own.text})"
        return own.within(least, needs_brackets=level > _CHOICE and bool(is_mixed or is_chained))

    to_left = level != _ASSIGNMENT
    between = ", " if level == _COMMA else f" {sign} "
    return Expression(operand(left, level + (not to_left)) + between + operand(right, level + to_left), level)


class Folder:
    """It has to know the names of types, to tell a cast or a pointer from a bracket or a product."""

    def __init__(self, types: Collection[str] = (), integers: Collection[str] = ()) -> None:
        self._types, self._integers = types, {"int", *integers}

    def is_type(self, item: Item) -> bool:
        return isinstance(item, str) and (item in self._types or bool(_TYPE_WORD.fullmatch(item)))

    def expression(self, items: Sequence[Item]) -> Expression:
        """Or a declaration, or a list of either."""
        waiting = deque(items)
        found = self._operation(waiting, _COMMA)
        if waiting:
            raise UnreadableError(waiting[0])
        return found

    def _operation(self, waiting: deque[Item], least: int) -> Expression:
        left = self._operand(waiting)
        while waiting and isinstance(sign := waiting[0], str) and (level := _LEVELS.get(sign, -1)) >= least:
            waiting.popleft()
            if sign != "?":
                left = _binary(sign, left, self._operation(waiting, level + (level != _ASSIGNMENT)))
                continue
            first = self._operation(waiting, _COMMA)
            if not waiting or waiting.popleft() != ":":
                raise UnreadableError("?")
            second = self._operation(waiting, _CHOICE)
            if left.value is None:
                condition = left.within(_OR, needs_brackets=left.level > _ORDER or left.level in _BITWISE)
                left = Expression(f"{condition} ? {first.within(_OR)} : {second.within(_CHOICE)}", _CHOICE)
            else:
                left = first if left.value else second
        return left

    def _operand(self, waiting: deque[Item]) -> Expression:
        if not waiting or waiting[0] in (",", ":"):
            return Expression("")
        head = waiting.popleft()
        if head in ("-", "+", "!", "~", "*", "&", "++", "--"):
            inner = self._operand(waiting)
            if inner.value is not None and head in ("-", "!"):
                return _number(-inner.value if head == "-" else not inner.value)
            return Expression(head + inner.within(_PRIMARY if inner.text[:1] in "+-&" else _UNARY), _UNARY)
        if isinstance(head, str):
            if head == "sizeof" and not (waiting and isinstance(waiting[0], Group)):
                raise UnreadableError(head)
            is_number = re.fullmatch(r"0|[1-9][0-9]{0,8}", head)
            return self._with_suffixes(_number(int(head)) if is_number else Expression(head), waiting)
        inner = self.expression(head.items)
        if head.bracket != "(":
            return Expression(f"{head.bracket}{inner.text}{CLOSING[head.bracket]}")
        if head.items and self.is_type(head.items[0]) and waiting:
            return self._cast(inner.text, waiting)
        return self._with_suffixes(Expression(f"({inner.text})") if inner.level <= _ASSIGNMENT else inner, waiting)

    def _cast(self, kind: str, waiting: deque[Item]) -> Expression:
        """A compiler takes `(float4)(a)[i]` for a vector's literal and a subscript, so that is not read or written."""
        first, second, *_ = *islice(waiting, 2), ""
        is_bracketed = isinstance(first, Group) and not (first.items and self.is_type(first.items[0]))
        has_suffix = second == "." or isinstance(second, Group)
        if is_bracketed and has_suffix and not re.search(r"(?:\*|\b(?:u?int|unsigned|u?long|float|half))$", kind):
            raise UnreadableError("a cast, or a vector's literal")
        inner = self._operand(waiting)
        if inner.value is not None and kind in self._integers:
            return inner
        might_mislead = inner.level == _PRIMARY and inner.text[0] == "(" and len(nested(tokens_of(inner.text))) > 1
        return Expression(f"({kind})({inner.text})" if might_mislead else f"({kind}){inner.within(_UNARY)}", _UNARY)

    def _with_suffixes(self, found: Expression, waiting: deque[Item]) -> Expression:
        """Calls, subscripts and members, and the further words of a declaration."""
        while waiting and (item := waiting[0]) != ":":
            if isinstance(item, Group):
                suffix = f"{item.bracket}{self.expression(item.items).text}{CLOSING[item.bracket]}"
                suffix = f"({suffix})" if found.text.endswith("__attribute__") and suffix[1] != "(" else suffix
            elif item == "*" and self.is_type(found.text.rstrip(" *").rpartition(" ")[2]):
                suffix = " *"
            elif item in _LEVELS:
                break
            else:
                suffix = " " * (item[0].isidentifier() and not found.text.endswith((".", "->", "*"))) + item
            found = Expression(found.within(_PRIMARY) + suffix)
            waiting.popleft()
        return found
