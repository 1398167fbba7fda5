"""A model that is ready to run."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from autotune.cache import Store
from autotune.errors import InputError, unknown_name
from autotune.graph import Graph
from autotune.models import InputShapes, read_model
from autotune.ops import Array, Shape, format_shape
from autotune.paths import cache_path
from autotune.runtime.binding import BoundPlan
from autotune.runtime.builder import Builder
from autotune.runtime.footprint import fit_memory, parse_size
from autotune.runtime.knowledge import Knowledge
from autotune.runtime.plan import Planned, make_plan
from autotune.runtime.planner import Model, decide, machine_for


@dataclass(frozen=True)
class PlannedLayer:
    name: str
    op: str
    shape: str
    backend: str
    family: str
    config: dict[str, Any]
    origin: str


def as_operand(name: str, value: Any, shape: Shape) -> Array:
    """The value as a contiguous fp32 array of this shape; the very same array if it is one."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not an array; give a numpy array of shape {format_shape(shape)}") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} holds {array.dtype} values; give real numbers")
    if array.shape != shape:
        raise InputError(f"{name} has the shape {format_shape(array.shape)}; give {format_shape(shape)}")
    ready = array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned
    return array if ready else np.array(array, np.float32, order="C")


class Session:
    """Made by `autotune.load`. Threads may share one; their runs take turns."""

    def __init__(self, planned: Planned, cache: Path) -> None:
        network, decisions = planned.network, planned.decisions
        plan = make_plan(network, planned.machine, decisions.picks, decisions.flush_period)
        self._bound = BoundPlan(Builder(planned.machine, cache).engine(plan.kernels), plan, network.constants)
        self._lock, self._types = threading.Lock(), network.types
        self.inputs = {name: view.shape for name, view in network.inputs.items()}
        self.outputs = {name: view.shape for name, view in network.outputs.items()}
        self.layers = [
            PlannedLayer(
                layer.name,
                layer.problem.op,
                layer.problem.shape_text,
                pick.backend,
                pick.family.name,
                pick.config,
                origin,
            )
            for layer, pick, origin in zip(network.layers, decisions.picks, decisions.reasons, strict=True)
        ]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, as new arrays."""
        if not isinstance(inputs, Mapping):
            raise InputError(f"inputs are given by name; call run({{{next(iter(self.inputs), 'x')!r}: array}})")
        if inputs.keys() != self.inputs.keys():
            for name in inputs.keys() - self.inputs.keys():
                raise unknown_name("input", name, self.inputs)
            missing = next(name for name in self.inputs if name not in inputs)
            raise InputError(f"input {missing!r} is missing; give an array of {format_shape(self.inputs[missing])}")
        arrays = [as_operand(f"input {name!r}", inputs[name], shape) for name, shape in self.inputs.items()]
        with self._lock:
            outputs = dict(zip(self.outputs, self._bound.run(arrays), strict=True))
        for name in self._types.keys() & outputs.keys():
            outputs[name] = outputs[name].astype(self._types[name])
        return outputs


def load(
    model: str | os.PathLike[str] | Graph,
    cache: str | os.PathLike[str] | None = None,
    device: str = "auto",
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    placement: str = "auto",
    *,
    shipped: bool = True,
    max_memory: int | str | None = None,
) -> Session:
    """Make a zoo model or a model file ready to run, with the best that the cache knows. Nothing is tuned.

    session = autotune.load("model.onnx", cache="app.atc")
    outputs = session.run({"x": x})
    """
    path, limit = cache_path(cache), None if max_memory is None else parse_size(max_memory)
    knowledge = Knowledge(Store(path).read(), shipped)
    machine = machine_for(device, threads, placement, knowledge)
    planned = decide(Model(read_model(model, input_shapes)), machine, placement, knowledge)
    return Session(fit_memory(planned, limit, knowledge) if limit else planned, path)
