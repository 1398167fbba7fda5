"""The parts of a model that stay in torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from autotune.backends.torch.settings import exact_on, settings_lock
from autotune.errors import InputError, pass_interrupt
from autotune.models.pytorch.exporting import first_line
from autotune.models.pytorch.trace import Trace, tensors_in
from autotune.native.memory import lent
from autotune.ops import Array, Shape
from autotune.ops.dtypes import FP32, INT64, DType, find_dtype
from autotune.ops.fallback import Head, Subgraph, joined

_IN_NUMPY = (torch.float16, torch.float32, torch.float64)

address_of = getattr(torch.Tensor, "const_data_ptr", torch._C._data_address)
"""`data_ptr` would count as a write."""


def as_array(tensor: Any) -> Array:
    """numpy has no type for the small floats but fp16."""
    narrow = tensor.is_floating_point() and tensor.dtype not in _IN_NUMPY
    return np.asarray((tensor.float() if narrow else tensor).numpy(force=True))


def lent_array(tensor: Any) -> Array:
    """Its own memory, which the array does not keep. `numpy()` would count as a write, and pin the storage's size."""
    dtype, width = find_dtype(tensor.dtype).numpy, tensor.element_size()
    return lent(address_of(tensor), tuple(tensor.shape), tuple(width * step for step in tensor.stride()), dtype)


def seen_as(dtype: Any) -> DType:
    """By the application, and by our operators."""
    if dtype is int:
        return INT64
    return FP32 if dtype.is_floating_point and dtype not in _IN_NUMPY else find_dtype(dtype)


def _run(trace: Trace, types: Sequence[Any], operands: Sequence[Array], threads: int) -> tuple[Any, ...]:
    """Operands beyond the trace's inputs are ignored. The type of an open size is `int`."""
    # Flat first, so that an axis of size 1 has the usual stride too.
    arrays = (np.require(x, requirements=("C", "W")).reshape(-1).reshape(x.shape) for x in operands)
    try:
        with settings_lock, exact_on("cpu", threads):
            pairs = zip(arrays, types, strict=False)
            return trace(*(x.item() if dtype is int else torch.from_numpy(x).to(dtype) for x, dtype in pairs))
    except (RuntimeError, IndexError) as error:
        pass_interrupt(error)
        names = ", ".join(dict.fromkeys(op.title for op in trace.ops))
        raise InputError(f"torch cannot run {names}: {first_line(error)}; check the model's input") from error


@dataclass(frozen=True, eq=False)
class Region(Subgraph):
    """Operators between our layers."""

    trace: Trace
    types: tuple[Any, ...]
    operators: tuple[str, ...]
    result: Shape
    dtype: DType = FP32
    framework = "torch"

    def open(self, threads: int) -> Callable[..., Array]:
        self.trace.import_packages()

        def run(*operands: Array) -> Array:
            return joined([as_array(y) for y in tensors_in(_run(self.trace, self.types, operands, threads))])

        return run


@dataclass(frozen=True, eq=False)
class TorchHead(Head):
    trace: Trace
    types: tuple[Any, ...]
    reads: tuple[str, ...]
    makes: tuple[str, ...]
    outputs: tuple[str, ...]
    framework = "torch"

    def open(self, threads: int) -> Callable[[Mapping[str, Array]], dict[str, Any]]:
        def run(given: Mapping[str, Array]) -> dict[str, Any]:
            made = _run(self.trace, self.types, [given[name] for name in self.reads], threads)
            arrays = (as_array(y) if isinstance(y, torch.Tensor) else np.asarray(y) for y in made)
            values = {**given, **dict(zip(self.makes, arrays, strict=True))}
            return {name: values[name] for name in self.outputs}

        return run
