"""What a case is, and what an operator has to offer to be verified or timed."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from autotune import functional
from autotune.backends.cpu.compiler import NoCompilerError
from autotune.backends.kernel import Kernel
from autotune.errors import InputError, unknown_name
from autotune.families import Family
from autotune.graph.layers import Layer, lone_layer
from autotune.ops import OPERATORS, Problem, format_shape
from autotune.ops.attributes import REQUIRED, Attribute, format_number, integer
from autotune.ops.problem import Operator
from autotune.runtime.builder import Builder
from autotune.runtime.choice import Choice
from autotune.runtime.picker import Picker
from autotune.verification.judging import Judgement

T = TypeVar("T")
Settings = dict[str, Any]
Generator = np.random.Generator

CASES = 200
VARIANTS = 32  # draws of a configuration that the cases share, so that few kernels have to be built
MOST_ELEMENTS = 2**27  # a float64 reference holds several copies
_COMMON = {"seed": integer(0, least=0, most=2**64), "variant": integer(0, least=0)}
_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128, 129, 200, 255, 256, 257)
_SIZES_BEYOND = (384, 511, 512, 513, 1000, 1025, 2048, 3001, 4099)


def one_of(generator: Generator, *options: T) -> T:
    return options[generator.integers(len(options))]


def size(generator: Generator, most: int, least: int = 1) -> int:
    """Below, at and above the edges of vectors and tiles."""
    return one_of(generator, *(n for n in (*_SIZES, *_SIZES_BEYOND) if least <= n <= most))


def check_elements(**counts: float) -> None:
    for name, count in counts.items():
        if count > MOST_ELEMENTS:
            raise InputError(f"{name} is past the limit of 2^27 values for a case; use a smaller size")


@dataclass(frozen=True)
class Case:
    """A recipe: the operands follow from its settings, of which the seed is one."""

    number: int
    name: str
    settings: Settings

    def __getitem__(self, name: str) -> Any:
        return self.settings[name]

    def generator(self, purpose: str) -> Generator:
        return np.random.default_rng([self["seed"], zlib.crc32(purpose.encode())])


@dataclass(frozen=True)
class Call:
    """Of the operator in a case, with the judge of its result."""

    operands: Sequence[Any]
    judge: Callable[[Any, float], Judgement]
    """From the result, and how many times the rounding error of a plain sum the algorithm may have."""
    options: Settings = field(default_factory=dict)
    must_be_refused: bool = False
    conformed: Callable[[Any], Any] = lambda result: result
    """Another library's result, in the form that the judge demands of ours."""


class FixedPicker(Picker):
    """Gives one answer to every question."""

    def __init__(self, builder: Builder, choice: Choice | None) -> None:
        super().__init__()
        self._own_builder, self._choice = builder, choice

    def choose(self, op: str, shape: Any, **attributes: Any) -> Choice:
        assert self._choice
        return self._choice

    def _builder(self) -> Builder:
        return self._own_builder


class Suite:
    """As it stands, for an operator of `autotune.functional`. It is sent to worker processes."""

    settings: Mapping[str, Attribute] = {}
    families: Sequence[Family[Any]] = ()
    """The only ones to run, where some were named."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker learns here of an operator that its parent added."""
        vars(self).update(state)
        OPERATORS.setdefault(self.op, self.operator)

    def fixed(self) -> dict[str, Settings]:
        """By name."""
        raise NotImplementedError

    def drawn(self, generator: Generator, given: Settings) -> Iterator[Settings]:
        """Without end. They may ignore `given`, which then overrides them."""
        raise NotImplementedError

    def shaped(self, text: str | None, matrices: Sequence[str]) -> Settings:
        """The settings that `--shape` and `--matrix` stand for."""
        raise NotImplementedError

    def check(self, settings: Settings) -> None:
        """Refuses settings that do not fit together, or are too large."""

    def trials(self, case: Case, purpose: str) -> Iterator[Call]:
        """The calls of a case, in order. Each purpose has the same shapes and patterns, but values of its own, so
        that a kernel never finds the right result left in memory by another."""
        raise NotImplementedError

    def problem(self, case: Case, picker: Picker) -> Problem | None:
        """None where there is nothing to compute."""
        trial = next(self.trials(case, ""))
        try:
            return functional.problem(self.op, *trial.operands, picker=picker, **trial.options)
        except NoCompilerError:
            raise
        except InputError:  # if that is wrong, the call itself will show it
            return None

    def layer(self, problem: Problem) -> Layer:
        """What the chosen kernel computes."""
        return lone_layer(problem)

    def kernels(self, choice: Choice) -> list[Kernel]:
        device = choice._machine.devices[choice.backend]
        return [choice._pick.launch(lone_layer(choice._problem), device).kernel]

    def call(self, case: Case, trial: Call, picker: Picker) -> Callable[[], Any]:
        """As an application would make it."""
        return partial(getattr(functional, self.op), *trial.operands, picker=picker, **trial.options)

    @property
    def op(self) -> str:
        return self.operator.name

    def case(self, number: int, name: str, given: Mapping[str, Any]) -> Case:
        known, settings = {**_COMMON, **self.settings}, {}
        for unknown in given.keys() - known.keys():
            raise unknown_name("setting", unknown, known)
        for key, attribute in known.items():
            if key not in given and attribute.default is REQUIRED:
                raise InputError(f"a case of {self.op} needs {key}; give {attribute.expects}")
            try:
                settings[key] = attribute.read(given[key]) if key in given else attribute.default
            except (TypeError, ValueError):
                raise InputError(f"{key} is {given[key]!r:.40}; give {attribute.expects}") from None
            except OverflowError:
                raise InputError(f"{key} is too large, past the limit of its type; give less") from None
        self.check(settings)
        return Case(number, name, settings)

    def fixed_cases(self, given: Settings) -> list[Case]:
        """With a shape or a matrix given, that is the one fixed case."""
        named = {"GIVEN": given} if given else self.fixed()
        return [self.case(n, name, {"variant": n - 1, **named[name]}) for n, name in enumerate(named, start=1)]

    def cases(self, seed: int, given: Settings) -> list[Case]:
        cases, generator = self.fixed_cases(given), np.random.default_rng([seed, zlib.crc32(self.op.encode())])
        for number, drawn in zip(range(len(cases) + 1, CASES + 1), self.drawn(generator, given), strict=False):
            own = {"seed": 1000 * seed + number, "variant": number % VARIANTS}
            cases.append(self.case(number, f"ACC{number:03}", own | drawn | given))
        return cases

    def written(self, case: Case) -> Settings:
        """The settings that are not at their defaults, as JSON can hold them."""
        known = {**_COMMON, **self.settings}
        return {key: _plain(value) for key, value in case.settings.items() if value != known[key].default}

    def describe(self, case: Case) -> str:
        written = {key: value for key, value in self.written(case).items() if key not in _COMMON}
        texts = {key: _text(value) for key, value in written.items()}
        return " ".join(text if key == "shape" else f"{key}={text}" for key, text in texts.items())


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(format_number(value)) if math.isfinite(value) else format_number(value)
    return list(value) if isinstance(value, tuple) else value


def _text(value: Any) -> str:
    if isinstance(value, list):
        are_files = value and isinstance(value[0], str)
        return ",".join(Path(item).name for item in value) if are_files else format_shape(tuple(value))
    return value if isinstance(value, str) else format_number(value)
