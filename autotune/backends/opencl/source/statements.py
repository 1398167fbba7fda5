"""Writes a function's body without the branches that constants rule out, and the variables that only those used."""

import re
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from autotune.backends.opencl.source.expressions import Folder, has_effects
from autotune.backends.opencl.source.tokens import Group, Item, UnreadableError, split, words_of

_ZERO = "zeroth"


class Statement(NamedTuple):
    text: str
    kind: str = ""
    """The type, if it is a declaration."""
    declarators: Sequence[str] = ()


def function_body(items: Sequence[Item], folder: Folder) -> str:
    body = _block(items, folder) or "{}"
    return f"{{ int {_ZERO} = 0;{body[1:]}" if f"[{_ZERO}]" in body else body


def _block(items: Sequence[Item], folder: Folder) -> str:
    waiting, statements = deque(items), []
    while waiting:
        statements.append(_statement(waiting, folder))
    lines: list[str] = []
    read = set[str]()
    for statement in reversed(statements):
        if text := _declaration(statement, read, "\n".join(lines)) if statement.kind else statement.text:
            for name in re.findall(r"^(\w+)\[", "\n".join(statement.declarators), re.MULTILINE):
                lines = [_in_registers(name, line) for line in lines]
            lines.insert(0, text)
            read.update(words_of(re.sub(r"(?:^|(?<=, ))\s*\w+ [-+*]?= ", " ", text, flags=re.MULTILINE)))
    if len(lines) == 1 and len(lines[0]) < 100 and "\n" not in lines[0]:
        return f"{{ {lines[0]} }}"
    return "\n".join(["{", *lines]).replace("\n", "\n\t") + "\n}" if lines else ""


def _in_registers(array: str, text: str) -> str:
    """Mesa keeps an array in memory once `[0]` follows its name or it decays to a pointer, but not where a variable
    that is 0 says the same."""
    text = re.sub(rf"(?:(?<=\w\()|(?<=[,=] ))(?<!sizeof\(){array}(?=[,);])", f"&{array}[0]", text)
    return re.sub(rf"(?<![\w.]){array}(?:\[[^][]*\])+", lambda found: found[0].replace("[0]", f"[{_ZERO}]"), text)


def _with_wide_counter(loop: str) -> str:
    """Mesa ignores the pragma, and unrolls a long loop only if its counter is itself a subscript, which an int is not
    once it has been widened to an address. Left rolled, the loop keeps its arrays in memory. Other uses stay ints."""
    if not (found := re.fullmatch(r"for \(int ((\w+) = 0; \2 < \d+; \2\+\+\)) (.*)", loop, re.DOTALL)):
        return loop
    head, name, body = found.groups()
    is_changed = re.search(rf"(?:\w |\+\+|--|&|\*){name}\b|\b{name}(?:\+\+|--| (?:[-+*/%&|^]|<<|>>)?= )", body)
    if is_changed or f"[{name}]" not in body:
        return loop
    narrowed = re.sub(rf"\[{name}\]|(?<![\w.])({name})\b", lambda use: f"(int){name}" if use[1] else use[0], body)
    return f"for (ptrdiff_t {head} {narrowed}"


def _declaration(statement: Statement, read: set[str], following: str) -> str:
    """A variable that nothing reads goes. Where that would change more, it is cast to void, against a warning."""
    kept, unread = list[str](), ""
    for declarator in reversed(statement.declarators):
        name, value = words_of(declarator)[0], declarator.partition(" = ")[2]
        if name not in read and name not in words_of(" ".join(kept)):
            if not has_effects(value) and name not in words_of(following):
                continue
            unread += f" (void){name};"
        kept.insert(0, declarator)
    return f"{statement.kind} {', '.join(kept)};{unread}" if kept else ""


def _brackets(waiting: deque[Item]) -> list[Item]:
    if not waiting or not isinstance(group := waiting.popleft(), Group):
        raise UnreadableError("brackets are missing")
    return group.items


def _statement(waiting: deque[Item], folder: Folder) -> Statement:
    if not waiting or (head := waiting.popleft()) in ("switch", "goto", "typedef", "struct", "else"):
        raise UnreadableError("a statement")
    if isinstance(head, Group) and head.bracket == "{":
        return Statement(_block(head.items, folder))
    if head == "if":
        return Statement(_branches(waiting, folder))
    if head in ("for", "while", "_Pragma", "__attribute__", "do"):
        parts = [] if head == "do" else split(_brackets(waiting), ";")
        inside = "; ".join(folder.expression(part).text for part in parts)
        start = {"do": "do", "_Pragma": f"_Pragma({inside})", "__attribute__": f"__attribute__(({inside}))"}
        body = _statement(waiting, folder).text or "{}"
        body = _with_wide_counter(body) if inside == '"unroll"' else body
        text = f"{start.get(str(head), f'{head} ({inside})')} {body}"
        if head == "do":
            waiting.popleft()
            text += f" while ({folder.expression(_brackets(waiting)).text}){waiting.popleft()}"
        return Statement(text)
    items = [head]
    while items[-1] != ";" and waiting:
        items.append(waiting.popleft())
    if items.pop() != ";":
        raise UnreadableError("a semicolon is missing")
    if head == "return":
        return Statement(f"return {folder.expression(items[1:]).text}".strip() + ";")
    text = folder.expression(items).text + ";" * bool(items)
    count = next((at for at, item in enumerate(items) if not folder.is_type(item)), 0)
    if not count or any(item in ("restrict", "__attribute__") or folder.is_type(item) for item in items[count:]):
        return Statement(text)
    declarators = [folder.expression(part).text for part in split(items[count:], ",")]
    return Statement(text, " ".join(map(str, items[:count])), declarators)


def _branches(waiting: deque[Item], folder: Folder) -> str:
    condition, first, second = folder.expression(_brackets(waiting)), _statement(waiting, folder).text, ""
    if waiting and waiting[0] == "else":
        waiting.popleft()
        second = _statement(waiting, folder).text
    if condition.value is not None:
        return first if condition.value else second
    if not (first or second or has_effects(condition.text)):
        return ""
    # An `else` belongs to the nearest `if`, and compilers warn of one that might seem not to.
    if not first or (not first.startswith("{") and re.search(r"\bif\b" if second else r"\belse\b", first)):
        first = f"{{ {first} }}"
    return f"if ({condition.text}) {first}" + f"\nelse {second}" * bool(second)
