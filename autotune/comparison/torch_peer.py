"""One operator as torch computes it on the CPU, on tensors that are made beforehand."""

from functools import partial
from typing import Any

import torch

from autotune.backends.torch.operators import function_for
from autotune.backends.torch.typed import typed_function
from autotune.comparison.eager import eager_runner
from autotune.comparison.peers import TimedCall, scaled
from autotune.graph.single import single_graph
from autotune.ops import Problem
from autotune.verification.suite import Settings
from autotune.verification.tensors import as_tensor


def _fp32(x: Any) -> Any:
    return (lambda: x) if x.dtype == torch.float32 else x.float


def function_call(op: str, operands: list[Any], options: Settings) -> TimedCall:
    """One of `autotune.functional`. Dense operands of another type are converted in the call, as they are there."""
    tensors = list(map(as_tensor, operands))
    a, b, alpha, beta = *tensors[:2], options.get("alpha", 1), options.get("beta", 0)
    first, second, last = _fp32(a), _fp32(b), _fp32(tensors[-1])
    match op:
        case "dist":
            return lambda: torch.dist(first(), second(), options["p"])
        case "spmm":
            return lambda: a @ second()
        case "sddmm":
            return lambda: torch.sparse.sampled_addmm(a, second(), last(), alpha=alpha, beta=beta)
        case "spgemm" if len(tensors) == 3:
            return partial(torch.addmm, tensors[2], a, b, alpha=alpha, beta=beta)
        case "spgemm":
            return lambda: scaled(alpha, a @ b)
    solve = partial(torch.triangular_solve, A=a, upper=not options["lower"], unitriangular=False)
    if b.ndim == 1:
        return lambda: solve(scaled(alpha, second()[:, None])).solution[:, 0]
    return lambda: solve(scaled(alpha, second())).solution


def layer_call(problem: Problem, operands: list[Any], threads: int) -> TimedCall:
    """As a module would make it; or else, for a fused region or an unusual form, as torch's backend here does."""
    graph = single_graph(problem, {index: operands[index] for index in problem.weights})
    inputs = dict(zip(graph.inputs, (x for i, x in enumerate(operands) if i not in problem.weights), strict=True))
    try:
        run = eager_runner(graph, threads)
        run(inputs)
    except NotImplementedError:
        make = function_for if problem.is_fp32 else typed_function
        function = make(problem, {"memory_format": "contiguous", "algorithm": "library"}, "cpu")
        tensors = list(map(as_tensor, operands))
        return torch.inference_mode()(lambda: function(*tensors).contiguous())
    return lambda: run(inputs)[0]
