"""How alike two problems are, and finding the most alike among very many."""

import math
import re
from functools import lru_cache
from operator import ne

import numpy as np

from autotune.errors import InputError
from autotune.ops import OPERATORS, Array, Problem
from autotune.ops.catalogue import parse_problem

SHORTLIST = 96

_SKETCH = re.compile(
    r"\S+ (?:(?:\d+x)*?(?:(\d+)x)??(?:(\d+)x)??(?:(\d+)x)??(\d+)(?![\dx]))?"
    r"(?: out_channels=(\d+))?(?: kernel=(\d+)\S*)?(?: stride=(\d+))?(?:.* groups=(\d+))?"
)
_SKETCH_WEIGHTS = np.array([1, 1, 1, 1, 1, 9, 9, 1], np.float32)  # another window is another algorithm


def parsed(text: str) -> Problem | None:
    return _parsed(text, OPERATORS.get(text.partition(" ")[0]))


@lru_cache(maxsize=8192)
def _parsed(text: str, operator: object) -> Problem | None:
    """A user may yet define the operator, or define it anew."""
    try:
        return parse_problem(text)
    except InputError:  # an operator of a later version
        return None


@lru_cache(maxsize=8192)
def _traits(problem: Problem) -> tuple[tuple[float, ...], tuple[object, ...]]:
    """Sizes on a log scale, and the attributes that change which algorithm suits."""
    sizes = problem.operator.measures(problem)
    kinds = [value for name, value in problem.attributes if name in ("kernel", "stride", "mode", "axis", "axes")]
    depthwise = problem.op == "conv2d" and problem["groups"] == problem.shapes[0][1] > 1
    return tuple(map(math.log2, sizes)), (depthwise, len(problem.shapes), problem.layout, *kinds)


def distance(a: Problem, b: Problem) -> float:
    (sizes, kinds), (other_sizes, other_kinds) = _traits(a), _traits(b)
    differing = sum(map(ne, kinds, other_kinds))
    is_same = a.shapes == b.shapes and a.bare == b.bare
    return math.dist(sizes, other_sizes) + 3 * differing + 0.01 * (a.post != b.post) + 0.01 * (not is_same)


def _sketches(texts: list[str]) -> Array:
    """The main numbers of each text on a log scale, found a hundred times faster than by parsing it."""
    numbers = [match.groups("1") if (match := _SKETCH.match(text)) else "1" * 8 for text in texts]
    return np.log2(np.fromiter((float(n) for row in numbers for n in row), np.float32).clip(1, 1e12)).reshape(-1, 8).T


class ProblemIndex:
    """The problems of one operator on one device."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        """Only ever added to."""
        self._sketched: Array = np.empty((8, 0), np.float32)

    @property
    def _sketches(self) -> Array:
        """A row for each number, since numpy is slow along rows of eight."""
        if (count := (sketched := self._sketched).shape[1]) < len(self.texts):
            sketched = self._sketched = np.hstack([sketched, np.ascontiguousarray(_sketches(self.texts[count:]))])
        return sketched

    def near(self, problem: Problem) -> list[Problem]:
        """All of them, or where they are many a shortlist that is likely to hold the nearest."""
        texts = self.texts
        if len(texts) > 2 * SHORTLIST:
            rows = zip(self._sketches, _sketches([problem.text]), _SKETCH_WEIGHTS, strict=True)
            gaps = sum(weight * np.square(row - own) for row, own, weight in rows)
            texts = [texts[index] for index in np.sort(np.argpartition(gaps, SHORTLIST)[:SHORTLIST])]
        return list(filter(None, map(parsed, texts)))
