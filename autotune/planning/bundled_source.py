"""Reads a model from a bundle with weights, in place of its file."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from autotune.cache.bundle import Bundle
from autotune.errors import InputError, unknown_name
from autotune.graph.outline import from_outline
from autotune.models.axes import OpenShapes
from autotune.models.ranges import axis_values, several_sizes
from autotune.models.sizes import resolve_shapes
from autotune.ops import Shape
from autotune.ops.dims import Scope, Sizes, are_fixed, as_line, at, axes_of
from autotune.ops.limits import axis_name, refusal
from autotune.planning.model import Model
from autotune.planning.model_source import ModelSource


def bundled_model(bundle: Bundle, digest: str, axes: Scope | None = None) -> Model:
    stored = bundle.entry(f"graph {digest}")
    graph = from_outline(stored["outline"], lambda name: bundle.constant(stored["constants"][name]), axes)
    return Model(graph, simplified=True)


class BundledSource(ModelSource):
    """Of a model with open sizes. It has one graph for all of them, so a size that breaks a guard is refused."""

    def __init__(self, reading: Callable[[], AbstractContextManager[Bundle]], held: Mapping[str, Any]) -> None:
        self._reading, self._digest, self._axes = reading, held["digest"], Scope()
        self.sizes_held = [{name: tuple(shape) for name, shape in size["inputs"]} for size in held["sizes"]]
        self._digests = [size["digest"] for size in held["sizes"]]
        with reading() as bundle:
            graph = from_outline(bundle.entry(f"graph {self._digest}")["outline"], None, self._axes)
        self._name, self._inputs = graph.name, graph.input_shapes

    @property
    def name(self) -> str:
        return self._name

    def asked_for(self, input_shapes: Any, axes: Any) -> dict[str, Shape]:
        """The first of the sizes that are given. An axis that is left out is as at the bundle's first."""
        sizes = [size for shape in self._inputs.values() for size in shape if not are_fixed(size)]
        if axes:
            values, lines = self._values(self.sizes_held[0]), {axis_name(size): as_line(size) for size in sizes}
            for name, value in axis_values(axes)[0].items():
                if name not in {*lines, *self._axes.typical}:
                    raise unknown_name("axis", name, [name for name in lines if lines[name]])
                values |= {line[0].name: value // line[1]} if (line := lines.get(name)) else {}
            shapes = {name: tuple(at(size, values) for size in shape) for name, shape in self._inputs.items()}
        else:
            names = {size: axis_name(size) for size in sizes}
            declared = {name: tuple(names.get(size, size) for size in shape) for name, shape in self._inputs.items()}
            shapes = resolve_shapes(declared, several_sizes(input_shapes)[0])
        self.check(shapes)
        return shapes

    def check(self, shapes: Mapping[str, Shape]) -> None:
        is_held = shapes in self.sizes_held and not self._axes.read
        if not is_held and (cause := refusal(self._inputs, self._axes.guards, shapes)):
            raise InputError(cause)

    def _values(self, shapes: Mapping[str, Shape]) -> dict[str, int]:
        return axes_of(list(self._inputs.values()), [shapes[name] for name in self._inputs])

    def open(self, axes: OpenShapes) -> Model:
        with self._reading() as bundle:
            model = bundled_model(bundle, self._digest, axes)
        values: Sizes = axes.typical | (self._values(axes.shapes) if axes.shapes else {})
        if all(at(guard, values) >= 0 for guard in axes.guards):
            axes.typical = dict(values)
        return model

    def to_tune(self, shapes: Mapping[str, Shape]) -> Model:
        with self._reading() as bundle:
            if shapes in self.sizes_held:
                return bundled_model(bundle, self._digests[self.sizes_held.index(dict(shapes))])
            return bundled_model(bundle, self._digest, axes := Scope()).at(axes.typical | self._values(shapes))

    def __call__(self, shapes: Mapping[str, Shape]) -> Model:
        if self._axes.read:
            raise InputError(
                f"the bundle has no plan of {self.name} for the sizes that these inputs lead to, or no code of it for "
                "this processor and no compiler; load the model's own file"
            )
        self.check(shapes)
        return self.to_tune(shapes)
