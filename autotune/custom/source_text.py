"""A user's C or OpenCL file as one text, in which the compiler still sees each line's own file and number."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autotune.backends.device import digest
from autotune.errors import InputError

MOST_MIB = 4
DEEPEST = 32

Read = Callable[[str], str]
"""The text of a file, by its path from the kernel file's folder. Raises InputError where there is none."""

_HIDDEN = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)""", re.DOTALL)
_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
_END_OF_BRANCH = re.compile(r"\s*#\s*(?:else|elif|endif)\b")
_LINE_MARK = re.compile(r"^#line .*", re.MULTILINE)


def without_comments(text: str) -> str:
    """Every other character keeps its line and column."""
    return _HIDDEN.sub(lambda found: re.sub(r"[^\n]", " ", found[0]) if found[0][0] == "/" else found[0], text)


def line_mark(number: int, file: Path) -> str:
    return f"#line {number} {json.dumps(str(file), ensure_ascii=False)}"


@dataclass(frozen=True)
class SourceText:
    text: str

    @staticmethod
    def read(folder: Path, name: str, read: Read) -> "SourceText":
        """With the headers that lie beside it. Others are left to the compiler."""
        lines: list[str] = []
        room = MOST_MIB << 20

        def add(name: str, text: str, within: tuple[str, ...]) -> None:
            nonlocal room
            if (room := room - len(text) - 1000) < 0 or len(within) > DEEPEST:
                raise InputError(
                    f"with its headers it is past the limit of {MOST_MIB} MiB or {DEEPEST} levels; trim it"
                )
            own, file = without_comments(text).split("\n"), Path(os.path.normpath(folder / name))
            guard = f"AUTOTUNE_ONCE_{digest(name)}" if any(map(_ONCE.match, own)) else ""
            lines.extend([f"#ifndef {guard}", f"#define {guard}"] * bool(guard) + [line_mark(1, file)])
            for number, line in enumerate(own, start=1):
                included = _INCLUDE.match(line)
                header = os.path.normpath(Path(name).parent / included[1]) if included else ""
                if header in (*within, name) or _ONCE.match(line):
                    lines.append("")
                elif header and (content := _if_there(header, read)) is not None:
                    add(header, content, (*within, name))
                    lines.append(line_mark(number + 1, file))
                else:  # a branch that is skipped also skips the marks in it
                    ends = _END_OF_BRANCH.match(line) and not line.endswith("\\")
                    lines.extend([line, line_mark(number + 1, file)] if ends else [line])
            lines.extend(["#endif"] * bool(guard))

        add(os.path.normpath(name), read(os.path.normpath(name)), ())
        return SourceText("\n".join([*lines, ""]))

    @cached_property
    def _code(self) -> str:
        return _LINE_MARK.sub("", self.text)

    @cached_property
    def digest(self) -> str:
        """Changes with the code, and not with its comments, its blank lines or its place."""
        return digest(*filter(None, map(str.strip, self._code.split("\n"))))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", self._code))


def _if_there(name: str, read: Read) -> str | None:
    try:
        return read(name)
    except InputError:
        return None
