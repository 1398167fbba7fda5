"""A log of the problems that an application asked for and its cache lacked: on each line a problem, a tab and why."""

import os
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from autotune.errors import warn
from autotune.paths import read_text_file

LARGEST_LOG = 1 << 20
JOINED_MIB = 64  # logs of many devices may be joined
_ENTRY = re.compile(r"[\w.-]+ [\w=]*\d[ -~]*|[^\t\0]+\t[ -~]+")


class MissLog:
    """Processes may share a file, since each line is one append. None logs a problem twice, and a full log is left."""

    def __init__(self, path: Path) -> None:
        self._path, self._open = path, True
        self._logged: set[str] = set()

    def add(self, problem: str, reason: str) -> None:
        if not self._open or problem in self._logged:
            return
        self._logged.add(problem)
        line = f"{problem}\t{reason}\n".encode()
        try:
            if len(self._logged) == 1 and not _is_log(self._path):
                raise OSError(0, "it holds something else")
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
            with os.fdopen(descriptor, "wb", buffering=0) as file:
                if (size := os.fstat(descriptor).st_size) + len(line) > LARGEST_LOG:
                    raise OSError(0, "it has reached its limit of 1 MiB")
                if file.write(line) != len(line):
                    file.truncate(size)
                    raise OSError(0, "the disk is full")
        except OSError as error:
            self._open = False
            warn(f"no more misses are logged to {self._path}: {error.strerror}")


def _is_log(path: Path) -> bool:
    """Or nothing yet. A line that is added to a model, a cache or a kernel would damage it."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return True
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = map(str.strip, file.read(1 << 14).split("\n"))
    return all(map(_ENTRY.fullmatch, islice((line for line in lines if line and not line.startswith("#")), 1)))


def count_misses(path: Path) -> Counter[str]:
    """How often a log has each problem. A line that is only a problem will do."""
    text = read_text_file(path, JOINED_MIB, "a log of misses")
    problems = (line.strip().partition("\t")[0].strip() for line in text.splitlines())
    return Counter(problem for problem in problems if problem and not problem.startswith("#"))


def read_misses(path: Path) -> list[str]:
    """The problems of a log, the most frequent first."""
    return [problem for problem, _ in count_misses(path).most_common()]
