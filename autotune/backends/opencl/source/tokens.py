"""OpenCL C as tokens, nested by their brackets."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_TOKEN = re.compile(
    r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\.?\d(?:[eEpP][+-]|[\w.])*|\w+|\.\.\.|&&|\|\||##|\+\+|--|->|(?:<<|>>|[-+*/%&|^<>=!])=?|\S"""
)
CLOSING = {"(": ")", "[": "]", "{": "}"}


class UnreadableError(Exception):
    """The text has something that is better left to the driver."""


class Group(NamedTuple):
    bracket: str
    items: "list[str | Group]"


Item = str | Group


def tokens_of(text: str) -> list[str]:
    return _TOKEN.findall(text)


def words_of(text: str) -> list[str]:
    return re.findall(r"\b[A-Za-z_]\w*", text)


def nested(tokens: Iterable[str]) -> list[Item]:
    stack = [Group("", [])]
    for token in tokens:
        if token in CLOSING:
            stack[-1].items.append(group := Group(token, []))
            stack.append(group)
        elif token not in (")", "]", "}"):
            stack[-1].items.append(token)
        elif CLOSING.get(stack.pop().bracket) != token:
            raise UnreadableError(token)
    if len(stack) > 1:
        raise UnreadableError(stack[-1].bracket)
    return stack[0].items


def split(items: Iterable[Item], separator: str) -> list[list[Item]]:
    parts: list[list[Item]] = [[]]
    for item in items:
        if item == separator:
            parts.append([])
        else:
            parts[-1].append(item)
    return parts
