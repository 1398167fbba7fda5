"""The part of a C or OpenCL C text that a function reaches, once the constants are known.

This reads macros, functions and plain typedefs, and follows them by name. Whatever it cannot name, and any branch that
it cannot decide, counts as reached.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from operator import eq, ge, gt, le, lt, ne, not_, or_

Tokens = tuple[str, ...]
Macros = Mapping[str, str | None]
"""Bodies by name. None is for a macro that is certainly not defined; of a name that is missing nothing is known."""

_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
HIDDEN = re.compile(rf"{_STRING}|//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TOKEN = re.compile(rf"{_STRING}|\w+|&&|\|\||<<|>>|->|\+\+|--|##|[<>=!]=|\S")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)(.*)", re.MULTILINE)
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?!.*structor)(?:[^()]|\([^()]*\))*\)\)")
_FUNCTION = re.compile(r"\s*\w[\w\s*]*?[\s*](\w+)\s*\([^{};=]*\)\s*\{")
_TYPEDEF = re.compile(r"\s*typedef\s(?:[\w\s*]+?|\s*struct\s*\{[^{}]*\})\s*\b(\w+)\s*;")
_TESTED = re.compile(
    r"(?:[(!&|,]|\s=|return)\s*([A-Za-z_]\w*)\s*(?=\?|&&|\|\||[<>=!]=?\s*\d)|(?:if\s*\(|!|&&|\|\|)\s*(\w+)"
)
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_PRECEDENCE = (["||"], ["&&"], ["==", "!="], ["<", "<=", ">", ">="])
_OPERATIONS: dict[str, Callable[..., int]] = {"||": or_, "&&": lambda a, b: bool(a and b), "!": not_, "(": int}
_OPERATIONS |= {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
DEEPEST_MACRO = 16


def without_comments(text: str) -> str:
    """Every other character keeps its line and column."""
    return HIDDEN.sub(lambda found: re.sub(r"[^\n]", " ", found[0]) if found[0][0] == "/" else found[0], text)


def reached(text: str, root: str, constants: Mapping[str, str], given: Macros) -> dict[str, list[str]]:
    """The definitions of each name that `root` needs, with no remarks and even spacing. `constants` are macros, by
    their heads, that stand before the text; `given` are the compiler's own."""
    deciding, own = _deciding(text), {head.partition("(")[0]: (head, body) for head, body in constants.items()}
    # Sizes differ from kernel to kernel and decide nothing, so many kernels share one reading.
    alike = tuple((name, body if name in deciding else _names_in(body)) for name, (_, body) in own.items())
    found = _reached(text, root, alike, tuple(given.items()))
    return found | {name: ["".join("".join(own[name]).split()), *found[name][1:]] for name in own.keys() & found.keys()}


@lru_cache(maxsize=256)
def _deciding(text: str) -> frozenset[str]:
    """The names that could settle a branch: those in an #if, and those that are tested alone or against a number."""
    conditions = (rest for directive, rest, _ in _directives(text) if directive in ("if", "elif"))
    return frozenset([*map("".join, _TESTED.findall(without_comments(text))), *_tokens(" ".join(conditions))])


@lru_cache(maxsize=8192)
def _names_in(body: str) -> str:
    return " ".join(["?", *sorted(set(re.findall(r"\b[A-Za-z_]\w*", body)))])


@lru_cache(maxsize=1024)
def _reached(
    text: str, root: str, constants: tuple[tuple[str, str], ...], given: tuple[tuple[str, str | None], ...]
) -> dict[str, list[str]]:
    definitions, macros = _preprocessed(text, dict(constants), dict(given))
    found: dict[str, list[str]] = {}
    words, wanted = set[str](), {"", *_tokens(root)}
    while wanted:
        for name in wanted:
            live = [_without(code, _dead(code, macros)) for code in definitions.get(name, ())]
            found[name] = [code for code, _ in live]
            words.update(*(own for _, own in live))
        wanted = (words & definitions.keys()) - found.keys()
        if not wanted and "##" in words:
            wanted = {name for name in definitions.keys() - found.keys() if _can_be_pasted(name, words)}
    return dict(sorted(found.items()))


def _can_be_pasted(name: str, words: set[str]) -> bool:
    """Of two words, or of more that are not single letters, which would spell any name."""
    cuts = (cut for cut in range(1, len(name)) if name[:cut] in words)
    return any(name[cut:] in words or (cut > 1 and _can_be_pasted(name[cut:], words)) for cut in cuts)


def _preprocessed(text: str, constants: Mapping[str, str], given: Macros) -> tuple[dict[str, list[str]], Macros]:
    """The definitions by name, with what is always reached under no name, and the macros at the text's end."""
    definitions = defaultdict(list, {name: [body] for name, body in constants.items()})
    macros, code = {**given, **constants}, []
    nest: list[list[bool | str]] = []  # for each open #if, whether each of its branches holds, or else its condition
    is_live, doubts = True, ""
    for directive, rest, following in _directives(text):
        if directive in ("if", "elif", "else", "endif"):
            nest += [[]] * (directive == "if" or not nest)
            holds = _value(_tokens(rest), macros)
            nest[-1].append(rest if holds is None else bool(holds))
            nest = nest[:-1] if directive == "endif" else nest
            is_live = all(own is not False and True not in earlier for *earlier, own in nest)
            doubts = "".join(f"#if {' , '.join(map(str, chain))} " for chain in nest if str in map(type, chain))
        elif is_live and directive in ("define", "undef"):
            name, _, body = rest.partition(" ")
            definitions[name].append(f"{doubts}{rest}" + " #undef" * (directive == "undef"))
            macros[name] = body
            if doubts or len(definitions[name]) > 1 or directive == "undef":
                del macros[name]
        elif is_live and directive:
            # A header that is not in the text may test any macro.
            code.append(f"{doubts}#{directive} {rest} {' '.join(definitions) * (directive == 'include')};")
        if is_live and following.strip():
            code.append(f"{doubts};{following}#endif;" if doubts else following)
    macro_names = {*definitions, "__attribute__"}
    for name, part in _top_level("\n".join(code)):
        definitions["" if name in macro_names else name].append(part)
    return definitions, macros


@lru_cache(maxsize=256)
def _directives(text: str) -> list[tuple[str, str, str]]:
    """Each with the rest of its line and the code up to the next. Every condition is written as an expression."""
    parts, found = ["", "", *_DIRECTIVE.split(without_comments(text).replace("\\\n", ""))], []
    for directive, rest, code in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if asking := re.fullmatch("(if|elif)(n?)def", directive):
            found.append((asking[1], f"{'!' * len(asking[2])}defined({rest.strip()})", code))
        else:
            found.append((directive, "1" if directive == "else" else " ".join(_tokens(rest)), code))
    return found


@lru_cache(maxsize=256)
def _top_level(code: str) -> list[tuple[str, str]]:
    """The declarations, each with its name if it is a function or a plain typedef."""
    parts, start, depth = [], 0, 0
    for mark in re.finditer(rf"{_STRING}|[{{}};]", code):
        depth = max(depth + _DEPTH.get(mark[0], 0), 0)
        if not depth and mark[0] in ";}":
            plain = _ATTRIBUTE.sub(" ", code[start : mark.end()])
            named = (_FUNCTION if mark[0] == "}" else _TYPEDEF).match(plain)
            if named or mark[0] == ";" or "typedef" not in plain:
                parts.append((named[1] if named else "", code[start : mark.end()]))
                start = mark.end()
    return [*parts, ("", code[start:])]


@lru_cache(maxsize=8192)
def _tokens(code: str) -> Tokens:
    return tuple(_TOKEN.findall(code))


@lru_cache(maxsize=8192)
def _without(code: str, dead: tuple[range, ...]) -> tuple[str, frozenset[str]]:
    kept = [token for at, token in enumerate(_tokens(code)) if not any(at in span for span in dead)]
    return " ".join(kept), frozenset(kept)


def _dead(code: str, macros: Macros) -> tuple[range, ...]:
    decided = ((_value(condition, macros), spans) for condition, *spans in _branches(code))
    return tuple(spans[bool(holds)] for holds, spans in decided if holds is not None)


@lru_cache(maxsize=8192)
def _branches(code: str) -> list[tuple[Tokens, range, range]]:
    """Each condition of an `if` or a `?` that names a constant, with the tokens for when it holds and when not."""
    tokens, found = _tokens(code), []

    def end(start: int, *stops: str) -> int:
        return next((at for at in _outermost(tokens, start) if tokens[at] in stops), start)

    for at, token in enumerate(tokens):
        if token == "if" and tokens[at + 1 : at + 2] == ("(",):
            first = end(at + 1, ")") + 1
            last = end(first, ";", "}") + 1
            has_else = tokens[last : last + 1] == ("else",) and (tokens[first] == "{" or "if" not in tokens[first:last])
            otherwise = range(last + 1, end(last + 1, ";", "}") + 1 if has_else else 0)
            found.append((tokens[at + 2 : first - 1], range(first, last), otherwise))
        elif token == "?" and tokens[at - 2 : at - 1] in (("(",), (",",), ("=",), ("return",)):
            colon = end(at + 1, ":", "?")
            otherwise = range(colon + 1, end(colon, ",", ";", ")", "]", "}"))
            if tokens[colon : colon + 1] == (":",):
                found.append((tokens[at - 1 : at], range(at + 1, colon), otherwise))
    return [branch for branch in found if any(map(str.isupper, branch[0]))]


def _outermost(tokens: Tokens, start: int = 0) -> Iterator[int]:
    """The places outside all brackets, and those of the brackets that close there."""
    depth = 0
    for at in range(start, len(tokens)):
        if (depth := depth + _DEPTH.get(tokens[at], 0)) <= 0:
            yield at


def _value(tokens: Tokens, macros: Macros, depth: int = 0) -> int | None:
    """Of logic and comparisons on whole numbers. None where it is not known."""
    sign, parts = _operation(tokens)
    if sign == "defined":
        return macros[name] is not None if (name := parts[0][0]) in macros else None
    if not sign and len(tokens) == 1 and depth < DEEPEST_MACRO:
        if body := macros.get(tokens[0]):
            return _value(_tokens(body), macros, depth + 1)
        return int(tokens[0]) if re.fullmatch(r"0|[1-9][0-9]*", tokens[0]) else None
    values = [_value(part, macros, depth) for part in parts]
    if sign in ("||", "&&") and any(value is not None and bool(value) == (sign == "||") for value in values):
        return sign == "||"
    return _OPERATIONS[sign](*values) if sign and None not in values else None


@lru_cache(maxsize=8192)
def _operation(tokens: Tokens) -> tuple[str, tuple[Tokens, ...]]:
    """The operator that binds least, with its operands; nothing for what is not understood."""
    last = {tokens[at]: at for at in _outermost(tokens)}
    if not tokens or last.keys() & {"?", ",", "="}:
        return "", ()
    for signs in _PRECEDENCE:
        if at := max(last.get(sign, 0) for sign in signs):
            return tokens[at], (tokens[:at], tokens[at + 1 :])
    if tokens[0] == "!" or (tokens[0] == "(" and next(_outermost(tokens), 0) == len(tokens) - 1):
        inner = tokens[1:] if tokens[0] == "!" else tokens[1:-1]
        return tokens[0], (inner,)
    plain = tuple(token for token in tokens if token not in "()")
    return ("defined", (plain[1:],)) if len(plain) == 2 and plain[0] == "defined" else ("", ())
