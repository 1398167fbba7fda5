"""The Python that a function reaches by name. It is read from the syntax, which, unlike compiled code, is the same in
every version of Python, and needs no module to be imported."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from autotune.backends.device import digest
from autotune.ops import OPERATORS

_FOLLOWED = ("autotune.families", "autotune.ops")
"""And a backend's own folder."""
_VOCABULARY = ("autotune.ops.problem", "autotune.ops.dtypes")
"""These only say what a problem is, which is in a record's key."""
_IGNORED = {"annotation", "returns", "ctx", "kind", "type_comment", "type_params"}


class _Part(NamedTuple):
    digest: str
    names: set[str]
    operators: set[str]
    """If any, it is a `case` or a table's entry for these alone."""


@cache
def reached(module: str, name: str, operators: frozenset[str] = frozenset()) -> frozenset[str]:
    """A digest of each definition that `name` needs for these operators, without remarks, docstrings and types."""
    found, wanted = set(), [(module, name)]
    for home, word in wanted:  # which grows
        definitions, imports = _module(home)
        first, _, attribute = word.partition(".")
        parts = [part for node in definitions.get(word) or definitions.get(first, []) for part in _parts(node)]
        parts = [part for part in parts if not part.operators or part.operators & operators]
        found |= {part.digest for part in parts}
        needed = {(home, used) for part in parts for used in part.names}
        if (imported := imports.get(first)) and imported[0] not in _VOCABULARY:
            is_module = _file(inner := ".".join(imported)).is_file()
            needed.add((inner, attribute) if is_module else imported)
        wanted += needed.difference(wanted)
    return frozenset(found)


def _file(module: str) -> Path:
    path = Path(__file__).parents[2].joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def _module(module: str) -> tuple[dict[str, list[ast.AST]], dict[str, tuple[str, str]]]:
    """Its definitions, with methods as `Class.method` too, and the module and name of what it imports."""
    definitions: dict[str, list[ast.AST]] = {}
    imports: dict[str, tuple[str, str]] = {}
    followed = (*_FOLLOWED, ".".join(module.split(".")[:3]))
    for node in ast.parse(_file(module).read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and (source := node.module or "").startswith(followed):
            imports |= {alias.asname or alias.name: (source, alias.name) for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            definitions[node.name] = [node]
            definitions |= {f"{node.name}.{own.name}": [own] for own in node.body if isinstance(own, ast.FunctionDef)}
        else:
            for target in ast.walk(node):
                if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store):
                    definitions.setdefault(target.id, []).append(node)
    return definitions, imports


@cache
def _parts(definition: ast.AST) -> list[_Part]:
    parts = []

    def add(node: object, operators: set[str]) -> None:
        names: set[str] = set()
        parts.append(_Part(digest(*words(node, names))[:8], names, operators))

    def words(node: object, names: set[str]) -> Iterator[str]:
        match node:
            case ast.match_case(pattern=key, guard=None, body=body) | ast.Dict(keys=[key], values=body) if _operators(
                key
            ):
                add([key, body], _operators(key))
            case ast.Expr(value=ast.Constant()) | ast.Constant(value="") | None:
                pass
            case ast.Dict(keys=[_, _, *_]):
                yield from words([ast.Dict([k], [v]) for k, v in zip(node.keys, node.values, strict=True)], names)
            case ast.Name(id=name) | ast.Attribute(value=ast.Name(id=name)):
                names.add(word := f"{name}.{node.attr}" if isinstance(node, ast.Attribute) else name)
                yield word
            case ast.AST():
                yield type(node).__name__
                for field, value in sorted(ast.iter_fields(node)):
                    if field not in _IGNORED and (inner := list(words(value, names))):
                        yield from (field, *inner, ";")
            case list():
                for item in node:
                    yield from words(item, names)
            case _:
                yield ascii(node)

    add(definition, set())
    return parts


def _operators(key: ast.AST | None) -> set[str]:
    """The operators that a pattern or a key names, if it names nothing else."""
    values = {str(node.value) for node in ast.walk(key or ast.Pass()) if isinstance(node, ast.Constant)}
    return values if all(value in OPERATORS and not OPERATORS[value].added for value in values) else set()
