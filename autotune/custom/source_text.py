"""A user's C or OpenCL file as one text, in which the compiler still sees each line's own file and number."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autotune.backends.device import digest
from autotune.backends.reach import HIDDEN, without_comments
from autotune.errors import InputError
from autotune.memo import cached_property

MOST_MIB = 4
DEEPEST = 32

Read = Callable[[str], str]
"""The text of a file, by its path from the kernel file's folder. Raises InputError where there is none."""

_INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">\0]+)[">]')
_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
_END_OF_BRANCH = re.compile(r"\s*#\s*(?:else|elif|endif)\b")
_LINE_MARK = re.compile(r"^#line .*", re.MULTILINE)


def line_mark(number: int, file: Path) -> str:
    return f"#line {number} {json.dumps(str(file), ensure_ascii=False)}"


@dataclass(frozen=True)
class SourceText:
    text: str

    @staticmethod
    def read(folder: Path, name: str, read: Read, searched: Sequence[str] = ()) -> "SourceText":
        """With the headers that lie beside it or in the `searched` folders. Others are left to the compiler."""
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
                header, content = _header(line, name, searched, read)
                if header in (*within, name) or _ONCE.match(line):
                    lines.append("")
                elif header:
                    add(header, content, (*within, name))
                    lines.append(line_mark(number + 1, file))
                else:  # a branch that is skipped also skips the marks in it
                    ends = _END_OF_BRANCH.match(line) and not line.endswith("\\")
                    lines.extend([line, line_mark(number + 1, file)] if ends else [line])
            lines.extend(["#endif"] * bool(guard))

        add(os.path.normpath(name), read(os.path.normpath(name)), ())
        return SourceText("\n".join([*lines, ""]))

    @cached_property
    def code(self) -> str:
        return _LINE_MARK.sub("", self.text)

    @cached_property
    def digest(self) -> str:
        """Changes with the code, and not with its comments, its spacing or its place."""
        spaced = re.sub(rf"({HIDDEN.pattern})|[ \t]+", lambda found: found[1] or " ", self.code)
        return digest(*filter(None, map(str.strip, spaced.split("\n"))))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", self.code))


def _header(line: str, file: str, searched: Sequence[str], read: Read) -> tuple[str, str]:
    """The name and the text of what a line includes, if that is found."""
    if included := _INCLUDE.match(line):
        for folder in [Path(file).parent] * (included[1] == '"') + list(map(Path, searched)):
            with suppress(InputError):
                return (name := os.path.normpath(folder / included[2])), read(name)
    return "", ""
