"""C's preprocessor, for texts whose headers are in place and whose remarks are gone."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from autotune.backends.opencl.source.expressions import Folder
from autotune.backends.opencl.source.tokens import UnreadableError, nested, tokens_of
from autotune.backends.reach import without_comments

_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)[ \t]*(.*)", re.MULTILINE)
_HEAD = re.compile(r"(\w+)(?:\(([^)]*)\))?(.*)")
_MOST_EXPANSIONS = 100_000  # only a macro that names itself has more


class Macro(NamedTuple):
    parameters: list[str] | None
    body: list[str]


class OpenConditionError(Exception):
    """Only the driver can say whether this condition holds."""


def preprocessed(texts: Iterable[str], assumed: Mapping[str, bool]) -> list[str]:
    """A pragma comes out as the operator `_Pragma`. `assumed` answers the conditions of OpenConditionError."""
    macros: dict[str, Macro] = {}
    code: list[str] = []
    nest: list[list[bool]] = []  # for each open #if, whether each of its branches holds
    is_live = True
    for directive, rest, following in (part for text in texts for part in _parts(text)):
        if directive in ("if", "ifdef", "ifndef"):
            condition = {"if": "{}", "ifdef": "defined {}", "ifndef": "!defined {}"}[directive].format(rest)
            nest.append([_holds(condition, macros, assumed)] if is_live else [True, False])
        elif directive in ("elif", "else"):
            nest[-1].append(not any(nest[-1]) and (directive == "else" or _holds(rest, macros, assumed)))
        elif directive == "endif":
            nest.pop()
        elif is_live and directive == "define":
            name, macro = _definition(rest)
            if macros.setdefault(name, macro) != macro:
                raise UnreadableError(f"{name} is defined twice")
        elif is_live and directive == "undef":
            macros.pop(rest, None)
        elif is_live and directive == "pragma":
            code += ["_Pragma", "(", json.dumps(rest), ")"]
        elif is_live and directive:
            raise UnreadableError(directive)
        if (is_live := all(chain[-1] for chain in nest)) and following:
            code += _expanded(following, macros)
    return code


@lru_cache(maxsize=128)
def _parts(text: str) -> list[tuple[str, str, list[str]]]:
    """Each directive, the rest of its line, and the code up to the next."""
    parts = ["", "", *_DIRECTIVE.split(without_comments(text).replace("\\\n", ""))]
    return list(zip(parts[::3], map(str.strip, parts[1::3]), map(tokens_of, parts[2::3]), strict=True))


@lru_cache(maxsize=4096)
def _definition(line: str) -> tuple[str, Macro]:
    ((name, parameters, body),) = (found.groups() for found in _HEAD.finditer(line))
    names = None if parameters is None else re.findall(r"\w+", parameters.replace("...", "__VA_ARGS__"))
    return name, Macro(names, tokens_of(body))


def _holds(condition: str, macros: dict[str, Macro], assumed: Mapping[str, bool]) -> bool:
    def is_drivers(name: str) -> bool:
        return name not in macros and name.startswith(("cl_", "CL_", "FP_", "__"))

    def is_defined(found: re.Match[str]) -> str:
        return f"defined({name})" if is_drivers(name := found[1] or found[2]) else str(int(name in macros))

    tokens = _expanded(tokens_of(re.sub(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))", is_defined, condition)), macros)
    known = ("0" if word.isidentifier() and word != "defined" and not is_drivers(word) else word for word in tokens)
    folded = Folder().expression(nested(known))
    if folded.value is None and folded.text not in assumed:
        raise OpenConditionError(folded.text)
    return assumed[folded.text] if folded.value is None else bool(folded.value)


def _expanded(tokens: list[str], macros: dict[str, Macro]) -> list[str]:
    waiting, done, count = tokens[::-1], [], 0
    while waiting:
        macro = macros.get(token := waiting.pop())
        if not macro or (macro.parameters is not None and waiting[-1:] != ["("]):
            done.append(token)
            continue
        if (count := count + 1) > _MOST_EXPANSIONS:
            raise UnreadableError(token)
        arguments = {} if macro.parameters is None else _arguments(waiting, macro.parameters)
        waiting += reversed(_substituted(macro.body, arguments, macros))
    return done


def _arguments(waiting: list[str], parameters: list[str]) -> dict[str, list[str]]:
    """Takes them, with their brackets, off the end of `waiting`."""
    found: list[list[str]] = [[]]
    depth = int(waiting.pop() == "(")
    while waiting and (depth := depth + (waiting[-1] == "(") - (waiting[-1] == ")")):
        token = waiting.pop()
        if token == "," and depth == 1 and parameters[len(found) - 1 :] != ["__VA_ARGS__"]:
            found.append([])
        else:
            found[-1].append(token)
    if not waiting or len(found) != max(len(parameters), 1):
        raise UnreadableError(f"the arguments for {parameters}")
    waiting.pop()
    return dict(zip(parameters, found, strict=False))


def _substituted(body: list[str], arguments: dict[str, list[str]], macros: dict[str, Macro]) -> list[str]:
    if not arguments and "##" not in body:
        return body
    done: list[str] = []
    for before, token, after in zip(["", *body], body, [*body[1:], ""], strict=False):
        own = arguments.get(token, [token])
        if token in ("#", "##"):
            continue
        if before == "#":
            done.append(json.dumps(" ".join(own)))
        elif "##" in (before, after):
            own = own or [""]
            done += [done.pop() + own[0], *own[1:]] if before == "##" else own
        else:
            done += _expanded(own, macros) if token in arguments else own
    return list(filter(None, done))
