"""Families of the CPU backend whose launch is a Python function, such as a call of another library."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.cpu.launch import FunctionLaunch
from autotune.backends.kernel import NO_KERNEL
from autotune.backends.launch import Launch
from autotune.errors import AutotuneError, pass_interrupt
from autotune.families.family import Family
from autotune.families.space import Columns, Config, Space
from autotune.graph.layers import Layer
from autotune.memo import cached_property
from autotune.ops import Array, Problem


class FunctionError(AutotuneError):
    """A family's function failed. To the tuner that is one rejected candidate."""


def described(error: BaseException) -> str:
    """In one line, with the first line of code from outside this package that it passed through."""
    package, text = str(Path(__file__).parents[1] / "_")[:-1], " ".join(f"{type(error).__name__}: {error}".split())
    frames = (f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith((package, "<frozen")))
    # A function that was sent to a worker as its code has lost its file's name.
    places = (f"{f.name if f.filename.startswith('<') else Path(f.filename).name}:{f.lineno}" for f in frames)
    return " at ".join(filter(None, [text[:300], next(places, "")]))


class PythonFamily(Family[CpuDevice]):
    """It is verified, timed and served like any other, but cannot leave Python for a board or a C library."""

    has_generic_kernels = False
    does_every_multiplication = False
    has_estimate = False

    def open(self, problem: Problem, config: Config) -> Callable[..., Array]:
        """The function from the operator's own operands to its result. Opening is not timed, and happens in the
        process that runs it. The operands may have any strides, and must not be changed or kept."""
        raise NotImplementedError

    @cached_property
    def file(self) -> Path:
        return Path(inspect.getfile(type(self)))

    def python_roots(self, problem: Problem) -> list[tuple[str, str]]:
        return [(function.__module__, function.__qualname__) for function in (self.open, problem.operator.reference)]

    @property
    def space(self) -> Space:
        return Space(self.key, {}, {}, ())

    def estimate(self, problem: Problem, device: CpuDevice, c: Columns) -> Array:
        """Behind any compiled kernel, so that it runs in one's place only where it was measured to be faster."""
        return np.full(len(next(iter(c.values()), [0])), 1e30)

    def launch(self, config: Config, layer: Layer, device: CpuDevice, open_sizes: bool) -> Launch:
        function = _Function(self, layer.problem, tuple(config.items()))
        return FunctionLaunch(NO_KERNEL, (*layer.operands, layer.result), threads=device.threads, function=function)


@dataclass(frozen=True)
class _Function:
    family: PythonFamily
    problem: Problem = field(repr=False)
    items: tuple[tuple[str, Any], ...]

    def open(self, threads: int) -> Callable[..., Array]:
        problem, own = self.problem, len(self.problem.own_operands)
        function = self._blamed(self.family.open, problem, dict(self.items))

        def run(*operands: Array) -> Array:
            result = self._blamed(np.asarray, self._blamed(function, *operands[:own]))
            if result.dtype.kind not in "fiub":
                raise FunctionError(f"{self.family.name} returned no real numbers")
            if result.shape != problem.result:
                raise FunctionError(f"{self.family.name} returned the shape {result.shape}, not {problem.result}")
            return problem.apply_tail(result, operands[own:])

        return run

    def _blamed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except AutotuneError:
            raise
        except (Exception, SystemExit) as error:
            pass_interrupt(error)
            raise FunctionError(f"{self.family.name} raised {described(error)}") from error
