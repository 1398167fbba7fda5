"""What the families that users add have in common."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from autotune.backends.device import Device, digest
from autotune.backends.kernel import Kernel
from autotune.custom.functions import FunctionReference
from autotune.custom.operators import AddedOperator
from autotune.custom.signature import Signature
from autotune.custom.tunables import Choices
from autotune.errors import InputError
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Facts, Space
from autotune.ops import OPERATORS, Array, Problem
from autotune.ops.catalogue import problem_for

MOST_ERROR_FACTOR = 1000


def checked_error_factor(given: object) -> float:
    if not isinstance(given, int | float) or not 1 <= given <= MOST_ERROR_FACTOR:
        raise InputError(f"it is {given!r:.40}; give a number from 1 to {MOST_ERROR_FACTOR}")
    return float(given)


class AddedFamily(Family[Any]):
    """Nothing is known of its speed, so its first valid configuration is its default."""

    added = True
    has_generic_kernels = False
    has_estimate = False
    does_every_multiplication = False

    def __init__(
        self,
        backend: str,
        name: str,
        op: str,
        *,
        signature: Signature | None,
        space: Space,
        choices: Mapping[str, Choices],
        error_factor: float,
    ) -> None:
        super().__init__(backend, name)
        self.operators, self.signature, self.choices = (op,), signature, choices
        self._space, self._error_factor = space, error_factor

    @property
    def own_digest(self) -> str:
        """Of its code."""
        raise NotImplementedError

    def attributes_of(self, problem: Problem) -> Collection[str]:
        """Those that its code is told of."""
        raise NotImplementedError

    @property
    def check_traits(self) -> tuple[object, ...]:
        """A result only holds for the reference that it was checked against."""
        operator = OPERATORS[self.operators[0]]
        return self._error_factor, isinstance(operator, AddedOperator) and operator.digest

    @property
    def code_digest(self) -> str:
        return digest(self.own_digest, *self.check_traits)

    def reach(self, kernel: Kernel | None, device: Device, text: str | None = None) -> Mapping[str, object]:
        """With no kernel, what any of them may reach."""
        return {"": self.code_digest}

    def python_roots(self, problem: Problem) -> list[tuple[str, str]]:
        return []

    @property
    def space(self) -> Space:
        return self._space

    def check_ready(self) -> None:
        operator = OPERATORS[self.operators[0]]
        if isinstance(operator, AddedOperator) and isinstance(operator.definition.reference, FunctionReference):
            operator.definition.reference.function.packed()

    def shown(self, config: Config) -> Config:
        return {name: self.choices.get(name, {}).get(value, value) for name, value in config.items()}

    def error_factor(self, config: Config) -> float:
        return self._error_factor

    def estimate(self, problem: Problem, device: Any, c: Columns) -> Array:
        return np.full(len(next(iter(c.values()), [0])), 1e30)

    def sizes(self, problem: Problem) -> dict[str, int] | None:
        """None where the problem's tensors do not have the shapes that it takes."""
        operator = problem.operator
        if isinstance(operator, AddedOperator) and self.signature in (None, operator.signature):
            return operator.sizes(problem)
        if self.signature is None:
            return {}
        fits = len(problem.own_operands) == len(self.signature.inputs)
        return self.signature.match((*problem.own_operands, problem.result)) if fits else None

    def facts(self, problem: Problem) -> Facts:
        return self.sizes(problem) or {}

    def applies(self, problem: Problem) -> bool:
        """An attribute that its code is not told of has to be the default."""
        if problem.op not in self.operators or self.sizes(problem) is None:
            return False
        told = {name: problem[name] for name in self.attributes_of(problem)}
        if problem.operator.added:
            return all(
                problem[name] == a.default for name, a in problem.operator.attributes.items() if name not in told
            )
        try:
            return problem_for(problem.op, problem.own_operands, told).attributes == problem.attributes
        except InputError:
            return False
