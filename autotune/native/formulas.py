"""A program with open sizes as the words that `kernels/runtime/open.c` reads: registers, formulas and stages."""

from collections.abc import Iterable, Sequence
from functools import cache, reduce
from itertools import pairwise

import numpy as np

from autotune.native.program import Opening, Program, When
from autotune.ops import Array
from autotune.ops.dims import Atom, Dim, as_line, stage_of

_ADD, _MULTIPLY, _DIVIDE, _SMALLER, _LARGER = range(5)


class _Registers:
    """Until all are known, the constants count down from -1, and the others up from 0."""

    def __init__(self, given: Sequence[int]) -> None:
        self.constants, self.formulas = dict[int, int](), dict[tuple[int, int, int], int]()
        self._given, self._sizes = len(given), dict[object, int]()
        for place, size in enumerate(given):
            if (line := as_line(size)) and line[0] not in self._sizes:
                self._sizes[line[0]] = place if line[1] == 1 else self.formula(_DIVIDE, place, self.of(line[1]))

    def formula(self, operation: int, a: int, b: int) -> int:
        return self.formulas.setdefault((operation, a, b), self._given + len(self.formulas))

    def fold(self, operation: int, registers: Iterable[int]) -> int:
        return reduce(lambda a, b: self.formula(operation, a, b), registers)

    def of(self, size: int) -> int:
        if not isinstance(size, Dim):
            return self.constants.setdefault(size, -1 - len(self.constants))
        if size not in self._sizes:
            terms = (
                self.fold(_MULTIPLY, [*map(self._atom, atoms), *[self.of(factor)] * (factor != 1 or not atoms)])
                for atoms, factor in size.terms.items()
            )
            self._sizes[size] = self.fold(_ADD, terms)
        return self._sizes[size]

    def _atom(self, atom: Atom) -> int:
        if atom not in self._sizes:
            first, second, *_ = map(self.of, (*atom.operands, 0))
            self._sizes[atom] = self.formula(_DIVIDE if atom.kind == "quotient" else _LARGER, first, second)
        return self._sizes[atom]

    def all_of(self, sizes: Iterable[int]) -> int:
        return self.fold(_SMALLER, [self.of(0), *map(self.of, sizes)])

    def when(self, when: When) -> int:
        if not when.unless:
            return self.all_of(when.holds)
        taken = self.formula(_MULTIPLY, self.fold(_LARGER, map(self.all_of, when.unless)), self.of(-1))
        return self.formula(_SMALLER, self.all_of(when.holds), self.formula(_ADD, taken, self.of(-1)))

    def equality(self, place: int, size: int) -> list[int]:
        """Two that are negative unless a given size is as its expression says. No size is negative itself."""
        excess = self.formula(_ADD, place, self.of(-size))
        return [place, excess, self.formula(_MULTIPLY, excess, self.of(-1))]

    def numbered(self, registers: Iterable[int]) -> Array:
        found = np.fromiter(registers, np.int64)
        return np.where(found < 0, -1 - found, found + len(self.constants))


def given_sizes(program: Program, opening: Opening) -> list[int]:
    """What a run passes to `at_open_resize`."""
    kinds = dict.fromkeys(cache[3:] for cache in opening.caches)
    return [*(n for tensor in program.inputs.values() for n in tensor.shape), *(n for kind in kinds for n in kind)]


def open_words(
    program: Program, opening: Opening, steps: Sequence[Sequence[int]], watched: Sequence[int] = ()
) -> Array:
    """`steps` are the words of each of its steps. The values of `watched` come after its other results."""
    given = given_sizes(program, opening)
    registers = _Registers([*given, *(stage.size for stage in opening.stages[1:])])
    when, bases = cache(registers.when), [*program.inputs, *program.outputs]
    ends = pairwise([*(stage.first_step for stage in opening.stages), len(steps)])
    stages = []
    for number, (stage, (first, end)) in enumerate(zip(opening.stages, ends, strict=True)):
        known = [(len(given) + number - 1, stage.size)] if number else enumerate(given)
        guards = [registers.all_of(guard for guard in opening.guards if stage_of(guard) == number)]
        guards += [register for pair in known for register in registers.equality(*pair)]
        head = [registers.fold(_SMALLER, guards), registers.of(stage.arena), registers.of(stage.scratch)]
        body = [[when(opening.whens[at]), 0, *map(registers.of, steps[at])] for at in range(first, end)]
        base = bases.index(stage.output, len(program.inputs)) if number else -1
        stages.append((head, base + (stage.back << 32), body))
    results = [*(size for tensor in program.outputs.values() for size in tensor.shape), *opening.late.values()]
    results += watched
    tail = list(map(registers.of, (*program.slots, *results)))

    formulas = registers.numbered(word for formula in registers.formulas for word in formula)
    formulas[::3] -= len(registers.constants)
    counts = (len(registers.constants), len(given), len(stages), len(registers.formulas), len(program.slots))
    header = (*counts, len(results), program.arena_base, max(map(len, steps), default=0))
    parts = [np.array([*header, *registers.constants], np.int64), formulas, registers.numbered(tail)]
    for head, base, body in stages:
        words, lengths = registers.numbered(word for step in body for word in step), np.array([*map(len, body)], int)
        words[np.cumsum(lengths) - lengths + 1] = lengths - 2
        parts += [registers.numbered(head), np.array([base, len(words)]), words]
    return np.concatenate(parts)
