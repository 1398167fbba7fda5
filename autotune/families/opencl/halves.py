"""Which layers can compute in halves throughout, with the vectors of `half_vector.h`."""

from autotune.families.space import Config, Facts
from autotune.families.spec import KernelSpec
from autotune.ops import Problem
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import FP16
from autotune.ops.problem import Elementwise

OPERATORS = {"copy", "abs", "neg", "add", "sub", "rsub", "mul", "max", "min", "clip"}
OPERATORS |= {"relu", "prelu", "leaky_relu", "sigmoid", "silu", "hardsigmoid", "hardswish"}
MOST_TERMS = 64  # a longer sum of halves stops growing
HALF_ERROR = 12


def half_facts(problem: Problem, terms: int = 1) -> Facts:
    own = [problem.op] * isinstance(problem.operator, Elementwise)
    has_all = OPERATORS.issuperset([*own, *(link.operator.name for link in problem.post)])
    return {"suits_halves": problem.is_fp32 and has_all and are_fixed(terms) and terms <= MOST_TERMS}


def half_error(config: Config) -> float:
    return HALF_ERROR if config.get("math") == "half" else 1


def describe_halves(spec: KernelSpec) -> None:
    """A layer at the edge of a plan, or one that keeps full precision, computes in floats whatever `math` says."""
    if spec.config["math"] == "half" and spec.layer.operands[0].dtype is spec.layer.result.dtype is FP16:
        spec.fix(HALF_VECTORS=True)
