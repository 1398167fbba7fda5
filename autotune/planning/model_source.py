"""Reads a model at each of the sizes that are given, and later at others."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from autotune.errors import InputError
from autotune.graph import Graph
from autotune.models import ZOO, read_model
from autotune.models.ranges import several_sizes
from autotune.models.torch_model import is_factory
from autotune.ops import Shape
from autotune.paths import absolute
from autotune.planning.planner import Model


class ModelSource:
    """The file is not held in memory, so it has to stay as it is."""

    def __init__(self, model: Any, **options: Any) -> None:
        """`options` are those of `read_model`."""
        self._model, self._options = model, options
        is_file = isinstance(model, str | os.PathLike) and model not in ZOO and not is_factory(model)
        self._path = absolute(model) if is_file else None
        self._state = self._file_state()

    def _file_state(self) -> tuple[int, int] | None:
        with suppress(OSError, ValueError):
            return ((status := self._path.stat()).st_size, status.st_mtime_ns) if self._path else None
        return None

    def sizes(self, input_shapes: Any) -> list[Model]:
        return [
            self._model_of(read_model(self._model, shapes, **self._options)) for shapes in several_sizes(input_shapes)
        ]

    def __call__(self, shapes: Mapping[str, Shape]) -> Model:
        if self._file_state() != self._state:
            raise InputError(
                f"{self._path} is needed for each new size, and has changed since it was loaded; load it again"
            )
        return self._model_of(read_model(self._path or self._model, shapes, **self._options))

    def _model_of(self, graph: Graph) -> Model:
        model = Model(graph)
        model.at_size = self
        return model
