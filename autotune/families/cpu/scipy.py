"""The sparse operators as scipy runs them, which compete only where a tune asks for them."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from autotune.families.python import PythonFamily
from autotune.families.space import Config
from autotune.ops import Array, Problem
from autotune.ops.sparse import SPARSE

_IS_INSTALLED = find_spec("scipy") is not None


class Scipy(PythonFamily):
    operators = tuple(operator.name for operator in SPARSE if _IS_INSTALLED)
    on_request = True

    def open(self, problem: Problem, config: Config) -> Callable[..., Array]:
        return partial(problem.operator.reference, problem)
