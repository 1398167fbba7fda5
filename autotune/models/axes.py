"""Reads a model with its sizes open. Each open size of an input begins as an axis of its own name. Where a layer needs
two sizes equal, one axis becomes an expression of the others and the reading starts again, so in the end equal sizes
are equal expressions: a mask's length is the past's and the new tokens' together, and an image's side is 32 * n."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import TypeVar

from autotune.errors import InputError, unknown_name
from autotune.ops import Shape, dims
from autotune.ops.dims import Atom, Dim, FixedSizeError, Scope, Sizes

T = TypeVar("T")
Declared = tuple[int | str | None, ...] | None
"""A shape as a model states it. An open size is a name, or None. None for all is a shape of unknown rank."""

GUESS = 64
MOST_READINGS = 200
_LONGEST_GUESS, _MOST_GUESSES = 4096, 24
_NO_NAMES = (None, "", "?", "-1", "None", "unk")


class ConflictError(InputError):
    """A layer does not fit its input at the sizes that were given."""

    constant = 0
    """The fixed size that it needs an open one to be, if that is why."""


class _ReadAgainError(Exception):
    pass


def axis_names(declared: Mapping[str, Declared]) -> dict[str, list[str | None]]:
    """For each input, its axes' names, and None where the size is fixed. An axis that has no name is called `x:2`, by
    the first input of its shape; or `batch`, if it is an input's first."""
    names, firsts = dict[str, list[str | None]](), dict[Declared, str]()
    for name, shape in declared.items():
        first = firsts.setdefault(shape, name)
        names[name] = [
            None if isinstance(size, int) else size if size not in _NO_NAMES else f"{first}:{axis}" if axis else "batch"
            for axis, size in enumerate(shape or ())
        ]
    return names


class OpenShapes(Scope):
    """Stands for `input_shapes`, to leave the sizes open."""

    def __init__(
        self,
        shapes: Mapping[str, Shape] | None = None,
        values: Sizes | None = None,
        *,
        guesses: Sequence[Mapping[str, Shape]] = (),
        usual: int = GUESS,
        open_axes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        """The graph has to serve these `shapes`, or axes of these `values`. What they leave out is taken from the last
        of `guesses` that fits the model, or else is `usual`, or 1 for a batch; or is as near as the model takes."""
        super().__init__()
        self.shapes, self.values, self._guesses, self._usual = shapes or {}, values or {}, guesses, usual
        self._open_axes = open_axes or {}
        self._inputs: dict[str, list[int | str]] = {}
        self._expressions: dict[str, int] = {}
        self._guessed: set[str] = set()
        self._tried: set[object] = set()
        self._conflict: Dim | None = None
        self.reads_sizes = True
        """Whether a size that depends on the data becomes an axis. Else it is left to the model's head."""

    def resolve(self, declared: Mapping[str, Declared], *examples: Mapping[str, Shape]) -> dict[str, Shape]:
        """`examples` are the model's own guesses."""
        self._inputs = self._inputs or self._named(declared, [*examples, *self._guesses])
        return {
            name: tuple(self._expressions[axis] if isinstance(axis, str) else axis for axis in axes)
            for name, axes in self._inputs.items()
        }

    @property
    def typical_shapes(self) -> dict[str, Shape]:
        return {name: tuple(map(dims.typical, shape)) for name, shape in self.resolve({}).items()}

    @property
    def open_axes(self) -> dict[str, tuple[int, ...]]:
        return {
            name: tuple(place for place, axis in enumerate(axes) if isinstance(axis, str))
            for name, axes in self._inputs.items()
        }

    def _opened(self, name: str, stated: Declared, given: Shape | None) -> Declared:
        """A given size overrides a stated one, and any axis can be opened."""
        if given is None or name not in self._open_axes:
            return stated
        labels = stated if stated and len(stated) == len(given) else (None,) * len(given)
        return tuple(
            (label if isinstance(label, str) else None) if place in self._open_axes[name] else size
            for place, (label, size) in enumerate(zip(labels, given, strict=True))
        )

    def _named(
        self, declared: Mapping[str, Declared], guesses: Sequence[Mapping[str, Shape]]
    ) -> dict[str, list[int | str]]:
        given, inputs = self.shapes, dict[str, list[int | str]]()
        shapes = {name: self._opened(name, stated, given.get(name)) for name, stated in declared.items()}
        guess = next((guess for guess in reversed(guesses) if fits(guess, shapes)), {})
        for name, names in (all_names := axis_names(shapes)).items():
            if (stated := shapes[name]) is None:
                raise InputError(f"input {name!r} has no stated shape; set it with --input-shape {name}=SHAPE")
            inputs[name] = []
            for place, (axis, size) in enumerate(zip(names, stated, strict=True)):
                if not axis:
                    inputs[name].append(dims.whole(size))
                    continue
                known = given[name][place] if name in given else self.values.get(axis)
                if known is not None and self.typical.get(axis, known) != known:  # only the model can refuse that
                    axis = f"{axis} of {name}" + f":{place}" * (names.count(axis) > 1)
                if axis not in self.typical:
                    usual = guess[name][place] if guess else self._usual if place else 1
                    self._add(axis, usual if known is None else known, is_guess=known is None)
                self.batches |= {axis} if not place else set()
                inputs[name].append(axis)
        for axis in self.values.keys() - self.typical.keys():
            raise unknown_name("axis", axis, {axis for names in all_names.values() for axis in names if axis})
        return inputs

    def _add(self, name: str, value: int, *, is_guess: bool, stage: int = 0) -> int:
        self.typical[name], self._expressions[name] = value, self.axis(name, stage)
        self._guessed |= {name} if is_guess else set()
        return self._expressions[name]

    def read_size(self, name: str, guess: int) -> int:
        """A new axis, which a run reads from a tensor."""
        if name not in self._expressions:
            self._add(name, guess, is_guess=True, stage=len(self.read) + 1)
        return self.read.setdefault(name, self._expressions[name])

    def without_read_sizes(self) -> None:
        if self.read:
            self.reads_sizes = False
            raise _ReadAgainError

    def settle(self, read: Callable[[], T]) -> T:
        for _ in range(MOST_READINGS):
            self.guards, self.read, self._conflict = {}, {}, None
            try:
                try:
                    return read()
                except InputError as error:
                    self.doubt_guesses()
                    raise self._blamed(error) from None
            except _ReadAgainError:
                continue
        raise FixedSizeError("its sizes are bound to one another in too many ways")

    def doubt_guesses(self) -> None:
        """After an error, for which the last comparison may be the reason."""
        if self.guards and not self._conflict and len(self._tried) < _MOST_GUESSES:
            self.prefer(-1 - next(reversed(self.guards)))

    def blame(self, excess: int) -> None:
        """The error that follows is of this expression, which should not be above 0."""
        self._conflict = excess if isinstance(excess, Dim) else None

    def _blamed(self, error: InputError) -> InputError:
        blamed = [axis.name.partition("/")[0] for axis in sorted(dims.axes_in(self._conflict or 0), key=_rank)]
        names = [name for name in blamed or self.typical if name in self.typical and "/" not in name]
        values = [f"{name} = {dims.typical(self._expressions[name])}" for name in names if name not in self._guessed]
        if not values or not self._inputs or isinstance(error, ConflictError):
            return error
        named = ConflictError(f"with {' and '.join(values)}, {error}")
        named.constant = abs(self._conflict.terms.get((), 0)) if self._conflict else 0
        return named

    def prefer(self, expression: int) -> None:
        self._guess_again(expression, lambda value: value >= 0)

    def suggest(self, name: object, size: int) -> None:
        """An output's axis has the name of one that is a guess, as a mask's length has that of the keys."""
        if isinstance(name, str) and name in self._guessed and name not in {axis.name for axis in dims.axes_in(size)}:
            values = self.typical | {name: dims.typical(size)}
            self.typical = values if all(dims.at(guard, values) >= 0 for guard in self.guards) else self.typical

    def _guess_again(self, expression: int, holds: Callable[[int], bool]) -> None:
        """With the nearest value of one guessed axis at which it holds, or else with all of them smaller."""
        axes = sorted(dims.axes_in(expression), key=lambda axis: (axis.name in self.batches, -axis.rank))
        axes.sort(key=lambda axis: dims.at(expression, self.typical | {axis.name: _LONGEST_GUESS}) < 0)  # rather longer
        for name in (axis.name for axis in axes if axis.name in self._guessed):
            others = {other: value for other, value in self.typical.items() if other != name}
            alone = dims.at(expression, others)
            for value in sorted(range(1, _LONGEST_GUESS + 1), key=lambda value: abs(value - self.typical[name])):
                if holds(dims.at(alone, {name: value})) and (tried := (expression, name, value)) not in self._tried:
                    self._tried.add(tried)
                    self.typical[name] = value
                    raise _ReadAgainError
        guessed = [axis.name for axis in axes if axis.name in self._guessed]
        for halvings in range(1, _LONGEST_GUESS.bit_length()):
            values = self.typical | {name: max(self.typical[name] >> halvings, 1) for name in guessed}
            if holds(dims.at(expression, values)) and (smaller := (expression, *values.values())) not in self._tried:
                self._tried.add(smaller)
                self.typical = values
                raise _ReadAgainError

    def equate(self, difference: Dim) -> None:
        difference = _without_common_factors(difference)
        axes = sorted(dims.axes_in(difference), key=lambda axis: (axis.stage, axis.name in self._guessed, axis.rank))
        solved = [(axis, found) for axis in reversed(axes) if (found := _solution(difference, axis)) is not None]
        for axis, found in sorted(solved, key=lambda pair: not dims.is_natural(pair[1])):
            is_free = axis.name in self._guessed and dims.typical(found) >= 0
            if axis.stage == axes[-1].stage and (is_free or dims.typical(difference) == 0):
                self._replace({axis.name: found})
        if axes[-1].stage:
            for found in (found for axis, found in solved if axis.stage == axes[-1].stage):
                self.prefer(found)  # as where the guess for a split's first part leaves nothing for its second
            raise FixedSizeError(f"it needs {difference} to be 0")
        if dims.typical(difference):
            self._guess_again(difference, lambda value: value == 0)
            self.blame(difference)
            return
        (atom, *others), *more = (monomial for monomial in difference.terms if monomial)
        if not others and not more and atom.kind == "quotient":
            self.fixed[Dim({(atom,): 1})] = dims.typical(Dim({(atom,): 1}))
            raise _ReadAgainError
        for changes in self._narrowings(axes):
            if dims.at(difference, changes) == 0:
                self._replace(changes)

    def _narrowings(self, axes: Sequence[Atom]) -> Iterator[dict[str, int]]:
        """From the least to the most: axes that keep their remainder by some number, and axes that keep their value."""
        groups = [*([axis.name] for axis in axes), [axis.name for axis in axes]]
        for step in (*range(2, 33), 64, 128, 256):
            for names in groups:
                yield {name: self.axis(f"{name}/{step}") * step + self.typical[name] % step for name in names}
        for names in groups:
            yield {name: self.typical[name] for name in names}

    def _replace(self, changes: Mapping[str, int]) -> None:
        for name, expression in changes.items():
            if (line := dims.as_line(expression)) and line[0].name not in self.typical:
                self._add(line[0].name, self.typical[name] // line[1], is_guess=name in self._guessed)
            elif name not in self._guessed:
                self._guessed -= {axis.name for axis in dims.axes_in(expression)}
        self._expressions = {name: dims.at(expression, changes) for name, expression in self._expressions.items()}
        raise _ReadAgainError


def fits(shapes: Mapping[str, Shape], declared: Mapping[str, Declared]) -> bool:
    def is_like(shape: Shape, stated: Declared) -> bool:
        pairs = zip(shape, stated or (), strict=False)
        return len(shape) == len(stated or ()) and all(a == b or type(b) is not int for a, b in pairs)

    return list(shapes) == list(declared) and all(is_like(shapes[name], declared[name]) for name in shapes)


def _rank(axis: Atom) -> int:
    return axis.rank


def _without_common_factors(size: Dim) -> Dim:
    """Both sides of a reshape have the axes that it leaves alone."""
    for atom in reduce(lambda common, monomial: tuple(a for a in common if a in monomial), size.terms):
        if isinstance(quotient := dims.exact_quotient(size, Dim({(atom,): 1})), Dim):
            size = quotient
    return Dim({monomial: factor // math.gcd(*size.terms.values()) for monomial, factor in size.terms.items()})


def _solution(difference: Dim, axis: Atom) -> int | None:
    """The axis in terms of the others, where the difference is 0."""
    factor = difference.terms.get((axis,), 0)
    rest = difference - factor * Dim({(axis,): 1})
    return -rest * factor if abs(factor) == 1 and axis not in dims.axes_in(rest) else None
