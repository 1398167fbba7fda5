"""The user's own inputs, which a tuned plan is checked on, and the error that their outputs may have."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotune.errors import InputError, unknown_name
from autotune.graph import Graph
from autotune.ops import Array, Problem, Shape
from autotune.runtime.session import as_operand
from autotune.tuning.measure.expected import Sample, relative_error

DEFAULT_TOLERANCE = 1e-2
MOST_SAMPLES = 64
_ROUNDING = ("quantize", "round_div", "saturate")
_TELLING_VALUES = 100  # the error of fewer varies much from one run to another
_MARGIN = 1.5

Inputs = Mapping[Any, Any]
"""Arrays by name. None stands for a model's only input."""


def checked_tolerance(precision: str, tolerance: float | None, has_format: bool) -> float | None:
    """None in fp32."""
    if precision == "fp32":
        if tolerance is not None:
            raise InputError("a tolerance is for fp16; add --precision fp16, or leave it out")
        return None
    if not has_format:
        raise InputError("fp16 is for OpenCL, and this tune has only the CPU; use --device opencl, or leave it out")
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 < tolerance < math.inf):
        raise InputError(f"the tolerance is {tolerance!r}; give a positive relative error, such as 0.01")
    return tolerance or DEFAULT_TOLERANCE


def shapes_of(given: Sequence[Inputs]) -> dict[Any, Shape]:
    return {
        name: as_operand("a sample", value, None, None).shape for sample in given[:1] for name, value in sample.items()
    }


def checked_samples(graph: Graph, given: Sequence[Inputs]) -> list[dict[str, Array]]:
    if len(given) > MOST_SAMPLES:
        raise InputError(f"{len(given)} samples are past the limit of {MOST_SAMPLES}; give fewer")
    samples = []
    for sample in given:
        named = {graph.inputs[0] if name is None else name: value for name, value in sample.items()}
        for name in named.keys() - graph.inputs:
            raise unknown_name("input", name, graph.inputs)
        for name in (name for name in graph.inputs if name not in named):
            raise InputError(f"a sample lacks the input {name!r}; give it as --input {name}=FILE")
        samples.append({name: _fitted(name, named[name], graph) for name in graph.inputs})
    return samples


def _fitted(name: str, value: Any, graph: Graph) -> Array:
    shape, dtype = graph.shapes[name], graph.dtype(name).numpy
    array = as_operand(f"the sample of {name!r}", value, None, dtype)
    array = as_operand(f"the sample of {name!r}", array[None] if (1, *array.shape) == shape else array, shape, dtype)
    if not np.isfinite(array).all():
        raise InputError(f"the sample of {name!r} holds an infinity or a NaN, so it would check nothing; give another")
    return array


def with_references(graph: Graph, samples: Sequence[Mapping[str, Array]], tolerance: float | None) -> list[Sample]:
    """Noise stands in where the user gave no samples."""
    return [(x, graph.reference(x)) for x in samples or map(graph.random_inputs, range(3 if tolerance else 1))]


def rounding_error(graph: Graph, samples: Sequence[Sample]) -> float:
    """The relative error that a quantised model's own rounding accounts for; 0 in any other model.

    A last bit can round a value to the other step, and the next layers then round many more the other way. Between two
    right engines that can grow until every rounding is independent, so this runs the model with each one dithered.
    """
    if not any(node.op in _ROUNDING for node in graph.nodes):
        return 0
    generator = np.random.default_rng(0)

    def dithered(problem: Problem, x: Array, *others: Array) -> Array:
        if problem.op in _ROUNDING:
            x = x + generator.uniform(-0.5, 0.5, x.shape) * (1 if problem.op == "saturate" else others[0])
        return problem.reference(x, *others)

    is_telling = min(map(math.prod, graph.output_shapes.values())) * len(samples) >= _TELLING_VALUES
    runs = [*samples] * (1 if is_telling else 4)
    return _MARGIN * max(relative_error(graph.reference(x, dithered), expected) for x, expected in runs)


def values_digest(graph: Graph, samples: Sequence[Mapping[str, Array]], tolerance: float | None) -> str:
    """Empty where there is no tolerance, since a plan then holds for any weights."""
    if not tolerance:
        return ""
    total = hashlib.sha256()
    for values in (*graph.constants.values(), *(array for sample in samples for array in sample.values())):
        total.update(np.ravel(values).view(np.uint8).data)
    return total.hexdigest()
