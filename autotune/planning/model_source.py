"""Reads a model at each of the sizes that are given, and later at others."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models import ZOO, read_model, read_open
from autotune.models.axes import OpenShapes
from autotune.models.files import Origin
from autotune.models.open_sizes import read_to_tune
from autotune.models.ranges import several_sizes
from autotune.models.torch_model import is_factory
from autotune.ops import Shape
from autotune.paths import absolute
from autotune.planning.model import Model
from autotune.planning.packings import Packings
from autotune.planning.plan import Planned
from autotune.selection.lookup import Knowledge


class ModelSource:
    """The weights are not held in memory, so where they came from has to stay as it is."""

    def __init__(self, model: Any, **options: Any) -> None:
        """`options` are those of `read_model`."""
        self._model, self._options = model, options
        is_file = isinstance(model, str | os.PathLike) and model not in ZOO and not is_factory(model)
        self._lasting = absolute(model) if is_file else model
        self._content: object = None

    def sizes(self, input_shapes: Any) -> list[Model]:
        sizes = several_sizes(input_shapes)
        return [self._read(self._model, shapes, len(sizes) > 1) for shapes in sizes]

    def __call__(self, shapes: Mapping[str, Shape]) -> Model:
        return self._read(self._lasting, shapes, True)

    @property
    def name(self) -> str:
        return Path(self._model).stem if isinstance(self._model, str | os.PathLike) else "the model"

    def input_shapes(self, given: Any) -> dict[str, Shape]:
        """Of all its inputs, when some are given."""
        return read_model(self._lasting, given, **self._options).input_shapes

    def to_tune(self, shapes: Mapping[str, Shape]) -> Model:
        return self._model_of(self._lasting, lambda: read_to_tune(self._lasting, shapes, **self._options), True)

    def open(self, axes: OpenShapes) -> Model:
        """With its sizes open. Raises FixedSizeError if they cannot be expressed."""
        return self._model_of(self._lasting, lambda: read_open(self._lasting, axes, **self._options), True)

    def _read(self, source: Any, shapes: Any, is_one_of_several: bool) -> Model:
        return self._model_of(source, lambda: read_model(source, shapes, **self._options), is_one_of_several)

    def _model_of(self, source: Any, read: Callable[[], Graph], is_one_of_several: bool) -> Model:
        with (origin := Origin()).recording():
            graph = read()
        if is_one_of_several or any(graph.open_axes.values()) or graph.head:
            content = origin.checksums(), origin.in_memory
            if self._content not in (None, content):
                raise InputError(
                    f"{source} is needed for this size, and has changed since it was loaded; load it again"
                )
            self._content = content
        if not origin.is_steady():
            raise InputError(f"{source} changed while it was being read; load it again")
        model = Model(graph)
        model.at_size = self
        return model


class Reading(ModelSource):
    """A graph that was read for one session, which uses up its constants and serves no size beyond its guards."""

    def __init__(
        self, graph: Graph, axes: OpenShapes | None, read: Callable[[Mapping[str, Shape]], Graph], packings: Packings
    ) -> None:
        """`axes` are those in its shapes, if it has any. `read` gives it at a fixed size. `packings` are those of the
        other graphs that have its weights."""
        super().__init__(graph)
        self.graph, self.axes, self.read, self.packings = graph, axes, read, packings
        self.on_plan: Callable[[Model, Planned, Knowledge], object] = lambda *_: None
        """Hears of the plan that its session gets."""

    def to_tune(self, shapes: Mapping[str, Shape]) -> Model:
        return Model(self.read(shapes))
