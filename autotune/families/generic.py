"""Generic CPU kernels: a few binaries that between them run any problem, for machines with no compiler.

They are the families' own sources. All that would be a constant of the problem is a launch argument instead, offsets
come from tables, and the fused tail is interpreted, as `generic.h` describes. Other types than fp32 have none.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import product
from typing import Any

import numpy as np

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import CPU, Device
from autotune.backends.kernel import Kernel, Parameter
from autotune.backends.launch import Launch
from autotune.families.catalogue import all_families, default_pick, families_for
from autotune.families.fallback import BY_NUMPY
from autotune.families.family import Family, Pick
from autotune.families.space import Space
from autotune.families.spec import KernelSpec, float_bits
from autotune.graph.layers import Layer, lone_layer
from autotune.graph.view import View
from autotune.ops import OPERATORS, Problem, make_problem
from autotune.ops.catalogue import parse_problem
from autotune.ops.formats import in_format
from autotune.ops.operators.elementwise import ELEMENTWISE, Binary

_LINK_WORDS = 5  # as in generic.h


def _runs(view: View, axes: Sequence[int]) -> list[int]:
    """Their count, then a size and a stride for each, fastest first."""
    runs = view.runs(axes) or [(1, 0)]
    return [len(runs), *(number for run in reversed(runs) for number in run)]


@cache
def _tail_cases() -> str:
    cases = []
    for code, (name, operator) in enumerate(ELEMENTWISE.items()):
        numbers = [f"number[{index}]" for index in range(len(operator.attributes))]
        arguments = ", ".join(["value", *numbers, *["operand"] * isinstance(operator, Binary)])
        cases.append(f"case {code}: value = op_{name}({arguments}); break;")
    return " ".join(cases)


class GenericSpec(KernelSpec):
    generic = True

    def define(self, **constants: int | str) -> None:
        self.pass_at_launch(**{name: int(value) for name, value in constants.items()})

    def define_number(self, name: str, value: float) -> None:
        self._integers[f"{name}_BITS"] = float_bits(value)
        self.macro(name, f"from_bits({name}_BITS)")

    def index(self, name: str, view: View, axes: Sequence[int]) -> None:
        self.table(f"{name.lower()}_runs", np.array, tuple(_runs(view, axes)))
        self.macro(f"{name}(p)", f"offset_in({name.lower()}_runs, p)")

    def _step(self, name: str, step: int) -> str:
        return self.size(name, step)

    def write(
        self, rows: Sequence[int], columns: Sequence[int], *, unit: int = 0, start: bool = False, done: int = 0
    ) -> None:
        links, codes = self.tail(), list(ELEMENTWISE)
        words, runs = [len(links)], list[int]()
        for link, view in links:
            step = (view.runs(columns) or [(1, 1)])[0][1] if view else 0
            at = 1 + _LINK_WORDS * len(links) + len(runs) if view else 0
            words += [codes.index(link.operator.name), *map(float_bits, (*link.parameters, 0, 0)[:2]), step, at]
            runs += _runs(view, rows) if view else []
        self._tensor("Y", self.layer.result, rows, columns)
        self.table("tail", np.array, (*words, *runs))
        self._parameters[Parameter("y", "out")] = self.layer.result
        self.macro("TAIL_CASES", _tail_cases())
        self.macro("START(p, c, n)", "ZERO")
        self.macro("MOVE_TO(p, c)", "(void)0")
        self.macro(
            "STORE(value, p, c, n)", "store_with_tail(value, y, y_at_runs, Y_STEP, tail, tail_operands, p, c, n)"
        )

    def _launch(self, kind: type[Launch], local_floats: int = 0, **how: Any) -> Launch:
        launch = super()._launch(kind, local_floats, **how)
        kernel = replace(launch.kernel, parameters=(*launch.kernel.parameters, Parameter("tail_operands", "rest")))
        return replace(launch, kernel=kernel, arguments=(*launch.arguments, *(view for _, view in self.tail() if view)))


class GenericPick(Pick):
    def launch(self, layer: Layer, device: Device, open_sizes: Any = True) -> Launch:
        family = self.family
        return family.describe(GenericSpec(family.file, family.space, self.config, layer, device, True), device)


def _space(family: Family[Any]) -> Space:
    """Unless the family's file says more: every kind of kernel, each with the first of its numbers."""
    space = family.space
    compiled = {name: values if space.takes_text(name) else values[:1] for name, values in space.compiled.items()}
    compiled |= space.generic.compiled if space.generic else {}
    launching = [constraint for constraint in space.constraints if not constraint.names & compiled.keys()]
    constraints = (*launching, *(space.generic.constraints if space.generic else ()))
    return replace(space, compiled=compiled, constraints=constraints)


def has_generic_kernel(problem: Problem) -> bool:
    return (
        problem.is_fp32
        and problem.op not in ("byte_range", "cumsum", "top_k", "suppress")
        and "round_div" not in problem.text
    )


@lru_cache(maxsize=4096)
def baseline_pick(problem: Problem, device: CpuDevice) -> Pick:
    """What a bundle carries for one of its own layers on any processor with this instruction set."""
    if has_generic_kernel(problem):
        return generic_pick(problem, device)
    pick = default_pick(problem, CpuDevice.baseline(device.instruction_set))
    return pick.relaunched(problem, replace(device, features=())) or pick


@lru_cache(maxsize=4096)
def generic_pick(problem: Problem, device: CpuDevice) -> Pick:
    if not has_generic_kernel(problem):
        return BY_NUMPY
    options = []
    for family in (family for family in families_for(in_format(problem, "fp32"), CPU) if family.has_generic_kernels):
        points = family.points(problem, device, _space(family))
        costs = family.estimate(problem, device, points.columns)
        options.append((costs.min(), GenericPick(family, tuple(sorted(points.config(int(costs.argmin())).items())))))
    return min(options, key=lambda option: option[0])[1]


def generic_kernels(device: CpuDevice) -> list[Kernel]:
    """All that `generic_pick` can need. A kernel is the same for every problem, so any example gives it."""
    examples = [make_problem(op, operator.example) for op, operator in OPERATORS.items()]
    kernels = []
    for family in (f for f in all_families().values() if f.backend == CPU and f.has_generic_kernels):
        problem = parse_problem(family.example) if family.example else next(filter(family.runs, examples))
        space = _space(family)
        first = family.points(problem, device, space).config(0)
        lists = [[device.lanes] if name == "lanes" else values for name, values in space.compiled.items()]
        for values in product(*lists):
            config = first | dict(zip(space.compiled, values, strict=True))
            kernels.append(GenericPick(family, tuple(config.items())).launch(lone_layer(problem), device).kernel)
    return kernels
