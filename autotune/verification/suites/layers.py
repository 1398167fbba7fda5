"""Cases of any operator on dense tensors, against its own numpy reference in float64."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from autotune.backends.backend import backend_named, native_backends
from autotune.backends.kernel import Kernel
from autotune.custom.family import AddedFamily
from autotune.custom.source_family import SourceFamily
from autotune.errors import InputError
from autotune.families import Family, families_for
from autotune.graph.layers import Layer
from autotune.graph.single import single_graph
from autotune.ops import Array, Problem, make_problem
from autotune.ops.attributes import Attribute, option
from autotune.ops.catalogue import problem_for
from autotune.ops.dtypes import FP32, FP64, DType
from autotune.ops.operators.elementwise import DIVISIONS
from autotune.ops.operators.recurrent import Steps
from autotune.ops.operators.reductions import LayerNorm
from autotune.planning.model import Model
from autotune.runtime.choice import Choice, main_layer, planned_alone
from autotune.runtime.picker import Picker
from autotune.tuning.measure.expected import ROUNDING, Expected, random_operands
from autotune.verification.judging import EPSILON, Judgement, compare
from autotune.verification.suite import Call, Case, Generator, Settings, Suite, check_elements, one_of
from autotune.verification.suites.shapes import draw_shape, like

_VALUES = ("plain", "normal", "large", "steps")
"""Each shape has a case with each, since its kernels cost far more to build than to run."""
_ATTEMPTS = 200
_PERTURBATIONS = 3
_FEW_VALUES = 4096
_POSITIVE = {"log": 0, "sqrt": 0, "pow": 0, "rpow": 1, "batch_norm": 4}
"""The operand that is defined for positive values only."""


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


class LayerSuite(Suite):
    settings = {"shape": Attribute(_text, "the text that --shape takes"), "values": option(*_VALUES)}

    def fixed(self) -> dict[str, Settings]:
        return {"FIX01": {"seed": 1, "shape": self.operator.example}}

    def drawn(self, generator: Generator, given: Settings) -> Iterator[Settings]:
        """A user's operator has only plain values: nothing says where else it is well-conditioned."""
        kinds = _VALUES[:1] * 2 if self.operator.added else _VALUES
        for variant in count(1):
            shape = given.get("shape") or self._draw(generator)
            yield from ({"shape": shape, "values": values, "variant": variant} for values in kinds)

    def _draw(self, generator: Generator) -> str:
        for _ in range(_ATTEMPTS):
            with suppress(InputError):
                self.check({"shape": (shape := self._any_shape(generator))})
                if not (self.operator.added or self.families) or _meets_constraints(
                    make_problem(self.op, shape), self.families
                ):
                    return shape
        return str(self.fixed()["FIX01"]["shape"])

    def _any_shape(self, generator: Generator) -> str:
        return draw_shape(self.operator, generator)

    def shaped(self, text: str | None, matrices: Sequence[str]) -> Settings:
        return {"shape": make_problem(self.op, text or "").shape_text}

    def check(self, settings: Settings) -> None:
        problem = make_problem(self.op, settings["shape"])
        sizes = [math.prod(shape) for shape in (*problem.operands, problem.result)]
        check_elements(**{"a tensor": max(sizes)})
        if not min(sizes):
            raise InputError(f"{problem} has nothing to compute; give sizes of at least 1")

    def problem(self, case: Case, picker: Picker | None = None) -> Problem:
        return make_problem(self.op, case["shape"])

    def layer(self, problem: Problem) -> Layer:
        return main_layer(Model(single_graph(problem)).network()) or super().layer(problem)

    def kernels(self, choice: Choice) -> list[Kernel]:
        return planned_alone(single_graph(choice._problem), choice._pick, choice._machine).plan().kernels

    def call(self, case: Case, trial: Call, picker: Picker) -> Callable[[], Any]:
        """Weights are packed beforehand."""
        (first, *rest), weights = trial.operands, len(self.problem(case).weights)
        return partial(picker.choose(self.op, case["shape"]).bind(*rest[:weights]), first, *rest[weights:])

    def trials(self, case: Case, purpose: str) -> Iterator[Call]:
        problem, generator = self.problem(case), case.generator(purpose)
        operands = _operands(problem, case["values"], generator)
        given = [np.array(operand) for operand in operands]

        def judge(result: Any, factor: float) -> Judgement:
            expected = Expected.of(problem, operands, _coarsest(problem))
            if np.isnan(expected.slack).all() and expected.slack.size > 16:
                return Judgement("the reference has no finite value, so nothing was checked")
            if (found := np.asarray(result).dtype) != problem.result_type.numpy and not problem.is_fp32:
                return Judgement(f"the result is {found}, not {problem.result_type.numpy}")
            floor = _floor(problem)
            slack = factor * (expected.slack + _sensitivity(problem, operands, generator) + floor)
            changed = (i for i, (a, b) in enumerate(zip(given, operands, strict=True)) if a.tobytes() != b.tobytes())
            overwritten = Judgement(next((f"operand {index} was overwritten" for index in changed), ""))
            values = expected.values.astype(problem.result_type.widest)
            return compare(result, values, slack, least_norm=float(floor > 0)) | overwritten

        yield Call(given, judge)


def _meets_constraints(problem: Problem, named: Sequence[Family[Any]]) -> bool:
    """Those of any family, on a typical device, so that the cases are the same on every machine."""
    families = named or [family for backend in native_backends() for family in families_for(problem, backend)]
    return any(
        family.space.enumerate({**backend_named(family.backend).typical_facts, **family.facts(problem)})
        for family in families
        if family.runs(problem)
    )


def _operands(problem: Problem, kind: str, generator: Generator) -> list[Array]:
    """`normal` has values near zero, `large` saturates activations, and `steps` has zeros, ties and halves."""
    operands, own = random_operands(problem, int(generator.integers(1 << 30))), len(problem.own_operands)
    types = problem.operand_types
    for index in (index for index in range(own) if index not in problem.weights):
        if kind == "normal":
            operands[index] = generator.standard_normal(operands[index].shape, np.float32)
        elif kind == "steps":
            operands[index] = generator.integers(-5, 6, operands[index].shape) / (1 + types[index].is_float)
    if kind == "large":
        operands[0] = operands[0] * 20
    if (index := _POSITIVE.get(problem.op, -1)) >= 0:
        operands[index] = np.abs(operands[index])
    if problem.op in ("gather", "scatter"):
        length = problem.shapes[0][problem["axis"]]
        operands[1] = generator.integers(-length * (types[1].kind != "unsigned"), length, problem.shapes[1])
    operands[:own] = problem.operator.suited(problem, operands[:own])
    operands = [dtype.convert(operand) for dtype, operand in zip(types, operands, strict=True)]
    readers = [problem.operator] * own + [link.operator for link in problem.post if link.operand is not None]
    for index in range(1, len(operands)):
        if readers[index].name in DIVISIONS and not types[index].is_float:
            operands[index] = np.asarray(operands[index] + (operands[index] == 0))
    return operands


def _coarsest(problem: Problem) -> DType:
    floats = (FP32, *(dtype for dtype in problem.step_types if dtype.is_narrow_float))
    return max(floats, key=lambda dtype: float(dtype.limits.eps))


def _floor(problem: Problem) -> float:
    """Gates and torch's GELUs form terms such as 1 + erf x, which are rounded at the size of 1 whatever the result."""
    if isinstance(problem.operator, Steps):
        return ROUNDING
    return 2 * EPSILON if problem.op in ("gelu", "gelu_tanh") else 0


def _sensitivity(problem: Problem, operands: Sequence[Array], generator: Generator) -> Array | float:
    """How far rounding errors in the operands move each value. A small result may consist of sums that happen to
    cancel, and so say nothing of the size of their terms. Nor does one that has passed through gates, or was divided
    by a deviation that may be near zero."""
    is_telling = problem.operator.terms(problem) == 1 or math.prod(problem.result) > _FEW_VALUES
    is_finer = any(not dtype.is_float or dtype is FP64 for dtype in (problem.dtype, problem.result_type))
    if is_finer or (is_telling and not isinstance(problem.operator, Steps | LayerNorm)):
        return 0
    exact = problem.reference(*(x.astype(np.float64) for x in operands))
    moved = (
        problem.reference(*(x * (1 + ROUNDING * generator.standard_normal(x.shape)) for x in operands))
        for _ in range(_PERTURBATIONS)
    )
    with np.errstate(invalid="ignore"):
        spread = np.max([np.abs(values - exact) for values in moved], axis=0)
    return np.nan_to_num(spread, posinf=0)


class AddedSuite(LayerSuite):
    """Cases for the kernels that `--kernel` names: shapes that their constraints admit, and no other family."""

    def __init__(self, example: Problem, families: Sequence[AddedFamily]) -> None:
        super().__init__(example.operator)
        self._example, self.families = example.shape_text, tuple(families)

    def fixed(self) -> dict[str, Settings]:
        return {"FIX01": {"seed": 1, "shape": self._example}}

    def _any_shape(self, generator: Generator) -> str:
        """A kernel's file names sizes of its own, even for a built-in operator."""
        family = one_of(generator, *self.families)
        if not isinstance(family, SourceFamily) or not family.signature:
            return draw_shape(self.operator, generator)
        (sizes,) = like([tuple(family.example_sizes.values())], generator)
        if family.defines:
            return make_problem(self.op, sizes).shape_text
        operands = family.signature.shapes(dict(zip(family.example_sizes, sizes, strict=True)))[:-1]
        return problem_for(self.op, operands, {}).shape_text
