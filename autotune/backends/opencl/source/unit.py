"""One text for several kernels, which share the helpers that come out the same."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from autotune.backends.kernel import EntryPoint, Kernel, expanded_source
from autotune.backends.opencl.source.expressions import Folder
from autotune.backends.opencl.source.macros import OpenConditionError, preprocessed
from autotune.backends.opencl.source.statements import function_body
from autotune.backends.opencl.source.tokens import Group, Item, UnreadableError, nested, tokens_of, words_of

_GIVEN = "#define __OPENCL_C_VERSION__ 120\n#define __OPENCL_VERSION__ 120\n"
_ABBREVIATIONS = {
    "HELPER": "static inline __attribute__((always_inline))",
    "UNROLL": '_Pragma("unroll")',
    "ROLLED": '_Pragma("unroll 1")',
    "INPUT": "__global const float",
    "ID_0": "(idx)get_global_id(0)",
    "ID_1": "(idx)get_global_id(1)",
}


class Definition(NamedTuple):
    name: str
    """Empty for a pragma."""
    text: str


class Either(NamedTuple):
    """The definitions for where a condition on the driver's own macros holds, and for where it does not."""

    condition: str
    first: "list[Definition] | Either"
    second: "list[Definition] | Either"


def specialised_unit(kernels: Iterable[Kernel], entry_of: Callable[[Kernel], EntryPoint]) -> str:
    """A user's kernel stays as it is, and so does one that only a driver can read."""
    written: dict[str, str] = {}
    counts, parts, whole = Counter[str](), [], []
    for kernel in kernels:
        if (definitions := None if kernel.foreign else reached_definitions(kernel, entry_of)) is None:
            whole.append(kernel.source(entry_of))
            continue
        entry = entry_of(kernel)
        arguments = Folder().expression(nested(tokens_of(", ".join(entry.declarations)))).text
        phrases = {"ARGUMENTS": arguments, "FORWARD": ", ".join(entry.forwarded)}
        parts.append((_unwritten(definitions, written, counts), phrases))
    several = len(parts) + len(whole) > 1
    text = "".join(_abbreviated(own, phrases, undefine=several) for own, phrases in parts)
    return _abbreviated(text, _ABBREVIATIONS, undefine=bool(whole)) + "".join(whole)


def _unwritten(definitions: list[Definition] | Either, written: dict[str, str], counts: Counter[str]) -> str:
    """Those that a unit lacks. `written` has the name of each of its texts, and `counts` the versions of each name."""
    if isinstance(definitions, Either):
        first, second = (_unwritten(own, dict(written), counts) for own in (definitions.first, definitions.second))
        return f"#if {definitions.condition}\n{first}#else\n{second}#endif\n"
    names: dict[str, str] = {}
    new = ""
    for name, text in definitions:
        if (key := _renamed(text, names)) not in written:
            counts[name] += bool(name) and not text.startswith("__kernel")
            written[key] = f"{name}_v{counts[name]}" if counts[name] > 1 else name
            new += _renamed(key, {name: written[key]}) + "\n"
        names[name] = written[key]
    return new


def _renamed(text: str, names: dict[str, str]) -> str:
    return re.sub(r"(?<![\w.])\w+", lambda word: names.get(word[0], word[0]), text)


def _abbreviated(text: str, phrases: dict[str, str], *, undefine: bool) -> str:
    """With macros for those phrases that it is shorter with."""
    for name, phrase in phrases.items():
        short, count = re.subn(rf"(?<!\w){re.escape(phrase)}(?!\w)", name, text)
        short = f"#define {name} {phrase}\n{short}" + f"#undef {name}\n" * undefine
        text = short if count and len(short) < len(text) else text
    return text


@lru_cache(maxsize=256)
def reached_definitions(kernel: Kernel, entry_of: Callable[[Kernel], EntryPoint]) -> list[Definition] | Either | None:
    """What its entry point needs, in order, and then that itself."""
    entry = entry_of(kernel)
    constants = "".join(f"#define {name} {body}\n" for name, body in kernel.macros(entry))
    try:
        return _reached((_GIVEN, constants, expanded_source(kernel.file), entry.definition), kernel.symbol, {})
    except UnreadableError:
        return None


def _reached(texts: Sequence[str], root: str, assumed: dict[str, bool]) -> list[Definition] | Either:
    try:
        declarations = _declarations(nested(preprocessed(texts, assumed)))
    except OpenConditionError as error:
        return Either(str(error), *(_reached(texts, root, assumed | {str(error): holds}) for holds in (True, False)))
    types = {name: items for name, items in declarations if items[0] == "typedef"}
    folder = Folder(types, [name for name, items in types.items() if items == ["typedef", "int", name]])
    found, wanted = [], {"", root}
    for name, items in reversed(declarations):
        if name in wanted:
            found.append(Definition(name, _written(items, folder)))
            wanted.update(words_of(found[-1].text))
    return found[::-1]


def _declarations(items: list[Item]) -> list[tuple[str, list[Item]]]:
    """Functions, types, constants and pragmas, each with its name."""
    found, own = [], list[Item]()
    for item in items:
        is_body = isinstance(item, Group) and item.bracket == "{" and "=" not in own
        own += [item] * (item != ";")
        if own[:1] == ["_Pragma"] and len(own) == 2:
            name: Item = ""
        elif is_body and len(own) > 3 and isinstance(own[-2], Group):
            name = own[-3]
        elif item == ";" and ("=" in own or own[:1] == ["typedef"]) and "," not in own:
            name = [word for word in own[: [*own, "="].index("=")] if isinstance(word, str)][-1]
        elif is_body or (item == ";" and own):
            raise UnreadableError("a declaration")
        else:
            continue
        if not isinstance(name, str) or name == "__attribute__":
            raise UnreadableError("a declaration's name")
        found.append((name, own))
        own = []
    return found


def _written(items: list[Item], folder: Folder) -> str:
    *head, last = items
    if head == ["_Pragma"] and isinstance(last, Group):
        pragma = f"#pragma {json.loads(str(last.items[0]))}"
        return f"#ifdef __clang__\n{pragma}\n#endif" if pragma.startswith("#pragma clang") else pragma
    if isinstance(last, Group) and last.bracket == "{" and "=" not in head:
        return f"{folder.expression(head).text} {function_body(last.items, folder)}"
    return f"{folder.expression(items).text};"
