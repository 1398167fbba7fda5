"""The family of a user's C or OpenCL kernel."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from autotune.backends.cpu.launch import CpuLaunch
from autotune.backends.device import CPU, Device, digest
from autotune.backends.kernel import Kernel, Parameter
from autotune.backends.opencl.launch import OpenclLaunch
from autotune.backends.reach import reached
from autotune.custom.entries import Entry, SourceKernel
from autotune.custom.family import AddedFamily
from autotune.custom.operators import AddedOperator
from autotune.custom.signature import Axes, value_of
from autotune.errors import InputError
from autotune.families import Config, Launch, default_pick
from autotune.families.constraints import ceil_div
from autotune.families.spec import float_bits
from autotune.graph.layers import Layer, lone_layer
from autotune.graph.view import View
from autotune.ops import OPERATORS, Problem
from autotune.ops.dtypes import FP32

USUAL_GROUP = 64


@dataclass(frozen=True)
class Geometry:
    parallel: str = ""
    """In C, the length of the range that threads share."""
    global_size: Axes = ()
    local_size: Axes = ()


class SourceFamily(AddedFamily):
    entry: Entry
    geometry: Geometry
    macros: tuple[str, ...]
    """The sizes and parameters that reach the source as macros."""
    defines: AddedOperator | None
    """The operator, where its file has the reference."""
    texts: dict[str, str]
    """Its file and all that this names, by their paths from its folder."""
    example_sizes: dict[str, int]
    recalled = False
    """Whether it is in this process for a cache's sake, so that another cache may bring another in its place."""

    def leave_to_caches(self) -> None:
        """It then serves what it has won, but joins no search for a built-in operator unless it is named again."""
        self.recalled, self.on_request = True, not self.defines and not OPERATORS[self.operators[0]].added

    @property
    def own_digest(self) -> str:
        return digest(self.entry.digest, self.geometry, self.macros)

    def reach(self, kernel: Kernel | None, device: Device, text: str | None = None) -> Mapping[str, object]:
        entry, constants = self.entry, dict(kernel.constants if kernel else ())
        if kernel and not isinstance(kernel, SourceKernel):  # a built-in kernel stands in
            return {}
        root = " ".join([entry.function, *entry.flags])  # a flag may define a macro that calls a function
        how = digest(entry.arguments, entry.flags, self.geometry, *self.check_traits)
        return {**reached(entry.source.code, root, constants, {}), " ": how}

    def attributes_of(self, problem: Problem) -> Collection[str]:
        return [argument.name for argument in self.entry.numbers if argument.name in problem.operator.attributes]

    def applies(self, problem: Problem) -> bool:
        floats = {argument.name for argument in self.entry.numbers if argument.kind == "float"}
        if problem.post or not floats <= problem.operator.attributes.keys() or not super().applies(problem):
            return False
        return problem.operator.added or _is_plain(lone_layer(problem))

    def launch(self, config: Config, layer: Layer, device: Device, open_sizes: bool) -> Launch:
        problem, entry = layer.problem, self.entry
        if not _is_plain(layer):  # such as a part of a concat, inside a model
            if problem.operator.added:
                raise InputError(f"{self.name} needs tensors in row-major order with no gaps; run {problem} by itself")
            return default_pick(problem, device).launch(layer, device, open_sizes)
        scope, views = {**self.facts(problem), **config}, (*layer.operands, layer.result)
        shown = {**scope, **self.shown(config)}
        constants = tuple((name, _in_source(shown[name])) for name in self.macros)
        memory = [math.prod(value_of(axis, scope) for axis in a.axes) for a in entry.arguments if a.kind == "local"]
        tensors = tuple(
            Parameter(f"tensor{i}", "out" if view is layer.result else "in") for i, view in enumerate(views)
        )
        kernel = SourceKernel(self.backend, self.file, constants, tensors, entry=entry, local_sizes=tuple(memory))
        numbers = [value_of(a.value, scope) if a.kind == "int" else float_bits(problem[a.name]) for a in entry.numbers]
        numbers += [value_of(self.geometry.parallel or "1", scope), layer.result.size]
        if not all(-(2**31) <= number < 2**31 for number in numbers):
            raise InputError(f"{self.file}: an argument does not fit in an int for {problem}; use a smaller shape")
        kind, hows = self._on_threads(config) if self.backend == CPU else self._on_grid(scope, layer.result.size)
        fill, run = (kind(kernel, views, (*numbers, fills), **how) for fills, how in zip((1, 0), hows, strict=True))
        return run if entry.result.kind == "out" else Launch.of_passes([fill, run])

    def _on_threads(self, config: Config) -> tuple[type[Launch], list[dict[str, Any]]]:
        return CpuLaunch, [{name: config[name] for name in ("threads", "grain") if self.geometry.parallel}] * 2

    def _on_grid(self, scope: Config, floats: int) -> tuple[type[Launch], list[dict[str, Any]]]:
        """The pass that fills the result has the same work-groups, which the kernel may insist on."""
        grid = _three([value_of(size, scope) for size in self.geometry.global_size])
        dividing = next(size for size in range(USUAL_GROUP, 0, -1) if grid[0] % size == 0)
        group = _three([value_of(size, scope) for size in self.geometry.local_size] or [dividing])
        fill, fixed = (ceil_div(floats, group[1] * group[2]), *group[1:]), bool(self.geometry.local_size)
        return OpenclLaunch, [{"grid": items, "group": group, "fixed_group": fixed} for items in (fill, grid)]


def _three(sizes: list[int]) -> tuple[int, ...]:
    return (*sizes, 1, 1)[:3]


def _in_source(value: object) -> str:
    return f"{value!r}f" if isinstance(value, float) else str(int(value) if isinstance(value, bool) else value)


def _is_plain(layer: Layer) -> bool:
    """Whether its tensors are as C has them: fp32, aligned, with their axes in order and no gaps."""
    views = (*layer.operands, layer.result)
    whole = all(view.strides == View.dense("", view.shape).strides and view.offset % 16 == 0 for view in views)
    return whole and all(view.dtype == FP32 for view in views)
