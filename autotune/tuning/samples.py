"""The user's own inputs, which a tuned plan is checked on, and the error that their outputs may have."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from autotune.errors import InputError, pass_interrupt, unknown_name
from autotune.graph import Graph
from autotune.ops import Array, Problem, Shape, format_shape
from autotune.ops.noise import noise
from autotune.ops.shapes import align, volume
from autotune.runtime.session import as_operand
from autotune.tuning.measure.expected import Sample, relative_error
from autotune.tuning.sample_files import MOST_SAMPLES, SampleFile

DEFAULT_TOLERANCE = 1e-2
FEWEST_SAMPLES = 4  # to choose on some, and check on others
_ROUNDING = ("quantize", "round_div", "saturate")
_TELLING_VALUES = 100  # the error of fewer varies much from one run to another
_MARGIN = 1.5
_FORMAT_ERRORS = {"": 0, "int16": 1e-2, "fp16": 2e-2, "bf16": 2e-2, "int8": 0.1}  # the most, in one product of noise

_T = TypeVar("_T")
Inputs = Mapping[Any, Any]
"""Arrays by name. None stands for a model's only input."""
Metric = Callable[[Mapping[str, Array], Mapping[str, Array]], float]
"""A sample's loss, from the reference's outputs and a plan's."""


def checked_tolerance(precision: str, tolerance: float | None, metric: Metric | None = None) -> float | None:
    """None in fp32."""
    if precision == "fp32":
        if tolerance is not None or metric is not None:
            what = "tolerance" if metric is None else "metric"
            raise InputError(f"a {what} is for narrow numbers, such as fp16; add --precision auto, or leave it out")
        return None
    if metric is not None and not callable(metric):
        raise InputError(f"the metric is {metric!r}; give a function of the reference outputs and the outputs")
    if tolerance is not None and not (
        isinstance(tolerance, Real) and not isinstance(tolerance, bool) and 0 < tolerance < math.inf
    ):
        raise InputError(f"the tolerance is {tolerance!r}; give a positive relative error, such as 0.01")
    return float(tolerance or DEFAULT_TOLERANCE)


def loss_by(metric: Metric, reference: Mapping[str, Array], outputs: Mapping[str, Array]) -> float:
    """The metric gets copies in the outputs' own types. NaN counts as past any tolerance."""
    given = [{name: np.array(values[name], y.dtype) for name, y in outputs.items()} for values in (reference, outputs)]
    try:
        loss = float(metric(*given))
    except Exception as error:
        pass_interrupt(error)
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"the metric failed ({cause}); it takes two dictionaries of arrays, and returns a number"
        ) from None
    return math.inf if math.isnan(loss) else loss


def check_metric(metric: Metric, graph: Graph) -> None:
    """On noise in the shape of the outputs."""
    types = {name: graph.dtype(tensor) for name, tensor in graph.outputs.items()}
    loss_by(metric, *(noise(graph.output_shapes, types, seed, ()) for seed in (0, 1)))


@contextmanager
def blaming(sample: Inputs) -> Iterator[None]:
    """Names the sample's files in an error."""
    try:
        yield
    except InputError as error:
        if not isinstance(sample, SampleFile):
            raise
        raise InputError(f"{', '.join(sample.paths)}: {error}") from None


def shapes_of(given: Sequence[Inputs]) -> dict[Any, Shape]:
    """Those that most of the samples have."""
    counts = Counter[tuple[tuple[Any, Shape], ...]]()
    for sample in given:
        with blaming(sample):
            counts[tuple((name, as_operand("a sample", x, None, None).shape) for name, x in sample.items())] += 1
    return dict(max(counts, key=counts.__getitem__, default=()))


def spanning_sizes(graph: Graph, given: Sequence[Inputs]) -> dict[str, list[Shape]]:
    """As `input_shapes`: the smallest, the middle and the largest of the samples' sizes along the open axes."""

    def size_of(own: Mapping[Any, Shape]) -> dict[str, Shape]:
        shapes = {}
        for name, usual in graph.input_shapes.items():
            shape, free = align(own.get(name, own.get(None, usual)), len(usual)), graph.open_axes.get(name, ())
            shapes[name] = tuple(shape[axis] if axis in free else size for axis, size in enumerate(usual))
        return shapes

    sizes = sorted((size_of(shapes_of([sample])) for sample in given), key=volume)
    return {name: [sizes[place][name] for place in (0, len(sizes) // 2, -1)] for name in graph.input_shapes}


def resized_samples(graph: Graph, given: Sequence[Inputs], axes: Mapping[str, Sequence[int]]) -> list[dict[str, Array]]:
    """Cut or repeated along these axes, to the graph's sizes. One that is empty where the graph is not is left out."""
    samples = []
    for sample in given:
        with blaming(sample):
            resized, is_usable = {}, True
            for key, value in sample.items():
                name, x = graph.inputs[0] if key is None else key, as_operand("a sample", value, None, None)
                shape = graph.shapes.get(name, x.shape)
                x = x[None] if x.ndim == len(shape) - 1 else x
                for axis in axes.get(name, ()) if x.ndim == len(shape) else ():
                    is_usable &= x.shape[axis] > 0 or not shape[axis]
                    x = x.take(np.arange(shape[axis]), axis, mode="wrap") if x.shape[axis] else x
                resized[name] = x
            samples += checked_samples(graph, [resized]) if is_usable else []
    return samples


def at_size_of(given: Sequence[Inputs], read: Callable[[dict[Any, Shape]], _T]) -> _T:
    """Reads a model at the samples' size. They may lack its batch axis."""
    shapes = shapes_of(given)
    try:
        return read(shapes)
    except InputError as error:
        if not given:
            raise
        with suppress(InputError):
            return read({name: (1, *shape) for name, shape in shapes.items()})
        if not isinstance(sample := next(x for x in given if shapes_of([x]) == shapes), SampleFile):
            raise
        sizes = ", ".join(map(format_shape, shapes.values()))
        raise InputError(f"at {sizes}, the size of {', '.join(sample.paths)}: {error}") from None


def checked_samples(graph: Graph, given: Sequence[Inputs]) -> list[dict[str, Array]]:
    if len(given) > MOST_SAMPLES:
        raise InputError(f"{len(given)} samples are past the limit of {MOST_SAMPLES}; give fewer")
    samples = []
    for sample in given:
        with blaming(sample):
            named = {graph.inputs[0] if name is None else name: value for name, value in sample.items()}
            for name in named.keys() - graph.input_shapes.keys():
                raise unknown_name("input", name, graph.input_shapes)
            for name in (name for name in graph.input_shapes if name not in named):
                raise InputError(f"a sample lacks the input {name!r}; give it as --input {name}=FILE")
            samples.append({name: _fitted(name, named[name], graph) for name in graph.input_shapes})
    return samples


def _fitted(name: str, value: Any, graph: Graph) -> Array:
    shape, dtype = graph.shapes[name], graph.dtype(name).numpy
    array = as_operand(f"the sample of {name!r}", value, None, dtype)
    others = {axis for axis, (a, b) in enumerate(zip(array.shape, shape, strict=False)) if a != b}
    if array.ndim == len(shape) and others and others.issubset(graph.open_axes.get(name, ())):
        sizes = f"the sample of {name!r} has the shape {format_shape(array.shape)}, not {format_shape(shape)}"
        raise InputError(f"{sizes}; pad the samples to one size, or give each of their sizes with --input-shape")
    array = as_operand(f"the sample of {name!r}", array[None] if (1, *array.shape) == shape else array, shape, dtype)
    if not np.isfinite(array).all():
        raise InputError(f"the sample of {name!r} holds an infinity or a NaN, so it would check nothing; give another")
    return array


def sample_cautions(precision: str, count: int, option: str = "--input") -> list[str]:
    if precision == "fp32" or count >= FEWEST_SAMPLES:
        return []
    lacks_int8 = ", and no layer runs in int8" * (precision in ("auto", "int8"))
    cause = "there are too few samples to check the error on others than those that chose the formats"
    cause = cause if count else "the error is checked on random noise, which may hide an overflow"
    return [f"{cause}{lacks_int8}; give {FEWEST_SAMPLES} or more real samples with {option}"]


def with_references(
    graph: Graph, samples: Sequence[Mapping[str, Array]], tolerance: float | None, *, only_first: bool = False
) -> list[Sample]:
    """Noise stands in where the user gave no samples. With `only_first`, the others get no reference."""
    given = samples or map(graph.random_inputs, range(3 if tolerance else 1))
    return [(x, {} if number and only_first else graph.reference(x)) for number, x in enumerate(given)]


def rounding_error(graph: Graph, samples: Sequence[Sample]) -> float:
    """The relative error that a quantised model's own rounding accounts for, or an operator's own `arithmetic`.

    A last bit can round a value to the other step, and the next layers then round many more the other way. Between two
    right engines that can grow until every rounding is independent, so this runs the model with each one dithered.
    """
    if not any(node.op in _ROUNDING for node in graph.nodes):
        return max((_FORMAT_ERRORS[node.problem.arithmetic] for node in graph.nodes), default=0)
    generator, samples = np.random.default_rng(0), [sample for sample in samples if sample[1]]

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
