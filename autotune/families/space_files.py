"""Reads the YAML files of `search_spaces/`, and a user's file that overrides them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from autotune.backends.backend import backend_named
from autotune.errors import InputError, naming, unknown_name
from autotune.families.constraints import Constraint, parse_constraint
from autotune.families.space import LARGEST_VALUE, Space
from autotune.paths import read_text_file

MOST_VALUES = 255
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class UniqueKeysLoader(yaml.SafeLoader):
    """PyYAML would let the later of two equal keys win, in silence."""

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} comes twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


@cache
def shipped_space(name: str) -> Space:
    """The space in `search_spaces/<name>.yaml`, followed by those that it includes."""
    backend, _, stem = name.partition("/")
    content = yaml.load((backend_named(backend).folder("search_spaces") / f"{stem}.yaml").read_bytes(), _LOADER)
    compiled, launched = ({k: tuple(v) for k, v in content.get(part, {}).items()} for part in ("compiled", "launched"))
    constraints = tuple(map(parse_constraint, content.get("constraints", ())))
    generic, roles = None, {role: tuple(names) for role, names in content.get("roles", {}).items()}
    if kernels := content.get("generic"):
        choice = tuple(map(parse_constraint, kernels.pop("constraints")))
        generic = Space(name, {k: tuple(v) for k, v in kernels.items()}, {}, choice)
    for included in content.get("include", ()):
        part = shipped_space(f"{backend}/{included}")
        compiled |= {k: v for k, v in part.compiled.items() if k not in compiled}
        launched |= {k: v for k, v in part.launched.items() if k not in launched}
        constraints, generic = constraints + part.constraints, generic or part.generic
        roles |= {role: roles.get(role, ()) + names for role, names in part.roles.items()}
    return Space(name, compiled, launched, constraints, generic, roles)


def read_overrides(path: str | os.PathLike[str], spaces: Mapping[str, Space]) -> dict[str, Space]:
    """The spaces that a user's file changes. It replaces lists of values and adds constraints:

    cpu/pointwise:
      mr: [4, 6, 7]
      constraints: [threads == 1]
    """
    text = read_text_file(Path(path), 1, "a file of search spaces")
    if (content := parse_yaml(text, Path(path))) is None and text.strip():  # here and below, all is commented out
        return {}
    if not isinstance(content, dict) or not all(isinstance(changes, dict | None) for changes in content.values()):
        raise InputError(f"{path} must map families to their parameters, as in `cpu/pointwise: {{mr: [4, 6]}}`")
    changed = {}
    for name, changes in content.items():
        with naming(str(path)):
            if name not in spaces:
                raise unknown_name("family", name, spaces)
            changed[name] = _override(spaces[name], changes or {})
    return changed


def parse_yaml(text: str, path: Path, loader: type[yaml.SafeLoader] = UniqueKeysLoader) -> Any:
    try:
        return yaml.load(text.expandtabs(4), loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(f"{path} is not valid YAML ({cause}); correct line {mark.line + 1 if mark else 1}") from None


def _override(space: Space, changes: dict[Any, Any]) -> Space:
    lists, constraints = {}, space.constraints
    for name, given in changes.items():
        values = [value for value in (given if isinstance(given, list) else [given]) if value is not None]
        if name == "constraints":
            constraints += tuple(map(read_constraint, values))
        elif name not in space.parameters:
            raise unknown_name(f"{space.name} parameter", name, space.parameters)
        elif given is None:
            continue
        elif not 0 < len(values) <= MOST_VALUES or not all(space.accepts(name, value) for value in values):
            numbers = f"up to {MOST_VALUES} whole numbers of at most {LARGEST_VALUE}"
            expected = "some of " + ", ".join(map(str, space.parameters[name])) if space.takes_text(name) else numbers
            raise InputError(f"{name} of {space.name} has a value that it cannot take; list {expected}")
        else:
            lists[name] = tuple(dict.fromkeys(values))
    compiled, launched = ({k: lists.get(k, v) for k, v in part.items()} for part in (space.compiled, space.launched))
    return replace(space, compiled=compiled, launched=launched, constraints=constraints)


def read_constraint(text: object) -> Constraint:
    if not isinstance(text, str):
        raise InputError("a constraint is not text; write a comparison such as `mr * nv <= 24`")
    try:
        return parse_constraint(text)
    except ValueError as error:
        raise InputError(f"bad constraint {text[:60]!r}: {error}; write a comparison such as `mr * nv <= 24`") from None
