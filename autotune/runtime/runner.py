"""A bound program as a session runs it: from several threads at once, and with its model's own outputs."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.errors import InputError
from autotune.locks import ForkSafeLock
from autotune.native.bound import Bound
from autotune.native.direct import DirectRun, direct_run, never
from autotune.native.open_bound import OpenBound
from autotune.native.program import HostCall
from autotune.native.states import States
from autotune.ops import Array, Shape
from autotune.ops.limits import refusal
from autotune.ops.operators.uniform import SEED
from autotune.ops.problem import FAULT, SIZE

Finish = Callable[[Mapping[str, Array]], dict[str, Any]]
"""From the outputs of a plan to those of its model."""


class Runner:
    def __init__(
        self,
        bound: Bound | OpenBound,
        types: Mapping[str, str],
        head: Finish | None = None,
        *,
        is_reentrant: bool = False,
    ) -> None:
        """If its constants are only read, and it runs on the CPU's kernels, each thread gets an arena of its own."""
        self.bound, self._head, program = bound, head, bound.program
        self._idle = [bound] if is_reentrant and all(isinstance(step, HostCall) for step in program.steps) else None
        self._lock, self.shapes = ForkSafeLock(), [x.shape for name, x in program.inputs.items() if name != SEED]
        self._direct: tuple[States | None, DirectRun] = None, never
        self._hidden = [name for name in program.outputs if name.startswith((FAULT, SIZE))]
        # A graph of format 1 holds every type in fp32.
        self._types = {
            name: kind
            for name, kind in types.items()
            if name in program.outputs and program.outputs[name].dtype.numpy_name != kind
        }

    def direct(self, states: States) -> DirectRun:
        """The usual run with no Python in it, where the program needs none around it."""
        if self._idle is None or self._head or self._types or SEED in self.bound.program.inputs:
            return never
        if (made := self._direct)[0] is not states:
            self._direct = made = states, direct_run(self.bound, self._idle, states)
        return made[1]

    def serves(self, shapes: Sequence[Shape]) -> bool:
        if not self.bound.program.opening:
            return list(shapes) == self.shapes
        return bool(self._with_bound(lambda bound: bound.serves(shapes)))

    def refusal(self, shapes: Mapping[str, Shape]) -> str | None:
        """The limit of its open sizes that these break."""
        program = self.bound.program
        inputs = {name: program.inputs[name].shape for name in shapes}
        return refusal(inputs, program.opening.guards, shapes) if program.opening else None

    def run(self, inputs: Sequence[Array]) -> dict[str, Any] | None:
        """None if it does not serve their sizes."""
        if not self.bound.program.opening:
            if [x.shape for x in inputs] != self.shapes:
                return None
            inputs = [x if x.flags.c_contiguous else np.ascontiguousarray(x) for x in inputs]
        if SEED in self.bound.program.inputs:
            inputs = [*inputs, np.array(int.from_bytes(os.urandom(8), signed=True))]
        if (made := self._with_bound(lambda bound: bound.run(inputs))) is None:
            return None
        outputs = dict(zip(self.bound.program.outputs, made, strict=True))
        for name in self._hidden:
            if outputs.pop(name).any() and name.startswith(FAULT):
                raise InputError(f"{name.removeprefix(FAULT).rstrip()}; check the model's input")
        for name, kind in self._types.items():
            outputs[name] = outputs[name].astype(kind, copy=False)
        return self._head(outputs) if self._head else outputs

    def _with_bound(self, use: Callable[[Any], Any]) -> Any:
        """One that an interrupt or a fork takes away is made again."""
        if self._idle is None:
            with self._lock:
                return use(self.bound)
        try:
            bound = self._idle.pop()
        except IndexError:
            bound = self.bound.another()
        try:
            return use(bound)
        finally:
            self._idle.append(bound)
