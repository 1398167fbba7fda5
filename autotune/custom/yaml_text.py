"""The YAML of a kernel file, read so that what a programmer would write means what they meant."""

import re
from pathlib import Path
from typing import Any

import yaml

from autotune.errors import InputError
from autotune.families.space_files import UniqueKeysLoader, parse_yaml


class _Loader(UniqueKeysLoader):
    """`on` and `no` are names, and `1e-5` is a number."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":bool", ":timestamp", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few lines of them can stand for gigabytes
            raise yaml.MarkedYAMLError(problem="it has an alias", problem_mark=self.peek_event().start_mark)
        return super().compose_node(parent, index)


_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^(?:[Tt]rue|[Ff]alse)$"), list("tTfF"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^-?[\d.]*\d\.?[eE][-+]?\d+$"), list("-.0123456789")
)


def read_mapping(text: str, path: Path) -> dict[Any, Any]:
    if not isinstance(content := parse_yaml(text, path, _Loader), dict):
        raise InputError(f"{path} has no keys; a kernel file needs source, sizes, arguments and reference")
    return content


def expressions(given: object) -> list[Any]:
    """One or a list. YAML cuts `[min(a, b)]` at its comma, so such parts are joined again."""
    joined: list[Any] = []
    for part in given if isinstance(given, list) else [given]:
        if joined and isinstance(joined[-1], str) and joined[-1].count("(") > joined[-1].count(")"):
            joined[-1] += f", {part}"
        else:
            joined.append(part)
    return joined
